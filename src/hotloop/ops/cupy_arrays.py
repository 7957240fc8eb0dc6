"""Eager calls on CuPy's arrays."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cupy

from hotloop.backends.gpu_common.products import Numbers
from hotloop.ops.cuda import CudaRunner
from hotloop.ops.libraries import Library
from hotloop.ops.operands import Operand

if TYPE_CHECKING:
    from hotloop.backends.cuda.products.kernels import CudaProducts, Queue


class _Cupy(Library):
    xp, boolean, byte = cupy, bool, cupy.uint8

    def __init__(self) -> None:
        self.address, self.strides = operator.attrgetter("data.ptr"), operator.attrgetter("strides")
        self.dense = cupy.ascontiguousarray

    def steps(self, array: Any) -> Numbers:
        return tuple(stride // array.itemsize for stride in array.strides)

    def maker(self, shape: Numbers, dtype: Any) -> Callable[[], Any]:
        return functools.partial(cupy.ndarray, shape, dtype)

    def queue(self, products: CudaProducts) -> Queue:
        return products.queue()

    def converted(self, array: Any, dtype: Any) -> Any:
        return array.astype(dtype)

    def copied(self, array: Any) -> Any:
        return array.copy()

    def allows_tf32(self) -> bool:
        return os.environ.get("CUPY_TF32") == "1"


_CUPY = _Cupy()


def runner(output: Operand, *arrays: Any) -> CudaRunner:
    return CudaRunner(_CUPY, output, *arrays)


def beside(x: Any, values: Any) -> Any:
    with x.device:
        return cupy.asarray(values)

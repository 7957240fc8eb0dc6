"""Eager calls on WebGPU.

A forward call goes straight to its kernel, since a jitted function's guards and bookkeeping would
take longer than a small product does. All else runs the compiled spelling.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from hotloop.adaptive.state import shared_state
from hotloop.backends import environment
from hotloop.backends.gpu_common.products import Numbers, Plan
from hotloop.ops import recipes
from hotloop.ops.compiled import compiled
from hotloop.ops.operands import Operand

_MOST_PLANS = 64  # of one runner
_ROUTE = "wgpu_direct_runtime", ""


class WebGpuRunner:
    """Takes checked operands, with the shapes and dtypes of those that it was made for."""

    def __init__(self, output: Operand, *arrays: Any) -> None:
        self._compiled = code = compiled("webgpu", *arrays)
        self.record, self.pull = code.record, code.pull
        backend: Any = shared_state().backend("webgpu")
        x, weight, mask = arrays
        self._y = y = recipes.dense(output.dtype, output.shape)
        self._bytes, self._strides = 4 * math.prod(y.shape), tuple(4 * n for n in y.strides)
        self._operands = [(x.dtype, x.shape), (weight.dtype, weight.shape)]
        self._operands += [] if mask is None else [(mask.dtype, y.shape[-1:])]
        self._backend = backend
        self._has_kernel = self._bytes and x.size and not backend.device.target.lacks
        self._plan = functools.lru_cache(_MOST_PLANS)(self._new_plan)

    def _new_plan(self, *strides: Numbers) -> Plan:
        operands = (
            recipes.Strided(str(dtype), shape, tuple(n // dtype.itemsize for n in steps), True)
            for (dtype, shape), steps in zip(self._operands, strides, strict=True)
        )
        return Plan(self._backend.products, recipes.forward(self._y, None, *operands))

    def project(self, x: Any, weight: Any, threshold: float, mask: Any) -> Any:
        if not (self._has_kernel and environment.allows(self._backend)):
            return self._compiled.project(x, weight, threshold, mask)
        device, operands = self._backend.device, (x, weight) if mask is None else (x, weight, mask)
        plan, memory = self._plan(*[a.strides for a in operands]), device.allocate(self._bytes)
        plan(None, memory.ptr, *[a.data.ptr for a in operands], float(np.float32(threshold)))
        device.submit()
        plan.products.count(None, _ROUTE)
        return device.array(memory, memory.ptr, x.dtype, self._y.shape, self._strides)


runner = WebGpuRunner


def beside(x: Any, values: Any) -> Any:
    return x._device.asarray(values)

"""Eager calls on torch's tensors, as part of its autograd.

As `torch.relu` does, the backward pass reads the output, so nothing else of that size is kept.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from hotloop.backends.cuda.products.kernels import Queue
from hotloop.backends.gpu_common.products import Numbers
from hotloop.ops import recipes
from hotloop.ops.compiled import Compiled, compiled
from hotloop.ops.cuda import CudaRunner
from hotloop.ops.libraries import Library
from hotloop.ops.operands import NO_GRADIENT, Operand, OperandError

if TYPE_CHECKING:
    from hotloop.backends.cuda.products.kernels import CudaProducts


def _stream(number: int) -> int:
    return int(torch.cuda.current_stream(number).cuda_stream)


def _public_empty(shape: Numbers, strides: Numbers, dtype: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


# What `torch.compile`'s own code allocates with, which is quicker as it skips the dispatcher.
_empty = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", _public_empty)


def _scratch(size: int) -> tuple[Any, int]:
    memory = _empty((size,), (1,), torch.uint8)
    return memory, memory.data_ptr()


@functools.lru_cache(maxsize=256)
def _queue(stream: int) -> Queue:
    return Queue(stream, _scratch)


class _Torch(Library):
    xp, boolean, byte = torch, torch.bool, torch.uint8

    def __init__(self) -> None:
        self.address, self.strides = torch.Tensor.data_ptr, torch.Tensor.stride
        self.dense = torch.Tensor.contiguous
        self._current = getattr(torch._C, "_cuda_getCurrentRawStream", _stream)

    def steps(self, array: Any) -> Numbers:
        return tuple(array.stride())

    def maker(self, shape: Numbers, dtype: Any) -> Callable[[], Any]:
        return functools.partial(_empty, shape, recipes.dense("", shape).strides, dtype)

    def queue(self, products: CudaProducts) -> Queue:
        return _queue(self._current(products.device.number))

    def converted(self, array: Any, dtype: Any) -> Any:
        return array.to(dtype)

    def copied(self, array: Any) -> Any:
        return array.detach().clone()

    def allows_tf32(self) -> bool:
        settings = torch.backends.cuda.matmul
        precision = getattr(settings, "fp32_precision", None)
        return bool(settings.allow_tf32 if precision is None else precision == "tf32")


_TORCH = _Torch()


class _OnCpu:
    """The tensors' memory goes to the compiled code for NumPy's arrays."""

    def forward(self, x: Any, weight: Any, threshold: float, mask: Any, route: str) -> Any:
        code, (a, w, m) = _borrowed(x, weight, mask)
        return torch.from_numpy(code.project(a, w, threshold, m))

    def record(self, x: Any, weight: Any, threshold: float, mask: Any) -> tuple[Any, Any]:
        y = self.forward(x, weight, threshold, mask, "")
        return y, (y == 0, *_TORCH.copies(x, weight, mask))

    def backward(self, d: Any, gate: Any, x: Any, weight: Any, mask: Any, wanted: Any) -> Any:
        return self.pull(d, gate == 0, x, weight, mask)

    def pull(self, *tensors: Any) -> Any:
        code, arrays = _borrowed(*tensors)
        return tuple(map(torch.from_numpy, code.pull(*arrays)))


def _borrowed(*tensors: Any) -> tuple[Compiled, list[Any]]:
    arrays = [None if tensor is None else tensor.numpy(force=True) for tensor in tensors]
    return compiled("cpu", *arrays), arrays


class _Projection(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, threshold: float, mask: Any, on: Any) -> Any:
        y, ctx.on = on.forward(x, weight, threshold, mask, "cuda_direct_autodiff"), on
        ctx.save_for_backward(y, x, weight, mask)
        return y

    @staticmethod
    def backward(ctx: Any, d: Any) -> Any:
        if torch.is_grad_enabled():  # A second derivative follows torch's own operations.
            gradients = _TORCH.unfused_backward(d, *ctx.saved_tensors)
        else:
            gradients = ctx.on.backward(d, *ctx.saved_tensors, ctx.needs_input_grad)
        return *gradients, None, None, None


class _TorchRunner:
    def __init__(self, on: CudaRunner | _OnCpu) -> None:
        self._on, self.pull, self.record = on, on.pull, on.record

    def project(self, x: Any, weight: Any, threshold: float, mask: Any) -> Any:
        if torch.is_grad_enabled():
            if mask is not None and mask.requires_grad:
                raise OperandError(NO_GRADIENT.format("mask"))
            if x.requires_grad or weight.requires_grad:
                return _Projection.apply(x, weight, threshold, mask, self._on)
        return self._on.forward(x, weight, threshold, mask, "cuda_direct_runtime")


def runner(output: Operand, *arrays: Any) -> _TorchRunner:
    return _TorchRunner(CudaRunner(_TORCH, output, *arrays) if output.kind == "cuda" else _OnCpu())


def beside(x: Any, values: Any) -> Any:
    return torch.from_numpy(values).to(x.device)


def autocast(*tensors: Any) -> list[Any]:
    """The operands in the dtype that `torch.autocast` gives a matrix product."""
    dtype = torch.get_autocast_dtype("cuda")
    narrow = (torch.float32, torch.float16, torch.bfloat16)
    return [
        t.to(dtype) if getattr(t, "is_cuda", False) and t.dtype in narrow else t for t in tensors
    ]

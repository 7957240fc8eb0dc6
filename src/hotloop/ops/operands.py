"""Checks the operands of an eager call, whichever library they come from."""

from __future__ import annotations

import math
import numbers
import sys
from typing import Any, NamedTuple

import numpy as np

NO_GRADIENT = "relu_lowrank has no derivative by its {}; differentiate by x and weight only"
_DTYPES = {
    "cpu": ("float32", "float64"),
    "cuda": ("float16", "bfloat16", "float32", "float64"),
    "webgpu": ("float32",),
}


class OperandError(TypeError, ValueError):
    """Operands that do not go together, in shape, dtype or device."""


class Operand(NamedTuple):
    name: str
    library: str
    device: str  # such as "cuda:0"
    dtype: str
    shape: tuple[int, ...]

    @property
    def kind(self) -> str:
        return self.device.partition(":")[0]

    def __str__(self) -> str:
        return f"{self.name} ({self.library} {self.dtype}{list(self.shape)} on {self.device})"


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def described(name: str, array: Any) -> Operand:
    if isinstance(array, np.ndarray):
        library, device = "NumPy", "cpu"
    elif _is_a(array, "torch", "Tensor"):
        library, device = "torch", str(array.device)
    elif _is_a(array, "cupy", "ndarray"):
        library, device = "CuPy", f"cuda:{array.device.id}"
    elif type(array).__module__.startswith("hotloop.backends.webgpu"):
        library, device = "hotloop", "webgpu"
    else:
        kinds = "a NumPy, CuPy or WebGPU array, or a torch tensor"
        raise OperandError(f"relu_lowrank: {name} must be {kinds}, not {type(array).__name__}")
    dtype = str(array.dtype).removeprefix("torch.")
    return Operand(name, library, device, dtype, tuple(array.shape))


def _require(holds: bool, a: Operand, b: Operand, problem: str) -> None:
    if not holds:
        raise OperandError(f"relu_lowrank: {a} and {b} do not match: {problem}")


def _require_together(a: Operand, b: Operand) -> None:
    _require(a.device == b.device, a, b, "they must be on one device")
    _require(a.library == b.library, a, b, "they must be arrays of one library")


def checked(x: Any, weight: Any, mask: Any) -> Operand:
    """Describes the result."""
    a, w = described("x", x), described("weight", weight)
    _require_together(a, w)
    _require(a.dtype == w.dtype, a, w, "they must have one dtype")
    if a.dtype not in (allowed := _DTYPES.get(a.kind, ())):
        able = f"it takes {' or '.join(allowed)}" if allowed else "it does not run there"
        raise OperandError(f"relu_lowrank cannot take {a} and {w}: on {a.kind} {able}")
    _require(len(a.shape) == 4, a, w, "the shape of x must be [B, 1, T, E] or [B, H, T, E]")
    has_heads = len(w.shape) >= 3 and w.shape[:-3] in ((), (1,))
    _require(has_heads, a, w, "the shape of weight must be [1, H, E, L] or [H, E, L]")
    (batch, streams, length, width), (heads, inner, latent) = a.shape, w.shape[-3:]
    _require(width == inner, a, w, f"E is {width} in the shape of x, and {inner} in that of weight")
    _require(streams in (1, heads), a, w, f"x has {streams} streams for {heads} heads")
    if mask is not None:
        m = described("mask", mask)
        _require_together(a, m)
        counts = m.dtype.startswith(("bool", "int", "uint"))
        sums_in = "float64" if a.dtype == "float64" else "float32"
        fits = counts or m.dtype in (a.dtype, sums_in)
        _require(fits, a, m, "a mask has the dtype of x, or holds booleans or integers")
        _require(math.prod(m.shape) == latent, w, m, f"the mask must have L = {latent} elements")
    return a._replace(name="the output", shape=(batch, heads, length, latent))


def as_mask(x: Operand, values: Any) -> np.ndarray[Any, Any]:
    """A list or a tuple as an array, in the dtype in which the product of `x` is summed."""
    try:
        array = np.array(values)
    except (ValueError, TypeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise OperandError(f"relu_lowrank: a mask for {x} must hold real numbers, in even rows")
    return array.astype("float64" if x.dtype == "float64" else "float32")


def check_cotangent(cotangent: Any, output: Operand) -> None:
    d = described("the cotangent", cotangent)
    _require_together(d, output)
    _require(d[3:] == output[3:], d, output, "they must have one dtype and one shape")


def as_threshold(threshold: Any) -> float:
    if getattr(threshold, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise OperandError(NO_GRADIENT.format("threshold"))
    number = threshold.item() if getattr(threshold, "shape", None) == () else threshold
    if not isinstance(number, numbers.Real):
        given = type(number).__name__
        raise OperandError(f"relu_lowrank: threshold must be one real number, not {given}")
    return float(number)

"""Opaque calls that CuPy's libraries can make on the device, with NumPy's meaning.

NumPy hands such a call to CuPy by itself, once its arrays are CuPy's. Whatever is out of the
ordinary is left to NumPy on the host, which gives its own answer or its own exception.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hotloop.frontend.layouts import describe_array
from hotloop.ir.memory import inverse

_LEAST_ELEMENTS = 1 << 14  # below which the copies and NumPy take less time
_TRANSFORMS = [f"{way}{kind}fft{axes}" for way in ("", "i") for kind in ("", "r") for axes in "2n "]
_ON_DEVICE = {
    np.sort,
    *(getattr(np.fft, name.strip()) for name in _TRANSFORMS),
    *(np.linalg.solve, np.linalg.inv, np.linalg.cholesky),
}


def _irfft(a: Any, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    """NumPy ignores the imaginary parts of the first and the Nyquist term, and cuFFT may not."""
    n, terms = 2 * (a.shape[axis] - 1) if n is None else n, a.copy()
    along = np.moveaxis(terms, axis, 0)
    for k in {0} if n % 2 else {0, n // 2}:
        along[k : k + 1] = along[k : k + 1].real.copy()
    return np.fft.irfft(terms, n, axis, norm)


def _irfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    if s is not None and (axes is None or len(s) != len(axes) or not all(n > 0 for n in s)):
        raise ValueError("NumPy has its own rules for these")
    *leading, last = range(a.ndim) if axes is None else axes
    *lengths, length = [None] * (len(leading) + 1) if s is None else s
    for n, axis in zip(lengths, leading, strict=True):
        a = np.fft.ifft(a, n, axis, norm)
    return _irfft(a, length, last, norm)


def _irfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _irfftn(a, s, axes, norm)


_MENDED: dict[Any, Any] = {np.fft.irfft: _irfft, np.fft.irfft2: _irfft2, np.fft.irfftn: _irfftn}


def call(cupy: Any, thunk: Any, leaves: Sequence[Any]) -> tuple[Any] | None:
    """What an opaque call's thunk would give, or None if the host has to make the call."""
    import cupyx

    wanted = getattr(getattr(thunk, "expected", None), "array", None)
    arrays: list[Any] = [leaf for leaf in leaves if isinstance(leaf, cupy.ndarray | np.ndarray)]
    if not wanted or any(type(array) is not cupy.ndarray for array in arrays):
        return None
    if sum(array.size for array in arrays) < _LEAST_ELEMENTS:
        return None
    function, args, kwargs = thunk.make(leaves, {})
    if not any(function is known for known in _ON_DEVICE):
        return None
    try:
        with cupyx.errstate(linalg="raise"):
            result = _MENDED.get(function, function)(*args, **kwargs)
        order = [*(k for k in range(wanted.rank) if k not in wanted.axes), *wanted.axes]
        result = cupy.ascontiguousarray(result.transpose(order)).transpose(inverse(order))
        is_usual = describe_array(result, wanted.axes) == wanted
        ones = all(n == 1 for k, n in enumerate(result.shape) if k not in wanted.axes)
        is_new = all(result.data.mem is not array.data.mem for array in arrays)
        return (result,) if is_usual and ones and is_new and cupy.isfinite(result).all() else None
    except (ImportError, LookupError, RuntimeError, TypeError, ValueError):
        return None


def join(cupy: Any, function: Any, args: Sequence[Any]) -> tuple[Any] | None:
    """The one array that a function makes of a list of arrays of one dtype, or None."""
    items, *rest = args
    if type(items) not in (list, tuple) or {type(item) for item in items} != {cupy.ndarray}:
        return None
    stacks = function in (np.array, np.asarray)
    if len({item.dtype for item in items}) > 1 or (stacks and any(x is not None for x in rest)):
        return None
    try:
        return (np.stack(items) if stacks else function(*args),)
    except (LookupError, TypeError, ValueError):
        return None

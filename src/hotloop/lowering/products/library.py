"""Finds out whether NumPy's BLAS uses the whole width of this processor's vectors.

OpenBLAS does not if it is older than the processor, or if `OPENBLAS_CORETYPE` names an older one.
"""

from __future__ import annotations

import ctypes
import functools

from numpy._core import _multiarray_umath  # type: ignore[attr-defined, unused-ignore]

_CORE_NAMES = (
    "scipy_openblas_get_corename64_",
    "scipy_openblas_get_corename",
    "openblas_get_corename64_",
    "openblas_get_corename",
)
# OpenBLAS's sets of kernels, by the first feature that they leave unused.
_WITHOUT = {
    "AVX2": ("Katmai", "Prescott", "Core2", "Penryn", "Nehalem", "Barcelona", "Sandybridge"),
    "AVX512_SKX": ("Haswell", "Zen"),
}


def symbol(*names: str) -> int | None:
    """The address of the first of these that NumPy's libraries have."""
    library = ctypes.CDLL(_multiarray_umath.__file__)
    found = next((getattr(library, name) for name in names if hasattr(library, name)), None)
    return ctypes.cast(found, ctypes.c_void_p).value if found else None


@functools.cache
def kernels() -> str | None:
    """The processor whose kernels OpenBLAS runs. None for another BLAS."""
    address = symbol(*_CORE_NAMES)
    return str(ctypes.CFUNCTYPE(ctypes.c_char_p)(address)().decode()) if address else None


def is_narrow() -> bool:
    features = _multiarray_umath.__cpu_features__
    return any(kernels() in names and features.get(unused) for unused, names in _WITHOUT.items())

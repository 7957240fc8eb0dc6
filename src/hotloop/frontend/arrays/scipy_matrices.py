"""`scipy.linalg`'s `inv`, `solve`, `det` and `cholesky` of one small matrix of doubles.

They are NumPy's but for two things, which are left to SciPy: it refuses what is not finite, and it
warns of a matrix that is badly conditioned.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from hotloop.frontend.arrays import small_matrices
from hotloop.frontend.arrays.formulas import Namespace, formula
from hotloop.frontend.errors import NoLoweringError

_WORST_CONDITION = 1e12  # SciPy warns from 1e16 on, in a norm that is up to 64 times this one.
_SAMPLE = np.array([[2.0, 1.0], [0.5, 3.0]])


def _checked(xp: Namespace, a: Any, *ranks: int) -> Any:
    a = xp.asarray(a)
    if a.dtype != np.float64 or a.ndim not in ranks or xp.transformed or xp.on_gpu:
        raise NoLoweringError("other than one matrix of doubles on a CPU")
    xp.expect_shape(a.shape[0] > 1)
    xp.expect(xp.isfinite(a))
    return a


def _laid_out(xp: Namespace, result: Any, name: str, *args: Any) -> Any:
    """In the memory order that the installed SciPy gives."""
    model = getattr(sys.modules["scipy.linalg"], name)(_SAMPLE, *args)
    return result if model.flags.c_contiguous else xp.asfortranarray(result)


def _inverse(xp: Namespace, a: Any) -> Any:
    inverse = small_matrices.inv(xp, a)
    xp.expect(abs(a).max() * abs(inverse).sum() < _WORST_CONDITION)
    return inverse


@formula("scipy.linalg:inv")
def _inv(xp: Namespace, a: Any) -> Any:
    return _laid_out(xp, _inverse(xp, _checked(xp, a, 2)), "inv")


@formula("scipy.linalg:solve")
def _solve(xp: Namespace, a: Any, b: Any) -> Any:
    a, b = _checked(xp, a, 2), _checked(xp, b, 1, 2)
    _inverse(xp, a)
    solution = small_matrices.solve(xp, a, b)
    return solution if b.ndim == 1 else _laid_out(xp, solution, "solve", _SAMPLE)


@formula("scipy.linalg:det")
def _det(xp: Namespace, a: Any) -> Any:
    return small_matrices.det(xp, _checked(xp, a, 2))


@formula("scipy.linalg:cholesky")
def _cholesky(xp: Namespace, a: Any, lower: Any = False) -> Any:
    lower = bool(lower)
    factor = small_matrices.cholesky(xp, _checked(xp, a, 2), upper=not lower)
    return _laid_out(xp, factor, "cholesky", lower)

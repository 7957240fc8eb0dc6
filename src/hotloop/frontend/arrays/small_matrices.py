"""`inv`, `solve`, `det` and `cholesky` of small matrices, as straight-line code on scalars.

A guard fixes the order, and elimination is unrolled, with selects to swap rows. A stack of matrices
is a loop around that. As in NumPy, the work is done in double precision.

NumPy raises for a pivot that is exactly zero, and whether a tiny pivot comes out as zero depends on
the order of LAPACK's operations. So a matrix that is nearly singular is left to NumPy as well.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.frontend.arrays.formulas import Namespace, formula
from hotloop.frontend.errors import NoLoweringError

LARGEST_ORDER = 8
_LARGEST_TRANSFORMED = 3  # Past this, the library call and its derivative rule are less code.
_UNROLLED_COLUMNS = 4
_DOUBTFUL = 2.0**-40  # of the product of the pivots, each relative to its column
Rows = list[list[Any]]


def _square(xp: Namespace, a: Any) -> tuple[Any, int]:
    """A stack of square matrices, and their order."""
    a = xp.asarray(a)
    most = _LARGEST_TRANSFORMED if xp.transformed else LARGEST_ORDER
    order = xp.short(a.shape[-1], most) if a.ndim >= 2 else None
    if not order:
        raise NoLoweringError("not a small matrix")
    xp.require(a.shape[-2] == order)
    return a, order


def _result_type(*arrays: Any) -> np.dtype[Any]:
    return np.result_type(*(a.dtype if a.dtype.kind in "fc" else float for a in arrays))


def _entries(a: Any, order: int, dtype: np.dtype[Any]) -> Rows:
    wide = np.result_type(dtype, float)
    return [[a[i, j].astype(wide) for j in range(order)] for i in range(order)]


def _each_matrix(xp: Namespace, batch: Any, body: Callable[..., Any]) -> None:
    """Run a body for each position in a stack. It says whether its answer can be trusted."""
    if not batch:
        xp.trust(body())
        return
    trusted = xp.empty(batch, bool)
    xp.each(batch, lambda *at: trusted.__setitem__(at, body(*at)))
    xp.trust(trusted)


def _size(x: Any) -> Any:
    return abs(x.real) + abs(x.imag) if x.dtype.kind == "c" else abs(x)


@dataclass
class _Factors:
    """Gaussian elimination with partial pivoting, as steps that can be repeated on a vector."""

    xp: Namespace
    rows: Rows  # the multipliers of each step below the diagonal, and the upper factor
    swaps: dict[tuple[int, int], Any]  # whether step k exchanged its row with row i

    @staticmethod
    def of(xp: Namespace, rows: Rows) -> _Factors:
        order, swaps = len(rows), {}
        for k, top in enumerate(rows):
            for i in range(k + 1, order):
                swap = swaps[k, i] = _size(rows[i][k]) > _size(top[k])
                for j in range(k, order):
                    top[j], rows[i][j] = _exchanged(xp, swap, top[j], rows[i][j])
            for row in rows[k + 1 :]:
                row[k] = row[k] / top[k]
                for j in range(k + 1, order):
                    row[j] = row[j] - row[k] * top[j]
        return _Factors(xp, rows, swaps)

    @property
    def pivots(self) -> list[Any]:
        return [row[k] for k, row in enumerate(self.rows)]

    def is_regular(self) -> Any:
        xp = self.xp
        if xp.transformed:
            return functools.reduce(xp.logical_and, (pivot != 0 for pivot in self.pivots))
        shares = [
            _size(pivot) / functools.reduce(xp.maximum, (_size(r[k]) for r in self.rows[: k + 1]))
            for k, pivot in enumerate(self.pivots)
        ]
        return math.prod(shares[1:], start=shares[0]) > _DOUBTFUL

    def sign(self) -> Any:
        """Of the permutation."""
        odd = functools.reduce(self.xp.logical_xor, self.swaps.values(), False)
        return self.xp.pick(odd, -1.0, 1.0)

    def solve(self, column: list[Any]) -> list[Any]:
        rows, order = self.rows, len(column)
        for k in range(order):
            for i in range(k + 1, order):
                column[k], column[i] = _exchanged(self.xp, self.swaps[k, i], column[k], column[i])
            for i in range(k + 1, order):
                column[i] = column[i] - rows[i][k] * column[k]
        for k in reversed(range(order)):
            column[k] = column[k] / rows[k][k]
            for i in range(k):
                column[i] = column[i] - rows[i][k] * column[k]
        return column


def _exchanged(xp: Namespace, swap: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return xp.pick(swap, b, a), xp.pick(swap, a, b)


def _solutions(xp: Namespace, a: Any, order: int, out: Any, right: Callable[..., Any]) -> None:
    """Fill `out`, given the entry of the right-hand side at each of its positions."""
    wide, width = np.result_type(out.dtype, float), out.shape[-1]

    def solve_matrix(*at: Any) -> Any:
        factors = _Factors.of(xp, _entries(a[at], order, wide))

        def solve_column(j: Any) -> None:
            column = [xp.strong(right(*at, i, j), wide) for i in range(order)]
            for i, value in enumerate(factors.solve(column)):
                out[(*at, i, j)] = value

        if isinstance(width, int) and width <= _UNROLLED_COLUMNS:
            for j in range(width):
                solve_column(j)
        else:
            xp.each([width], solve_column)
        return factors.is_regular()

    _each_matrix(xp, out.shape[:-2], solve_matrix)


@formula(np.linalg.inv)
def inv(xp: Namespace, a: Any) -> Any:
    a, order = _square(xp, a)
    out = xp.empty((*a.shape[:-2], order, order), _result_type(a))
    _solutions(xp, a, order, out, lambda *at: at[-1] == at[-2])
    return out


@formula(np.linalg.solve)
def solve(xp: Namespace, a: Any, b: Any) -> Any:
    (a, order), b = _square(xp, a), xp.asarray(b)
    if not b.ndim:
        raise NoLoweringError("a scalar on the right")
    columns = b[:, None] if b.ndim == 1 else b
    xp.require(columns.shape[-2] == order)
    batch, width = xp.broadcast_shapes(a.shape[:-2], columns.shape[:-2]), columns.shape[-1]
    a = xp.broadcast_to(a, (*batch, order, order))
    columns = xp.broadcast_to(columns, (*batch, order, width))
    out = xp.empty((*batch, order) if b.ndim == 1 else columns.shape, _result_type(a, b))
    _solutions(xp, a, order, out[..., None] if b.ndim == 1 else out, lambda *at: columns[at])
    return out


def _of_factors(xp: Namespace, a: Any, *quantities: tuple[Callable[..., Any], bool]) -> list[Any]:
    """Numbers that follow from each matrix's factors. Each comes with whether it is real."""
    if xp.transformed:
        raise NoLoweringError("only the library call has a derivative at a singular matrix")
    a, order = _square(xp, a)
    dtype = _result_type(a)
    outs = [xp.empty(a.shape[:-2], np.finfo(dtype).dtype if q[1] else dtype) for q in quantities]

    def measure(*at: Any) -> Any:
        factors = _Factors.of(xp, _entries(a[at], order, dtype))
        for out, (quantity, _) in zip(outs, quantities, strict=True):
            out[at] = quantity(factors)
        # NumPy adds logarithms, so that only its last step can overflow.
        usual = [(_size(pivot) > 1e-35) & (_size(pivot) < 1e35) for pivot in factors.pivots]
        return functools.reduce(xp.logical_and, usual, factors.is_regular())

    _each_matrix(xp, a.shape[:-2], measure)
    return [out if out.ndim else out[()] for out in outs]


@formula(np.linalg.det)
def det(xp: Namespace, a: Any) -> Any:
    def determinant(factors: _Factors) -> Any:
        return math.prod(factors.pivots, start=factors.sign())

    return _of_factors(xp, a, (determinant, False))[0]


@formula(np.linalg.slogdet)
def _slogdet(xp: Namespace, a: Any) -> Any:
    def sign(factors: _Factors) -> Any:
        units = (pivot / abs(pivot) for pivot in factors.pivots)
        return math.prod(units, start=factors.sign())

    def logarithm(factors: _Factors) -> Any:
        return sum(xp.log(abs(pivot)) for pivot in factors.pivots)

    return _SIGN_AND_LOGARITHM(*_of_factors(xp, a, (sign, False), (logarithm, True)))


_SIGN_AND_LOGARITHM = type(np.linalg.slogdet([[1]]))


@formula(np.linalg.cholesky)
def cholesky(xp: Namespace, a: Any, /, *, upper: Any = False) -> Any:
    a, order = _square(xp, a)
    out = xp.empty((*a.shape[:-2], order, order), _result_type(a))
    source, target = (a.mT, out.mT) if upper else (a, out)

    def factor(*at: Any) -> Any:
        rows, share, positive = _entries(source[at], order, out.dtype), 1.0, True
        for i, row in enumerate(rows):
            for j in range(i):
                for k in range(j):
                    row[j] = row[j] - row[k] * rows[j][k].conjugate()
                row[j] = row[j] / rows[j][j]
            rest = row[i].real - sum((x * x.conjugate()).real for x in row[:i])
            share, positive = share * (rest / row[i].real), positive & (rest > 0)
            row[i] = xp.sqrt(rest)
            for j in range(order):
                target[(*at, i, j)] = row[j] if j <= i else 0
        return positive if xp.transformed else positive & (share > _DOUBTFUL)

    _each_matrix(xp, a.shape[:-2], factor)
    return out

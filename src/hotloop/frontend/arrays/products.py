"""Matrix, inner and outer products.

Only a product of two floating matrices is a node of its own. Any other is a multiplication and a
sum, which fuse with their neighbours like any others.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hotloop.frontend.arrays.core import (
    as_array,
    as_numeric,
    broadcast_shape,
    cast,
    expand,
    number,
    written_to,
)
from hotloop.frontend.arrays.reductions import fold, reducer
from hotloop.frontend.arrays.reshaping import flat, is_dense, reshaped
from hotloop.frontend.arrays.shapes import diagonal, with_axes
from hotloop.frontend.arrays.ufuncs import apply, call_ufunc, is_primitive, require_all
from hotloop.frontend.coerce import LAST, evaluated, supported
from hotloop.frontend.coerce import ONE as PYTHON_ONE
from hotloop.frontend.coerce import ZERO as PYTHON_ZERO
from hotloop.frontend.errors import NoLoweringError, WillRaiseError
from hotloop.frontend.layouts import layout_of
from hotloop.frontend.table import METHODS, rule
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import NONE, Array, Numeric, Symbolic, is_none
from hotloop.ir import sizes
from hotloop.ir.dtypes import BOOL
from hotloop.ir.graph import Layout, View
from hotloop.ir.sizes import ONE, ZERO


def _contracted(t: Tracer, a: View, b: View) -> View:
    """The product of two stacks of matrices with equal leading axes."""
    *batch, rows, inner = a.shape
    shape, rank, dtype = (*batch, rows, b.shape[-1]), len(batch), a.dtype
    if dtype.is_inexact and ONE not in shape[-2:]:
        return t.builder.array("matmul", [a, b], dtype, shape)
    leading = [sizes.axis(k) for k in range(rank)]
    row, column, along = (sizes.axis(rank + k) for k in range(3))
    factors = [
        a.remap((*shape, inner), [*leading, row, along]),
        b.remap((*shape, inner), [*leading, along, column]),
    ]
    terms = t.builder.array("multiply", factors, dtype, (*shape, inner))
    attrs: dict[str, Any] = {"op": reducer(np.add, dtype), "axes": 1, "pairwise": False}
    if dtype.is_inexact:  # It may be a low-rank projection, whose route a GPU counts by phase.
        attrs["phase"] = "runtime"
    return t.builder.array("reduce", [terms], dtype, shape, **attrs)


def _product(t: Tracer, a: Array, b: Array) -> Numeric:
    t.require_equal(a.shape[-1], b.shape[-2 if len(b.shape) > 1 else 0])
    if len(a.shape) == len(b.shape) == 1:
        terms = apply(t, np.multiply, a, Array(View(b.view.base, a.shape, b.view.index)))
        return fold(t, reducer(np.add, a.dtype), as_array(t, terms), (0,), careful=False)
    if len(a.shape) > 2 and len(b.shape) == 2 and layout_of(t.builder, a.view) is Layout.DENSE:
        tall = reshaped(t, a, (sizes.product(a.shape[:-1]), a.shape[-1]))
        return Array(
            reshaped(t, as_array(t, _product(t, tall, b)), (*a.shape[:-1], b.shape[1])).view
        )
    left = with_axes(a, (0,)) if len(a.shape) == 1 else a
    right = with_axes(b, (1,)) if len(b.shape) == 1 else b
    batch = broadcast_shape(t, [left.shape[:-2], right.shape[:-2]])
    result = _contracted(t, *(expand(t, x.view, (*batch, *x.shape[-2:])) for x in (left, right)))
    rank = len(result.shape)
    gone = [rank - 2] * (len(a.shape) == 1) + [rank - 1] * (len(b.shape) == 1)
    kept = [k for k in range(rank) if k not in gone]
    positions = [sizes.axis(kept.index(k)) if k in kept else ZERO for k in range(rank)]
    return Array(result.remap([result.shape[k] for k in kept], positions))


@rule(np.matmul)
def matmul(t: Tracer, x1: Symbolic, x2: Symbolic, /, out: Symbolic = NONE) -> Numeric:
    a, b = as_numeric(t, x1), as_numeric(t, x2)
    if not a.shape or not b.shape:
        raise WillRaiseError("a scalar in a matrix product")
    if not is_none(out) and not isinstance(out, Array):
        raise NoLoweringError("an `out` that is not an array")
    given = (a.dtype.numpy, b.dtype.numpy, out.dtype.numpy if isinstance(out, Array) else None)
    dtype = supported(evaluated(np.matmul.resolve_dtypes, given)[2])
    result = _product(t, as_array(t, cast(t, a, dtype)), as_array(t, cast(t, b, dtype)))
    return written_to(t, out, result)


def _summed_over(t: Tracer, a: Array, b: Array, axis: int) -> Numeric:
    """Contract a's last axis with one of b's. The result has a's other axes, and then b's."""
    rank = len(b.shape)
    moved = b.view.transpose([axis, *(k for k in range(rank) if k != axis)])
    if rank <= 2:
        return matmul(t, a, Array(moved))
    wide = reshaped(t, Array(moved), (moved.shape[0], sizes.product(moved.shape[1:])))
    result = as_array(t, matmul(t, a, wide))
    return Array(reshaped(t, result, (*a.shape[:-1], *moved.shape[1:])).view)


def _scaled(t: Tracer, a: Array, b: Array) -> Numeric:
    """A product with a scalar. By zero, BLAS gives zeros even for NaNs, so that is left to it."""
    result = apply(t, np.multiply, a, b)
    if not result.dtype.is_inexact or not 0 < len(result.shape) <= 2:
        return result
    require_all(t, apply(t, np.not_equal, b if a.shape else a, number(0, BOOL)))
    return result


@rule(np.dot, method="dot")
def _dot(t: Tracer, a: Symbolic, b: Symbolic, out: Symbolic = NONE) -> Numeric:
    left, right = as_array(t, a), as_array(t, b)
    if not left.shape or not right.shape:
        result = _scaled(t, left, right)
    else:
        result = _summed_over(t, left, right, max(len(right.shape) - 2, 0))
    if isinstance(out, Array):
        if out.dtype is not result.dtype or not (result.shape and left.shape and right.shape):
            raise NoLoweringError("an `out` of another dtype, or for a scalar")
        t.check(is_dense(t, out.view))
    return written_to(t, out, result)


@rule(np.vdot)
def _vdot(t: Tracer, a: Symbolic, b: Symbolic, /) -> Numeric:
    left = flat(t, as_array(t, a))
    return matmul(
        t, apply(t, np.conjugate, left) if left.dtype.kind == "c" else left, flat(t, as_array(t, b))
    )


@rule(np.inner)
def _inner(t: Tracer, a: Symbolic, b: Symbolic, /) -> Numeric:
    left, right = as_array(t, a), as_array(t, b)
    if not left.shape or not right.shape:
        return _scaled(t, left, right)
    return _summed_over(t, left, right, len(right.shape) - 1)


@rule(ufunc_method="outer")
def _ufunc_outer(
    t: Tracer, ufunc: np.ufunc, a: Symbolic, b: Symbolic, /, **named: Symbolic
) -> Symbolic:
    left, right = as_array(t, a), as_array(t, b)
    if not is_primitive(ufunc) or ufunc.nin != 2 or not named.keys() <= {"out", "dtype"}:
        raise NoLoweringError(f"{ufunc.__name__}.outer has no compiled form")
    rank = len(left.shape)
    columns = with_axes(left, tuple(range(rank, rank + len(right.shape))))
    return call_ufunc(t, ufunc, columns, right, **named)


@rule(np.outer)
def _outer(t: Tracer, a: Symbolic, b: Symbolic, out: Symbolic = NONE) -> Symbolic:
    return _ufunc_outer(t, np.multiply, flat(t, as_array(t, a)), flat(t, as_array(t, b)), out=out)


@rule(np.trace, method="trace")
def _trace(
    t: Tracer,
    a: Symbolic,
    offset: Symbolic = PYTHON_ZERO,
    axis1: Symbolic = PYTHON_ZERO,
    axis2: Symbolic = PYTHON_ONE,
    dtype: Symbolic = NONE,
) -> Symbolic:
    return METHODS["sum"](t, diagonal(t, a, offset, axis1, axis2), LAST, dtype)

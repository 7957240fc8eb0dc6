"""Reshaping.

Splitting an axis only changes the index map. Merging axes needs their strides to line up, and
is a copy where they do not.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator

import numpy as np

from hotloop.frontend.arrays.core import as_array, copied
from hotloop.frontend.arrays.shapes import C_ORDER, only_array, transpose
from hotloop.frontend.assumptions import LARGEST_SIZE
from hotloop.frontend.coerce import as_shape, evaluated, fixed
from hotloop.frontend.control import branch
from hotloop.frontend.errors import NoLoweringError
from hotloop.frontend.table import rule
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import NONE, Array, Symbolic, is_none
from hotloop.ir import sizes
from hotloop.ir.graph import ArrayType, Layout, Operand, View
from hotloop.ir.memory import view_strides
from hotloop.ir.sizes import ONE, ZERO, Expr, Shape


def completed(t: Tracer, shape: Shape, total: Expr) -> Shape:
    """The shape with its -1 worked out, once it is known to hold `total` elements."""
    free = [k for k, size in enumerate(shape) if t.assumptions.at_most(size, sizes.integer(-1))]
    rest = [size for k, size in enumerate(shape) if k not in free[:1]]
    for size in rest:
        t.require(ONE if free else ZERO, size)
    known = ONE
    for size in rest:
        if not t.assumptions.fits(known * size):
            t.check(t.builder.negate(t.builder.test("multiply_overflows", known, size)))
        known *= size
    if free:
        missing = t.facts.resolve(total).divided(t.facts.resolve(known))
        missing = t.assumptions.quotient(total, known) if missing is None else missing
        t.facts.limit(missing, -LARGEST_SIZE, LARGEST_SIZE)
        t.facts.add(missing)  # Only here: the same quotient may be negative on another path.
        shape, known = (*shape[: free[0]], missing, *shape[free[0] + 1 :]), known * missing
    t.require_equal(known, total)
    return shape


def _cuts(
    old: Shape, new: Shape, olds: list[int], news: list[int]
) -> Iterator[tuple[int, int, Expr, Expr]]:
    """Each way to cut both runs of axes in two, and the elements ahead of each cut."""
    for i, j in itertools.product(range(1, len(olds)), range(1, len(news))):
        yield i, j, sizes.product(old[k] for k in olds[:i]), sizes.product(new[k] for k in news[:j])


def _groups(t: Tracer, old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """Runs of old and of new axes that hold equally many elements, without those of length 1."""
    olds, news = ([k for k, size in enumerate(shape) if size != ONE] for shape in (old, new))
    groups = []
    while len(olds) > 1 and len(news) > 1:
        for i, j, a, b in _cuts(old, new, olds, news):
            if t.assumptions.equal(a, b) and t.assumptions.at_most(ONE, a):
                groups.append((olds[:i], news[:j]))
                olds, news = olds[i:], news[j:]
                break
        else:
            break
    return [*groups, (olds, news)]


def _lined_up(t: Tracer, shape: Shape, strides: Shape, axes: list[int]) -> tuple[Operand, Expr]:
    """Whether these axes can be walked as one, and with what stride."""
    builder, conditions = t.builder, []
    step = strides[axes[-1]] if axes else ONE
    for k, inner in zip(axes[-2::-1], axes[:0:-1], strict=True):
        if (
            t.facts.resolve(strides[k] - step * sizes.product(shape[j] for j in axes if j > k))
            == ZERO
        ):
            continue
        # An axis of length 1 has no say, so the stride is that of the last longer one.
        behind = sizes.product(shape[j] for j in axes if j >= inner)
        alone = t.assumptions.compare("equal", behind, ONE)
        if (decided := t.assumptions.decide(alone)) is None:
            step = builder.index(builder.select(alone, strides[k], step))
        elif decided:
            step = strides[k]
        fits = builder.test("equal", strides[k], step * behind)
        conditions.append(builder.any([fits, builder.test("equal", shape[k], ONE)]))
    return builder.all(conditions), step


def reshaped(t: Tracer, array: Array, shape: Shape, *, dense: bool = False) -> Array:
    """A view if there is one, else a copy. With `dense`, only a contiguous view will do."""
    view, builder = array.view, t.builder
    groups, strides = _groups(t, view.shape, shape), view_strides(builder, view)
    positions, new_strides = [ZERO] * len(view.shape), [ZERO] * len(shape)
    conditions = []
    for olds, news in groups:
        lined_up, step = _lined_up(t, view.shape, strides, olds)
        inner = sizes.dense_strides(tuple(shape[k] for k in news))
        for k, stride in zip(news, inner, strict=True):
            new_strides[k] = stride * step
        if len(olds) == 1:
            positions[olds[0]] = sizes.weighted(map(sizes.axis, news), inner)
        conditions.append(lined_up)
        if dense:
            conditions.append(builder.any(builder.test("equal", e, ONE) for e in (step, shape[0])))
    empty = builder.any(t.assumptions.compare("equal", size, ZERO) for size in view.shape)
    possible = builder.any([builder.all(conditions), empty])

    def same_memory(source: Array, steps: Shape) -> Array:
        kept = [k for k, size in enumerate(shape) if size != ONE]
        lengths, steps = tuple(shape[k] for k in kept), tuple(steps[k] for k in kept)
        layout = Layout.ROWS if steps[-1:] == (ONE,) else Layout.STRIDED
        if all(
            t.facts.equal(a, b) for a, b in zip(steps, sizes.dense_strides(lengths), strict=True)
        ):
            layout = Layout.DENSE
        type_ = ArrayType(array.dtype, lengths, layout)
        (base,) = builder.emit("restride", [source.view, *steps], [type_])
        return source.viewed(View(base, shape, tuple(map(sizes.axis, kept))))

    def as_view() -> Array:
        if all(len(olds) < 2 for olds, _ in groups):
            return array.viewed(view.remap(shape, positions))
        return same_memory(array, tuple(new_strides))

    def as_copy() -> Array:
        copy = copied(t, array, array.dtype, range(len(view.shape)))
        return same_memory(copy, sizes.dense_strides(shape))

    decided = t.assumptions.decide(possible)
    if decided:
        return as_view()
    if decided is not None:
        for _, _, a, b in _cuts(view.shape, shape, *groups[-1]):
            t.check(builder.test("not_equal", a, b))  # With such sizes there might be a view.
        return as_copy()
    if not array.writeable or any(len(olds) > 1 and len(news) > 1 for olds, news in groups):
        t.check(possible)  # NumPy might find a view that these groups do not show.
        return as_view()
    return only_array(branch(t, possible, as_view, as_copy))


def is_dense(t: Tracer, view: View) -> Operand:
    """The condition that a view is C-contiguous."""
    builder, strides = t.builder, view_strides(t.builder, view)
    wanted = sizes.dense_strides(view.shape)
    fits = [
        builder.any([t.assumptions.compare("equal", a, b), t.assumptions.compare("equal", n, ONE)])
        for n, a, b in zip(view.shape, strides, wanted, strict=True)
        if n != ONE and t.facts.resolve(a - b) != ZERO
    ]
    empty = (t.assumptions.compare("equal", size, ZERO) for size in view.shape)
    return builder.any([builder.all(fits), *empty]) if fits else builder.all([])


def _is_fortran(t: Tracer, order: Symbolic) -> bool:
    if (letter := fixed(t, order, "the order")) not in ("C", "F"):
        raise NoLoweringError("an order other than C and F")
    return bool(letter == "F")


def _reshape(t: Tracer, a: Symbolic, shape: Symbolic, order: Symbolic) -> Array:
    array, fortran = as_array(t, a), _is_fortran(t, order)
    lengths = completed(t, as_shape(t, shape), sizes.product(array.shape))
    if fortran:
        return transpose(t, reshaped(t, transpose(t, array), lengths[::-1]))
    return reshaped(t, array, lengths)


@rule(np.reshape)
def _np_reshape(
    t: Tracer,
    a: Symbolic,
    lengths: Symbolic = NONE,
    /,
    order: Symbolic = C_ORDER,
    **named: Symbolic,
) -> Array:
    """The keyword for the shape depends on NumPy's version."""
    if len(named) != is_none(lengths) or not named.keys() <= {"shape", "newshape"}:
        raise NoLoweringError("these arguments have no compiled form")
    if named:
        with warnings.catch_warnings(action="error"):
            evaluated(np.reshape, 0, **dict.fromkeys(named, 1))
    return _reshape(t, a, next(iter(named.values()), lengths), order)


@rule(method="reshape")
def _reshape_method(
    t: Tracer, a: Symbolic, first: Symbolic, /, *rest: Symbolic, order: Symbolic = C_ORDER
) -> Array:
    return _reshape(t, a, (first, *rest) if rest else first, order)


@rule(np.ravel, method="ravel")
def ravel(t: Tracer, a: Symbolic, order: Symbolic = C_ORDER) -> Array:
    array = transpose(t, as_array(t, a)) if _is_fortran(t, order) else as_array(t, a)
    return reshaped(t, array, (sizes.product(array.shape),), dense=True)


def flat(t: Tracer, array: Array) -> Array:
    """All the elements along one axis, for reading only."""
    return array if len(array.shape) == 1 else reshaped(t, array, (sizes.product(array.shape),))


@rule(method="flatten")
def _flatten(t: Tracer, a: Symbolic, order: Symbolic = C_ORDER) -> Array:
    array = transpose(t, as_array(t, a)) if _is_fortran(t, order) else as_array(t, a)
    return ravel(t, copied(t, array, array.dtype, range(len(array.shape))))

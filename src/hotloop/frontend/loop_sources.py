"""The iterators of `itertools` and NumPy that a loop can run over, and `zip(*rows)`."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from hotloop.frontend import folds, heap, iterables, lists
from hotloop.frontend.arrays.core import copied
from hotloop.frontend.coerce import ONE as PYTHON_ONE
from hotloop.frontend.coerce import ZERO as PYTHON_ZERO
from hotloop.frontend.coerce import (
    as_index,
    as_shape,
    fixed,
    is_tuple,
)
from hotloop.frontend.errors import UnsupportedError
from hotloop.frontend.iterators import (
    Crossed,
    Elements,
    Pairs,
    selections,
)
from hotloop.frontend.kinds import ITEMS, Contents
from hotloop.frontend.names import may_stop_early
from hotloop.frontend.table import rule
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    NONE,
    Array,
    Foreign,
    Range,
    Static,
    Symbolic,
    Walk,
    Zipped,
    class_of,
    describe,
    is_none,
    python_int,
)
from hotloop.ir.sizes import ONE, ZERO


def _pool(t: Tracer, value: Symbolic) -> Symbolic:
    """`itertools` takes the items at the start, so later changes must not show."""
    match source := iterables.iterable(t, value):
        case Range() | Array(shape=(_, _, *_)) | Foreign(cls=type(__name__="tuple" | "str")):
            return source
        case Array():
            return copied(t, source, source.dtype)
        case Foreign():
            return lists.copied(t, source, tuple)
    return iterables.unrolled(t, source)


@rule(itertools.product)
def _product(t: Tracer, /, *parts: Symbolic, repeat: Symbolic = PYTHON_ONE) -> Symbolic:
    times = fixed(t, python_int(as_index(t, repeat)), "`repeat`")
    if not 0 < times * len(parts) <= iterables.LONGEST_UNROLLED:
        raise UnsupportedError("a product of no iterables, or of very many, is not compiled")
    return Walk(Crossed, (tuple(_pool(t, part) for part in parts) * times,))


@rule(itertools.count)
def _count(t: Tracer, start: Symbolic = PYTHON_ZERO) -> Symbolic:
    if class_of(start) is not int:
        raise UnsupportedError(f"counting from {describe(start)} is not compiled")
    first = t.narrow(as_index(t, start))
    return Range(first, first + (1 << 61), ONE)  # No program lives to see its end.


def _columns(rows: Any, width: int) -> tuple[Any, ...]:
    columns = tuple(zip(*rows, strict=False))
    if len(columns) != width:
        raise ValueError
    return columns


def transposed(t: Tracer, rows: Symbolic) -> Symbolic:
    """`zip(*rows)`."""
    if not lists.is_real(rows):
        parts = tuple(iterables.iterable(t, row) for row in iterables.unrolled(t, rows))
        return Zipped(parts) if parts else ()
    (slot := heap.slot_of(t, rows)).read = True
    kinds = list(slot.kinds.values())
    if len(kinds) != 1 or not kinds[0].length:
        raise UnsupportedError("`zip(*rows)` of a long list of other than tuples is not compiled")
    inner, width = slot.inner[kinds[0].key], kinds[0].length
    columns = Foreign(heap.apply(t, _columns, rows, python_int(width)), tuple)
    found = (heap.fetch(t, "tuple_item", columns, python_int(k)) for k in range(width))
    held = (Contents({ITEMS: t.guesses.slot(inner, k)}) for k in range(width))
    return tuple(Foreign(source, tuple, contents) for source, contents in zip(found, held))


@rule(np.ndindex)
def _ndindex(t: Tracer, first: Symbolic, /, *rest: Symbolic) -> Symbolic:
    shape = as_shape(t, first if is_tuple(first) and not rest else (first, *rest))
    if not shape:
        return ((),)
    for size in shape:
        t.require(ZERO, size)
    return Walk(Crossed, (tuple(Range(ZERO, size, ONE) for size in shape),))


@rule(np.ndenumerate)
def _ndenumerate(t: Tracer, arr: Symbolic) -> Symbolic:
    if not isinstance(arr, Array) or not arr.shape:
        raise UnsupportedError(f"`ndenumerate` of {describe(arr)} is not compiled")
    return Walk(Elements, (arr,))


@rule(itertools.combinations)
def _combinations(t: Tracer, iterable: Symbolic, r: Symbolic) -> Symbolic:
    if fixed(t, python_int(as_index(t, r)), "`r`") != 2:
        return _selections(itertools.combinations, t, iterable, r)
    return Walk(Pairs, (_pool(t, iterable),))


def _selections(function: Any, t: Tracer, iterable: Symbolic, r: Symbolic = NONE) -> Symbolic:
    """They are listed ahead of the loop."""
    if may_stop_early(t.frame.position.statement):
        raise UnsupportedError(f"a search of `{function.__name__}` that may stop is not compiled")
    source = iterables.iterable(t, iterable)
    if is_none(r):
        r = python_int(iterables.fixed_length(t, source))
    width = fixed(t, python_int(as_index(t, r)), "`r`")
    if not 0 <= width <= iterables.LONGEST_UNROLLED:
        raise UnsupportedError("selections of very many items are not compiled")
    pool = lists.readable(t, folds.listed(t, source, real=True))
    found = heap.apply(t, selections, Static(function), pool, python_int(width))
    return lists.of_tuples(t, found, [heap.slot_of(t, pool)] * width)


rule(itertools.permutations)(functools.partial(_selections, itertools.permutations))


@rule(itertools.combinations_with_replacement)
def _with_replacement(t: Tracer, iterable: Symbolic, r: Symbolic) -> Symbolic:
    return _selections(itertools.combinations_with_replacement, t, iterable, r)

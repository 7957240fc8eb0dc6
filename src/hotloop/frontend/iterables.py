"""The things that a loop can run over: each has a length, and an item at any index."""

from __future__ import annotations

import dataclasses
import enum
from collections import deque

from hotloop.frontend import dicts, heap, lists
from hotloop.frontend.arrays.shapes import flip
from hotloop.frontend.coerce import (
    LAST,
    as_index,
    element,
    items_of,
    non_negative,
    range_length,
    range_of,
    wrong_type,
)
from hotloop.frontend.coerce import ZERO as PYTHON_ZERO
from hotloop.frontend.control import branch
from hotloop.frontend.errors import UnsupportedError, WillRaiseError
from hotloop.frontend.iterators import (
    WALKS,
    Backwards,
    Crossed,
    Elements,
    Entries,
    Pairs,
    Parallel,
    Skipped,
)
from hotloop.frontend.table import rule
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    NONE,
    Array,
    DictView,
    Foreign,
    Items,
    Keywords,
    Range,
    Scalar,
    Slice,
    Static,
    Symbolic,
    Walk,
    Zipped,
    class_of,
    concrete,
    describe,
    is_none,
    literal,
    python_int,
)
from hotloop.ir import sizes
from hotloop.ir.dtypes import FLOAT64, INT64
from hotloop.ir.sizes import ONE, ZERO, Expr

LONGEST_UNROLLED = lists.LONGEST_UNROLLED
_MOST_PAIRED = 1 << 24  # items, for which a square root in floats still finds the right pair


def iterable(t: Tracer, value: Symbolic) -> Symbolic:
    """A value as a `Range`, an `Array`, a `Zipped`, a `Walk`, or a sequence."""
    match value := lists.real_if_long(t, value):
        case Scalar() | Array(shape=()):
            raise WillRaiseError(f"iterating over {describe(value)}")
        case Range() | Zipped() | Array() | Walk():
            return value
        case Foreign() if value.cls is deque:  # Indexing one takes linear time.
            return lists.copied(t, value, tuple)
        case Foreign() if lists.is_real(value):
            return value
        case DictView(mapping, name):
            return Walk(Entries, (mapping, dicts.keys_of(t, mapping), Static(name)))
        case _ if dicts.is_dict(value):
            return iterable(t, DictView(value, "keys"))
        case Static(enum.EnumType() as cls):
            return tuple(map(Static, cls))
        case Foreign() | Static() if class_of(value) in (set, frozenset):
            return lists.copied(t, heap.real(t, value), tuple)
        case Static(range()):
            return range_of(t, value)
        case Static(Parallel()):
            parts, start = (t.inputs.attribute(value, name) for name in ("parts", "start"))
            inner = tuple(iterable(t, part) for part in items_of(t, parts) or ())
            return Zipped(inner, None if is_none(start) else t.narrow(as_index(t, start)))
        case Static(held) if type(held) in WALKS:
            fields = (t.inputs.attribute(value, field.name) for field in dataclasses.fields(held))
            return _resumed(t, type(held), *fields)
        case Static(str() as text, pinned=True) if len(text) <= LONGEST_UNROLLED:
            return tuple(map(literal, text))
    if items_of(t, value) is None:
        raise wrong_type(value, "what a loop runs over")
    return value


def _resumed(t: Tracer, cls: type, first: Symbolic, *rest: Symbolic) -> Symbolic:
    """The symbolic form of what Python has left of a loop."""
    if cls is Crossed:
        return Walk(cls, (tuple(iterable(t, part) for part in items_of(t, first) or ()),))
    if cls is Entries:
        return Walk(cls, (first, iterable(t, rest[0]), rest[1]))
    if cls not in (Pairs, Elements):  # One variant should serve wherever the loop is entered.
        first = lists.real_if_long(t, first, 1)
    return Walk(cls, (iterable(t, first), *(python_int(t.narrow(as_index(t, n))) for n in rest)))


def skipped(source: Symbolic, count: Expr) -> Symbolic:
    return Walk(Skipped, (source, python_int(count)))


def _inner(source: Symbolic) -> tuple[Symbolic, ...]:
    """The iterables that another takes its items from."""
    match source:
        case Zipped(parts):
            return parts
        case Walk(cls, (tuple(parts),)) if cls is Crossed:
            return parts
        case Walk(cls, (Array() as array,)) if cls is Elements:
            return tuple(Range(ZERO, size, ONE) for size in array.shape)
        case Walk(cls, parts):
            return (parts[cls is Entries],)
    return ()


def length(t: Tracer, source: Symbolic) -> Expr:
    """The number of items; for an empty range it may be negative."""
    match source:
        case Range():
            return range_length(t, source)
        case Array():
            return source.shape[0]
        case Foreign():
            return heap.length(t, source)
        case Zipped(parts):
            return _least(t, [length(t, part) for part in parts])
        case Walk(cls, (inner, number)) if cls is Skipped:
            return length(t, inner) - as_index(t, number)
        case Walk(cls, (_, number)) if cls is Backwards:
            return as_index(t, number)
        case Walk(cls, (inner,)) if cls is Pairs:
            t.require(count := exact_length(t, inner), sizes.integer(_MOST_PAIRED))
            return t.narrow(t.assumptions.quotient(count * (count - 1), sizes.integer(2)))
        case Walk():
            total = ONE
            for part in _inner(source):
                count = exact_length(t, part)
                t.require(count, sizes.integer(1 << 62 // len(_inner(source))))
                total *= count
            return total
    return sizes.integer(len(items_of(t, source) or ()))


def _least(t: Tracer, counts: list[Expr]) -> Expr:
    shortest = counts[0]
    for other in counts[1:]:
        if not t.assumptions.equal(shortest, other):
            shortest = t.assumptions.extreme("minimum", shortest, other)
    return shortest


def exact_length(t: Tracer, source: Symbolic) -> Expr:
    return non_negative(t, length(t, source))


def may_grow(source: Symbolic) -> bool:
    """Whether the body of a loop can change how many items there are."""
    if isinstance(source, Zipped) or (isinstance(source, Walk) and source.cls is Skipped):
        return any(map(may_grow, _inner(source)))
    return isinstance(source, Foreign) and source.cls is list


def most_trips(t: Tracer, source: Symbolic) -> Expr:
    """The length; or, if that may grow, a bound that is zero only if there are no items."""
    if isinstance(source, Zipped):
        return _least(t, [most_trips(t, part) for part in source.parts])
    count = length(t, source)
    if not may_grow(source):
        return count
    some = t.builder.test("greater", count, ZERO)
    bound = t.builder.index(t.builder.select(some, sizes.integer(heap.LONGEST), ZERO))
    t.facts.limit(bound, 0, heap.LONGEST)
    if (typical := t.assumptions.estimate(count)) is not None and bound.as_symbol is not None:
        t.assumptions.typical[bound.as_symbol] = typical
    return bound


def holds_objects(source: Symbolic) -> bool:
    """Whether the items may differ in type, so that a loop over them has to be unrolled."""
    if isinstance(source, Zipped):
        return any(map(holds_objects, source.parts))
    if isinstance(source, Walk):
        return all(map(holds_objects, _inner(source)))
    return not isinstance(source, Range | Array | Foreign)


def item_at(t: Tracer, source: Symbolic, index: Expr) -> Symbolic:
    """The item at an index that is in bounds and not negative."""
    match source:
        case Range(start, _, step):
            return python_int(t.facts.resolve(start + step * index))
        case Array(view):
            rest = view.shape[1:]
            row = source.viewed(view.remap(rest, [index, *map(sizes.axis, range(len(rest)))]))
            return row if rest else element(t, row)
        case Foreign():
            return lists.item(t, source, python_int(index))
        case Zipped(parts, None):
            return tuple(item_at(t, part, index) for part in parts)
        case Zipped(parts, Expr() as start):
            return python_int(start + index), item_at(t, parts[0], index)
        case Walk():
            return _walked(t, source, index)
    items = items_of(t, source) or ()
    if (at := t.facts.resolve(index).constant) is not None:
        return items[at]

    def case(k: int) -> Symbolic:
        if k == len(items) - 1:
            return items[k]
        chosen = t.assumptions.compare("equal", index, sizes.integer(k))
        return branch(t, chosen, lambda: items[k], lambda: case(k + 1))

    return case(0)


def _within(t: Tracer, source: Symbolic, index: Expr) -> Symbolic:
    """An item, at an index that is in bounds for a reason that the prover cannot see."""
    if index.constant is None and not isinstance(source, Foreign):
        index = t.builder.index(t.builder.pure("positive", [index], INT64, t.builder.depth))
        t.facts.count_up(index, length(t, source))
    return item_at(t, source, index)


def _walked(t: Tracer, source: Walk, index: Expr) -> Symbolic:
    first, last, builder = source.parts[0], source.parts[-1], t.builder
    if source.cls is Skipped:
        return item_at(t, first, index + as_index(t, last))
    if source.cls is Backwards:
        return item_at(t, first, as_index(t, last) - 1 - index)
    if source.cls is Entries:
        keys = source.parts[1]
        t.require_equal(size(t, first), length(t, keys))
        key, name = item_at(t, keys, index), concrete(last)
        value = NONE if name == "keys" else dicts.lookup(t, first, key)
        return {"keys": key, "values": value, "items": (key, value)}[name]
    index = t.facts.resolve(index)
    if source.cls in (Crossed, Elements):
        items: tuple[Symbolic, ...] = ()
        for part in _inner(source)[::-1]:
            count = t.facts.resolve(length(t, part))
            outer = builder.arithmetic("floor_divide", index, count)
            items, index = (_within(t, part, index - outer * count), *items), outer
        if isinstance(first, Array):
            at = first.view.remap((), [as_index(t, item) for item in items])
            return items, element(t, first.viewed(at))
        return items
    count = t.facts.resolve(length(t, first))
    left = count * (count - 1) - 2 * index - 2  # twice the number of pairs that follow
    root = builder.scalar("sqrt", FLOAT64, builder.cast(4 * left + 1, FLOAT64))
    rows = builder.arithmetic("right_shift", builder.index(builder.cast(root, INT64)) - 1, ONE)
    column = builder.arithmetic("right_shift", left - rows * (rows + 1), ONE)
    return _within(t, first, count - 2 - rows), _within(t, first, count - 1 - column)


def size(t: Tracer, container: Symbolic) -> Expr:
    """`len` of a dict, a set or a sequence."""
    if isinstance(container, DictView):
        return size(t, container.mapping)
    if isinstance(container, Keywords):
        return sizes.integer(len(container.items))
    unindexed = (*dicts.DICTS, set, frozenset, deque)
    if isinstance(container, Static) and type(container.value) in unindexed:
        if len(container.value) <= LONGEST_UNROLLED and dicts.is_dict(container):
            return sizes.integer(t.inputs.length(container))
        container = heap.real(t, container)
    if isinstance(container, Foreign) and container.cls in unindexed:
        return heap.length(t, container)
    return exact_length(t, iterable(t, container))


def fixed_length(t: Tracer, source: Symbolic) -> int:
    count = length(t, source)
    example = t.assumptions.example(count)
    if example is None and isinstance(source, Zipped):
        # A real list is taken to be no shorter than what it is zipped with.
        known = [p for p in source.parts if t.assumptions.example(length(t, p)) is not None]
        if known:
            t.require_equal(count, sizes.integer(example := fixed_length(t, Zipped(tuple(known)))))
            return example
    if example is None or example > LONGEST_UNROLLED:
        raise UnsupportedError(f"unpacking {describe(source)} that is long, or of unknown length")
    return max(t.assumptions.fix(count) or 0, 0)


def unrolled(t: Tracer, value: Symbolic, count: int | None = None) -> tuple[Symbolic, ...]:
    """All the items. With `count`, there have to be that many."""
    source = value if items_of(t, value) is not None else iterable(t, value)
    if count is None:
        count = fixed_length(t, source)
    else:
        t.require_equal(exact_length(t, source), sizes.integer(count))
    return tuple(item_at(t, source, sizes.integer(k)) for k in range(count))


@rule(reversed)
def _reversed(t: Tracer, sequence: Symbolic, /) -> Symbolic:
    """Gives a sequence in place of an iterator, so it is only for a loop to use at once."""
    match source := iterable(t, sequence):
        case Walk(cls, (mapping, keys, name)) if cls is Entries:
            return Walk(cls, (mapping, _reversed(t, keys), name))
        case Zipped() | Walk():
            raise WillRaiseError("an iterator cannot be reversed")
        case Range(start, _, step):
            return Range(start + step * (length(t, source) - 1), start - step, -step)
        case Array():
            return flip(t, source, PYTHON_ZERO)
        case Foreign(cls=cls) if cls in (str, tuple):
            return lists.get_item(t, source, Slice(NONE, NONE, LAST))
        case Foreign() | Items(cls=type(__name__="list")) | Static(list()):
            return Walk(Backwards, (source, python_int(length(t, source))))
    return unrolled(t, source)[::-1]

"""Lists, and the other sequences that native code can index at run time.

A short list that the traced code makes exists only while tracing. It can change only in the block
that made it, where changes happen once each, in order. A short input is fixed by guards. Any other
list is real (see `heap`), and which those are is found out on the way (see `findings`).
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Sequence
from typing import Any, TypeGuard

from hotloop.frontend import findings, heap, loading
from hotloop.frontend.coerce import as_index, fixed, is_tuple, items_of
from hotloop.frontend.errors import UnsupportedError
from hotloop.frontend.inputs import LONGEST_SEQUENCE
from hotloop.frontend.kinds import ITEMS, SHORT, Contents, Kind, Slot, are_alike, kind_of
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    Foreign,
    Items,
    Slice,
    Static,
    Symbolic,
    Walk,
    Zipped,
    class_of,
    describe,
    is_none,
    python_int,
)
from hotloop.ir.graph import Value

SEQUENCES = (list, tuple, str, deque)
LONGEST_UNROLLED = 64
LONGEST_TABLE = 27  # items of a constant list, for which a loop is unrolled


def is_real(value: Symbolic) -> TypeGuard[Foreign]:
    """Whether a value is a sequence whose items are read at run time."""
    return isinstance(value, Foreign) and value.cls in SEQUENCES


def new(t: Tracer, items: Sequence[Symbolic], *, real: bool = False) -> Items | Foreign:
    site = list, t.site
    if t.has_heap and (real or site in t.findings.real):
        return _holding(t, items, t.guesses.shared(site))
    return t.own(Items(list, tuple(items), sites=frozenset([site])))


def _holding(t: Tracer, items: Sequence[Symbolic], contents: Contents, cls: type = list) -> Foreign:
    for item in items:
        heap.expect(t, t.guesses.slot(contents, ITEMS), item)
    return heap.made(t, heap.build(t, cls.__name__, *items), cls, contents)


def freeze(t: Tracer, source: Symbolic) -> None:
    """Stop changes to lists whose items a loop relies on."""
    for part in source.parts if isinstance(source, Zipped | Walk) else ():
        freeze(t, part)
    if isinstance(source, Items):
        t.owned.pop(source, None)


def _is_table(t: Tracer, value: Static) -> bool:
    """Whether a sequence seems to be a stencil's offsets or the like, of a fixed length."""
    node = t.builder.definition(t.inputs.source(value))
    numbers = all(kind_of(item).dtype or type(item) is tuple for item in value.value)
    return bool(node and node.op == "get_global") and numbers


def real_if_long(t: Tracer, value: Symbolic, longest: int = SHORT) -> Symbolic:
    """An input as a real object, if it had better be read at run time than unrolled."""
    if not isinstance(value, Static) or type(held := value.value) not in SEQUENCES:
        return value
    if id(held) in t.inputs.texts:
        longest = 1  # Else each word would get a variant.
    elif longest == SHORT and _is_table(t, value):
        longest = LONGEST_TABLE
    is_long = len(held) > longest and (len(held) > LONGEST_UNROLLED or are_alike(held))
    return real(t, value) if t.has_heap and is_long else value


def real(t: Tracer, value: Symbolic) -> Foreign:
    """A sequence as a real object. A string then need no longer be the same on each call."""
    if isinstance(value, Static) and t.has_heap and id(value.value) in t.inputs.texts:
        findings.add(t.findings.real, [id(value.value)])
    if isinstance(value, tuple):
        return _holding(t, value, t.guesses.shared((tuple, t.site)), tuple)
    return heap.real(t, value)


def readable(t: Tracer, value: Symbolic) -> Foreign:
    """A sequence, or a copy of it, for a direct call that only reads it."""
    if isinstance(value, Items):
        return _holding(t, value.items, t.guesses.shared(("copy", t.site, value.sites)))
    return real(t, value)


def derived(t: Tracer, source: Value, model: Foreign, cls: type | None = None) -> Foreign:
    """A new sequence with items like those of another."""
    contents = None if (cls or model.cls) is str else heap.contents_of(t, model)
    if contents and model.cls is str:
        t.guesses.add(t.guesses.slot(contents, ITEMS), Kind(str))
    return heap.made(t, source, cls or model.cls, contents)


def of_tuples(t: Tracer, source: Value, slots: Sequence[Slot]) -> Foreign:
    """A new list of tuples, whose items are like those of some slots."""
    contents, short = t.guesses.shared(("tuples", t.site)), len(slots) <= SHORT
    kind = Kind(tuple, length=len(slots) if short else None)
    inner = t.guesses.add(t.guesses.slot(contents, ITEMS), kind)
    inner.slots.update(enumerate(slots) if short else [(ITEMS, slots[0])])
    return heap.made(t, source, list, contents)


def item(t: Tracer, owner: Foreign, index: Symbolic) -> Symbolic:
    position = python_int(as_index(t, index))
    if owner.cls is str:
        return Foreign(heap.fetch(t, "item", owner, position), str)
    name = f"{owner.cls.__name__}_item" if owner.cls in (list, tuple) else "item"
    return loading.take(t, heap.slot_of(t, owner), name, owner, position)


def bounds(t: Tracer, key: Slice) -> Slice:
    ends = key.start, key.stop, key.step
    return Slice(*(end if is_none(end) else python_int(as_index(t, end)) for end in ends))


def get_item(t: Tracer, owner: Foreign, key: Symbolic) -> Symbolic:
    if isinstance(key, Slice):
        return derived(t, heap.apply(t, operator.getitem, owner, bounds(t, key)), owner)
    return item(t, owner, key)


def mingle(t: Tracer, target: Foreign, source: Foreign) -> None:
    """Note that the items of one sequence join those of another."""
    if source.cls is str:
        t.guesses.add(heap.slot_of(t, target), Kind(str))
    else:
        t.guesses.unify(heap.contents_of(t, target), heap.contents_of(t, source))


def concatenated(t: Tracer, left: Symbolic, right: Symbolic) -> Symbolic:
    """`left + right`, of one class."""
    left, right = real_if_long(t, left), real_if_long(t, right)
    if not is_real(left) and not is_real(right):
        items = (*(items_of(t, left) or ()), *(items_of(t, right) or ()))
        return items if is_tuple(left) else new(t, items)
    a, b = readable(t, left), readable(t, right)
    if a.cls is not str:
        mingle(t, a, b)
    return derived(t, heap.apply(t, operator.add, a, b), a)


def repeated(t: Tracer, sequence: Symbolic, count: Symbolic) -> Symbolic:
    """`sequence * count`."""
    times = as_index(t, count)
    example, items = t.assumptions.example(times), items_of(t, sequence)
    if items is not None and example is not None and (list, t.site) not in t.findings.real:
        rolls = t.has_heap and not is_tuple(sequence) and times.constant is None
        if example * len(items) <= (SHORT if rolls else LONGEST_SEQUENCE):
            items *= fixed(t, python_int(times), "a count")
            return items if is_tuple(sequence) else new(t, items)
    source = readable(t, sequence)
    return derived(t, heap.apply(t, operator.mul, source, python_int(times)), source)


def copied(t: Tracer, source: Foreign, function: Any = list) -> Foreign:
    """`list(source)`, or the like."""
    cls = function if isinstance(function, type) else list
    return derived(t, heap.apply(t, function, source), source, cls)


def comparable(t: Tracer, value: Symbolic) -> Foreign:
    """A container whose items can be compared without running the user's code."""
    if class_of(value) not in SEQUENCES or not loading.holds(t, target := readable(t, value)):
        raise UnsupportedError(f"searching or sorting {describe(value)} of objects is not compiled")
    return target

"""Items of whatever a variable holds: reading, writing and deleting them."""

from __future__ import annotations

import enum
import operator
from collections import deque

import numpy as np

from hotloop.frontend import (
    dicts,
    instances,
    iterables,
    list_methods,
    lists,
)
from hotloop.frontend.arrays import indexing
from hotloop.frontend.coerce import (
    as_index,
    evaluated,
    fixed,
    is_tuple,
    items_of,
    non_negative,
    range_length,
    wrong_type,
)
from hotloop.frontend.errors import UnsupportedError, WillRaiseError
from hotloop.frontend.kinds import SHORT
from hotloop.frontend.table import function_rule
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    UNKNOWN,
    Array,
    Items,
    Range,
    Scalar,
    Slice,
    Static,
    Symbolic,
    class_of,
    concrete,
    describe,
    is_none,
    literal,
    number_type,
    python_int,
)
from hotloop.ir import sizes

_GRIDS: tuple[type, ...] = tuple(map(type, (np.mgrid, np.ogrid, np.r_, np.c_)))


def _is_indexed_by_data(t: Tracer, owner: Symbolic, key: Symbolic) -> bool:
    """Whether a sequence had better be real: a few numbers can be chosen from as they are."""
    cls = class_of(owner)
    if not t.has_heap or cls not in lists.SEQUENCES:
        return False
    ends = (key.start, key.stop, key.step) if isinstance(key, Slice) else (key,)
    indices = [as_index(t, end) for end in ends if not is_none(end)]
    decided = all(t.assumptions.example(index) is not None for index in indices)
    if isinstance(owner, Static):
        held = owner.value
        if cls is str or lists.is_real(lists.real_if_long(t, owner)):
            return True
        numbers = len(held) <= SHORT and all(map(number_type, held))
        return not decided and (isinstance(key, Slice) or not numbers)
    items = items_of(t, owner) or ()
    few = len(items) <= SHORT and all(isinstance(item, Scalar | Array | Static) for item in items)
    return not decided and (isinstance(key, Slice) or not few)


def get_item(t: Tracer, owner: Symbolic, key: Symbolic) -> Symbolic:
    match owner:
        case Array():
            return indexing.get_item(t, owner, key)
        case Static(held) if type(held) in _GRIDS and (
            rule := function_rule(type(held).__getitem__)
        ):
            return rule(t, Static(t.inputs.pin(owner)), key)
        case Range(start, _, step) if isinstance(key, Scalar):
            length = non_negative(t, t.narrow(range_length(t, owner)))
            return python_int(start + step * indexing.position(t, as_index(t, key), length))
        case Static(range()) if isinstance(key, Scalar):
            return get_item(t, iterables.iterable(t, owner), key)
        case Static(held) if held is np.s_:
            t.inputs.pin(owner)
            return key
        case Static(str() | enum.EnumType() as text, pinned=True) if concrete(key) is not UNKNOWN:
            return literal(evaluated(operator.getitem, text, concrete(key)))
    if isinstance(word := concrete(owner), str) and isinstance(key, Slice):
        ends = concrete((key.start, key.stop, key.step))
        if ends is not UNKNOWN:
            return literal(evaluated(operator.getitem, word, slice(*ends)))
    if isinstance(owner, Scalar) and owner.python:
        raise WillRaiseError(f"indexing {describe(owner)}")
    if dicts.is_dict(owner):
        return dicts.get_item(t, owner, key)
    if isinstance(owner, Items | Static | tuple) and _is_indexed_by_data(t, owner, key):
        owner = lists.real(t, owner)
    if lists.is_real(owner):
        return lists.get_item(t, owner, key)
    if method := instances.special(t, owner, "__getitem__"):
        return t.evaluator.call(t, method, [key], {})
    items = items_of(t, owner)
    if items is None:
        raise (
            wrong_type(owner, "what is indexed")
            if is_none(owner)
            else UnsupportedError(f"indexing {describe(owner)} is not compiled")
        )
    if isinstance(key, Slice):
        part = items[slice(*(_whole(t, end) for end in (key.start, key.stop, key.step)))]
        return part if is_tuple(owner) else lists.new(t, part)
    if not items:
        raise WillRaiseError("indexing an empty sequence")
    index = as_index(t, key)
    if (
        not all(isinstance(item, Scalar) for item in items)
        and t.assumptions.example(index) is not None
    ):
        index = sizes.integer(t.assumptions.fix(index) or 0)
    return iterables.item_at(t, items, indexing.position(t, index, sizes.integer(len(items))))


def _whole(t: Tracer, end: Symbolic) -> int | None:
    if is_none(end):
        return None
    value: int = fixed(t, python_int(as_index(t, end)), "the slice of a tuple")
    return value


def set_item(t: Tracer, owner: Symbolic, key: Symbolic, value: Symbolic) -> None:
    if isinstance(owner, Array):
        indexing.set_item(t, owner, key, value)
    elif dicts.is_dict(owner):
        dicts.set_item(t, owner, key, value)
    elif class_of(owner) in (list, deque):
        list_methods.set_item(t, owner, key, value)
    elif method := instances.special(t, owner, "__setitem__"):
        instances.call_setter(t, method, key, value)
    else:
        raise UnsupportedError(f"writing to {describe(owner)} is not compiled")


def delete_item(t: Tracer, owner: Symbolic, key: Symbolic) -> None:
    if dicts.is_dict(owner):
        dicts.delete_item(t, owner, key)
    elif class_of(owner) in (list, deque):
        list_methods.delete_item(t, owner, key)
    else:
        raise UnsupportedError(f"deleting from {describe(owner)} is not compiled")

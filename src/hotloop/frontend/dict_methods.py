"""Making dicts and sets, and their methods."""

from __future__ import annotations

import functools
from collections import Counter, OrderedDict, defaultdict
from typing import Any

from hotloop.frontend import dicts, folds, heap, iterables, lists, loading
from hotloop.frontend.coerce import as_index
from hotloop.frontend.control import branch
from hotloop.frontend.errors import UnsupportedError
from hotloop.frontend.kinds import ITEMS, KEYS, kind_of
from hotloop.frontend.table import Rule, rule
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    NONE,
    DictView,
    Foreign,
    Static,
    Symbolic,
    is_none,
    literal,
    python_int,
)


def _update(t: Tracer, owner: Symbolic, other: Symbolic = (), /, **named: Symbolic) -> Symbolic:
    """Only a dict that no snapshot has can take several entries in one statement."""

    def add(_: Symbolic, pair: Symbolic) -> Symbolic:
        dicts.set_item(t, owner, *iterables.unrolled(t, pair, 2))
        return NONE

    folds.fold(t, DictView(other, "items") if dicts.is_dict(other) else other, add, NONE)
    folds.fold(t, tuple((literal(key), value) for key, value in named.items()), add, NONE)
    return NONE


def _update_at_once(
    t: Tracer, owner: Symbolic, other: Symbolic = (), /, **named: Symbolic
) -> Symbolic:
    """`update`. A real dict gets all its entries in one call, since no check may come between."""
    if not isinstance(owner, Foreign) and not _gains_keys(t, owner, other, named):
        return _update(t, owner, other, **named)
    entries = {} if other == () else dicts.entries_of(t, other)
    if entries is None:
        return _update(t, owner, other, **named)
    target = dicts.current(t, dicts.changeable(t, owner))
    pairs = tuple((literal(key), value) for key, value in (entries | named).items())
    for key, value in pairs:
        dicts.expect_entry(t, target, key, value)
    heap.change(
        t, target, "apply", Static(vars(target.cls).get("update", dict.update)), target, pairs
    )
    return NONE


def _gains_keys(t: Tracer, owner: Symbolic, other: Symbolic, named: dict[str, Symbolic]) -> bool:
    """Whether it is an input that lacks some of the keys."""
    keys = (dicts.fixed_keys(t, other) or ()) if dicts.is_dict(other) else ()
    return isinstance(owner, Static) and not all(key in owner.value for key in (*keys, *named))


@rule(dict)
def _dict(t: Tracer, other: Symbolic = (), /, **named: Symbolic) -> Symbolic:
    if isinstance(other, Foreign) and other.cls is dict and not named:
        return heap.made(t, heap.apply(t, dict, dicts.current(t, other)), dict, other.contents)
    _update(t, made := dicts.new(t, {}), other, **named)
    return made


@rule(OrderedDict)
def _ordered(t: Tracer, other: Symbolic = (), /, **named: Symbolic) -> Symbolic:
    _update(t, made := dicts.empty(t, OrderedDict), other, **named)
    return made


def _tally(items: Any) -> Counter[Any]:
    """A NaN is counted by its identity, which native code has not kept."""
    counts = Counter(items)
    if any(map(_has_nan, counts)):
        raise ValueError
    return counts


def _has_nan(key: Any) -> bool:
    return any(map(_has_nan, key)) if isinstance(key, tuple) else bool(key != key)


@rule(Counter)
def _counter(t: Tracer, items: Symbolic | None = None, /) -> Symbolic:
    if items is None:
        return dicts.empty(t, Counter)
    if dicts.is_dict(items):
        raise UnsupportedError("a Counter that is made from a dict is not compiled")
    source = lists.comparable(t, folds.listed(t, items, real=True))
    t.guesses.mix(contents := t.guesses.shared((Counter, t.site)))
    t.guesses.add(t.guesses.slot(contents, ITEMS), kind_of(0))
    contents.slots[KEYS] = heap.slot_of(t, source)
    return heap.made(t, heap.apply(t, _tally, source), Counter, contents)


def _most_common(t: Tracer, owner: Symbolic, /, n: Symbolic = NONE) -> Symbolic:
    target = dicts.current(t, owner)
    t.guesses.mix(heap.contents_of(t, target))
    if not loading.holds(t, target):
        raise UnsupportedError("`most_common` with counts that are not numbers is not compiled")
    count = n if is_none(n) else python_int(as_index(t, n))
    slots = [heap.slot_of(t, target, key) for key in (KEYS, ITEMS)]
    return lists.of_tuples(t, heap.apply(t, Counter.most_common, target, count), slots)


@rule(defaultdict)
def _defaultdict(t: Tracer, factory: Symbolic, /) -> Symbolic:
    if not isinstance(factory, Static) or not callable(factory.value):
        raise UnsupportedError("a defaultdict whose factory is made here is not compiled")
    heap.expect(t, t.guesses.slot(t.guesses.shared(defaultdict), "default_factory"), factory)
    return dicts.empty(t, defaultdict, factory)


def _copy(t: Tracer, owner: Symbolic, /) -> Symbolic:
    if not isinstance(owner, Static | Foreign) or (source := heap.real(t, owner)).cls is dict:
        return _dict(t, owner)
    raise UnsupportedError(f"copying a {source.cls.__name__} is not compiled")


def _setdefault(t: Tracer, owner: Symbolic, key: Symbolic, default: Symbolic = NONE, /) -> Symbolic:
    def missing() -> Symbolic:
        dicts.set_item(t, owner, key, default)
        return default

    return dicts.lookup(t, owner, key, missing)


def _pop(t: Tracer, owner: Symbolic, key: Symbolic, default: Symbolic | None = None, /) -> Symbolic:
    def present() -> Symbolic:
        found = dicts.lookup(t, owner, key)
        dicts.delete_item(t, owner, key)
        return found

    if default is None:
        return present()
    return branch(t, dicts.contains(t, owner, key), present, lambda: default)


def _view(name: str, t: Tracer, owner: Symbolic, /) -> Symbolic:
    return DictView(owner, name)


METHODS: dict[str, Rule] = {
    "copy": _copy,
    "get": lambda t, owner, key, default=NONE, /: dicts.lookup(t, owner, key, lambda: default),
    "most_common": _most_common,
    "pop": _pop,
    "setdefault": _setdefault,
    "update": _update_at_once,
    **{name: functools.partial(_view, name) for name in ("keys", "values", "items")},
}


@rule(set)
def make_set(t: Tracer, items: Symbolic = (), /) -> Symbolic:
    return lists.copied(t, lists.comparable(t, folds.listed(t, items)), set)


def _set_method(function: Any, t: Tracer, owner: Symbolic, item: Symbolic, /) -> Symbolic:
    dicts.require_key(t, item)
    heap.expect(t, heap.slot_of(t, target := heap.real(t, owner)), item)
    heap.change(t, target, "apply", Static(function), target, item)
    return NONE


SET_METHODS: dict[str, Rule] = {
    name: functools.partial(_set_method, vars(set)[name]) for name in ("add", "discard", "remove")
}

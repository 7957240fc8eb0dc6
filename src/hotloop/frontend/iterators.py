"""Moves a `for` loop's progress between a Python iterator and plain data."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

_RANGE, _TUPLE, _ARRAY, _LIST = (type(iter(sample)) for sample in (range(0), (), np.empty(0), [0]))
_TEXTS, _BACKWARDS = (type(iter("a")), type(iter("\u0100"))), type(reversed([0]))
_MOVABLE = (_RANGE, _TUPLE, _ARRAY, _LIST, _BACKWARDS, *_TEXTS, zip, enumerate, reversed)
_MOST_KEYS = 1024  # that are copied to follow a loop, which may well break at the first
_MOST_SELECTED = 1 << 22  # items in all the tuples that are listed ahead of a loop
SELECTIONS: dict[Any, Callable[[int, int], int]] = {  # with how many there are
    itertools.permutations: math.perm,
    itertools.combinations: math.comb,
    itertools.combinations_with_replacement: lambda n, r: math.comb(max(n + r - 1, 0), r),
}
_VIEWS = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}


@dataclass(frozen=True)
class Parallel:
    """What a `zip` has left; or, with a `start`, an `enumerate`."""

    parts: tuple[Any, ...]
    start: int | None = None


@dataclass(frozen=True)
class Skipped:
    """The items of something else, from one on."""

    source: Any
    start: int


@dataclass(frozen=True)
class Backwards:
    """The first items of a list, last first."""

    items: list[Any]
    count: int


@dataclass(frozen=True)
class Crossed:
    """`itertools.product(*parts)`."""

    parts: tuple[Any, ...]


@dataclass(frozen=True)
class Elements:
    """`np.ndenumerate(array)`."""

    array: Any


@dataclass(frozen=True)
class Pairs:
    """`itertools.combinations(items, 2)`."""

    items: Any


@dataclass(frozen=True)
class Entries:
    """The "keys", "values" or "items" of a dict, which had these keys when the loop began."""

    mapping: dict[Any, Any]
    keys: tuple[Any, ...]
    name: str


WALKS = (Skipped, Backwards, Crossed, Elements, Pairs, Entries)
REMAINDERS = (range, tuple, str, np.ndarray, Parallel, *WALKS)


class _Counted(itertools.compress):  # type: ignore[type-arg]
    """An iterator that cannot say where it is, beside one that can. No Python runs for an item."""

    source: Any
    counter: Iterator[int]


def _counted(items: Iterator[Any], source: Any, taken: int = 0) -> Iterator[Any]:
    counter = iter(range(taken + 1, sys.maxsize))
    made = _Counted(items, counter)
    made.source, made.counter = source, counter
    return made


def shared(value: Any) -> Any:
    """The value, but an iterator in a form that `remainder` leaves alone: others may hold it."""
    if type(value) is dict and len(value) <= _MOST_KEYS:
        return _counted(iter(value), Entries(value, tuple(value), "keys"))
    return itertools.chain(value) if type(value) in _MOVABLE else value


def selections(function: Any, pool: Sequence[Any], width: int) -> list[tuple[Any, ...]]:
    """All that one of `SELECTIONS` gives. It takes its items at the start, so none can tell."""
    if SELECTIONS[function](len(pool), width) * width > _MOST_SELECTED:
        raise OverflowError
    return list(function(pool, width))


def listed(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`followed`, for a loop that takes all the items."""
    is_pairs = function is itertools.combinations and args[1:] == (2,)
    if any(function is one for one in SELECTIONS) and args and not (kwargs or is_pairs):
        args = pool, *rest = tuple(args[0]), *args[1:]
        if function is itertools.permutations and not rest:
            rest = [len(pool)]
        with contextlib.suppress(OverflowError, TypeError, ValueError):
            return iter(selections(function, pool, *rest))
    return followed(function, *args, **kwargs)


def followed(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call what may make an iterator that `remainder` cannot see into, and keep track of it."""
    source: Any = None
    if function is itertools.product and kwargs.keys() <= {"repeat"}:
        args = tuple(arg if type(arg) is range else tuple(arg) for arg in args)
        made = function(*args, **kwargs)
        return _counted(made, Crossed(args * kwargs.get("repeat", 1)))
    if function is itertools.combinations and len(args) == 2 and type(args[1]) is int:
        args = args[0] if type(args[0]) is range else tuple(args[0]), args[1]
        source = Pairs(args[0]) if args[1] == 2 else None
    made, owner = function(*args, **kwargs), getattr(function, "__self__", None)
    if function is np.ndindex and args:
        source = Crossed(tuple(map(range, args[0] if type(args[0]) is tuple else args)))
    if function is np.ndenumerate and len(args) == 1 and type(args[0]) is np.ndarray:
        source = Elements(args[0])
    if type(made) in _VIEWS and type(owner) is dict and len(owner) <= _MOST_KEYS:
        source = Entries(owner, tuple(owner), _VIEWS[type(made)])
    return shared(made) if source is None else _counted(iter(made), source)


def _entries(source: Entries, taken: int) -> Iterator[Any]:
    mapping = source.mapping
    for key in (*source.keys[taken:], source):
        if len(mapping) != len(source.keys):
            raise RuntimeError("dictionary changed size during iteration")
        if key is not source:
            value = None if source.name == "keys" else mapping[key]
            yield {"keys": key, "values": value, "items": (key, value)}[source.name]


def _crossed(parts: tuple[Any, ...], taken: int) -> Iterator[Any]:
    """The rest of a product is a chain of products, one for each digit of the count taken."""
    if not taken or not all(map(len, parts)):
        return itertools.product(*parts)
    digits, rests = list[int](), []
    for part in parts[::-1]:
        taken, digit = divmod(taken, len(part))
        digits.insert(0, digit)
    for k in reversed(range(0 if taken else len(parts))):
        outer = [part[digit : digit + 1] for part, digit in zip(parts[:k], digits, strict=False)]
        rests.append([*outer, parts[k][digits[k] + (k < len(parts) - 1) :], *parts[k + 1 :]])
    return itertools.chain.from_iterable(itertools.starmap(itertools.product, rests))


def _pairs(items: Any, taken: int) -> Iterator[Any]:
    first = 0
    while first < len(items) and taken >= (partners := len(items) - first - 1):
        first, taken = first + 1, taken - partners
    return itertools.islice(itertools.combinations(items[first:], 2), taken, None)


def advance(source: Any, taken: int) -> Iterator[Any]:
    """An iterator over a sequence, or one of the things above, with some items already taken."""
    iterator: Any
    match source:
        case Parallel(parts, None):
            return zip(*(advance(part, taken) for part in parts), strict=False)
        case Parallel(parts, int(start)):
            return enumerate(advance(parts[0], taken), start + taken)
        case Skipped(inner, start):
            return advance(inner, start + taken)
        case Backwards(items, count):
            iterator = reversed(items)
            iterator.__setstate__(count - taken - 1 if count - taken <= len(items) else -1)
        case Crossed(parts):
            return _counted(_crossed(parts, taken), source, taken)
        case Elements(array):
            indices = _crossed(tuple(map(range, array.shape)), taken)
            return _counted(((index, array[index]) for index in indices), source, taken)
        case Pairs(items):
            return _counted(_pairs(items, taken), source, taken)
        case Entries():
            return _counted(_entries(source, taken), source, taken)
        case list():
            iterator = iter(source)  # A list may grow while it is looped over.
            iterator.__setstate__(taken)
        case _:
            iterator = iter(source[taken:])
    return cast("Iterator[Any]", iterator)


def remainder(iterator: Any) -> Any:
    """What an iterator has left, as one of `REMAINDERS`; else the iterator."""
    cls = type(iterator)
    if cls is _Counted:
        return Skipped(iterator.source, sys.maxsize - 1 - operator.length_hint(iterator.counter))
    if cls not in _MOVABLE:
        return iterator
    _, arguments, *state = iterator.__reduce__()
    if cls in (zip, enumerate):
        inner = arguments if cls is zip else arguments[:1]
        parts = tuple(map(remainder, inner))
        if state or any(part is old for part, old in zip(parts, inner, strict=True)):
            return iterator
        return Parallel(parts, None if cls is zip else arguments[1])
    (source,) = arguments
    if type(source) is list and cls is not reversed:
        at = state[0] if state else -1
        return () if at < 0 else Skipped(source, at) if cls is _LIST else Backwards(source, at + 1)
    if type(source) not in (range, tuple, str, np.ndarray):
        return iterator
    if cls is reversed:
        return source[: state[0] + 1 if state else 0][::-1]
    if type(source) is str:
        return Skipped(source, state[0] if state else 0)
    return source[state[0] if state else None :]

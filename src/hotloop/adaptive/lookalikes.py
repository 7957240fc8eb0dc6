"""Remembers a call well enough to trace it later, without keeping the user's data alive.

Tracing looks at types, layouts and aliasing, and not at the contents of arrays. So an array is
remembered by where it lies in the memory that owns it, and comes back as the same view of zeros.
Small containers and plain instances are remembered by their parts. All else is kept as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from hotloop.ir.flags import is_writeable

_MOST_PARTS = 200
_ALIGNMENT = 64
_SMALL = (int, float, complex, np.number, np.bool_, type(None), type)

Made = dict[int, Any]  # by the id of the original
Maker = Callable[[Made], Any]


def kind_of(args: Sequence[Any], keywords: Sequence[str]) -> tuple[Any, ...]:
    """Calls of one kind are likely to be served by one variant."""
    return *keywords, *[
        (arg.dtype, arg.ndim, arg.flags.c_contiguous) if type(arg) is np.ndarray else type(arg)
        for arg in args
    ]


def may_change(args: Sequence[Any]) -> bool:
    """Whether a call can alter what the guards would say of its own arguments."""
    fixed = (np.ndarray, str, FunctionType, *_SMALL)
    return any(may_change(a) if type(a) is tuple else not issubclass(type(a), fixed) for a in args)


class Lookalike:
    def __init__(self, args: Sequence[Any]) -> None:
        self.holds_objects = False  # some that could not be described
        self._makers: dict[int, Maker] = {}
        self._spans: dict[int, tuple[int, int]] = {}  # the addresses in use, by owner
        self._room = _MOST_PARTS
        self._args = [self._describe(arg) for arg in args]

    def arguments(self) -> list[Any]:
        made: Made = {}
        return [make(made) for make in self._args]

    def _describe(self, item: Any) -> Maker:
        key = id(item)
        if key not in self._makers:
            self._makers[key] = lambda _: item  # for a part that refers back to it
            self._makers[key] = _once(key, self._maker(item))
        return self._makers[key]

    def _maker(self, item: Any) -> Maker:
        cls: Any = type(item)
        if cls is np.ndarray and not item.dtype.hasobject:
            return self._array(item)
        if cls in (tuple, list) and (parts := self._parts(item)) is not None:
            return lambda made: cls([make(made) for make in parts])
        named = item if cls is dict else vars(item) if _is_plain(cls) else None
        if named and (values := self._parts(list(named.values()))) is not None:
            names = list(named)
            return lambda made: _filled(cls, names, [make(made) for make in values])
        self.holds_objects |= not issubclass(cls, _SMALL)
        return lambda _: item

    def _parts(self, items: Sequence[Any]) -> list[Maker] | None:
        if len(items) > self._room:
            return None
        self._room -= len(items)
        return [self._describe(item) for item in items]

    def _array(self, array: np.ndarray[Any, Any]) -> Maker:
        root = array
        while isinstance(root.base, np.ndarray):
            root = root.base
        owner, spans, (low, high) = -id(root), self._spans, byte_bounds(array)
        start, end = spans.get(owner, (low, high))
        spans[owner] = min(start, low - low % _ALIGNMENT), max(end, high)
        shape, dtype, strides = array.shape, array.dtype, array.strides
        address, writeable = array.ctypes.data, is_writeable(array)

        def make(made: Made) -> Any:
            start, end = spans[owner]
            if owner not in made:
                made[owner] = np.zeros(end - start, np.uint8)
            view = np.ndarray(shape, dtype, made[owner], address - start, strides)
            view.flags.writeable = writeable
            return view

        return make


def _once(key: int, make: Maker) -> Maker:
    return lambda made: made[key] if key in made else made.setdefault(key, make(made))


def _is_plain(cls: Any) -> bool:
    """Whether an instance is no more than its dictionary, and nothing happens when one dies."""
    special = ("__new__", "__del__", "__getattribute__")
    return cls.__dictoffset__ != 0 and not any(
        vars(base).get("__slots__") or not vars(base).keys().isdisjoint(special)
        for base in cls.__mro__[:-1]
    )


def _filled(cls: Any, names: Sequence[Any], values: Sequence[Any]) -> Any:
    made = cls.__new__(cls)
    (made if cls is dict else vars(made)).update(zip(names, values, strict=True))
    return made

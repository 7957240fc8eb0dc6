"""Calls that native code makes back into Python: NumPy and SciPy functions, draws, `print`.

The trace goes on with the type that the call gave before, or failing that the type it gives on
small stand-in arguments. At run time any other result, or an exception, is handed to Python at
an exit, and the next variant is compiled with what was learned.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hotloop.frontend import lists, loading, shortcuts
from hotloop.frontend.callees import FORMATTING, GENERATORS, Callee, identify, is_generator
from hotloop.frontend.coerce import items_of
from hotloop.frontend.draws import trace_draw
from hotloop.frontend.errors import UnsupportedError
from hotloop.frontend.inputs import LONGEST_SEQUENCE, library_of
from hotloop.frontend.probing import probe
from hotloop.frontend.snapshots import Deferred, Packer
from hotloop.frontend.thunks import write_thunk
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    Array,
    Foreign,
    Items,
    Keywords,
    Method,
    Range,
    Scalar,
    Slice,
    Static,
    Symbolic,
    Union,
    concrete,
    describe,
)
from hotloop.ir.dtypes import BOOL
from hotloop.ir.graph import OBJECT, View

__all__ = ["call", "identify", "text"]

_DATA = (int, float, complex, str, bytes, type(None), np.generic, range, slice)


def text(t: Tracer, function: Callable[..., str], *args: Symbolic) -> Symbolic:
    """Make a string from plain values."""
    return call(t, FORMATTING, Static(function), args, {})


def _is_data(held: Any, depth: int = 0) -> bool:
    if type(held) in (list, tuple) and depth < 8:
        return all(_is_data(item, depth + 1) for item in held[:LONGEST_SEQUENCE])
    return isinstance(held, _DATA) or (type(held) is np.ndarray and not held.dtype.hasobject)


def _plain(t: Tracer, value: Symbolic, writes: bool) -> Symbolic:
    """An argument through which the call can neither run the user's code nor change a list.

    A tuple that came from Python is taken apart, so that the graph sees the arrays in it.
    """
    match value:
        case Scalar() | Array() | Range() | Slice() | Foreign(cls=type(__name__="str")):
            return value
        case Foreign(cls=cls) if cls in GENERATORS:
            return value
        case Foreign() if lists.is_real(value) and loading.holds(t, value, arrays=not writes):
            return value
        case Union(tag, options):
            return Union(tag, tuple(_plain(t, option, writes) for option in options))
        case Keywords(entries):
            return Keywords({key: _plain(t, item, writes) for key, item in entries.items()})
        case tuple():
            return tuple(_plain(t, item, writes) for item in value)
        case Items(cls, items):
            return Items(cls, tuple(_plain(t, item, writes) for item in items))
        case Static(held) if value.pinned and (not callable(held) or library_of(held)):
            return value
        case Static(held) if type(held) is tuple and (writes or not _is_data(held)):
            return _plain(t, items_of(t, value) or (), writes)
        case Static(held) if is_generator(held) or (
            type(held) is not np.ndarray and _is_data(held)
        ):
            return value
    raise UnsupportedError(f"{describe(value)} as the argument of a library call")


def call(
    t: Tracer,
    callee: Callee,
    target: Symbolic,
    args: Sequence[Symbolic],
    kwargs: Mapping[str, Symbolic],
) -> Symbolic:
    owner = (target.owner,) if isinstance(target, Method) else ()
    if t.without_opaque and (made := t.without_opaque(t, callee, (*owner, *args), kwargs)):
        return made
    if (made := trace_draw(t, callee, args, kwargs)) is not None:
        return made
    writes = callee.may_write(args, kwargs)
    if callee.name == "shuffle" and not all(
        isinstance(arg, Array) for arg in [*args, *kwargs.values()][:1]
    ):
        raise UnsupportedError("shuffling a list is not compiled")
    positional = tuple(_plain(t, arg, writes) for arg in args)
    named = Keywords({key: _plain(t, value, writes) for key, value in kwargs.items()})
    if callee.may_return_argument(kwargs) and _has_named_view(t, (*args, *kwargs.values())):
        raise UnsupportedError(f"{callee.name} may return a view that a variable holds")
    if not callee.expected_under_strict:
        t.refuse(f"{callee.name} has no compiled form, and would be an opaque call")
    t.note("library", f"{callee.name} is called as it is")
    lesson = ("result", t.site, *map(_kind, (*owner, *args, *kwargs.values())))
    expected = t.options.lessons.get(lesson) or probe(t, callee, (*owner, *args), kwargs)
    resumable = not t.sealed and isinstance(t.node, ast.expr)
    if expected is None and not resumable:
        raise UnsupportedError(f"{callee.name} gives a type that cannot be foreseen")
    # Repeating any library call after an exit would repeat its warnings, and its cost.
    if callee.effect or writes or (resumable and callee is not FORMATTING):
        t.effect()
    packer = Packer()
    make = packer.pack((target, positional, named))
    shortcut = shortcuts.for_method(callee.name) if callee.generator else None
    thunk = write_thunk(t, packer, (target, positional, named.items), expected, lesson, shortcut)
    # For the transforms and the GPU, which see through known calls.
    thunk.callee, thunk.make, thunk.expected = callee, make, expected
    count = 0 if expected is None else expected.count
    ok, surprise, *objects = t.builder.emit(
        "call",
        [t.inputs.ref(thunk), *packer.operands],
        [BOOL] + [OBJECT] * (count + 1),
        boxes=tuple(packer.boxes),
        writes=writes,
        fresh=expected is None or expected.fresh,
    )
    snapshot = t.snapshot
    if resumable and t.node:
        t.frame.done.append((t.node, Deferred(surprise)))
        snapshot = t.capture()
        t.frame.done.pop()
    t.emit_exit(snapshot, None if expected is None else ok)
    if expected is None:
        t.end_path()
    return expected.rebuild(t, iter(objects))


def _has_named_view(t: Tracer, values: Sequence[Symbolic]) -> bool:
    """Native code makes a new object for a view each time that it hands it to Python."""
    live = Packer()
    for frame in t.capture().frames:
        live.pack(tuple(frame.variables.values()))
    arrays = (value for value in values if isinstance(value, Array) and value.origin is None)
    return any(live.holds(a) for a in arrays if a.derived or a.view != View.whole(a.view.base))


def _kind(value: Symbolic) -> object:
    if isinstance(value, Array | Scalar):
        return value.dtype, len(value.shape), type(value)
    known = concrete(value)
    return known if isinstance(known, str | None) else type(value)

"""Tier 0, in a form that native code can take over in mid-call.

A function with loops runs as a copy with a gate at each loop's head. If a call is still running
when an alarm rings, the gates open: first those of the outermost loops, which make the best
regions, and deeper ones if none of those is reached. The plain helpers and methods that it
calls run as such copies too, if they are the user's own and have loops.
"""

from __future__ import annotations

import functools
import gc
import itertools
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from types import CellType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

from hotloop.adaptive.budget import has_loop
from hotloop.adaptive.live import Runtime
from hotloop.adaptive.sites import Site
from hotloop.dispatch.solvers import SOLVER_PACKAGES, with_solvers

if TYPE_CHECKING:
    from hotloop.dispatch.driver import Call

HELPER_CALLS = 8  # in one call. Further ones come from a loop, whose own gates serve.
_HEAP_TYPE, _FEW = 1 << 9, 32
_AGAIN_SECONDS = 0.03
_COLD_SECONDS = 0.2  # that a call has to run for to repay loading the compiler


def prepare(site: Site, function: FunctionType) -> None:
    """Make the copy that the first call is likely to need, so that the call need not."""
    _gate(site, function, ())


def _looping_helpers(
    function: FunctionType, seen: set[FunctionType], classes: frozenset[type] = frozenset()
) -> frozenset[str]:
    """The names under which a function may call a solver, or the user's plain code that loops."""
    code = function.__code__
    found = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is empty.
            found[name] = cell.cell_contents
    classes |= _classes(found.values())
    modules = [vars(value) for value in found.values() if type(value) is ModuleType]
    spaces = [found, *modules, *(vars(base) for cls in classes for base in cls.__mro__)]
    names = set()
    for name, space in itertools.product(found, spaces):
        callee = space.get(name)
        callee = callee.__func__ if type(callee) in (staticmethod, classmethod) else callee
        if type(callee) is not FunctionType or callee in seen:
            continue
        if (callee.__module__ or "").startswith(SOLVER_PACKAGES):
            names.add(name)
        elif _is_users(callee, function):
            seen.add(callee)
            if has_loop(callee.__code__) or _looping_helpers(callee, seen, classes):
                names.add(name)
    return frozenset(names)


def _classes(values: Iterable[Any], depth: int = 2) -> frozenset[type]:
    """The classes that some values are or have, and those of the first few things in them."""
    found: set[type] = set()
    for value in values:
        cls = value if issubclass(type(value), type) else type(value)
        inner = value if cls in (list, tuple) and cls is not value else ()
        if cls.__flags__ & _HEAP_TYPE:
            found.add(cls)
            inner = gc.get_referents(value) if cls is not value else ()  # It runs no user's code.
            inner = [v for part in inner for v in (part.values() if type(part) is dict else [part])]
        if depth and inner:
            found |= _classes(inner[:_FEW], depth - 1)
    return frozenset(found)


def _is_users(callee: FunctionType, caller: FunctionType) -> bool:
    """Whether a function is of its caller's package, or of none that is installed."""
    packages = [str(f.__globals__.get("__name__")).partition(".")[0] for f in (callee, caller)]
    installed = "-packages" in callee.__code__.co_filename or packages[0] in sys.stdlib_module_names
    return packages[0] == packages[1] or not (installed or packages[0] == "hotloop")


def has_gates(site: Site, function: FunctionType, args: Iterable[Any]) -> bool:
    site.runs_gated = _gate(site, function, args)
    return site.runs_gated


def _gate(site: Site, function: FunctionType, args: Iterable[Any]) -> bool:
    if not site.runs_gated:
        helpers = _looping_helpers(function, {function}, _classes(args))
        if helpers != site.helpers:
            site.helpers = helpers
            vars(site).pop("gated", None)
    if not site.helpers and not has_loop(site.source.code):
        return False
    from hotloop.frontend.source import SourceError

    try:
        return site.gated is not None
    except SourceError:
        return False


class Passage:
    """The way of one call at a time through a function's gated copy, and its helpers' copies."""

    def __init__(
        self, runtime: Runtime, site: Site, function: FunctionType, new_call: Callable[[], Call]
    ) -> None:
        self.runtime, self._site, self._new_call = runtime, site, new_call
        self.call: Call | None = None  # once it has stopped at a gate
        self.helper_calls = 0  # that may yet have gates
        self._helpers: dict[FunctionType, _Gated | None] = {}
        self._function = function
        self.run = _Gated(self, site, function).run

    def through(self, callee: Any) -> Any:
        """What to call in place of a helper or a method."""
        function = callee.__func__ if type(callee) is MethodType else callee
        if not self.helper_calls or type(function) is not FunctionType:
            return callee
        if not _is_users(function, self._function):
            return callee
        self.helper_calls -= 1
        gated = functools.partial(self._call_helper, function)
        return gated if function is callee else MethodType(gated, callee.__self__)

    def _call_helper(self, callee: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        if callee not in self._helpers:
            if len(self._helpers) >= HELPER_CALLS:
                self._helpers.clear()
            self._helpers[callee] = self._gate(callee, (*args, *kwargs.values()))
        gated = self._helpers[callee]
        if gated is None or callee.__code__ is not gated.code:
            return callee(*args, **kwargs)
        return gated.run(args, kwargs)

    def _gate(self, callee: FunctionType, args: Iterable[Any]) -> _Gated | None:
        top, window = self._site, self.runtime.config.profiling_window
        site = self.runtime.state.site(callee, top.options, window)
        if not has_gates(site, callee, args):
            return None
        if site is not top:
            top.frames[site.source.syntax] = site
        return _Gated(self, site, callee)

    def note_work(self) -> None:
        self.call = self.call or self._new_call()
        self.call.note_work()

    def carry_on(self, site: Site, function: FunctionType, jump: Any) -> Any:
        self.call = self.call or self._new_call()
        return self.call.resume(site, function, jump)


class _Gated:
    def __init__(self, passage: Passage, site: Site, function: FunctionType) -> None:
        from hotloop.frontend.continuations import Jump

        assert site.gated is not None
        self._runtime, self._site, self._function = passage.runtime, site, function
        self._carry_on, self._jump = functools.partial(passage.carry_on, site, function), Jump
        self.code, gated = function.__code__, with_solvers(site, site.gated, passage.note_work)
        cells = {**gated.cells, ".through": CellType(passage.through)}
        self._copy = replace(gated, cells=cells).bind(function, self._carry_on)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        site, copy, function = self._site, self._copy, self._function
        if copy.__defaults__ is not function.__defaults__:
            copy.__defaults__ = function.__defaults__
        if copy.__kwdefaults__ is not function.__kwdefaults__:
            copy.__kwdefaults__ = function.__kwdefaults__
        with Watched(self._runtime, site):
            result = copy(*args, **kwargs)
            return self._carry_on(result) if type(result) is self._jump else result


class Watched:
    """Around a call, or its rest, whose gates open if it turns out long, or is `overdue` by now."""

    __slots__ = ("_began", "_overdue", "_runtime", "_site")

    def __init__(self, runtime: Runtime, site: Site, *, overdue: bool = False) -> None:
        self._runtime, self._site, self._overdue = runtime, site, overdue

    def __enter__(self) -> None:
        runtime, site, overdue = self._runtime, self._site, self._overdue
        self._began = time.monotonic() - overdue * runtime.detector.HOT_SECONDS
        site.running.append(self._began)
        if not site.watched and not site.options.at_first_sight:
            site.watched = True
            _watch(runtime, site, self._began, int(overdue))

    def __exit__(self, *_: object) -> None:
        self._site.running.remove(self._began)


def _watch(runtime: Runtime, site: Site, began: float, rings: int, least: float = 0.0) -> None:
    hot = runtime.detector.HOT_SECONDS
    first = began + (hot if runtime.is_warm else _COLD_SECONDS) - time.monotonic()
    delay = hot * min(rings, 10) if rings else max(first, least)
    runtime.state.alarms.after(delay, functools.partial(_ring, runtime, site, began, rings))


def _ring(runtime: Runtime, site: Site, began: float, rings: int) -> None:
    site.watched = False  # first, so that a call which begins now is seen here or sets an alarm
    oldest = site.running[:1]
    if not oldest or site.watched:
        return
    site.watched = True
    if oldest != [began]:
        _watch(runtime, site, oldest[0], 0)
        return
    waiting = any(region.pending or region.asleep for region in site.all_regions()[1:])
    if not waiting:
        heads = site.source.syntax.heads
        for head in heads.values():
            depth = sum(position.statement in heads for position in head.path())
            if depth <= rings + 1:
                site.set_gate(head, opened=True)
    # Time spent waiting for the compiler says nothing against the outermost loops.
    _watch(runtime, site, began, 0 if waiting else rings + 1, least=_AGAIN_SECONDS)

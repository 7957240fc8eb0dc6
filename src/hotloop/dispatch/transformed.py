"""What `grad`, `vmap` and their kin return.

A transformed function exists only in traced form. Called from traced code, it traces itself in
place. Called from Python, it runs a jitted forwarder that makes the same call. If the forwarder's
native code exits, Python cannot take over, so the call finds out why and raises.
"""

from __future__ import annotations

import copy
import functools
import traceback
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from hotloop.adaptive.sites import Options
from hotloop.backends import environment
from hotloop.dispatch.function import decorate
from hotloop.dispatch.homes import home_of
from hotloop.dispatch.travel import Made, parcelled
from hotloop.frontend import calls
from hotloop.frontend.coerce import items_of, mapping_of
from hotloop.frontend.errors import TooLargeError, UnsupportedError
from hotloop.frontend.trace import TraceFaultError, trace
from hotloop.frontend.tracer import TraceOptions, Tracer
from hotloop.frontend.values import Static, Symbolic
from hotloop.ir.graph import NOWHERE, Location
from hotloop.transforms.callables import REFUSED, TransformError, isolated, location_of
from hotloop.transforms.trees import flatten_object

Arguments = Sequence[Symbolic]
Named = Mapping[str, Symbolic]
FAILED = object()  # what a forwarder gives when its native code has not finished


class _Kind(type):
    """Lets traced code make a transformed function, which is then a closure."""

    @staticmethod
    def __hotloop_trace__(t: Tracer, target: Static, args: Arguments, kwargs: Named) -> Symbolic:
        return calls.call(t, Static(_as_closure), [target, *args], kwargs)


class Transformed(metaclass=_Kind):
    """A subclass defines `trace`, and is made as `Subclass(function, *settings)`."""

    def __init__(self, function: Callable[..., Any], /, *settings: Any) -> None:
        if not callable(function):
            raise TypeError(f"a transform takes a function, not {function!r}")
        self.__wrapped__, self.settings = function, settings
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self._shared = _shared_by(self)

    @classmethod
    def trace(
        cls, t: Tracer, function: Symbolic, settings: Arguments, args: Arguments, kwargs: Named
    ) -> Symbolic:
        """Emit the transformed call. The tracer is `isolated`."""
        raise NotImplementedError

    def run_plain(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Call the function as this transform would, to let it raise its own exception."""
        call_plain(self.__wrapped__, args, kwargs)

    @staticmethod
    def __hotloop_trace__(t: Tracer, target: Static, args: Arguments, kwargs: Named) -> Symbolic:
        function = t.inputs.attribute(target, "__wrapped__")
        settings = items_of(t, t.inputs.attribute(target, "settings")) or ()
        with isolated(t):
            result: Symbolic = target.value.trace(t, function, settings, args, kwargs)
        return result

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._shared.forward(self, *args, **kwargs)
        if result is not FAILED:
            return result
        device = home_of(flatten_object([*args, *kwargs.values()])[0])
        if device and self._shared.options.device in ("cpu", "auto"):
            moved = object.__new__(type(self))
            vars(moved).update(vars(self), _shared=_shared_by(self, device))
            return moved(*args, **kwargs)
        return self._recover(args, kwargs)

    def stats(self) -> Any:
        """The counts of the compiled code, which equal transforms of one function share."""
        return self._shared.forward.stats()

    def __repr__(self) -> str:
        return f"<hotloop {type(self).__name__} of {self.__wrapped__!r}>"

    def __reduce__(self) -> Any:
        return parcelled(Made(type(self), self.__wrapped__, *self.settings))

    def _recover(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Try again while exits correct the compiler's guesses, and then find the cause."""
        site, tried = self._shared.forward._site, None
        if strict := not environment.allows(site.backend):
            self.run_plain(args, kwargs)  # It gives the floating-point errors that were asked for.
        while tried != site.lessons:
            tried = dict(site.lessons)
            with np.errstate(all="ignore"):
                if (result := self._shared.forward(self, *args, **kwargs)) is not FAILED:
                    return result
        if not strict:
            with np.errstate(all="ignore"):
                self.run_plain(args, kwargs)
        if site.entry.attempts > 1:  # It may have all the variants that one function can have.
            self._shared.renew()
            with np.errstate(all="ignore"):
                if (result := self._shared.forward(self, *args, **kwargs)) is not FAILED:
                    return result
        self._raise_reason(args, kwargs)

    def _raise_reason(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> NoReturn:
        site, start = self._shared.forward._site, location_of(Static(self))
        start = start if _is_users(start.filename) else _calling_line()
        if any(type(x).__module__.startswith("dask.") for x in (*args, *kwargs.values())):
            for event in reversed(site.events):  # There is no plain function to fall back on.
                if why := event.partition("runs as the plain function does: ")[2]:
                    raise TransformError(f"on Dask arrays it cannot be split: {why}", *start)
        options = TraceOptions(array_types=site.backend.array_types, lessons=site.lessons)
        values = (self, *args, *kwargs.values())
        try:
            forward = self._shared.forward.__wrapped__
            notes = trace(forward, site.source.syntax, values, tuple(kwargs), options).notes
        except (UnsupportedError, TooLargeError) as error:
            raise TransformError(f"the function cannot be transformed: {error}", *start) from None
        except TraceFaultError as error:
            raise TransformError("a fault in hotloop stops the transform", *start) from error
        for kind, advice in ((REFUSED, ""), ("python", f"; {_ALL_COMPILED}")):
            for location, (where, reason) in reversed(list(notes.items())):
                if where == kind and (kind == REFUSED or location.filename != __file__):
                    place = location if _is_users(location.filename) else start
                    raise TransformError(reason + advice, *place)
        causes = "an integer is too large, or a library call gave a type that was not foreseen"
        own = (reason for where, reason in notes.values() if where == "python")
        reason = site.entry.refusal or next(own, causes)
        raise TransformError(f"compiled code could not finish: {reason}; {_ALL_COMPILED}", *start)


_ALL_COMPILED = "a transform cannot go on in Python, so rewrite this or move it out of the function"


def _is_users(filename: str) -> bool:
    libraries = (Path(__file__).parents[1], Path(np.__file__).parent)
    return bool(filename) and not any(map(Path(filename).is_relative_to, libraries))


def _calling_line() -> Location:
    """For a function such as `np.sin`, which has no line of the user's."""
    frames = (Location(f.f_code.co_filename, line) for f, line in traceback.walk_stack(None))
    return next((found for found in frames if _is_users(found.filename)), NOWHERE)


def call_plain(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call the user's own function, under any transforms, on copies of the arguments."""
    if isinstance(function, Transformed):
        function.run_plain(args, kwargs)
        return None
    return function(*copy.deepcopy(args), **copy.deepcopy(kwargs))


class _TracedOnly:
    """Calls a transformed function if it is traced, and gives FAILED in Python."""

    def __call__(self, *_: Any) -> Any:
        return FAILED

    @staticmethod
    def __hotloop_trace__(t: Tracer, target: Static, args: Arguments, kwargs: Named) -> Symbolic:
        function, given, named = args
        return calls.call(t, function, items_of(t, given) or (), mapping_of(t, named) or {})


class _Unmade:
    """Calls a transformed function that traced code has not really made."""

    def __call__(self, kind: Any, function: Any, settings: Any, args: Any, kwargs: Any) -> Any:
        return kind(function, *settings)(*args, **kwargs)

    @staticmethod
    def __hotloop_trace__(t: Tracer, target: Static, args: Arguments, kwargs: Named) -> Symbolic:
        kind, function, settings, given, named = args
        assert isinstance(kind, Static)
        parts = items_of(t, settings) or (), items_of(t, given) or (), mapping_of(t, named) or {}
        with isolated(t):
            result: Symbolic = kind.value.trace(t, function, *parts)
        return result


_TRACED_ONLY, _UNMADE = _TracedOnly(), _Unmade()


def _as_closure(kind: Any, function: Any, *settings: Any) -> Any:
    def transformed(*args: Any, **kwargs: Any) -> Any:
        return _UNMADE(kind, function, settings, args, kwargs)

    return transformed


def _forward(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _TRACED_ONLY(function, args, kwargs)


class _Shared:
    """The jitted `forward(function, *args, **kwargs)` of all equal transforms of one function."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.renew()

    def renew(self) -> None:
        """Variants belong to a code object, so this makes a copy of the forwarder's."""
        self.forward = decorate(FunctionType(_forward.__code__.replace(), globals()), self.options)
        self.forward._follows_arrays = False  # `__call__` does, since it also has to recover there.


def _shared_by(function: Any, device: str = "") -> _Shared:
    """It runs on this device, or else on that of any `jit` underneath."""
    kinds: list[Any] = []
    options = Options(mode="sync")
    while True:
        if isinstance(function, Transformed):
            kinds.append((type(function), repr(function.settings)))
        elif isinstance(inner := getattr(function, "_options", None), Options):
            options = Options(inner.device, "sync", fastmath=inner.fastmath)
        elif not isinstance(function, functools.partial):
            break
        function = (
            function.func if isinstance(function, functools.partial) else function.__wrapped__
        )
    kinds.append(getattr(function, "__code__", type(function)))
    return _shared_for(tuple(kinds), replace(options, device=device or options.device))


@functools.lru_cache(maxsize=512)
def _shared_for(key: Hashable, options: Options) -> _Shared:
    return _Shared(options)

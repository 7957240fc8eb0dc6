"""How each call of a jitted function runs.

A warm call never reaches Python: the interpreter calls the native dispatcher, which tries each
variant's guards. What is here is the rest: tier 0, a guard miss, a sampled call, an exit.
"""

from __future__ import annotations

import functools
import importlib
import operator
import sys
import time
from collections.abc import Callable
from traceback import walk_stack
from types import FunctionType
from typing import TYPE_CHECKING, Any

from hotloop.adaptive import budget, promotion, sampling
from hotloop.adaptive.live import runtime
from hotloop.adaptive.sites import Options, Site
from hotloop.backends import environment
from hotloop.backends.cpu import entry
from hotloop.dispatch import hooks
from hotloop.dispatch.long_calls import HELPER_CALLS, Passage, Watched, has_gates, prepare

if TYPE_CHECKING:
    from hotloop.adaptive.variants import Variant
    from hotloop.dispatch.driver import Call, Taken

_BRIEF_SECONDS = 1e-3  # beside a longer call, watching it costs nothing
_IDLE_CALLS = 128  # that are still watched while nothing can be done for them
# While none of these is imported, no array is on a GPU.
_GPU_LIBRARIES = "cupy", "torch", "hotloop.backends.webgpu.arrays"
_DEEPEST = 12  # nested calls, beyond which Python's stack is spared the runtime's frames


@functools.cache
def _driver() -> Any:
    """The module that follows a call in and out of native code. It needs the whole front end."""
    return importlib.import_module("hotloop.dispatch.driver")


@functools.cache
def _homes() -> Any:
    return importlib.import_module("hotloop.dispatch.homes")


class Router(entry.Callable):
    # Calling goes through `_route` with no Python frame between.
    __call__ = property(operator.attrgetter("_route"))
    _twin: Callable[[str], Any]  # gives the same function on a GPU

    def __init__(self, function: FunctionType, options: Options) -> None:
        self.compilations = 0
        self._runtime, self._function, self._options = runtime(), function, options
        self._fields = entry.fields_of(self)
        self._fields.function = id(function)
        # Without a cache this is the cheapest wrapper that counts calls.
        self._plain = functools.lru_cache(maxsize=0)(function)
        self._depth = 0  # calls that are now in Python, on any thread
        self._follows_arrays = options.device == "cpu" and not options.unasked
        self._sampler = sampling.Sampler(self._runtime, self)
        self._attach()

    def _attach(self) -> None:
        live = self._runtime
        self._site: Site = live.state.site(
            self._function, self._options, live.config.profiling_window
        )
        self._records = self._site.entry.records
        self._fields.records = id(self._records)
        self._gated: bool | None = None  # known from the first call on
        self._spare: list[Passage] = []
        first = not self._site.listeners
        self._site.listen(self)
        if first and self._options.mode != "off" and not self._options.at_first_sight:
            prepare(self._site, self._function)
            budget.recall(live, self._site)
        self.refresh()

    def refresh(self) -> None:
        """Choose the cheapest way for calls that does all that they need."""
        with self._runtime.state.lock:  # Or a stale choice could overwrite a newer one.
            site, region, fields = self._site, self._site.entry, self._fields
            samples = region.profile.samples
            brief = bool(samples) and samples[-1].seconds < _BRIEF_SECONDS
            waiting = (region.pending or region.asleep) and region.idle_calls >= _IDLE_CALLS
            idle = brief and (waiting or region.refusal) and not (site.error or region.variants)
            off = self._options.mode == "off" or not self._runtime.limits.enable_jit
            loops = self._gated and budget.has_loop(site.source.code)
            hopeful = loops and region.promising and not (region.refusal or region.failures)
            self._route: Callable[..., Any] = self._call
            if region.variants and not (off or region.records):
                self._route = self._launching
            if off or idle:
                self._route = self._unwatched if hopeful and not off else self._plain
            elif hooks.supervisor:
                self._route, off = functools.partial(hooks.supervisor, self), True
            fields.vectorcall = site.backend.vectorcall if region.records and not off else None
            fields.countdown = 0

    def sample_after(self, calls: int) -> None:
        self._fields.countdown = calls

    def _home(self, values: tuple[Any, ...]) -> str | None:
        """The GPU that a call goes to because its arrays are there."""
        if not self._follows_arrays or sys.modules.keys().isdisjoint(_GPU_LIBRARIES):
            return None
        home: str | None = _homes().home_of_call(self._function, values)
        return home

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        site, fields, function = self._site, self._fields, self._function
        if function.__code__ is not site.source.code:
            self._attach()
            return self._call(*args, **kwargs)
        keywords, values = (tuple(kwargs), (*args, *kwargs.values())) if kwargs else (None, args)
        if device := self._home(values):
            return self._twin(device)(*args, **kwargs)
        fields.calls += 1
        if (dask := sys.modules.get("dask.array.core")) and _has_dask_array(dask, values):
            return hooks.call_lazily(self, args, kwargs)
        if not environment.allows(site.backend):
            fields.countdown = 0
            return function(*args, **kwargs)
        region, options = site.entry, site.options
        if self._depth >= _DEEPEST and _is_nested(site):
            return self._bypassing(function, *args, **kwargs)
        due, site.due_in = site.due_in == 0, site.due_in - 1 if site.due_in else None
        if due and not (region.variants or region.pending or region.refusal):
            due = False  # Stored code may come in time for this very call.
            self._promote(keywords, values)
        variants = region.variants
        if variants or options.at_first_sight:
            driver = _driver()
            call, start = driver.Call(self._runtime, self), time.perf_counter()
            self._depth += 1
            try:
                if taken := driver.attempt(region.in_turn(), function, keywords, values):
                    return self._sampled(call, taken, values, start)
                if options.at_first_sight:
                    if visit := site.backend.visit(args, kwargs):
                        fields.calls -= 1
                        return visit(self._route)
                    if taken := self._first_sight(variants, keywords, values):
                        return call.finish(site, function, taken, {})
                    return function(*args, **kwargs)
            finally:
                self._depth -= 1
                fields.native_calls += call.worked
        if (options.strict or (due and not region.refusal)) and not region.pending:
            self._promote(keywords, values)
        if self._gated is None:
            self._gated = has_gates(site, function, values)
        thread = self._runtime.state.thread
        start, returned = time.perf_counter() - thread.promoting_seconds, False
        self._depth += 1
        try:
            if self._gated and not (region.failures and time.monotonic() < region.resting_until):
                result = self._with_gates(args, kwargs, HELPER_CALLS)
            else:
                result = function(*args, **kwargs)
            returned = True
            return result
        finally:
            self._depth -= 1
            seconds = time.perf_counter() - thread.promoting_seconds - start
            # A call that is turned away at once says nothing about the function's work.
            worked = returned or (seconds >= _BRIEF_SECONDS and not _is_interrupted())
            if worked and region.variants is variants:  # Or its code has just come.
                self._sampler.in_python(region, function, keywords or (), values, seconds)
                if region.refusal or region.idle_calls >= _IDLE_CALLS:
                    self.refresh()

    def _launching(self, /, *args: Any, **kwargs: Any) -> Any:
        """What the native dispatcher does, for a back end that has none."""
        site, fields, function = self._site, self._fields, self._function
        usual = fields.countdown > 0 and function.__code__ is site.source.code and not kwargs
        variants = site.entry.variants if usual and environment.allows(site.backend) else ()
        if not (taken := _driver().attempt(variants, function, None, args)):
            return self._call(*args, **kwargs)
        fields.calls += 1
        fields.countdown -= 1
        variant, number, result = taken
        if number >= 0:
            return self._exit((None, None, variant), number, result)
        fields.native_calls += variant.trace.worked
        return result

    def _unwatched(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call that is not profiled, but that could still turn out long."""
        if self._function.__code__ is not self._site.source.code or self._depth:
            return self._call(*args, **kwargs)
        self._fields.calls += 1
        self._depth += 1
        try:
            return self._with_gates(args, kwargs, 0)
        finally:
            self._depth -= 1

    def _with_gates(self, args: tuple[Any, ...], kwargs: dict[str, Any], helper_calls: int) -> Any:
        spare = self._spare
        try:
            passage = spare.pop()
        except IndexError:
            passage = None
        passage = passage or Passage(self._runtime, self._site, self._function, self._new_call)
        passage.helper_calls = helper_calls
        try:
            return passage.run(args, kwargs)
        finally:
            if passage.call:
                self._fields.native_calls += passage.call.worked
            else:
                spare.append(passage)

    def _new_call(self) -> Call:
        call: Call = _driver().Call(self._runtime, self)
        return call

    def _bypassing(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Have deeper calls go straight to the function, to recurse as far as it would alone."""
        self._route, self._fields.vectorcall = self._plain, None
        try:
            return run(*args, **kwargs)
        finally:
            self.refresh()

    def _first_sight(
        self, tried: list[Variant], keywords: Any, values: tuple[Any, ...]
    ) -> Taken | None:
        """Compile and run. Of threads that miss together, one compiles and the others wait."""
        region, live, taken, compiled = self._site.entry, self._runtime, None, False
        while not (taken or compiled):
            with live.state.tracing:
                if compiled := region.variants is tried:
                    if region.refusal or not live.limits.enable_jit:
                        live.compiler.raise_pending(region)
                    else:
                        self._promote(keywords, values, wait=True)
                new, tried = [v for v in region.variants if v not in tried], region.variants
            taken = _driver().attempt(new, self._function, keywords, values)
        if new and not taken:
            self._site.record("a new variant did not accept the call that it was made for")
        return taken

    def _promote(self, keywords: Any, values: tuple[Any, ...], *, wait: bool = False) -> None:
        call = self._function, values, keywords or (), self
        promotion.promote(self._runtime, self._site.entry, *call, wait=wait)

    def _sampled(self, call: Call, taken: Taken, values: tuple[Any, ...], start: float) -> Any:
        variant, number, result = taken
        exits = variant.profile.exits
        try:
            if number >= 0:
                return self._finish(call, taken)
            call.worked = variant.trace.worked
            return result
        finally:
            seconds = time.perf_counter() - start
            self._sampler.in_variant(variant, values, seconds, exited=variant.profile.exits > exits)

    def _finish(self, call: Call, taken: Taken) -> Any:
        site = taken[0].region.site
        if self._depth > _DEEPEST and _is_nested(site):
            return self._bypassing(call.finish, site, self._function, taken, {})
        if self._gated is False:
            return call.finish(site, self._function, taken, {})
        with Watched(self._runtime, site):  # Python may yet have a long loop to run.
            return call.finish(site, self._function, taken, {})

    def _exit(self, record: tuple[Any, ...], number: int, boxed: Any) -> Any:
        call = self._new_call()
        self._depth += 1
        try:
            return self._finish(call, (record[2], number, boxed))
        finally:
            self._depth -= 1
            self._fields.native_calls += call.worked


def _has_dask_array(dask: Any, values: tuple[Any, ...]) -> bool:
    """Whether an argument is a Dask array. The module may be half imported."""
    cls: Any = getattr(dask, "Array", None)
    return cls in map(type, values)


def _is_nested(site: Site) -> bool:
    """Whether this thread is deep in a recursion of a function, which Python could run alone."""
    code, frames = site.source.code, (frame.f_code for frame, _ in walk_stack(sys._getframe()))
    own = (c.co_qualname == code.co_qualname and c.co_filename == code.co_filename for c in frames)
    return site.options.device == "cpu" and sum(own) >= _DEEPEST


def _is_interrupted() -> bool:
    """Whether what is being raised asks the program to stop, or has used up the stack."""
    error = sys.exception()
    return not isinstance(error, Exception) or isinstance(error, RecursionError | MemoryError)

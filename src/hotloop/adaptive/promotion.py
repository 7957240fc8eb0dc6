"""Moves a region from tier 0 to tier 1: when to trace it, and whether the result is worth having.

Tracing needs live objects, so it takes time from the user's thread. That time is held to a small
share of the time that the program has run. A hot call that is over budget is traced later.
"""

from __future__ import annotations

import dis
import functools
import math
import time
import weakref
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from hotloop.adaptive import records
from hotloop.adaptive.lookalikes import Lookalike, kind_of, may_change
from hotloop.adaptive.sites import Listener, Region, Site
from hotloop.backends.base import Backend, Settings

if TYPE_CHECKING:
    from hotloop.adaptive.live import Runtime
    from hotloop.adaptive.variants import Variant
    from hotloop.frontend.trace import Trace

MOST_GENERIC_VARIANTS = 32  # of one region
MOST_ATTEMPTS = 200
_MANY_VARIANTS = 8
_TRACING_SHARE, _TRACING_CREDIT = 0.04, 0.005
_TRACING_SECONDS_PER_BYTE = 8e-6  # of bytecode
_KEEP_ARGUMENTS_SECONDS = 10.0
_LONGEST_REST = 1.0  # before the budget is looked at again
_IMPORT_SECONDS = 0.25  # that the front end and LLVM take to load, once
# A program that is likely to gain pays that after so long. The later, the less a short one loses.
_PROMISING_SECONDS, _LONG_CALL_SECONDS = 2.0, 0.25
_WORTH_LEFT_SECONDS = 1.5  # of a loop, for its code to come in time to repay that
_PACE_SECONDS = 0.03  # after which a loop's pace is looked at
_HELPER_SECONDS = 0.6  # that the helper process needs to get ready, on another core
_NATIVE_SHARE = 0.25  # of the time in whole native calls, which has saved more than that
_PRELOAD = ("hotloop.backends.cpu.compiler",)
_BACKWARD = {code for name, code in dis.opmap.items() if "JUMP_BACKWARD" in name}
_BINARY, _PRODUCT = dis.opmap["BINARY_OP"], 4  # an instruction, and its argument for `@`
_SUBSCRIPT = 26  # another argument, since Python 3.14


@dataclass(frozen=True)
class Postponed:
    """A hot call that has yet to be traced."""

    function: FunctionType
    args: Lookalike
    keywords: Sequence[str]
    payer: Listener | None


def promote(
    runtime: Runtime,
    region: Region,
    function: FunctionType,
    args: Sequence[Any],
    keywords: Sequence[str],
    payer: Listener | None,
    *,
    wait: bool,
) -> None:
    """Trace a call, and have the variant made. Raises nothing but CompileError, under `strict`."""
    start = time.perf_counter()
    from hotloop.frontend.errors import CompileError
    from hotloop.ir.graph import Location

    compiler, code = runtime.compiler, region.site.source.code
    with runtime.state.tracing:
        try:
            _promote(runtime, region, function, args, keywords, payer, wait)
        except CompileError:
            raise
        except Exception as error:
            compiler.fault(region, Location(code.co_filename, code.co_firstlineno), error)
    runtime.state.thread.promoting_seconds += time.perf_counter() - start
    compiler.raise_pending(region)


def _promote(
    runtime: Runtime,
    region: Region,
    function: FunctionType,
    args: Sequence[Any],
    keywords: Sequence[str],
    payer: Listener | None,
    wait: bool,
) -> None:
    from hotloop.adaptive.compiler import Order
    from hotloop.adaptive.worth import repays
    from hotloop.frontend.errors import CompileError, TooLargeError
    from hotloop.ir.graph import Location

    site, compiler = region.site, runtime.compiler
    here = Location(site.source.code.co_filename, site.source.code.co_firstlineno)
    region.in_hand, region.idle_calls = kind_of(args, keywords), 0
    region.postponed.pop(region.in_hand, None)
    region.tally.pop(region.in_hand, None)
    most = min(MOST_GENERIC_VARIANTS, compiler.config.max_variants)
    if region.attempts >= MOST_ATTEMPTS:
        reason = f"it has been compiled {MOST_ATTEMPTS} times"
        compiler.refuse(region, reason, here, TooLargeError(reason))
        return
    if sum(variant.tier == 1 for variant in region.variants) >= most:
        if site.options.strict:
            raise CompileError(f"these types need a new variant, and there are {most}", *here)
        if (event := f"a call ran in Python: there are {most} variants already") not in site.events:
            site.record(event)
        return
    made = compiler.trace(region, function, args, keywords)
    region.profile.calls, region.profile.seconds = 0, 0.0
    if made is None:
        return
    region.attempts += 1
    if not wait and any(_is_same(made, tuple(keywords), v) for v in region.variants):
        return
    if region.position and not repays(site, made):
        region.refusal = "too little of it can be compiled"
        site.set_gate(region.position, opened=bool(region.variants))
        for exit_ in made.exits:
            if exit_.blocker:
                own = exit_.blocker[0] is site.source.syntax
                site.open_after(exit_.blocker[1] if own else exit_.frames[0].position)
        return
    settings = Settings(runtime.config.initial_optimization_level, site.options.fastmath)
    deliver = functools.partial(_install, runtime)
    order = Order(
        region, made, tuple(keywords) or None, settings, deliver, payers=[payer] if payer else []
    )
    compiler.build(order, wait=wait)


def _is_same(made: Trace, keywords: tuple[str, ...], variant: Variant) -> bool:
    from hotloop.ir.printer import format_graph

    old = variant.trace
    return (
        keywords == (variant.keywords or ())
        and list(map(id, made.constants)) == list(map(id, old.constants))
        and format_graph(made.graph) == format_graph(old.graph)
    )


def _install(runtime: Runtime, variant: Variant) -> None:
    region, site = variant.region, variant.region.site
    region.profile.calls, region.profile.seconds = 0, 0.0
    _note_cause(variant)
    runtime.cache.add(variant)
    if sum(other.tier == 1 for other in region.variants) >= _MANY_VARIANTS:
        region.back_off()  # Guards keep failing, and one more variant may not help either.
    site.set_gate(region.position, opened=True)
    site.record(f"variant {variant.number} is in service")
    if not site.options.at_first_sight and not (site.known and region.position):
        runtime.state.alarms.soon(records.saver(runtime.state.store, site))


def _note_cause(variant: Variant) -> None:
    from hotloop.adaptive.guards import cause_of, guards_of

    region, site = variant.region, variant.region.site
    guards = guards_of(variant.trace, site.source.code, variant.keywords or ())
    if region.guards:
        variant.cause = cause_of(guards, region.guards, [v.number for v in region.variants])
    elif region.position:
        variant.cause = "Python reached that line, in a long call or after running a statement"
    else:
        variant.cause = "the first call" if site.options.at_first_sight else "the function was hot"
    latest = [*region.guards.items(), (variant.number, guards)]
    region.guards = dict(latest[-_MANY_VARIANTS:])


def recall(runtime: Runtime, site: Site) -> None:
    """If an earlier process found a function hot, load its code at its first call, or second."""
    if site.entry.variants or site.known or not runtime.limits.enable_jit:
        return
    if past := records.past_of(runtime.state.store, site):
        site.known = True
        if past.from_start:  # Otherwise its code is for the middle of a call, and is found there.
            site.due_in = int(past.python_seconds < runtime.detector.HOT_SECONDS)
        runtime.compiler.warm_up(site.backend)


def consider(
    runtime: Runtime,
    region: Region,
    function: FunctionType,
    args: Sequence[Any],
    keywords: Sequence[str],
    payer: Listener | None,
    seconds_left: float | None = math.inf,
) -> None:
    """Promote a hot region in the background, now or when the budget allows.

    `seconds_left` is what Python needs to finish a loop, or None if a later trip will tell.
    """
    state, now = runtime.state, time.monotonic()
    if region.pending or region.refusal or not runtime.limits.enable_jit:
        return
    if now < region.resting_until:
        rest(runtime, region, region.resting_until - now)
        return
    if runtime.is_warm:
        due = _when_affordable(runtime, function.__code__, now)
    else:
        region.promising = region.site.options.unasked or _is_promising(function.__code__, args)
        since = state.busy_since = min([state.busy_since, now, *region.site.running[:1]])
        if seconds_left is None and now < since + _PROMISING_SECONDS:
            rest(runtime, region, _PACE_SECONDS)
            return
        due = since + _patience(region, math.inf if seconds_left is None else seconds_left)
    if now < due and not (region.site.known and region.attempts < _MANY_VARIANTS):
        postpone(runtime, region, function, args, keywords, payer)
        rest(runtime, region, min(due - now, _LONGEST_REST))
        if not runtime.is_warm and not state.has_prepared and due - now <= _LONGEST_REST:
            state.has_prepared = True
            ready = functools.partial(_prepare_helper, runtime, region.site.backend)
            state.alarms.after(due - now - _HELPER_SECONDS, ready)
        return
    # There may be no second call, so that one pays for loading the compiler, as it begins.
    lone = not runtime.is_warm and region.profile.calls == 1
    # A call that has ended may have left its objects as no call finds them, as `Model().fit` does.
    if region.position is None and (lone or may_change(args)):
        postpone(runtime, region, function, args, keywords, payer)
        region.site.due_in = 0
        return
    before = region.variants
    with state.tracing:
        if not region.pending and region.variants is before:  # Another thread may have come first.
            if not region.site.known:
                state.helper.start(_PRELOAD)
            promote(runtime, region, function, args, keywords, payer, wait=False)
    region.site.changed()


def _when_affordable(runtime: Runtime, code: CodeType, now: float) -> float:
    """The time from which tracing a function keeps within the budget."""
    state = runtime.state
    owed = state.tracing_seconds + len(code.co_code) * _TRACING_SECONDS_PER_BYTE - _TRACING_CREDIT
    if owed > (now - state.started) * _TRACING_SHARE:
        owed -= _NATIVE_SHARE * sum(v.seconds for v in runtime.cache if not v.hands_back)
    return state.started + owed / _TRACING_SHARE


def _patience(region: Region, seconds_left: float) -> float:
    """For how long a program has to be busy before it pays for loading the compiler."""
    if not region.promising:
        return _IMPORT_SECONDS / _TRACING_SHARE
    is_long = region.position and seconds_left > _WORTH_LEFT_SECONDS
    return _LONG_CALL_SECONDS if is_long else _PROMISING_SECONDS


def _prepare_helper(runtime: Runtime, backend: Backend) -> None:
    """The later the caller loads the compiler, the less a short run loses; this need not wait."""
    state = runtime.state
    state.helper.start(_PRELOAD)
    if (support := backend.support()) and not state.store.path.exists():
        # The helper process keeps the result, for when `build` asks.
        state.helper.submit(support, timeout=runtime.limits.compilation_timeout)


def postpone(
    runtime: Runtime,
    region: Region,
    function: FunctionType,
    args: Sequence[Any],
    keywords: Sequence[str],
    payer: Listener | None,
) -> None:
    """Remember a hot call, for `catch_up`."""
    kind = kind_of(args, keywords)
    if (
        kind in region.postponed
        or len(region.postponed) >= MOST_GENERIC_VARIANTS
        or (region.pending and kind == region.in_hand)
        or time.monotonic() < region.resting_until
    ):
        return
    call = region.postponed[kind] = Postponed(function, Lookalike(args), keywords, payer)
    if call.args.holds_objects:
        forget = functools.partial(_forget, weakref.ref(region), kind)
        runtime.state.alarms.after(_KEEP_ARGUMENTS_SECONDS, forget)


def catch_up(runtime: Runtime, region: Region) -> None:
    """Promote the postponed calls now, whatever the budget."""
    if not region.postponed:
        return
    from hotloop.frontend.errors import CompileError

    calls, region.postponed = region.postponed, {}
    for call in list(calls.values()):
        current = call.function.__code__ is region.site.source.code
        if current and runtime.limits.enable_jit and not region.refusal:
            args = call.args.arguments()
            if region.position is None and may_change(args):
                region.site.due_in = 0  # If the next call misses, that one is traced as well.
            with suppress(CompileError):  # The next call raises it.
                promote(runtime, region, call.function, args, call.keywords, call.payer, wait=False)
    region.asleep = False
    region.site.changed()


def has_loop(code: CodeType) -> bool:
    return not _BACKWARD.isdisjoint(code.co_code[::2])


def _is_promising(code: CodeType, args: Sequence[Any]) -> bool:
    """Whether the bytecode suggests a large gain: a loop, or arithmetic with no matrix product."""
    if any(isinstance(arg, str | bytes) for arg in args[:1]):
        return False
    steps = zip(code.co_code[::2], code.co_code[1::2], strict=True)
    kinds = [kind for step, kind in steps if step == _BINARY and kind != _SUBSCRIPT]
    return bool(kinds) and (has_loop(code) or (len(kinds) > 1 and _PRODUCT not in kinds))


def _forget(ref: weakref.ref[Region], kind: Hashable) -> None:
    if region := ref():
        region.postponed.pop(kind, None)


def rest(runtime: Runtime, region: Region, seconds: float) -> None:
    """Let calls go straight to Python for a while."""

    if not region.asleep:
        region.asleep = True
        region.site.changed()
        runtime.state.alarms.after(seconds, functools.partial(_wake, weakref.ref(region)))


def _wake(ref: weakref.ref[Region]) -> None:
    if region := ref():
        region.asleep = False
        region.site.changed()

"""Decides when a hot region is promoted.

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
from hotloop.adaptive.promotion import MANY_VARIANTS, MOST_GENERIC_VARIANTS, promote
from hotloop.adaptive.sites import Listener, Region, Site
from hotloop.backends.base import Backend

if TYPE_CHECKING:
    from hotloop.adaptive.live import Runtime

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
    if now < due and not (region.site.known and region.attempts < MANY_VARIANTS):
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

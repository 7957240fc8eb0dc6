"""Puts timed calls into profiles, acts on them, and decides which call is timed next.

All this happens inside the user's call, so no fault in it may get out.
"""

from __future__ import annotations

import functools
import logging
import math
import time
import weakref
from collections.abc import Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from hotloop.adaptive import budget
from hotloop.adaptive.lookalikes import kind_of

if TYPE_CHECKING:
    from hotloop.adaptive.live import Runtime
    from hotloop.adaptive.sites import Owner, Region
    from hotloop.adaptive.variants import Variant

_FIRST_SAMPLES = 8  # calls of a new variant that are all timed
_SAMPLE_EVERY_SECONDS = 1.5e-3  # of native time, after that
_SAMPLE_EVERY_SHARE, _LONGEST_GAP = 0.01, 0.02  # of its native time so far, if that is more
_COST_SECONDS = 1e-4  # of a sample. A shorter call's measured time is mostly that of measuring it.
_LOOK_SECONDS = 0.1  # between looks at calls that only native code counts
_MOST_KINDS = 256


class Sampler:
    """Of one decorated function."""

    def __init__(self, runtime: Runtime, owner: Owner) -> None:
        self._runtime, self._owner = runtime, owner
        self._looking = self._faulted = False

    def in_python(
        self,
        region: Region,
        function: FunctionType,
        keywords: Sequence[str],
        args: Sequence[Any],
        seconds: float,
    ) -> None:
        live, profile = self._runtime, region.profile
        live.state.busy_since = min(live.state.busy_since, time.monotonic() - seconds)
        profile.calls += 1
        profile.seconds += seconds
        try:
            region.site.journal.called(0, seconds)
            if not profile.samples or not any(r.variants for r in region.site.all_regions()[1:]):
                profile.sample(seconds, args)  # Only what Python has run alone is a yardstick.
            if region.refusal:
                return
            if len(region.tally) >= _MOST_KINDS:
                region.tally.clear()
            kind = kind_of(args, keywords)
            calls = region.tally[kind] = region.tally.get(kind, 0) + 1
            if region.pending or region.asleep:
                region.idle_calls += 1
                if live.detector.is_hot(calls, seconds):
                    budget.postpone(live, region, function, args, keywords, self._owner)
            elif live.detector.is_hot(profile.calls, profile.seconds):
                budget.consider(live, region, function, args, keywords, self._owner)
        except Exception as error:
            if error is region.site.error:
                raise
            self._fault(region, error)

    def in_variant(
        self, variant: Variant, args: Sequence[Any], seconds: float, *, exited: bool
    ) -> None:
        live, profile, region, calls = self._runtime, variant.profile, variant.region, variant.calls
        try:
            profile.sample(seconds, args, exited=exited)
            region.site.journal.called(variant.tier, seconds)
            profile.seconds += seconds + profile.typical * max(calls - profile.calls - 1, 0)
            profile.calls = calls
            variant.note_use()
            live.optimizer.observe(live.cache, variant)
        except Exception as error:
            self._fault(region, error)
        gap = 0
        if calls >= _FIRST_SAMPLES and not region.on_trial:
            # The gaps vary, so that they cannot fall into step with a cycle of inputs.
            own = seconds * min(1, seconds / _COST_SECONDS)
            aged = min(profile.seconds * _SAMPLE_EVERY_SHARE, _LONGEST_GAP)
            mean = min(max(aged, _SAMPLE_EVERY_SECONDS) / (own + 1e-7), calls / 4)
            gap = math.floor(mean * (0.5 + calls * 0.618034 % 1))
        self._owner.sample_after(gap)
        if gap and not self._looking:
            self._look_later(region)

    def _look_later(self, region: Region) -> None:
        self._looking = True
        look = functools.partial(_look, weakref.ref(self), weakref.ref(region))
        self._runtime.state.alarms.after(_LOOK_SECONDS, look)

    def look(self, region: Region) -> None:
        """Date the calls that were not timed, and have the next one timed, however late it is."""
        self._looking = False
        self._owner.sample_after(0)
        for variant in region.variants:
            variant.note_use()
        if any(time.monotonic() - v.last_used < _LOOK_SECONDS for v in region.variants):
            self._look_later(region)

    def _fault(self, region: Region, error: Exception) -> None:
        if not self._faulted and not isinstance(error, RecursionError | MemoryError):
            self._faulted = True
            logging.getLogger("hotloop").error(
                "a fault in hotloop while profiling %s", region.site.operation_id, exc_info=error
            )


def _look(sampler_ref: weakref.ref[Sampler], region_ref: weakref.ref[Region]) -> None:
    if (sampler := sampler_ref()) and (region := region_ref()):
        sampler.look(region)

"""Reads the profiles, and decides what to recompile and what to drop."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from hotloop.adaptive import records, tier2
from hotloop.adaptive.cache import HotPathDetector, JitCache
from hotloop.adaptive.compiler import Compiler
from hotloop.adaptive.config import JitConfig, settings_for
from hotloop.adaptive.profiles import Frozen, sizes_of, stable_inputs
from hotloop.adaptive.sites import Region
from hotloop.adaptive.variants import Specialization, Variant

FIRST_ROUND_SECONDS = 0.5  # of native time, before tier 2 is tried unasked
_NEXT_ROUND = 10  # times as much again, before it is tuned anew
_TUNING_SHARE, _MOST_BUDGET, _ASKED_BUDGET = 0.15, 10.0, 1.0
_REVIEW_SECONDS, _SAVE_SECONDS = 0.1, 5.0
_SLOWER = 1.15
# A sampled call takes a cold path through Python, which the calls between samples are spared.
_SAMPLING_SECONDS = 20e-6
_LEAST_CALLS = 5


@dataclass(frozen=True)
class Recommendation:
    operation_id: str
    variant_id: int
    reason: str
    variant: Variant = field(repr=False, compare=False)
    frozen: Frozen = field(default=(), repr=False)  # of a recompile: the inputs that it is for


@dataclass(frozen=True)
class AdaptiveOptimizationPlan:
    recompile: tuple[Recommendation, ...] = ()
    deoptimize: tuple[Recommendation, ...] = ()


def _advice(variant: Variant, reason: str, frozen: Frozen = ()) -> Recommendation:
    return Recommendation(variant.operation_id, variant.number, reason, variant, frozen)


def _family_seconds(parent: Variant) -> float:
    return parent.seconds + sum(child.seconds for child in parent.children())


def _note_followers(variant: Variant) -> None:
    later = variant.region.site.later_regions()
    newest = max((other.number for region in later for other in region.variants), default=0)
    waiting = any(region.pending or region.postponed for region in later)
    if waiting or newest != variant.settled[0]:
        variant.settled = newest, variant.calls


class AdaptiveOptimizer:
    def __init__(self, config: JitConfig | None = None) -> None:
        self.config = settings_for(self, config, JitConfig)
        self.hot_path_detector = HotPathDetector(self.config)

    @property
    def _compiler(self) -> Compiler:
        from hotloop.adaptive.live import runtime

        return runtime().compiler

    def analyze_and_recommend(self, cache: JitCache) -> AdaptiveOptimizationPlan:
        """What `optimize` would do. Changes nothing."""
        if not isinstance(cache, JitCache):
            raise TypeError(f"expected a JitCache, such as `runtime().cache`, not {cache!r}")
        return self._plan(list(cache), least_seconds=0.0)

    def optimize(self, cache: JitCache) -> int:
        """Apply the plan, wait for what it compiles, and return the number of changes."""
        state = self._compiler.state
        with state.reviewing:
            changes = self._apply(cache, self.analyze_and_recommend(cache), _ASKED_BUDGET)
        state.helper.wait()
        return changes

    def observe(self, cache: JitCache, variant: Variant) -> None:
        """A call has been sampled. Now and then, act on its function's profiles."""
        with self._compiler.state.reviewing.if_free() as taken:  # If not, a later call will.
            if taken:
                self._review(cache, variant.region)

    def _review(self, cache: JitCache, region: Region) -> None:
        now = time.monotonic()
        for other in region.variants:
            if other.hands_back:
                _note_followers(other)
            if other.on_trial:
                tier2.judge(self._compiler, cache, other)
        calls = sum(other.calls for other in region.variants)
        then, calls_then = region.reviewed
        if region.site.options.mode == "sync" or (
            now < then + _REVIEW_SECONDS and calls < calls_then * 1.25 + 4
        ):
            return
        region.reviewed = now, calls
        plan = self._plan(region.variants, FIRST_ROUND_SECONDS)
        if not self.config.enable_adaptive_optimization:
            # Without it nothing passes tier 1, and what `optimize` has made is for it to drop.
            plan = AdaptiveOptimizationPlan(
                (), tuple(a for a in plan.deoptimize if a.variant.tier == 1)
            )
        else:
            self._slide(region)
        self._apply(cache, plan, 0.0)
        if now > region.saved + _SAVE_SECONDS or not region.saved:
            region.saved, state = now, self._compiler.state
            state.alarms.soon(records.saver(state.store, region.site))

    def _plan(self, variants: list[Variant], least_seconds: float) -> AdaptiveOptimizationPlan:
        variants = [variant for variant in variants if variant.region.position is None]
        faults = ((v, self._fault(v)) for v in variants if self.config.enable_deoptimization)
        dropped = {variant: _advice(variant, reason) for variant, reason in faults if reason}
        generic = [v for v in variants if v.tier == 1 and v not in dropped]
        recompile = [
            advice for variant in generic for advice in self._gains(variant, least_seconds)
        ]
        return AdaptiveOptimizationPlan(tuple(recompile), tuple(dropped.values()))

    def _gains(self, parent: Variant, least_seconds: float) -> Iterator[Recommendation]:
        config, region, children = self.config, parent.region, parent.children()
        calls, seconds = (
            parent.calls + sum(child.calls for child in children),
            _family_seconds(parent),
        )
        if (
            region.pending
            or region.refusal
            or region.on_trial
            or time.monotonic() < region.resting_until
        ):
            return
        if calls < config.hot_path_threshold and seconds < FIRST_ROUND_SECONDS:
            return
        if (
            seconds < least_seconds * (0.1 if region.site.known else 1)
            or not self._compiler.config.enable_jit
        ):
            return
        samples = [
            sample for variant in (*children, parent) for sample in list(variant.profile.samples)
        ]
        stable = stable_inputs(samples, max(config.max_specializations, 1))
        if sum(share for _, share in stable) < 1 - config.deoptimization_threshold:
            return
        most = config.max_specializations if config.enable_specialization else 1
        room = min(
            most - sum(v.tier == 2 for v in region.variants),
            self._compiler.config.max_variants - len(region.variants),
        )
        for frozen, share in stable:
            key = tier2.record_key(parent, frozen, config.enable_specialization)
            again = any(
                child.specialization and child.specialization.key == key for child in children
            )
            due = (
                key not in parent.tried
                or seconds >= max(parent.tried[key], FIRST_ROUND_SECONDS) * _NEXT_ROUND
            )
            if seconds < least_seconds and not self._has_schedules(key):
                continue
            if due and (again or room > 0):
                room -= not again
                yield _advice(
                    parent,
                    f"hot: {calls} calls in {seconds:.3g} s, {share:.0%} with the same inputs",
                    frozen,
                )

    def _has_schedules(self, key: str) -> bool:
        record = tier2.remembered(self._compiler, key)
        return bool(record["kept"] or record["tuned"])

    def _fault(self, variant: Variant) -> str | None:
        """Why a variant should go, if it should."""
        config, wanted = self.config, variant.specialization
        if wanted:
            missed, taken = wanted.since_mark()
            enough = missed + taken >= min(config.profiling_window, 20)
            if enough and missed > config.deoptimization_threshold * (missed + taken):
                return f"its guards failed on {missed} of the last {missed + taken} calls"
        samples = list(variant.profile.samples)
        if variant.on_trial or len(samples) < min(_LEAST_CALLS, config.profiling_window):
            return None
        settled_calls = variant.calls - variant.settled[1]
        if variant.hands_back and settled_calls < _LEAST_CALLS:
            return None  # The code that follows it is on its way, or has only just come.
        sizes, below = (
            sizes_of(samples[-1].inputs),
            wanted.parent.profile if wanted else variant.region.profile,
        )
        own, other = (
            [s.seconds for s in list(p.samples) if sizes_of(s.inputs) == sizes]
            for p in (variant.profile, below)
        )
        if not other or len(own) < min(_LEAST_CALLS, config.profiling_window):
            return None
        now, before = statistics.median(own), statistics.median(other)
        allowance = 0.0 if variant.hands_back else _SAMPLING_SECONDS
        if min(own) > min(other) and now > before * _SLOWER + allowance:
            return f"it is slower than tier {variant.tier - 1}: {now:.3g} s against {before:.3g} s"
        recent = own[-_LEAST_CALLS:]
        # The regions that follow it need calls to be compiled, and then to be timed.
        is_final = settled_calls >= config.hot_path_threshold + _LEAST_CALLS
        if variant.hands_back and not wanted and is_final and min(recent) > before:
            return f"it is slower than tier 0: {min(recent):.3g} s at best, against {before:.3g} s"
        exits = sum(sample.exited for sample in samples)
        if exits > config.deoptimization_threshold * len(samples) and now > before * 0.9:
            return f"Python had to finish {exits} of {len(samples)} sampled calls"
        return None

    def _slide(self, region: Region) -> None:
        """Move on the window over which guard failures are counted."""
        for variant in region.variants:
            wanted = variant.specialization
            full = wanted and sum(wanted.since_mark()) >= self.config.profiling_window
            if wanted and full and not self._fault(variant):
                wanted.mark()

    def _apply(self, cache: JitCache, plan: AdaptiveOptimizationPlan, least_budget: float) -> int:
        compiler = self._compiler
        for advice in plan.deoptimize:
            variant = advice.variant
            variant.region.site.record(f"variant {variant.number} is dropped: {advice.reason}")
            variant.region.back_off()
            for doomed in (*variant.children(), variant):
                cache.remove(doomed)
            if variant.hands_back and variant.tier == 1 and not variant.region.variants:
                cache.withdraw([variant.region, *variant.region.site.later_regions()])
        for advice in plan.recompile:
            parent, specialize = advice.variant, self.config.enable_specialization
            key, seconds = (
                tier2.record_key(parent, advice.frozen, specialize),
                _family_seconds(parent),
            )
            parent.tried[key] = seconds
            parent.region.site.record(
                f"variant {parent.number} is recompiled, as it is {advice.reason}"
            )
            budget = min(max(seconds * _TUNING_SHARE, least_budget), _MOST_BUDGET) / len(
                plan.recompile
            )
            wanted = Specialization(parent, advice.frozen, specialize, key, tier2.LEAST_GAIN)
            deliver = functools.partial(tier2.put_on_trial, compiler, cache)
            tier2.make(compiler, wanted, self.config.hot_path_optimization_level, budget, deliver)
        return len(plan.deoptimize) + len(plan.recompile)

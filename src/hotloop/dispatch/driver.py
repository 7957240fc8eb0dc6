"""Carries one call between native code and Python until it is done.

Native code exits with the operands of a snapshot. Python continues from there until it returns
or stops at an open gate. There the region's native code takes over, if it has any that fits.
"""

from __future__ import annotations

import ast
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from hotloop.adaptive import budget, promotion
from hotloop.adaptive.live import Runtime
from hotloop.adaptive.profiles import Sample
from hotloop.adaptive.sites import Listener, Region, Site
from hotloop.adaptive.variants import Variant
from hotloop.adaptive.worth import has_repaid
from hotloop.backends import environment
from hotloop.dispatch.pace import Pace
from hotloop.dispatch.solvers import with_solvers
from hotloop.frontend import iterators
from hotloop.frontend.blocks import IslandEnd
from hotloop.frontend.continuations import Continuation, Jump
from hotloop.frontend.results import Surprise
from hotloop.frontend.snapshots import Exit, FramePlan, Outcome
from hotloop.frontend.syntax import Position
from hotloop.frontend.values import UNBOUND, number_type

Taken = tuple[Variant, int, Any]  # a variant, the exit that it took, and what it has boxed
_WORTHWHILE_SECONDS = 4e-6  # that a region's code has to run for, on average, to repay an entry
_DEEPEST = 4  # levels of a recursion that re-enter native code, each for several frames
_MISSES = 50  # in a row, that close a gate


def attempt(
    variants: Sequence[Variant], function: FunctionType, keywords: Any, args: Sequence[Any]
) -> Taken | None:
    """Run the first variant whose guards hold."""
    for variant in variants:
        executable = variant.executable
        if (outcome := executable.run(function, keywords, *args)) is not None:
            if executable.record is None:
                header = variant.header
                header.calls += 1
                header.clock[0] = header.used = header.clock[0] + 1
            return variant, *outcome
    return None


class Call:
    def __init__(self, runtime: Runtime, payer: Listener | None) -> None:
        self._runtime, self._payer = runtime, payer
        self.worked = False  # generated code has run
        self._pace = Pace()
        self._resumed: list[Site] = []  # the inlined frames that are being finished

    def compile_and_run(
        self, region: Region, function: FunctionType, keywords: Any, args: Sequence[Any]
    ) -> Taken | None:
        """For a call that waits for its code."""
        compiler, before = self._runtime.compiler, region.variants
        if region.refusal or not compiler.config.enable_jit:
            compiler.raise_pending(region)
            return None
        promotion.promote(
            self._runtime, region, function, args, keywords or (), self._payer, wait=True
        )
        new = [variant for variant in region.variants if variant not in before]
        start = time.perf_counter()
        if taken := attempt(new, function, keywords, args):
            self._account(taken[0], time.perf_counter() - start)
        elif new:
            region.site.record("a new variant did not accept the call that it was made for")
        return taken

    def bind(self, site: Site, function: FunctionType, continuation: Continuation) -> FunctionType:
        """Generated Python, ready to run as a part of this call."""
        continuation = with_solvers(site, continuation, self.note_work)
        return continuation.bind(function, functools.partial(self._follow, site, function))

    def note_work(self) -> None:
        self.worked = True

    def finish(
        self, site: Site, function: FunctionType, taken: Taken, variables: dict[str, Any]
    ) -> Any:
        """The function's result, given how native code has ended."""
        return self.resume(site, function, self._leave(site, function, taken, variables)())

    def resume(self, site: Site, function: FunctionType, result: Any) -> Any:
        """The function's result, given what generated Python has returned."""
        if type(result) is not Jump:
            return result
        if self._resumed.count(site) >= _DEEPEST:
            self._give_up(site.region(result.position), "it recurses, and would use up the stack")
        self._resumed.append(site)
        try:
            result = self._follow(site, function, result)
            self._pace.finish(site)
            return result
        finally:
            self._resumed.pop()

    def _follow(self, site: Site, function: FunctionType, jump: Jump) -> Any:
        """Go on from a gate to the function's result or, giving back the jump, an island's end."""
        own, variables, result = site.source.syntax.locals, jump.variables, jump
        while type(result) is Jump:
            position = result.position
            kept = {name: value for name, value in result.variables.items() if name in own}
            result.variables.clear()
            variables.clear()
            variables.update(kept)
            kept.clear()
            if isinstance(position.statement, IslandEnd):
                return jump
            if taken := self._enter(site, function, position, variables):
                rest, taken = self._leave(site, function, taken, variables), None
                result = rest()
            else:
                start = time.perf_counter()
                python = self.bind(site, function, site.continuation(position, ()))
                try:
                    result = python(variables, ())
                finally:
                    site.region(position).profile.seconds += time.perf_counter() - start
        return result

    def _leave(
        self, site: Site, function: FunctionType, taken: Taken, variables: dict[str, Any]
    ) -> Callable[[], Any]:
        """Bring the variables up to date, and give what is left for Python to do."""
        variant, number, boxed = taken
        if number < 0:
            self.worked |= variant.trace.worked
            return Outcome(boxed)
        exit_, made = variant.trace.exits[number], dict[int, Any]()
        self.worked |= exit_.worked
        if exit_.store:
            exit_.store(boxed, made)
        if exit_.result:
            return Outcome(exit_.result(boxed, made))
        frames = [self._frame(site, function, plan, boxed, made) for plan in exit_.frames]
        lessons = [t.lesson for t in frames[-1].thunks if isinstance(t, Surprise) and t.lesson]
        if exit_.teach and (taught := exit_.teach(boxed[-1])):
            lessons.append(taught)
        for lesson in lessons:
            self._learn(variant, *lesson)
        _open_gates(frames, exit_, learned=bool(lessons))
        if not exit_.blocker and not exit_.lesson:
            variant.profile.exits += 1
        for name in site.source.iterator_names:
            variables.pop(name, None)
        variables.update(frames[0].variables)
        frames[0].variables = variables
        rest = self._chain(frames)
        return functools.partial(self._then_learn, rest, variant, exit_) if exit_.lesson else rest

    def _then_learn(self, rest: Callable[[], Any], variant: Variant, exit_: Exit) -> Any:
        result = rest()
        self._learn(variant, exit_.lesson, True)
        return result

    def _frame(
        self, site: Site, function: FunctionType, plan: FramePlan, boxed: Any, made: dict[int, Any]
    ) -> _Frame:
        if plan.function:
            top, function, runtime = site, plan.function(boxed, made), self._runtime
            site = runtime.state.site(function, top.options, runtime.config.profiling_window)
            if site is not top:
                top.frames[plan.syntax] = site
        variables = {name: make(boxed, made) for name, make in plan.variables.items()}
        return _Frame(plan, site, function, variables, [make(boxed, made) for make in plan.holes])

    def _chain(self, frames: Sequence[_Frame]) -> Callable[[], Any]:
        """Each frame calls the next directly, so the stack looks as it would in plain Python."""
        inner: list[Any] = [lambda value: value]
        for frame in reversed(frames):
            site, function, variables = frame.site, frame.function, frame.variables
            for name in [name for name, value in variables.items() if value is UNBOUND]:
                del variables[name]
            continuation = site.continuation(frame.plan.position, frame.plan.hole_nodes)
            bound = self.bind(site, function, continuation)
            rest = functools.partial(bound, variables, frame.thunks + inner)
            inner = [rest, functools.partial(self.resume, site, function)]
        return rest

    def _learn(self, variant: Variant, lesson: Any, answer: Any) -> None:
        """A guess was wrong, so the next call gets a variant that knows better."""
        site = variant.region.site
        if (
            site.lessons.get(lesson) != answer
            and variant.region.attempts < promotion.MOST_ATTEMPTS // 10
        ):
            site.lessons[lesson] = answer
            self._runtime.cache.remove(variant)
            variant.region.profile.calls = self._runtime.config.hot_path_threshold

    def _enter(
        self, site: Site, function: FunctionType, position: Position, variables: dict[str, Any]
    ) -> Taken | None:
        region, runtime = site.region(position), self._runtime
        if not environment.allows(site.backend):
            site.set_gate(position, opened=False)
            return None
        names = region.names
        args = [variables.get(name, UNBOUND) for name in names]
        for place in region.iterators:
            args[place] = iterators.remainder(args[place])
        start = time.perf_counter()
        taken = attempt(region.variants, function, names or None, args)
        if not taken and any(type(arg) is int and number_type(arg) is None for arg in args):
            # Code for an integer beyond 64 bits fits that one value only.
            site.set_gate(position, opened=bool(region.variants) and not position.head)
        elif site.options.at_first_sight:
            if taken:
                self._account(taken[0], time.perf_counter() - start)
            elif not (taken := self.compile_and_run(region, function, names or None, args)):
                site.set_gate(position, opened=False)
        elif taken:
            self._weigh(taken, time.perf_counter() - start)
            if (
                self._pace.native(region, names, args, start)
                and runtime.config.enable_deoptimization
            ):
                site.record(
                    "its loop is left to Python: going in and out of native code was slower"
                )
                runtime.cache.withdraw(site.later_regions())
        else:
            region.profile.calls += 1
            detector, profile = runtime.detector, region.profile
            overdue = site.running and time.monotonic() - site.running[0] >= detector.HOT_SECONDS
            left: float | None = math.inf
            if overdue and position.head:
                left = self._pace.python(region, names, args)
                site.close_unused_heads()
            if overdue or detector.is_hot(profile.calls, profile.seconds):
                budget.consider(runtime, region, function, args, names, self._payer, left)
                if any(isinstance(arg, Iterator) for arg in args):
                    region.postponed.clear()  # Holding a generator would put off its `finally`.
            if region.pending or region.refusal or region.asleep or profile.calls > _MISSES:
                site.set_gate(
                    position,
                    opened=bool(region.variants)
                    and not region.pending
                    and profile.calls <= _MISSES,
                )
        return taken

    def _account(self, variant: Variant, seconds: float) -> None:
        variant.profile.samples.append(Sample(seconds, ()))
        variant.profile.calls, variant.region.profile.calls = variant.calls, 0
        variant.profile.seconds += seconds
        variant.region.site.journal.called(variant.tier, seconds)

    def _weigh(self, taken: Taken, seconds: float) -> None:
        """Close a region that hands back to Python too soon to be worth entering."""
        variant, number, _ = taken
        region, samples = variant.region, variant.profile.samples
        self._account(variant, seconds)
        if variant.calls % 64 or not self._runtime.config.enable_deoptimization:
            return
        mean = sum(sample.seconds for sample in list(samples)) / len(samples)
        if mean < _WORTHWHILE_SECONDS and not has_repaid(variant.trace, number):
            self._give_up(region, "it hands back to Python too soon to gain")

    def _give_up(self, region: Region, reason: str) -> None:
        region.refusal = reason
        region.site.record(f"line {region.position and region.position.line}: {reason}")
        for variant in region.variants:
            self._runtime.cache.remove(variant)
        region.site.set_gate(region.position, opened=False)


@dataclass(slots=True)
class _Frame:
    plan: FramePlan
    site: Site
    function: FunctionType
    variables: dict[str, Any]
    thunks: list[Any]


def _open_gates(frames: Sequence[_Frame], exit_: Exit, *, learned: bool) -> None:
    """Let native code take over again, if what has stopped it is not likely to stop it for good."""
    for frame in frames:
        position = frame.plan.position
        if exit_.blocker:
            inside = exit_.blocker[0] is frame.plan.syntax
            frame.site.open_after(exit_.blocker[1] if inside else position)
            continue
        path = position.path()
        if learned or any(isinstance(outer.statement, ast.Try) for outer in path):
            for outer in path:
                head = frame.plan.syntax.heads.get(outer.statement)
                frame.site.set_gate(head, opened=True)

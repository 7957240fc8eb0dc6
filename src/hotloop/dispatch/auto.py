"""`device="auto"`: code for the CPU, which hands the calls that a GPU wins to a twin on that GPU.

While the CPU wins, only sampled calls come here, so quick ones cost what they do without `auto`.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any

from hotloop.adaptive.contest import Contest, is_repeatable, size_class
from hotloop.adaptive.sites import Options
from hotloop.backends.cpu import entry
from hotloop.dispatch.function import Function
from hotloop.dispatch.homes import home_of
from hotloop.frontend.trace import Trace

_MOST_CONTESTS = 256


def _timed(
    contest: Contest,
    on_cpu: Callable[[], Any],
    on_gpu: Callable[[str], Any],
    calls: int,
    args: Sequence[Any],
    trace: Trace | None,
) -> Any:
    """Run one call where a contest wants it."""
    gpu, start = contest.pick(), time.perf_counter()
    try:
        result = on_gpu(gpu) if gpu else on_cpu()
    except MemoryError:
        if not gpu:
            raise
        contest.conclude(None, f"{gpu} has too little memory")
        if not (trace and is_repeatable(trace.graph, trace.exits)):
            raise
        return on_cpu()
    contest.report(gpu, time.perf_counter() - start, calls, args, trace.graph if trace else None)
    return result


class _AutoFunction(Function):
    def __init__(
        self, wrapped: Callable[..., Any], function: FunctionType, options: Options
    ) -> None:
        self._contests: dict[Hashable, Contest] = {}
        self._trace: Trace | None = None  # the latest for the CPU, even if its code has gone
        self._seen = 0  # calls, at the last one that came here
        self._watching = False
        super().__init__(wrapped, function, options)

    def sample_after(self, calls: int) -> None:
        super().sample_after(0 if self._watching else calls)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        if device := home_of(values):
            return self._twin(device)(*args, **kwargs)
        kind, region, plain = size_class(values), self._site.entry, super()._call
        if kind not in self._contests:
            if len(self._contests) >= _MOST_CONTESTS or self._depth:
                return plain(*args, **kwargs)
            self._contests.setdefault(kind, Contest(self._site, kind))
        if region.variants:
            self._trace = region.variants[-1].trace
        contest, unseen = self._contests[kind], max(self._fields.calls - self._seen, 0)
        try:
            return _timed(
                contest,
                lambda: plain(*args, **kwargs),
                lambda gpu: self._twin(gpu)(*args, **kwargs),
                unseen + 1,
                values,
                None if region.pending else self._trace,
            )
        finally:
            self._seen = self._fields.calls
            if contest.on_trial or contest.winner or self._watching:
                contests = list(self._contests.values())
                self._watching = any(each.on_trial or each.winner for each in contests)
                self._fields.countdown = 0


AutoFunction = entry.with_fields(_AutoFunction, b"hotloop.AutoFunction")


class AutoProgram:
    """The same for the one signature of a `Jitted`. `build` makes a program for a device."""

    def __init__(self, build: Callable[[str], Any], examples: Sequence[Any]) -> None:
        self._build, self._home = build, home_of(examples)
        self._first = build(self._home or "cpu")
        self._twins: dict[str, Any] = {}
        variants = self._first._variants
        self._trace = variants[0].trace if variants else None
        self._contest = Contest(
            self._first._site, (size_class(examples), variants and variants[0].key)
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._first, name)

    def __call__(self, *values: Any) -> Any:
        if self._home:
            return self._first(*values)

        def on_gpu(device: str) -> Any:
            if device not in self._twins:
                self._twins[device] = self._build(device)
            return self._twins[device](*values)

        return _timed(self._contest, lambda: self._first(*values), on_gpu, 1, values, self._trace)

"""Measures what native code gains on a loop that it takes over in the middle of a call.

No whole call in Python is there to compare with, so trips are compared: those that Python made
while the code was being compiled, and those that were left. A loop that keeps handing back
to Python may turn out slower, and is then left to it.
"""

from __future__ import annotations

import ast
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from hotloop.adaptive.sites import Region, Site
from hotloop.frontend.iterators import Parallel, Skipped
from hotloop.frontend.names import Loop, iterator_name
from hotloop.frontend.syntax import Position

_LOOK_SECONDS, _LEAST_TRIPS = 0.1, 5  # that a pace is measured over
_SLOWER, _SLOW_LOOKS = 1.1, 3  # in a row
Mark = tuple[float, int]  # a time, and the trips that were left then


def _length(items: Any) -> int:
    if isinstance(items, Parallel):
        return min(map(_length, items.parts))
    if isinstance(items, Skipped):
        return max(_length(items.source) - items.start, 0)
    return len(items[: 1 << 60]) if type(items) in (range, tuple, list, np.ndarray) else 0


def _trips_left(region: Region, names: Sequence[str], args: Sequence[Any]) -> int:
    """0 unless it is an outermost `for` loop that runs to a known end."""
    position = region.position
    if not position or not position.head or position.parent:
        return 0
    for inner in region.site.source.syntax.starts.values():
        loops = [outer.statement for outer in inner.path() if isinstance(outer.statement, Loop)]
        left = loops[-1:] if isinstance(inner.statement, ast.Break) else loops
        if isinstance(inner.statement, ast.Break | ast.Return) and position.statement in left:
            return 0
    return _length(dict(zip(names, args, strict=True)).get(iterator_name(position.statement)))


class Pace:
    """Of one call."""

    def __init__(self) -> None:
        self._region: Region | None = None
        self._python: Mark = 0.0, 0
        self._native: Mark | None = None
        self._window: Mark = 0.0, 0
        self._next_look, self._slow_looks = 0.0, 0

    def python(self, region: Region, names: Sequence[str], args: Sequence[Any]) -> float | None:
        """Python goes on from a loop's head. Gives the time that it will take, or None as yet."""
        if self._region not in (None, region) or not (left := _trips_left(region, names, args)):
            return math.inf
        if self._region is None:
            self._region, self._python = region, (time.perf_counter(), left)
            return None
        began, before = self._python
        return (time.perf_counter() - began) / (before - left) * left if left < before else math.inf

    def native(
        self, region: Region, names: Sequence[str], args: Sequence[Any], start: float
    ) -> bool:
        """Native code has taken over at a gate. Says whether the loop has become slower for it."""
        loop = self._region
        if loop is None or region.site is not loop.site or start < self._next_look:
            return False
        left = _trips_left(loop, names, args) if loop.position in _heads_around(region) else 0
        if not left:
            return False
        self._next_look = start + _LOOK_SECONDS
        if self._native is None:
            self._native = self._window = start, left
            region.site.journal.called(0, start - self._python[0], ago=time.perf_counter() - start)
            return False
        (then, before), in_python = self._window, self._in_python()
        if before - left < _LEAST_TRIPS or not in_python:
            return False
        self._window = start, left
        is_slow = (start - then) / (before - left) > in_python * _SLOWER
        is_final = not any(other.pending for other in region.site.later_regions())
        self._slow_looks = self._slow_looks + 1 if is_slow and is_final else 0
        return self._slow_looks >= _SLOW_LOOKS

    def _in_python(self) -> float | None:
        (began, before), (switched, left) = self._python, self._native or self._python
        return (switched - began) / (before - left) if left < before else None

    def finish(self, site: Site) -> None:
        if self._region and self._region.site is site and self._native:
            if in_python := self._in_python():
                switched, left = self._native
                self._region.paces = in_python, (time.perf_counter() - switched) / left
            self._region = self._native = None


def _heads_around(region: Region) -> list[Position | None]:
    heads = region.site.source.syntax.heads
    return (
        [heads.get(outer.statement) for outer in region.position.path()] if region.position else []
    )

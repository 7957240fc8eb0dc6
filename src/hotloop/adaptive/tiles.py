"""Tunes the fused products of a GPU, and keeps their kernels and winning tiles in the store.

Once a plan has done enough work, the helper process compiles its other tiles. The first call after
that races them. Sizes within a factor of two or so share a winner.
"""

from __future__ import annotations

import hashlib
import logging
import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hotloop.backends.base import Artifact
from hotloop.backends.gpu_common.products import Job, Launch, Plan

if TYPE_CHECKING:
    from hotloop.adaptive.state import State

_log = logging.getLogger("hotloop")
HOT_SECONDS = 0.02  # of a plan's work, for it to be tuned
_LAUNCH_SECONDS = 2e-5
_MOST_RIVALS = 5
_CALLS_BETWEEN_LOOKS = 10_000
_TIMEOUT = 120.0


def _look_again(plan: Plan) -> None:
    if plan.countdown < math.inf:  # It has not been raced yet.
        plan.countdown = 0


class TileTuner:
    def __init__(self, state: State) -> None:
        self._state, self._busy = state, threading.Lock()
        self._built: dict[str, Artifact] = {}
        self._winners: dict[str, Any] = {}

    def _digest(self, *about: object) -> str:
        return hashlib.sha256(repr((self._state.build, about)).encode()).hexdigest()

    def _key(self, plan: Plan) -> str:
        problem = plan.problem
        sizes = [(3 * extent // 2).bit_length() for extent in problem.extents]
        steps = [[min(abs(step), 2) for step in steps] for steps in problem.strides]
        rough = problem._replace(extents=(), strides=())
        return self._digest(plan.products.device.identity, rough, sizes, steps)

    def _stored(self, job: Job) -> Artifact | None:
        key = self._digest(job.args)
        if key not in self._built and (code := self._state.store.get_code(key)):
            self._built[key] = Artifact.from_bytes(code)
        return self._built.get(key)

    def _keep(self, job: Job, artifact: Artifact) -> Artifact:
        key = self._digest(job.args)
        self._built[key] = artifact
        self._state.store.put_code(key, artifact.to_bytes())
        return artifact

    def build(self, job: Job) -> Artifact:
        return self._stored(job) or self._keep(job, job())

    def start(self, plan: Plan) -> Sequence[Any]:
        tiles, key = plan.products.tiles(plan.problem), self._key(plan)
        if key not in self._winners:
            self._winners[key] = self._state.store.get_record("tiles", key)
        if self._winners[key] is None and plan.problem.repeatable and len(tiles) > 1:
            seconds = math.prod(plan.problem.extents) / plan.products.rate + _LAUNCH_SECONDS
            plan.countdown = max(HOT_SECONDS * plan.products.patience / seconds, 2)
        return sorted(tiles, key=lambda tile: list(tile) != self._winners[key])

    def review(self, plan: Plan, queue: Any, given: Sequence[float]) -> None:
        if plan.products.is_recording(queue) or not self._busy.acquire(blocking=False):
            return
        try:
            if plan.progress is None:
                plan.progress = self._order(plan)
            if waiting := [future for future in plan.progress if not future.done()]:
                plan.countdown = _CALLS_BETWEEN_LOOKS  # Until then, calls take their quickest way.
                waiting[-1].add_done_callback(lambda _: _look_again(plan))
            else:
                plan.countdown = math.inf
                self._race(plan, queue, given)
        except Exception:
            plan.countdown = math.inf
            _log.exception("tuning a fused product has failed, so it keeps its tile")
        finally:
            self._busy.release()

    def _rivals(self, plan: Plan) -> list[Any]:
        others = [tile for tile in plan.products.tiles(plan.problem) if tile != plan.tile]
        winner = self._winners.get(self._key(plan))  # A similar plan may have been tuned by now.
        return [tile for tile in others if winner in (None, list(tile))][:_MOST_RIVALS]

    def _order(self, plan: Plan) -> list[Any]:
        jobs = (
            job for tile in self._rivals(plan) for job in plan.products.jobs(plan.problem, tile)
        )
        futures = []
        for job in (job for job in jobs if not self._stored(job)):
            futures.append(self._state.helper.submit(job.func, *job.args, timeout=_TIMEOUT))
            futures[-1].job = job  # type: ignore[attr-defined]
        return futures

    def _race(self, plan: Plan, queue: Any, given: Sequence[float]) -> None:
        from hotloop.tuning.tiles import fastest

        for future in plan.progress:
            if not future.cancelled() and future.exception() is None:
                self._keep(future.job, future.result())
        rivals: dict[Any, Launch] = {}
        for tile in self._rivals(plan):
            jobs = plan.products.jobs(plan.problem, tile)
            artifacts = [artifact for job in jobs if (artifact := self._stored(job))]
            complete = len(artifacts) == len(jobs)
            if launch := complete and plan.products.bind(plan.problem, tile, artifacts):
                rivals[tile] = launch
        plan.tile, plan.launch = fastest(plan, rivals, queue, given)
        key = self._key(plan)
        self._winners[key] = list(plan.tile)
        self._state.store.put_record("tiles", key, self._winners[key])
        _log.info("the product of extents %s takes %s", plan.problem.extents, plan.tile)

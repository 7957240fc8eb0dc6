"""The worker plugin."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import os
import uuid
from collections.abc import Mapping
from typing import Any, ClassVar

from distributed import WorkerPlugin
from tornado.ioloop import PeriodicCallback

from hotloop.adaptive.records import field_of
from hotloop.adaptive.state import shared_state
from hotloop.backends.cpu.pool import thread_count

_THREADS = "HOTLOOP_NUM_THREADS"
_KINDS = ("tuning", "launch", "trials")  # of the records that are shared; none holds code

Records = dict[str, Any]  # by kind and key, with a space between


class HotloopPlugin(WorkerPlugin):  # type: ignore[misc]
    """Keeps hotloop's threads within each worker's share, and shares what is tuned.

    Workers of one kind of machine exchange their tuning records through the scheduler, every
    `interval` seconds.
    """

    name = "hotloop"
    # The pool belongs to the process, which may hold several workers.
    _attached: ClassVar[list[Any]] = []
    _before: ClassVar[str | None] = None  # the setting, until the first of them came

    def __init__(self, interval: float = 5.0) -> None:
        if isinstance(interval, bool) or not isinstance(interval, int | float) or not interval > 0:
            raise ValueError(f"interval must be a number of seconds above 0, not {interval!r}")
        self.interval = interval

    async def setup(self, worker: Any) -> None:
        if not self._attached:
            HotloopPlugin._before = os.environ.get(_THREADS)
        self._worker, self._share = worker, min(worker.state.nthreads, thread_count())
        self._timer = PeriodicCallback(self.exchange, self.interval * 1000)
        self._attached.append(worker)
        os.environ[_THREADS] = str(self._share)  # for a pool yet to start, and for the tuner
        _set_threads(self._share)
        kind = shared_state().backend("cpu").identity(), self._share
        self._machine = hashlib.sha256(repr(kind).encode()).hexdigest()[:16]
        self._edition: str | None = None  # of the scheduler's records, when they were last read
        self._theirs: Records = {}
        self._timer.start()
        await self.exchange()

    async def teardown(self, worker: Any) -> None:
        if worker not in self._attached:  # Dask also calls this after a `setup` that failed.
            return
        self._timer.stop()
        self._attached.remove(worker)
        if self._attached:
            return
        if self._before is None:
            os.environ.pop(_THREADS, None)
        else:
            os.environ[_THREADS] = self._before
        _set_threads(thread_count())

    def transition(self, key: Any, start: str, finish: str, **kwargs: Any) -> None:
        """Every running task has a thread of its own, and the pool gets those that are left."""
        if "executing" in (start, finish):
            _set_threads(max(self._share - max(self._worker.state.executing_count - 1, 0), 1))

    async def exchange(self) -> None:
        """While nothing is new, this costs the scheduler one short message."""
        scheduler = self._worker.scheduler
        records, edition = (["hotloop", self._machine, part] for part in ("records", "edition"))
        try:
            if (latest := await scheduler.get_metadata(keys=edition, default="")) != self._edition:
                self._theirs = await scheduler.get_metadata(keys=records, default={})
                self._edition = latest
            if news := await asyncio.to_thread(_merge, self._theirs):
                for name, record in news.items():
                    await scheduler.set_metadata(keys=[*records, name], value=record)
                await scheduler.set_metadata(keys=edition, value=uuid.uuid4().hex)
        except OSError as error:  # The next exchange makes up for it.
            logging.getLogger("hotloop").info("tuning records were not exchanged: %s", error)


def _set_threads(count: int) -> None:
    if runtime := getattr(shared_state().backend("cpu"), "runtime", None):
        runtime.pool.threads = count


def _merge(theirs: Mapping[str, Any]) -> Records:
    """Store those of their records that are better than ours, and give those that are not."""
    store = shared_state().store
    ours = {f"{kind} {key}": x for kind in _KINDS for key, x in store.records(kind).items()}
    for name, record in theirs.items():
        kind, _, key = name.partition(" ")
        if kind in _KINDS and _effort(record) > _effort(ours.get(name)):
            store.put_record(kind, key, record)
    return {name: x for name, x in ours.items() if _effort(x) > _effort(theirs.get(name))}


def _effort(record: Any) -> tuple[float, ...]:
    """How much measuring has gone into a record."""
    if isinstance(record, dict):
        return field_of(record, "budget", 0.0), field_of(record, "kept", False)
    return (len(record),) if isinstance(record, list | tuple) else ()

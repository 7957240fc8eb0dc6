import asyncio
import os
from types import SimpleNamespace

import numpy as np
import pytest

from hotloop.adaptive.state import shared_state
from hotloop.adaptive.store import Store
from hotloop.cluster import HotloopPlugin, plugin
from support import native, run_script


class Scheduler:
    """Keeps metadata as Dask's does."""

    def __init__(self):
        self.metadata = {}

    async def get_metadata(self, keys, default):
        found = self.metadata.get(tuple(keys[:-1]), {}).get(keys[-1], default)
        return self.metadata.get(tuple(keys), found)

    async def set_metadata(self, keys, value):
        self.metadata.setdefault(tuple(keys[:-1]), {})[keys[-1]] = value


def visit(scheduler, threads, action=lambda made, worker: None):
    """One worker's life."""
    state = SimpleNamespace(nthreads=threads, executing_count=0)
    made, worker = HotloopPlugin(), SimpleNamespace(scheduler=scheduler, state=state)

    async def live():
        await made.setup(worker)
        try:
            action(made, worker)
        finally:
            await made.teardown(worker)

    asyncio.run(live())


def test_like_machines_share_the_most_measured_records(tmp_path, monkeypatch):
    monkeypatch.setattr(plugin, "thread_count", lambda: 2)
    scheduler, (a, b, unlike) = Scheduler(), (Store(tmp_path / name) for name in "abc")
    a.put_record("tuning", "f", {"budget": 2.0})
    a.put_record("tuning", "g", {"budget": 1.0})
    a.put_record("profile", "f", {"budget": 1.0})
    b.put_record("tuning", "g", {"budget": 3.0})
    for store, threads in (a, 2), (b, 2), (a, 2), (unlike, 1):
        monkeypatch.setattr(shared_state(), "store", store)
        visit(scheduler, threads)
    assert a.records("tuning") == b.records("tuning") == {"f": {"budget": 2}, "g": {"budget": 3}}
    assert not b.records("profile") and not unlike.records("tuning")


def test_running_tasks_and_the_pool_share_a_workers_threads(monkeypatch):
    native(lambda x: x + 1)(np.ones(3))
    pool = shared_state().backend("cpu").runtime.pool
    monkeypatch.setattr(pool, "threads", pool.threads)
    monkeypatch.setattr(plugin, "thread_count", lambda: 16)
    before, seen = os.environ.get("HOTLOOP_NUM_THREADS"), []

    def run_tasks(made, worker):
        for worker.state.executing_count in 1, 3, 4:
            made.transition("key", "ready", "executing")
            seen.append(pool.threads)

    visit(Scheduler(), 4, run_tasks)
    assert seen == [4, 2, 1] and os.environ.get("HOTLOOP_NUM_THREADS") == before


def test_workers_in_one_process_leave_its_settings_as_they_were(monkeypatch):
    import distributed

    monkeypatch.delenv("HOTLOOP_NUM_THREADS", raising=False)
    options = dict(n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None)
    with distributed.Client(host="127.0.0.1", protocol="tcp://", **options) as client:
        client.register_plugin(HotloopPlugin())
        client.register_plugin(HotloopPlugin(interval=60))
        intervals = client.run(lambda dask_worker: dask_worker.plugins["hotloop"].interval)
        assert list(intervals.values()) == [60, 60] and os.environ["HOTLOOP_NUM_THREADS"] == "1"
    assert "HOTLOOP_NUM_THREADS" not in os.environ


def test_a_record_reaches_the_same_function_in_another_workers_store(tmp_path):
    source = """
    import os, tempfile
    import distributed, numpy as np, hotloop
    from hotloop.adaptive import runtime, tier2
    from hotloop.adaptive.store import Store
    from hotloop.cluster import HotloopPlugin

    @hotloop.jit(mode="sync")
    def f(x):
        return (x[1:] - x[:-1] * 3).sum()

    def own_store(home):
        runtime().state.store = Store(tempfile.mkdtemp(dir=home))

    def record(f, news):
        assert f(np.ones(50)) == -98
        (variant,), live = f._site.entry.variants, runtime()
        key = tier2.record_key(variant, (), True)
        if news:
            live.state.store.put_record("tuning", key, news)
        return tier2.remembered(live.compiler, key), live.state.store.path

    async def exchange(dask_worker):
        await dask_worker.plugins["hotloop"].exchange()

    if __name__ == "__main__":
        options = dict(n_workers=2, threads_per_worker=1, dashboard_address=None)
        with distributed.Client(host="127.0.0.1", **options) as client:
            a, b = client.run(own_store, os.path.dirname(__file__))
            client.register_plugin(HotloopPlugin())
            news = {"budget": 3, "tuned": True, "schedules": {"0": {"order": [1, 0]}}}
            sent, here = client.submit(record, f, news, workers=a).result()
            for worker in a, b:
                client.run(exchange, workers=[worker])
            got, there = client.submit(record, f, None, workers=b).result()
            assert got == sent and got["budget"] == 3 and here != there
    """
    run_script(tmp_path, source)


def test_a_bad_interval():
    with pytest.raises(ValueError, match="seconds above 0"):
        HotloopPlugin(0)

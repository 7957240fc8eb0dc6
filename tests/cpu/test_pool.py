import ctypes
import math
import os
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from hotloop.backends.cpu.llvm import compile_object, load
from hotloop.backends.cpu.pool import EXPORTS, Pool, cpu_quota, pool_text, thread_count
from hotloop.backends.cpu.target import host_target

Chunk = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
Parallel = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)

# `rounds` runs jobs back to back. Each adds 1 to every counter without atomics, so a chunk that is
# lost, repeated or still running when its job returns leaves a wrong count.
KERNELS = """
declare void @hotloop_parallel(ptr, ptr, i64, i64)
define void @count(ptr %counters, i64 %chunk, i64 %member) {
  %at = getelementptr i64, ptr %counters, i64 %chunk
  %old = load i64, ptr %at
  %new = add i64 %old, 1
  store i64 %new, ptr %at
  ret void
}
define void @rounds(i64 %rounds, ptr %counters, i64 %chunks, i64 %threads) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  call void @hotloop_parallel(ptr @count, ptr %counters, i64 %chunks, i64 %threads)
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %rounds
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""


def new_pool():
    target = host_target()
    return Pool(load(compile_object(pool_text(target), target, 1), EXPORTS, {}))


@pytest.fixture(scope="module")
def pool():
    return new_pool()


@pytest.fixture(scope="module")
def counts(pool):
    code = compile_object(KERNELS, host_target(), 1)
    library = load(code, ["rounds"], {"hotloop_parallel": pool.address})

    def counts(rounds, chunks, convention=ctypes.CFUNCTYPE):
        counters = np.zeros(max(chunks, 0) + 1, np.int64)
        run = convention(None, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(
            library["rounds"]
        )
        run(rounds, counters.ctypes.data, chunks, pool.threads)
        return counters.tolist()

    return counts


def run_chunks(pool, function, chunks):
    def run(_, chunk, member):
        if chunk >= 0 and member < pool.threads:
            function(chunk)

    Parallel(pool.address)(Chunk(run), None, chunks, pool.threads)


def meet(pool, members):
    """The thread of each chunk, in a job that ends only if all its chunks run at once."""
    pool.threads = members
    barrier, threads = threading.Barrier(members, timeout=60), [None] * members

    def chunk(index):
        barrier.wait()
        threads[index] = threading.get_ident()

    run_chunks(pool, chunk, members)
    assert None not in threads
    return threads


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
@pytest.mark.parametrize("convention", [ctypes.CFUNCTYPE, ctypes.PYFUNCTYPE])
def test_each_chunk_runs_once(pool, counts, threads, convention):
    pool.threads = threads
    for chunks in (-1, 0, 1, 2, 3, 7, 64, 1001):
        assert counts(1000, chunks, convention) == [1000] * chunks + [0]


def test_parked_workers_wake(pool):
    first = meet(pool, 7)
    assert threading.get_ident() in first
    assert len(set(first)) == 7
    time.sleep(0.02)
    assert set(meet(pool, 7)) == set(first)


def test_a_stuck_worker_loses_the_rest_of_its_range(pool):
    pool.threads = 2
    caller, ran = threading.get_ident(), {}
    stuck, rest_done = threading.Event(), threading.Event()

    def chunk(index):
        if threading.get_ident() == caller:
            stuck.wait(60)
            ran[index] = "caller"
            if len(ran) == 7:
                rest_done.set()
        else:
            stuck.set()
            rest_done.wait(60)
            time.sleep(0.02)  # Long enough for the caller to go to sleep.
            ran[index] = "worker"

    run_chunks(pool, chunk, 8)
    assert list(ran) == [0, 1, 2, 3, 7, 6, 5, 4]
    assert ran[4] == "worker"


def test_a_lower_thread_count_leaves_workers_out(pool):
    meet(pool, 5)
    pool.threads = 2
    threads = set()
    run_chunks(pool, lambda _: (threads.add(threading.get_ident()), time.sleep(1e-4)), 100)
    assert 1 <= len(threads) <= 2


def test_a_busy_pool_runs_serially(pool, counts):
    pool.threads = 3
    nested = []
    run_chunks(pool, lambda _: nested.append(counts(5, 9)), 4)
    assert nested == [[5] * 9 + [0]] * 4
    with ThreadPoolExecutor(3) as callers:
        results = list(callers.map(lambda _: counts(5000, 16), range(6)))
    assert results == [[5000] * 16 + [0]] * 6


@pytest.mark.skipif(sys.platform != "linux", reason="forks and reads /proc")
def test_lazy_start_fork_and_exit():
    script = """
        import gc, os, sys
        from test_pool import meet, new_pool
        def threads():
            return len(os.listdir("/proc/self/task"))
        before = threads()
        pool = new_pool()
        assert threads() == before
        meet(pool, 3)
        assert threads() == before + 2
        if os.fork() == 0:
            print(len(set(meet(pool, 3))))
            sys.exit()
        assert os.wait()[1] == 0
        meet(pool, 3)
        del pool
        gc.collect()
    """
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(script)]
    folder = Path(__file__).parent
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "3\n", "")


def test_thread_count_settings(pool, monkeypatch):
    monkeypatch.setenv("HOTLOOP_NUM_THREADS", " 5 ")
    assert thread_count() == 5
    for bad in ("0", "-2", "many", "1.5", "100000"):
        monkeypatch.setenv("HOTLOOP_NUM_THREADS", bad)
        with pytest.raises(ValueError, match=f"HOTLOOP_NUM_THREADS.*'{bad}'"):
            thread_count()
    monkeypatch.setenv("HOTLOOP_NUM_THREADS", "")
    assert thread_count() >= 1
    with pytest.raises(ValueError, match="thread count"):
        pool.threads = 0


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "400000 100000"}, 1.5),
        ("0::/outside", {"cpu.max": "200000 100000"}, 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "50", "cpu/cpu.cfs_period_us": "100"}, 0.5),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
    ],
)
def test_cpu_quota(tmp_path, groups, files, expected):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs an affinity mask")
def test_the_thread_count_follows_the_affinity_mask(monkeypatch):
    monkeypatch.delenv("HOTLOOP_NUM_THREADS", raising=False)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert thread_count() == 1
    finally:
        os.sched_setaffinity(0, allowed)

"""A stencil on a LocalCluster, over an array that no worker could hold.

python benchmarks/cluster.py [--workers 2] [--limit-mb 1000] [--array-mb 1500]
"""

from __future__ import annotations

import argparse
import logging
import os
import signal
import statistics
import time
import zlib

import dask.array as da
import distributed
import numpy as np

import hotloop
from hotloop.cluster import HotloopPlugin

COLUMNS, BLOCK_ROWS = 4096, 512


def step(u):
    centre = u[1:-1, 1:-1]
    return centre + 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * centre)


def smooth(u):
    """The same edges as `map_overlap` needs: the result has the shape of the input."""
    out = u.copy()
    out[1:-1, 1:-1] = step(u)
    return out


def made_up(block_id=None):
    rows = np.arange(BLOCK_ROWS * block_id[0], BLOCK_ROWS * (block_id[0] + 1))
    return np.add.outer(np.sin(rows), np.cos(np.arange(COLUMNS)))


def checksums(array):
    """Of every bit, block by block."""
    sums = array.map_blocks(
        lambda x: np.full((1, 1), zlib.crc32(np.ascontiguousarray(x))), chunks=(1, 1), dtype=int
    )
    return sums.ravel()


def seconds(make, turns):
    times = []
    for _ in range(turns + 1):
        start = time.perf_counter()
        total = make().sum().compute()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), total


def with_a_worker_killed(client, array):
    """The checksums, and how many were done when the worker died."""
    futures = client.compute(list(checksums(array).to_delayed()))
    for done, _ in enumerate(distributed.as_completed(futures), 1):
        if done >= len(futures) // 3:
            break
    os.kill(min(client.run(os.getpid).values()), getattr(signal, "SIGKILL", signal.SIGTERM))
    return np.concatenate(client.gather(futures)), done


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--limit-mb", type=int, default=1000, help="of one worker's memory")
    parser.add_argument("--array-mb", type=int, default=1500)
    parser.add_argument("--turns", type=int, default=3, help="timed, after one that is not")
    options = parser.parse_args()
    blocks = -(-options.array_mb * 10**6 // (BLOCK_ROWS * COLUMNS * 8))
    u = da.map_blocks(made_up, chunks=((BLOCK_ROWS,) * blocks, (COLUMNS,)), meta=np.empty((0, 0)))
    cluster = distributed.LocalCluster(
        n_workers=options.workers,
        threads_per_worker=1,
        memory_limit=options.limit_mb * 10**6,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.CRITICAL,
    )
    with cluster, distributed.Client(cluster) as client:
        client.register_plugin(HotloopPlugin())
        print(f"{u.nbytes / 1e6:,.0f} MB in {blocks} blocks; {options.limit_mb:,} MB a worker")
        ways = {
            "the input alone": lambda: u,
            "plain Dask, slices": lambda: step(u),
            "hotloop, slices": lambda: hotloop.jit(step)(u),
            "plain Dask, map_overlap": lambda: u.map_overlap(smooth, (1, 0), "none", meta=u._meta),
            "hotloop, same edges": lambda: hotloop.jit(smooth)(u),
        }
        for name, make in ways.items():
            time_, total = seconds(make, options.turns)
            print(f"{name:<24} {time_:7.2f} s   sum {total:.9g}", flush=True)
        wanted = checksums(ways["plain Dask, map_overlap"]()).compute()
        got, done = with_a_worker_killed(client, ways["hotloop, same edges"]())
        verdict = "the same bits" if np.array_equal(got, wanted) else "A DIFFERENT ANSWER"
        print(f"with a worker killed after {done} of {blocks} blocks: {verdict}")


if __name__ == "__main__":
    main()

"""Many calls from many threads, with evictions, deoptimisations and exceptions all the while.

    python benchmarks/soak.py [--calls 1000000] [--threads 8] [--functions 5000]

Every answer is compared with the plain function's. The status is 1 if one is wrong, if hotloop logs
a fault, or if memory keeps growing once the cache is full. The two parts can run side by
side, one with `--functions 0` and the other with `--calls 0`.
"""

import argparse
import ctypes
import gc
import linecache
import logging
import math
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import hotloop
from hotloop import adaptive

ROUNDS = 10
MOST_GROWTH = 0.05  # of resident memory, over the second half of a run
M_MMAP_THRESHOLD = -3  # glibc's number for that setting
DTYPES = ("f8", "f4", "i8", "i4")
SETTINGS = {"scale": 2}
LARGE = 400_000  # elements, which is enough for the thread pool
VALUES = {dtype: np.arange(LARGE, dtype=dtype) % 11 - 5 for dtype in DTYPES}


def blend(a, k):
    return np.where(a > k, a * SETTINGS["scale"], a - k)


def smooth(a, k):
    for _ in range(k % 3):
        a[1:] += a[:-1]
    return a[::2]


def pick(a, k):
    a[0] += 1
    return a[k]  # which may be out of range


def totals(a, k):
    if k == 7:
        raise ValueError("seven")
    return a.sum(), a.max(axis=0)


def climb(a, k):
    total = 1
    for i in range(min(len(a), 4)):
        total *= 1 << 3 * k + i  # which may outgrow 64 bits
    return total, a + 1


FUNCTIONS = (blend, smooth, pick, totals, climb)


class Faults(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.count = 0

    def emit(self, record):
        self.count += 1
        print(self.format(record), file=sys.stderr)


def resident_megabytes():
    """Less what glibc holds on its free lists, which comes and goes with eight threads."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/statm", encoding="ascii") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def described(value):
    if isinstance(value, tuple):
        return [described(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, (value + 0).tobytes()
    return type(value), value


def outcome(function, source, k):
    a = source.copy()
    try:
        result = function(a, k)
    except (IndexError, ValueError) as error:
        result = type(error), str(error)
    return described((result, a))


def make_calls(pairs, count, seed):
    """The number of wrong answers. Inputs hold still for a while, so that tier 2 comes and goes."""
    rng, wrong, phase = random.Random(seed), 0, random.Random(seed[0])
    usual = phase.choice(DTYPES), (phase.randint(200, 3000),), phase.randrange(7)
    for _ in range(count):
        dtype, shape, k = usual
        if (odds := rng.random()) < 0.2:
            dtype, k = rng.choice(DTYPES), rng.randrange(12)
            shape = (rng.randint(2, 9), rng.randint(2, 40))[: rng.randint(1, 2)]
            shape = (LARGE,) if odds < 0.0005 else shape
        source = VALUES[dtype][: math.prod(shape)].reshape(shape)
        plain, jitted = rng.choice(pairs)
        if outcome(jitted, source, k) != outcome(plain, source, k):
            print(f"wrong: {plain.__name__} of {dtype}{shape} and {k}", file=sys.stderr)
            wrong += 1
    return wrong


def soak_calls(calls, threads):
    """Yields the number of wrong answers in each round."""
    adaptive.configure(adaptive.JitConfig(cache_size=24))
    pairs = [(function, hotloop.jit(function)) for function in FUNCTIONS]
    with ThreadPoolExecutor(threads) as pool:
        for number in range(ROUNDS):
            SETTINGS["scale"] = (2, 0.5, 3)[number % 3]
            count = -(-calls // (ROUNDS * threads))
            runs = [pool.submit(make_calls, pairs, count, f"{number}/{k}") for k in range(threads)]
            wrong = sum(run.result() for run in runs)
            hotloop.wait()
            yield wrong
    stats = [jitted.stats() for _, jitted in pairs]
    native, total = sum(s.native_calls for s in stats), sum(s.calls for s in stats)
    print(f"{native:,} of {total:,} calls were native")


def soak_functions(count):
    adaptive.configure(adaptive.JitConfig(cache_size=16))
    a, each = np.arange(50.0), -(-count // ROUNDS)
    for number in range(ROUNDS):
        wrong = 0
        for k in range(number * each, (number + 1) * each):
            name, source = f"<soak {k}>", f"def f(a):\n    return a * {k} + 1\n"
            linecache.cache[name] = len(source), None, source.splitlines(True), name
            exec(compile(source, name, "exec"), names := {})
            jitted = hotloop.jit(names["f"], mode="sync")
            wrong += not (np.array_equal(jitted(a), a * k + 1) and jitted.stats().native_calls)
            del linecache.cache[name]
        yield wrong


def watch(title, rounds):
    """Whether every answer was right, and memory stayed flat."""
    start, wrong, memory = time.perf_counter(), 0, []
    for count in rounds:
        wrong += count
        memory.append(resident_megabytes())
        print(f"  round {len(memory)}: {wrong} wrong, {memory[-1]:.1f} MB resident", flush=True)
    growth = memory[-1] / memory[ROUNDS // 2 - 1] - 1
    print(f"{title}: {wrong} wrong, in {time.perf_counter() - start:.0f} s")
    print(f"  growth over the second half: {growth:+.1%}; {adaptive.runtime().cache.stats()}")
    return not wrong and growth <= MOST_GROWTH


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--functions", type=int, default=5000)
    arguments, faults, passed = parser.parse_args(), Faults(), True
    logging.getLogger("hotloop").addHandler(faults)
    # Otherwise each thread's heap keeps its last large arrays, up to 25 MB in all.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 128 << 10)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as store:
        os.environ["HOTLOOP_CACHE_DIR"] = store
        if calls := arguments.calls:
            title = f"{calls:,} calls from {arguments.threads} threads"
            passed &= watch(title, soak_calls(calls, arguments.threads))
        if count := arguments.functions:
            passed &= watch(f"{count:,} functions", soak_functions(count))
    return int(not passed or faults.count > 0)


if __name__ == "__main__":
    sys.exit(main())

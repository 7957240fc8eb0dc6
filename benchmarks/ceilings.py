"""Measure hotloop against the machine's limits.

    python benchmarks/ceilings.py streaming maths threads crowding growth

`maths` follows NumPy's choice of instructions, so NPY_DISABLE_CPU_FEATURES=X86_V4 compares both
under AVX2 on a machine with AVX-512.
"""

import argparse
import concurrent.futures
import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

import hotloop
from hotloop.backends.cpu import backend, compiler, pool, runtime, target
from hotloop.backends.vecmath import RECIPES

jit = functools.partial(hotloop.jit, mode="sync", strict=True)


def best(*calls, seconds=0.3, least=4) -> list[float]:
    """The least time of each call, taking them in turns."""
    times, end = [[] for _ in calls], time.perf_counter() + seconds
    while len(times[0]) < least or time.perf_counter() < end:
        for call, taken in zip(calls, times):
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return [min(taken[1:]) for taken in times]


def again(part: str, count: int = 1, **environment: str) -> list[str]:
    """Run a part in so many processes at once, and give what each prints."""
    command, environment = [sys.executable, __file__, part], os.environ | environment
    running = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        for _ in range(count)
    ]
    return [process.communicate()[0] for process in running]


def scale(out, a):
    out[:] = 2.0 * a + 1.0


def triad(out, a, b):
    out[:] = a + 3.0 * b


def streaming() -> None:
    (out, a, b), threads = np.ones((3, 1 << 25)), pool.thread_count()
    halves = list(zip(np.array_split(out, threads), np.array_split(a, threads)))
    scaled, summed = jit(scale), jit(triad)
    with concurrent.futures.ThreadPoolExecutor(threads) as team:
        times = best(
            lambda: list(team.map(lambda pair: np.copyto(*pair), halves)),
            lambda: scaled(out, a),
            lambda: summed(out, a, b),
            seconds=1.5,
        )
    rates = [arrays * a.nbytes / seconds / 1e9 for arrays, seconds in zip((2, 2, 3), times)]
    for name, rate in zip((f"copy on {threads} threads", "2 a + 1", "a + 3 b"), rates):
        print(f"{name:22}{rate:7.1f} GB/s{rate / rates[0]:7.0%}")


def maths() -> None:
    print(*again("maths-alone", HOTLOOP_NUM_THREADS="1"))


def maths_alone() -> None:
    host = target.host_target()
    if host.has_masks and not __cpu_features__["AVX512_SKX"]:
        features = ",".join(
            f for f in host.features.split(",") if "avx512" not in f and "amx" not in f
        )
        host = replace(host, cpu="haswell", features=features)
        backend.host_target = compiler.host_target = runtime.host_target = lambda: host
    print(f"NumPy's time over hotloop's, on one thread, with vectors of {host.vector_bytes} bytes")
    rng = np.random.default_rng(0)
    for name in (*RECIPES, "fmod", "remainder", "floor_divide", "logaddexp"):
        function, ratios = getattr(np, name), []
        for dtype in (np.float32, np.float64):
            out, *operands = rng.uniform(0.05, 0.95, (function.nin + 1, 4096)).astype(dtype)
            operands[0] += name == "arccosh"
            names = ", ".join("xy"[: function.nin])
            jitted = jit(load(f"def f(out, {names}):\n    np.{name}({names}, out=out)\n"))
            calls = (
                functools.partial(function, *operands, out=out),
                functools.partial(jitted, out, *operands),
            )
            plain, native = best(*calls, seconds=0.05, least=100)
            ratios.append(f"{dtype.__name__} {plain / native:5.2f}")
        print(f"{name:12}", *ratios, sep="  ")


def load(source: str):
    path = Path(tempfile.mkdtemp(dir=os.environ["HOTLOOP_CACHE_DIR"]), "program.py")
    path.write_text(f"import numpy as np\n{source}", encoding="utf-8")
    spec = importlib.util.spec_from_file_location("program", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.f


def angles(out, a):
    out[:] = np.arctan2(np.sin(a), np.cos(a) ** 2 + np.exp(-a))


def escapes(out, a):
    for i in range(len(a)):
        x, steps = a[i], 0
        while steps < 200 and x < 1e6:
            x, steps = x * x + 0.2, steps + 1
        out[i] = steps


def gravity(out, a):
    out[:] = ((a[:, None] - a) / ((a[:, None] - a) ** 2 + 0.01) ** 1.5).sum(axis=1)


def relax(out, a):
    out[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])


def time_steps(out, a):
    for _ in range(20):
        relax(out, a)
        relax(a, out)


SCALED = [
    (angles, 1 << 21),
    (escapes, 1 << 16),
    (gravity, 2048),
    (relax, (8192, 4096)),
    (time_steps, (4096, 1024)),
    (time_steps, (150, 150)),
    (scale, 1000),
    (scale, 30_000),
]


def threads_alone() -> None:
    for function, shape in SCALED:
        a = np.random.default_rng(0).random(shape) * 0.7
        print(*best(functools.partial(jit(function), np.zeros_like(a), a), seconds=0.15, least=12))


def threads() -> None:
    count = pool.thread_count()
    one, many = (again("threads-alone", HOTLOOP_NUM_THREADS=str(n))[0].split() for n in (1, count))
    for (function, shape), alone, shared in zip(SCALED, map(float, one), map(float, many)):
        rate = f", {16 * np.prod(shape) / shared / 1e9:.0f} GB/s" * (function is relax)
        print(f"{function.__name__} of {shape}: {alone / shared:.2f}× on {count} threads{rate}")


def crowding_alone() -> None:
    a, jitted = np.ones((2, 400, 400)), jit(relax)
    jitted(*a)
    time.sleep(max(float(os.environ["START"]) - time.time(), 0))
    start = time.perf_counter()
    for _ in range(3000):
        jitted(*a)
    print(time.perf_counter() - start)


def crowding() -> None:
    again("crowding-alone", START="0")  # Fills the store.
    for count in (1, pool.thread_count()):
        start = str(time.time() + 2 + 16 / pool.thread_count())
        times = again("crowding-alone", 8, HOTLOOP_NUM_THREADS=str(count), START=start)
        print(f"eight processes of {count} threads: {max(map(float, times)):.2f} s")


STATEMENTS = {
    "stencils": lambda k: (
        f"{'abc'[k % 3]}[1:-1] = {'bca'[k % 3]}[2:] * {k % 50} - {'cab'[k % 3]}[:-2]"
    ),
    "temporaries": lambda k: f"t{k + 1} = t{k} * a + t{max(k - 5, 0)} - {k}",
    "scalars": lambda k: f"a[{k % 50}] = b[{k % 37}] * a[{k % 11}] + {k}",
}


def growth() -> None:
    jit(scale)(*np.ones((2, 9)))
    for name, statement in STATEMENTS.items():
        times = []
        for count in (125, 500, 2000):
            lines = ["t0 = b", *map(statement, range(count)), f"return t{count * (name[0] == 't')}"]
            jitted = jit(load("def f(a, b, c):\n" + "".join(f"    {line}\n" for line in lines)))
            start = time.perf_counter()
            jitted(*np.zeros((3, 1000)))
            times.append(f"{count}: {(time.perf_counter() - start) / count * 1e3:.1f}")
        print(f"{name:12} ms to compile a statement, among", ", ".join(times))


def main() -> None:
    parts = [
        streaming,
        maths,
        threads,
        crowding,
        growth,
        maths_alone,
        threads_alone,
        crowding_alone,
    ]
    named = {part.__name__.replace("_", "-"): part for part in parts}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=named, metavar="PART")
    chosen = parser.parse_args().parts
    with tempfile.TemporaryDirectory() as folder:
        if not chosen[0].endswith("alone"):
            os.environ["HOTLOOP_CACHE_DIR"] = folder
        for name in chosen:
            named[name]()


if __name__ == "__main__":
    main()

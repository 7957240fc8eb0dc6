"""What a program pays and gains from a cold start, beside NumPy, Numba (cache=True) and JAX.

    python benchmarks/adaptation.py npbench --plot totals.png

Every run is a new process. Imports and decorators are not timed; compiling is. `tiers.py` measures
what tier 2 gains.
"""

import argparse
import importlib.util
import os
import statistics
import tempfile
from pathlib import Path

from cold import choice, programs
from cold.worker import spawn
from suite.kernels import kernel_names

DURATIONS = [0.1, 1.0, 10.0, 60.0]
# A stencil, a time loop, scalar loops, loops over slices, array code, and a product.
SAMPLE = ["hdiff", "cavity_flow", "nussinov", "cholesky", "arc_distance", "gemm"]
TIMEOUT, PEER_CAP = 300, 2
SHORT, PAIRS, SIDES = 2, 3, ("numpy", "hotloop")


def cold(task, **job):
    with tempfile.TemporaryDirectory() as cache:
        return spawn(task, Path(cache), TIMEOUT, **job)


def first_calls(arguments):
    print("First call: the median of its time less NumPy's")
    for framework in ["hotloop", *arguments.peers]:
        names = arguments.only or (
            kernel_names(arguments.checkout) if framework == "hotloop" else SAMPLE
        )
        extra = []
        for name in names:
            job = {"name": name, "checkout": str(arguments.checkout)}
            own, plain = (cold("first_call", framework=f, **job) for f in (framework, "numpy"))
            extra += [] if own is None else [own - plain]
        print(f"  {framework:8} {statistics.median(extra) * 1e3:9.1f} ms over {len(extra)} kernels")


def short_runs(counts, job):
    """Noise decides a single short run, so these are medians over pairs of processes."""
    ratios = []
    for _ in range(PAIRS):
        plain, own = (cold("totals", framework=f, counts=counts, **job) for f in SIDES)
        ratios.append([a / b for a, b in zip(plain, own)])
    return map(statistics.median, zip(*ratios))


def total_times(arguments):
    print(f"Speed-up in total time, for runs worth {DURATIONS} s of NumPy; a failure counts 1")
    found = {}
    for name in arguments.only or SAMPLE:
        job = {"name": name, "checkout": str(arguments.checkout), "cap": arguments.cap}
        counts, plain = zip(*cold("pace", durations=DURATIONS, **job))
        for framework in ["hotloop", *arguments.peers]:
            # A peer's pace does not change once it has compiled.
            own = job if framework == "hotloop" else job | {"cap": min(arguments.cap, PEER_CAP)}
            times = cold("totals", framework=framework, counts=counts, **own) or plain
            found[name, framework] = [a / b for a, b in zip(plain, times)]
            if framework == "hotloop":
                found[name, framework][:SHORT] = short_runs(counts[:SHORT], job)
            print(
                f"  {name:22} {framework:8}",
                *(f"{r:8.2f}" for r in found[name, framework]),
                flush=True,
            )
    curves = no_gain(arguments)
    for framework in ["hotloop", *arguments.peers]:
        rows = [found[name, framework] for name in arguments.only or SAMPLE]
        curves[framework] = [statistics.geometric_mean(column) for column in zip(*rows)]
        print(f"  {'geometric mean':22} {framework:8}", *(f"{r:8.2f}" for r in curves[framework]))
    if arguments.plot:
        plot(curves, arguments.plot)


def no_gain(arguments):
    """The loss is smaller than the machine's drift, so plain calls take turns with jitted ones."""
    found = {}
    for name in programs.NO_GAIN:
        found[name] = cold("in_turns", name=name, durations=DURATIONS, cap=arguments.cap)
        print(f"  {name:22} {'hotloop':8}", *(f"{r:8.2f}" for r in found[name]), flush=True)
    return found


def plot(curves, path):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7, 4.2), layout="constrained").subplots()
    for name, ratios in curves.items():
        no_gain = name in programs.NO_GAIN
        label = f"hotloop: {name}" if no_gain else f"{name} (geometric mean)"
        axes.loglog(DURATIONS, ratios, ":" if no_gain else "o-", label=label)
    axes.axhline(1, color="grey", linewidth=0.6)
    axes.set(xlabel="seconds that NumPy takes", ylabel="speed-up, compiling included")
    axes.legend(fontsize=8)
    axes.figure.savefig(path, dpi=110)


def long_call(arguments):
    print("One cold call of scalar loops")
    limit, plain = 100_000, 12.0
    while not 9 < plain < 11.5:
        limit = int(limit * 10 / plain)
        plain, expected = cold("long_call", framework="numpy", limit=limit)
    for framework in ["hotloop", *(peer for peer in arguments.peers if peer == "numba")]:
        seconds, result = cold("long_call", framework=framework, limit=limit)
        assert result == expected
        print(f"  {framework:8} {seconds:.2f} s against {plain:.2f} s: {plain / seconds:.1f}x")


def second_process(arguments):
    print("Second process: seconds from the first call until compiled code has run")
    for name in arguments.only or SAMPLE:
        for framework in ["hotloop", *(peer for peer in arguments.peers if peer == "numba")]:
            job = {"name": name, "checkout": str(arguments.checkout), "framework": framework}
            with tempfile.TemporaryDirectory() as cache:
                _, second = (spawn("until_native", Path(cache), TIMEOUT, **job) for _ in range(2))
            note = f", {second[1]} compilations" if second and framework == "hotloop" else ""
            print(f"  {name:22} {framework:8}", f"{second[0]:.3f}{note}" if second else "fails")


def algorithm_choice(arguments):
    print("Convolution on unseen sizes: time over that of the better algorithm")
    with tempfile.TemporaryDirectory() as os.environ["HOTLOOP_CACHE_DIR"]:
        for taps, ratio in choice.ratios().items():
            print(f"  {taps:5} taps {ratio:.2f}")


PARTS = {
    "first": first_calls,
    "totals": total_times,
    "no-gain": no_gain,
    "long": long_call,
    "second": second_process,
    "choice": algorithm_choice,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("checkout", metavar="PATH", type=Path, help="a checkout of github.com/spcl/npbench")
    add("--parts", nargs="+", choices=list(PARTS), default=[p for p in PARTS if p != "no-gain"])
    add("--only", nargs="+", metavar="KERNEL", help=f"in place of {', '.join(SAMPLE)}")
    add("--peers", nargs="*", choices=["numba", "jax"], default=["numba", "jax"])
    add(
        "--cap", type=float, default=90, help="seconds of a run after which it is extrapolated (90)"
    )
    add("--plot", type=Path, metavar="FILE", help="draw the total times in this file")
    arguments = parser.parse_args()
    known = kernel_names(arguments.checkout)
    if unknown := [name for name in arguments.only or SAMPLE if name not in known]:
        parser.error(f"{arguments.checkout} has no kernel named {', '.join(unknown)}")
    arguments.checkout = arguments.checkout.resolve()
    arguments.peers = [peer for peer in arguments.peers if importlib.util.find_spec(peer)]
    for part in arguments.parts:
        PARTS[part](arguments)


if __name__ == "__main__":
    main()

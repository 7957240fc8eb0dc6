"""Run NPBench's NumPy sources, unchanged, under hotloop and beside its peers.

    git clone https://github.com/spcl/npbench
    python benchmarks/npbench.py npbench --frameworks hotloop strict
    python benchmarks/npbench.py npbench --plot npbench.png --json npbench.json
    python benchmarks/npbench.py npbench --device cuda --preset M --only softmax hdiff

Every result and written argument is checked against NumPy. The exit status is 1 if hotloop gets
a kernel wrong or fails on it, a refusal under strict=True aside.

DaCe 1.0 needs NumPy 1 and networkx below 3.5, so give it an environment of its own with
`--dace-python`.
"""

import argparse
import importlib.util
import math
import sys
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.text import Text

from suite import report
from suite.frameworks import FRAMEWORKS, STRICT
from suite.kernels import Kernel, kernel_names
from suite.processes import run_together
from suite.worker import Job, Result


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("checkout", metavar="PATH", type=Path, help="a checkout of github.com/spcl/npbench")
    add("--preset", choices=["S", "M", "L", "paper"], default="S", help="problem size (S)")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="where the arrays live (cpu)")
    add("--only", nargs="+", metavar="KERNEL", help="run only these kernels")
    add(
        "--frameworks",
        nargs="+",
        choices=list(FRAMEWORKS),
        help="what to run beside NumPy (all that is installed); "
        "'strict' is an untimed check that a kernel compiles under strict=True",
    )
    add("--budget", type=float, default=0.8, help="seconds of timing for each table cell (0.8)")
    add("--timeout", type=float, default=120, help="seconds before a process is stopped (120)")
    add("--together", type=int, default=1, help="processes that compile at the same time (1)")
    add("--skip-ports", nargs="+", default=[], metavar="PORT", help="such as numba_o")
    add("--dace-python", metavar="PYTHON", help="the interpreter that has DaCe")
    add("--builds", type=Path, metavar="FOLDER", help="keep Numba's and DaCe's code for later runs")
    add("--json", type=Path, metavar="FILE", help="write every figure to this file")
    add("--plot", type=Path, metavar="FILE", help="draw the speed-ups in this PNG, SVG or PDF file")
    arguments = parser.parse_args(argv)

    known = kernel_names(arguments.checkout)
    if not known:
        parser.error(f"{arguments.checkout} is not an NPBench checkout: no bench_info/*.json")
    arguments.only = arguments.only or known
    if unknown := [name for name in arguments.only if name not in known]:
        parser.error(f"no kernel named {', '.join(unknown)}; choose from {', '.join(known)}")
    if not (arguments.budget > 0 and arguments.timeout > 0 and arguments.together > 0):
        parser.error("--budget, --timeout and --together must be positive")
    arguments.python = {"dace": arguments.dace_python} if arguments.dace_python else {}
    arguments.frameworks = choose_frameworks(arguments, parser)
    for path in filter(None, [arguments.json, arguments.plot]):
        if not path.parent.is_dir():
            parser.error(f"cannot write {path}: there is no folder {path.parent}")
    if arguments.plot and not importlib.util.find_spec("matplotlib"):
        parser.error("--plot needs matplotlib: pip install 'hotloop[bench]'")
    if arguments.plot and arguments.frameworks == [STRICT]:
        parser.error("--plot needs a framework that is timed")
    return arguments


def choose_frameworks(arguments: argparse.Namespace, parser: argparse.ArgumentParser) -> list[str]:
    """The frameworks to run, in the table's order. On a GPU, the baseline CuPy is always one."""
    asked, device = arguments.frameworks, arguments.device
    required = {*(asked or []), *(["cupy"] if device == "cuda" else [])}
    chosen = []
    for name, framework in FRAMEWORKS.items():
        fits = device in framework.devices
        installed = name in arguments.python or importlib.util.find_spec(framework.package)
        if name in required and not fits:
            parser.error(f"{name} does not run with --device {device}")
        if name in required and not installed:
            parser.error(f"{name} needs the package {framework.package}, which is not installed")
        if name in required or (not asked and fits and installed and name != "fastmath"):
            chosen.append(name)
    return chosen


def best_results(kernel: Kernel, arguments: argparse.Namespace) -> dict[str, Result]:
    """Run every port. Gives each framework's fastest right one, or else its first failure."""
    common = str(kernel.checkout), kernel.name, arguments.preset, arguments.device
    kept = arguments.builds and arguments.builds.resolve() / kernel.name
    jobs = [
        Job(*common, framework, port, arguments.budget, kept and str(kept / port))
        for framework in arguments.frameworks
        for port in FRAMEWORKS[framework].ports
        if kernel.path(port).exists() and port not in arguments.skip_ports
    ]
    first = next((job for job in jobs if job.framework != STRICT), None)
    jobs = [replace(job, times_numpy=job is first) for job in jobs]
    found: dict[str, list[Result]] = {framework: [] for framework in arguments.frameworks}
    for start in range(0, len(jobs), arguments.together):
        batch = jobs[start : start + arguments.together]
        for job, result in zip(batch, run_together(batch, arguments.timeout, arguments.python)):
            found[job.framework].append(result)
    return {
        framework: min(results, key=lambda r: r.seconds or math.inf, default=Result("no port"))
        for framework, results in found.items()
    }


def main(argv: list[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    run = report.Run(arguments.preset, arguments.device, arguments.frameworks, {})
    progress = Console(stderr=True, soft_wrap=True)
    for name in arguments.only:
        kernel = Kernel.read(arguments.checkout.resolve(), name)
        run.results[name] = best_results(kernel, arguments)
        cells = [Text(f"{each} ") + report.cell(run, name, each) for each in run.frameworks]
        progress.print(Text(f"{name:26}") + Text(" | ").join(cells))
        if arguments.json:
            report.write_json(run, arguments.json)  # An interrupted run keeps what it measured.
    report.print_table(run, Console(width=None if sys.stdout.isatty() else 200))
    if arguments.plot:
        report.write_plot(run, arguments.plot)
    return int(any(is_our_failure(*each) for row in run.results.values() for each in row.items()))


def is_our_failure(framework: str, result: Result) -> bool:
    refused = framework == STRICT and result.detail.startswith("CompileError")
    return FRAMEWORKS[framework].package == "hotloop" and result.status != "ok" and not refused


if __name__ == "__main__":
    sys.exit(main())

"""Run hot functions of public NumPy projects, unchanged, under hotloop and beside its peers.

    python benchmarks/programs.py --list            # the projects to clone, all into one folder
    python benchmarks/programs.py ~/projects --json programs.json
    python benchmarks/programs.py ~/projects --compilers hotloop
    python benchmarks/programs.py ~/projects --explain --only viterbi

The result, the arguments and their objects, the random state, the output and what was plotted are
checked against plain Python, which is timed again in every process. The exit status is 1 if hotloop
gets a case wrong or fails on it. A peer that fails, or is past its limit, counts as 1×.
"""

import argparse
import importlib.util
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from real.cases import CASES, PROJECTS
from real.worker import Job, Result
from suite.processes import run_together

COMPILERS = ("hotloop", "numba", "torch")
Results = dict[str, dict[str, Result]]  # by case, then by compiler


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", metavar="PATH", type=Path, nargs="?", help="the folder that holds the checkouts")
    add("--list", action="store_true", help="name the projects, their commits and their cases")
    add("--only", nargs="+", choices=list(CASES), metavar="CASE", help="run only these cases")
    add("--compilers", nargs="+", choices=COMPILERS, help="what to run (all that is installed)")
    add(
        "--explain", action="store_true", help="time nothing: check hotloop, and show what compiles"
    )
    add("--budget", type=float, default=0.5, help="seconds of timing for each table cell (0.5)")
    add("--compile-limit", type=float, default=60, help="seconds for a peer to compile a case (60)")
    add(
        "--together", type=int, default=1, help="cases that a peer compiles at once, one a core (1)"
    )
    add("--timeout", type=float, default=120, help="seconds before a process is stopped (120)")
    add("--json", type=Path, metavar="FILE", help="write every figure to this file")
    arguments = parser.parse_args(argv)
    if arguments.list:
        return arguments
    if arguments.folder is None:
        parser.error("give the folder of checkouts; --list names them")
    arguments.folder, arguments.only = arguments.folder.resolve(), arguments.only or list(CASES)
    wanted = {CASES[name].project for name in arguments.only}
    if missing := sorted(name for name in wanted if not (arguments.folder / name).is_dir()):
        parser.error(f"{arguments.folder} has no checkout of {', '.join(missing)}; see --list")
    limits = arguments.budget, arguments.timeout, arguments.compile_limit, arguments.together
    if not all(limit > 0 for limit in limits):
        parser.error("--budget, --timeout, --compile-limit and --together must be positive")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"cannot write {arguments.json}: there is no folder {arguments.json.parent}")
    installed = [name for name in COMPILERS if importlib.util.find_spec(name)]
    arguments.compilers = arguments.compilers or (["hotloop"] if arguments.explain else installed)
    if absent := [name for name in arguments.compilers if name not in installed]:
        parser.error(f"{', '.join(absent)} is not installed")
    return arguments


def cell(result: Result) -> str:
    if result.speed_up is None:
        return result.status
    return f"{result.speed_up:.2f}×" + " (object mode)" * (result.detail == "object mode")


def speed_table(results: Results, compilers: list[str]) -> Table:
    table = Table("Case", "Field", "Python", *compilers, title="Speed-up over plain Python")
    for name, row in results.items():
        seconds = next((each.python_seconds for each in row.values() if each.speed_up), None)
        plain = f"{seconds * 1e3:.3g} ms" if seconds else ""
        table.add_row(name, CASES[name].field, plain, *map(cell, row.values()))
    table.add_section()
    columns = [[row[compiler].speed_up for row in results.values()] for compiler in compilers]
    table.add_row("right", "", "", *(f"{sum(map(bool, c))} of {len(c)}" for c in columns))
    for label, floor in (("a failure as 1×", 0), ("a slowdown as 1× too", 1)):
        means = [statistics.geometric_mean(max(x or 1, floor) for x in c) for c in columns]
        table.add_row("geometric mean", label, "", *(f"{mean:.2f}×" for mean in means))
    if "hotloop" in compilers and len(compilers) > 1:  # No time limit can sway these rows.
        ours = columns[compilers.index("hotloop")]
        pairs = [[(x, y or 1) for x, y in zip(column, ours) if x] for column in columns]
        for k, label in enumerate(("where it is right", "hotloop on those cases")):
            means = [both and statistics.geometric_mean(p[k] for p in both) for both in pairs]
            table.add_row("geometric mean", label, "", *(f"{m:.2f}×" if m else "" for m in means))
    return table


def loss_table(results: Results) -> Table:
    """Each case counts alike: a loss of 1 is all the time that plain Python takes for one."""
    lost: dict[str, dict[str, float]] = defaultdict(dict)
    for name, row in results.items():
        for cause, share in row["hotloop"].losses.items():
            reason, _, place = cause.partition(" | ")
            lost[reason][f"{name} {place}".strip()] = share / row["hotloop"].speed_up
    table = Table(
        "Lost", "", "Reason", "Most in", title="Time left, in whole cases of plain Python"
    )
    for reason, places in sorted(lost.items(), key=lambda item: -sum(item[1].values())):
        if (total := sum(places.values())) >= 0.01:
            worst = ", ".join(sorted(places, key=places.get, reverse=True)[:3])
            table.add_row(f"{total:.2f}", "█" * round(total * 5), Text(reason), worst)
    return table


def run_column(arguments: argparse.Namespace, compiler: str) -> Iterator[tuple[str, Result]]:
    """hotloop goes alone, since it times its own code as it warms up."""
    budget, limit = 0 if arguments.explain else arguments.budget, arguments.compile_limit
    step = 1 if compiler == "hotloop" else arguments.together
    for start in range(0, len(arguments.only), step):
        names = arguments.only[start : start + step]
        jobs = [Job(str(arguments.folder), name, compiler, budget, limit) for name in names]
        yield from zip(names, run_together(jobs, arguments.timeout, {}))


def main(argv: list[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    if arguments.list:
        for project, commit in PROJECTS.items():
            names = [name for name, case in CASES.items() if case.project == project.split("/")[1]]
            print(f"github.com/{project} at {commit}: {', '.join(names)}")
        return 0
    results: Results = {name: {} for name in arguments.only}
    for compiler in arguments.compilers:
        for name, result in run_column(arguments, compiler):
            results[name][compiler] = result
            detail = result.detail if arguments.explain else result.detail.partition("\n")[0]
            stream = sys.stdout if arguments.explain else sys.stderr
            print(f"{name:20} {compiler:8} {cell(result)} {detail}", file=stream, flush=True)
            if arguments.json:  # An interrupted run keeps what it measured.
                text = json.dumps(results, default=vars, indent=1)
                arguments.json.write_text(text, encoding="utf-8")
    if not arguments.explain:
        console = Console(width=None if sys.stdout.isatty() else 200)
        console.print(speed_table(results, arguments.compilers))
        if arguments.compilers != ["hotloop"]:
            console.print(f"A peer had {arguments.compile_limit:g} s to compile each case.")
        if "hotloop" in arguments.compilers:
            console.print(loss_table(results))
    return int(any(row["hotloop"].status != "ok" for row in results.values() if "hotloop" in row))


if __name__ == "__main__":
    sys.exit(main())

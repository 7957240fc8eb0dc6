"""`hotloop tune`: run a program, then compile and tune all that was hot, and store the results."""

from __future__ import annotations

import argparse
import json
import math
import sys
import time
from typing import TYPE_CHECKING, Any

from hotloop.cli import program

if TYPE_CHECKING:
    from rich.progress import Progress

    from hotloop.adaptive.ahead import Task

EXAMPLES = "  hotloop tune simulate.py --steps 100\n  hotloop tune --budget 30 --json -m mypackage"
_TICK_SECONDS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    program.add_arguments(parser)
    parser.add_argument(
        "--budget",
        metavar="SECONDS",
        type=_seconds,
        default=10.0,
        help="the most that one search may take, if it does not end sooner (10)",
    )
    program.add_json(parser)


def _seconds(text: str) -> float:
    try:
        if 0.3 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give 0.3 seconds or more, not {text!r}")


def run(arguments: argparse.Namespace) -> int:
    session = program.new_session(arguments, "adaptive", keep_stacks=False)
    session.is_patient = True
    with program.output_aside(arguments):
        status = program.run_to_end(arguments, session)
    if not session.files:
        return status
    results = _tune(arguments.budget)
    if arguments.json:
        print(json.dumps({"status": status, "functions": results}, indent=2))
    else:
        why = "The mode is off" if session.options.mode == "off" else "Nothing was hot"
        print("\n".join(map(_line, results)) or f"{why}, so there is nothing to tune.")
    return status


def _tune(budget: float) -> list[dict[str, Any]]:
    from dataclasses import replace

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    from hotloop.adaptive import ahead
    from hotloop.adaptive.live import configure, runtime
    from hotloop.report.facts import name_of, variants_of
    from hotloop.report.run import active_sites

    live, results = runtime(), []
    timeout = max(live.limits.compilation_timeout, 2 * budget + 10)
    configure(replace(live.limits, compilation_timeout=timeout))
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(file=sys.stderr), redirect_stdout=False) as progress:
        compiling = progress.add_task("compiling", total=None)
        live.wait()
        progress.update(compiling, total=1, completed=1)
        for site in filter(variants_of, active_sites()):
            name, code = name_of(site.source), site.source.code
            tasks = list(ahead.tasks(live, site)) if site.options.device == "cpu" else []
            results.append(
                {"name": name, "file": code.co_filename, "line": code.co_firstlineno}
                | {"searches": [_search(progress, name, task, budget) for task in tasks]}
            )
        live.wait()
    return results


def _search(progress: Progress, name: str, task: Task, budget: float) -> dict[str, Any]:
    from hotloop.adaptive import ahead
    from hotloop.adaptive.live import runtime
    from hotloop.adaptive.variants import Variant
    from hotloop.report.variants import in_words

    bar, began, made = progress.add_task(name, total=budget), time.monotonic(), list[Variant]()
    trials = task.parent.region.site.journal.trials
    trials.clear()
    waiter = ahead.start(runtime(), task, budget, made)
    while waiter.is_alive():
        waiter.join(_TICK_SECONDS)
        progress.update(bar, completed=min(time.monotonic() - began, 0.97 * budget))
    progress.update(bar, completed=budget)
    return {
        "inputs": [
            str(value[0] if isinstance(value, tuple) else value) for _, value in task.frozen
        ],
        "stored": bool(made),
        "trials": len(trials),
        "schedules": [in_words(s) for v in made for s in v.settings.schedules.values()],
    }


def _line(result: dict[str, Any]) -> str:
    lines = [f"{result['name']}: compiled and stored"]
    if not result["searches"]:
        lines[0] += "; not tuned, which needs whole calls whose sizes repeat"
    for search in result["searches"]:
        outcome = "; ".join(search["schedules"]) or "the default schedules stay"
        outcome = f"{search['trials']} new trials; {outcome}" if search["stored"] else "it failed"
        if search["stored"] and not (search["trials"] or search["schedules"]):
            outcome = "nothing was timed: it is tuned already or too brief, or the machine is busy"
        lines.append(f"  for {', '.join(search['inputs']) or 'its inputs'}: {outcome}")
    return "\n".join(lines)

"""`hotloop check`: run a program's compiled code beside NumPy, and report any difference."""

from __future__ import annotations

import argparse
import functools
import json
import linecache
import os
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from hotloop.auto.session import Session
from hotloop.cli import program
from hotloop.dispatch import hooks

if TYPE_CHECKING:
    from hotloop.auto.checking import Checker, Finding

EXAMPLES = "  hotloop check simulate.py --steps 10\n  hotloop check --calls 100 --json -m mypackage"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    program.add_arguments(parser)
    parser.add_argument(
        "--calls",
        metavar="N",
        type=int,
        default=10,
        help="compare a function's first N calls (10), and then its 16th, 32nd and so on",
    )
    program.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    """The status is 1 if something differs, and otherwise the program's."""
    if arguments.calls < 1:
        arguments.parser.error(f"--calls must be 1 or more, not {arguments.calls}")
    os.environ["HOTLOOP_MODE"] = "sync"  # Decorated functions are checked too.
    session = program.new_session(arguments, "sync", keep_stacks=False)
    checker = functools.cache(functools.partial(_checker, arguments.calls, session))
    hooks.supervisor = lambda jitted, /, *args, **kwargs: checker().call(jitted, *args, **kwargs)
    session.supervisor = lambda *loop: checker().loop(*loop)
    with program.output_aside(arguments):
        status = program.run_to_end(arguments, session)
    if not session.files:
        return status
    results = list(map(_result, checker().findings.values()))
    differs = any(result["difference"] for result in results)
    if arguments.json:
        print(json.dumps({"status": status, "differs": differs, "functions": results}, indent=2))
    else:
        print("\n".join(_lines(results)))
    return int(differs) or status


def _checker(calls: int, session: Session) -> Checker:
    """Made on first use, which leaves importing NumPy to the program."""
    from hotloop.auto.checking import Checker

    return Checker(calls, session.files.__contains__)


def _result(finding: Finding) -> dict[str, Any]:
    from hotloop.report.facts import name_of

    code = finding.site.source.code
    return {
        "name": name_of(finding.site.source),
        "file": code.co_filename,
        "line": code.co_firstlineno,
        "calls": finding.calls,
        "compared": finding.compared,
        "skipped": finding.skipped or None,
        "difference": finding.difference and asdict(finding.difference),
    }


def _lines(results: list[dict[str, Any]]) -> Iterator[str]:
    from hotloop.report.facts import count
    from hotloop.report.summary import where

    for result in sorted(
        results, key=lambda each: (bool(each["difference"]), each["compared"] > 0)
    ):
        name, found = (
            f"{result['name']} ({where(result['file'], result['line'])})",
            result["difference"],
        )
        if found:
            yield f"DIFFERS  {name}, in call {found['call']}"
            yield f"         {found['value']}: {found['how']}"
            text = linecache.getline(found["file"], found["line"]).strip()
            yield f"         at {where(found['file'], found['line'])}: {text}"
        elif result["compared"]:
            calls = count(result["calls"], "call")
            yield f"same     {name}: {result['compared']:,} of {calls} compared"
        else:
            yield f"skipped  {name}: {result['skipped']}"
    compared = sum(result["compared"] > 0 for result in results)
    wrong = sum(bool(result["difference"]) for result in results)
    agree = "all agree with NumPy, to half the digits of each array's largest element"
    verdict = f"{wrong} with a difference" if wrong else agree
    yield (
        f"hotloop check: {compared} compared; {verdict}"
        if compared
        else "hotloop check: nothing could be compared"
    )

"""`hotloop run`: run a program as `python` would, and compile what is hot in it."""

from __future__ import annotations

import argparse
import functools
import os
import sys

from hotloop.auto import workers
from hotloop.auto.session import Session
from hotloop.cli import program
from hotloop.dispatch.decorator import MODES

EXAMPLES = """\
  hotloop run simulate.py --steps 1000
  hotloop run --summary -m mypackage.train
  hotloop run --report out.html simulate.py
  hotloop run --mode sync --include filterpy -m pytest"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    program.add_arguments(parser)
    add = parser.add_argument
    add(
        "--mode",
        choices=MODES,
        default="adaptive",
        help="compile what is hot (the default), everything at first sight, or nothing",
    )
    add("--summary", action="store_true", help="at the end, say on standard error what was sped up")
    add("--json", action="store_true", help="give the summary as one line of JSON")
    add("--report", metavar="FILE", type=_writable, help="at the end, write a page of HTML")


def _writable(name: str) -> str:
    path = os.path.abspath(name)
    folder = os.path.dirname(path)
    if path.endswith(".py"):
        raise argparse.ArgumentTypeError(f"it takes the page's name, and would overwrite {name}")
    if os.path.isdir(path):
        raise argparse.ArgumentTypeError(f"{name} is a folder; give the name of a file")
    if not os.path.isdir(folder):
        raise argparse.ArgumentTypeError(f"cannot write {name}: there is no folder {folder}")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write {name}: permission is denied")
    return path


def run(arguments: argparse.Namespace) -> int:
    tells = arguments.summary or arguments.json or arguments.report is not None
    session = program.new_session(arguments, arguments.mode, keep_stacks=tells)
    workers.follow(session)
    if tells:
        program.afterwards(session, functools.partial(_tell, arguments, session))
    return program.launch(arguments, session)


def _tell(arguments: argparse.Namespace, session: Session) -> None:
    import json

    from hotloop.report.page import page
    from hotloop.report.run import as_json, gather_run
    from hotloop.report.summary import summarize

    facts = gather_run(session, program.command_line(arguments))
    if arguments.summary or arguments.json:
        text = json.dumps(as_json(facts)) if arguments.json else summarize(facts)
        print(text, file=sys.__stderr__)
    if arguments.report:
        try:
            with open(arguments.report, "w", encoding="utf-8", errors="replace") as file:
                file.write(page(facts))
        except OSError as error:
            print(f"hotloop: cannot write the report: {error}", file=sys.__stderr__)

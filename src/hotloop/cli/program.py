"""What the commands that run a user's program have in common."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence

from hotloop.auto import script
from hotloop.auto.session import Session
from hotloop.dispatch.decorator import mode_in_force

_NEEDED = ("hotloop", "numpy", "llvmlite")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument(
        "script",
        metavar="SCRIPT",
        nargs="?",
        help="a Python file; all that follows is passed to it",
    )
    parser.add_argument("-m", dest="module", metavar="MODULE", help="run a module, as `python -m`")
    parser.add_argument(
        "--include",
        metavar="PACKAGE",
        action="append",
        default=[],
        help="also compile this installed package's code; may be repeated",
    )
    parser.set_defaults(parse=_parse)


def _parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """The options end with the script or the module. The rest is the program's, as it stands."""
    with_value = {
        s for action in parser._actions if action.nargs != 0 for s in action.option_strings
    }
    end, last = 0, False
    while end < len(words) and not last:
        word = words[end]
        last = word in ("-", "--") or word.startswith("-m") or not word.startswith("-")
        end += 2 if word in with_value or word == "--" else 1
    arguments = parser.parse_args(words[:end])
    arguments.arguments, arguments.parser = list(words[end:]), parser
    if arguments.script is None and arguments.module is None:
        parser.error("give a script, or -m and a module")
    arguments.include = [name for names in arguments.include for name in names.split(",")]
    return arguments


def new_session(arguments: argparse.Namespace, mode: str, *, keep_stacks: bool) -> Session:
    try:
        mode = mode_in_force(mode)
    except ValueError as error:
        arguments.parser.error(str(error))
    session = Session(mode, arguments.include, keep_stacks=keep_stacks)
    session.keep_warnings()
    return session


def command_line(arguments: argparse.Namespace) -> list[str]:
    start = [arguments.script] if arguments.module is None else ["-m", arguments.module]
    return [*start, *arguments.arguments]


def launch(arguments: argparse.Namespace, session: Session) -> int:
    """Run the program. Its exceptions, SystemExit among them, pass through."""
    if not sys.flags.safe_path:
        sys.path[0] = script.import_folder(arguments.script)
    for name in session.include:
        package = name.partition(".")[0]
        if package in _NEEDED or package in sys.stdlib_module_names:
            arguments.parser.error(f"--include {name}: hotloop itself runs on {package}")
        if not package.isidentifier() or importlib.util.find_spec(package) is None:
            arguments.parser.error(f"--include {name}: no package can be imported by that name")
    if arguments.module is not None:
        script.run_module(session, arguments.module, arguments.arguments)
        return 0
    return script.run_script(session, arguments.script, arguments.arguments)


def run_to_end(arguments: argparse.Namespace, session: Session) -> int:
    """Run the program, for a command that has more to do afterwards. Gives its status."""
    process, streams = os.getpid(), (sys.stdout, sys.stderr)
    try:
        status = launch(arguments, session)
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        status = 1
    if os.getpid() != process:
        sys.exit(status)
    sys.stdout, sys.stderr = streams
    session.watcher.stop()
    return status


def add_json(parser: argparse.ArgumentParser) -> None:
    text = "print JSON, and send the program's own output to standard error"
    parser.add_argument("--json", action="store_true", help=text)


@contextlib.contextmanager
def output_aside(arguments: argparse.Namespace) -> Iterator[None]:
    """Keep standard output for the JSON, also from the program's C code and child processes."""
    if not arguments.json:
        yield
        return
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def afterwards(session: Session, action: Callable[[], object]) -> None:
    """Do something once the program, its threads and its own exit handlers have ended."""
    process = os.getpid()

    def at_exit() -> None:
        if os.getpid() == process and session.files:
            session.watcher.stop()
            action()

    atexit.register(at_exit)

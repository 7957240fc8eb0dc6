"""Runs a script or a module in this process, as `python` would."""

from __future__ import annotations

import builtins
import importlib.machinery
import importlib.util
import os
import runpy
import sys
from collections.abc import Sequence
from types import CodeType, ModuleType, TracebackType
from typing import Any

from hotloop.auto import tracebacks
from hotloop.auto.session import Session

_replaced: list[ModuleType] = []  # the command's own `__main__`, whose frames are still running


def _absolute(script: str) -> str:
    """Python does not normalise the path."""
    return script if os.path.isabs(script) else os.path.join(os.getcwd(), script).removesuffix("/.")


def _is_archive(path: str) -> bool:
    return os.path.isdir(path) or (path.endswith((".zip", ".pyz")) and os.path.isfile(path))


def import_folder(script: str | None) -> str:
    """What Python puts first on `sys.path`, for a script or for `-m`."""
    if script is None:
        return os.getcwd()
    return _absolute(script) if _is_archive(script) else os.path.dirname(os.path.realpath(script))


def run_script(session: Session, script: str, arguments: Sequence[str]) -> int:
    path = _absolute(script)
    if _is_archive(path):
        if path not in sys.path:
            sys.path.insert(0, path)
        _become_main(session, [script, *arguments])
        _run(runpy._run_module_as_main, "__main__", False)  # type: ignore[attr-defined]
        return 0
    code = _compiled(session, path)
    if code is None:  # For Python's own message and status, or for input that has no source file.
        import subprocess

        return subprocess.call([sys.executable, script, *arguments])
    main = _become_main(session, [script, *arguments])
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    _run(exec, code, vars(main))
    return 0


def run_module(session: Session, name: str, arguments: Sequence[str]) -> None:
    _become_main(session, ["-m", *arguments])
    _run(runpy._run_module_as_main, name)  # type: ignore[attr-defined]


def _compiled(session: Session, path: str) -> CodeType | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            source = file.read()
        importlib.util.decode_source(source)  # `compile` lets bad bytes pass in a comment.
        plain = compile(source, path, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    session.program = None if sys.flags.inspect else plain
    return session.with_gates(source, plain)


def _become_main(session: Session, argv: list[str]) -> ModuleType:
    main = ModuleType("__main__")
    loader = importlib.machinery.BuiltinImporter
    annotations: dict[str, Any] = {"__annotations__": {}} if sys.version_info < (3, 14) else {}
    vars(main).update(__loader__=loader, **annotations, __builtins__=builtins)
    _replaced.extend([sys.modules["__main__"], main])
    sys.modules["__main__"], sys.argv[:] = main, argv
    session.start()
    return main


def _run(function: Any, *arguments: Any) -> None:
    """An uncaught exception goes on to the interpreter, which chooses the status as usual."""
    try:
        function(*arguments)
    except SystemExit:
        raise
    except BaseException:
        hook = sys.excepthook

        def show(cls: type[BaseException], error: BaseException, tb: TracebackType | None) -> None:
            sys.excepthook = hook
            sys.last_traceback = error.__traceback__ = tracebacks.from_program(tb)
            hook(cls, error, error.__traceback__)

        sys.excepthook = show
        raise

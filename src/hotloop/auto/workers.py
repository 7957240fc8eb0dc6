"""Carries a session into the workers that `multiprocessing` starts as new interpreters.

Such a worker first unpickles a dict that says how to prepare itself, and then runs the main module
again. One more entry in that dict starts a session in between. A fork server may run the main
module once for all its workers, so its own command starts one.
"""

from __future__ import annotations

import functools
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from hotloop.auto.session import Session

_SPAWN = "multiprocessing.spawn"
_SERVER = "from multiprocessing.forkserver import main"
_START = """
try:
    from hotloop.auto.workers import start
except ImportError:  # The worker is another installation of Python.
    pass
else:
    start(mode, include)
"""
_started: list[Session] = []  # this process's, if it is a worker or a fork server


def follow(session: Session) -> None:
    """Does not import `multiprocessing`, which few programs need."""
    if session.mode == "off":
        return
    if _SPAWN in sys.modules:
        _extend(sys.modules[_SPAWN], session)
    else:
        sys.meta_path.insert(0, _SpawnFinder(session))


def start(mode: str, include: Sequence[str]) -> None:
    """In a worker, unless it has its fork server's session."""
    if _started:
        return
    _started.append(session := Session(mode, include))
    session.keep_warnings()
    follow(session)
    session.start()
    read = runpy._get_code_from_file  # type: ignore[attr-defined]

    def with_gates(*args: Any) -> Any:
        """For the main script, which no finder sees. Some releases give its name as well."""
        vars(runpy).update(_get_code_from_file=read)
        found = read(*args)
        code, *rest = (found,) if isinstance(found, CodeType) else found
        main = sys.modules["multiprocessing"].current_process()
        if getattr(main, "_inheriting", False) and not args[-1].endswith(".pyc"):
            with open(args[-1], "rb") as file:
                code = session.with_gates(file.read(), code)
        return (code, *rest) if rest else code

    vars(runpy).update(_get_code_from_file=with_gates)


class _Starter:
    def __init__(self, session: Session) -> None:
        self.arguments = _START, {"mode": session.mode, "include": session.include}

    def __reduce__(self) -> Any:
        return exec, self.arguments


def _extend(spawn: ModuleType, session: Session) -> None:
    usual = spawn.get_preparation_data

    @functools.wraps(usual)
    def extended(name: str) -> Any:
        return {**usual(name), "hotloop": _Starter(session)}

    vars(spawn).update(get_preparation_data=extended)
    launch = spawn.util.spawnv_passfds

    @functools.wraps(launch)
    def with_session(path: Any, words: Sequence[Any], descriptors: Any) -> Any:
        words = list(words)
        if "-c" in words and _SERVER in words[at := words.index("-c") + 1]:
            words[at] = f"exec(*{_Starter(session).arguments!r}); {words[at]}"
        return launch(path, words, descriptors)

    vars(spawn.util).update(spawnv_passfds=with_session)


class _SpawnFinder:
    def __init__(self, session: Session) -> None:
        self._session = session

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> Any:
        spec, session = PathFinder.find_spec(name, path) if name == _SPAWN else None, self._session
        if spec and type(spec.loader) is SourceFileLoader:

            class Loader(SourceFileLoader):
                def exec_module(self, module: ModuleType) -> None:
                    super().exec_module(module)
                    _extend(module, session)

            spec.loader = Loader(name, spec.loader.path)
        return spec

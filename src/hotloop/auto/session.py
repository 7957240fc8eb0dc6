"""One program's run: which files get gates, and whether a hot gate's code is worth compiling."""

from __future__ import annotations

import ast
import contextlib
import functools
import logging
import os
import site
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from hotloop.auto import plans
from hotloop.auto.gates import WatchedGate
from hotloop.auto.instrument import instrument
from hotloop.auto.looks import doubt
from hotloop.auto.tracebacks import OURS
from hotloop.auto.watcher import Watcher
from hotloop.frontend.source_check import quietly

if TYPE_CHECKING:
    from hotloop.adaptive.sites import Options
    from hotloop.auto.loops import Outlined, Takeover

_PATIENT_SECONDS = 15.0  # from which loading the compiler in vain costs a program under 3%
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


class Session:
    def __init__(
        self, mode: str, include: Sequence[str] = (), *, keep_stacks: bool = False
    ) -> None:
        self.mode, self.include = mode, list(include)
        self.at_first_sight = mode == "sync"
        self.watcher = Watcher(keep_stacks=keep_stacks)
        self.program: CodeType | None = None  # the script, if nothing runs after it
        self.judged: list[WatchedGate] = []  # the gates that have been reached while open
        self.is_patient = False  # the time that compiling takes from the program does not matter
        self.supervisor: Callable[[Outlined, Takeover], Takeover | None] | None = None  # of loops
        self.warnings: deque[str] = deque(maxlen=20)  # that were kept off standard error
        self.files: set[str] = set()  # that count as the user's
        self._finder, self._admitting = _Finder(self), False
        self._standard = (os.path.dirname(os.__file__) + os.sep, OURS, *site.getsitepackages())

    def start(self) -> None:
        if self.mode != "off":
            sys.meta_path.insert(0, self._finder)
        if self.watcher.stacks is not None:
            self.watcher.start()

    def stop(self) -> None:
        """Open no more gates, and close those that are open."""
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self._finder)
        self.watcher.stop()
        self.mode = "off"
        for gate in self.judged:
            gate.close("hotloop has been turned off")

    @functools.cached_property
    def options(self) -> Options:
        from hotloop.adaptive.live import runtime
        from hotloop.adaptive.sites import Options

        state, self.watcher.has_paid = runtime().state, True
        state.started = min(state.started, self.watcher.started)  # Budgets count from here.
        state.busy_since = min(state.busy_since, state.started)
        return Options(mode=self.mode, unasked=True)

    def is_program(self, code: CodeType) -> bool:
        return code is self.program

    def covers(self, module: str, file: str) -> bool:
        if any(f"{module}.".startswith(f"{package}.") for package in self.include):
            return True
        return not file.startswith(self._standard) and not any(part in file for part in _INSTALLED)

    def with_gates(
        self, source: str | bytes, plain: CodeType, loader: SourceFileLoader | None = None
    ) -> CodeType:
        """Given a module's text and the code that Python has made of it."""
        file = plain.co_filename

        @functools.cache
        def tree() -> ast.Module:
            with quietly(file):
                return ast.parse(source, file)

        def make() -> plans.Plan:
            return self._plan(tree(), plain, lambda new: compile(new, file, "exec", 0, True))

        if loader and isinstance(source, bytes) and self.mode != "off":
            return self._fitted(plans.kept(loader, source, self.mode, make), plain, tree)
        return self._fitted(make(), plain, tree)

    def instrument(self, tree: ast.Module, plain: CodeType, compiler: Any) -> CodeType:
        return self._fitted(self._plan(tree, plain, compiler), plain, lambda: tree)

    def _plan(self, tree: ast.Module, plain: CodeType, compiler: Any) -> plans.Plan:
        if self.mode == "off":
            return plans.Plan(None, {}, {}, {})
        return instrument(tree, plain, compiler, everywhere=self.at_first_sight)

    def _fitted(
        self, plan: plans.Plan, plain: CodeType, tree: Callable[[], ast.Module]
    ) -> CodeType:
        self.files.add(plain.co_filename)
        if plan.code and not self.at_first_sight:
            self.watcher.start()
        return plans.fitted(self, plan, plain, tree)

    def keep_warnings(self) -> None:
        """Standard error and the root logger are the program's, but for a fault."""

        def is_fault(record: logging.LogRecord) -> bool:
            self.warnings.append(record.getMessage())
            return record.levelno >= logging.ERROR

        if not os.environ.get("HOTLOOP_LOG"):
            logging.getLogger("hotloop").setLevel(logging.WARNING)
            logging.getLogger("hotloop").addFilter(is_fault)

    @contextlib.contextmanager
    def admitting(
        self, gate: WatchedGate, values: Sequence[Any], namespace: dict[str, Any]
    ) -> Iterator[bool]:
        """Gives whether to hand a gate's code to the runtime. A fault in doing so closes it."""
        if self._admitting:  # Another thread is at it, or the runtime is being imported.
            yield False
            return
        self._admitting = True
        try:
            if gate not in self.judged:
                self.judged.append(gate)
            yield self._is_worthwhile(gate, values, namespace)
        except RecursionError:
            pass
        except Exception as error:
            gate.close(f"a fault in hotloop ({type(error).__name__}: {error})")
            logging.getLogger("hotloop").exception("%s: %s", gate.code.co_qualname, gate.verdict)
        finally:
            self._admitting = False

    def judge(self, gate: WatchedGate, values: Sequence[Any], namespace: dict[str, Any]) -> bool:
        """Close a gate for a long while, unless its variables suggest a gain."""
        if self.at_first_sight or self.is_patient or self.watcher.seconds >= _PATIENT_SECONDS:
            return True
        numpy = sys.modules.get("numpy")
        uses_numpy = numpy and any(namespace.get(name) is numpy for name in gate.code.co_names)
        if reason := doubt(
            gate.code, values, bool(uses_numpy), gate.library_seconds / gate.seconds
        ):
            gate.close(reason)
            gate.tried, gate.due = False, _PATIENT_SECONDS
        return reason is None

    def _is_worthwhile(
        self, gate: WatchedGate, values: Sequence[Any], namespace: dict[str, Any]
    ) -> bool:
        if not self.judge(gate, values, namespace):
            return False
        from hotloop.backends.platforms import unrecognised

        if reason := "hotloop has been turned off" if self.mode == "off" else unrecognised():
            gate.close(reason)
        return reason is None


class _Finder:
    """Lets the other finders find a module, and gives it gates if it is the user's."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> Any:
        spec: ModuleSpec | None = None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := getattr(finder, "find_spec", lambda *_: None)(name, path, target):
                break
        loader = spec and spec.loader
        if spec and type(loader) is SourceFileLoader and self._session.covers(name, loader.path):
            spec.loader = _Loader(loader, self._session)
        return spec


class _Loader(SourceFileLoader):
    """Python's own bytecode is read and written as usual, and never holds gates."""

    def __init__(self, loader: SourceFileLoader, session: Session) -> None:
        super().__init__(loader.name, loader.path)
        self._session = session

    def __reduce__(self) -> Any:
        return SourceFileLoader, (self.name, self.path)

    def get_code(self, fullname: str) -> CodeType | None:
        try:
            plain = super().get_code(fullname)
        except BaseException as error:  # Python trims its import machinery only up to this frame.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        return plain and self._session.with_gates(self.get_data(self.path), plain, self)

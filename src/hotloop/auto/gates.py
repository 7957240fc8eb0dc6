"""The objects that instrumented code holds as constants, and tests as it runs."""

from __future__ import annotations

import ast
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, GeneratorType
from typing import TYPE_CHECKING, Any

from hotloop.auto import tracebacks
from hotloop.frontend.origins import Origin

if TYPE_CHECKING:
    from hotloop.auto.entries import Entry
    from hotloop.auto.loops import Outlined, Takeover
    from hotloop.auto.session import Session

Scope = ast.FunctionDef | ast.Module


def _shared(value: Any) -> Any:
    """The value, but an iterator in a form that is never taken apart: others may hold it."""
    cls = type(value)
    return (
        itertools.chain(value) if hasattr(cls, "__next__") and cls is not GeneratorType else value
    )


class Gate:
    """One that belongs to no session stays closed."""

    # Slots are the quickest attributes to read, and no name of the user's can shadow them.
    __slots__ = ("__dict__", "globals", "iter", "iterator", "locals", "open", "shared")

    def __init__(self) -> None:
        self.open = False
        self.iter, self.locals, self.globals, self.shared = iter, locals, globals, _shared
        self.iterator: Iterator[Any] | None = None

    def __reduce__(self) -> Any:
        return Gate, ()

    def start(self, items: Any) -> Iterator[Any]:
        """A top-level loop has no hidden variables, so its gate holds its iterator."""
        try:
            iterator: Iterator[Any] = iter(items)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        self.iterator = iterator
        return iterator

    def each_shared(self, values: Any) -> Iterator[Any]:
        return map(_shared, values)

    def tidy(self) -> None:
        tracebacks.hide_handover(sys.exception())


class WatchedGate(Gate):
    __slots__ = ()

    def __init__(self, session: Session, code: CodeType) -> None:
        super().__init__()
        self.session, self.code = session, code
        self.open = self.tried = session.at_first_sight
        self.all_seconds = 0.0  # sampled, at or below it
        self.seconds = 0.0  # the part of that in numerical code
        self.library_seconds = 0.0  # the part of that on lines which mostly call a library
        self.due = 0.0  # it is not opened until the program has run for so long
        self.scouting: bool | None = None  # open only for a look at the variables, or has been
        self.verdict: str | None = None  # why it is closed

    def scouted(self, values: Sequence[Any], namespace: dict[str, Any]) -> bool:
        """Take the look, if that is what the gate is open for."""
        if not self.scouting:
            return False
        self.open = self.tried = False
        self.session.judge(self, values, namespace)
        self.scouting = False
        return True

    def close(self, reason: str) -> None:
        self.open, self.verdict = False, reason


class EntryGate(WatchedGate):
    """At the start of a function."""

    __slots__ = ("callee", "namespace")

    def __init__(self, session: Session, code: CodeType, line: int) -> None:
        super().__init__(session, code)
        self.line = line  # of the `def`, where a frame is while its call is handed over
        self.host: CodeType | None = None  # the code that this gate is in
        self.callee: Callable[..., Any] | None = None  # for calls with these globals
        self.namespace: dict[str, Any] | None = None
        self.entry: Entry | None = None
        self.unentered = 0.0  # sampled seconds since it opened, while no call has come

    def choose(self, args: Sequence[Any], cells: FunctionType | None) -> Callable[..., Any] | None:
        """What takes this call, if anything does. `cells` has the function's closure."""
        namespace, self.host = sys._getframe(1).f_globals, sys._getframe(1).f_code
        if self.entry is None:
            values = [*args, *map(namespace.get, self.code.co_names)]
            if self.scouted(values, namespace):
                return None
            with self.session.admitting(self, values, namespace) as admitted:
                if admitted:
                    from hotloop.auto.entries import Entry

                    self.entry = Entry(self)
        return self.entry.callee(namespace, cells) if self.entry else None


class LoopGate(WatchedGate):
    """At the start of each trip of a loop."""

    __slots__ = ()

    def __init__(
        self,
        session: Session,
        code: CodeType,
        find: Callable[[], tuple[Scope, ast.For | ast.While]],
        depth: int,
    ) -> None:
        super().__init__(session, code)
        self._find = functools.cache(find)  # The source is parsed only once a loop is hot.
        self.depth = depth  # the loops around it
        self.outlined: Outlined | None = None

    @property
    def scope(self) -> Scope:
        return self._find()[0]

    @property
    def loop(self) -> ast.For | ast.While:
        return self._find()[1]

    def begin(
        self, variables: dict[str, Any], iterator: Any, cells: FunctionType | None
    ) -> Takeover | None:
        """In a function: what runs the rest of the loop, if anything does."""
        try:
            return self._takeover(sys._getframe(1).f_globals, variables, iterator, cells)
        finally:
            variables.clear()  # Before 3.13 the frame keeps what `locals` gives.

    def finish(self, variables: dict[str, Any]) -> bool:
        """At the top level: run the rest of the loop, if that can be done."""
        if variables is not sys._getframe(1).f_globals:
            self.close("it runs with locals of its own")
        elif rest := self._takeover(variables, variables, self.iterator, None):
            rest.run_in(variables)
            return True
        return False

    def _takeover(
        self,
        namespace: dict[str, Any],
        variables: dict[str, Any],
        iterator: Any,
        cells: FunctionType | None,
    ) -> Takeover | None:
        if self.outlined is None:
            names = {node.id for node in ast.walk(self.loop) if isinstance(node, ast.Name)}
            values = [variables.get(name, namespace.get(name)) for name in names]
            if self.scouted(values, namespace):
                return None
            with self.session.admitting(self, values, namespace) as admitted:
                if admitted:
                    from hotloop.auto.loops import Outlined

                    self.outlined = Outlined(self, namespace, cells)
        outlined = self.outlined
        return outlined.takeover(namespace, variables, iterator, cells) if outlined else None


class Layout(Origin):
    """Where the gates of one code object are."""

    def __init__(self, code: CodeType) -> None:
        super().__init__(code)
        self.entry: EntryGate | None = None
        # The first and last line of every loop, outermost first, with its gate if it has one.
        self.loops: list[tuple[int, int, LoopGate | None]] = []
        self.dull: list[tuple[int, int]] = []  # those that do not look numerical

    def loops_at(self, line: int) -> list[LoopGate]:
        return [gate for first, last, gate in self.loops if gate and first <= line <= last]

    def is_numerical(self, line: int) -> bool:
        """Whether compiling could do anything for time that is spent at a line."""
        around = [(first, last) for first, last, _ in self.loops if first <= line <= last]
        return around[-1] not in self.dull if around else self.entry is not None


def layout_of(code: CodeType) -> Layout | None:
    last = code.co_consts[-1] if code.co_consts else None
    return last if isinstance(last, Layout) else None

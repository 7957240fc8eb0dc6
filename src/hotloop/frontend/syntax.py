"""A function's normalised body, the positions at which it can resume, and what is live there."""

from __future__ import annotations

import ast
import copy
import inspect
import os
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import CodeType
from typing import Any

from hotloop.frontend import blocks, names
from hotloop.frontend.names import Loop, Names, iterator_name, loaded_names, stored_names
from hotloop.frontend.normalize import normalize
from hotloop.frontend.source import SourceError, find_definition
from hotloop.frontend.trees import children, walk_scope

__all__ = ["Loop", "Position", "Syntax"]

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
LONGEST_BYTECODE = 250_000
DEEPEST_TREE = 150
DEEPEST_BLOCKS = 14  # CPython allows 20, and a continuation adds some


@dataclass(eq=False)
class Position:
    """The start of a statement or, as a loop's `head`, the start of its next trip."""

    statement: ast.stmt
    block: list[ast.stmt]
    index: int
    parent: Position | None
    head: bool = False
    live: Names = frozenset()
    # Where control may go from here: into the statement, and past it.
    inside: list[Position] = field(default_factory=list)
    after: Position | None = None

    @property
    def line(self) -> int:
        return self.statement.lineno

    def path(self) -> list[Position]:
        """The enclosing statements, outermost first, and then this. An island is outermost."""
        return [*self.parent.path(), self] if self.parent else [self]


@dataclass(frozen=True)
class _Jumps:
    """What is live after a `break`, after a `continue`, and after an exception."""

    out: Names = frozenset()
    again: Names = frozenset()
    raised: Names = frozenset()


class Syntax:
    """Shared by every function object with this code. Raises SourceError if there is none."""

    def __init__(
        self,
        code: CodeType,
        module_globals: dict[str, Any] | None = None,
        definition: ast.FunctionDef | None = None,  # of code that hotloop itself has compiled
    ) -> None:
        if code.co_flags & _SUSPENDS:
            raise SourceError("generators and coroutines run in Python")
        if len(code.co_code) > LONGEST_BYTECODE:
            raise SourceError("it is too long; move its hot part into a function of its own")
        self.code = code
        self.definition = _definition(code, module_globals, definition)
        self.declarations = [
            node
            for node in walk_scope(self.definition)
            if isinstance(node, ast.Global | ast.Nonlocal)
        ]
        self.body = normalize(self.definition, "__class__" in code.co_freevars)
        self.starts: dict[ast.stmt, Position] = {}
        self.heads: dict[ast.stmt, Position] = {}
        self._index(self.body, None, None)
        self.entry = self.starts[self.body[0]]
        own = set(code.co_varnames + code.co_cellvars) - set(code.co_freevars)
        self.locals = frozenset(
            [name for name in stored_names(self.body) if name[0] == "."]
            + [iterator_name(loop) for loop in self.heads if isinstance(loop, ast.For)]
            + [name for name in own if name not in self._only_in_comprehensions]
        )
        self.comprehensions: dict[Hashable, CodeType] = {}  # those rewritten as functions
        self._reads: dict[ast.AST, Names] = {}
        self._analysed = False

    @cached_property
    def _only_in_comprehensions(self) -> Names:
        """Since 3.12 these are listed as locals, but outside a comprehension they are globals."""
        nodes = (node for statement in self.body for node in names.own_nodes(statement))
        loops = (node for node in nodes if isinstance(node, ast.comprehension))
        inner = Counter(stored_names(loop.target for loop in loops))
        if not inner:
            return frozenset()
        every = Counter(stored_names(self.body) + self.parameters)
        return frozenset(name for name, count in inner.items() if every[name] == count)

    @cached_property
    def captures_by_value(self) -> bool:
        return names.captures_by_value(self.code, self.body)

    @property
    def parameters(self) -> list[str]:
        code = self.code
        extra = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
        return list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + extra])

    def _index(self, block: list[ast.stmt], parent: Position | None, end: Position | None) -> None:
        positions = [Position(statement, block, k, parent) for k, statement in enumerate(block)]
        if parent:
            parent.inside += positions[:1]
        for position, after in zip(positions, [*positions[1:], end], strict=False):
            statement = position.statement
            self.starts[statement] = position
            position.after = after
            if isinstance(statement, Loop):
                head = Position(statement, block, position.index, parent, head=True, after=after)
                self.heads[statement] = head
                self._index(statement.body, position, head)
                head.inside = position.inside
            elif blocks.is_closed(statement):
                for loop in blocks.islands(statement):
                    self._index([loop, ast.copy_location(blocks.IslandEnd(), loop)], None, None)
                    position.inside.append(self.starts[loop])
            elif isinstance(statement, ast.Try):
                self._index(statement.orelse, position, after)
                then = self.starts[statement.orelse[0]] if statement.orelse else after
                self._index(statement.body, position, then)
            else:
                for inner in blocks.open_blocks(statement):
                    self._index(inner, position, after)

    def live(self, position: Position | None) -> Names:
        """The variables that may be read from a position on, before being set."""
        if not self._analysed:
            self._live_before(self.body, frozenset(), _Jumps())
            self._analysed = True
        return position.live if position else frozenset()

    def _read(self, node: ast.AST) -> Names:
        if node not in self._reads:
            self._reads[node] = self.locals.intersection(loaded_names(node))
        return self._reads[node]

    def _live_before(self, block: list[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        """Backward liveness."""
        for statement in reversed(block):
            match statement:
                case ast.If(test, body, orelse):
                    sides = [self._live_before(side, live, jumps) for side in (body, orelse)]
                    live = self._read(test).union(*sides)
                case ast.For() | ast.While():
                    live = self._live_before_loop(statement, live, jumps)
                case ast.Break():
                    live = jumps.out
                case ast.Continue():
                    live = jumps.again
                case ast.Return() | ast.Raise():
                    live = self._read(statement)
                case ast.Assign(targets=[ast.Name() | ast.Tuple() | ast.List() as target]):
                    live = live.difference(stored_names([target])) | self._read(statement)
                case ast.With() | ast.Try() | ast.TryStar() | ast.Match():
                    live = self._live_before_block(statement, live, jumps)
                case _:
                    live = live | self._read(statement)
            live = self.starts[statement].live = live | jumps.raised
        return live

    def _live_before_loop(self, loop: Loop, after: Names, jumps: _Jumps) -> Names:
        head = self.heads[loop]
        head.live |= after | {iterator_name(loop)} if isinstance(loop, ast.For) else frozenset()
        head.live |= jumps.raised
        while True:
            live = self._live_before(loop.body, head.live, _Jumps(after, head.live, jumps.raised))
            if isinstance(loop, ast.For):
                live = live.difference(stored_names([loop.target]))
            if live <= head.live:
                break
            head.live |= live
        if isinstance(loop, ast.For):
            return head.live - {iterator_name(loop)} | self._read(loop.iter)
        return head.live

    def _live_before_block(self, node: ast.stmt, after: Names, jumps: _Jumps) -> Names:
        anywhere = after | jumps.out | jumps.again | jumps.raised
        if isinstance(node, ast.With) and blocks.open_blocks(node):
            entry = jumps.raised | self._read(node.items[0])
            return self._live_before(node.body, after, replace(jumps, raised=entry))
        if isinstance(node, ast.Try) and blocks.open_blocks(node):
            handled = anywhere.union(*map(self._read, node.handlers))
            after = self._live_before(node.orelse, after, jumps)
            return self._live_before(node.body, after, replace(jumps, raised=handled))
        for loop in blocks.islands(node):
            # The Python around an island needs only what the loop sets, and keeps the rest itself.
            around = Counter(loaded_names(node)) - Counter(loaded_names(loop))
            kept = anywhere.union(around).intersection(stored_names([loop]), self.locals)
            self._live_before(self.starts[loop].block, kept, _Jumps(raised=kept))
        return anywhere | self._read(node)


def is_written_by_user(code: CodeType) -> bool:
    return not _is_rewritten(code) and not code.co_filename.startswith(os.path.dirname(__file__))


def _is_rewritten(code: CodeType) -> bool:
    """Whether a function is the front end's own form of a comprehension."""
    return bool(code.co_consts) and isinstance(code.co_consts[-1], ast.FunctionDef)


def _definition(
    code: CodeType, module_globals: dict[str, Any] | None, known: ast.FunctionDef | None
) -> ast.FunctionDef | ast.Lambda:
    if _is_rewritten(code):
        definition: ast.FunctionDef | ast.Lambda = copy.deepcopy(code.co_consts[-1])
        return definition
    too_deep = SourceError("it is nested too deeply; move the inner part into a function")
    try:
        definition = known or find_definition(code, module_globals)
    except RecursionError:
        raise too_deep from None
    pending: list[tuple[ast.AST, int, int]] = [(definition, 0, 0)]
    while pending:
        node, depth, count = pending.pop()
        if depth > DEEPEST_TREE or count > DEEPEST_BLOCKS:
            raise too_deep
        count += isinstance(node, Loop | ast.With | ast.Try | ast.ExceptHandler)
        pending += [(child, depth + 1, count) for child in children(node)]
    if reader := names.frame_reader(definition):
        raise SourceError(f"it uses {reader}(), which needs a real Python frame")
    return definition

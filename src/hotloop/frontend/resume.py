"""Python that continues a function from the middle, generated from its AST.

To resume inside a loop, the rest of the current trip runs as a loop of one trip, whose `else`
is the loop itself: `break` then skips the loop and `continue` reaches it, as they should.
To resume inside a statement, the parts already evaluated are replaced by holes.

A gate is a test, at a position, of a cell that the dispatcher owns. While the cell is true, the
generated function stops there and returns its variables, so that native code can take over.
In an island (see `blocks`) it cannot return, so it breaks out of the loops and takes a detour.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from types import CellType, CodeType
from typing import Any

from hotloop.frontend import blocks, iterators
from hotloop.frontend.continuations import Continuation, Jump, build, plain_parameters
from hotloop.frontend.names import (
    SOLVERS,
    Loop,
    called_name,
    iterator_name,
    marking_shared,
    may_stop_early,
)
from hotloop.frontend.normalize import assign, load
from hotloop.frontend.syntax import Position, Syntax
from hotloop.frontend.trees import SCOPES, children, located

__all__ = ["Continuation", "resume_at", "with_gates"]

_NONE = ast.Constant(None)
_FOLLOWED = ("product", "combinations", "ndindex", "ndenumerate", "keys", "values", "items")
_LISTED = [function.__name__ for function in iterators.SELECTIONS]


def resume_at(
    syntax: Syntax, position: Position, holes: Sequence[ast.AST], gates: Mapping[Position, CellType]
) -> Continuation:
    """A function of the variables and of the holes' thunks.

    It empties the dict of variables, so that it alone keeps them alive; in an island it fills it
    again as it ends. After the thunks comes a function that the last hole's value goes through.
    """
    writer, path, at = _Writer(syntax, holes, gates), position.path(), position.statement
    body = writer.rest(path)
    if isinstance(path[0].block[-1], blocks.IslandEnd):
        publish = _call(ast.Attribute(load(".variables"), "update", ast.Load()), _variables())
        body = [located(ast.Try(body, [], [], [ast.Expr(publish)]), at)]
    clear = located(ast.Expr(_call(ast.Attribute(load(".variables"), "clear", ast.Load()))), at)
    body = [*_restore(syntax.locals, load(".variables"), at), clear, *body]
    body = writer.redirected(body, ".solver", SOLVERS)
    return build(syntax, plain_parameters([".variables", ".holes"]), body, writer.cells)


def with_gates(
    syntax: Syntax, gates: Mapping[Position, CellType], helpers: Collection[str] = ()
) -> Continuation:
    """The whole function, with its own parameters; the caller supplies the defaults.

    A function or a method with a name in `helpers` first goes through the cell ".through".
    """
    writer = _Writer(syntax, (), gates)
    parameters = copy.deepcopy(syntax.definition.args)
    parameters.defaults, parameters.kw_defaults = [], [None] * len(parameters.kwonlyargs)
    for node in ast.walk(parameters):
        if isinstance(node, ast.arg):
            node.annotation = None
    # Python treats a name as local wherever it is annotated, even if nothing sets it.
    unset = [assign(name, _NONE, syntax.definition) for name in sorted(syntax.locals)]
    body = writer.redirected(writer.block(syntax.body), ".solver", SOLVERS)
    body = writer.redirected(body, ".through", helpers)
    return build(syntax, parameters, body + unset, writer.cells)


def _redirect(node: Any, cell: str, names: Collection[str]) -> Any:
    """The node itself, unless a call in it changes. The function's own tree stays as it is."""
    if isinstance(node, (*SCOPES, ast.GeneratorExp)):
        return node
    below = ((child, _redirect(child, cell, names)) for child in children(node))
    changed = {old: new for old, new in below if new is not old}
    is_named = isinstance(node, ast.Call) and called_name(node) in names
    if not changed and not is_named:
        return node
    made = copy.copy(node)
    for name, value in ast.iter_fields(node):
        new = (
            [changed.get(v, v) for v in value] if type(value) is list else changed.get(value, value)
        )
        setattr(made, name, new)
    if is_named:
        made.func = located(_call(cell, made.func), made.func)
    return made


def _names_in(code: CodeType) -> set[str]:
    own = {*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars}
    return own.union(*(_names_in(item) for item in code.co_consts if isinstance(item, CodeType)))


def _call(function: str | ast.expr, *args: ast.expr) -> ast.Call:
    return ast.Call(load(function) if isinstance(function, str) else function, list(args), [])


def _variables() -> ast.Call:
    return _call(".take", _call(".locals"))


def _take(frame: dict[str, Any]) -> dict[str, Any]:
    """Before 3.13 the frame keeps what `locals` gives, and with it every object in there."""
    taken = {name: value for name, value in frame.items() if name not in (".variables", ".holes")}
    frame.clear()
    return taken


def _item(owner: ast.expr, key: int | str) -> ast.Subscript:
    return ast.Subscript(owner, ast.Constant(key), ast.Load())


def _restore(
    names: Iterable[str], source: ast.expr, at: ast.stmt, *, unset: bool = False
) -> list[ast.stmt]:
    """Set the variables that a dict has and, if asked, unset the others."""
    body: list[ast.stmt] = []
    for name in sorted(names):
        present = ast.Compare(ast.Constant(name), [ast.In()], [source])
        absent: list[ast.stmt] = [assign(name, _NONE, at), ast.Delete([ast.Name(name, ast.Del())])]
        restore = ast.If(present, [assign(name, _item(source, name), at)], absent if unset else [])
        body.append(located(restore, at))
    return body


def _shared(loop: ast.For, node: ast.expr) -> ast.expr:
    match node:
        case ast.Call(function, args, keywords) if called_name(
            node
        ) in _LISTED and not may_stop_early(loop):
            return located(ast.Call(load(".listed"), [function, *args], keywords), node)
        case ast.Call(function, args, keywords) if called_name(node) in _FOLLOWED:
            return located(ast.Call(load(".followed"), [function, *args], keywords), node)
        case ast.Starred(value):
            return located(ast.Starred(_call(".map", load(".shared"), value), ast.Load()), node)
    return located(_call(".shared", node), node)


class _Writer:
    def __init__(
        self, syntax: Syntax, holes: Sequence[ast.AST], gates: Mapping[Position, CellType]
    ) -> None:
        self._syntax = syntax
        self._holes = {node: number for number, node in enumerate(holes)}
        self._gates = gates
        self._numbers: dict[Position, int] = {}
        self._hosting = False  # writing an island's loop where it stands, inside its block
        helpers = {".start": iter, ".locals": locals, ".take": _take, ".map": map, ".Jump": Jump}
        helpers |= {".shared": iterators.shared, ".followed": iterators.followed}
        helpers[".listed"] = iterators.listed
        self.cells = {name: CellType(helper) for name, helper in helpers.items()}

    def redirected(self, body: list[ast.stmt], cell: str, names: Collection[str]) -> list[ast.stmt]:
        """The statements, with what they call by some names first going through a cell."""
        if _names_in(self._syntax.code).isdisjoint(names):
            return body
        made = [_redirect(statement, cell, names) for statement in body]
        if made != body:
            self.cells[cell] = CellType(lambda callee: callee)
        return made

    def _cell(self, kind: str, position: Position, cell: CellType) -> ast.Name:
        name = f".{kind}{self._numbers.setdefault(position, len(self._numbers))}"
        self.cells[name] = cell
        return load(name)

    def _jump(self, position: Position) -> ast.expr:
        at = self._cell("at", position, CellType(position))
        return _call(".Jump", at, _variables())

    def _is_open(self, position: Position) -> ast.expr:
        gate = self._cell("gate", position, self._gates[position])
        return ast.BoolOp(ast.And(), [gate, load(".detour")]) if self._hosting else gate

    def _gate(self, position: Position) -> list[ast.stmt]:
        at = position.statement
        if position not in self._gates or (self._hosting and not position.head):
            return []
        stop: list[ast.stmt] = [ast.Return(self._jump(position))]
        if self._hosting:
            stop = [assign(".jump", self._jump(position), at), ast.Break()]
        return [located(ast.If(self._is_open(position), stop, []), at)]

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        body = []
        for statement in statements:
            body += self._gate(self._syntax.starts[statement]) + self._statement(statement)
            if self._hosting and isinstance(statement, Loop):
                body.append(located(ast.If(load(".jump"), [ast.Break()], []), statement))
        return body

    def _statement(
        self, node: ast.stmt, fill: Callable[[Any], Any] = lambda n: n
    ) -> list[ast.stmt]:
        match node:
            case ast.If(test, body, orelse):
                made = ast.If(fill(test), self.block(body), self.block(orelse))
                return [ast.copy_location(made, node)]
            case ast.For():
                start = _call(".start", marking_shared(fill(node.iter), partial(_shared, node)))
                first = assign(iterator_name(node), start, node.iter)
                return [first, self._loop(node), *self._release(node)]
            case ast.While():
                return [self._loop(node)]
            case ast.Continue():
                enclosing = reversed(self._syntax.starts[node].path())
                loop = next(p.statement for p in enclosing if isinstance(p.statement, Loop))
                return [*self._gate(self._syntax.heads[loop]), node]
            case blocks.IslandEnd():
                return [located(ast.Return(self._jump(self._syntax.starts[node])), node)]
            case ast.With() | ast.Try() if blocks.open_blocks(node):
                return [self._reentered(node, self.block(node.body))]
        return self._around_islands(node) if blocks.is_closed(node) else [fill(node)]

    def _loop(self, node: Loop) -> ast.stmt:
        body = self.block(node.body) + self._gate(self._syntax.heads[node])
        if isinstance(node, ast.While):
            return ast.copy_location(ast.While(node.test, body, []), node)
        iterator = located(load(iterator_name(node)), node.iter)
        return ast.copy_location(ast.For(node.target, iterator, body, []), node)

    def _release(self, node: ast.stmt) -> list[ast.stmt]:
        """Drop a loop's iterator, which closes a generator that the loop has broken out of."""
        return [assign(iterator_name(node), _NONE, node)] if isinstance(node, ast.For) else []

    def _reentered(self, node: ast.With | ast.Try, body: list[ast.stmt]) -> ast.stmt:
        made = copy.copy(node)
        made.body = body
        if isinstance(made, ast.Try):
            made.orelse = self.block(made.orelse)
        return made

    def _around_islands(self, node: Any) -> list[Any]:
        if isinstance(node, Loop):
            return self._island(node) if self._syntax.heads[node] in self._gates else [node]
        made = copy.copy(node)
        for name, block in blocks.parts(node):
            setattr(made, name, [new for child in block for new in self._around_islands(child)])
        return [made]

    def _island(self, loop: Loop) -> list[ast.stmt]:
        start, hosting, self._hosting = self._syntax.starts[loop], self._hosting, True
        body = self._statement(loop)
        if start in self._gates:
            body = [ast.If(self._is_open(start), [assign(".jump", self._jump(start), loop)], body)]
        self._hosting = hosting
        reset = assign(".jump", _NONE, loop)
        last = ast.Attribute(load(".jump"), "variables", ast.Load())
        returned = ast.Compare(load(".result"), [ast.IsNot()], [load(".jump")])
        detour: list[ast.stmt] = [
            assign(".result", _call(".detour", load(".jump")), loop),
            ast.If(returned, [ast.Return(load(".result"))], []),
        ]
        restore = _restore(self._syntax.live(start.after), last, loop, unset=True)
        finish = ast.Try(detour, [], [], [*restore, reset, assign(".result", _NONE, loop)])
        return [located(new, loop) for new in (reset, *body, ast.If(load(".jump"), [finish], []))]

    def rest(self, path: Sequence[Position]) -> list[ast.stmt]:
        """From the last position of a path to the end of the first one's block."""
        position, node = path[0], path[0].statement
        if isinstance(node, Loop) and position.head:
            first = [self._loop(node), *self._release(node)]
        elif len(path) == 1:
            first = self._interrupted(node)
        elif isinstance(node, Loop):
            once = ast.For(ast.Name(".once", ast.Store()), ast.Constant("."), [], [])
            first = [located(once, node), *self._release(node)]
            once.body = self.rest(path[1:]) + self._gate(self._syntax.heads[node])
            once.orelse = [self._loop(node)]
        elif isinstance(node, ast.With | ast.Try) and path[1].block is node.body:
            first = [self._reentered(node, self.rest(path[1:]))]
        else:
            first = self.rest(path[1:])
        return first + self.block(position.block[position.index + 1 :])

    def _interrupted(self, node: ast.stmt) -> list[ast.stmt]:
        if node in self._holes:  # It is a store, which a setter of the user's has begun.
            return [located(ast.Expr(self._fill(node)), node)]
        if isinstance(node, ast.AugAssign) and node.op in self._holes:  # Only the store is left.
            value = self._hole(node.op)
            return [located(ast.Assign([self._fill_within(node.target)], value), node)]
        if isinstance(node, ast.AugAssign) and node.target in self._holes:
            # The target has been read already.
            name = ast.Name(".target", ast.Store())
            return [
                assign(name.id, self._fill(node.target), node),
                located(ast.AugAssign(name, node.op, self._fill(node.value)), node),
                located(ast.Assign([self._fill_within(node.target)], load(name.id)), node),
            ]
        return self._statement(node, self._fill if self._holes else lambda n: n)

    def _fill(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._fill(item) for item in node]
        if not isinstance(node, ast.AST):
            return node
        if node not in self._holes or isinstance(node, ast.operator):
            return self._fill_within(node)
        value = self._hole(node)
        if isinstance(node, ast.FormattedValue):
            return located(ast.FormattedValue(value, -1, None), node)
        return located(value, node)

    def _hole(self, node: ast.AST) -> ast.expr:
        number = self._holes[node]
        value = _call(_item(load(".holes"), number))
        last = number == len(self._holes) - 1
        return _call(_item(load(".holes"), number + 1), value) if last else value

    def _fill_within(self, node: Any) -> Any:
        filled = copy.copy(node)
        for name, child in ast.iter_fields(node):
            setattr(filled, name, self._fill(child))
        return filled

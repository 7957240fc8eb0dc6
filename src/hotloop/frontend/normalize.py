"""Rewrites a function's AST into a smaller language that means the same.

Afterwards a statement has at most one effect of its own, which comes last; no loop has an `else`;
every `while` is `while True`; `super()` names its arguments; and `global` and `nonlocal` are gone,
as is a `match` on plain values. So execution can resume at any statement.
The names made here start with a dot, which no name of the user's can.
"""

from __future__ import annotations

import ast
import itertools
from collections import Counter

from hotloop.frontend import generators, patterns
from hotloop.frontend.trees import located, walk_scope


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr, at: ast.AST) -> ast.Assign:
    return located(ast.Assign([ast.Name(name, ast.Store())], value), at)


def normalize(definition: ast.FunctionDef | ast.Lambda, has_class_cell: bool) -> list[ast.stmt]:
    """The function's body, which ends in a `return`."""
    parameters = definition.args.posonlyargs + definition.args.args
    if has_class_cell and parameters:
        for node in walk_scope(definition):
            match node:
                case ast.Call(func=ast.Name(id="super"), args=[]):
                    node.args = [located(load(n), node) for n in ("__class__", parameters[0].arg)]
    if isinstance(definition, ast.Lambda):
        return [located(ast.Return(definition.body), definition.body)]
    body = _Normalizer(generators.mentions(definition)).block(definition.body)
    if not isinstance(body[-1], ast.Return):
        body.append(located(ast.Return(None), body[-1]))
    return body


def _is_names(target: ast.expr) -> bool:
    if isinstance(target, ast.Tuple | ast.List):
        return all(isinstance(_unstarred(item), ast.Name) for item in target.elts)
    return isinstance(target, ast.Name)


def _unstarred(target: ast.expr) -> ast.expr:
    return target.value if isinstance(target, ast.Starred) else target


class _Normalizer:
    def __init__(self, mentions: Counter[str]) -> None:
        self._mentions = mentions
        self._numbers = itertools.count()
        self._flags: list[str | None] = []  # per open loop, what a `break` clears

    def _name(self) -> str:
        return f".t{next(self._numbers)}"

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        pairs = itertools.pairwise(body)
        gone = [first for first, then in pairs if generators.moved(first, then, self._mentions)]
        body = [statement for statement in body if statement not in gone]
        return [new for statement in body for new in self._statement(statement)]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.AnnAssign(value=None, target=ast.Name()) | ast.Expr(value=ast.Constant()):
                return [located(ast.Pass(), node)]
            case ast.Global() | ast.Nonlocal():
                return [located(ast.Pass(), node)]
            case ast.AnnAssign(value=ast.expr() as value):
                return self._store(node.target, value, node)
            case ast.Assign(targets=[target]):
                return self._store(target, node.value, node)
            case ast.Assign():
                name = self._name()
                stores = [s for t in node.targets for s in self._store(t, load(name), node)]
                return [assign(name, node.value, node), *stores]
            case ast.For():
                return self._loop(generators.as_loops(node, self._name))
            case ast.While():
                return self._loop(node)
            case ast.Break() if flag := self._flags[-1]:
                return [assign(flag, ast.Constant(False), node), node]
            case ast.Match() if branches := patterns.as_branches(node, self._name):
                return self.block(branches)
            case ast.If() | ast.With() | ast.Try() | ast.TryStar() | ast.Match():
                parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
                for part, name in itertools.product(parts, ("body", "orelse", "finalbody")):
                    if hasattr(part, name):
                        setattr(part, name, self.block(getattr(part, name)))
        return [node]

    def _store(self, target: ast.expr, value: ast.expr, at: ast.stmt) -> list[ast.stmt]:
        if _is_names(target) or not isinstance(target, ast.Tuple | ast.List):
            return [located(ast.Assign([target], value), at)]
        names: list[ast.expr] = []
        stores: list[ast.stmt] = []
        for item in target.elts:
            name = ast.Name(self._name(), ast.Store())
            names.append(ast.Starred(name, ast.Store()) if isinstance(item, ast.Starred) else name)
            stores += self._store(_unstarred(item), load(name.id), at)
        return [located(ast.Assign([ast.Tuple(names, ast.Store())], value), at), *stores]

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        flag = self._name() if node.orelse else None
        self._flags.append(flag)
        node.body = self.block(node.body)
        self._flags.pop()
        if isinstance(node, ast.While):
            if not (isinstance(node.test, ast.Constant) and node.test.value):
                leave = ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], [])
                node.body.insert(0, located(leave, node.test))
            node.test = located(ast.Constant(True), node.test)
        elif not _is_names(node.target):
            name = self._name()
            node.body[:0] = self._store(node.target, load(name), node)
            node.target = located(ast.Name(name, ast.Store()), node.target)
        if flag is None:
            return [node]
        otherwise, node.orelse = self.block(node.orelse), []
        after = located(ast.If(load(flag), otherwise, []), node)
        return [assign(flag, ast.Constant(True), node), node, after]

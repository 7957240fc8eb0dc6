"""Walks over syntax trees. These run before a function's first call, so they are kept quick."""

from __future__ import annotations

import ast
from typing import TypeVar

T = TypeVar("T", bound=ast.AST)
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_MARKS = (ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop)
_PARTS = frozenset(
    kind
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST) and not issubclass(kind, _MARKS)
)


def children(node: ast.AST) -> list[ast.AST]:
    """Like `ast.iter_child_nodes`, but without operators and contexts."""
    found = []
    for name in node._fields:
        value = getattr(node, name, None)
        if type(value) in _PARTS:
            found.append(value)
        elif type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
    return found  # type: ignore[return-value]


def walk(node: ast.AST) -> list[ast.AST]:
    """A node and all that is below it, breadth first."""
    found = [node]
    for current in found:
        found += children(current)
    return found


def walk_scope(node: ast.AST) -> list[ast.AST]:
    """Likewise, but not into the bodies of nested functions and classes."""
    found, pending = [], [node]
    while pending:
        found.append(current := pending.pop())
        if current is node or not isinstance(current, SCOPES):
            pending += children(current)
    return found


def located(node: T, at: ast.AST) -> T:
    """Give a new node, and its new children, the place of an old one.

    A child that has a place is taken to be old, and nothing below it is looked at.
    """
    for child in children(node):
        if not hasattr(child, "lineno"):
            located(child, at)
    return ast.copy_location(node, at)

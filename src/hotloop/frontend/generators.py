"""Rewrites generator expressions that are not written where they are used. A part of `normalize`.

One that is named only to be used by the next statement moves there. One that a `for` statement runs
over becomes that statement's own loops, which take its items just as lazily.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable

from hotloop.frontend.trees import walk

_SCOPES = (ast.Lambda, ast.comprehension, ast.NamedExpr)


def mentions(definition: ast.AST) -> Counter[str]:
    """How often each name occurs. One that is not a local counts as occurring often."""
    nodes = walk(definition)
    declared = [node.names for node in nodes if isinstance(node, ast.Global | ast.Nonlocal)]
    used = [node.id for node in nodes if isinstance(node, ast.Name)]
    return Counter(used + [name for names in declared for name in names] * 3)


def moved(statement: ast.stmt, following: ast.stmt, counts: Counter[str]) -> bool:
    """Move a named generator into the next statement, if nothing can happen on the way there."""
    match statement:
        case ast.Assign([ast.Name(name)], ast.GeneratorExp() as value) if counts[name] == 2:
            pass
        case _:
            return False
    if isinstance(following, ast.For) and getattr(following.iter, "id", None) == name:
        following.iter = value
        return True
    root = following.value if isinstance(following, ast.Assign | ast.Return | ast.Expr) else None
    while isinstance(root, ast.BinOp | ast.Call):  # Down to what is evaluated first.
        if isinstance(root, ast.BinOp):
            root = root.left
        elif not root.args or any(isinstance(node, ast.Call) for node in ast.walk(root.func)):
            return False
        elif getattr(root.args[0], "id", None) == name:
            root.args[0] = value
            return True
        else:
            root = root.args[0]
    return False


def as_loops(loop: ast.For, fresh: Callable[[], str]) -> ast.For:
    """The loop, with the generator expression that it runs over written out; else unchanged."""
    source = loop.iter
    if not isinstance(source, ast.GeneratorExp):
        return loop
    first, *others = source.generators
    parts: list[ast.AST] = [source.elt, first.target, *first.ifs]
    parts += [part for clause in others for part in (clause.iter, clause.target, *clause.ifs)]
    inside = [node for part in parts for node in ast.walk(part)]
    leaves = loop.orelse or any(isinstance(node, ast.Break) for node in ast.walk(loop))
    if any(isinstance(node, _SCOPES) for node in inside) or (others and leaves):
        return loop
    names = [node for node in inside if isinstance(node, ast.Name)]
    own = {node.id: fresh() for node in names if isinstance(node.ctx, ast.Store)}
    for node in names:
        node.id = own.get(node.id, node.id)
    body: list[ast.stmt] = [ast.copy_location(ast.Assign([loop.target], source.elt), source.elt)]
    body += loop.body
    for clause in reversed(source.generators):
        for test in reversed(clause.ifs):
            body = [ast.copy_location(ast.If(test, body, []), test)]
        made = ast.copy_location(ast.For(clause.target, clause.iter, body, []), clause.target)
        body = [made]
    made.orelse = loop.orelse
    return ast.copy_location(made, loop)

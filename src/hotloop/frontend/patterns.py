"""Rewrites a `match` on options as `if` statements. A part of `normalize`."""

from __future__ import annotations

import ast
from collections.abc import Callable

from hotloop.frontend.trees import located


def as_branches(node: ast.Match, fresh: Callable[[], str]) -> list[ast.stmt] | None:
    """None unless each pattern is made of values, or takes anything."""
    subject, rest = fresh(), list[ast.stmt]()
    for case in reversed(node.cases):
        pattern, body = case.pattern, case.body
        guards = [case.guard] if case.guard else []
        if isinstance(pattern, ast.MatchAs) and pattern.pattern is None:
            rest = [located(ast.If(guards[0], body, rest), pattern)] if guards else body
            if pattern.name:  # It stays bound even if the guard fails.
                rest = [_assigned(pattern.name, ast.Name(subject, ast.Load()), pattern), *rest]
        elif test := _test(pattern, subject):
            test = ast.BoolOp(ast.And(), [test, *guards]) if guards else test
            rest = [located(ast.If(test, body, rest), pattern)]
        else:
            return None
    return [_assigned(subject, node.subject, node), *rest]


def _assigned(name: str, value: ast.expr, at: ast.AST) -> ast.stmt:
    return located(ast.Assign([ast.Name(name, ast.Store())], value), at)


def _test(pattern: ast.pattern, subject: str) -> ast.expr | None:
    match pattern:
        case ast.MatchValue(value):
            return ast.Compare(ast.Name(subject, ast.Load()), [ast.Eq()], [value])
        case ast.MatchSingleton(constant):
            return ast.Compare(ast.Name(subject, ast.Load()), [ast.Is()], [ast.Constant(constant)])
        case ast.MatchOr(options):
            tests = [test for option in options if (test := _test(option, subject))]
            return ast.BoolOp(ast.Or(), tests) if len(tests) == len(options) else None
    return None

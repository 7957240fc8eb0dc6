"""Traces statements.

`break`, `continue` and `return` set the hidden variable FLOW, which joins like any other. What
follows them runs under a test of it, so the graph stays a tree of `if` and `loop` nodes.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from hotloop.frontend import assignments, blocks, importing, loops, variables
from hotloop.frontend.coerce import truth
from hotloop.frontend.control import Body, branch
from hotloop.frontend.errors import TooLargeError, UnsupportedError, WillRaiseError
from hotloop.frontend.expressions import define, evaluate
from hotloop.frontend.flow import FLOW, RESULT, Flow, leave_with, set_flow, while_normal
from hotloop.frontend.names import iterator_name, stored_names
from hotloop.frontend.syntax import Loop, Position
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    DEAD,
    NONE,
    Static,
    Symbolic,
    is_static,
)
from hotloop.ir.direct import is_direct
from hotloop.ir.graph import Block, Location

MOST_VALUES = 60_000
MOST_STATEMENTS = 5_000
_WORTH_KEEPING = ("write", "scatter", "call", "loop", "draw", "draw_into")
_JUMPS = (ast.Return, ast.Break, ast.Continue, ast.Raise)


def run_function(t: Tracer) -> Symbolic:
    """Trace the innermost frame from its position to its end."""
    frame = t.frame
    frame.variables |= {FLOW: Flow.NORMAL.scalar, RESULT: DEAD}
    _run_from(t, frame.position.path())
    return frame.variables[RESULT]


def _run_from(t: Tracer, path: Sequence[Position]) -> None:
    position = path[0]
    if isinstance(position.statement, Loop) and (position.head or len(path) > 1):
        loops.finish(t, position.statement, (lambda: _run_from(t, path[1:])) if path[1:] else None)
    elif len(path) > 1:
        if isinstance(position.statement, ast.With):
            _require_errstate(t, position.statement)
        _run_from(t, path[1:])
        if isinstance(position.statement, ast.Try) and path[1].block is position.statement.body:
            run_block(t, position.statement.orelse)
    else:
        run_block(t, position.block[position.index :])
        return
    run_block(t, position.block[position.index + 1 :])


def run_block(t: Tracer, block: Sequence[ast.stmt]) -> None:
    for k, node in enumerate(block):
        position, flow = t.frame.syntax.starts[node], Flow.of(t)
        if flow is None:
            while_normal(t, partial(_side, t, block[k:]))
        if flow is not Flow.NORMAL:
            return
        if isinstance(node, ast.If) and block[k + 1 :] and _one_side_jumps(t, node):
            # What follows belongs to the one side that reaches it, and so knows the condition.
            at(t, position, partial(_if, t, node, block[k + 1 :]))
            return
        at(t, position, partial(_statement, t, node))


def _jumps(block: Sequence[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], _JUMPS)


def _leaves_graph(t: Tracer, block: Sequence[ast.stmt]) -> bool:
    ends = (ast.Raise, ast.Return) if t.frame.returns_directly else ast.Raise
    return bool(block) and isinstance(block[-1], ends)


def _one_side_jumps(t: Tracer, node: ast.If) -> bool:
    """A side that leaves the graph does not count: `branch` carries on with the other anyway."""
    jumping = [side for side in (node.body, node.orelse) if _jumps(side)]
    return len(jumping) == 1 and not _leaves_graph(t, jumping[0])


def at(t: Tracer, position: Position, trace: Callable[[], object]) -> None:
    """Trace what stands at a position. If that cannot be done, exit so that Python runs it."""
    frame = t.frame
    frame.position, frame.done = position, []
    t.builder.location = Location(frame.syntax.code.co_filename, position.line)
    t.statements += 1
    if t.builder.next_id > MOST_VALUES or t.statements > MOST_STATEMENTS:
        raise TooLargeError(
            "it is too large once its helpers are inlined and its loops unrolled: "
            f"over {MOST_STATEMENTS:,} statements or {MOST_VALUES:,} values"
        )
    t.settle()
    location, before = t.builder.location, dict(frame.variables)
    nodes = t.builder.scopes[-1].block.nodes
    mark, changes = len(nodes), t.changes
    try:
        if not isinstance(position.statement, blocks.IslandEnd):
            t.note("compiled")
        trace()
    except UnsupportedError as error:
        error.location = error.location or location
        if t.sealed:
            raise
        frame.position, frame.done = position, []
        kept = (node for node in Block((), nodes[mark:]).walk() if not is_direct(node))
        worked = any(node.op in _WORTH_KEEPING for node in kept)
        if t.stale or worked or t.changes > changes:
            t.leave(error)
        frame.variables = t.complete(before)
        t.leave(error, t.capture())


def _side(t: Tracer, block: Sequence[ast.stmt], after: Position | None = None) -> None:
    run_block(t, block)
    if Flow.of(t) is Flow.NORMAL:
        variables.keep_live(t, t.frame.syntax.starts[block[-1]].after if block else after)


def _if(t: Tracer, node: ast.If, rest: Sequence[ast.stmt] = ()) -> None:
    after = t.frame.syntax.starts[node].after
    then, otherwise = (
        partial(_side, t, side if _jumps(side) else [*side, *rest], after)
        for side in (node.body, node.orelse)
    )
    match node.test:
        case ast.BoolOp(ast.And(), tests) if not node.orelse and not _jumps(node.body):
            _conjunction(t, tests, then, otherwise)
        case test if _leaves_graph(t, node.orelse):
            # `branch` traces its first side twice if only the second leaves.
            branch(t, t.builder.negate(truth(t, evaluate(t, test))), otherwise, then)
        case test:
            branch(t, truth(t, evaluate(t, test)), then, otherwise)


def _conjunction(t: Tracer, tests: Sequence[ast.expr], then: Body, otherwise: Body) -> None:
    """Nested branches let the body know every part of the condition."""
    inner = partial(_conjunction, t, tests[1:], then, otherwise) if tests[1:] else then
    branch(t, truth(t, evaluate(t, tests[0])), inner, otherwise)


def _statement(t: Tracer, node: ast.stmt) -> None:
    match node:
        case ast.Assign([target], value):
            assignments.assign(t, target, value)
        case ast.AugAssign():
            assignments.augment(t, node)
        case ast.Expr(value):
            evaluate(t, value)
        case ast.If():
            _if(t, node)
        case ast.For() | ast.While():
            loops.run(t, node)
        case ast.Return(value):
            leave_with(t, evaluate(t, value) if value else NONE)
        case ast.Break() | ast.Continue():
            _jump(t, again=isinstance(node, ast.Continue))
        case ast.Raise():
            raise WillRaiseError("it raises")
        case ast.Assert(test):
            if __debug__:
                t.check(truth(t, evaluate(t, test)))
        case ast.FunctionDef(name):
            variables.store(t, name, define(t, node))
        case ast.Delete(targets) if all(isinstance(target, ast.Name) for target in targets):
            _delete(t, stored_names(targets))
        case ast.Delete([ast.Subscript() as target]):
            assignments.delete_item(t, target)
        case ast.Import() | ast.ImportFrom():
            importing.run(t, node)
        case ast.With(_, body) if blocks.open_blocks(node):
            _require_errstate(t, node)
            run_block(t, body)
        case ast.Try(body, _, orelse) if blocks.open_blocks(node):
            run_block(t, body + orelse)
        case blocks.IslandEnd():
            t.hand_back(t.frame.position)
        case ast.Pass():
            pass
        case _:
            raise UnsupportedError(_why_not(node))


def _release(t: Tracer, value: Symbolic | None, until: Position) -> None:
    """Python has to drop an object of the user's, because that may close a file or a generator."""
    if isinstance(value, Static) and not value.pinned and not t.sealed:
        t.hand_back(until)


def _jump(t: Tracer, *, again: bool) -> None:
    loop = next(p for p in t.frame.position.path()[::-1] if isinstance(p.statement, Loop))
    if not again:
        _release(t, t.frame.variables.get(iterator_name(loop.statement)), loop)
    variables.keep_live(t, t.frame.syntax.heads[loop.statement] if again else loop.after)
    set_flow(t, Flow.CONTINUE if again else Flow.BREAK)


def _delete(t: Tracer, names: Sequence[str]) -> None:
    for value in [variables.load(t, name) for name in names]:
        if t.frame.returns_directly:  # A helper's variables have other owners.
            _release(t, value, t.frame.position)
    for name in names:
        variables.delete(t, name)


def _why_not(node: ast.stmt) -> str:
    words = {ast.ClassDef: "class", ast.Delete: "del", ast.TryStar: "try"}
    word = words.get(type(node), type(node).__name__.lower())
    inside = blocks.is_closed(node) and any(blocks.islands(node))
    return f"this `{word}` statement is not compiled" + ", though its loops may be" * inside


def _require_errstate(t: Tracer, node: ast.With) -> None:
    call = node.items[0].context_expr
    assert isinstance(call, ast.Call)
    with t.seal():
        if not is_static(evaluate(t, call.func), np.errstate):
            raise UnsupportedError(_why_not(node))

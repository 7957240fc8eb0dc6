"""Traces `for` and `while`: as a loop node or, where that is better or the only way, unrolled."""

from __future__ import annotations

import ast
from collections.abc import Callable

from hotloop.frontend import blocks, control, iterables, lists, statements, variables
from hotloop.frontend.errors import UnsupportedError
from hotloop.frontend.expressions import evaluate
from hotloop.frontend.flow import (
    FLOW,
    RESULT,
    Flow,
    absorb,
    flow_below,
    set_flow,
    while_normal,
)
from hotloop.frontend.kinds import are_alike
from hotloop.frontend.names import Loop, iterator_name, loaded_names, stored_names
from hotloop.frontend.returning import return_from_graph
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.trees import walk_scope
from hotloop.frontend.values import DEAD, NONE, Array, Cursor, Items, Keywords, Static, Symbolic
from hotloop.ir import sizes
from hotloop.ir.graph import Operand
from hotloop.ir.rewrite import UNBOUNDED
from hotloop.ir.sizes import Expr

_SHORT = 8  # trips of an innermost loop of constant length that are worth unrolling
_OFFSETS = 9  # the same, in all, of nested loops whose variables shift slices


def run(t: Tracer, node: Loop) -> None:
    if isinstance(node, ast.While):
        _trips(t, node, None)
    else:
        value = evaluate(t, node.iter, consumed=True)
        t.node = node.iter
        control.each_type(t, lambda typed: _trips(t, node, iterables.iterable(t, typed)), value)


def finish(t: Tracer, node: Loop, this_trip: Callable[[], None] | None) -> None:
    """Trace what is left of a loop that Python has begun: `this_trip`, and then the others."""
    left = t.frame.variables.get(iterator_name(node), DEAD)
    if this_trip:
        this_trip()
        absorb(t, Flow.CONTINUE, _furthest_jump(t, node))

    def others() -> None:
        if isinstance(node, ast.For) and not isinstance(left, Cursor):
            raise UnsupportedError("a loop over this kind of iterator is not compiled")
        _trips(t, node, iterables.iterable(t, left.source) if isinstance(left, Cursor) else None)

    def from_head() -> None:
        t.frame.variables[iterator_name(node)] = left
        statements.at(t, t.frame.syntax.heads[node], others)

    while_normal(t, from_head)
    absorb(t, Flow.BREAK, _furthest_jump(t, node))


def _breaks(block: list[ast.stmt]) -> bool:
    return any(
        isinstance(node, ast.Break) or any(map(_breaks, blocks.open_blocks(node))) for node in block
    )


def _furthest_jump(t: Tracer, node: Loop) -> Flow:
    if not t.frame.returns_directly and any(isinstance(n, ast.Return) for n in walk_scope(node)):
        return Flow.RETURN
    return Flow.BREAK if _breaks(node.body) else Flow.CONTINUE


def _trips(t: Tracer, node: Loop, source: Symbolic | None) -> None:
    count = sizes.integer(UNBOUNDED) if source is None else iterables.most_trips(t, source)
    t.frame.done = []
    if source is not None and _should_unroll(t, node, source, count):
        _unrolled(t, node, source)
    else:
        _rolled(t, node, source, count)
    t.frame.variables[iterator_name(node)] = DEAD


def _should_unroll(t: Tracer, node: Loop, source: Symbolic, count: Expr) -> bool:
    if iterables.holds_objects(source):
        return True
    inner = [n for statement in node.body for n in walk_scope(statement)]
    simple = not any(isinstance(n, Loop | ast.Call) for n in inner)
    if count.constant is not None and count.constant <= (_SHORT if simple else 1):
        return True
    if count.constant is not None and _shifts_slices(node, inner, count.constant):
        return True
    trips = t.assumptions.example(count)
    if trips is None or trips > iterables.LONGEST_UNROLLED:
        return False
    # In unrolled code a list can grow without being real.
    appends = (n.value for n in inner if isinstance(n, ast.Attribute) and n.attr == "append")
    if any(_peek(t, owner) in t.owned for owner in appends if isinstance(_peek(t, owner), Items)):
        fixed = t.facts.resolve(count).constant is not None
        return (bool(t.sealed) and not t.has_heap) or (fixed and trips <= _SHORT)
    if isinstance(source, Array):
        return False
    # Indexing a short list or dict by the loop's variable needs that variable to be a constant.
    names = set(stored_names([node.target]) if isinstance(node, ast.For) else [])
    for n in inner:
        if isinstance(n, ast.Assign) and not names.isdisjoint(loaded_names(n.value)):
            names.update(stored_names(n.targets) if _makes_text(n.value) else ())
    return any(
        isinstance(n, ast.Subscript)
        and not names.isdisjoint(loaded_names(n.slice))
        and _wants_constants(t, _peek(t, n.value), trips)
        for n in inner
    )


def _makes_text(node: ast.expr) -> bool:
    return any(isinstance(n, ast.Constant) and type(n.value) is str for n in ast.walk(node))


def _shifts_slices(node: Loop, inner: list[ast.AST], trips: int) -> bool:
    """Whether a loop only goes through a stencil's offsets, which fusion needs as constants."""
    for loop in (n for n in inner if isinstance(n, Loop)):
        match loop:
            case ast.For(iter=ast.Call(ast.Name("range"), [ast.Constant(int(stop))])):
                trips *= max(stop, 1)
            case _:
                return False
    names = stored_names([node.target]) if isinstance(node, ast.For) else []
    bounds = (part for n in inner if isinstance(n, ast.Slice) for part in ast.walk(n))
    shifts = any(isinstance(part, ast.Name) and part.id in names for part in bounds)
    return shifts and trips <= _OFFSETS


def _peek(t: Tracer, node: ast.expr) -> object:
    """What a name, or an attribute of one, seems to hold. Only a guess, so nothing is guarded."""
    if isinstance(node, ast.Attribute):
        return getattr(_peek(t, node.value), "__dict__", {}).get(node.attr)
    if isinstance(node, ast.Name) and node.id not in t.frame.syntax.locals:
        table = t.frame.home.value.__globals__.get(node.id)
        return (
            Items(list, ()) if type(table) is list and len(table) <= lists.LONGEST_TABLE else None
        )
    value = t.frame.variables.get(node.id) if isinstance(node, ast.Name) else None
    return value.value if isinstance(value, Static) else value


def _wants_constants(t: Tracer, held: object, trips: int) -> bool:
    if isinstance(held, dict | Keywords):
        return trips <= 2 * _SHORT
    if isinstance(held, list | tuple | Items):
        mixed = isinstance(held, list | tuple) and not are_alike(held)
        longest = lists.LONGEST_TABLE if isinstance(held, Items) else _SHORT
        return trips <= longest or mixed or isinstance(held, tuple) or not t.has_heap
    return False


def _trip(t: Tracer, node: Loop, source: Symbolic | None, index: Expr, *, renew: bool) -> None:
    def begin() -> None:
        if renew:
            t.renew()
        if isinstance(node, ast.For) and source is not None:
            t.node = node.iter
            variables.unpack(t, node.target, iterables.item_at(t, source, index))
            t.frame.variables[iterator_name(node)] = Cursor(source, index + 1)

    head = t.frame.syntax.heads[node]
    if source is not None:
        t.frame.variables[iterator_name(node)] = Cursor(source, index)
    statements.at(t, head, begin)
    statements.run_block(t, node.body)
    if Flow.of(t) is Flow.NORMAL:
        variables.keep_live(t, head)
    t.frame.variables[iterator_name(node)] = DEAD


def _unrolled(t: Tracer, node: Loop, source: Symbolic) -> None:
    furthest = _furthest_jump(t, node)
    lists.freeze(t, source)
    for k in range(iterables.fixed_length(t, source)):

        def trip(k: int = k) -> None:
            _trip(t, node, source, sizes.integer(k), renew=False)
            absorb(t, Flow.CONTINUE, furthest)

        t.frame.variables[iterator_name(node)] = DEAD
        while_normal(t, trip)
    absorb(t, Flow.BREAK, furthest)


def _rolled(t: Tracer, node: Loop, source: Symbolic | None, count: Expr) -> None:
    frame, furthest = t.frame, _furthest_jump(t, node)
    head = frame.syntax.heads[node]
    needed = frame.syntax.live(head) | frame.syntax.live(head.after)
    stored = [name for name in stored_names([node]) if name in frame.syntax.locals]
    for name in stored:
        if name not in frame.syntax.live(head):
            frame.variables[name] = DEAD
    carried = sorted(needed.intersection(stored))
    if furthest is Flow.RETURN:
        carried += [FLOW, RESULT]
    augmented = [n.target for n in walk_scope(node) if isinstance(n, ast.AugAssign)]
    in_place = stored_names(augmented)
    steady = [
        name
        for name in carried
        if isinstance(frame.variables.get(name), Array)
        and in_place.count(name) == stored.count(name)
    ]

    def body(trip: Expr) -> Operand:
        set_flow(t, Flow.NORMAL)
        frame.variables[RESULT] = DEAD
        _trip(t, node, source, trip, renew=True)
        if furthest is Flow.CONTINUE:
            set_flow(t, Flow.NORMAL)
        if source is None or not iterables.may_grow(source):
            return flow_below(t, Flow.BREAK)
        more = t.builder.test("less", trip + 1, iterables.length(t, source))
        return t.builder.all([flow_below(t, Flow.BREAK), more])

    control.loop(t, count, carried, steady, body)
    if source is None and not _breaks(node.body):
        if furthest is not Flow.RETURN:
            return_from_graph(t, NONE)  # Never reached: only exits leave the loop.
        set_flow(t, Flow.RETURN)
    else:
        absorb(t, Flow.BREAK, furthest)

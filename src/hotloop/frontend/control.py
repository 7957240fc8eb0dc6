"""Branches and loops on run-time values, as structured nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from hotloop.frontend.errors import PathEnded, UnsupportedError
from hotloop.frontend.forms import Form, Same, identical
from hotloop.frontend.joins import Joiner
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import DEAD, NONE, UNBOUND, Items, Scalar, Symbolic, Union, parts_of
from hotloop.ir import sizes
from hotloop.ir.builder import Scope
from hotloop.ir.graph import Block, Node, Operand, Type, Value
from hotloop.ir.sizes import Expr

Body = Callable[[], "Symbolic | None"]
Variables = dict[str, Symbolic]
_RESULT = ".value"
_MOST_UNIONS = 4  # in the arguments of one call, whose combinations are all traced


@dataclass
class _Side:
    """A nested block, traced."""

    scope: Scope
    variables: Variables | None = None  # None if the block exits
    stale: bool = False

    @property
    def block(self) -> Block:
        return self.scope.block


@contextmanager
def nested(t: Tracer) -> Iterator[_Side]:
    """Trace into a block, and then put the tracer back as it was."""
    frame, depth = t.frame, len(t.frames)
    saved = frame.variables, frame.position, frame.done, t.snapshot, t.stale, t.builder.location
    frame.variables, frame.done = dict(frame.variables), list(frame.done)
    try:
        with t.builder.block():
            side = _Side(t.builder.scopes[-1])
            try:
                yield side
                side.variables = frame.variables
                side.stale = t.stale or t.snapshot is not saved[3]
            except UnsupportedError as error:
                with suppress(PathEnded):
                    t.leave(error)
            except PathEnded:
                pass
    finally:
        del t.frames[depth:]
        frame.variables, frame.position, frame.done, t.snapshot, t.stale, t.builder.location = saved
        t.complete(frame.variables)


@contextmanager
def _reopened(t: Tracer, side: _Side) -> Iterator[None]:
    t.builder.scopes.append(side.scope)
    try:
        yield
    finally:
        t.builder.scopes.pop()


def making(t: Tracer, made: list[Value]) -> Callable[[Type], Value]:
    def make(type_: Type) -> Value:
        made.append(t.builder.value(type_))
        return made[-1]

    return make


def _side(t: Tracer, condition: Operand, truth: bool, body: Body) -> _Side:
    with nested(t) as side:
        t.assumptions.learn(condition, truth)
        value = body()
        t.frame.variables[_RESULT] = NONE if value is None else value
    return side


def branch(t: Tracer, condition: Operand, then: Body, otherwise: Body) -> Symbolic:
    """Trace both sides, and join their values and the frame's variables."""
    truth = t.assumptions.holds(condition)
    if truth is None:
        sides = [_side(t, condition, True, then)]
        if sides[0].variables is not None:
            sides.append(_side(t, condition, False, otherwise))
        if sides[-1].variables is not None:
            return _join(t, condition, sides)
        # One side leaves, so the other needs no block and keeps all that it learns.
        truth = len(sides) == 2
        blocks = [Block(), sides[1].block] if truth else [sides[0].block, Block()]
        t.builder.emit("if", [condition], blocks=blocks)
        t.assumptions.learn(condition, truth)
    value = then() if truth else otherwise()
    return NONE if value is None else value


def _join(t: Tracer, condition: Operand, sides: list[_Side]) -> Symbolic:
    joiner, before = Joiner(t), t.frame.variables
    first, second = (t.complete(side.variables or {}) for side in sides)
    joined: Variables = {}
    forms: dict[str, Form] = {}
    for name in {**first, **second}:
        a, b = first.get(name, UNBOUND), second.get(name, UNBOUND)
        old = before.get(name, UNBOUND)
        if identical(a, b):
            joined[name] = a
        elif all(value is DEAD or identical(value, old) for value in (a, b)):
            joined[name] = old
        else:
            forms[name] = joiner.widen(joiner.form(a), b)
    for side, variables in zip(sides, (first, second), strict=True):
        with _reopened(t, side):
            parts = [joiner.flatten(f, variables.get(name, UNBOUND)) for name, f in forms.items()]
        side.block.yields = tuple(operand for part in parts for operand in part)
        joiner.require_unshared(variables)
    results: list[Value] = []
    joined |= {name: joiner.rebuild(form, making(t, results)) for name, form in forms.items()}
    t.builder.add(Node("if", (condition,), tuple(results), blocks=tuple(s.block for s in sides)))
    t.stale |= any(side.stale for side in sides)
    value = joined.pop(_RESULT)
    t.frame.variables = joined
    return value


def choose(t: Tracer, condition: Operand, a: Symbolic, b: Symbolic) -> Symbolic:
    """One of two values that are both at hand."""
    if isinstance(a, Scalar) and isinstance(b, Scalar) and a.cls is b.cls:
        return Scalar(t.builder.select(condition, a.operand, b.operand), a.python)
    return branch(t, condition, lambda: a, lambda: b)


def split(t: Tracer, union: Union, body: Callable[[Symbolic], Symbolic | None]) -> Symbolic:
    """Trace an operation once for each type that a value may have."""

    def case(k: int) -> Symbolic | None:
        if k == len(union.options) - 1:
            return body(union.options[k])
        chosen = t.assumptions.compare("equal", union.tag, sizes.integer(k))
        return branch(t, chosen, lambda: body(union.options[k]), lambda: case(k + 1))

    result = case(0)
    return NONE if result is None else result


def each_type(t: Tracer, body: Callable[..., Symbolic | None], *values: Symbolic) -> Symbolic:
    """Call `body` on the values, once for each combination of their types."""
    for k, value in enumerate(values):
        if isinstance(value, Union):
            rest = values[:k], values[k + 1 :]
            return split(t, value, lambda option: each_type(t, body, *rest[0], option, *rest[1]))  # noqa: B023
    result = body(*values)
    return NONE if result is None else result


def each_inner_type(t: Tracer, body: Callable[..., Symbolic], *values: Symbolic) -> Symbolic:
    """The same for what only reads its arguments, and for a few items of tuples and lists too."""

    def opened(value: Symbolic) -> list[Symbolic]:
        holds = isinstance(value, tuple | Items)
        return [leaf for part in parts_of(value) for leaf in opened(part)] if holds else [value]

    def closed(model: Symbolic, leaves: Iterator[Symbolic]) -> Symbolic:
        if not isinstance(model, tuple | Items):
            return next(leaves)
        parts = tuple(closed(part, leaves) for part in parts_of(model))
        return parts if isinstance(model, tuple) else Items(model.cls, parts)

    def typed(*leaves: Symbolic) -> Symbolic:
        return body(*parts_of(closed(values, iter(leaves))))

    leaves = opened(values)
    inner, outer = (sum(isinstance(v, Union) for v in group) for group in (leaves, values))
    return (
        each_type(t, typed, *leaves)
        if outer < inner <= _MOST_UNIONS
        else each_type(t, body, *values)
    )


def loop(
    t: Tracer,
    count: Expr,
    carried: Collection[str],
    steady: Collection[str],
    body: Callable[[Expr], Operand],
) -> None:
    """Trace a loop whose body takes the trip's number and says whether to go on.

    The body is traced again until the forms of the carried variables hold still. Those that are
    `steady` start out as not changing at all, as do written attributes, which are always carried.
    """
    joiner, builder, before = Joiner(t), t.builder, t.frame.variables
    initial = {name: before.get(name, UNBOUND) for name in (*carried, *t.written)}
    steady = {*steady, *t.written}
    forms = {n: Same(v) if n in steady else joiner.form(v) for n, v in initial.items()}
    while True:
        known = len(t.written)
        t.epoch += 1
        with nested(t) as side:
            trip = builder.position(count)
            if (typical := t.assumptions.estimate(count)) is not None:
                t.assumptions.typical[builder.next_id - 1] = typical // 2
            t.frame.variables |= {n: joiner.rebuild(f, builder.param) for n, f in forms.items()}
            go_on = body(trip)
        for name in list(t.written)[known:]:
            forms[name] = Same(initial.setdefault(name, before[name]))
        if side.variables is None and len(t.written) == known:
            break
        if side.variables is None:
            continue
        final = {name: side.variables.get(name, UNBOUND) for name in forms}
        wider = {name: joiner.widen(form, final[name]) for name, form in forms.items()}
        if wider == forms and len(t.written) == known:
            with _reopened(t, side):
                parts = [joiner.flatten(form, final[name]) for name, form in forms.items()]
            side.block.yields = (go_on, *(operand for part in parts for operand in part))
            joiner.require_unshared(side.variables)
            break
        forms = wider
    operands = [o for name, form in forms.items() for o in joiner.flatten(form, initial[name])]
    joiner.require_unshared(before)
    results: list[Value] = []
    before |= {name: joiner.rebuild(form, making(t, results)) for name, form in forms.items()}
    builder.add(Node("loop", (count, *operands), tuple(results), blocks=(side.block,)))
    t.stale |= side.stale
    t.epoch += 1
    t.effects += 1

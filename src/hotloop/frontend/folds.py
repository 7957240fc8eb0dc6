"""Functions that consume all of an iterable: `sum`, `min`, `max`, `any`, `all`, `list` and kin.

Each is a fold, traced under a seal as a loop or unrolled. A generator expression or a `map` is a
`Stream`, which feeds the fold item by item, so that no list is made.
"""

from __future__ import annotations

import ast
import functools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hotloop.frontend import (
    conversions,
    heap,
    iterables,
    list_methods,
    lists,
    loading,
    operators,
)
from hotloop.frontend.coerce import FALSE, ONE, TRUE, ZERO, as_dtype, truth
from hotloop.frontend.control import branch, choose, each_type, loop
from hotloop.frontend.errors import UnsupportedError, WillRaiseError
from hotloop.frontend.kinds import SHORT
from hotloop.frontend.table import rule
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    NONE,
    UNBOUND,
    Array,
    Foreign,
    Scalar,
    Stream,
    Symbolic,
    Zipped,
    class_of,
    is_none,
    literal,
    python_bool,
)
from hotloop.ir import builder, sizes
from hotloop.ir.dtypes import FLOAT64
from hotloop.ir.graph import Operand

Step = Callable[[Symbolic, Symbolic], Symbolic]
Visit = Callable[[Symbolic], object]


@dataclass(frozen=True)
class Carry:
    """The variable that a fold keeps its state in, and whether that state wants more items."""

    name: str
    go_on: Callable[[Symbolic], Operand]


def is_short(t: Tracer, source: Symbolic) -> bool:
    """Whether to unroll the making of a list. If so, guards fix its length."""
    example = t.assumptions.example(iterables.length(t, source))
    longest = SHORT if t.has_heap else iterables.LONGEST_UNROLLED
    return iterables.holds_objects(source) or (example is not None and example <= longest)


def each(t: Tracer, items: Symbolic, visit: Visit, carry: Carry, *, unroll: bool = False) -> None:
    if isinstance(items, Stream):
        items.run(visit, carry)
        return
    source = iterables.iterable(t, items)
    count = iterables.length(t, source)

    def wanted() -> Operand:
        return carry.go_on(t.frame.variables[carry.name])

    def trip(index: sizes.Expr) -> None:
        visit(iterables.item_at(t, source, index))

    def body(index: sizes.Expr) -> Operand:
        trip(index)
        return wanted()

    few = count.constant is not None and count.constant <= SHORT
    if unroll or few or iterables.holds_objects(source):
        for k in range(iterables.fixed_length(t, source)):
            branch(t, wanted(), functools.partial(trip, sizes.integer(k)), lambda: None)
    else:
        loop(t, count, [carry.name], (), body)


def fold(
    t: Tracer,
    items: Symbolic,
    step: Step,
    start: Symbolic,
    go_on: Callable[[Symbolic], Operand] = lambda _: builder.TRUE,
    *,
    unroll: bool = False,
) -> Symbolic:
    """`functools.reduce` over the items, in order, for as long as the state says to go on."""
    name, node = f".fold{t.sealed}", t.node

    def visit(item: Symbolic) -> None:
        t.node = node
        state = step(t.frame.variables[name], item)
        t.frame.variables[name] = state

    t.frame.variables[name] = start
    with t.seal(items.site if isinstance(items, Stream) else None):
        each(t, items, visit, Carry(name, go_on), unroll=unroll)
    t.node = node
    return t.frame.variables.pop(name)


def listed(t: Tracer, items: Symbolic, *, real: bool = False) -> Symbolic:
    """`list(items)`."""
    short = False
    if not isinstance(items, Stream):
        items = iterables.iterable(t, items)
        if lists.is_real(items):
            return lists.copied(t, items)
        short = is_short(t, items)
    made = lists.new(t, (), real=real or not (short or isinstance(items, Stream)))
    fold(t, items, lambda _, item: list_methods.append(t, made, item), NONE, unroll=short)
    return made


@rule(tuple)
def _tuple(t: Tracer, items: Symbolic = (), /) -> Symbolic:
    """A tuple is likely to be a shape or an index, so its length is fixed if that can be done."""
    if not isinstance(items, Stream | Foreign):
        count = t.assumptions.example(iterables.length(t, items := iterables.iterable(t, items)))
        if count is not None and count <= iterables.LONGEST_UNROLLED:
            return iterables.unrolled(t, items)
    made = items if lists.is_real(items) else listed(t, items)
    return lists.copied(t, made, tuple) if lists.is_real(made) else iterables.unrolled(t, made)


rule(list)(lambda t, items=(), /: listed(t, items))


def _stream(t: Tracer, items: Symbolic, relay: Callable[[Visit, Symbolic], object]) -> Stream:
    node = t.node

    def run(visit: Visit, carry: Carry) -> None:
        def receive(item: Symbolic) -> None:
            t.node = node
            relay(visit, item)

        each(t, items, receive, carry)

    return Stream(items.site if isinstance(items, Stream) else None, run)


@rule(map)
def mapped(t: Tracer, function: Symbolic, first: Symbolic, /, *rest: Symbolic) -> Stream:
    items = Zipped(tuple(iterables.iterable(t, part) for part in (first, *rest))) if rest else first

    def relay(visit: Visit, item: Symbolic) -> None:
        visit(t.evaluator.call(t, function, iterables.unrolled(t, item) if rest else [item], {}))

    return _stream(t, items, relay)


@rule(filter)
def _filtered(t: Tracer, function: Symbolic, items: Symbolic, /) -> Stream:
    def relay(visit: Visit, item: Symbolic) -> None:
        def keep() -> None:
            visit(item)

        verdict = item if is_none(function) else t.evaluator.call(t, function, [item], {})
        branch(t, truth(t, verdict), keep, lambda: None)

    return _stream(t, items, relay)


def _until(decisive: Symbolic, t: Tracer, items: Symbolic, /) -> Symbolic:
    """`any` or `all`."""

    def go_on(state: Symbolic) -> Operand:
        return t.builder.negate(truth(t, state)) if decisive is TRUE else truth(t, state)

    start = FALSE if decisive is TRUE else TRUE
    return fold(t, items, lambda _, item: python_bool(truth(t, item)), start, go_on)


rule(any)(functools.partial(_until, TRUE))
rule(all)(functools.partial(_until, FALSE))


def _operate(t: Tracer, op: type[ast.AST], *values: Symbolic) -> Symbolic:
    return operators.operate(t, operators.OPERATORS[op], *values)


def _reduced(t: Tracer, items: Symbolic, step: Step, default: Symbolic | None) -> Symbolic:
    """A fold that starts from the first item."""

    def advance(state: Symbolic, item: Symbolic) -> Symbolic:
        return each_type(t, lambda best: item if best is UNBOUND else step(best, item), state)

    def finish(state: Symbolic) -> Symbolic:
        if state is UNBOUND and default is None:
            raise WillRaiseError("there are no items")
        return default if state is UNBOUND and default is not None else state

    if isinstance(items, Array) and items.shape and default is None:
        t.require(sizes.ONE, items.shape[0])
        rest = iterables.skipped(items, sizes.ONE)
        return fold(t, rest, step, iterables.item_at(t, items, sizes.ZERO))
    return each_type(t, finish, fold(t, items, advance, UNBOUND))


@rule(next)
def _next(t: Tracer, items: Symbolic, default: Symbolic = UNBOUND, /) -> Symbolic:
    def go_on(state: Symbolic) -> Operand:
        return truth(t, each_type(t, lambda found: literal(found is UNBOUND), state))

    def finish(found: Symbolic) -> Symbolic:
        if found is UNBOUND and default is UNBOUND:
            raise WillRaiseError("there are no items")
        return default if found is UNBOUND else found

    return each_type(t, finish, fold(t, items, lambda _, item: item, UNBOUND, go_on))


@rule(np.fromiter)
def _from_iterable(t: Tracer, iter: Symbolic, dtype: Symbolic) -> Symbolic:
    items = listed(t, iter, real=True)
    if not lists.is_real(items) or any(
        kind.dtype is None or depth for kind, depth in loading.leaves(t, heap.slot_of(t, items))
    ):
        raise UnsupportedError("`fromiter` of other than numbers is not compiled")
    return conversions.to_array(t, items, as_dtype(t, dtype))


@rule(functools.reduce)
def _reduce(t: Tracer, function: Symbolic, items: Symbolic, /, *start: Symbolic) -> Symbolic:
    def step(*pair: Symbolic) -> Symbolic:
        return t.evaluator.call(t, function, pair, {})

    if len(start) > 1:
        raise WillRaiseError("too many arguments for reduce")
    return fold(t, items, step, start[0]) if start else _reduced(t, items, step, None)


def _extreme(
    op: type[ast.cmpop],
    t: Tracer,
    first: Symbolic,
    /,
    *rest: Symbolic,
    key: Symbolic = NONE,
    default: Symbolic | None = None,
) -> Symbolic:
    """`min` or `max`: the first of the extreme items, with its own type."""
    if rest and default is not None:
        raise WillRaiseError("a default beside several arguments")

    def better(best: Symbolic, item: Symbolic) -> Symbolic:
        match best, item:
            case Scalar(sizes.Expr() as a, python), Scalar(sizes.Expr() as b, same) if (
                python == same
            ):
                name = "maximum" if op is ast.Gt else "minimum"
                return Scalar(t.assumptions.extreme(name, a, b), python)
        return choose(t, truth(t, _operate(t, op, item, best)), item, best)

    def better_pair(best: Symbolic, item: Symbolic) -> Symbolic:
        assert isinstance(best, tuple) and isinstance(item, tuple)
        return choose(t, truth(t, _operate(t, op, item[0], best[0])), item, best)

    items = (first, *rest) if rest else first
    if is_none(key):
        return _reduced(t, items, lambda *pair: each_type(t, better, *pair), default)
    pairs = _stream(
        t, items, lambda visit, item: visit((t.evaluator.call(t, key, [item], {}), item))
    )
    found = _reduced(t, pairs, better_pair, None if default is None else (NONE, default))
    return each_type(t, lambda pair: pair[1], found)


rule(max)(functools.partial(_extreme, ast.Gt))
rule(min)(functools.partial(_extreme, ast.Lt))


@rule(sum)
def _sum(t: Tracer, items: Symbolic, /, start: Symbolic = ZERO) -> Symbolic:
    """From 3.12 on, Python compensates for as long as it adds its own floats, as Neumaier did."""
    if class_of(start) is str:
        raise WillRaiseError("a sum of strings")
    scalar, zero = t.builder.scalar, literal(0.0)
    compensated = {(3, 11): (), (3, 12): (float,), (3, 13): (float,)}.get(
        sys.version_info[:2], (float, int, bool)
    )

    def settled(total: Symbolic, lost: Symbolic) -> Symbolic:
        if class_of(total) is not float or lost == zero:
            return total
        assert isinstance(lost, Scalar)
        useful = t.builder.all([truth(t, lost), t.builder.test("isfinite", lost.operand)])
        return choose(t, useful, _operate(t, ast.Add, total, lost), total)

    def add(total: Symbolic, lost: Scalar, item: Symbolic) -> Symbolic:
        if class_of(item) is complex and sys.version_info >= (3, 14):
            raise UnsupportedError("`sum` of Python's complex numbers, which it compensates")
        if class_of(total) is not float or class_of(item) not in (float, int, bool):
            return _operate(t, ast.Add, settled(total, lost), item), zero
        new = _operate(t, ast.Add, total, item)
        if class_of(item) not in compensated:
            return new, lost
        assert isinstance(total, Scalar) and isinstance(item, Scalar) and isinstance(new, Scalar)
        a, b = total.operand, t.builder.cast(item.operand, FLOAT64)
        first = t.builder.test("greater_equal", *(scalar("fabs", FLOAT64, x) for x in (a, b)))
        large, small = t.builder.select(first, a, b), t.builder.select(first, b, a)
        error = scalar("add", FLOAT64, scalar("subtract", FLOAT64, large, new.operand), small)
        return new, Scalar(scalar("add", FLOAT64, lost.operand, error), python=True)

    def step(state: Symbolic, item: Symbolic) -> Symbolic:
        return each_type(t, add, *iterables.unrolled(t, state), item)

    return each_type(t, settled, *iterables.unrolled(t, fold(t, items, step, (start, zero))))


@rule(math.prod)
def _product(t: Tracer, items: Symbolic, /, *, start: Symbolic = ONE) -> Symbolic:
    return fold(t, items, functools.partial(_operate, t, ast.Mult), start)


@rule(math.fsum)
def _fsum(t: Tracer, items: Symbolic, /) -> Symbolic:
    source = lists.comparable(t, items if lists.is_real(items) else listed(t, items, real=True))
    return loading.applied(t, math.fsum, [source], float)

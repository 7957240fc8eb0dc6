"""Comprehensions and generator expressions.

One that has no effects is traced in place, under a seal: after an exit Python repeats all of it.
A long one, or one with effects, is rewritten as a function with a `for` statement and inlined like
any helper, so that Python can resume in the middle of it.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable
from types import CodeType
from typing import Any

from hotloop.frontend import (
    attributes,
    calls,
    dicts,
    expressions,
    folds,
    iterables,
    lists,
    variables,
)
from hotloop.frontend.coerce import truth
from hotloop.frontend.continuations import compile_definition, plain_parameters
from hotloop.frontend.control import branch, each_type
from hotloop.frontend.errors import RetraceError, UnsupportedError
from hotloop.frontend.names import loaded_names, stored_names
from hotloop.frontend.normalize import assign, load
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.trees import located
from hotloop.frontend.values import Closure, Stream, Symbolic

Comprehension = ast.ListComp | ast.GeneratorExp | ast.DictComp | ast.SetComp


def _require_plain(node: Comprehension) -> None:
    if any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node)):
        raise UnsupportedError("`:=` in a comprehension is not compiled")


def _over_first(t: Tracer, node: Comprehension, body: Callable[[Symbolic], Any]) -> Symbolic:
    """Evaluate the first iterable, and trace the rest for each type that it may have."""
    _require_plain(node)
    mark = len(t.frame.done)
    value = expressions.evaluate(t, node.generators[0].iter, consumed=True)
    del t.frame.done[mark:]

    def typed(items: Symbolic) -> Any:
        t.node = node
        return body(iterables.iterable(t, items))

    return each_type(t, typed, value)


def _stream(t: Tracer, node: Comprehension, first: Symbolic | None, *, unroll: bool) -> Stream:
    """With `unroll`, for a list, short loops are unrolled even if their length varies."""
    assert not isinstance(node, ast.DictComp)
    frame, loops = t.frame, node.generators
    names = stored_names(loop.target for loop in loops)

    def nest(depth: int, items: Symbolic, visit: folds.Visit, carry: folds.Carry) -> None:
        def rest(tests: list[ast.expr]) -> None:
            if tests:
                keep = truth(t, expressions.evaluate(t, tests[0]))
                if unroll and not t.has_heap:
                    t.assumptions.decide(keep)
                branch(t, keep, lambda: rest(tests[1:]), lambda: None)
            elif loops[depth + 1 :]:
                inner = expressions.evaluate(t, loops[depth + 1].iter, consumed=True)
                each_type(t, lambda typed: nest(depth + 1, typed, visit, carry), inner)
            else:
                visit(expressions.evaluate(t, node.elt))

        def receive(item: Symbolic) -> None:
            mark = len(frame.done)
            variables.unpack(t, loops[depth].target, item)
            rest(loops[depth].ifs)
            del frame.done[mark:]

        t.node, before = loops[depth].iter, frame.variables.keys() & names
        source = iterables.iterable(t, items)
        folds.each(t, source, receive, carry, unroll=unroll and folds.is_short(t, source))
        frame.variables = {
            n: v for n, v in frame.variables.items() if n not in names or n in before
        }

    def run(visit: folds.Visit, carry: folds.Carry) -> None:
        if first is None:
            _over_first(t, node, lambda items: scoped(items, visit, carry))
        else:
            scoped(first, visit, carry)

    def scoped(items: Symbolic, visit: folds.Visit, carry: folds.Carry) -> None:
        own = frame.own
        hidden = {name: frame.variables.pop(name) for name in names if name in frame.variables}
        frame.own = own.union(names)
        try:
            nest(0, items, visit, carry)
        finally:
            frame.own = own
            frame.variables = {k: v for k, v in frame.variables.items() if k not in names} | hidden

    t.node = node
    return Stream(t.site if t.has_heap else None, run)


def generator(t: Tracer, node: ast.GeneratorExp, consumer: object) -> Symbolic:
    """What stands for a generator expression, in a function that will take all that it needs."""
    t.node = node
    if t.site not in t.findings.unsealed:
        return _stream(t, node, None, unroll=consumer in (list, tuple, None))
    if consumer is next:
        raise UnsupportedError("`next` of a generator that writes or draws is not compiled")
    if consumer is any or consumer is all:
        return _over_first(t, node, lambda items: _inlined(t, node, items, (), consumer is any))
    return listed(t, node)


def listed(t: Tracer, node: ast.ListComp | ast.GeneratorExp | ast.SetComp) -> Symbolic:
    return _over_first(t, node, lambda source: _listed(t, node, source))


def _listed(t: Tracer, node: Comprehension, source: Symbolic) -> Symbolic:
    short = folds.is_short(t, source)
    if not t.has_heap or (short and t.site not in t.findings.unsealed):
        return folds.listed(t, _stream(t, node, source, unroll=True))
    if short:
        iterables.fixed_length(t, source)
    return _inlined(t, node, source, lists.new(t, (), real=not short))


def mapping(t: Tracer, node: ast.DictComp) -> Symbolic:
    return _over_first(t, node, lambda source: _mapping(t, node, source))


def _mapping(t: Tracer, node: ast.DictComp, source: Symbolic) -> Symbolic:
    if short := folds.is_short(t, source):
        iterables.fixed_length(t, source)
    return _inlined(t, node, source, dicts.new(t, {}, real=not short))


def _inlined(
    t: Tracer, node: Comprehension, source: Symbolic, made: Symbolic, until: bool | None = None
) -> Symbolic:
    frame = t.frame
    own = stored_names(loop.target for loop in node.generators)
    inside = [c for c in ast.iter_child_nodes(node) if c is not node.generators[0]]
    read = {n for part in (*inside, *node.generators[0].ifs) for n in loaded_names(part)}
    around = frame.syntax.locals.union(frame.own, frame.syntax.code.co_freevars)
    nested = stored_names([*inside, *node.generators[0].ifs])
    free = (n for n in read.intersection(around).difference(own))
    free = (n for n in free if n not in nested or variables.is_set(t, n))
    names = tuple(sorted(free))
    codes, key = frame.syntax.comprehensions, (node, names, until)
    if key not in codes:
        codes.setdefault(key, _as_function(frame.syntax.code, node, names, until))
    args = [made, source, *(variables.load(t, name) for name in names)]
    t.node = node
    shares_cells = not set(names).isdisjoint(frame.syntax.code.co_freevars)
    if shares_cells and attributes.is_written(t, "cell_contents"):
        raise UnsupportedError("a comprehension that reads a nonlocal variable which is being set")
    result = calls.inline(t, Closure(codes[key], frame.home, {}), args, {})
    if shares_cells and attributes.is_written(t, "cell_contents"):
        raise RetraceError
    return result


def _as_function(
    around: CodeType, node: Comprehension, names: tuple[str, ...], until: bool | None
) -> CodeType:
    """It fills its first argument; or, `until` an item has a truth, looks for one that does."""
    node, body = copy.deepcopy(node), list[ast.stmt]()
    if isinstance(node, ast.DictComp):
        entry = ast.Subscript(load(".made"), load(".key"), ast.Store())
        body += [assign(".key", node.key, node.key), located(ast.Assign([entry], node.value), node)]
    elif until is None:
        append = ast.Attribute(load(".made"), "append", ast.Load())
        body.append(located(ast.Expr(ast.Call(append, [node.elt], [])), node.elt))
    else:
        test = node.elt if until else ast.UnaryOp(ast.Not(), node.elt)
        body.append(
            located(
                ast.If(test, [ast.Return(ast.Tuple([ast.Constant(until)], ast.Load()))], []),
                node.elt,
            )
        )
    for loop in reversed(node.generators):
        for test in reversed(loop.ifs):
            body = [located(ast.If(test, body, []), test)]
        items = load(".items") if loop is node.generators[0] else loop.iter
        body = [located(ast.For(loop.target, items, body, []), loop.target)]
    body.append(ast.Return(load(".made")))
    return compile_definition(around, plain_parameters([".made", ".items", *names]), body, node)

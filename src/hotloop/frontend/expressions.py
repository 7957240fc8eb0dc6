"""Evaluates expressions.

The frame's `done` list holds the parts of the present statement that are already evaluated. If
one of them has an effect, a snapshot takes the list along, and Python resumes in mid-statement.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hotloop.frontend import (
    calls,
    comparisons,
    comprehensions,
    dict_methods,
    dicts,
    folds,
    iterables,
    lists,
    loop_sources,
    objects,
    subscripts,
    texts,
    variables,
)
from hotloop.frontend.coerce import truth
from hotloop.frontend.control import branch, each_type
from hotloop.frontend.errors import UnsupportedError, WillRaiseError
from hotloop.frontend.growth import checked_tuple
from hotloop.frontend.iterators import SELECTIONS
from hotloop.frontend.names import CONSUMERS, called_name
from hotloop.frontend.operators import OPERATORS, operate
from hotloop.frontend.table import FUNCTIONS
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    NONE,
    Method,
    Slice,
    Stream,
    Symbolic,
    class_of,
    concrete,
    is_static,
    literal,
    python_bool,
)

_ITERATORS: tuple[object, ...] = (zip, enumerate, reversed, itertools.product, *SELECTIONS)
_ITERATORS += (itertools.count, np.ndindex, np.ndenumerate)
_ARRAYS = (np.sum, np.prod, np.min, np.max, np.any, np.all)  # They take a generator for an object.
_KINDS: dict[type, str] = {
    ast.GeneratorExp: "a generator expression that is not summed or listed at once",
    ast.NamedExpr: "`:=` in a comprehension or a property",
}
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def evaluate(t: Tracer, node: ast.expr, *, consumed: bool = False) -> Symbolic:
    """An expression's value. It may be an iterator only if it is `consumed` at once."""
    if isinstance(node, ast.Constant):
        return literal(node.value)
    mark = len(t.frame.done)
    value = _call(t, node, mark, consumed) if isinstance(node, ast.Call) else _evaluate(t, node)
    t.frame.done[mark:] = [(node, value)]
    t.settle()
    return value


def _evaluate(t: Tracer, node: ast.expr) -> Symbolic:
    match node:
        case ast.Name(name):
            return variables.load(t, name)
        case ast.BinOp(left, op, right):
            return _at(t, node, operate, OPERATORS[type(op)], evaluate(t, left), evaluate(t, right))
        case ast.UnaryOp(ast.Not(), operand):
            return python_bool(t.builder.negate(truth(t, evaluate(t, operand))))
        case ast.UnaryOp(op, operand):
            return _at(t, node, operate, OPERATORS[type(op)], evaluate(t, operand))
        case ast.Compare(left):
            return _compare(t, node, evaluate(t, left), 0)
        case ast.BoolOp(op, values):
            return _short_circuit(t, isinstance(op, ast.And), values)
        case ast.IfExp(test, body, orelse):
            condition = truth(t, evaluate(t, test))
            return branch(t, condition, lambda: evaluate(t, body), lambda: evaluate(t, orelse))
        case ast.Attribute(owner, name):
            return _at(t, node, get_attribute, evaluate(t, owner), name)
        case ast.Subscript(owner, key):
            holder = evaluate(t, owner)
            return _at(t, node, get_item, holder, subscript(t, holder, key))
        case ast.Slice(lower, upper, step):
            return Slice(*(evaluate(t, end) if end else NONE for end in (lower, upper, step)))
        case ast.Tuple(items):
            return checked_tuple(tuple(_elements(t, items)))
        case ast.List(items):
            return _at(t, node, lists.new, tuple(_elements(t, items)))
        case ast.Set(items):
            return _at(t, node, dict_methods.make_set, tuple(_elements(t, items)))
        case ast.Dict():
            return _dict(t, node)
        case ast.ListComp():
            return comprehensions.listed(t, node)
        case ast.SetComp():
            return _at(t, node, dict_methods.make_set, comprehensions.listed(t, node))
        case ast.DictComp():
            return comprehensions.mapping(t, node)
        case ast.Lambda():
            return define(t, node)
        case ast.NamedExpr(target, value) if not t.sealed:
            variables.store(t, target.id, result := evaluate(t, value))
            return result
        case ast.FormattedValue():
            return _field(t, node)
        case ast.JoinedStr():
            return _f_string(t, node)
    raise UnsupportedError(f"{_KINDS.get(type(node), 'this expression')} is not compiled")


def _at(t: Tracer, node: ast.AST, operation: Any, *args: Any) -> Symbolic:
    t.node = node
    result: Symbolic = operation(t, *args)
    return result


def _field(t: Tracer, node: ast.FormattedValue) -> Symbolic:
    shown = evaluate(t, node.value)
    with t.seal():
        style = evaluate(t, node.format_spec) if node.format_spec else literal("")
        formatted = functools.partial(texts.text, t, _formatted)
        return each_type(t, formatted, shown, literal(node.conversion), style)


def _f_string(t: Tracer, node: ast.JoinedStr) -> Symbolic:
    return _at(t, node, texts.text, _joined, *[evaluate(t, part) for part in node.values])


def _joined(*parts: str) -> str:
    return "".join(parts)


def _formatted(value: Any, conversion: int, style: str) -> str:
    return format(_CONVERSIONS[conversion](value) if conversion > 0 else value, style)


def get_attribute(t: Tracer, owner: Symbolic, name: str) -> Symbolic:
    return each_type(t, lambda typed: objects.get_attribute(t, typed, name), owner)


def get_item(t: Tracer, owner: Symbolic, key: Symbolic) -> Symbolic:
    return each_type(t, lambda *typed: subscripts.get_item(t, *typed), owner, key)


def _compare(t: Tracer, node: ast.Compare, left: Symbolic, k: int) -> Symbolic:
    other, op = node.comparators[k], node.ops[k]
    constants = isinstance(other, ast.Set) and all(isinstance(x, ast.Constant) for x in other.elts)
    searched = isinstance(other, ast.Set) and constants and isinstance(op, ast.In | ast.NotIn)
    right = tuple(_elements(t, other.elts)) if searched else evaluate(t, other)  # type: ignore[attr-defined]
    t.node = node
    if isinstance(op, ast.Is | ast.IsNot | ast.In | ast.NotIn):
        holds = (
            comparisons.identical(t, left, right)
            if isinstance(op, ast.Is | ast.IsNot)
            else comparisons.contains(t, right, left)
        )
        result: Symbolic = python_bool(
            t.builder.negate(holds) if isinstance(op, ast.IsNot | ast.NotIn) else holds
        )
    else:
        result = operate(t, OPERATORS[type(op)], left, right)
    if k == len(node.ops) - 1:
        return result
    return branch(t, truth(t, result), lambda: _compare(t, node, right, k + 1), lambda: result)


def _short_circuit(t: Tracer, conjunction: bool, nodes: Sequence[ast.expr]) -> Symbolic:
    first = evaluate(t, nodes[0])
    if len(nodes) == 1:
        return first
    sides = (lambda: _short_circuit(t, conjunction, nodes[1:]), lambda: first)
    return branch(t, truth(t, first), *(sides if conjunction else sides[::-1]))


def _elements(
    t: Tracer, nodes: Sequence[ast.expr], *, consumed: bool = False
) -> Iterator[Symbolic]:
    for node in nodes:
        if isinstance(node, ast.Starred):
            yield from iterables.unrolled(t, evaluate_whole(t, node.value))
        else:
            yield evaluate(t, node, consumed=consumed)


def _is_lazy(node: ast.expr) -> bool:
    lazy_call = isinstance(node, ast.Call) and called_name(node) in ("map", "filter")
    return lazy_call or isinstance(node, ast.GeneratorExp)


def evaluate_whole(t: Tracer, node: ast.expr) -> Symbolic:
    """An iterable of which all items are about to be taken."""
    if not _is_lazy(node):
        return evaluate(t, node, consumed=True)
    mark, value = len(t.frame.done), _lazy(t, node, None)
    value = folds.listed(t, value) if isinstance(value, Stream) else value
    t.frame.done[mark:] = [(node, value)]
    t.settle()
    return value


def _lazy(t: Tracer, node: ast.expr, consumer: object) -> Symbolic:
    """A generator expression, a `map` or a `filter`, which no snapshot may get to see."""
    if not isinstance(node, ast.GeneratorExp):
        assert isinstance(node, ast.Call)
        with t.seal():
            return _call(t, node, len(t.frame.done), consumed=True, streamed=True)
    value = comprehensions.generator(t, node, consumer)
    t.frame.done += [] if isinstance(value, Stream) else [(node, value)]
    t.settle()
    return value


def _call(t: Tracer, node: ast.Call, mark: int, consumed: bool, streamed: bool = False) -> Symbolic:
    target = evaluate(t, node.func)
    makes_iterator = any(is_static(target, maker) for maker in _ITERATORS)
    makes_stream = is_static(target, map) or is_static(target, filter)
    if (makes_iterator and not consumed) or (makes_stream and not streamed):
        raise UnsupportedError("an iterator that outlives its loop is not compiled")
    if is_static(target, next) and not (node.args and _is_lazy(node.args[0])):
        raise UnsupportedError("`next` of an iterator that is kept is not compiled")
    consumes = makes_stream or _consumes(target)
    if is_static(target, zip) and [type(arg) for arg in (*node.args, *node.keywords)] == [
        ast.Starred
    ]:
        rows = evaluate_whole(t, node.args[0].value)  # type: ignore[attr-defined]
        del t.frame.done[mark:]
        return _at(t, node, each_type, functools.partial(loop_sources.transposed, t), rows)
    args: list[Symbolic] = []
    kwargs: dict[str, Symbolic] = {}
    with contextlib.ExitStack() as stack:
        for argument in node.args:
            if consumes and _is_lazy(argument):
                args.append(_lazy(t, argument, concrete(target)))
                if isinstance(args[-1], Stream):
                    stack.enter_context(t.seal())
            else:
                args += _elements(t, [argument], consumed=consumes or makes_iterator)
        for keyword in node.keywords:
            value = evaluate(t, keyword.value)
            more = {keyword.arg: value} if keyword.arg else dicts.entries_of(t, value)
            if more is None or not all(isinstance(name, str) for name in more):
                raise UnsupportedError("`**` of other than a small dict")
            if more.keys() & kwargs.keys():
                raise WillRaiseError("a keyword given twice")
            kwargs |= more
    del t.frame.done[mark:]
    return _at(t, node, calls.call, target, args, kwargs)


def _consumes(target: Symbolic) -> bool:
    if isinstance(target, Method):
        return target.name in CONSUMERS and class_of(target.owner) in (str, list, dict, deque)
    held = concrete(target)
    return (
        id(held) in FUNCTIONS and getattr(held, "__name__", "") in CONSUMERS and held not in _ARRAYS
    )


def _dict(t: Tracer, node: ast.Dict) -> Symbolic:
    pairs: list[tuple[Symbolic, Symbolic]] = []
    for key, value in zip(node.keys, node.values, strict=True):
        if key:
            pairs.append((_key(t, key), evaluate(t, value)))
        elif (entries := dicts.entries_of(t, evaluate(t, value))) is not None:
            pairs += [(literal(name), entry) for name, entry in entries.items()]
        else:
            raise UnsupportedError("`**` of other than a small dict")
    t.node = node
    made = dicts.new(t, {})
    for pair in pairs:
        dicts.set_item(t, made, *pair)
    return made


def _key(t: Tracer, node: ast.expr) -> Symbolic:
    naming, t.naming = t.naming, True
    try:
        return evaluate(t, node)
    finally:
        t.naming = naming


def subscript(t: Tracer, owner: Symbolic, node: ast.expr) -> Symbolic:
    """What stands in the brackets."""
    return _key(t, node) if dicts.is_dict(owner) else evaluate(t, node)


def define(t: Tracer, node: ast.Lambda | ast.FunctionDef) -> Symbolic:
    """The function that a `lambda` or a `def` makes."""
    parameters = node.args
    defaults = tuple(evaluate(t, default) for default in parameters.defaults)
    pairs = zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)
    keywords = {name.arg: evaluate(t, default) for name, default in pairs if default}
    if getattr(node, "decorator_list", None):
        raise UnsupportedError("a decorated function is not compiled")
    return variables.closure(t, node, defaults, keywords)

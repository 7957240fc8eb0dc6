"""Traces `=`, `op=` and `del` of an item."""

from __future__ import annotations

import ast

from hotloop.frontend import (
    attributes,
    dicts,
    expressions,
    instances,
    objects,
    subscripts,
    variables,
)
from hotloop.frontend.arrays.indexing import is_basic
from hotloop.frontend.control import each_type
from hotloop.frontend.errors import UnsupportedError
from hotloop.frontend.operators import OPERATORS, in_place
from hotloop.frontend.table import METHODS
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import NONE, Array, Foreign, Static, Symbolic, Union, class_of

Target = ast.Attribute | ast.Subscript


def _place(t: Tracer, target: Target) -> tuple[Symbolic, Symbolic]:
    """The owner, and the key of an item."""
    owner = expressions.evaluate(t, target.value)
    indexed = isinstance(target, ast.Subscript)
    key = expressions.subscript(t, owner, target.slice) if indexed else NONE  # type: ignore[union-attr]
    t.node = target
    return owner, key


def _store(t: Tracer, target: Target, owner: Symbolic, key: Symbolic, value: Symbolic) -> None:
    def typed(holder: Symbolic, index: Symbolic, item: Symbolic = value) -> None:
        t.node = target
        if isinstance(target, ast.Attribute):
            objects.set_attribute(t, holder, target.attr, item)
        else:
            subscripts.set_item(t, holder, index, item)

    def by_owner(holder: Symbolic) -> None:
        # Only an array needs to know the type of what it takes.
        each_type(t, typed, holder, key, *[value] * isinstance(holder, Array))

    each_type(t, by_owner, owner)


def assign(t: Tracer, target: ast.expr, node: ast.expr) -> None:
    if isinstance(target, ast.Attribute | ast.Subscript):
        value = expressions.evaluate(t, node)
        _store(t, target, *_place(t, target), value)
    elif isinstance(target, ast.Name):
        variable = variables.place(t, target.id)
        value = expressions.evaluate(t, node)
        t.frame.variables[variable] = value
    else:
        value = expressions.evaluate_whole(t, node)
        t.node = target
        variables.unpack(t, target, value)


def delete_item(t: Tracer, target: ast.Subscript) -> None:
    each_type(t, lambda *typed: subscripts.delete_item(t, *typed), *_place(t, target))


def augment(t: Tracer, node: ast.AugAssign) -> None:
    target, op = node.target, OPERATORS[type(node.op)]
    if isinstance(target, ast.Name):
        variable, old = variables.place(t, target.id), variables.load(t, target.id)
        t.frame.done += [] if variable == target.id else [(target, old)]
        value = expressions.evaluate(t, node.value)
        t.node = node
        new = in_place(t, op, old, value)
        t.frame.variables[variable] = new
        return
    owner, key = _place(t, target)
    if isinstance(target, ast.Subscript):
        old = expressions.get_item(t, owner, key)
    else:
        old = expressions.get_attribute(t, owner, target.attr)
    t.frame.done.append((target, old))
    t.settle()
    value = expressions.evaluate(t, node.value)
    t.node = node
    if isinstance(old, Array) and _stores_back_unchanged(t, owner, target, key):
        in_place(t, op, old, value)
        return
    if isinstance(owner, Array | Union) and isinstance(old, Array):
        if old.derived and isinstance(owner, Array):
            raise UnsupportedError("an in-place operator on this kind of target is not compiled")
        if isinstance(owner, Array):
            # What was read is a copy. A snapshot may hold it, so the operator gets one of its own.
            old = METHODS["copy"](t, old)
    new = in_place(t, op, old, value)
    t.frame.done.append((node.op, new))  # If that has had an effect, only the store is left.
    t.settle()
    _store(t, target, owner, key, new)


def _stores_back_unchanged(t: Tracer, owner: Symbolic, target: Target, key: Symbolic) -> bool:
    """Whether the store that ends `target op= value` does nothing, given that an array changed."""
    cls, statement = class_of(owner), t.frame.position.statement
    if isinstance(owner, Array):
        return (
            is_basic(key) if isinstance(target, ast.Subscript) else target.attr in ("real", "imag")
        )
    assert isinstance(statement, ast.AugAssign)
    if t.written and any(isinstance(n, ast.Call) for n in ast.walk(statement.value)):
        return False  # The call may have stored something else there.
    if isinstance(target, ast.Subscript):
        return cls is list or cls in dicts.DICTS
    if isinstance(owner, Foreign) and attributes.has_plain_setter(cls):
        found = instances.in_class(cls, target.attr)
        return found is instances.ABSENT or type(found).__name__ == "member_descriptor"
    if not isinstance(owner, Static) or isinstance(owner.value, type | tuple):
        return False
    own = target.attr in getattr(owner.value, "__dict__", (target.attr,))
    plain = attributes.has_plain_setter(cls)
    return plain and own and objects.is_plain_attribute(owner.value, target.attr)

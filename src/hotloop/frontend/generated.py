"""The methods that `dataclass` and `namedtuple` write for a class, which have no source."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from hotloop.frontend import binding, instances, operators
from hotloop.frontend.errors import UnsupportedError, WillRaiseError
from hotloop.frontend.table import rule
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    NONE,
    Foreign,
    Instance,
    Items,
    Static,
    Symbolic,
    class_of,
    describe,
)

_COMPARISONS: dict[str, type[ast.AST]] = {
    "__eq__": ast.Eq,
    "__lt__": ast.Lt,
    "__le__": ast.LtE,
    "__gt__": ast.Gt,
    "__ge__": ast.GtE,
}


def call(
    t: Tracer, function: Static, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Symbolic | None:
    """What a method that `dataclass` has written does. None for any other function."""
    name, order = (
        function.value.__name__,
        getattr(class_of(args[0]) if args else None, "__mro__", ()),
    )
    cls: Any = next((base for base in order if vars(base).get(name) is function.value), object)
    if "__dataclass_fields__" not in vars(cls):
        return None
    t.inputs.pin(function)
    if name == "__init__" and isinstance(args[0], Foreign | Instance):
        return _initialize(t, cls, args[0], binding.bind(t, function, args, kwargs))
    if name not in _COMPARISONS or len(args) != 2 or kwargs:
        return None
    if class_of(args[0]) is not class_of(args[1]):
        return Static(NotImplemented)
    names = [field.name for field in dataclasses.fields(cls) if field.compare]
    with t.seal():
        keys = [tuple(t.evaluator.get_attribute(t, side, n) for n in names) for side in args]
        return operators.operate(t, operators.OPERATORS[_COMPARISONS[name]], *keys)


def _initialize(
    t: Tracer, cls: Any, owner: Foreign | Instance, bound: Mapping[str, Symbolic]
) -> Symbolic:
    fields, extra = dataclasses.fields(cls), []
    for name, field in cls.__dataclass_fields__.items():
        value = bound.get(name)
        if field not in fields:
            extra += [] if value is None else [value]
            continue
        absent = value is None or describe(value).endswith("_HAS_DEFAULT_FACTORY_CLASS")
        if absent and field.default_factory is not dataclasses.MISSING:
            with t.seal():
                value = t.evaluator.call(t, Static(field.default_factory), (), {})
        elif absent and field.default is not dataclasses.MISSING and "__slots__" in vars(cls):
            raise UnsupportedError("a slot that `__init__` does not take is not compiled")
        if value is not None and cls.__dataclass_params__.frozen:
            instances.set_attribute(t, owner, name, value)
        elif value is not None:
            with t.seal():
                t.evaluator.set_attribute(t, owner, name, value)
    finish = instances.special(t, owner, "__post_init__") if hasattr(cls, "__post_init__") else None
    return t.evaluator.call(t, finish, extra, {}) if finish else NONE


@rule(dataclasses.replace)
def _replace(t: Tracer, model: Symbolic, /, **changes: Symbolic) -> Symbolic:
    cls = class_of(model)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    if not fields or len(fields) < len(cls.__dataclass_fields__) or not all(f.init for f in fields):
        raise UnsupportedError(f"`replace` of {describe(model)} is not compiled")
    kept = {
        f.name: t.evaluator.get_attribute(t, model, f.name) for f in fields if f.name not in changes
    }
    return instances.construct(t, cls, (), kept | changes)


def replace_items(t: Tracer, model: Symbolic, /, **changes: Symbolic) -> Symbolic:
    """A named tuple's `_replace`."""
    cls = class_of(model)
    if not changes.keys() <= set(cls._fields):
        raise WillRaiseError("an unexpected field name")
    kept = {name: t.evaluator.get_attribute(t, model, name) for name in cls._fields}
    return Items(cls, tuple((kept | changes).values()))

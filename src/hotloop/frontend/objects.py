"""Attributes of whatever a variable holds."""

from __future__ import annotations

import enum
import functools
import inspect
import random
import types
from collections import Counter, deque
from typing import Any, NoReturn

import numpy as np

from hotloop.frontend import (
    attributes,
    dict_methods,
    dicts,
    generated,
    instances,
    list_methods,
    texts,
)
from hotloop.frontend.arrays.functions import attribute as numeric_attribute
from hotloop.frontend.arrays.setting import set_array_attribute
from hotloop.frontend.callees import GENERATORS
from hotloop.frontend.coerce import (
    evaluated,
)
from hotloop.frontend.control import each_type
from hotloop.frontend.errors import UnsupportedError, WillRaiseError
from hotloop.frontend.kinds import is_named_tuple
from hotloop.frontend.table import Rule
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    UNBOUND,
    Array,
    Foreign,
    Instance,
    Items,
    Method,
    Parent,
    Range,
    Scalar,
    Slice,
    Static,
    Symbolic,
    class_of,
    describe,
    literal,
    python_int,
)

_ABSENT = object()
_CONSTANTS = (np.dtype, np.finfo, np.iinfo)
_PLAIN_GETTERS: tuple[Any, ...] = tuple(
    cls.__getattribute__ for cls in (object, type, tuple, str, list, dict, types.SimpleNamespace)
)
_NAMED_ITEM = type(inspect.Attribute.name)
_PLAIN_DESCRIPTORS = (
    types.FunctionType,
    types.MemberDescriptorType,
    _NAMED_ITEM,
    staticmethod,
    classmethod,
)


def builtin_method(owner: Symbolic, name: str) -> Rule | None:
    """The rule for a method of one of Python's containers or strings."""
    cls = class_of(owner)
    if cls is None or not hasattr(cls, name):
        return None
    if name == "_replace" and is_named_tuple(cls):
        return generated.replace_items
    if cls is Counter and name in ("update", "copy"):  # It has its own.
        return None
    tables = dict.fromkeys((list, deque, tuple), list_methods.METHODS) | {str: texts.METHODS}
    tables |= dict.fromkeys(dicts.DICTS, dict_methods.METHODS) | {set: dict_methods.SET_METHODS}
    return tables.get(cls, {}).get(name)


def get_attribute(t: Tracer, owner: Symbolic, name: str) -> Symbolic:
    if builtin_method(owner, name):
        return Method(owner, name)
    match owner:
        case Scalar() | Array():
            return numeric_attribute(t, owner, name)
        case Items(cls, items) if name in getattr(cls, "_fields", ()):
            return items[int(cls._fields.index(name))]
        case Foreign(cls=cls) if cls in GENERATORS and callable(getattr(cls, name, None)):
            return Method(owner, name)
        case Foreign() | Instance() | Items():
            attributes.require_not_inherited(t, owner.cls, name, owner)
            return instances.get_attribute(t, owner, name)
        case Parent(cls, instance):
            return instances.inherited(t, cls, instance, name)
        case Slice() if name in ("start", "stop", "step"):
            found: Symbolic = getattr(owner, name)
            return found
        case Static(enum.Enum() as member) if name in ("name", "value"):
            return (
                t.inputs.attribute(owner, f"_{name}_")
                if _is_usual(member, name)
                else _refuse(owner, name)
            )
        case Static(enum.EnumType() as cls) if name in cls.__members__:
            return Static(cls.__members__[name])
        case Range() if name in ("start", "stop", "step"):
            return python_int(getattr(owner, name))
        case Static(np.ufunc()) | Static(np.random.Generator() | np.random.RandomState()):
            if type(owner.value).__module__.startswith("numpy") and callable(
                getattr(type(owner.value), name, None)
            ):
                return Method(owner, name)
        case Static(held) if type(held) is random.Random and hasattr(random.Random, name):
            return t.inputs.attribute(owner, name)
        case Static(held, pinned=True) if isinstance(held, _CONSTANTS):
            return literal(evaluated(getattr, held, name))
        case Static(types.ModuleType() as module):
            return _module_attribute(t, owner, module, name)
        case Static(held) if type(held) is super:
            return _inherited_attribute(t, owner, name)
        case Static():
            return _instance_attribute(t, owner, name)
    _refuse(owner, name)


def _refuse(owner: Symbolic, name: str) -> NoReturn:
    raise UnsupportedError(f"the attribute {name!r} of {describe(owner)} is not compiled")


def _is_usual(member: enum.Enum, name: str) -> bool:
    return instances.in_class(type(member), name) is vars(enum.Enum)[name]


def _module_attribute(t: Tracer, owner: Static, module: types.ModuleType, name: str) -> Symbolic:
    ours = module.__name__.split(".")[0] in ("numpy", "scipy", "math", "hotloop")
    if name not in vars(module) and not (ours and hasattr(module, name)):
        raise UnsupportedError(f"module {module.__name__} has no plain attribute {name!r}")
    namespace = t.inputs.part(owner, "__dict__") if attributes.is_written(t, name) else None
    if namespace and (variable := attributes.variable_of(t, namespace, name)):
        return t.frame.variables[variable]
    value = getattr(module, name)
    if ours and type(value) is float:
        return t.inputs.read("get_attr", owner, name, value, constant=True)
    return t.inputs.attribute(owner, name)


def is_plain_attribute(held: Any, name: str) -> bool:
    """Whether reading an attribute runs none of the user's code."""
    cls = type(held)
    if isinstance(cls.__getattribute__, types.FunctionType):
        return False
    found = inspect.getattr_static(held, name, _ABSENT)
    own = not isinstance(held, type) and name in getattr(held, "__dict__", ())
    descriptor = hasattr(type(found), "__get__") and not (own and held.__dict__[name] is found)
    plain = not descriptor or isinstance(found, _PLAIN_DESCRIPTORS) or hasattr(found, "__hotloop__")
    return found is not _ABSENT and plain and hasattr(held, name)


def has_plain_lookup(held: Any) -> bool:
    """Whether an attribute that is not to be found in the usual places does not exist."""
    cls = type(held)
    special = hasattr(cls, "__getattr__") or isinstance(held, types.ModuleType | super)
    return not special and cls.__getattribute__ in _PLAIN_GETTERS


def _inherited_attribute(t: Tracer, proxy: Static, name: str) -> Symbolic:
    order = proxy.value.__self_class__.__mro__
    later = order[order.index(proxy.value.__thisclass__) + 1 :]
    found = next((vars(cls)[name] for cls in later if name in vars(cls)), _ABSENT)
    method = isinstance(found, types.FunctionType | staticmethod | classmethod)
    if not method and not hasattr(found, "__hotloop__"):
        raise UnsupportedError(f"`super().{name}` is not a method written in Python")
    return t.inputs.attribute(proxy, name)


def _may_be_computed(held: Any, name: str) -> bool:
    """Whether an instance that lacked an attribute of its own would run code to supply it."""
    inherited = inspect.getattr_static(type(held), name, _ABSENT)
    if inherited is _ABSENT:
        return hasattr(type(held), "__getattr__")
    return hasattr(type(inherited), "__get__") and not isinstance(inherited, _PLAIN_DESCRIPTORS)


def _instance_attribute(t: Tracer, owner: Static, name: str) -> Symbolic:
    cls = owner.value if isinstance(owner.value, type) else type(owner.value)
    attributes.require_not_inherited(t, cls, name, owner)
    if name == "__class__" and instances.in_class(type(owner.value), name) is vars(object)[name]:
        return Static(type(owner.value))
    if real := instances.as_real(t, owner, name):
        return instances.get_attribute(t, real, name)
    instances.use(t, owner, name, writing=False)
    if variable := attributes.variable_of(t, owner, name):
        return each_type(
            t,
            lambda value: stored_attribute(t, owner, name) if value is UNBOUND else value,
            t.frame.variables[variable],
        )
    return stored_attribute(t, owner, name)


def stored_attribute(t: Tracer, owner: Static, name: str) -> Symbolic:
    """An attribute as it is when native code starts."""
    held = owner.value
    if is_plain_attribute(held, name):
        own = {} if isinstance(held, type) else getattr(held, "__dict__", {})
        if name in own and _may_be_computed(held, name):
            return attributes.own_entry(t, owner, name)
        return t.inputs.attribute(owner, name)
    cls = type(held)
    ordinary = not isinstance(held, type) and cls.__getattribute__ in _PLAIN_GETTERS
    if ordinary and type(inspect.getattr_static(cls, name, None)) is property:
        return instances.call_getter(t, cls, name, owner)
    slot = isinstance(inspect.getattr_static(cls, name, None), types.MemberDescriptorType)
    if has_plain_lookup(held) and (slot or not hasattr(cls, name)):
        t.ask(owner, lambda subject: hasattr(subject, name))
        raise WillRaiseError(f"{describe(owner)} has no attribute {name!r}")
    if isinstance(inspect.getattr_static(cls, name, None), functools.cached_property):
        t.ask(owner, lambda subject: name in getattr(subject, "__dict__", ()))
    _refuse(owner, name)


def set_attribute(t: Tracer, owner: Symbolic, name: str, value: Symbolic) -> None:
    cls = class_of(owner)
    if isinstance(owner, Array):
        set_array_attribute(t, owner, name, value)
    elif not isinstance(owner, Static | Foreign | Instance):
        attributes.declare(t, owner, name)
    elif attributes.has_plain_setter(cls) and type(instances.in_class(cls, name)) is property:
        instances.call_setter(t, instances.accessor(t, cls, name, "fset"), owner, value)
    elif not isinstance(owner, Static) and attributes.has_plain_setter(cls):
        instances.set_attribute(t, owner, name, value)
    elif isinstance(owner, Static) and (real := instances.as_real(t, owner, name)):
        set_attribute(t, real, name, value)
    else:
        variable = attributes.declare(t, owner, name)
        assert isinstance(owner, Static)
        instances.use(t, owner, name, writing=True)
        t.frame.variables[variable] = value

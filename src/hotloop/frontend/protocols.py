"""The special methods of the user's classes: operators, `len`, truth and the like.

Python cannot resume in the middle of most of them, because it does something with the result. So
they are traced under a seal, and may make objects but not change any.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any

from hotloop.frontend import dicts, instances, iterables, lists
from hotloop.frontend.coerce import as_index, is_tuple, truth, wrong_type
from hotloop.frontend.control import each_type
from hotloop.frontend.errors import UnsupportedError, WillRaiseError
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    Array,
    DictView,
    Method,
    Range,
    Scalar,
    Symbolic,
    class_of,
    describe,
    is_static,
    python_bool,
)
from hotloop.ir import sizes
from hotloop.ir.builder import TRUE
from hotloop.ir.graph import Operand

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_ARRAY_LIBRARIES = "pandas", "xarray"  # Following their operators would only blame their insides.


def call(t: Tracer, owner: Symbolic, name: str, *args: Symbolic) -> Symbolic | None:
    """What a special method gives; None if the user has written none."""
    if (method := instances.special(t, owner, name)) is None:
        return None
    with t.seal():
        return t.evaluator.call(t, method, args, {})


def name_of(function: Callable[..., Any]) -> str:
    return function.__name__.rstrip("_")


def _defines(value: Symbolic, name: str) -> bool:
    cls = class_of(value)
    return cls is not None and instances.is_method(instances.in_class(cls, f"__{name}__"))


def operate(t: Tracer, function: Callable[..., Any], values: Sequence[Symbolic]) -> Symbolic | None:
    """An operator, if a class of the user's defines it."""
    name = name_of(function)
    for value in values:
        if (cls := class_of(value)) and cls.__module__.partition(".")[0] in _ARRAY_LIBRARIES:
            raise UnsupportedError(f"{describe(value)} as an array is not compiled")
    if len(values) == 1:
        return call(t, values[0], f"__{name}__")
    left, right = values
    if name == "ne" and not any(_defines(value, name) for value in values):
        same = operate(t, operator.eq, values)
        return None if same is None else python_bool(t.builder.negate(truth(t, same)))
    mirrored = _MIRRORED.get(name, f"r{name}")
    tries = [(left, name, right)] * _defines(left, name)
    if _defines(right, mirrored) and (name in _MIRRORED or class_of(left) is not class_of(right)):
        # NumPy would get to the operator first, and take the object for an array.
        if isinstance(left, Array) or (isinstance(left, Scalar) and not left.python):
            raise UnsupportedError(f"{describe(left)} as the left operand of {describe(right)}")
        derived = (
            class_of(right) is not class_of(left) and class_of(left) in class_of(right).__mro__
        )
        tries.insert(0 if derived else 1, (right, mirrored, left))

    def attempt(k: int) -> Symbolic:
        if k == len(tries):
            raise UnsupportedError("an operator that neither operand implements")
        owner, method, other = tries[k]
        result = call(t, owner, f"__{method}__", other)
        assert result is not None
        return each_type(t, lambda r: attempt(k + 1) if is_static(r, NotImplemented) else r, result)

    return attempt(0) if tries else None


def operate_in_place(t: Tracer, method: Method, value: Symbolic) -> Symbolic:
    """`__iadd__` or its kin. Python can resume in it, as only the store is left to do."""
    assert method.function
    statement, function = t.frame.position.statement, method.function.value
    if "NotImplemented" in getattr(function, "__wrapped__", function).__code__.co_names:
        raise UnsupportedError(f"{method.name} that may give NotImplemented is not compiled")
    assert isinstance(statement, ast.AugAssign)
    t.node = statement.op
    return t.evaluator.call(t, method, [value], {})


def truth_of(t: Tracer, value: Symbolic) -> Operand:
    """`bool` of a container, or of an object."""
    cls = class_of(value)
    if (verdict := call(t, value, "__bool__")) is not None:
        if class_of(verdict) is not bool:
            raise WillRaiseError("`__bool__` does not give a bool")
        return truth(t, verdict)
    if cls and instances.is_plain_class(cls) and not hasattr(cls, "__bool__"):
        if (size := call(t, value, "__len__")) is not None:
            t.require(sizes.ZERO, count := as_index(t, size))
            return t.assumptions.compare("greater", count, sizes.ZERO)
        if not hasattr(cls, "__len__"):
            return TRUE
    sized = cls in (*lists.SEQUENCES, *dicts.DICTS, set) or isinstance(value, Range | DictView)
    if not sized and not is_tuple(value):
        raise wrong_type(value, "a condition")
    return t.assumptions.compare("greater", iterables.size(t, value), sizes.ZERO)

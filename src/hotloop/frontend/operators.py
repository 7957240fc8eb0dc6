"""Python's operators, on whatever the operands are."""

from __future__ import annotations

import ast
import operator
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.frontend import (
    comparisons,
    growth,
    heap,
    instances,
    list_methods,
    lists,
    loading,
    numbers,
    protocols,
    texts,
)
from hotloop.frontend.arrays.core import as_numeric, cast
from hotloop.frontend.arrays.products import matmul
from hotloop.frontend.arrays.ufuncs import apply, call_ufunc, loop_types, raised
from hotloop.frontend.coerce import (
    enum_as_number,
    evaluated,
    is_tuple,
    items_of,
    sample,
    wrong_type,
)
from hotloop.frontend.control import each_type
from hotloop.frontend.errors import UnsupportedError, WillRaiseError
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    PYTHON_TYPES,
    Array,
    Scalar,
    Static,
    Symbolic,
    Union,
    class_of,
    concrete,
    describe,
    is_none,
    literal,
    python_bool,
)
from hotloop.ir.dtypes import BOOL, FLOAT64
from hotloop.ir.graph import Operand


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    ufunc: np.ufunc


OPERATORS: dict[type[ast.AST], Operator] = {
    ast.Add: Operator(operator.add, np.add),
    ast.Sub: Operator(operator.sub, np.subtract),
    ast.Mult: Operator(operator.mul, np.multiply),
    ast.Div: Operator(operator.truediv, np.divide),
    ast.FloorDiv: Operator(operator.floordiv, np.floor_divide),
    ast.Mod: Operator(operator.mod, np.remainder),
    ast.Pow: Operator(operator.pow, np.power),
    ast.MatMult: Operator(operator.matmul, np.matmul),
    ast.LShift: Operator(operator.lshift, np.left_shift),
    ast.RShift: Operator(operator.rshift, np.right_shift),
    ast.BitAnd: Operator(operator.and_, np.bitwise_and),
    ast.BitOr: Operator(operator.or_, np.bitwise_or),
    ast.BitXor: Operator(operator.xor, np.bitwise_xor),
    ast.Lt: Operator(operator.lt, np.less),
    ast.LtE: Operator(operator.le, np.less_equal),
    ast.Gt: Operator(operator.gt, np.greater),
    ast.GtE: Operator(operator.ge, np.greater_equal),
    ast.Eq: Operator(operator.eq, np.equal),
    ast.NotEq: Operator(operator.ne, np.not_equal),
    ast.USub: Operator(operator.neg, np.negative),
    ast.UAdd: Operator(operator.pos, np.positive),
    ast.Invert: Operator(operator.invert, np.invert),
}
COMPARING = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
ABSOLUTE = Operator(abs, np.absolute)
_IMMUTABLE = (int, float, complex, str, bytes, tuple, type, type(None), np.generic, np.dtype)


def operate(t: Tracer, op: Operator, *values: Symbolic) -> Symbolic:
    """Apply a unary or binary operator."""
    numeric = all(isinstance(value, Scalar | Array | Union) for value in values)
    on_arrays = numeric and any(isinstance(value, Array) for value in values)
    if on_arrays and op.ufunc not in (np.matmul, np.power):
        return call_ufunc(t, op.ufunc, *values)
    return each_type(t, lambda *typed: _operate(t, op, *typed), *values)


def _operate(t: Tracer, op: Operator, *values: Symbolic) -> Symbolic:
    if (result := protocols.operate(t, op.function, values)) is not None:
        return result
    if not any(
        isinstance(value, Scalar | Array) and not getattr(value, "python", 0) for value in values
    ):
        values = tuple(map(enum_as_number, values))
    else:
        values = tuple(v if enum_as_number(v) is v else as_numeric(t, v) for v in values)
    known = [concrete(value) for value in values]
    if all(isinstance(item, _IMMUTABLE) for item in known):
        growth.check_constant(op.function, known)
        return literal(evaluated(op.function, *known))
    scalars = [value for value in values if isinstance(value, Scalar)]
    if len(scalars) == len(values):
        return _on_scalars(t, op, *scalars)
    # A NumPy scalar takes a sequence for an array, except that it can repeat one.
    spreads = any(not s.python for s in scalars) and op.ufunc is not np.multiply
    listed = any(class_of(value) in (list, tuple) for value in values)
    if spreads and listed and op.ufunc not in COMPARING:
        values = tuple(as_numeric(t, value) for value in values)
    if not any(isinstance(value, Array) for value in values):
        return _on_objects(t, op, *values)
    if op.ufunc is np.matmul:
        return matmul(t, *values)
    if op.ufunc in (np.equal, np.not_equal) and any(
        isinstance(v, Static) and v.pinned for v in values
    ):
        raise UnsupportedError("an array compared with an object")
    if op.ufunc is np.power:
        return _array_power(t, *values)
    return call_ufunc(t, op.ufunc, *values)


def _array_power(t: Tracer, base: Symbolic, exponent: Symbolic) -> Symbolic:
    """`**` has shortcuts of its own, which can change the dtype, and which vary by version."""
    if isinstance(base, Array) and isinstance(exponent, Scalar):
        usual = loop_types(np.power, [base, exponent], None)[-1]
        if base.dtype is BOOL or not exponent.python:
            squared = evaluated(operator.pow, sample(base), exponent.cls(2)).dtype
            if squared != usual.numpy:
                raise UnsupportedError("a power whose dtype depends on the exponent's value")
        if base.dtype.kind == "c" and exponent.python and exponent.dtype.kind in "if":
            shortcuts = {2: np.square, -1: np.reciprocal} if exponent.cls is int else {0.5: np.sqrt}
            if exponent.known in shortcuts:
                return apply(t, shortcuts[exponent.known], base)
    return raised(t, as_numeric(t, base), as_numeric(t, exponent))


def _on_scalars(t: Tracer, op: Operator, *values: Scalar) -> Symbolic:
    with warnings.catch_warnings(action="ignore"):
        cls = type(evaluated(op.function, *map(sample, values)))
    name = op.ufunc.__name__
    if cls in PYTHON_TYPES:  # Also for `1j * np.float64(x)`, as np.float64 is a float.
        return (
            numbers.binary(t, name, *values) if len(values) > 1 else numbers.unary(t, name, *values)
        )
    if name == "power" and any(value.python and value.dtype is BOOL for value in values):
        raise UnsupportedError("a power with a bool")
    result = raised(t, values[0], values[1]) if name == "power" else apply(t, op.ufunc, *values)
    if isinstance(result, Scalar) and result.cls is not cls:
        raise UnsupportedError(f"scalar `{name}` that differs from the ufunc")
    return result


def _on_objects(t: Tracer, op: Operator, *values: Symbolic) -> Symbolic:
    left, right = values[0], values[-1]
    classes, binary = list(map(class_of, values)), len(values) == 2
    if str in classes and op.ufunc is np.remainder:
        return texts.text(t, op.function, *values)
    alike = classes[0] is classes[-1] or (is_tuple(left) and is_tuple(right))
    if binary and op.ufunc is np.add and alike and comparisons.is_sequence(left):
        return (texts.added if str in classes else lists.concatenated)(t, left, right)
    if binary and op.ufunc is np.multiply and any(map(comparisons.is_sequence, values)):
        sequence, count = (left, right) if comparisons.is_sequence(left) else (right, left)
        if isinstance(count, Scalar) and count.dtype.is_integer:
            return lists.repeated(t, sequence, count)
    if (
        op.ufunc in (np.equal, np.not_equal)
        and (same := comparisons.equal(t, left, right)) is not None
    ):
        return python_bool(same if op.ufunc is np.equal else t.builder.negate(same))
    if op.ufunc in COMPARING and is_tuple(left) and is_tuple(right):
        return comparisons.ordered(t, op, items_of(t, left) or (), items_of(t, right) or ())
    if op.ufunc in COMPARING and classes == [str, str]:
        return python_bool(loading.is_true(t, heap.apply(t, op.function, left, right)))
    if str in classes and any(isinstance(value, Scalar) and value.python for value in values):
        raise WillRaiseError(f"`{op.ufunc.__name__}` of a string and a number")
    odd = next(value for value in values if not isinstance(value, Scalar))
    raise (
        wrong_type(odd, "an operand")
        if is_none(odd) and op.ufunc not in (np.equal, np.not_equal)
        else (UnsupportedError(f"`{op.ufunc.__name__}` of {describe(odd)} is not compiled"))
    )


def in_place(t: Tracer, op: Operator, target: Symbolic, value: Symbolic) -> Symbolic:
    """`target op= value`: an array is changed and returned, anything immutable is replaced."""

    def typed(left: Symbolic) -> Symbolic:
        if not isinstance(left, Array):
            if (
                class_of(left) is list
                and op.ufunc is np.add
                and not isinstance(value, Array | Union)
            ):
                list_methods.extend(t, left, value)
                return left
            if method := instances.special(t, left, f"__i{protocols.name_of(op.function)}__"):
                return protocols.operate_in_place(t, method, value)
            cls = class_of(left)
            if cls is None or hasattr(cls, f"__i{protocols.name_of(op.function)}__"):
                raise UnsupportedError(
                    f"this in-place operator on {describe(left)} is not compiled"
                )
            return operate(t, op, left, value)
        if op.ufunc is np.matmul:
            if len(as_numeric(t, value).shape) < 2:
                raise WillRaiseError("`@=` needs a matrix")
            return matmul(t, left, value, left)
        if op.ufunc is np.power and (left.dtype is BOOL or left.dtype.kind == "c"):
            result = as_numeric(t, operate(t, op, left, value))
            if result.dtype is not left.dtype:
                raise UnsupportedError("an in-place power that changes the dtype")
            return call_ufunc(t, np.positive, cast(t, result, left.dtype), out=left)
        if op.ufunc is np.power:
            return each_type(t, lambda right: raised(t, left, as_numeric(t, right), left), value)
        return call_ufunc(t, op.ufunc, left, value, out=left)

    return each_type(t, typed, target)


def as_float(t: Tracer, value: Scalar) -> Operand:
    if value.dtype.kind == "c":
        raise UnsupportedError("a float from a complex number")
    return t.builder.cast(value.operand, FLOAT64)

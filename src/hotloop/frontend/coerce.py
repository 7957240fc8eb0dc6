"""Reads symbolic values as what an operation needs: an index, a constant, a sequence, a truth."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend import attributes
from hotloop.frontend.control import split
from hotloop.frontend.errors import NoLoweringError, UnsupportedError, WillRaiseError
from hotloop.frontend.inputs import LONGEST_SEQUENCE
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    UNKNOWN,
    Array,
    Closure,
    Items,
    Keywords,
    Range,
    Scalar,
    Static,
    Symbolic,
    Union,
    concrete,
    describe,
    is_none,
    literal,
    python_bool,
    python_int,
)
from hotloop.ir import sizes
from hotloop.ir.dtypes import BOOL, INT64, UINT64, DType, from_numpy
from hotloop.ir.graph import Const, Operand, constant
from hotloop.ir.sizes import Expr, Shape

_HIGHEST_RANK = 32


def wrong_type(value: Symbolic, role: str) -> UnsupportedError:
    """The error for a value that cannot serve in a role."""
    if is_none(value) or isinstance(concrete(value), str):
        return WillRaiseError(f"{describe(value)} as {role}")
    return UnsupportedError(f"{describe(value)} as {role} is not compiled")


def evaluated(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a pure function while tracing. If it raises, so would the program."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except Exception as error:
        raise WillRaiseError(f"{type(error).__name__}: {error}") from None


def element(t: Tracer, array: Array) -> Scalar:
    """The only element of an array."""
    view = array.view.remap((), [sizes.ZERO] * len(array.shape))
    (value,) = t.builder.emit("read", [view], [array.dtype])
    return Scalar(sizes.symbol(value.id) if array.dtype is INT64 else value)


def widen(t: Tracer, scalar: Scalar) -> Expr:
    """A boolean or integer scalar as an int64 of the same value."""
    result = t.builder.index(t.builder.cast(scalar.operand, INT64))
    if scalar.dtype is UINT64:
        t.require(sizes.ZERO, result)
    elif scalar.dtype is not INT64:
        t.facts.limit(result, *scalar.dtype.limits)
    return result


def enum_as_number(value: Symbolic) -> Symbolic:
    """The value; but for a member of an `IntEnum` or the like, the Python number that it is."""
    if isinstance(value, Static) and issubclass(type(value.value), enum.Enum):
        held = value.value
        cls: Any = next((cls for cls in (int, float) if isinstance(held, cls)), None)
        if cls and type(held).__add__ is cls.__add__ and not isinstance(held, enum.Flag):
            return literal(cls(held))
    return value


def as_index(t: Tracer, value: Symbolic) -> Expr:
    """`operator.index(value)`."""
    match value := enum_as_number(value):
        case Union():
            value = split(t, value, lambda option: python_int(as_index(t, option)))
        case Array(shape=()):
            value = element(t, value)
    if not isinstance(value, Scalar):
        raise wrong_type(value, "an integer")
    if not (value.dtype.is_integer or value.cls is bool):
        raise WillRaiseError(f"{describe(value)} as an integer")
    return widen(t, value)


def fixed(t: Tracer, value: Symbolic, role: str) -> Any:
    """The object that a value is, made constant by a guard if need be."""
    if isinstance(value, Scalar) and value.dtype.kind in "biu" and value.known is None:
        number = t.assumptions.fix(widen(t, value))
        if number is not None:
            return value.cls(number)
    elif (known := concrete(value)) is not UNKNOWN:
        return known
    elif (items := items_of(t, value)) is not None:
        made = [fixed(t, item, role) for item in items]
        return tuple(made) if is_tuple(value) else made
    raise NoLoweringError(f"{role} is not known before the function runs")


def is_tuple(value: Symbolic) -> bool:
    held = value.value if isinstance(value, Static) else value
    return isinstance(held, tuple) or (isinstance(value, Items) and value.cls is not list)


def items_of(t: Tracer, value: Symbolic) -> tuple[Symbolic, ...] | None:
    """The items of a tuple or a list; None for anything else."""
    match value:
        case tuple():
            return value
        case Items():
            return value.items
        case Static(held) if _is_plain_sequence(held):
            if len(held) > LONGEST_SEQUENCE:
                raise NoLoweringError(f"{describe(value)} of over {LONGEST_SEQUENCE} items")
            count = t.inputs.length(value)
            return tuple(t.inputs.read("get_item", value, k, held[k]) for k in range(count))
    return None


def _is_plain_sequence(held: Any) -> bool:
    cls = type(held)
    return cls is list or (
        issubclass(cls, tuple)
        and all(
            getattr(cls, n) is getattr(tuple, n) for n in ("__getitem__", "__iter__", "__len__")
        )
    )


def mapping_of(t: Tracer, value: Symbolic) -> dict[Any, Symbolic] | None:
    """The entries of a dict, in an order that is not guarded; None for anything else."""
    if isinstance(value, Keywords):
        return value.items
    if not isinstance(value, Static) or type(held := value.value) is not dict:
        return None
    if len(held) > LONGEST_SEQUENCE or not all(type(key) in (str, int) for key in held):
        return None
    t.inputs.length(value)
    entries = {key: t.inputs.read("get_item", value, key, held[key]) for key in held}
    hidden = {key: attributes.variable_of(t, value, key) for key in held}
    return entries | {key: t.frame.variables[name] for key, name in hidden.items() if name}


def as_shape(t: Tracer, value: Symbolic) -> Shape:
    """Sizes as the user wrote them, so possibly negative."""
    items = items_of(t, value)
    if isinstance(value, Array) and value.shape:
        rank = t.assumptions.fix(value.shape[0]) if len(value.shape) == 1 else None
        if rank is None or rank > _HIGHEST_RANK:
            raise NoLoweringError("this array as a shape")
        items = tuple(
            element(t, Array(value.view.remap((), [sizes.integer(k)]))) for k in range(rank)
        )
    if any(isinstance(item, Scalar) and item.dtype is BOOL for item in items or [value]):
        raise WillRaiseError("a bool as a size")
    return tuple(t.narrow(as_index(t, item)) for item in ((value,) if items is None else items))


def as_dtype(t: Tracer, value: Symbolic, default: DType | None = None) -> DType:
    if default and is_none(value):
        return default
    return supported(evaluated(np.dtype, fixed(t, value, "the dtype")))


def supported(dtype: np.dtype[Any]) -> DType:
    if found := from_numpy(dtype):
        return found
    raise UnsupportedError(f"the dtype {dtype} is not compiled")


def as_axes(t: Tracer, value: Symbolic, rank: int) -> tuple[int, ...]:
    """Axes, counted from zero; all of them for None."""
    axes = fixed(t, value, "the axis")
    if axes is None:
        return tuple(range(rank))
    if isinstance(axes, list | bool) or not rank:
        raise NoLoweringError("an unusual axis")
    return tuple(evaluated(np.lib.array_utils.normalize_axis_tuple, axes, rank))


def as_axis(t: Tracer, value: Symbolic, rank: int) -> int:
    return int(
        evaluated(np.lib.array_utils.normalize_axis_index, fixed(t, value, "the axis"), rank)
    )


def truth(t: Tracer, value: Symbolic) -> Operand:
    """`bool(value)`."""
    match value:
        case Scalar(operand=Expr() as number):
            return t.assumptions.compare("not_equal", number, sizes.ZERO)
        case Scalar():
            if value.dtype is BOOL:
                return value.operand
            return t.builder.test("not_equal", value.operand, constant(0, value.dtype))
        case Array():
            for size in value.shape:
                t.require_equal(size, sizes.ONE)
            return truth(t, element(t, value))
        case Union():
            return truth(t, split(t, value, lambda option: python_bool(truth(t, option))))
        case Keywords():
            return Const(bool(value.items), BOOL)
        case Closure():
            return Const(True, BOOL)
        case Static(held) if not hasattr(held, "__bool__") and not hasattr(held, "__len__"):
            return Const(True, BOOL)
        case Static(held, pinned=True) if held is None or isinstance(held, str | int | np.dtype):
            return Const(bool(held), BOOL)
    return t.evaluator.truth_of(t, value)


def sample(value: Symbolic) -> Any:
    """A harmless object of a number's type, for asking NumPy what type a result has."""
    if isinstance(value, Scalar):
        return value.cls(1)
    assert isinstance(value, Array)
    return np.ones((1,) * len(value.shape), value.dtype.numpy)


def make_range(t: Tracer, start: Expr, stop: Expr, step: Expr = sizes.ONE) -> Range:
    start, stop, step = map(t.narrow, (start, stop, step))
    if t.assumptions.example(step) in (1, -1):
        step = sizes.integer(t.assumptions.fix(step) or 1)
    t.check(t.assumptions.compare("not_equal", step, sizes.ZERO))
    return Range(start, stop, step)


def range_of(t: Tracer, held: Static) -> Range:
    """An input that is a range."""
    ends = (t.inputs.attribute(held, name) for name in ("start", "stop", "step"))
    return make_range(t, *(as_index(t, end) for end in ends))


def range_length(t: Tracer, span: Range) -> Expr:
    """How many numbers a range has; not positive if it has none."""
    step, distance = span.step, span.stop - span.start
    if not t.assumptions.at_most(sizes.ONE, step):
        if t.assumptions.at_most(step, -sizes.ONE):
            step, distance = -step, -distance
        else:
            sign = t.builder.arithmetic("sign", step)
            t.facts.limit(sign, -1, 1)
            step, distance = step * sign, distance * sign
    return t.assumptions.quotient(distance + step - 1, step)


def non_negative(t: Tracer, size: Expr) -> Expr:
    if t.assumptions.at_most(sizes.ZERO, size):
        return size
    return t.assumptions.extreme("maximum", size, sizes.ZERO)


ZERO, ONE, TRUE, FALSE = literal(0), literal(1), literal(True), literal(False)
LAST = literal(-1)

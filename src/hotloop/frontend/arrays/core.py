"""Broadcasting, casts, elementwise primitives and writes: what the other rules are made of."""

from __future__ import annotations

import math
import signal
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from hotloop.frontend import conversions, lists
from hotloop.frontend.coerce import (
    element,
    enum_as_number,
    evaluated,
    items_of,
    non_negative,
    range_length,
    range_of,
    supported,
    widen,
    wrong_type,
)
from hotloop.frontend.errors import NoLoweringError, UnsupportedError, WillRaiseError
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    Array,
    Numeric,
    Range,
    Scalar,
    Selection,
    Static,
    Symbolic,
    Union,
    is_none,
)
from hotloop.ir import sizes
from hotloop.ir.dtypes import BOOL, FLOAT64, INT64, DType
from hotloop.ir.graph import Operand, View, constant
from hotloop.ir.memory import inverse, memory_order
from hotloop.ir.sizes import ONE, ZERO, Expr, Shape

_LARGEST_LITERAL = 256  # elements of an array made from a list, one by one
_ENUMS_ARE_WEAK = (np.int8(0) + signal.SIGINT).dtype == np.int8  # Any IntEnum will do.
_MOST_ELEMENTS_BITS = 36  # of the size of a new array that is not left to NumPy
_MOST_DEVICE_BITS = 47


def number(value: Any, dtype: DType) -> Scalar:
    return Scalar(constant(value, dtype))


def as_numeric(t: Tracer, value: Symbolic) -> Numeric:
    if isinstance(value, Scalar | Array):
        return value
    if isinstance(member := enum_as_number(value), Scalar):
        return Scalar(member.operand, python=_ENUMS_ARE_WEAK)
    if lists.is_real(value):
        return conversions.to_array(t, value)
    if isinstance(value, Static) and type(value.value) is range:
        value = range_of(t, value)
    if isinstance(value, Range):
        length = non_negative(t, t.narrow(range_length(t, value)))
        t.require(ONE, length)  # An empty one is an array of floats.
        return filled(t, (length,), value.start + value.step * sizes.axis(0), INT64)
    if isinstance(value, Union):
        raise NoLoweringError("an argument that has to be converted to an array")
    if items_of(t, value) is None:
        raise wrong_type(value, "an array")
    return from_nested(t, value, None)


def as_array(t: Tracer, value: Symbolic) -> Array:
    numeric = as_numeric(t, value)
    return numeric if isinstance(numeric, Array) else filled(t, (), numeric.operand, numeric.dtype)


def require_room(t: Tracer, shape: Shape) -> None:
    """Leave absurd sizes to NumPy, which refuses them. Fused code would start to walk them."""
    for size in shape:
        t.require(ZERO, size)
    _limit_size(t, shape)


def _limit_size(t: Tracer, shape: Shape) -> None:
    # On a GPU it is for the device to refuse an array, before the caller's own are written.
    bits = _MOST_DEVICE_BITS if len(t.options.array_types) > 1 else _MOST_ELEMENTS_BITS
    if math.prod(t.facts.interval(size)[1] for size in shape) <= 1 << bits:
        return
    builder, share = t.builder, sizes.integer(1 << bits // len(shape))
    if builder.depth_of(shape) and all(t.assumptions.at_most(size, share) for size in shape):
        return  # A guard on each size, in place of a check in a loop.
    total: Operand = constant(1, FLOAT64)  # In floats, since the product may not fit 64 bits.
    for size in shape:
        total = builder.scalar("multiply", FLOAT64, total, builder.cast(size, FLOAT64))
    t.check(builder.test("less_equal", total, constant(1 << bits, FLOAT64)))


def filled(
    t: Tracer, shape: Shape, value: Operand | None, dtype: DType, order: Sequence[int] = ()
) -> Array:
    """A new array of one value, or of an expression over its axes; None leaves it unset."""
    order = order or range(len(shape))
    if isinstance(value, Expr):
        value = sizes.at_axes(value, map(sizes.axis, inverse(order)))
    op, operands = ("empty", []) if value is None else ("cast", [value])
    view = t.builder.array(op, operands, dtype, tuple(shape[k] for k in order))
    return Array(view.transpose(inverse(order)))


def from_nested(t: Tracer, value: Symbolic, dtype: DType | None) -> Array:
    """`np.array` of nested lists and tuples."""
    leaves: list[tuple[tuple[int, ...], Numeric]] = []
    lengths: list[int] = []

    def collect(item: Symbolic, at: tuple[int, ...]) -> None:
        items = items_of(t, item)
        if items is None:
            if lists.is_real(item) or enum_as_number(item) is not item:
                item = as_numeric(t, item)
            if not isinstance(item, Scalar | Array) or len(leaves) > _LARGEST_LITERAL:
                raise NoLoweringError("a list that is long, or holds more than numbers")
            leaves.append((at, item))
            return
        if len(lengths) == len(at):
            lengths.append(len(items))
        if lengths[len(at)] != len(items):
            raise WillRaiseError("lists of unequal lengths")
        for k, inner in enumerate(items):
            collect(inner, (*at, k))

    collect(value, ())
    if (
        any(len(at) != len(lengths) for at, _ in leaves)
        or len({len(x.shape) for _, x in leaves}) > 1
    ):
        raise NoLoweringError("lists and arrays mixed at one depth")
    inner = leaves[0][1].shape if leaves else ()
    for _, leaf in leaves:
        for a, b in zip(inner, leaf.shape, strict=True):
            t.require_equal(a, b)
    if dtype is None:
        dtype = supported(np.result_type(*{x.dtype.numpy for _, x in leaves} or [float]))
    values = [assigned(t, leaf, dtype) for _, leaf in leaves]
    result = filled(t, (*map(sizes.integer, lengths), *inner), None, dtype)
    for (at, _), leaf in zip(leaves, values, strict=True):
        positions = [*map(sizes.integer, at), *map(sizes.axis, range(len(inner)))]
        write(t, Array(result.view.remap(inner, positions)), leaf)
    return result


# Broadcasting.


def _agree(t: Tracer, a: Expr, b: Expr, *, stretch_a: bool = True) -> Expr:
    """The size that two sizes broadcast to."""
    if b == ONE or (a == ONE and stretch_a):
        return a if b == ONE else b
    if t.assumptions.equal(a, b):
        return b if b.constant is not None else a
    if t.assumptions.equal(b, ONE):
        return a
    if stretch_a and t.assumptions.equal(a, ONE):
        return b
    if a.constant is not None and b.constant is not None:
        raise WillRaiseError("shapes that do not broadcast")
    lesson = ("broadcast", t.site)
    if lesson not in t.options.lessons:
        t.require_equal(a, b, lesson)
        return b if b.constant is not None else a
    test = t.builder.test
    a_is_one = test("equal", a, ONE) if stretch_a else constant(False, BOOL)
    t.check(t.builder.any([test("equal", a, b), test("equal", b, ONE), a_is_one]))
    size = t.builder.index(t.builder.select(a_is_one, b, a))
    if size not in (a, b):
        t.facts.limit(size, 0, max(t.facts.interval(a)[1], t.facts.interval(b)[1]))
    return size


def _long_axes(shape: Sequence[Expr]) -> int:
    return sum(size != ONE for size in shape)


def broadcast_shape(t: Tracer, shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    result = [ONE] * rank
    for shape in shapes:
        for k, size in enumerate(shape, rank - len(shape)):
            result[k] = _agree(t, result[k], size)
    if _long_axes(result) > max(1, *map(_long_axes, shapes)):  # Larger than any of its operands.
        _limit_size(t, tuple(size for size in result if size != ONE))
    return tuple(result)


def expand(t: Tracer, view: View, shape: Shape) -> View:
    """Broadcast a view to a shape that it is known to fit."""
    positions = []
    for k, size in enumerate(view.shape, len(shape) - len(view.shape)):
        if k < 0 or size == ONE:
            positions.append(ZERO)
        elif t.facts.equal(size, shape[k]):
            positions.append(sizes.axis(k))
        elif t.facts.equal(size, ONE):
            positions.append(ZERO)
        else:
            moves = t.builder.cast(t.builder.test("not_equal", size, ONE), INT64)
            positions.append(sizes.axis(k) * t.builder.index(moves))
    return view.remap(shape, positions)


def stretched(t: Tracer, value: Numeric, shape: Shape, *, squeeze: bool = False) -> Operand:
    """Broadcast a value to a shape, or exit. `squeeze` allows extra leading axes of length 1."""
    if isinstance(value, Scalar):
        return value.operand
    extra = len(value.shape) - len(shape)
    if extra > 0 and not squeeze:
        raise WillRaiseError("shapes that do not broadcast")
    for k, size in enumerate(value.shape, -extra):
        _agree(t, ONE if k < 0 else shape[k], size, stretch_a=False)
    return expand(t, value.view, shape)


# Elementwise primitives.


def content(t: Tracer, operand: Operand) -> Hashable:
    """Equal for operands that are sure to hold equal elements."""
    if not isinstance(operand, View):
        return operand
    first = t.contents.get((t.epoch, operand.base.id), operand.base.id)
    return t.epoch, first, operand.index, tuple(map(t.facts.resolve, operand.shape))


def primitive(t: Tracer, op: str, dtype: DType, *values: Numeric) -> Numeric:
    """Apply a primitive, with broadcasting but no promotion."""
    values = tuple(element(t, v) if isinstance(v, Array) and not v.shape else v for v in values)
    arrays = [value for value in values if isinstance(value, Array)]
    if not arrays:
        scalars = [value.operand for value in values if isinstance(value, Scalar)]
        return Scalar(t.builder.scalar(op, dtype, *scalars))
    shape = broadcast_shape(t, [array.shape for array in arrays])
    operands = [v.operand if isinstance(v, Scalar) else expand(t, v.view, shape) for v in values]
    order = memory_order([o for o in operands if isinstance(o, View)], len(shape))
    if order != sorted(order):
        operands = [o.transpose(order) if isinstance(o, View) else o for o in operands]
    view = t.builder.array(op, operands, dtype, tuple(shape[k] for k in order))
    recipe = (op, dtype, *(content(t, operand) for operand in operands))
    t.contents[t.epoch, view.base.id] = t.contents.setdefault(recipe, view.base.id)
    result = Array(view.transpose(inverse(order)))
    if (mask := selected_by(t, *arrays)) is not None:
        # Keep the same operation on the whole arrays too, for a masked write or sum to use.
        whole = [v.selection.source if isinstance(v, Array) and v.selection else v for v in values]
        result.selection = Selection(mask, as_array(t, primitive(t, op, dtype, *whole)), t.epoch)
    return result


def selected_by(t: Tracer, *arrays: Array) -> View | None:
    """The mask, if each of the arrays is some other array indexed by one and the same mask."""
    masks = [a.selection.mask for a in arrays if a.selection and a.selection.epoch == t.epoch]
    if len(masks) == len(arrays) and len({content(t, mask) for mask in masks}) == 1:
        return masks[0]
    return None


def copied(t: Tracer, array: Array, dtype: DType, order: Sequence[int] | None = None) -> Array:
    """A copy, with its axes laid out in `order`, or as the original's are."""
    order = memory_order([array.view], len(array.shape)) if order is None else order
    source = array.view.transpose(order)
    return Array(t.builder.array("cast", [source], dtype, source.shape).transpose(inverse(order)))


def cast(t: Tracer, value: Numeric, dtype: DType) -> Numeric:
    """Convert as `astype` does. A Python integer has to fit, as in NumPy's operations."""
    if value.dtype.kind == "c" and dtype.kind in "iuf":
        raise UnsupportedError("a cast that drops the imaginary part")
    if isinstance(value, Scalar) and value.python and isinstance(value.operand, Expr):
        if dtype.is_integer:
            _require_within(t, value.operand, dtype)
        elif dtype.is_inexact:
            value = Scalar(t.builder.cast(value.operand, FLOAT64))
    if value.dtype is dtype:
        return Scalar(value.operand) if isinstance(value, Scalar) else value
    narrow_integer = value.dtype.itemsize < 8 and not value.dtype.is_inexact
    if isinstance(value, Scalar) and dtype is INT64 and narrow_integer:
        return Scalar(widen(t, value))
    return primitive(t, "cast", dtype, value)


def _require_within(t: Tracer, value: Expr, dtype: DType) -> None:
    low, high = dtype.limits
    have_low, have_high = t.facts.interval(value)
    if low > max(have_low, INT64.limits[0]):
        t.require(sizes.integer(low), value)
    if high < min(have_high, INT64.limits[1]):
        t.require(value, sizes.integer(high))


def assigned(t: Tracer, value: Numeric, dtype: DType) -> Numeric:
    """Convert as assignment to an element does, which refuses scalars that do not fit."""
    if isinstance(value, Scalar) and dtype.is_integer and value.dtype is not dtype:
        if value.dtype.kind == "f":
            real = t.builder.cast(value.operand, FLOAT64)
            low, high = (constant(limit, FLOAT64) for limit in dtype.limits)
            one = constant(1, FLOAT64)
            above = t.builder.test("greater", real, t.builder.scalar("subtract", FLOAT64, low, one))
            below = t.builder.test("less", real, t.builder.scalar("add", FLOAT64, high, one))
            t.check(t.builder.all([above, below]))
        elif value.dtype.is_integer and not np.can_cast(value.dtype.numpy, dtype.numpy):
            _require_within(t, widen(t, value), dtype)
    return cast(t, value, dtype)


def promoted(*values: Numeric) -> DType:
    """`np.result_type`, in which Python numbers are weak."""
    kinds = [v.cls() if isinstance(v, Scalar) and v.python else v.dtype.numpy for v in values]
    return supported(evaluated(np.result_type, *kinds))


def inexact(dtype: DType) -> DType:
    return dtype if dtype.is_inexact else FLOAT64


# Writes.


def require_writeable(target: Array) -> None:
    if not target.writeable:
        raise WillRaiseError("the array is read-only")


def written_to(t: Tracer, out: Symbolic, result: Numeric) -> Numeric:
    """The result, or an `out` of just its shape that has taken it."""
    if is_none(out):
        return result
    if not isinstance(out, Array) or len(out.shape) != len(result.shape):
        raise NoLoweringError("an `out` that is not an array of the result's rank")
    if not np.can_cast(result.dtype.numpy, out.dtype.numpy, "same_kind"):
        raise NoLoweringError("an `out` of another kind")
    for have, want in zip(out.shape, result.shape, strict=True):
        t.require_equal(have, want)
    write(t, out, cast(t, result, out.dtype))
    return out


def write(t: Tracer, target: Array, value: Numeric, mask: View | None = None) -> None:
    """Store a value that has the target's dtype, broadcasting it."""
    require_writeable(target)
    operand = stretched(t, value, target.shape, squeeze=True)
    if operand != target.view:
        t.effect(target.view.base)
        t.builder.emit("write", [target.view, operand, *([mask] if mask else [])])

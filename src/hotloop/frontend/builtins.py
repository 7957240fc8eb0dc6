"""Rules for Python's built-in functions and for `math`."""

from __future__ import annotations

import ast
import cmath
import functools
import math
import operator
import time
from typing import Any

import numpy as np

from hotloop.frontend import iterables, loading, numbers, protocols
from hotloop.frontend.arrays.ufuncs import call_ufunc
from hotloop.frontend.coerce import (
    FALSE,
    ZERO,
    as_index,
    element,
    enum_as_number,
    evaluated,
    fixed,
    make_range,
    truth,
    wrong_type,
)
from hotloop.frontend.errors import NoLoweringError, UnsupportedError, WillRaiseError
from hotloop.frontend.operators import ABSOLUTE, OPERATORS, Operator, as_float, operate
from hotloop.frontend.table import rule
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    NONE,
    UNKNOWN,
    Array,
    Range,
    Scalar,
    Slice,
    Static,
    Symbolic,
    Walk,
    Zipped,
    class_of,
    concrete,
    describe,
    is_none,
    literal,
    python_bool,
    python_int,
)
from hotloop.ir import sizes
from hotloop.ir.dtypes import COMPLEX128, FLOAT64
from hotloop.ir.graph import constant

_CLOSE = literal(1e-9)


def _scalar(t: Tracer, value: Symbolic) -> Scalar:
    if isinstance(value := enum_as_number(value), Array) and not value.shape:
        return element(t, value)
    if not isinstance(value, Scalar):
        raise (
            wrong_type(value, "a number")
            if is_none(value)
            else UnsupportedError(f"{describe(value)} as a number")
        )
    return value


@rule(len)
def _len(t: Tracer, value: Symbolic, /) -> Symbolic:
    if isinstance(text := concrete(value), str):
        return python_int(len(text))
    if isinstance(value, Zipped | Walk):
        raise WillRaiseError("an iterator has no length")
    if (size := protocols.call(t, value, "__len__")) is not None:
        t.require(sizes.ZERO, count := as_index(t, size))
        return python_int(count)
    return python_int(iterables.size(t, value))


@rule(range)
def _range(t: Tracer, first: Symbolic, /, *rest: Symbolic) -> Range:
    if len(rest) > 2:
        raise WillRaiseError("range takes at most three arguments")
    return make_range(
        t, *(as_index(t, value) for value in ((first, *rest) if rest else (ZERO, first)))
    )


@rule(slice)
def _slice(
    t: Tracer, first: Symbolic, second: Symbolic | None = None, step: Symbolic = NONE, /
) -> Slice:
    return Slice(NONE, first, NONE) if second is None else Slice(first, second, step)


@rule(zip)
def _zip(t: Tracer, first: Symbolic, /, *rest: Symbolic, strict: Symbolic = FALSE) -> Zipped:
    parts = tuple(iterables.iterable(t, part) for part in (first, *rest))
    if fixed(t, strict, "strict"):
        lengths = [iterables.exact_length(t, part) for part in parts]
        for length in lengths[1:]:
            t.require_equal(lengths[0], length)
    return Zipped(parts)


@rule(enumerate)
def _enumerate(t: Tracer, iterable: Symbolic, start: Symbolic = ZERO) -> Zipped:
    return Zipped((iterables.iterable(t, iterable),), t.narrow(as_index(t, start)))


rule(abs)(lambda t, value, /: operate(t, ABSOLUTE, value))
rule(pow)(lambda t, base, exp: operate(t, OPERATORS[ast.Pow], base, exp))
rule(bool)(lambda t, value=FALSE, /: python_bool(truth(t, value)))
rule(int)(lambda t, value, /: numbers.to_integer(t, _scalar(t, value)))


@rule(float)
def _float(t: Tracer, value: Symbolic = ZERO, /) -> Symbolic:
    if isinstance(text := concrete(value), str):
        return literal(evaluated(float, text))
    if class_of(own := protocols.call(t, value, "__float__") or NONE) is float:
        return own
    return Scalar(as_float(t, _scalar(t, value)), python=True)


@rule(complex)
def _complex(t: Tracer, real: Symbolic = ZERO, imag: Symbolic | None = None) -> Scalar:
    if imag is None:
        return Scalar(t.builder.cast(_scalar(t, real).operand, COMPLEX128), python=True)
    parts = (as_float(t, _scalar(t, part)) for part in (real, imag))
    return Scalar(t.builder.scalar("complex", COMPLEX128, *parts), python=True)


@rule(round)
def _round(t: Tracer, number: Symbolic, ndigits: Symbolic = NONE) -> Symbolic:
    if not is_none(ndigits):
        if not isinstance(number, Scalar) or number.cls not in (int, float, np.float64):
            raise NoLoweringError(f"rounding {describe(number)} to digits")
        return loading.applied(t, round, [number, python_int(as_index(t, ndigits))], number.cls)
    if not isinstance(number, Scalar) or number.cls is np.bool_:
        raise UnsupportedError(f"rounding {describe(number)}")
    return numbers.to_integer(t, number, "rint")


@rule(divmod)
def _divmod(t: Tracer, a: Symbolic, b: Symbolic, /) -> Symbolic:
    return tuple(operate(t, OPERATORS[op], a, b) for op in (ast.FloorDiv, ast.Mod))


def known_class(value: Symbolic) -> Any:
    if (cls := class_of(value)) is None:
        raise UnsupportedError(f"the class of {describe(value)}")
    return cls


rule(type)(lambda t, value, /: Static(known_class(value)))


@rule(isinstance)
def _isinstance(t: Tracer, value: Symbolic, classes: Symbolic, /) -> Symbolic:
    return literal(evaluated(issubclass, known_class(value), fixed(t, classes, "the class")))


def _math(function: Any, ufunc: np.ufunc, t: Tracer, *args: Symbolic) -> Symbolic:
    known = concrete(args)
    if known is not UNKNOWN:
        return literal(evaluated(function, *known))
    if function is math.log and len(args) == 2:
        return operate(t, OPERATORS[ast.Div], *(_math(function, ufunc, t, arg) for arg in args))
    if function is math.hypot and len(args) > 2:
        return functools.reduce(functools.partial(_math, function, ufunc, t), args)
    if len(args) != ufunc.nin:
        raise UnsupportedError(f"math.{function.__name__} of {len(args)} arguments")
    reals = [as_float(t, _scalar(t, arg)) for arg in args]
    if function is math.pow:  # It has none of `np.power`'s shortcuts.
        result = t.builder.scalar("power", FLOAT64, *reals)
    else:
        result = _scalar(t, call_ufunc(t, ufunc, *map(Scalar, reals))).operand
    if function.__name__ not in _NEVER_RAISE:
        numbers.finite(t, result, *reals)
    return Scalar(result, python=True)


_NEVER_RAISE = (
    "isnan isinf isfinite fabs copysign tanh atan atan2 asinh cbrt degrees radians".split()
)
_RENAMED = {name: f"arc{name[1:]}" for name in "asin acos atan atan2 asinh acosh atanh".split()}
_MAY_RAISE = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh hypot fmod pow".split()
for _name in {*_NEVER_RAISE, *_RENAMED, *_MAY_RAISE}:
    _function = getattr(math, _name)
    rule(_function)(functools.partial(_math, _function, getattr(np, _RENAMED.get(_name, _name))))
rule(math.trunc)(lambda t, value, /: numbers.to_integer(t, _real(t, value)))
rule(math.floor)(lambda t, value, /: numbers.to_integer(t, _real(t, value), "floor"))
rule(math.ceil)(lambda t, value, /: numbers.to_integer(t, _real(t, value), "ceil"))


def _getter(cls: Any, t: Tracer, key: Symbolic, /) -> Symbolic:
    return Static(evaluated(cls, fixed(t, key, "the key")))


rule(operator.itemgetter)(functools.partial(_getter, operator.itemgetter))
rule(operator.attrgetter)(functools.partial(_getter, operator.attrgetter))


def _as_function(op: Operator, t: Tracer, /, *values: Symbolic) -> Symbolic:
    if len(values) != op.ufunc.nin:
        raise WillRaiseError("the wrong number of operands")
    return operate(t, op, *values)


def _called(function: Any, cls: type, t: Tracer, /, *args: Symbolic) -> Symbolic:
    """Python's own function, where a rewrite would gain little."""
    if (known := concrete(args)) is not UNKNOWN:
        return literal(evaluated(function, *known))
    if not t.has_heap or not all(isinstance(arg, Scalar) for arg in args):
        raise NoLoweringError("these arguments have no compiled form")
    return loading.applied(t, function, args, cls)


for _cls, _names in {
    int: "comb factorial gcd isqrt lcm perm",
    float: "erfc gamma ldexp lgamma nextafter remainder ulp",
}.items():
    for _function in (getattr(math, name) for name in _names.split()):
        rule(_function)(functools.partial(_called, _function, _cls))
for _function in (getattr(cmath, name) for name in "cos exp log rect sin sqrt tan tanh".split()):
    rule(_function)(functools.partial(_called, _function, complex))
for _clock in (time.time, time.perf_counter, time.monotonic, time.process_time):
    rule(_clock)(
        functools.partial(lambda clock, t, /: loading.applied(t, clock, (), float), _clock)
    )
for _operator in (*OPERATORS.values(), Operator(operator.abs, np.absolute)):
    rule(_operator.function)(functools.partial(_as_function, _operator))
rule(cmath.phase)(functools.partial(_called, cmath.phase, float))


@rule(math.isclose)
def _isclose(
    t: Tracer, a: Symbolic, b: Symbolic, *, rel_tol: Symbolic = _CLOSE, abs_tol: Symbolic = ZERO
) -> Scalar:
    x, y, relative, absolute = (as_float(t, _scalar(t, v)) for v in (a, b, rel_tol, abs_tol))
    test, scalar, zero = t.builder.test, t.builder.scalar, constant(0, FLOAT64)
    t.check(t.builder.all(test("greater_equal", limit, zero) for limit in (relative, absolute)))
    limits = [absolute, *(scalar("multiply", FLOAT64, relative, v) for v in (x, y))]
    gap, *limits = (
        scalar("fabs", FLOAT64, v) for v in (scalar("subtract", FLOAT64, y, x), *limits)
    )
    near = t.builder.any(test("less_equal", gap, limit) for limit in limits)
    close = t.builder.all([test("isfinite", x), test("isfinite", y), near])
    return python_bool(t.builder.any([test("equal", x, y), close]))


@rule(math.dist)
def _distance(t: Tracer, p: Symbolic, q: Symbolic, /) -> Symbolic:
    first = iterables.unrolled(t, p)
    pairs = zip(first, iterables.unrolled(t, q, len(first)), strict=True)
    gaps = [
        operate(t, OPERATORS[ast.Sub], *(_float(t, _scalar(t, x)) for x in pair)) for pair in pairs
    ]
    return _math(math.hypot, np.hypot, t, *gaps, *[ZERO] * (2 - len(gaps)))


def _real(t: Tracer, value: Symbolic) -> Scalar:
    scalar = _scalar(t, value)
    return scalar if scalar.python else Scalar(as_float(t, scalar), python=True)

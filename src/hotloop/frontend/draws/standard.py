"""Draws from Python's own `random`, which NumPy programs often mix with NumPy's."""

from __future__ import annotations

import functools

import numpy as np

from hotloop.frontend.arrays.core import as_array, cast, number, require_writeable
from hotloop.frontend.coerce import ONE, ZERO, as_index, range_length
from hotloop.frontend.draws import sequences
from hotloop.frontend.draws.choices import shuffle_items
from hotloop.frontend.draws.distributions import positive, require
from hotloop.frontend.draws.integers import up_to
from hotloop.frontend.draws.source import Source, method, numeric, read
from hotloop.frontend.errors import NoLoweringError
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    NONE,
    Array,
    Range,
    Scalar,
    Static,
    Symbolic,
    class_of,
    is_none,
    python_int,
)
from hotloop.ir import sizes
from hotloop.ir.dtypes import FLOAT64, INT64
from hotloop.ir.sizes import Expr

_WIDEST = 1 << 61  # bound of a range, whose width then fits 64 bits


def _integer(t: Tracer, value: Symbolic, bound: int = _WIDEST) -> Expr:
    if not isinstance(value, Scalar) or not isinstance(value.operand, Expr):
        raise NoLoweringError("a bound that is not a 64-bit integer")
    if abs(t.assumptions.example(value.operand) or 0) > bound:
        raise NoLoweringError("a huge bound")
    t.require(sizes.integer(-bound), value.operand)
    t.require(value.operand, sizes.integer(bound))
    return value.operand


def _reals(t: Tracer, *values: Symbolic) -> tuple[list[Scalar], bool]:
    """Parameters as doubles, and whether arithmetic on them gives a Python float."""
    made, python = [], True
    for value in values:
        if not isinstance(value, Scalar) or value.cls not in (int, float, np.int64, np.float64):
            raise NoLoweringError("a parameter that is not a plain number")
        if value.dtype is INT64:
            _integer(t, value, 1 << 52)  # Then a difference is the same in doubles.
        made.append(Scalar(t.builder.cast(value.operand, FLOAT64)))
        python &= value.python
    return made, python


@method(python="random")
def _random(s: Source, /) -> Scalar:
    return Scalar(s.one("random", FLOAT64), python=True)


@method(python="uniform")
def _uniform(s: Source, a: Symbolic, b: Symbolic) -> Scalar:
    (low, high), python = _reals(s.t, a, b)
    apply = s.t.builder.scalar
    width = apply("subtract", FLOAT64, high.operand, low.operand)
    offset = apply("multiply", FLOAT64, width, s.one("random", FLOAT64))
    return Scalar(apply("add", FLOAT64, low.operand, offset), python)


def _normal(sampler: str, s: Source, mu: Symbolic = ZERO, sigma: Symbolic = ONE) -> Scalar:
    (mean, deviation), python = _reals(s.t, mu, sigma)
    return Scalar(s.one(sampler, FLOAT64, mean.operand, deviation.operand), python)


for _sampler in ("gauss", "normalvariate"):
    method(python=_sampler)(functools.partial(_normal, _sampler))


@method(python="expovariate")
def _expovariate(s: Source, lambd: Symbolic) -> Scalar:
    (rate,), python = _reals(s.t, lambd)
    s.t.check(s.t.builder.test("not_equal", rate.operand, number(0, FLOAT64).operand))
    return Scalar(s.one("expovariate", FLOAT64, rate.operand), python)


def _index(s: Source, count: Expr) -> Expr:
    s.t.require(sizes.ONE, count)
    return up_to(s, count - 1, "below")


def _within(s: Source, span: Range) -> Scalar:
    if not s.t.assumptions.at_most(sizes.ONE, span.step * span.step):
        raise NoLoweringError("a step that may be zero")
    return python_int(span.start + span.step * _index(s, range_length(s.t, span)))


@method(python="randrange")
def _randrange(s: Source, start: Symbolic, stop: Symbolic = NONE, step: Symbolic = ONE) -> Scalar:
    if is_none(stop) and step is ONE:
        start, stop = ZERO, start
    first, last = _integer(s.t, start), _integer(s.t, stop)
    return _within(s, Range(first, last, _integer(s.t, step, 1 << 30)))


@method(python="randint")
def _randint(s: Source, a: Symbolic, b: Symbolic) -> Scalar:
    return _within(s, Range(_integer(s.t, a), _integer(s.t, b) + 1, sizes.ONE))


def _length(t: Tracer, items: Symbolic, *also: type) -> Expr:
    """Of a sequence that is not empty."""
    if class_of(items) not in (list, tuple, str, range, *also):
        raise NoLoweringError("an unusual sequence")
    length = as_index(t, t.evaluator.call(t, Static(len), [items], {}))
    t.require(sizes.ONE, length)
    return length


@method(python="choice")
def _choice(s: Source, seq: Symbolic) -> Symbolic:
    if isinstance(seq, Range):
        return _within(s, seq)
    _length(s.t, seq, np.ndarray)
    return s.inline(sequences.choice, seq)


@method(python="sample")
def _sample(s: Source, population: Symbolic, k: Symbolic) -> Symbolic:
    t, count = s.t, _integer(s.t, k, 1 << 30)
    t.require(sizes.ZERO, count)
    t.require(count, _length(t, population))
    return s.inline(sequences.sample, population, python_int(count))


@method(python="choices")
def _choices(
    s: Source, population: Symbolic, weights: Symbolic = NONE, *, k: Symbolic = ONE
) -> Symbolic:
    t = s.t
    length, count = _length(t, population, np.ndarray), python_int(_integer(t, k, 1 << 30))
    if is_none(weights):
        return s.inline(sequences.choices, population, count)
    given = numeric(t, weights, "if")
    if len(given.shape) != 1 or given.dtype not in (INT64, FLOAT64):
        raise NoLoweringError("unusual weights")
    t.require_equal(given.shape[0], length)
    shares = as_array(t, cast(t, given, FLOAT64))
    require(t, "greater_equal", shares, 0)
    sums = t.builder.array("scan", [shares.view], FLOAT64, shares.shape, op="add", axis=0)
    total = Scalar(read(t, sums, length - 1))
    positive(t, total)
    require(t, "less", total, 2.0**53)  # Python adds integers exactly.
    return s.inline(sequences.weighted_choices, population, count, Array(sums))


@method(python="shuffle")
def _shuffle(s: Source, x: Symbolic) -> Symbolic:
    if class_of(x) is list and s.t.has_heap:
        return s.inline(sequences.shuffle, x)
    if not isinstance(x, Array) or len(x.shape) != 1:
        raise NoLoweringError("shuffling anything but a vector or a list")
    require_writeable(x)
    shuffle_items(s, x.view, "below")
    return NONE

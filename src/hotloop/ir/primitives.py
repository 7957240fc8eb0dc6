"""The elementwise primitives, each defined once.

Every elementwise NumPy ufunc with one output is a primitive under its own name. Its operands
already have the dtypes of the ufunc's loop, so no promotion happens here. Primitives are total:
they never trap, which lets passes run them early or on elements that a mask discards.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.ir import philox
from hotloop.ir.dtypes import DType


@dataclass(frozen=True)
class Primitive:
    name: str
    arity: int
    reference: Callable[..., Any]  # NumPy's answer, up to a cast to the result's dtype
    cost: int = 1  # roughly, in vector instructions


def _complex(real: Any, imag: Any) -> Any:
    real, imag = np.broadcast_arrays(real, imag)
    result = np.empty(real.shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


def _power(base: Any, exponent: Any) -> Any:
    if exponent.dtype.kind == "i":  # A check precedes this, so a negative one is never looked at.
        exponent = np.maximum(exponent, 0)
    return np.power(base, exponent)


def _overflows(operation: Callable[[int, int], int]) -> Callable[[Any, Any], bool]:
    return lambda a, b: not -(1 << 63) <= operation(int(a), int(b)) < 1 << 63


_CHEAP = """add subtract multiply negative positive absolute fabs conjugate square sign signbit
    copysign maximum minimum fmax fmin floor ceil trunc rint isnan isinf isfinite equal not_equal
    less less_equal greater greater_equal logical_and logical_or logical_xor logical_not invert
    bitwise_and bitwise_or bitwise_xor left_shift right_shift degrees radians deg2rad rad2deg"""
_COSTS = dict.fromkeys(_CHEAP.split(), 1) | {"divide": 6, "reciprocal": 6, "sqrt": 8}
_COSTS |= {"bitwise_count": 4}
_TRANSCENDENTAL = 30

_UFUNCS = [
    Primitive(ufunc.__name__, ufunc.nin, ufunc, _COSTS.get(ufunc.__name__, _TRANSCENDENTAL))
    for ufunc in vars(np).values()
    if isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and ufunc.signature is None
]
_OWN = [
    Primitive("cast", 1, lambda x: x, cost=0),  # with equal dtypes, a copy
    Primitive("where", 3, np.where),
    Primitive("real", 1, np.real, cost=0),
    Primitive("imag", 1, np.imag, cost=0),
    Primitive("complex", 2, _complex, cost=0),
    Primitive("power", 2, _power, cost=2 * _TRANSCENDENTAL),
    Primitive("quotient", 2, lambda a, b: (a - np.fmod(a, b)) // b, cost=6),  # rounds to zero
    Primitive("multiply_add", 3, lambda a, b, c: a * b + c),  # may round once or twice
    Primitive("add_overflows", 2, _overflows(lambda a, b: a + b)),
    Primitive("subtract_overflows", 2, _overflows(lambda a, b: a - b)),
    Primitive("multiply_overflows", 2, _overflows(lambda a, b: a * b)),
    Primitive("multiply_high", 2, philox.multiply_high, cost=3),  # of uint32 only
    Primitive("tame_log", 1, lambda x: np.log(x), cost=_TRANSCENDENTAL),  # of a normal number > 0
    Primitive("tame_sqrt", 1, lambda x: np.sqrt(x), cost=8),  # of that or 0, and within 2 ULP
    *(
        Primitive(op, 4 + (op == "random_integers"), reference, cost=4 * _TRANSCENDENTAL)
        for op, reference in philox.REFERENCES.items()
    ),
]
# The ufuncs of `scipy.special` that are primitives, with how many operands each takes.
SPECIAL = dict.fromkeys(
    """erf erfc erfcx erfinv erfcinv ndtr ndtri log_ndtr expit logit log_expit gamma gammaln psi
    j0 j1 y0 y1 i0 i1 k0 k1 expi exp1""".split(),
    1,
) | dict.fromkeys("xlogy xlog1py beta betaln".split(), 2)


def _special(name: str) -> Callable[..., Any]:
    if name == "erf":  # It also stands for `math.erf`, where there may be no SciPy.
        return lambda x: np.vectorize(math.erf, [float])(x)
    return lambda *operands: getattr(importlib.import_module("scipy.special"), name)(*operands)


_SPECIAL = [Primitive(n, arity, _special(n), 2 * _TRANSCENDENTAL) for n, arity in SPECIAL.items()]
PRIMITIVES = {primitive.name: primitive for primitive in _UFUNCS + _OWN + _SPECIAL}

# What a back end prints for these if it has nothing quicker.
STAND_INS = {"tame_log": "log", "tame_sqrt": "sqrt"}

# The primitives that `reduce` and `fold` take: associative and commutative, up to rounding.
REDUCERS = frozenset(
    "add multiply maximum minimum fmax fmin bitwise_and bitwise_or bitwise_xor".split()
)


def evaluate(name: str, dtype: DType, operands: Sequence[Any]) -> Any:
    """Apply a primitive to NumPy scalars or arrays. The result may be one of the operands."""
    with np.errstate(all="ignore"):
        result = np.asarray(PRIMITIVES[name].reference(*operands))
        if result.dtype.kind == "c" and dtype.kind in "iuf":
            result = result.real
        return result.astype(dtype.numpy, copy=False)[()]


def identity(op: str, dtype: DType) -> Any:
    """The value that leaves the other operand of a reducer as it is."""
    match op:
        case "multiply":
            return 1
        case "bitwise_and":
            return -1 if dtype.kind == "i" else dtype.limits[1]
        case "fmax" | "fmin" if dtype.is_inexact:
            return np.nan
        case "maximum" | "fmax":
            return -np.inf if dtype.is_inexact else dtype.limits[0]
        case "minimum" | "fmin":
            return np.inf if dtype.is_inexact else dtype.limits[1]
    return 0

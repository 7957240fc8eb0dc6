"""Library functions that a few instructions compute for usual operands.

Each form gives a result, and the lanes in which it holds. NumPy's own loop supplies the others.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from hotloop.backends.cpu.writer import Reg

Do = Callable[..., Reg]  # applies a primitive, with one rounding, to registers and numbers
Form = Callable[..., tuple[Reg, Reg]]


def complex_exp(do: Do, z: Reg) -> tuple[Reg, Reg]:
    x, y = do("real", z), do("imag", z)
    largest = math.floor(math.log(np.finfo(x.dtype.numpy).max)) - 1.0
    tame = do("less", do("absolute", x), largest), do("less", do("absolute", y), math.inf)
    scale = do("exp", x)
    parts = (do("multiply", scale, do(op, y)) for op in ("cos", "sin"))
    return do("complex", *parts), do("bitwise_and", *tame)


def logaddexp(do: Do, x: Reg, y: Reg) -> tuple[Reg, Reg]:
    """Where the last sum cancels, it would magnify the error of the logarithm."""
    gap = do("absolute", do("subtract", x, y))
    rest = do("log1p", do("exp", do("negative", gap)))
    result = do("add", do("maximum", x, y), rest)
    return result, do("greater_equal", do("absolute", result), rest)


def fmod(do: Do, a: Reg, b: Reg) -> tuple[Reg, Reg]:
    """The rounded quotient is right or one too large, and either leaves an exact remainder."""
    size, unit = do("absolute", a), do("absolute", b)
    ratio = do("divide", size, unit)
    rest = do("fma", do("negative", do("trunc", ratio)), unit, size)
    rest = do("where", do("less", rest, 0.0), do("add", rest, unit), rest)
    countable = do("less", ratio, 2.0 ** np.finfo(a.dtype.numpy).nmant)
    return do("copysign", rest, a), do("bitwise_and", countable, do("less", unit, math.inf))


def _is_behind(do: Do, rest: Reg, b: Reg) -> Reg:
    """Whether a remainder has the opposite sign to its divisor."""
    return do("where", do("less", b, 0.0), do("greater", rest, 0.0), do("less", rest, 0.0))


def remainder(do: Do, a: Reg, b: Reg) -> tuple[Reg, Reg]:
    rest, holds = fmod(do, a, b)
    rest = do("where", _is_behind(do, rest, b), do("add", rest, b), rest)
    return do("copysign", rest, b), holds


def floor_divide(do: Do, a: Reg, b: Reg) -> tuple[Reg, Reg]:
    """As in Python, the quotient is taken once the remainder is gone, and then made whole."""
    rest, holds = fmod(do, a, b)
    rough = do("divide", do("subtract", a, rest), b)
    rough = do("where", _is_behind(do, rest, b), do("subtract", rough, 1.0), rough)
    below = do("floor", rough)
    nearer_above = do("greater", do("subtract", rough, below), 0.5)
    whole = do("where", nearer_above, do("add", below, 1.0), below)
    return do("copysign", whole, do("multiply", a, b)), holds


# By the primitive and the kind of its operands. Outside kernels, `exp` is the C library's.
IN_KERNELS: dict[tuple[str, str], Form] = {("exp", "c"): complex_exp, ("logaddexp", "f"): logaddexp}
WITH_FMA: dict[tuple[str, str], Form] = {
    (form.__name__, "f"): form for form in (fmod, remainder, floor_divide)
}

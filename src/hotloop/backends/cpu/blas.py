"""Calls `gemm` of NumPy's BLAS, with the scalar factors that NumPy's own loop cannot pass.

Its name is private and differs between builds. Where it is not found, and for a factor of zero,
which makes BLAS skip an operand and so lose its NaNs, the generated kernel runs in its place.
"""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from collections.abc import Callable

from hotloop.backends.cpu import blocking
from hotloop.backends.cpu.code import Code
from hotloop.backends.cpu.writer import Reg, literal
from hotloop.ir import sizes
from hotloop.ir.dtypes import DType, named
from hotloop.ir.graph import Node
from hotloop.ir.recipes import Formula, Recipe
from hotloop.lowering.products import library
from hotloop.lowering.products.axes import strides_of

_ROW_MAJOR, _AS_IS, _TRANSPOSED = 101, 111, 112
_WIDE_NAMES = "scipy_cblas_{}gemm64_", "cblas_{}gemm64_", "cblas_{}gemm$NEWLAPACK$ILP64"
# Linux gives a 32-bit argument a whole word, so one call suits both widths of integer there.
_NARROW_NAMES = ("scipy_cblas_{}gemm", "cblas_{}gemm") if sys.platform == "linux" else ()


@functools.cache
def addresses() -> dict[str, int]:
    """What programs import: for each dtype, a word that holds the function's address, or zero."""
    for k, letter in enumerate("sd"):
        _WORDS[k] = library.symbol(*(name.format(letter) for name in _WIDE_NAMES + _NARROW_NAMES))
    return {f"blas.gemm{4 << k}": ctypes.addressof(_WORDS) + 8 * k for k in range(2)}


_WORDS = (ctypes.c_void_p * 2)()


def scaled_gemm(code: Code, node: Node, starts: list[str]) -> tuple[str, Callable[[], None]] | None:
    """The condition for BLAS to be able to run a linear product, and what prints the call."""
    f, recipe = code.f, node.attrs["recipe"]
    assert isinstance(recipe, Recipe)
    dtype: DType = named(recipe.dtype)
    m, n, k = node.view(0).shape

    def evaluate(formula: Formula, total: float, element: float) -> Reg:
        given = literal(total, dtype), lambda _: literal(element, dtype)
        return blocking.evaluate(code, node, formula, *given)[0]

    arrays = (recipe.left.arrays[0], 0, 2), (recipe.right.arrays[0], 2, 1), (0, 0, 1)
    flags, leading, conditions = [], [], []
    for array, down, across in arrays:
        strides, shape = strides_of(node.view(array)), node.view(0).shape
        fast, slow = (across, down) if strides[across] == sizes.ONE else (down, across)
        if strides[fast] != sizes.ONE or (array == 0 and fast != across):
            return None
        flags.append(_AS_IS if fast == across else _TRANSPOSED)
        leading.append(code.index(strides[slow]))
        conditions.append(f.let(f"icmp sge i64 {leading[-1]}, {code.index(shape[fast])}"))
    lengths = [code.index(size) for size in (m, n, k)]
    for number in (*lengths, *leading):
        conditions.append(f.let(f"icmp ult i64 {f.let(f'sub i64 {number}, 1')}, {(1 << 31) - 1}"))
    alpha = code.apply("multiply", evaluate(recipe.left, 0, 1), evaluate(recipe.right, 0, 1))
    alpha, beta = code.apply("multiply", alpha, evaluate(recipe.finish, 1, 0)), literal(0, dtype)
    factors = [alpha]
    if recipe.finish.arrays:
        factors.append(beta := evaluate(recipe.finish, 0, 1))
    for size in (code.apply("absolute", factor) for factor in factors):
        conditions.append(f.let(f"fcmp ogt {size}, {literal(0, dtype).name}"))
        conditions.append(f.let(f"fcmp olt {size}, {literal(math.inf, dtype).name}"))
    symbol = f"blas.gemm{dtype.itemsize}"
    f.module.symbols[symbol] = f"@{symbol} = external global ptr"
    function = f.let(f"load ptr, ptr @{symbol}")
    able = f.let(f"icmp ne ptr {function}, null")
    for condition in conditions:
        able = f.let(f"and i1 {able}, {condition}")
    a, b, c = (f"ptr {starts[array]}, i64 {step}" for (array, *_), step in zip(arrays, leading))
    head = [*(f"i32 {flag}" for flag in (_ROW_MAJOR, *flags[:2])), *(f"i64 {x}" for x in lengths)]
    return able, lambda: f.do(
        f"call void {function}({', '.join(head)}, {alpha}, {a}, {b}, {beta}, {c})"
    )

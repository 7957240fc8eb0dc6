"""The projection and its two gradients as recipes, for eager calls on CUDA.

These take float16 and bfloat16, which the graph does not have. The gradients read a *gate*, which
is zero exactly where nothing flows back: the output itself, or booleans stored beside it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from hotloop.backends.gpu_common.products import Numbers, Problem
from hotloop.ir.recipes import Formula, Recipe, Step

_FEW_ROWS = 32


class Strided(NamedTuple):
    dtype: str
    shape: Numbers
    strides: Numbers  # in elements
    aligned: bool


def dense(dtype: str, shape: Numbers) -> Strided:
    """A new array."""
    return Strided(dtype, shape, tuple(math.prod(shape[k + 1 :]) for k in range(len(shape))), True)


class _Steps(list[Step]):
    def add(self, op: str, dtype: str, *args: int) -> int:
        self.append(Step(op, dtype, args))
        return len(self) - 1

    def read(self, number: int, array: Strided, dtype: str) -> int:
        return self.add("cast", dtype, self.add("array", array.dtype, number))

    def zero(self, dtype: str) -> int:
        self.append(Step("constant", dtype, text="0"))
        return len(self) - 1

    def masked(self, value: int, number: int, mask: Strided | None) -> int:
        dtype = self[value].dtype
        return self.add("multiply", dtype, value, self.read(number, mask, dtype)) if mask else value

    def giving(self, *results: int) -> Formula:
        return Formula(tuple(self), results)


def _plain(number: int, array: Strided) -> Formula:
    return Formula((Step("array", array.dtype, (number,)),), (0,))


def _wide(x: Strided) -> str:
    return "float64" if x.dtype == "float64" else "float32"


def _problem(
    axes: tuple[str, str],
    arrays: list[tuple[Strided | None, str]],
    formulas: tuple[Formula, Formula, Formula],
    scalars: tuple[str, ...] = (),
) -> Problem:
    """Each axis is a letter: those that are kept and summed, and those that each array has."""
    (kept, summed), given = (
        axes,
        [(array, own[-len(array.shape) :]) for array, own in arrays if array],
    )
    sizes, moves = dict[str, int](), []
    for array, own in given:
        steps = {a: (n, s) for a, n, s in zip(own, array.shape, array.strides) if n != 1}
        sizes |= {axis: size for axis, (size, _) in steps.items()}
        moves.append({axis: stride for axis, (_, stride) in steps.items()})
    if sizes.get("t", 1) < min(sizes.get("b", 1), _FEW_ROWS):  # Tiles run along the batch instead.
        kept, summed = (letters.translate(str.maketrans("bt", "tb")) for letters in axes)
    strides = [tuple(steps.get(axis, 0) for axis in kept + summed) for steps in moves]
    dtypes = tuple(array.dtype for array, _ in given)
    recipe = Recipe(dtypes[0], len(kept) - 2, len(summed) - 1, dtypes, scalars, *formulas)
    extents = tuple(sizes.get(axis, 1) for axis in kept + summed)
    return Problem(recipe, extents, tuple(strides), tuple(array.aligned for array, _ in given))


def forward(
    y: Strided, gate: Strided | None, x: Strided, weight: Strided, mask: Strided | None = None
) -> Problem:
    """The threshold is its one scalar."""
    steps, wide, first = _Steps(), _wide(x), 2 if gate else 1
    shifted = steps.add("subtract", wide, steps.add("total", wide), steps.add("scalar", wide, 0))
    rectified = steps.add("maximum", wide, shifted, zero := steps.zero(wide))
    results = [steps.masked(rectified, first + 2, mask)]
    results += [steps.add("not_equal", "bool", rectified, zero)] if gate else []
    arrays = [(y, "bhtl"), (gate, "bhtl"), (x, "bhte"), (weight, "_hel"), (mask, "l")]
    formulas = _plain(first, x), _plain(first + 1, weight), steps.giving(*results)
    return _problem(("bhtl", "e"), arrays, formulas, (wide,))


def _passed(d: Strided, gate: Strided, mask: Strided | None) -> Formula:
    steps = _Steps()
    opened = steps.add("array", gate.dtype, 2)
    if gate.dtype != "bool":
        opened = steps.add("not_equal", "bool", opened, steps.zero(gate.dtype))
    scaled = steps.masked(steps.add("array", d.dtype, 1), 4, mask)
    return steps.giving(steps.add("where", d.dtype, opened, scaled, steps.zero(d.dtype)))


def by_x(
    out: Strided, d: Strided, gate: Strided, weight: Strided, mask: Strided | None = None
) -> Problem:
    steps = _Steps()
    arrays = [(out, "bhte"), (d, "bhtl"), (gate, "bhtl"), (weight, "_hel"), (mask, "l")]
    formulas = _passed(d, gate, mask), _plain(3, weight), steps.giving(steps.add("total", _wide(d)))
    return _problem(("bte", "hl") if out.shape[1] == 1 else ("bhte", "l"), arrays, formulas)


def by_weight(
    out: Strided, d: Strided, gate: Strided, x: Strided, mask: Strided | None = None
) -> Problem:
    """It is computed transposed, because tensor cores take only the left factor from registers."""
    steps = _Steps()
    finish = steps.masked(steps.add("total", _wide(d)), 4, mask)
    arrays = [(out, "_hel"), (d, "bhtl"), (gate, "bhtl"), (x, "bhte"), (mask, "l")]
    return _problem(
        ("hle", "bt"), arrays, (_passed(d, gate, None), _plain(3, x), steps.giving(finish))
    )

"""The ways to cut a fused product into programs."""

from __future__ import annotations

import math
from typing import NamedTuple

from hotloop.backends.cuda.products.layouts import Layout
from hotloop.backends.gpu_common.products import Numbers, Problem
from hotloop.ir.recipes import ITEM_SIZES, Recipe

_START_STEPS = 3  # what starting and ending a program costs, in steps of its loop
_MOST_PARTS = 256


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int  # blocks that are in flight at once
    described: bool = False  # move blocks with the copy engine, where their strides allow
    keep: str = ""  # the factor that stays on the chip: "left" or "right"
    split: bool = False  # several programs share each sum


FINISHING = Tile(8, 64, 16, 4, 1)


# For each kind of product, the tiles that have done best on an H100, the largest first.
_HALVES = Tile(128, 128, 32, 4, 4), Tile(64, 128, 64, 4, 3), Tile(128, 128, 64, 8, 3)
_COMPUTED_HALVES = Tile(128, 256, 64, 8, 3, True), Tile(64, 128, 64, 4, 4), Tile(64, 64, 64, 4, 4)
_WIDE_HALVES = Tile(64, 256, 64, 4, 3, True)
_SINGLES = Tile(64, 64, 32, 4, 3), Tile(64, 128, 16, 4, 4), Tile(128, 64, 16, 4, 3)
_DOUBLES = Tile(64, 64, 16, 4, 3), Tile(64, 64, 32, 4, 3), Tile(128, 128, 16, 8, 3)
LEAST = Tile(32, 32, 16, 4, 2)  # which fits any GPU
_LONGEST_KEPT = 256  # terms
_LARGE_WORK = 1 << 33  # multiplications, beside which making descriptors costs nothing
_LONG_SUM = 1024  # terms, that are worth splitting


def candidates(problem: Problem, processors: int, *, has_copy_engine: bool) -> list[Tile]:
    """The most promising first."""
    recipe, extents = problem.recipe, problem.extents
    *outer, m, n = extents[: recipe.outer + 2]
    work, terms = math.prod(extents), math.prod(extents[recipe.outer + 2 :])
    is_large, is_plain = work >= _LARGE_WORK, recipe.left.is_plain and recipe.right.is_plain
    if ITEM_SIZES[recipe.dtype] > 2:
        tiles = list(_DOUBLES if recipe.dtype == "float64" else _SINGLES)
    elif is_plain:
        tiles = list(_HALVES)
        if has_copy_engine and not recipe.summed and 0 < terms <= _LONGEST_KEPT:
            kept = Tile(64, 128, max(1 << (terms - 1).bit_length(), 16), 4, 4, True, "right")
            tiles.insert(0 if is_large else 1, kept)
            tiles.append(kept._replace(stages=3))
    else:
        tiles = list(_COMPUTED_HALVES[not is_large :])
        tiles += [tiles[0]._replace(stages=4, described=True), _COMPUTED_HALVES[0]]
        tiles += [] if is_large else [_WIDE_HALVES]

    def fitted(tile: Tile) -> Tile:
        tile = tile._replace(described=tile.described and has_copy_engine and terms > 0)
        programs = math.prod(outer) * -(-m // tile.m) * -(-n // tile.n)
        few = programs < (0.7 if tile.warps > 4 else 1.25 if tile.k > 32 else 3) * processors
        return tile._replace(split=few and terms >= _LONG_SUM)

    found = [fitted(tile) for tile in tiles]
    if problem.same_bits:  # The parts of a split sum depend on the tile.
        found = found[:1] if found[0].split else [tile._replace(split=False) for tile in found]
    elif terms >= _LONG_SUM:
        found.append(found[0]._replace(split=not found[0].split))
    return list(dict.fromkeys(found))


def fixed_axes(recipe: Recipe, layout: Layout, tile: Tile) -> list[str]:
    """The axes along which one program stays where it is."""
    outer = recipe.axes[: recipe.outer]
    if not tile.keep:
        return [*outer, "m", "n"]
    arrays = recipe.used_by("left" if tile.keep == "left" else "right")
    varies = [a for k, a in enumerate(outer) if any(layout.strides[x][k] != "0" for x in arrays)]
    return [*varies, "m" if tile.keep == "left" else "n"]


def grid(recipe: Recipe, layout: Layout, tile: Tile, extents: Numbers, slots: int) -> Numbers:
    """The programs for each part, and the parts, for a GPU that runs `slots` programs at once."""
    blocks = {"m": tile.m, "n": tile.n, "k": tile.k}
    counts = {a: -(-n // blocks.get(a, 1)) for a, n in zip(recipe.axes, extents, strict=True)}
    fixed = fixed_axes(recipe, layout, tile)
    programs = math.prod(counts[axis] for axis in fixed)
    steps = math.prod(count for axis, count in counts.items() if axis not in fixed)
    if not (tile.keep or tile.split):
        return programs, 1

    def duration(parts: int) -> int:
        return -(-programs * parts // slots) * (-(-steps // parts) + _START_STEPS)

    return programs, min(range(1, max(min(steps, _MOST_PARTS), 1) + 1), key=duration)

"""Turns a call on Dask arrays into one task for each block.

Each axis that has several chunks is cut, if the function can be split along it. The cuts span a
grid, with one task at each point, which runs the jitted function on its blocks and their halos.
Each result is then laid out over the grid: along a cut it is either long, or has to be reduced, or
is the same at every point.

On a cluster each task costs milliseconds, which is as much as a fused stencil over many megabytes.
So the graph has no task that only renames a block or holds a constant, and all that follows a piece
is blockwise, for Dask to fuse with it.
"""

from __future__ import annotations

import functools
import itertools
import operator
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.overlap import ensure_minimum_chunksize
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep

from hotloop.cluster.tasks import Block, Call, Part, Reaches, faces_of, offsets, rim_from
from hotloop.dispatch.pieces import Cut, Output, Plan
from hotloop.dispatch.travel import pack
from hotloop.transforms.partials import Long, NotSplittableError, Partial


@dataclass(frozen=True)
class _Axis:
    """One of the grid."""

    cut: Cut
    chunks: tuple[int, ...]

    @property
    def reaches(self) -> tuple[int, ...]:
        """The depth of the halo before a block, as a negative number; 0; and that after it."""
        split = self.cut.split
        sides = [depth for depth in (-split.before, split.after) if depth and len(self.chunks) > 1]
        return tuple(sorted([0, *sides]))

    @property
    def bounds(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise([0, *itertools.accumulate(self.chunks)]))


def call_lazily(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What a jitted function gives if an argument is a Dask array."""
    values, site = [*args, *kwargs.values()], function._site
    try:
        results, event = _fused(function, values, tuple(kwargs))
    except NotSplittableError as error:
        why = f"line {error.line}: " * bool(error.line) + str(error)
        event = f"on Dask arrays it runs as the plain function does: {why}"
        results = None
    if event not in site.events:
        site.record(event)
    return function._function(*args, **kwargs) if results is None else results


def _fused(function: Any, values: Sequence[Any], keywords: tuple[str, ...]) -> tuple[Any, str]:
    lazy = [k for k, value in enumerate(values) if isinstance(value, da.Array)]
    if any(type(values[k]._meta) is not np.ndarray for k in lazy):
        raise NotSplittableError("the blocks are not plain NumPy arrays")
    if not all(values[k].size > 0 for k in lazy):
        raise NotSplittableError("an array is empty, or its chunks have unknown sizes")
    cuttable = [k for k, x in enumerate(values) if k in lazy or (type(x) is np.ndarray and x.ndim)]
    plan = Plan(function._function, values, keywords, cuttable)
    if plan.shared_values:
        raise NotSplittableError(f"a worker might see another value of {plan.shared_values[0]}")
    cuts, whole = _cuts(plan, values, lazy)
    arrays = {k: _as_dask(values[k]) for k in cuttable}
    grid = _grid(cuts, arrays, merged=bool(whole))
    others = {k: value for k, value in enumerate(values) if k not in arrays}
    try:  # Python would have read the globals by now, so they are taken as they are.
        call = pack(
            Call(function, tuple(arrays), others, keywords, plan.returns_input), plan.inlined
        )
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise NotSplittableError(f"it cannot be pickled ({error})") from None
    pieces = _pieces(call, arrays, grid, function._function.__name__)
    results = [_result(pieces, grid, plan, number) for number in range(len(plan.outputs))]
    halo = [(axis.cut.split.before, axis.cut.split.after) for axis in grid]
    event = f"on Dask arrays it is one fused task a block, with the halo {halo}"
    return results[0] if plan.single else tuple(results), "; ".join([event, *whole])


def _as_dask(array: Any) -> Any:
    return array if isinstance(array, da.Array) else da.from_array(array, chunks=-1)


def _cuts(plan: Plan, values: Sequence[Any], lazy: Sequence[int]) -> tuple[list[Cut], list[str]]:
    """And a note on each chunked axis that has to be made whole."""
    cuts: list[Cut] = []
    errors: dict[int, NotSplittableError] = {}
    for k in sorted(lazy, key=lambda k: -values[k].size):
        for axis, count in enumerate(values[k].numblocks):
            if count > 1 and not any(cut.axes.get(k) == axis for cut in cuts):
                try:
                    cuts.append(plan.cut(k, axis))
                except NotSplittableError as error:
                    errors.setdefault(axis, error)
    largest = max(lazy, key=lambda k: values[k].size)
    if errors and not any(largest in cut.axes for cut in cuts):
        raise next(iter(errors.values()))
    return cuts, [f"axis {axis} is made whole, as {error}" for axis, error in errors.items()]


def _grid(cuts: Sequence[Cut], arrays: Mapping[int, Any], *, merged: bool) -> list[_Axis]:
    """Each axis is chunked as in its largest array. Blocks that are made wider get shorter."""
    grid = []
    for cut in cuts:
        k = max(cut.axes, key=lambda k: (arrays[k].numblocks[cut.axes[k]] > 1, arrays[k].size))
        array = arrays[k]
        if merged:
            mine = {other.axes.get(k) for other in cuts}
            array = array.rechunk({n: "auto" if n in mine else -1 for n in range(array.ndim)})
            array = array if array.npartitions > arrays[k].numblocks[cut.axes[k]] else arrays[k]
        chunks = tuple(n for n in array.chunks[cut.axes[k]] if n)
        grid.append(_Axis(cut, ensure_minimum_chunksize(min(cut.split.least, cut.length), chunks)))
    return grid


def _pieces(call: bytes, arrays: Mapping[int, Any], grid: Sequence[_Axis], name: str) -> Any:
    """An array over the grid, whose blocks are the tuples that the tasks give."""
    operands: list[Any] = []
    halos = []
    whole = itertools.count(len(grid))  # the names of the other axes
    for k, array in arrays.items():
        mine = {axis.cut.axes[k]: (n, axis) for n, axis in enumerate(grid) if k in axis.cut.axes}
        axes = range(array.ndim)
        array = array.rechunk(tuple(mine[n][1].chunks if n in mine else -1 for n in axes))
        index = tuple(mine[n][0] if n in mine else next(whole) for n in axes)
        halos.append(reaches := tuple(mine[n][1].reaches if n in mine else (0,) for n in axes))
        operands += [array, index]
        if offsets(reaches):
            operands += [_rims(array, reaches, list(mine)), tuple(index[n] for n in mine)]
    return da.blockwise(
        Block(tuple(halos)),
        tuple(range(len(grid))),
        dask.delayed(call, pure=True),
        None,
        *operands,
        token=f"hotloop-{name.strip('<>')}",
        meta=np.empty((0,) * len(grid), object),
        adjust_chunks=dict.fromkeys(range(len(grid)), 1),
        align_arrays=False,
    )


def _rims(array: Any, reaches: Reaches, axes: Sequence[int]) -> Any:
    """An array over some axes of another, whose blocks hold the halos of that one's blocks.

    A block gives up its faces in one task, so that no whole block has to leave its worker, and
    another task gathers a halo. That is two tasks a block, however many axes are cut.
    """
    token = tokenize(array, reaches, axes)
    faces, rims = f"hotloop-faces-{token}", f"hotloop-halo-{token}"
    cut, gather = functools.partial(faces_of, reaches), functools.partial(rim_from, reaches)
    steps = np.sign(offsets(reaches)).tolist()
    places = dict.fromkeys(itertools.product(*map(range, array.numblocks)))
    layer: dict[Any, Any] = {}
    for place in places:
        near = (tuple(map(operator.add, place, step)) for step in steps)
        sources = [(faces, *other) if other in places else None for other in near]
        layer[faces, *place] = cut, (array.name, *place)
        layer[rims, *(place[n] for n in axes)] = gather, *sources
    graph = HighLevelGraph.from_collections(rims, layer, [array])
    chunks = tuple((1,) * array.numblocks[n] for n in axes)
    return da.Array(graph, rims, chunks, meta=np.empty((0,) * len(axes), object))


def _result(pieces: Any, grid: Sequence[_Axis], plan: Plan, number: int) -> Any:
    output = plan.outputs[number]
    hows = [axis.cut.split.outputs[number] for axis in grid]
    needed = tuple(slice(None if isinstance(how, Long | Partial) else 1) for how in hows)
    pieces = pieces.blocks[needed] if slice(1) in needed else pieces
    along = {how.axis: n for n, how in enumerate(hows) if isinstance(how, Long)}
    leading = [n for n in range(len(grid)) if n not in along.values()]
    own = [along.get(k, len(grid) + k) for k in range(len(output.shape))]
    places: list[Any] = []
    chunks: dict[int, Any] = {}
    for n, (axis, how) in enumerate(zip(grid, hows, strict=True)):
        places += [ArraySliceDep((axis.chunks[: pieces.numblocks[n]],)), (n,)]
        if isinstance(how, Long):
            owned = (axis.cut.owned(how, *rows) for rows in axis.bounds)
            chunks[n] = tuple(part.stop - part.start for part in owned)
    rank, cuts = len(leading) + len(own), tuple(axis.cut for axis in grid)
    spread = da.blockwise(
        Part(None if plan.single else number, cuts, tuple(hows), output.dtype),
        (*leading, *own),
        pieces,
        tuple(range(len(grid))),
        *places,
        token="hotloop-part",
        meta=np.empty((0,) * rank, output.dtype),
        new_axes={n: size for n, size in zip(own, output.shape, strict=True) if n >= len(grid)},
        adjust_chunks=dict.fromkeys(leading, 1) | chunks,
        align_arrays=False,
    )
    return _joined(spread, [hows[n] for n in leading], output) if leading else spread


def _joined(spread: Any, hows: Sequence[Any], output: Output) -> Any:
    """Without its leading axes, each of which has one element for each piece."""
    how = next((how for how in hows if isinstance(how, Partial)), None)
    if how is None:
        return spread[(0,) * len(hows)]
    join = functools.partial(_reduce, how.op)
    total = da.reduction(spread, join, join, tuple(range(len(hows))), dtype=output.dtype)
    return np.sqrt(total) if how.root else total


def _reduce(op: str, terms: Any, axis: Any, keepdims: bool) -> Any:
    return getattr(np, op).reduce(terms, axis, terms.dtype, keepdims=keepdims)

"""Functions that cut arrays up, put them together, or make indices into them."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from hotloop.frontend.arrays import selecting, stacking
from hotloop.frontend.arrays.counting import totals
from hotloop.frontend.arrays.formulas import Namespace, along, formula
from hotloop.frontend.errors import NoLoweringError

_MOST_PARTS = 32


def _integers(xp: Namespace, value: Any) -> Any:
    indices = xp.strong(value)
    if indices.dtype.kind == "b" or not np.can_cast(indices.dtype, np.int64):
        raise NoLoweringError("indices that are not plain integers")
    return xp.strong(indices, np.int64)


def _on_axis(xp: Namespace, a: Any, axis: Any) -> tuple[Any, int]:
    """Without an axis, the array is flattened."""
    a = xp.asarray(a)
    return (a.ravel(), 0) if axis is None else (a, xp.axis(axis, a.ndim))


@formula(np.atleast_3d)
def _atleast_3d(xp: Namespace, a: Any, /) -> Any:
    a = xp.asarray(a)
    return a if a.ndim > 2 else xp.atleast_2d(a)[..., None]


formula(np.dstack)(lambda xp, tup: xp.concatenate([_atleast_3d(xp, a) for a in tup], 2))


@formula(np.rollaxis)
def _rollaxis(xp: Namespace, a: Any, axis: Any, start: Any = 0) -> Any:
    a = xp.asarray(a)
    k, place = xp.axis(axis, a.ndim), xp.constant(start, "the start")
    place = place if place == a.ndim else xp.axis(place, a.ndim)
    return xp.moveaxis(a, k, place - (k < place))


@formula("numpy.matlib:repmat")
def _repmat(xp: Namespace, a: Any, m: Any, n: Any) -> Any:
    if xp.numeric(a).ndim > 2:
        raise NoLoweringError("more than two axes")
    return xp.tile(a, (m, n))


@formula(np.block)
def _block(xp: Namespace, arrays: Any) -> Any:
    rows = arrays if type(arrays) is list else [()]
    nested = all(type(row) is list for row in rows)
    grid = rows if nested else [rows]
    if not all(grid) or any(isinstance(x, tuple | list) for row in grid for x in row):
        raise NoLoweringError("other than a list of blocks, or a list of such rows")
    rank = max(1 + nested, *(xp.numeric(x).ndim for row in grid for x in row))
    dtype = xp.common_type(*(xp.strong(x) for row in grid for x in row))
    blocks = [[xp.array(x, dtype, copy=None, ndmin=rank) for x in row] for row in grid]
    joined = [xp.concatenate(row, -1) for row in blocks]
    return xp.concatenate(joined, -2) if nested else joined[0]


def _split(evenly: bool, xp: Namespace, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    a = xp.asarray(ary)
    k = xp.axis(axis, a.ndim)
    if isinstance(indices_or_sections, tuple | list) or xp.numeric(indices_or_sections).ndim:
        cuts = [0, *indices_or_sections, a.shape[k]]
    else:
        count = range(xp.constant(indices_or_sections, "the number of parts")).stop
        if not 0 < count <= _MOST_PARTS:
            raise NoLoweringError("an unusual number of parts")
        each, extra = a.shape[k] // count, 0 if evenly else a.shape[k] % count
        xp.require(not evenly or each * count == a.shape[k])
        cuts = [j * each + xp.minimum(j, extra) for j in range(count + 1)]
    return [a[along(k, slice(start, stop))] for start, stop in itertools.pairwise(cuts)]


def _split_along(axis: int, xp: Namespace, ary: Any, indices_or_sections: Any) -> Any:
    rank = xp.numeric(ary).ndim
    if axis == 0 and rank < 2:
        raise NoLoweringError("too few axes")
    return _split(True, xp, ary, indices_or_sections, 0 if (axis, rank) == (1, 1) else axis)


formula(np.split)(functools.partial(_split, True))
formula(np.array_split)(functools.partial(_split, False))
for _axis, _function in enumerate([np.vsplit, np.hsplit, np.dsplit]):
    formula(_function)(functools.partial(_split_along, _axis))


@formula(np.rot90)
def _rot90(xp: Namespace, m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m = xp.asarray(m)
    first, second = xp.axes(tuple(axes), m.ndim)
    turned = m[...]
    for _ in range(xp.constant(k, "the number of turns") % 4):
        turned = xp.flip(turned, second).swapaxes(first, second)
    return turned


@formula(np.repeat, method="repeat")
def _repeat(xp: Namespace, a: Any, repeats: Any, axis: Any = None) -> Any:
    counts = _integers(xp, repeats)
    if not counts.ndim:
        return xp.call(stacking.repeat, a, repeats if type(repeats) is int else counts[()], axis)
    a, k = _on_axis(xp, a, axis)
    if counts.ndim > 1:
        raise NoLoweringError("counts with several axes")
    counts = xp.broadcast_to(counts, a.shape[k])
    xp.require((counts >= 0) & (counts < 1 << 31))
    length = xp.index(counts.sum())
    ended = totals(xp, counts.cumsum(), length + 1)
    return xp.at(a, ended[:length].cumsum(), k)


def _place(xp: Namespace, index: Any, size: Any, last: Any) -> Any:
    """One position from the start, which may be given from the end."""
    if xp.numeric(index).ndim or xp.numeric(index).dtype.kind not in "iu":
        raise NoLoweringError("other than one position")
    index = xp.index(index)
    xp.require((index >= -size) & (index <= last))
    return xp.pick(index < 0, index + size, index)


@formula(np.delete)
def _delete(xp: Namespace, arr: Any, obj: Any, axis: Any = None) -> Any:
    a, k = _on_axis(xp, arr, axis)
    if isinstance(obj, slice) or xp.numeric(obj).ndim:
        kept = xp.ones(a.shape[k], bool)
        kept[obj if isinstance(obj, slice) else xp.asarray(obj)] = False
        return xp.at(a, xp.flatnonzero(kept), k)
    at = _place(xp, obj, a.shape[k], a.shape[k] - 1)
    out = xp.empty_like(a[along(k, slice(1, None))])
    out[along(k, slice(at))] = a[along(k, slice(at))]
    out[along(k, slice(at, None))] = a[along(k, slice(at + 1, None))]
    return out


@formula(np.insert)
def _insert(xp: Namespace, arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    a, k = _on_axis(xp, arr, axis)
    at = _place(xp, obj, a.shape[k], a.shape[k])
    new = xp.moveaxis(xp.array(values, a.dtype, copy=None, ndmin=a.ndim), 0, k)
    count = new.shape[k]
    out = xp.empty_like(a, shape=(*a.shape[:k], a.shape[k] + count, *a.shape[k + 1 :]))
    out[along(k, slice(at))] = a[along(k, slice(at))]
    out[along(k, slice(at, at + count))] = new
    out[along(k, slice(at + count, None))] = a[along(k, slice(at, None))]
    return out


@formula(np.take, method="take")
def _take(
    xp: Namespace, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise"
) -> Any:
    if mode in ("wrap", "clip"):
        a, axis = _on_axis(xp, a, axis)
        indices, size = _integers(xp, indices), a.shape[axis]
        indices = indices % size if mode == "wrap" else xp.clip(indices, 0, size - 1)
    elif mode != "raise":
        raise NoLoweringError("an unknown mode")
    return xp.call(selecting.take, a, indices, axis, out)


@formula(np.compress)
def _compress(xp: Namespace, condition: Any, a: Any, axis: Any = None) -> Any:
    (wanted,) = xp.nonzero(condition)
    return xp.take(a, wanted, axis)


formula(np.extract)(lambda xp, condition, arr: xp.take(arr, xp.flatnonzero(condition)))
formula(np.argwhere)(lambda xp, a: xp.array(xp.nonzero(a)).T)
formula(np.diagflat)(lambda xp, v, k=0: xp.diag(xp.ravel(v), k))


@formula(np.putmask)
def _putmask(xp: Namespace, a: Any, /, mask: Any, values: Any) -> None:
    mask, values = xp.asarray(mask, bool), xp.numeric(values)
    if isinstance(a, tuple | list) or xp.common_type(a, values) != a.dtype or not a.ndim:
        raise NoLoweringError("other than an array, and values that it can hold")
    for x in (mask, values) if values.ndim else (mask,):
        for have, want in zip(x.shape, a.shape, strict=True):
            xp.expect_shape(have == want)
    xp.copyto(a, values, where=mask)


@formula(np.put_along_axis)
def _put_along_axis(xp: Namespace, arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if isinstance(arr, tuple | list) or isinstance(indices, tuple | list):
        raise NoLoweringError("a list in place of an array")
    k, indices = xp.axis(axis, arr.ndim), _integers(xp, indices)
    grids = _ix(xp, *(xp.arange(n) for n, _ in zip(arr.shape, indices.shape, strict=True)))
    arr[(*grids[:k], indices, *grids[k + 1 :])] = values


@formula(np.ix_)
def _ix(xp: Namespace, *args: Any) -> Any:
    lines = [xp.asarray(line) for line in args]
    if any(line.ndim != 1 for line in lines):
        raise NoLoweringError("not vectors")
    lines = [xp.flatnonzero(line) if line.dtype.kind == "b" else line for line in lines]
    for given, line in zip(args, lines, strict=True):
        xp.expect_shape(not isinstance(given, tuple | list) or line.shape[0] > 0)
    rank = len(lines)
    return tuple(x[(*[None] * k, ..., *[None] * (rank - 1 - k))] for k, x in enumerate(lines))


def _triangle(upper: bool, xp: Namespace, n: Any, k: Any = 0, m: Any = None) -> Any:
    return xp.nonzero(~xp.tri(n, m, k - 1, bool) if upper else xp.tri(n, m, k, bool))


formula(np.triu_indices)(functools.partial(_triangle, True))
formula(np.tril_indices)(functools.partial(_triangle, False))
formula(np.diag_indices)(lambda xp, n: (xp.arange(n),) * 2)


def _lengths(xp: Namespace, shape: Any) -> list[Any]:
    lengths = [xp.index(n) for n in (shape if isinstance(shape, tuple | list) else (shape,))]
    if not lengths:
        raise NoLoweringError("a shape without axes")
    for length in lengths:
        xp.require(length > 0)
    return lengths


@formula(np.unravel_index)
def _unravel_index(xp: Namespace, indices: Any, shape: Any) -> Any:
    rest, lengths, found = _integers(xp, indices), _lengths(xp, shape), []
    xp.require((rest >= 0) & (rest < math.prod(lengths)))
    for length in reversed(lengths):
        rest, position = xp.divmod(rest, length)
        found.append(position)
    return tuple(reversed(found))


@formula(np.ravel_multi_index)
def _ravel_multi_index(xp: Namespace, multi_index: Any, dims: Any) -> Any:
    lengths, flat = _lengths(xp, dims), 0
    xp.require(math.prod(lengths) > 0)  # The product has to fit.
    for given, length in zip(multi_index, lengths, strict=True):
        index = _integers(xp, given)
        xp.require((index >= 0) & (index < length))
        flat = flat * length + index
    return flat

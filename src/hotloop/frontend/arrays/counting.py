"""Updates at positions that may repeat: `ufunc.at`, `bincount` and histograms.

The positions are computed first, as arrays. The updates are then a loop, in NumPy's order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend.arrays import core, indexing
from hotloop.frontend.arrays.formulas import Formula, Namespace, formula
from hotloop.frontend.arrays.searching import search
from hotloop.frontend.arrays.terms import Term, symbolic
from hotloop.frontend.arrays.ufuncs import is_primitive
from hotloop.frontend.coerce import as_index, element
from hotloop.frontend.errors import NoLoweringError
from hotloop.frontend.values import Array, Scalar, python_int
from hotloop.ir import sizes
from hotloop.ir.graph import Operand, View

_BLOCK = 1 << 15  # values whose places a histogram finds at a time


def _update(xp: Namespace, key: indexing.Key, value: Operand, combine: Callable[..., Any]) -> None:
    """Combine each chosen element with a value, a slice at a time along axes that cannot repeat."""
    t, rank = xp.t, len(key.shape)
    if xp.on_gpu:
        raise NoLoweringError("a GPU would make these updates one at a time")
    moving = {s for index in key.indices for expr in index.index for s in expr.symbols}
    own = {s for expr in key.view.index for s in expr.symbols} - moving
    whole = [k for k in range(rank) if sizes.axis_symbol(k) in own]
    serial, rest = [k for k in range(rank) if k not in whole], [key.shape[k] for k in whole]

    def step(*trips: Any) -> None:
        at = {k: as_index(t, symbolic(trip)) for k, trip in zip(serial, trips, strict=True)}
        first = [at.get(k, sizes.ZERO) for k in range(rank)]
        positions = [at[k] if k in at else sizes.axis(whole.index(k)) for k in range(rank)]
        chosen = [element(t, Array(index.remap((), first))).operand for index in key.indices]
        part = Array(key.view.remap(rest, [*positions, *map(t.builder.index, chosen)]))
        given = Array(value.remap(rest, positions)) if isinstance(value, View) else None
        new = combine(Term(xp, part), Term(xp, given or Scalar(value)))
        core.write(t, part, core.cast(t, new.value, part.dtype))

    xp.each([xp.wrap(python_int(key.shape[k])) for k in serial], step)


@formula(ufunc_method="at")
def _at(xp: Namespace, ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    t, target = xp.t, symbolic(a)
    may_raise = ufunc is np.power
    if not (is_primitive(ufunc) and isinstance(target, Array)) or may_raise:
        raise NoLoweringError(f"{ufunc.__name__}.at has no compiled form")
    if (b is None) != (ufunc.nin == 1) or not target.shape:
        raise NoLoweringError("the wrong number of operands, or an array without axes")
    operands = [a] if b is None else [a, xp.strong(b)]
    if ufunc(*(np.ones(1, x.dtype) for x in operands)).dtype.kind == "c" != a.dtype.kind:
        raise NoLoweringError("a cast that drops the imaginary part")
    core.require_writeable(target)
    key, value = indexing.resolve(t, target, symbolic(indices)), operands[-1].value
    if b is not None and isinstance(value, Array) and not _are_apart(xp, target, value):
        value = core.copied(t, value, value.dtype)
    if len(key.indices) and not all(_are_apart(xp, target, Array(k)) for k in key.indices):
        key.indices = [core.copied(t, Array(k), k.dtype).view for k in key.indices]
    spread = sizes.ZERO if b is None else core.stretched(t, value, key.shape)
    function = xp.function(ufunc)
    _update(xp, key, spread, lambda *both: function(*both[: ufunc.nin]))


def _are_apart(xp: Namespace, *arrays: Array) -> bool:
    """Whether two arrays are sure not to overlap, as far as their definitions show."""
    nodes = [xp.t.builder.definitions.get(array.view.base.id) for array in arrays]
    kinds = [node.op if node and not node.blocks else "restride" for node in nodes]
    return nodes[0] is not nodes[1] and "restride" not in kinds and set(kinds) != {"unbox_array"}


def totals(xp: Namespace, places: Any, length: Any, weights: Any = None) -> Any:
    """For each place below a length, how often it comes, or the sum of its weights."""
    out = xp.zeros(length, np.int64 if weights is None else weights.dtype)
    index = xp.strong(places, np.int64).value.view
    view = out.value.view.remap((*index.shape, *out.value.shape), [sizes.axis(len(index.shape))])
    value = sizes.ONE if weights is None else core.stretched(xp.t, weights.value, index.shape)
    _update(xp, indexing.Key(view, indices=[index]), value, xp.add)
    return out


@formula(np.bincount)
def _bincount(xp: Namespace, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x, least = xp.asarray(x), xp.index(minlength)
    if x.ndim != 1 or not np.can_cast(x.dtype, np.int64):
        raise NoLoweringError("other than a vector of integers")
    if weights is not None:
        weights = xp.asarray(weights)
        if weights.ndim != 1 or weights.dtype.kind == "c":
            raise NoLoweringError("weights that are not a real vector")
        xp.require(weights.shape[0] == x.shape[0])
        xp.expect_shape(x.shape[0] > 0)
        weights = xp.strong(weights, float)
    x = xp.strong(x, np.int64)
    xp.require(least >= 0)
    xp.require(x.min(initial=0) == 0)
    return totals(xp, x, xp.maximum(xp.index(x.max(initial=-1)) + 1, least), weights)


def _even_edges(xp: Namespace, a: Any, count: Any, limits: Any, dtype: Any = None) -> Any:
    if limits is None:
        xp.expect_shape(a.size > 0)
    first, last = (a.min(), a.max()) if limits is None else map(xp.numeric, limits)
    count = xp.index(count)
    xp.require((count > 0) & (first <= last) & xp.isfinite(first) & xp.isfinite(last))
    if dtype is not None:
        dtype = xp.common_type(first, last, a)
        dtype = dtype if dtype.kind == "f" else np.dtype(float)
    flat = first == last
    ends = xp.pick(flat, first - 0.5, first), xp.pick(flat, last + 0.5, last)
    return xp.linspace(*ends, count + 1, dtype=dtype)


def _even_bins(xp: Namespace, edges: Any) -> Formula:
    """Arithmetic finds the bin to within one, and the edges settle it."""
    count = edges.shape[0] - 1
    first, last = xp.strong(edges[0], float), xp.strong(edges[-1], float)
    scale = count / (last - first)
    xp.expect((edges[:-1] < edges[1:]).all() & (scale > 0) & (scale < np.inf))
    low, high = edges[0], edges[-1]

    def locate(a: Any) -> Any:
        a = xp.strong(a, edges.dtype)
        inside = (a >= low) & (a <= high)
        guess = xp.where(inside, (xp.strong(a, float) - first) * scale, 0).astype(np.int64)
        guess = xp.minimum(guess, count - 1)
        place = guess - (a < xp.at(edges, guess)) + (a >= xp.at(edges, guess + 1))
        return xp.where(inside, xp.minimum(place, count - 1), count)

    return locate


def _tally(xp: Namespace, locate: Formula, length: Any, a: Any, weights: Any) -> Any:
    """`totals` of the places of some values. Threads take a long vector in blocks."""
    t = xp.t
    usual, bins = (t.assumptions.estimate(as_index(t, symbolic(n))) for n in (a.size, length))
    long = (usual or 0) >= 4 * _BLOCK and (bins or _BLOCK) <= _BLOCK // 16
    if a.ndim != 1 or not long or xp.transformed or not xp.decided(length <= _BLOCK // 16):
        return totals(xp, locate(a), length, weights)
    count = a.shape[0] // _BLOCK
    whole = count * _BLOCK
    rest = totals(xp, locate(a[whole:]), length, None if weights is None else weights[whole:])
    parts = xp.empty((count, length), rest.dtype)

    def block(k: Any) -> None:
        start = as_index(t, symbolic(k)) * _BLOCK

        def cut(vector: Any) -> Any:
            view = vector.value.view.remap([sizes.integer(_BLOCK)], [start + sizes.axis(0)])
            return Term(xp, Array(view))

        parts[k] = totals(xp, locate(cut(a)), length, None if weights is None else cut(weights))

    xp.each([count], block)
    return parts.sum(axis=0, dtype=rest.dtype) + rest


def _bins(xp: Namespace, a: Any, edges: Any) -> Formula:
    """What finds values' bins. The last holds its upper edge, and one more what is outside."""
    if edges.ndim != 1 or edges.dtype.kind not in "iuf":
        raise NoLoweringError("edges that are not a real vector")
    count, dtype = edges.shape[0] - 1, xp.common_type(a, edges)
    xp.expect_shape(count > 0)
    xp.require(edges[:-1] <= edges[1:])
    edges = xp.strong(edges, dtype)
    low, high = edges[0], edges[-1]

    def locate(a: Any) -> Any:
        a = xp.strong(a, dtype)
        place = xp.minimum(search(xp, edges, a, right=True), count) - 1
        return xp.where((a >= low) & (a <= high), place, count)

    return locate


def _samples(xp: Namespace, a: Any, like: Any = None) -> Any:
    a = xp.asarray(a)
    if a.dtype.kind not in "iuf" or not a.ndim:
        raise NoLoweringError("other than an array of real numbers")
    for have, want in zip(a.shape, (a if like is None else like).shape, strict=True):
        xp.require(have == want)
    return a


def _is_count(xp: Namespace, bins: Any) -> bool:
    if isinstance(bins, str):
        raise NoLoweringError("a named rule for the bins")
    return not xp.numeric(bins).ndim


@formula(np.histogram)
def _histogram(
    xp: Namespace,
    a: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> Any:
    a = _samples(xp, a)
    weights = None if weights is None else _samples(xp, weights, a)
    if _is_count(xp, bins):
        edges = _even_edges(xp, a, bins, range, a.dtype)
        locate = _even_bins(xp, edges)
    else:
        edges = xp.asarray(bins)
        locate = _bins(xp, a, edges)
        if weights is not None:  # NumPy takes differences of running sums, which spread a NaN.
            xp.expect(xp.isfinite(weights))
    dtype = np.dtype(np.int64) if weights is None else weights.dtype
    wide = xp.strong(weights, float) if dtype.kind == "f" else weights
    counts = _tally(xp, locate, edges.shape[0], a, wide)[:-1].astype(dtype)
    if density:
        counts = counts / xp.diff(edges).astype(float) / counts.sum()
    return counts, edges


@formula(np.histogram_bin_edges)
def _bin_edges(xp: Namespace, a: Any, bins: Any = 10, range: Any = None) -> Any:
    if not _is_count(xp, bins):
        raise NoLoweringError("edges that are given")
    a = _samples(xp, a)
    edges = _even_edges(xp, a, bins, range, a.dtype)
    xp.expect(edges[:-1] < edges[1:])
    return edges


@formula(np.histogram2d)
def _histogram2d(
    xp: Namespace, x: Any, y: Any, bins: Any = 10, range: Any = None, *, weights: Any = None
) -> Any:
    x = _samples(xp, x)
    lines, edges = [x, _samples(xp, y, x)], []
    pair = bins if isinstance(bins, tuple | list) and len(bins) == 2 else (bins, bins)
    if x.ndim != 1 or (pair is not bins and not _is_count(xp, bins)):
        raise NoLoweringError("other than two vectors, with bins for each")
    lines = [xp.strong(line, xp.common_type(*lines)) for line in lines]
    for line, given, limits in zip(lines, pair, range or (None, None), strict=True):
        even = _is_count(xp, given)
        edges.append(_even_edges(xp, line, given, limits) if even else xp.asarray(given))
    rows, columns = (_bins(xp, a, e)(a) for a, e in zip(lines, edges, strict=True))
    height, width = (line.shape[0] for line in edges)
    weights = None if weights is None else xp.strong(_samples(xp, weights, x), float)
    counts = totals(xp, rows * width + columns, height * width, weights)
    return counts.reshape(height, width)[:-1, :-1].astype(float), *edges

"""How an array lies in memory, as far as a variant depends on it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from hotloop.ir import sizes
from hotloop.ir.builder import Builder
from hotloop.ir.dtypes import DType, from_numpy
from hotloop.ir.flags import is_writeable
from hotloop.ir.graph import Layout, View
from hotloop.ir.objects import has_plain_elements


@dataclass(frozen=True)
class Description:
    dtype: DType
    rank: int
    axes: tuple[int, ...]  # those not of length 1, from the slowest to the fastest
    layout: Layout
    writeable: bool


def describe_array(array: Any, axes: Iterable[int] | None = None) -> Description | None:
    """None if generated code cannot use the array. `axes` may keep some of length 1."""
    dtype = from_numpy(array.dtype)
    if dtype is None or not has_plain_elements(array):
        return None
    shape, strides = array.shape, [stride // array.itemsize for stride in array.strides]
    kept = [k for k, n in enumerate(shape) if n != 1] if axes is None else sorted(axes)
    if all(strides[k] for k in kept) and not array.flags.c_contiguous:
        kept.sort(key=lambda k: -abs(strides[k]))
    writeable = is_writeable(array)
    layout, span = Layout.DENSE, 1
    for k in reversed(kept if array.size else ()):
        if shape[k] == 1:
            continue
        if strides[k] != span:
            layout = max(layout, Layout.STRIDED if k == kept[-1] else Layout.ROWS)
        if writeable and abs(strides[k]) < span:
            return None  # Its elements may overlap each other.
        span += abs(strides[k]) * (shape[k] - 1)
    return Description(dtype, array.ndim, tuple(kept), layout, writeable)


def layout_of(builder: Builder, view: View) -> Layout:
    """The most that is certain of a view's strides, with its axes in their present order."""
    base = view.base.array
    # Stand-ins for the unknown strides, since the array's block may be closed by now.
    strides = [sizes.symbol(builder.next_id + k) for k in range(len(base.shape))]
    if base.layout is Layout.ROWS:
        strides[-1] = sizes.ONE
    dense_base = base.layout is Layout.DENSE
    offset = sizes.weighted(view.index, sizes.dense_strides(base.shape) if dense_base else strides)
    dense = [
        size == sizes.ONE
        or builder.facts.resolve(offset.slope(sizes.axis_symbol(k)) - wanted) == sizes.ZERO
        for k, (size, wanted) in enumerate(zip(view.shape, sizes.dense_strides(view.shape)))
    ]
    return Layout.DENSE if all(dense) else Layout.ROWS if dense[-1] else Layout.STRIDED

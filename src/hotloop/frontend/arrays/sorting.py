"""`sort` and `median` of a few numbers, as a network of comparisons in registers.

That serves a short vector in a loop, and a short axis of an array. The rest is left to NumPy, whose
call then costs little in comparison.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from hotloop.frontend.arrays.formulas import Namespace, along, formula
from hotloop.frontend.arrays.searching import comes_before
from hotloop.frontend.errors import NoLoweringError

_LONGEST = 27
_LONGEST_STORED = 8  # of an axis that is sorted, where all the results are needed


def _network(count: int) -> Iterator[tuple[int, int]]:
    """The pairs that Batcher's merge exchange compares, in order."""
    top = part = 1 << max(count - 1, 1).bit_length() - 1
    while part:
        reach, match, distance = top, 0, part
        while distance:
            yield from ((i, i + distance) for i in range(count - distance) if i & part == match)
            reach, match, distance = reach // 2, part, reach - part
        part //= 2


def _items(xp: Namespace, a: Any, axis: Any, most: int) -> list[Any]:
    """The few numbers to sort, or the few slices along an axis of at most `most`."""
    if axis is not None and a.ndim > 1:
        k = xp.axis(axis, a.ndim)
        return [a[along(k, at)] for at in range(xp.short(a.shape[k], most) or 0)]
    if not xp.in_loop or (axis is not None and xp.axis(axis, a.ndim)):
        return []
    shape = [xp.short(size, _LONGEST) or 0 for size in a.shape]
    return [a[at] for at in np.ndindex(*shape)] if np.prod(shape) <= _LONGEST else []


def _sorted(xp: Namespace, a: Any, axis: Any, most: int = _LONGEST) -> list[Any]:
    if xp.transformed or a.dtype.kind == "c" or not (items := _items(xp, a, axis, most)):
        raise NoLoweringError("not a few real numbers, in a loop or along an axis")
    for i, j in _network(len(items)):
        swap = comes_before(xp, items[j], items[i])
        items[i], items[j] = xp.pick(swap, items[j], items[i]), xp.pick(swap, items[i], items[j])
    return items


@formula(np.sort)
def _sort(xp: Namespace, a: Any, axis: Any = -1) -> Any:
    a = xp.asarray(a)
    items = _sorted(xp, a, axis, _LONGEST_STORED)
    if axis is None or a.ndim == 1:
        return xp.array(items)
    out, k = xp.empty_like(a), xp.axis(axis, a.ndim)
    for at, item in enumerate(items):
        out[along(k, at)] = item
    return out


@formula(method="sort")
def _sort_in_place(xp: Namespace, a: Any) -> None:
    if a.ndim != 1:
        raise NoLoweringError("not a vector")
    a[:] = _sort(xp, a)


@formula(np.median)
def _median(xp: Namespace, a: Any, axis: Any = None) -> Any:
    items = [xp.inexact(item) for item in _sorted(xp, xp.asarray(a), axis)]
    low, high = items[(len(items) - 1) // 2], items[len(items) // 2]
    middle = low + 0.0 if low is high else (low + 0.0 + high) / 2  # NumPy's sum starts from +0.
    return xp.pick(xp.isnan(items[-1]), items[-1], middle)

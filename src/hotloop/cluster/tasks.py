"""What runs on Dask's workers."""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.adaptive.lookalikes import kind_of
from hotloop.adaptive.state import shared_state
from hotloop.dispatch.pieces import Cut
from hotloop.dispatch.transformed import FAILED
from hotloop.dispatch.travel import unpack_once
from hotloop.transforms.partials import Long, Partial, State

Array = np.ndarray[Any, Any]
# For each axis: the depth of the halo before a block, negated; 0; that after it. No depth is 0.
Reaches = tuple[tuple[int, ...], ...]

_scratch = threading.local()


@dataclass(frozen=True)
class Call:
    """A call of a jitted function, less its arrays."""

    function: Any
    arrays: tuple[int, ...]  # their positions
    others: Mapping[int, Any]  # by position
    keywords: tuple[str, ...]  # of the last arguments
    returns_input: bool  # or a view of one


def offsets(reaches: Reaches) -> list[tuple[int, ...]]:
    """The parts of a halo, each as its reach along every axis."""
    return [offset for offset in itertools.product(*reaches) if any(offset)]


def _sides(reaches: Reaches) -> list[tuple[int, int]]:
    return [(axis, depth) for axis, depths in enumerate(reaches) for depth in depths if depth]


def _edge(depth: int) -> slice:
    """The first elements along an axis, or the last if the depth is negative, or all if it is 0."""
    return slice(depth, None) if depth < 0 else slice(depth or None)


def faces_of(reaches: Reaches, block: Any) -> tuple[Array, ...]:
    """What the neighbours of a block need of it. Copies, as a view would keep the block alive."""
    views = (block[(*[slice(None)] * axis, _edge(depth))] for axis, depth in _sides(reaches))
    return tuple(map(np.array, views))


def rim_from(reaches: Reaches, *neighbours: Sequence[Array] | None) -> tuple[Array | None, ...]:
    """The parts of a halo, out of the faces of each neighbour. Beyond the array there is None."""
    sides, parts = _sides(reaches), []
    for offset, faces in zip(offsets(reaches), neighbours, strict=True):
        side = next((axis, depth) for axis, depth in enumerate(offset) if depth)
        parts.append(faces[sides.index(side)][tuple(map(_edge, offset))] if faces else None)
    return tuple(parts)


@dataclass(frozen=True)
class Block:
    """Runs a call on one block of each array, which it first joins with the parts of its halo."""

    reaches: tuple[Reaches, ...]  # of each array

    def __call__(self, packed: bytes, *operands: Any) -> Any:
        """Each block is followed by its rim, if it has one."""
        call: Call = unpack_once(packed)
        rest, given = iter(operands), dict(call.others)
        for k, reaches in zip(call.arrays, self.reaches, strict=True):
            given[k] = block = _only(next(rest))
            if around := offsets(reaches):
                rim = zip(around, next(rest), strict=True)
                parts = {(0,) * block.ndim: block} | {at: x for at, x in rim if x is not None}
                given[k] = _framed(parts, reaches, None if call.returns_input else k)
        return _run(call, given)


def _only(part: Any) -> Array:
    """Dask hands over a list for an axis that is whole, and data from a message unaligned."""
    return _only(part[0]) if isinstance(part, list) else np.require(part, None, ["A", "E"])


def _framed(parts: Mapping[tuple[int, ...], Array], reaches: Reaches, slot: int | None) -> Array:
    """Parts, by their offsets, as one array: in this thread's memory for a slot, if one is given.

    Dask's workers hand freed memory back at once, and its page faults cost more than a stencil.
    """
    first = parts[(0,) * len(reaches)]
    parts = {tuple(map(tuple.index, reaches, offset)): part for offset, part in parts.items()}
    lengths = [[0] * len(depths) for depths in reaches]
    for place, part in parts.items():
        for axis, k in enumerate(place):
            lengths[axis][k] = part.shape[axis]
    starts = [[0, *itertools.accumulate(each)] for each in lengths]
    shape = [each[-1] for each in starts]
    size, kept = math.prod(shape) * first.itemsize, {} if slot is None else vars(_scratch)
    if len(kept.get(name := str(slot), ())) < size:
        kept[name] = np.empty(size + size // 16, np.uint8)
    whole: Array = kept[name][:size].view(first.dtype).reshape(shape)
    for place, part in parts.items():
        whole[tuple(slice(at[k], at[k + 1]) for at, k in zip(starts, place, strict=True))] = part
    return whole


def _run(call: Call, given: Mapping[int, Any]) -> Any:
    values, function = [given[k] for k in sorted(given)], call.function
    if not function._options.at_first_sight and function._options.mode != "off":
        # There are many blocks to come, and NumPy's temporaries might not even fit.
        site, kind = function._site, kind_of(values, call.keywords)
        with shared_state().tracing:
            if kind not in (seen := _kinds_seen(site.source.code, site.options)):
                seen.add(kind)
                function._promote(call.keywords, tuple(values), wait=True)
    count = len(values) - len(call.keywords)
    args, named = values[:count], dict(zip(call.keywords, values[count:], strict=True))
    result = function(*args, **named)
    # A transform's forwarder has the transform first, which knows how to recover or what to raise.
    return args[0](*args[1:], **named) if result is FAILED else result


@functools.lru_cache(maxsize=256)
def _kinds_seen(*function: Hashable) -> set[Hashable]:
    return set()


@dataclass(frozen=True)
class Part:
    """Takes one result from a piece: without its halo, and with an axis for each other cut."""

    number: int | None  # among the results, if there are several
    cuts: tuple[Cut, ...]
    hows: tuple[State, ...]
    dtype: np.dtype[Any]

    def __call__(self, results: Any, *places: tuple[slice]) -> Any:
        part = np.asarray(results if self.number is None else results[self.number])
        if any(isinstance(how, Partial) and how.root for how in self.hows):
            part = np.square(part)
        kept: list[Any] = [slice(None)] * part.ndim
        leading: list[Any] = []
        for cut, how, (place,) in zip(self.cuts, self.hows, places, strict=True):
            if isinstance(how, Long):
                kept[how.axis] = cut.kept(how, place.start, place.stop)
                continue
            leading.append(np.newaxis)
            if isinstance(how, Partial) and how.mean:
                part = part * cut.share(how, place.start, place.stop)
        return np.asarray(part, self.dtype)[(*leading, *kept, ...)]

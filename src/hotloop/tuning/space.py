"""The legal schedules of a nest, as the steps that lead from one to another.

A kernel's positions may run in any order, and a fold's terms may be taken in any order, so every
loop order, tile and split is legal. What is restricted is the vectors:

- A fold on its own has its lanes along its innermost loop.
- In a kernel, lanes run along a fold only if it has no loop inside, and down a tile of accumulators
  only if `can_tile`.
- The number of lanes is a power of two along a fold, where they are combined by halves, and if the
  nest has a library function such as `exp`.
- Rows are jammed only in a kernel that has an axis for them, and not down a tile.
- Lanes and jammed rows take each trip of an inner loop together, so its extent must be the same
  for all.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from hotloop.backends.cpu import vecmath
from hotloop.ir.graph import Node, ids_in
from hotloop.ir.primitives import STAND_INS
from hotloop.ir.rewrite import free_values
from hotloop.lowering import thresholds
from hotloop.lowering.schedule import (
    Lanes,
    Schedule,
    can_tile,
    chunk_multiple,
    could_stream,
    loop_to_split,
    native_width,
)
from hotloop.tuning.survey import Nest

_UNROLLS = 1, 2, 4, 8
_TILES = 32, 256, 2048
_MOST_LANES = 64
_MOST_COPIED_NODES = 600  # of a body times its unrolling, to bound the compile time
_LEAST_SHARED_WORK = 4_000  # below which no machine gains from threads


class Space:
    def __init__(self, nest: Nest, vector_bytes: int, threads: int) -> None:
        self.nest, self.threads = nest, 1 if nest.in_task else threads
        self.native = native_width(nest.node, vector_bytes)
        self._extents, self._work = nest.extents, nest.work
        self._body = list(nest.node.blocks[0].walk())
        self._inner = [node for node in self._body if node.blocks]
        self.calls_library = any(STAND_INS.get(n.op, n.op) in vecmath.FUNCTIONS for n in self._body)
        self.folds = [node for node in (nest.node, *self._inner) if node.op == "fold"]

    def order(self, schedule: Schedule) -> tuple[int, ...]:
        return schedule.order or tuple(range(len(self._extents)))

    def extents(self, schedule: Schedule) -> list[int]:
        return [self._extents[k] for k in self.order(schedule)]

    def vector_loop(self, schedule: Schedule) -> tuple[int, int]:
        """The position that the lanes run along, and its extent."""
        node, k = self.nest.node, self.order(schedule)[-1]
        if schedule.lanes is Lanes.FOLD and node.op == "kernel" and self.folds:
            node, k = self.folds[0], -1
        return node.blocks[0].params[k].id, self.nest.size(node.expr(k))

    def chunks(self, schedule: Schedule) -> int:
        """Into how many parts the launcher cuts the nest."""
        if not schedule.grain or self._work < schedule.grain:
            return 1
        innermost = schedule.split == len(self._extents) - 1
        by_vectors = innermost and (self.nest.node.op == "fold" or schedule.lanes is not Lanes.FOLD)
        multiple = chunk_multiple(self.nest.node, schedule) if by_vectors else 1
        parts = -(-self.extents(schedule)[schedule.split] // multiple)
        most = (
            self.threads if innermost and schedule.lanes is Lanes.TILE else thresholds.MOST_CHUNKS
        )
        return min(2 * (self._work // schedule.grain), parts, most)

    def is_legal(self, schedule: Schedule) -> bool:
        node, lanes = self.nest.node, schedule.width * schedule.unroll
        loops = list(range(len(self._extents)))
        if sorted(self.order(schedule)) != loops or schedule.split not in loops:
            return False
        counts = schedule.width, schedule.unroll, schedule.jam
        if min(counts) < 1 or min(schedule.grain, schedule.tile) < 0:
            return False
        if lanes & (lanes - 1) and (self.calls_library or schedule.lanes is Lanes.FOLD):
            return False
        if schedule.lanes is Lanes.FOLD:
            flat = not any(child.blocks for fold in self.folds for child in fold.blocks[0].nodes)
            rows = schedule.jam == 1 or (node.op == "kernel" and not self._is_ragged(schedule))
            return bool(self.folds) and (flat or lanes == 1) and rows
        if node.op == "fold":
            return False
        if schedule.jam > 1 and (len(loops) == 1 or self._is_ragged(schedule, -2)):
            return False
        if schedule.lanes is Lanes.TILE:
            return schedule.jam == 1 and can_tile(node) and not self._is_ragged(schedule)
        return lanes == 1 or not self._is_ragged(schedule)

    def _is_ragged(self, schedule: Schedule, axis: int = -1) -> bool:
        """Whether an inner loop's extent changes along one of the kernel's axes."""
        node = self.nest.node
        varying = _dependent(node, node.blocks[0].params[self.order(schedule)[axis]].id)
        extents = (inner.operands[: None if inner.op == "fold" else 1] for inner in self._inner)
        return any(varying.intersection(ids_in(e)) for e in itertools.chain(*extents))

    def neighbours(self, schedule: Schedule) -> list[Schedule]:
        """The legal schedules that differ in one decision, and could differ in speed."""
        steps = (self._vectors, self._layouts, self._jams, self._tiles, self._sharing, self._stores)
        found = dict.fromkeys(other for step in steps for other in step(schedule))
        return [s for s in found if s != schedule and self.admits(s)]

    def admits(self, schedule: Schedule) -> bool:
        return self.is_legal(schedule) and self._is_sensible(schedule)

    def _is_sensible(self, schedule: Schedule) -> bool:
        lanes = schedule.width * schedule.unroll
        copies = -(-lanes // self.native) * schedule.jam
        fits = lanes <= min(self.vector_loop(schedule)[1], _MOST_LANES)
        rows = self.extents(schedule)[-2 if schedule.lanes is Lanes.AXIS else -1 :][0]
        fits = fits and schedule.jam <= rows
        return fits and (copies == 1 or copies * len(self._body) <= _MOST_COPIED_NODES)

    def _vectors(self, schedule: Schedule) -> Iterator[Schedule]:
        for unroll in _UNROLLS:
            yield replace(schedule, width=self.native, unroll=unroll)
        # A wider vector differs from unrolling in how the end of a row is finished.
        for width in (1, self.native // 2, self.native * 2, self.native * 4):
            yield replace(schedule, width=max(width, 1), unroll=1)
        if (length := self.vector_loop(schedule)[1]) <= 8 * self.native:
            yield replace(schedule, width=length, unroll=1)

    def _layouts(self, schedule: Schedule) -> Iterator[Schedule]:
        """Other loop orders and kinds of lanes, each with vectors that suit it."""
        now = self.order(schedule)
        orders = [(*(j for j in now if j != k), k) for k in now]
        orders += [(k, *(j for j in now if j != k)) for k in now[1:-1]]
        for order, lanes in itertools.product(orders, Lanes):
            if (order, lanes) == (now, schedule.lanes):
                continue
            split = loop_to_split([self._extents[k] for k in order])
            listed = () if list(order) == sorted(order) else order
            made = replace(schedule, lanes=lanes, order=listed, split=split, tile=0, jam=1)
            length = self.vector_loop(made)[1]
            width = min(self.native, 1 << max(length, 1).bit_length() - 1)
            unroll = thresholds.ACCUMULATORS if self.folds else 1
            yield replace(made, width=width, unroll=unroll if length >= width * unroll else 1)

    def _jams(self, schedule: Schedule) -> Iterator[Schedule]:
        """Each row has its own accumulators, so more rows need less unrolling."""
        for jam in _UNROLLS:
            unroll = max(schedule.unroll * schedule.jam // jam, 1)
            yield replace(schedule, jam=jam, unroll=min(unroll, thresholds.ACCUMULATORS))

    def _tiles(self, schedule: Schedule) -> Iterator[Schedule]:
        if self.nest.node.op == "kernel" and len(self._extents) > 1:
            for tile in (0, *_TILES):
                if 2 * tile <= self.extents(schedule)[-1]:
                    yield replace(schedule, tile=tile)

    def _stores(self, schedule: Schedule) -> Iterator[Schedule]:
        if could_stream(self.nest.node, thresholds.STREAMED_BYTES // 8):
            yield replace(schedule, stream=not schedule.stream)

    def _sharing(self, schedule: Schedule) -> Iterator[Schedule]:
        if self.threads == 1 or self._work < _LEAST_SHARED_WORK:
            return
        now = self.chunks(schedule)
        if now > 1:
            yield replace(schedule, grain=0)
        # The launcher makes two chunks of each whole grain.
        for grains in (max(self.threads // 2, 1), 2 * self.threads):
            made = replace(schedule, grain=int(self._work / (grains + 0.5)))
            if self.chunks(made) not in (1, now):
                yield made
        for split in range(len(self._extents)) if now > 1 else ():
            if self.chunks(made := replace(schedule, split=split)) > 1:
                yield made


def _dependent(nest: Node, position: int) -> set[int]:
    """The values in a nest that depend on a position."""
    varying = {position}
    for node in nest.blocks[0].walk():
        if not varying.isdisjoint(free_values(node)):
            varying.update(result.id for result in node.results)
    return varying

"""Prints a kernel or a fold as a function of its own, with explicit vectors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from hotloop.backends.cpu import borrowing, memory
from hotloop.backends.cpu.code import Code
from hotloop.backends.cpu.folds import Running, Total, accumulate, identity, is_search
from hotloop.backends.cpu.sweeps import Bounds, Step, Sweeps, by_dependence
from hotloop.backends.cpu.writer import Reg
from hotloop.ir.aliases import Aliases
from hotloop.ir.graph import Node, Value, dtype_of
from hotloop.ir.rewrite import free_values
from hotloop.lowering import thresholds
from hotloop.lowering.schedule import Lanes, Schedule, leading_store

_ONE_BY_ONE: list[Step] = [(1, False)]


def print_kernel(
    caller: Code, node: Node, schedule: Schedule, aliases: Aliases, *, inline: bool
) -> tuple[str, list[str]]:
    """Add the function to the module. Returns its name, and the typed values of its inputs."""
    code = _Kernel(caller, node, schedule, aliases, "alwaysinline" if inline else "noinline")
    bounds = [("0", code.index(extent)) for extent in node.exprs()]
    bounds[schedule.split] = "%start", "%stop"
    if node.op == "fold":
        code.folds([node], bounds)
        memory.store(code.f, code.regs[node.results[0].id], memory.Place(("%result",)))
    else:
        code.kernel(node, bounds)
    return code.finish(), code.passed


class _Kernel(Sweeps):
    def __init__(
        self, caller: Code, node: Node, schedule: Schedule, aliases: Aliases, traits: str
    ) -> None:
        super().__init__(caller, node, schedule, traits)
        self._aliases = aliases
        self._folded: dict[Node, Callable[[], Reg]] = {}

    def _loaded(self, node: Node) -> frozenset[int]:
        return self._aliases.reached(n.operands[0] for n in node.blocks[0].walk() if n.op == "load")

    def run(self, nodes: Sequence[Node]) -> None:
        done: list[Node] = []
        for k, node in enumerate(nodes):
            if node in self._folded:
                self.regs[node.results[0].id] = self._folded[node]()
            elif node.op != "fold":
                super().run([node])
            elif node not in done:
                done += (siblings := self._siblings(nodes[k:], done))
                self.folds(siblings, [("0", self.index(extent)) for extent in node.exprs()])

    def _siblings(self, nodes: Sequence[Node], done: list[Node]) -> list[Node]:
        """The first node, a fold, and the later ones that can share its loop."""
        found, later, written = list[Node](), set[int](), frozenset[int]()
        for node in nodes:
            if node.op == "fold" and node.operands == nodes[0].operands and node not in done:
                ready = later.isdisjoint(free_values(node))
                found += [node] if ready and written.isdisjoint(self._loaded(node)) else []
            later.update(result.id for result in node.results)
            written |= self._aliases.written(node)
        return found[: thresholds.MOST_FOLDS]

    def kernel(self, node: Node, bounds: Bounds) -> None:
        f, (block,), schedule, (start, stop) = self.f, node.blocks, self.schedule, bounds[-1]
        outer, inner = by_dependence(block.nodes, block.params[-1])
        with ExitStack() as stack:
            if (tile := schedule.tile) and len(bounds) > 1:
                start = stack.enter_context(f.counting(f.counter(start), stop, tile, whole=False))
                stop = f.least(f.let(f"add nsw i64 {start}, {tile}"), stop)
            stack.enter_context(f.when(f.let(f"icmp slt i64 {start}, {stop}")))

            def row() -> None:
                self.run(outer)
                self._row(node, inner, start, stop)

            if schedule.jam > 1 and schedule.lanes is Lanes.AXIS:
                self.enter(stack, [block], bounds[:-2])
                self.jammed(block.params[-2], *bounds[-2], row)
            else:
                self.enter(stack, [block], bounds[:-1])
                row()

    def _row(self, node: Node, inner: list[Node], start: str, stop: str) -> None:
        f, position, steps = self.f, node.blocks[0].params[-1], self.steps(node)
        body, lanes = functools.partial(self.run, inner), steps[0][0]
        in_place = not self._loaded(node).isdisjoint(self._aliases.written(node))
        is_long = node.attrs["typical"][-1] >= thresholds.UNKNOWN_EXTENT
        if self.schedule.lanes is Lanes.FOLD:
            # Memory serves several streams faster than it serves one.
            self.jammed(position, start, stop, body)
        elif self.schedule.lanes is Lanes.TILE and any(n.op == "fold" for n in inner):
            self._tiles(inner, position, start, stop, steps)
        elif self.schedule.jam == 1 and is_long and borrowing.lone_function(inner, position):
            borrowing.call_on_row(self, inner, position, start, stop)
        elif (store := leading_store(node)) and self._gains_from_alignment(node, steps):
            self.aligned_sweep(position, store, (start, stop), steps, body)
        elif in_place or steps != [(lanes, False), *_ONE_BY_ONE]:
            self.sweep(position, start, stop, steps, body)
        else:
            # Running an element twice is harmless, so the last vector overlaps the one before.
            last = f.let(f"sub nsw i64 {stop}, {lanes}")
            long = f.let(f"icmp sle i64 {start}, {last}")
            with (
                f.when(long),
                f.counting(f.counter(start), stop, lanes, whole=False) as first,
                self.at(position, f.least(first, last), lanes),
            ):
                body()
            with f.when(f.let(f"xor i1 {long}, true")):
                self.sweep(position, start, stop, _ONE_BY_ONE, body)

    def _gains_from_alignment(self, node: Node, steps: list[Step]) -> bool:
        """Whether rows are long enough to repay one more partial vector, or run of scalars."""
        (lanes, masked), *rest = steps
        least = thresholds.ALIGNED_VECTORS * (1 if rest and rest[-1][1] else 4)
        long = node.attrs["typical"][-1] >= least * lanes
        return long and lanes > 1 and lanes.bit_count() == 1 and not masked

    def folds(self, folds: Sequence[Node], bounds: Bounds) -> None:
        """Run some folds over one domain, for every row, in one loop."""
        f, (start, stop), lanes = self.f, bounds[-1], self.lanes
        steps = _ONE_BY_ONE
        if self.schedule.lanes is Lanes.FOLD:
            steps = max(map(self.steps, folds), key=lambda found: (not found[-1][1], len(found)))
        blocks = [fold.blocks[0] for fold in folds]
        parts = [by_dependence(block.nodes, block.params[-1]) for block in blocks]
        each = list(itertools.product(folds, self.rows))
        totals = [Total(self, fold, lanes) for fold, _ in each]
        # A pairwise sum sets each run aside, and a search looks whether it is over. Any other
        # fold keeps its vectors to the end.
        is_long = folds[0].attrs["typical"][-1] >= thresholds.LEAST_SEARCH
        searches, over = is_long and lanes == 1 and all(map(is_search, folds)), f.fresh("b")
        by_runs = searches or any(fold.attrs["pairwise"] for fold in folds)
        sums = [Running(self, fold, [max(n, lanes) for n, _ in steps]) for fold, _ in each]
        with ExitStack() as stack:
            stack.enter_context(f.when(f.let(f"icmp slt i64 {start}, {stop}")))
            self.enter(stack, blocks, bounds[:-1])
            for outer, _ in parts:
                self.run(outer)
            if by_runs:
                run = thresholds.PAIRWISE_RUN * steps[0][0]
                start = stack.enter_context(f.counting(f.counter(start), stop, run, whole=False))
                stop = f.least(f.let(f"add nsw i64 {start}, {run}"), stop)
            counter = f.counter(start)
            for step in steps:
                with self.vectors(counter, stop, step) as place:
                    running = iter(sums)
                    for block, (_, inner) in zip(blocks, parts):
                        with self.at(block.params[-1], *place):
                            self.run(inner)
                            for _ in self.each_row():
                                next(running).take(masked=step[1])
            for total, partial in zip(totals, sums if by_runs else ()):
                total.add(partial.flush(lanes))
            if searches:
                empty = (total.is_neutral() for total in totals)
                f.unless(
                    functools.reduce(functools.partial(self.apply, "bitwise_or"), empty).name, over
                )
        if searches:
            f.jump(over)
            f.label(over)
        for (fold, regs), total, partial in zip(each, totals, sums):
            regs[fold.results[0].id] = total.result() if by_runs else partial.flush(lanes)

    def _tiles(
        self, nodes: list[Node], position: Value, start: str, stop: str, steps: list[Step]
    ) -> None:
        """Fold down the columns a few rows at a time, so that memory is read in order."""
        f = self.f
        at = next(k for k, node in enumerate(nodes) if node.op == "fold")
        node, dtype = nodes[at], dtype_of(nodes[at].results[0])
        (block,), tile = node.blocks, f.slot(f"[{thresholds.TILE_BYTES} x i8]", 64)
        length, steps = thresholds.TILE_BYTES // dtype.itemsize, steps[:1] + steps[1:][-1:]
        with f.counting(f.counter(start), stop, length, whole=False) as first:
            end = f.least(f.let(f"add nsw i64 {first}, {length}"), stop)

            def cell() -> memory.Place:
                offset = f.let(f"sub nsw i64 {self.regs[position.id].name}, {first}")
                address = memory.address(f, dtype, tile, offset)
                return memory.Place((address,), self.lanes, mask=self.mask)

            def take(rows: list[str]) -> None:
                self.run(nodes[:at])
                running = memory.load(f, dtype, cell())
                for row in rows:
                    with self.at(block.params[-1], row):
                        self.run(block.nodes)
                        running = accumulate(self, node, running)
                memory.store(f, running, cell())

            neutral = identity(node.attrs["op"], dtype)
            self.sweep(position, first, end, steps, lambda: memory.store(f, neutral, cell()))
            with ExitStack() as stack:
                self.enter(stack, [block], [("0", self.index(n)) for n in node.exprs()[:-1]])
                counter, height = f.counter("0"), self.index(node.exprs()[-1])
                for count in (thresholds.TILE_ROWS, 1):
                    with f.counting(counter, height, count) as row:
                        rows = [f.let(f"add nsw i64 {row}, {k}") for k in range(count)]
                        self.sweep(position, first, end, steps, functools.partial(take, rows))
            self._folded[node] = lambda: memory.load(f, dtype, cell())
            self.sweep(position, first, end, steps, lambda: self.run(nodes))

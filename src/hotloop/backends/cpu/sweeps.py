"""The loops of a nest: plain ones outside, and one of vectors inside.

An element gets the same bits wherever it falls in a vector or after the last one, so no result
depends on how threads cut an axis.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from hotloop.backends.cpu import division, memory
from hotloop.backends.cpu.code import Buffer, Code
from hotloop.backends.cpu.outlined import Outlined
from hotloop.backends.cpu.writer import Reg
from hotloop.ir.dtypes import DType
from hotloop.ir.graph import Block, Node, Value, array_of, constant_of, dtype_of, ids_in
from hotloop.ir.rewrite import free_values
from hotloop.lowering import thresholds
from hotloop.lowering.dependence import defined_in
from hotloop.lowering.schedule import Schedule, is_heavy

Bounds = Sequence[tuple[str, str]]
Step = tuple[int, bool]  # the lanes of one loop, and whether it masks them
_LINE = 64  # bytes


def by_dependence(nodes: Sequence[Node], position: Value) -> tuple[list[Node], list[Node]]:
    """The nodes that do not depend on a position, and those that do."""
    varying, outer, inner = {position.id}, [], []
    for node in nodes:
        if node.op in ("store", "loop", "if") or not varying.isdisjoint(free_values(node)):
            varying.update(result.id for result in node.results)
            inner.append(node)
        else:
            outer.append(node)
    return outer, inner


class Sweeps(Outlined):
    def __init__(self, caller: Code, node: Node, schedule: Schedule, traits: str) -> None:
        module = caller.f.module
        name, note = f"kernel{len(module.symbols)}.", f", !llvm.loop {module.finished_loop}"
        super().__init__(caller, node, name, traits, note)
        self.schedule, (block,) = schedule, node.blocks
        self._divides = division.is_bound_by_division(self.f, block)
        inner = by_dependence(block.nodes, block.params[-1])[1]
        self._changing = {result.id for child in inner for result in child.results}
        self._changing.update(*map(defined_in, block.nodes))
        stored = (array_of(n.operands[0]) for n in node.blocks[0].nodes if n.op == "store")
        self._given = {array for array in stored if array and caller.buffer(array).shape}
        self._streamed: tuple[Node, int, int] | None = None  # a store, its lanes, their alignment

    def take_buffer(self, buffer: Buffer) -> Buffer:
        """Without a note on aliasing, so that equal kernels over other arrays share their code."""
        return Buffer(self.take("ptr", buffer.data))

    def steps(self, nest: Node) -> list[Step]:
        """The loops that cover a nest's innermost axis, from the widest."""
        width, (block,) = self.schedule.width, nest.blocks
        widest = width * self.schedule.unroll
        if width == 1 or not self._gains_from_masks(nest):
            return [(lanes, False) for lanes in sorted({widest, width, 1}, reverse=True)]
        # In a long body or a short loop the mask costs nothing, and one copy compiles sooner.
        target, length = self.f.module.target, nest.attrs["typical"][-1]
        slowed = target.masks_slow_streams and length > thresholds.MASKED_VECTORS * width
        free = target.has_masks and not slowed and _is_contiguous(block)
        long = sum(1 for _ in block.walk()) >= thresholds.MASKED_NODES
        alone = widest == width and ((free and long) or length <= width)
        return [(width, True)] if alone else [(widest, False), (width, True)]

    def _gains_from_masks(self, nest: Node) -> bool:
        """Whether one partial vector beats finishing a row element by element."""
        target, (block,) = self.f.module.target, nest.blocks
        moved = [n.operands[0] for n in block.walk() if n.op in ("load", "store")]
        narrowest = min((dtype_of(array).itemsize for array in moved), default=8)
        if not (target.has_masks or (target.has("avx2") and narrowest >= 4)):
            return False
        cheap = (target.has_masks or nest.op == "fold") and _is_contiguous(block)
        return cheap or is_heavy(block) or any(node.blocks for node in block.nodes)

    @contextmanager
    def vectors(
        self, counter: str, stop: str, step: Step
    ) -> Iterator[tuple[str, int, memory.Mask | None]]:
        """One loop of a sweep. Gives what `at` takes."""
        f, (lanes, masked) = self.f, step
        with f.counting(counter, stop, lanes, whole=not masked) as first:
            yield (
                first,
                lanes,
                memory.first_lanes(f, f.let(f"sub nsw i64 {stop}, {first}"), lanes)
                if masked
                else None,
            )

    def sweep(
        self,
        position: Value,
        start: str,
        stop: str,
        steps: Sequence[Step],
        body: Callable[[], object],
    ) -> None:
        counter = self.f.counter(start)
        for step in steps:
            with self.vectors(counter, stop, step) as place, self.at(position, *place):
                body()

    def aligned_sweep(
        self,
        position: Value,
        store: Node,
        bounds: tuple[str, str],
        steps: Sequence[Step],
        body: Callable[[], object],
    ) -> None:
        """Sweep twice: up to where a store's vectors no longer straddle cache lines, and on."""
        f, (start, stop), dtype = self.f, bounds, dtype_of(store.operands[0])
        size = min(steps[0][0] * dtype.itemsize, _LINE)
        with self.at(position, start):
            (address,) = self.place(store.operands[0], store.expr(1)).addresses
        short = f.let(f"sub i64 0, {f.let(f'ptrtoint ptr {address} to i64')}")
        head = f.let(f"udiv i64 {f.let(f'and i64 {short}, {size - 1}')}, {dtype.itemsize}")
        middle = f.least(f.let(f"add nsw i64 {start}, {head}"), stop)
        # A new array has just been zeroed by the system, and so is in the cache.
        if (
            self.schedule.stream
            and f.module.target.is_x86
            and dtype.kind != "c"
            and store.operands[0] in self._given
        ):
            self._streamed = store, steps[0][0], size
        with f.counting(f.counter("0"), "2") as part:
            early = f.let(f"icmp eq i64 {part}, 0")
            ends = (
                f.let(f"select i1 {early}, i64 {a}, i64 {b}")
                for a, b in ((start, middle), (middle, stop))
            )
            self.sweep(position, next(ends), next(ends), steps, body)

    def node(self, node: Node) -> None:
        aligned = len(self.rows) == 1 and not self.mask  # Of jammed rows, only the first is.
        if self._streamed and self._streamed[:2] == (node, self.lanes) and aligned:
            place = replace(self.place(node.operands[0], node.expr(1)), streams=self._streamed[2])
            memory.store(self.f, self.reg(node.operands[2]), place)
        elif node.op == "divide" and self._spares_divider(node):
            self.regs[node.results[0].id] = division.divide(self.f, *map(self.reg, node.operands))
        else:
            super().node(node)

    def _spares_divider(self, node: Node) -> bool:
        """The reciprocal has to be taken at most once a row."""
        divisor = node.operands[1]
        fixed = not self._changing.intersection(ids_in(divisor))
        wide = self.reg(node.operands[0]).lanes * dtype_of(divisor).itemsize >= _LINE
        return (
            self._divides and fixed and wide and not division.is_power_of_two(constant_of(divisor))
        )

    def finish(self) -> str:
        if self._streamed:
            self.f.call("void", "llvm.x86.sse.sfence")
        return super().finish()

    def enter(self, stack: ExitStack, blocks: Sequence[Block], bounds: Bounds) -> None:
        """Open the first loops of some nests over one domain."""
        for k, (start, stop) in enumerate(bounds):
            position = stack.enter_context(self.f.counting(self.f.counter(start), stop))
            for block in blocks:
                stack.enter_context(self.at(block.params[k], position))

    def jammed(self, position: Value, start: str, stop: str, body: Callable[[], object]) -> None:
        """Loop over an axis, with as many rows at a time as the schedule says."""
        f, (shared,), counter = self.f, self.rows, self.f.counter(start)
        for count in sorted({self.schedule.jam, 1}, reverse=True):
            with f.counting(counter, stop, count) as first:
                starts = [f.let(f"add nsw i64 {first}, {k}") for k in range(count)]
                self.rows = [shared | {position.id: Reg((at,), DType.INT64)} for at in starts]
                self.regs = self.rows[0]
                body()
        self.regs, self.rows = shared, [shared]


def _is_contiguous(block: Block) -> bool:
    """Whether each access stands still along the innermost axis, or moves to a neighbour."""
    position = block.params[-1]
    computed = {r.id for node in by_dependence(block.nodes, position)[1] for r in node.results}
    offsets = (node.expr(1) for node in block.walk() if node.op in ("load", "store"))
    return all(
        offset.slope(position.id).constant in (-1, 0, 1) and not offset.symbols & computed
        for offset in offsets
    )

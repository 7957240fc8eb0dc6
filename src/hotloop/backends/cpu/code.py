"""Prints the scalar part of the IR, for the host program and for kernels alike.

In a vector loop, one position stands for several. Whatever depends on it is a vector, and all
else stays scalar until an operation needs it in every lane. A kernel may also print several rows
together: each has its own values, and they share their control flow.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from hotloop.backends.cpu import arithmetic, memory
from hotloop.backends.cpu.writer import Function, Reg, indices, literal
from hotloop.ir.dtypes import INT64
from hotloop.ir.graph import Block, Const, Node, Operand, Undefined, Value, array_of, dtype_of
from hotloop.ir.primitives import PRIMITIVES
from hotloop.ir.sizes import Expr
from hotloop.lowering.schedule import is_near


@dataclass(frozen=True)
class Buffer:
    data: str
    owner: str = "null"  # the object that holds the memory
    strides: tuple[str, ...] = ()
    shape: tuple[str, ...] = ()
    note: str = ""  # for loads and stores: what they may alias


class Code:
    in_kernel = True
    state = "%state"  # the program's, as the runtime keeps it

    def __init__(self, f: Function) -> None:
        self.f = f
        self.regs: dict[int, Reg] = {}
        self.buffers: dict[int, Buffer] = {}
        self._axis: int | None = None  # the position that stands for `self.lanes` of them
        self.lanes = 1
        self.mask: memory.Mask | None = None
        self.rows = [self.regs]

    @contextmanager
    def at(
        self, position: Value, first: str, lanes: int = 1, mask: memory.Mask | None = None
    ) -> Iterator[None]:
        """Set a loop's position, or with several lanes the first of its positions."""
        for regs in self.rows:
            regs[position.id] = Reg((first,), INT64)
        saved = self._axis, self.lanes, self.mask
        if lanes > 1:
            self._axis, self.lanes, self.mask = position.id, lanes, mask
        yield
        self._axis, self.lanes, self.mask = saved

    def each_row(self) -> Iterator[int]:
        """Make each row the current one in turn."""
        for k, regs in enumerate(self.rows):
            self.regs = regs
            yield k

    def reg(self, operand: Operand) -> Reg:
        match operand:
            case Expr():
                return self._polynomial(operand)
            case Const(value, dtype):
                return literal(value, dtype)
            case Undefined():
                return literal(0, dtype_of(operand))
        assert isinstance(operand, Value)
        return self.regs[operand.id]

    def index(self, expr: Expr) -> str:
        """An integer that is the same in every lane."""
        return self._polynomial(expr).name

    def buffer(self, operand: Operand) -> Buffer:
        array = array_of(operand)
        assert array is not None
        return self.buffers[array.id]

    def apply(self, op: str, *args: Reg) -> Reg:
        return arithmetic.apply(self.f, op, args[-1].dtype, args)

    def _polynomial(self, expr: Expr) -> Reg:
        total = None
        # Later symbols change faster, so adding them last leaves an invariant sum to hoist.
        for monomial, factor in sorted(expr.terms, key=lambda term: term[0][::-1]):
            term = literal(factor, INT64) if factor != 1 or not monomial else None
            for symbol in monomial:
                value = self.regs[symbol]
                if symbol == self._axis:
                    steps = indices(range(self.lanes), "i64").partition("> ")[2]
                    value = self.apply("add", value, Reg((steps,), INT64, self.lanes))
                term = self.apply("multiply", term, value) if term else value
            total = self.apply("add", total, term) if total and term else term
        return total or literal(0, INT64)

    def place(self, array: Operand, offset: Expr, *, reads: bool = False) -> memory.Place:
        f, buffer, dtype, lanes = self.f, self.buffer(array), dtype_of(array), self.lanes

        def located(offsets: Sequence[str], count: int, backwards: bool = False) -> memory.Place:
            addresses = tuple(memory.address(f, dtype, buffer.data, at) for at in offsets)
            return memory.Place(addresses, count, backwards, buffer.note, self.mask)

        curved = self._axis is not None and self._axis in offset.slope(self._axis).symbols
        if curved or any(self.regs[symbol].lanes > 1 for symbol in offset.symbols):
            offsets = self.reg(offset)
            return located([f.lanes_of(offsets, [lane]).name for lane in range(lanes)], lanes)
        if self._axis is None or self._axis not in offset.symbols:
            return located([self.index(offset)], 1)
        axis, self._axis = self._axis, None
        slope = offset.slope(axis)
        if slope.constant in (1, -1):
            backwards = slope.constant == -1
            place = located([self.index(offset - (lanes - 1) * backwards)], lanes, backwards)
        elif reads and is_near(slope, dtype) and not self.mask:
            place = replace(located([self.index(offset)], lanes), step=slope.constant or 1)
        else:
            starts, step = [self.index(offset)], self.index(slope)
            for _ in range(lanes - 1):
                starts.append(f.let(f"add i64 {starts[-1]}, {step}"))
            place = located(starts, lanes)
        self._axis = axis
        return place

    def block(self, block: Block) -> bool:
        """Print a block, and say whether control reaches its end."""
        self.run(block.nodes)
        return not block.exits

    def hand_over(self, block: Block) -> None:
        """What a block yields has been taken, so it need not be held any longer."""

    def run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            for _ in [0] if node.blocks else self.each_row():
                self.node(node)

    def node(self, node: Node) -> None:
        if node.op == "store":
            place = self.place(node.operands[0], node.expr(1))
            value = self.reg(node.operands[2])
            if value.lanes > place.lanes:  # A slice of an axis of length 1 has only one place.
                value = self.f.lanes_of(value, [0])
            memory.store(self.f, value, place)
            return
        (result,) = node.results
        if node.op == "load":
            reg = memory.load(
                self.f, dtype_of(result), self.place(node.operands[0], node.expr(1), reads=True)
            )
        else:
            assert node.op in PRIMITIVES, f"cannot print {node.op}"
            args = [self.reg(operand) for operand in node.operands]
            reg = arithmetic.apply(
                self.f, node.op, dtype_of(result), args, in_kernel=self.in_kernel
            )
        self.regs[result.id] = reg

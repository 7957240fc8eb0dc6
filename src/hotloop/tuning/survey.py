"""Finds the sizes at which each nest of a lowered graph runs, and how much of the time it takes."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from hotloop.ir import primitives, sizes
from hotloop.ir.dtypes import INT64
from hotloop.ir.graph import Block, Graph, Node, Value, array_of
from hotloop.ir.printer import format_graph
from hotloop.ir.rewrite import UNBOUNDED, free_values
from hotloop.ir.sizes import Expr
from hotloop.lowering import thresholds
from hotloop.lowering.schedule import nests, shared_nests, work

_LAUNCH_WORK = 20  # what starting a nest costs


@dataclass(frozen=True)
class Nest:
    """A kernel or a fold, in the midst of a typical call."""

    number: int  # its place in `nests`
    node: Node
    free: tuple[Value, ...]  # what it reads from outside
    integers: Mapping[int, int]  # a typical value for each free integer
    counter: tuple[int, int] | None  # of the innermost enclosing loop that it reads: symbol, count
    runs: float  # in one call
    in_task: bool = False  # so it has one thread

    def size(self, expr: Expr) -> int:
        """A typical value, with the nest's own positions at zero."""
        return expr.evaluate({symbol: self.integers.get(symbol, 0) for symbol in expr.symbols})

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(map(self.size, self.node.exprs()))

    @property
    def work(self) -> int:
        """Of one run, as the launcher counts it."""
        return math.prod(self.extents) * (self.size(work(self.node.blocks[0])) + 1)

    @property
    def weight(self) -> float:
        return self.runs * (self.work + _LAUNCH_WORK)

    @property
    def digest(self) -> str:
        """Equal for nests that differ only in the numbers of their values."""
        names: dict[int, int] = {}

        def rename(found: re.Match[str]) -> str:
            number = int(found[1])
            return f"%{names.setdefault(number, len(names))}={self.integers.get(number)}"

        text = format_graph(Graph(Block(), Block(nodes=[self.node])))
        return hashlib.sha256(re.sub(r"%(\d+)", rename, text).encode()).hexdigest()[:16]


def survey(graph: Graph) -> tuple[list[Nest], float]:
    """The nests whose extents can be estimated, and the work of a call outside all nests."""
    made = _Survey(graph)
    return list(made.within(graph.body, (), 1.0)), made.other_work


class _Survey:
    def __init__(self, graph: Graph) -> None:
        self._numbers = {node: number for number, node in enumerate(nests(graph))}
        self._shared = shared_nests(graph)
        self._estimates, self.other_work = graph.estimates, 0.0
        self._values: dict[int, Value] = {}
        self._definitions: dict[int, Node] = {}
        self._typical: dict[int, int | None] = {}
        for node in graph.walk():
            params = (param for block in node.blocks for param in block.params)
            for value in (*node.results, *params):
                self._values[value.id], self._definitions[value.id] = value, node

    def within(self, block: Block, loops: tuple[Node, ...], runs: float) -> Iterator[Nest]:
        for node in block.nodes:
            if node in self._numbers:
                yield from self._nest(node, loops, runs)
            elif node.op == "loop":
                yield from self.within(node.blocks[0], (*loops, node), runs * self._trips(node))
            elif node.op == "product":
                self.other_work += runs * math.prod(node.attrs["typical"])
            elif node.op == "gemm":
                lengths = (*node.view(0).shape, node.view(1).shape[1])
                self.other_work += runs * math.prod(self._expr(size) or 1 for size in lengths)
            else:
                self.other_work += runs
                for inner in node.blocks:
                    yield from self.within(inner, loops, runs / len(node.blocks))

    def _nest(self, node: Node, loops: tuple[Node, ...], runs: float) -> Iterator[Nest]:
        free = tuple(self._values[number] for number in sorted(free_values(node)))
        known = {value.id: self._symbol(value.id) for value in free if value.type is INT64}
        inner = [n for n in (node, *node.blocks[0].walk()) if n.blocks]
        extents = [e for n in inner for e in (n.operands[:1] if n.op == "loop" else n.operands)]
        needed = {s for extent in extents if isinstance(extent, Expr) for s in extent.symbols}
        if any(known.get(symbol, 0) is None for symbol in needed):
            return
        counters = [(loop.blocks[0].params[0].id, self._trips(loop)) for loop in loops]
        counter = next((pair for pair in reversed(counters) if pair[0] in known), None)
        integers = {symbol: 1 if value is None else value for symbol, value in known.items()}
        nest = Nest(self._numbers[node], node, free, integers, counter, runs, node in self._shared)
        if runs and min(nest.extents) > 0:
            yield nest

    def _trips(self, loop: Node) -> int:
        count = self._expr(loop.expr(0))
        return thresholds.UNKNOWN_EXTENT if count in (None, UNBOUNDED) else max(count or 0, 0)

    def _expr(self, expr: Expr) -> int | None:
        values = {symbol: self._symbol(symbol) for symbol in expr.symbols}
        return self._estimates.get(expr) if None in values.values() else expr.evaluate(values)

    def _symbol(self, symbol: int) -> int | None:
        if symbol not in self._typical:
            self._typical[symbol] = None  # while it is being worked out
            found = self._computed(symbol)
            self._typical[symbol] = self._solved(symbol) if found is None else found
        return self._typical[symbol]

    def _computed(self, symbol: int) -> int | None:
        node = self._definitions[symbol]
        if node.op == "loop" and node.blocks[0].params[0].id == symbol:
            return self._trips(node) // 2
        if node.op == "threads":
            return 1
        if node.op == "stride" and (array := array_of(node.operands[0])):
            shape = array.array.shape
            lengths = [self._expr(size) for size in shape[node.attrs["axis"] + 1 :]]
            return math.prod(length or thresholds.UNKNOWN_EXTENT for length in lengths)
        if node.op in primitives.PRIMITIVES and all(isinstance(o, Expr) for o in node.operands):
            values = [value for value in map(self._expr, node.exprs()) if value is not None]
            if len(values) == len(node.operands) and max(map(abs, values)) < UNBOUNDED:
                return int(primitives.evaluate(node.op, INT64, [np.int64(v) for v in values]))
        return None

    def _solved(self, symbol: int) -> int | None:
        """From the estimate of a size that depends on this symbol alone."""
        if (rough := self._estimates.get(sizes.symbol(symbol))) is not None:
            return rough
        for size, rough in self._estimates.items():
            slope, rest = size.split(symbol)
            if slope.constant and rest.constant is not None:
                return (rough - rest.constant) // slope.constant
        return None

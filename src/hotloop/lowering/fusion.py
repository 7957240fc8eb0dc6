"""Decides which arrays are never stored, but computed where they are read.

In: a graph in array form. Out: the nodes to inline.

A sink is a node that becomes a loop nest of its own. Going backwards, each array collects its
places: the distinct pairs of a sink and an index at which that sink needs an element. The array
is inlined if nothing needs it in memory, if nothing that it reads is written before its sinks
run, and if computing it at every place costs less than storing it.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from dataclasses import dataclass

from hotloop.ir import sizes
from hotloop.ir.aliases import Aliases
from hotloop.ir.dtypes import BOOL
from hotloop.ir.graph import ArrayType, Block, Graph, Node, View, array_of
from hotloop.ir.primitives import PRIMITIVES
from hotloop.ir.sizes import Expr
from hotloop.lowering import thresholds

_SERIAL = ("scatter", "compress", "scan", "read")
_FOLDED_AXES = 64  # the axes that a reduction folds are numbered from here on


@dataclass(frozen=True)
class _Place:
    sink: Node
    positions: tuple[Expr, ...]
    loops: frozenset[int]  # the axes that run around this place
    depth: int = 0


def inlined_nodes(graph: Graph, aliases: Aliases, *, gpu: bool) -> dict[int, Node]:
    """The producers to inline, by the number of the array that each makes."""
    return _Planner(graph, aliases, gpu).plan()


def _is_producer(node: Node) -> bool:
    fusable = node.op in PRIMITIVES or node.op in ("gather", "reduce")
    return fusable and isinstance(node.results[0].type, ArrayType)


def _fused_operands(node: Node) -> range:
    """The operands that a node can compute on the spot."""
    if node.op in ("write", "scatter", "gather"):
        return range(1, len(node.operands))
    fuses = node.op in PRIMITIVES or node.op in ("reduce", *_SERIAL)
    return range(len(node.operands) if fuses else 0)


class _Planner:
    def __init__(self, graph: Graph, aliases: Aliases, gpu: bool) -> None:
        self._aliases, self._gpu = aliases, gpu
        self._nodes: list[Node] = []
        self._order: dict[Node, int] = {}
        self._loop: dict[Node, Node | None] = {}
        self._writes: dict[int, list[int]] = defaultdict(list)
        self._readers: dict[int, set[Node]] = defaultdict(set)
        self._stored: set[int] = set()
        self._costs: dict[int, int] = {}
        self._scan(graph.body, None)

    def _scan(self, block: Block, loop: Node | None) -> None:
        for node in block.nodes:
            self._order[node], self._loop[node] = len(self._nodes), loop
            for root in () if node.blocks else self._aliases.written(node):
                self._writes[root].append(len(self._nodes))
            self._nodes.append(node)
            fused = _fused_operands(node)
            for k, operand in enumerate(node.operands):
                if array := array_of(operand):
                    self._readers[array.id].add(node)
                    if k not in fused:
                        self._stored.add(array.id)
            for inner in node.blocks:
                self._scan(inner, node if node.op == "loop" else loop)
        self._stored.update(array.id for array in map(array_of, block.yields) if array)

    def _cost(self, node: Node) -> int:
        """Of one element, with the producers that feed this node alone."""
        total = PRIMITIVES[node.op].cost if node.op in PRIMITIVES else 4
        for view in {operand for operand in node.operands if isinstance(operand, View)}:
            own = len(self._readers[view.base.id]) == 1 and view.base.id not in self._stored
            total += self._costs.get(view.base.id, 1) if own else 1
        return total

    def plan(self) -> dict[int, Node]:
        for node in filter(_is_producer, self._nodes):
            if node.op != "reduce":
                self._costs[node.results[0].id] = self._cost(node)
        inlined: dict[int, Node] = {}
        wanted: dict[int, dict[tuple[Node, tuple[Expr, ...]], _Place]] = defaultdict(dict)
        folding: set[Node] = set()
        for node in reversed(self._nodes):
            reads = any(isinstance(node.operands[k], View) for k in _fused_operands(node))
            if not reads and not _is_producer(node):
                continue
            places = list(wanted[node.results[0].id].values()) if _is_producer(node) else []
            if places and self._worth_inlining(node, places, folding):
                inlined[node.results[0].id] = node
            else:
                places = [_own_place(node)]
            if node.op == "reduce":
                folding.add(places[0].sink)
                places = [_folded(place, node) for place in places]
            for k in _fused_operands(node):
                if isinstance(view := node.operands[k], View):
                    for place in places:
                        at = view.at(place.positions)
                        inner = _Place(place.sink, at, place.loops, place.depth + 1)
                        wanted[view.base.id][place.sink, at] = inner
        return inlined

    def _worth_inlining(self, node: Node, places: list[_Place], folding: set[Node]) -> bool:
        array = node.results[0]
        if array.id in self._stored or max(p.depth for p in places) > thresholds.DEEPEST_CHAIN:
            return False
        if not any(isinstance(operand, View) for operand in node.operands):
            return True  # A constant, or a function of the position.
        start = self._order[node]
        last = max(self._order[place.sink] for place in places)
        for root in self._aliases.reached(node.operands):
            writes = self._writes.get(root, [])
            if bisect.bisect_right(writes, start) < bisect.bisect_left(writes, last):
                return False
        if any(self._loop[place.sink] is not self._loop[node] for place in places):
            return False
        stretched = any(not p.loops <= {s for e in p.positions for s in e.symbols} for p in places)
        serial = any(place.sink.op in _SERIAL for place in places)
        if node.op == "reduce":
            return len(places) == 1 and not (stretched or serial or places[0].sink in folding)
        if serial and array.array.dtype is BOOL and len(places) > 2:
            return False  # A mask for several selections is narrower than what it is made from.
        cost = self._costs[array.id]
        by_rows = not self._gpu and all(p.positions[:1] == (sizes.axis(0),) for p in places)
        limit = thresholds.RECOMPUTE_IN_CACHE if by_rows else thresholds.RECOMPUTE
        return (
            len(places) <= thresholds.MOST_COPIES
            and (len(places) - 1) * cost <= limit
            and (not stretched or cost <= thresholds.RECOMPUTE_BROADCAST)
            and (not serial or cost <= thresholds.RECOMPUTE_SERIAL)
        )


def _own_place(node: Node) -> _Place:
    if node.op in ("write", "compress", "read"):
        shape = node.view(0).shape
    elif node.op == "scatter":
        shape = node.view(2).shape
    else:
        type_ = node.results[0].type
        shape = type_.shape if isinstance(type_, ArrayType) else ()
    loops = frozenset(sizes.axis_symbol(k) for k, size in enumerate(shape) if size != sizes.ONE)
    return _Place(node, tuple(map(sizes.axis, range(len(shape)))), loops)


def _folded(place: _Place, node: Node) -> _Place:
    shape = node.view(0).shape[len(place.positions) :]
    axes = [_FOLDED_AXES + k for k in range(len(shape))]
    loops = {sizes.axis_symbol(k) for k, size in zip(axes, shape, strict=True) if size != sizes.ONE}
    positions = (*place.positions, *map(sizes.axis, axes))
    return _Place(place.sink, positions, place.loops | loops, place.depth)

"""Builds the nodes that a pass puts in the place of others."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from hotloop.ir import sizes
from hotloop.ir.builder import Builder
from hotloop.ir.facts import Facts
from hotloop.ir.graph import Block, Graph, Location, Node, Operand, Value, map_exprs
from hotloop.ir.primitives import PRIMITIVES
from hotloop.ir.rewrite import change_operands, reads
from hotloop.ir.sizes import Expr
from hotloop.lowering import thresholds


class Editor(Builder):
    """A builder whose outermost block stands for the place of the edit."""

    def __init__(self, graph: Graph, location: Location) -> None:
        super().__init__(graph.next_id)
        self._graph, self.location = graph, location
        self.depths = defaultdict(int)
        self.facts = Facts(self.depths.__getitem__)

    def put(self, nodes: Iterable[Node]) -> None:
        """Move existing nodes to the open block."""
        for node in nodes:
            self.scopes[-1].block.nodes.append(node)
            self.depths.update((result.id, self.depth) for result in node.results)

    def clone(self, node: Node) -> Node:
        """A copy of a nest, in which every value that it defines has a new number."""
        made = _copied(node)
        nodes = [made, *made.blocks[0].walk()]
        blocks = [block for inner in nodes for block in inner.blocks]
        defined = [v for inner in nodes for v in inner.results] + [
            p for b in blocks for p in b.params
        ]
        new = {value.id: self.value(value.type) for value in defined}
        for inner in nodes:
            inner.results = tuple(new[result.id] for result in inner.results)
        for block in blocks:
            block.params = tuple(new[param.id] for param in block.params)
        change_operands(made.blocks[0], lambda o: new.get(o.id, o) if isinstance(o, Value) else o)
        substitute([made], {old: sizes.symbol(value.id) for old, value in new.items()})
        return made

    def finish(self) -> list[Node]:
        self._graph.next_id = self.next_id
        return self.scopes[0].block.nodes


def _copied(node: Node) -> Node:
    """Operands and values never change, so only nodes and blocks are copied."""
    blocks = tuple(Block(b.params, list(map(_copied, b.nodes)), b.yields) for b in node.blocks)
    return Node(node.op, node.operands, node.results, dict(node.attrs), blocks, node.location)


def hoist(node: Node) -> list[Node]:
    """Take out of a loop the primitives that no trip changes."""
    if node.op != "loop":
        return []
    (block,), hoisted, kept = node.blocks, list[Node](), list[Node]()
    inside = {param.id for param in block.params}
    for inner in block.nodes:
        stays = inner.op not in PRIMITIVES or not inside.isdisjoint(reads(inner))
        (kept if stays else hoisted).append(inner)
        inside.update(result.id for result in inner.results if stays)
    block.nodes = kept
    return hoisted


def typical(graph: Graph, size: Expr) -> int:
    if size.constant is not None:
        return size.constant
    return graph.estimates.get(size, thresholds.UNKNOWN_EXTENT)


def is_large(graph: Graph, array: Value, least: int) -> bool:
    """Whether an array typically has at least so many bytes."""
    count = math.prod(typical(graph, size) for size in array.array.shape)
    return count * array.array.dtype.itemsize >= least


def substitute(nodes: Iterable[Node], values: Mapping[int, Expr]) -> None:
    """Replace integers in nodes and all that they hold, in place."""

    def change(operand: Operand) -> Operand:
        return map_exprs(operand, lambda expr: expr.substitute(values))

    for node in nodes:
        node.operands = tuple(map(change, node.operands))
        for block in node.blocks:
            change_operands(block, change)

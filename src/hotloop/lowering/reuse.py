"""Lets an elementwise kernel write over a large array that it is the last to read.

In and out: a graph in lowered form, for a CPU. NumPy does the same with its temporaries, and
without this pass `(a @ b) / n` would need twice its memory.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from hotloop.ir.graph import Block, Graph, Node, Operand, Value, View, array_of
from hotloop.ir.rewrite import change_operands, operands_within
from hotloop.lowering import thresholds
from hotloop.lowering.editing import is_large

_BORROWERS = ("kernel", "fold", "gemm", "product")  # which keep no hold of an array


def reuse_arrays(graph: Graph) -> None:
    taken: dict[Value, Value] = {}  # the array that each one takes over

    def renamed(operand: Operand) -> Operand:
        if isinstance(operand, View) and operand.base in taken:
            return replace(operand, base=taken[operand.base])
        return taken.get(operand, operand) if isinstance(operand, Value) else operand

    _find(graph, graph.body, taken)
    if taken:
        change_operands(graph.body, renamed)


def _find(graph: Graph, block: Block, taken: dict[Value, Value]) -> None:
    for node in block.nodes:
        if node.op in ("if", "loop") and not node.attrs.get("parallel"):
            for inner in node.blocks:
                _find(graph, inner, taken)
    arrays = (node.results[0] for node in block.nodes if node.op == "empty")
    made = {array for array in arrays if is_large(graph, array, thresholds.LARGE_BYTES)}
    if len(made) < 2:
        return
    users: dict[Value, list[Node]] = defaultdict(list)
    for node in block.nodes:
        for array in made.intersection(map(array_of, operands_within(node))):
            users[array].append(node)
    spent = {array for array in users if all(node.op in _BORROWERS for node in users[array])}
    spent.difference_update(map(array_of, block.yields))
    for node in block.nodes:
        inner_nodes = node.blocks[0].nodes if node.op == "kernel" else []
        for store in (n for n in inner_nodes if n.op == "store"):
            new = array_of(store.operands[0])
            if new is None or new not in users or new in taken or users[new][0] is not node:
                continue
            dying = [old for old in spent if users[old][-1] is node and old.type == new.type]
            for old in sorted(dying, key=lambda array: array.id):
                if old != new and _may_overwrite(node, store, old, new):
                    taken[new] = taken.get(old, old)
                    spent.remove(old)
                    break
    block.nodes = [n for n in block.nodes if n.op != "empty" or n.results[0] not in taken]


def _may_overwrite(kernel: Node, store: Node, old: Value, new: Value) -> bool:
    """Whether each position reads just the element that it then stores, and before it does."""
    (block,) = kernel.blocks
    earlier = block.nodes[: block.nodes.index(store)]
    reads = [n for n in earlier if n.op == "load" and n.operands == (old, store.operands[1])]
    touches = [n for n in block.walk() if n.operands and n.operands[0] in (old, new)]
    return touches == [*reads, store]

"""Decides where each array lives, and when its memory is given back.

In and out: a graph in lowered form. Each `empty` gets a `storage`, and a `free` follows the last
use of whatever holds memory.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass

from hotloop.ir import sizes
from hotloop.ir.graph import OBJECT, ArrayType, Block, Graph, Node, Operand, Value, array_of, ids_in
from hotloop.ir.rewrite import free_values
from hotloop.lowering import thresholds
from hotloop.lowering.editing import is_large


class Storage(enum.Enum):
    STACK = "stack"
    SCRATCH = "scratch"  # memory that later calls reuse
    OBJECT = "object"  # a counted array of the host library, which may outlive the call


def holds_memory(node: Node, value: Value) -> bool:
    counted = value.type is OBJECT or isinstance(value.type, ArrayType)
    return counted and node.op in ("empty", "call", "if", "loop")


def may_be_large(value: Value) -> bool:
    return isinstance(value.type, ArrayType) and sizes.product(value.type.shape).constant is None


def plan_buffers(graph: Graph, *, gpu: bool = False) -> None:
    """On a CPU, a small array that only exits need stays on the stack: they copy it.

    So does a failed check with one in scratch memory, which spares other calls its page faults.
    """
    holder: dict[int, int] = {}  # of a view's memory
    escaping: set[int] = set()
    leaving: set[int] = set()
    checked: set[int] = set()
    for node in graph.body.walk():
        if node.op in ("restride", "unbox_array"):
            source = next(iter(ids_in(node.operands[0])))
            holder[node.results[0].id] = holder.get(source, source)
        passed = list(node.operands) if node.op in ("exit", "check", "call", "loop") else []
        passed += [operand for block in node.blocks for operand in block.yields]
        found = escaping if gpu else {"exit": leaving, "check": checked}.get(node.op, escaping)
        found.update(array.id for array in map(array_of, passed) if array)
    escaping, leaving, checked = (
        {holder.get(n, n) for n in found} for found in (escaping, leaving, checked)
    )
    for node in graph.body.walk():
        if node.op == "empty":
            (array,) = node.results
            count = sizes.product(array.array.shape).constant
            small = (
                count is not None and count * array.array.dtype.itemsize <= thresholds.STACK_BYTES
            )
            local = Storage.STACK if small else Storage.SCRATCH
            is_paged = is_large(graph, array, thresholds.PAGED_BYTES)
            handed = array.id in leaving or (array.id in checked and not is_paged)
            counted = array.id in escaping or (handed and not small)
            node.attrs = {"storage": Storage.OBJECT if counted else local}
    _Frees(holder, early=not gpu).insert(graph.body, {})
    if not gpu:
        _release_products(graph)


def _release_products(graph: Graph) -> None:
    """Scratch memory is kept, and so would add to a later result's. A product can spare that."""
    outputs = {node.view(0).base for node in graph.body.nodes if node.op in ("gemm", "product")}
    made: dict[Operand, Node] = {}
    idle: list[Node] = []
    for node in graph.body.nodes:
        if node.op == "free" and node.operands[0] in made:
            idle.append(made[node.operands[0]])
        elif node.op == "empty" and is_large(graph, node.results[0], thresholds.LARGE_BYTES):
            if node.results[0] in outputs:
                made[node.results[0]] = node
            while idle and node.attrs["storage"] is Storage.OBJECT:
                idle.pop().attrs = {"storage": Storage.OBJECT}


@dataclass
class _Frees:
    holder: dict[int, int]
    early: bool  # what a loop carries is let go in mid-trip, as Python would on rebinding it

    def _holders(self, numbers: Iterable[int]) -> set[int]:
        return {self.holder.get(number, number) for number in numbers}

    def insert(self, block: Block, carried: dict[int, Value]) -> None:
        """`carried` are arrays from outside that nothing needs after the block."""
        held = {v.id: v for node in block.nodes for v in node.results if holds_memory(node, v)}
        held |= carried
        for number in self._holders(n for operand in block.yields for n in ids_in(operand)):
            held.pop(number, None)
        nodes: list[Node] = []
        for node in reversed(block.nodes):
            dying: dict[int, Value] = {}
            if held:
                touched = self._holders(free_values(node).union(r.id for r in node.results))
                dying = {number: held.pop(number) for number in sorted(touched & held.keys())}
            if node.op != "exit":
                nodes += [Node("free", (v,), location=node.location) for v in dying.values()]
            nodes.append(node)
            if node.op == "if":
                for inner in node.blocks:
                    self.insert(inner, {n: v for n, v in dying.items() if n in carried})
            elif node.op == "loop":
                self.insert(node.blocks[0], self._carried(node, dying) if self.early else {})
        place = block.nodes[0].location if block.nodes else None
        nodes += [Node("free", (v,), location=place) for v in held.values() if place]
        block.nodes = nodes[::-1]

    def _carried(self, loop: Node, dying: dict[int, Value]) -> dict[int, Value]:
        """A loop's own arrays, and those that it only starts with. Small ones can wait."""
        (block,), starts = loop.blocks, (n for start in loop.operands[1:] for n in ids_in(start))
        inside = self._holders(free_values(Node("if", (), blocks=loop.blocks)))
        spent = (dying[n] for n in sorted(self._holders(starts) - inside) if n in dying)
        return {value.id: value for value in (*block.params, *spent) if may_be_large(value)}

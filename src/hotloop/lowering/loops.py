"""Finds the parallelism in loops that the user wrote.

In and out: a graph in lowered form. Loops are taken from the inside out, and one that can exit,
call Python or hand values from trip to trip is left alone. Of the others:

- One with independent trips becomes a kernel, or more axes of the one kernel that it holds. On a
  CPU, where a kernel's positions share the lanes of a vector, that needs the same control flow in
  every trip. Failing that the loop is marked `parallel`, and threads share out its trips.
- One with dependent trips moves inside the one kernel that it holds, if that kernel's positions
  never depend on each other. This turns a sweep over columns into a walk along each row.
"""

from __future__ import annotations

import math

from hotloop.ir.builder import TRUE
from hotloop.ir.dtypes import DType
from hotloop.ir.graph import Block, Graph, Node, ids_in
from hotloop.ir.primitives import PRIMITIVES
from hotloop.ir.rewrite import UNBOUNDED, free_values
from hotloop.ir.sizes import ZERO
from hotloop.lowering import thresholds
from hotloop.lowering.arrange import locality
from hotloop.lowering.dependence import Dependences, Loops, accesses_in, defined_in, loops_of
from hotloop.lowering.editing import Editor, hoist, typical
from hotloop.lowering.merge import merge_block
from hotloop.lowering.schedule import typical_work

_SCALAR = frozenset([*PRIMITIVES, "load"])
_IN_TASK = _SCALAR | {"store", "kernel", "fold", "loop", "if", "empty"}
_IN_KERNEL = frozenset(op for op in _IN_TASK if op != "empty" and not op.endswith("_overflows"))


def parallelize_loops(graph: Graph, dependences: Dependences, *, gpu: bool) -> None:
    _Loops(graph, dependences, gpu).visit(graph.body, ())


class _Loops:
    def __init__(self, graph: Graph, dependences: Dependences, gpu: bool) -> None:
        self._graph, self._dependences, self._gpu = graph, dependences, gpu

    def visit(self, block: Block, loops: Loops) -> None:
        nodes, changed = list[Node](), False
        for node in block.nodes:
            for inner in node.blocks if node.op in ("if", "loop") else ():
                self.visit(inner, loops + loops_of(node))
            nodes += [*hoist(node), node]
            if node.op == "loop":
                node.attrs = {**node.attrs, "typical": (self._trips(node),)}
                if _is_plain(node) and (kernel := self._transform(node, loops)):
                    nodes[-1:], changed = self._clamped(kernel, node), True
        block.nodes = nodes
        if changed:
            merge_block(block, loops, self._dependences, gpu=self._gpu)

    def _clamped(self, kernel: Node, loop: Node) -> list[Node]:
        """A loop's count may be negative, but a kernel's extent may not."""
        editor, count = Editor(self._graph, loop.location), loop.expr(0)
        if kernel.operands[0] == count:
            kernel.operands = (editor.arithmetic("maximum", count, ZERO), *kernel.operands[1:])
            self._dependences.learn(editor.scopes[0].block.nodes)
        return [*editor.finish(), kernel]

    def _trips(self, loop: Node) -> int:
        bounded = loop.expr(0).constant != UNBOUNDED
        return typical(self._graph, loop.expr(0)) if bounded else thresholds.UNKNOWN_EXTENT

    def _transform(self, loop: Node, loops: Loops) -> Node | None:
        (block,), own, dependences = loop.blocks, defined_in(loop), self._dependences
        shared = [a for a in accesses_in([loop], loops) if a.array.id not in own]
        if len(shared) > thresholds.MOST_ACCESSES:
            return None
        kernel, around = _only_kernel(loop, own), loops + loops_of(loop)
        # In a kernel, what the loop loads ahead of it will be loaded at every position.
        ahead = block.nodes[:-1]
        if dependences.independent(shared, own, block.params[0].id):
            early, late = accesses_in(ahead, around), accesses_in(block.nodes[-1:], around)
            pairs = dependences.hazards(early, late) if kernel else ()
            clash = any(dependences.may_meet(a, b, frozenset()) for a, b in pairs)
            return self._share(loop, None if clash else kernel)
        if kernel is None or not (self._gpu or _gains_inside(loop)):
            return None
        shared = list(accesses_in([*ahead, *kernel.blocks[0].nodes], around + loops_of(kernel)))
        if not all(dependences.independent(shared, own, p) for p, _ in loops_of(kernel)):
            return None
        block.nodes, kernel.blocks[0].nodes = ahead + kernel.blocks[0].nodes, [loop]
        return kernel

    def _share(self, loop: Node, kernel: Node | None) -> Node | None:
        (block,), (trips,) = loop.blocks, loop.attrs["typical"]
        ops = {node.op for node in block.walk()}
        if kernel and ops <= _IN_KERNEL and (self._gpu or _is_uniform(loop)):
            inner, at = kernel.blocks[0], block.nodes.index(kernel)
            inner.params, inner.nodes = block.params + inner.params, block.nodes[:at] + inner.nodes
            kernel.operands = (loop.expr(0), *kernel.operands)
            kernel.attrs = {"typical": (trips, *kernel.attrs["typical"])}
            return kernel
        widths = [math.prod(n.attrs["typical"]) for n in block.walk() if n.op == "kernel"]
        if self._gpu:
            as_kernel = trips * thresholds.SERIAL_PER_LAUNCH >= max(widths, default=0)
        else:
            along = not ops & {"kernel", "fold", "loop"} or locality(block, block.params[0].id) > 0
            as_kernel = along and trips >= thresholds.LEAST_TRIPS and _is_uniform(loop)
        if as_kernel and ops <= _IN_KERNEL:
            for node in block.walk():
                node.attrs = {k: v for k, v in node.attrs.items() if k != "parallel"}
                if node.op == "kernel":
                    _serialize(node)
            body = Block(block.params, block.nodes)
            return Node("kernel", loop.operands, (), {"typical": (trips,)}, (body,), loop.location)
        if not self._gpu and self._pays_as_task(loop):
            loop.attrs = {**loop.attrs, "parallel": True}
        return None

    def _pays_as_task(self, loop: Node) -> bool:
        """Few trips leave the threads to the kernels inside. Each thread has its own arrays."""
        (block,), (trips,) = loop.blocks, loop.attrs["typical"]
        arrays = [node.results[0].array for node in block.walk() if node.op == "empty"]
        inside = defined_in(loop)
        if any(size.symbols & inside for array in arrays for size in array.shape):
            return False
        own = sum(
            math.prod(typical(self._graph, n) for n in array.shape) * array.dtype.itemsize
            for array in arrays
        )
        each = typical_work(block)
        enough = trips >= thresholds.LEAST_TRIPS or each < thresholds.PARALLEL_WORK
        return enough and own <= thresholds.TASK_BYTES and trips * each >= thresholds.TASK_WORK


def _is_plain(loop: Node) -> bool:
    """Whether a loop runs a known number of trips that only compute, load and store."""
    (block,) = loop.blocks
    if loop.results or block.yields != (TRUE,) or loop.expr(0).constant == UNBOUNDED:
        return False
    joined = (result for node in block.walk() if node.blocks for result in node.results)
    scalar = all(isinstance(result.type, DType) for result in joined)
    return scalar and all(node.op in _IN_TASK for node in block.walk())


def _only_kernel(loop: Node, own: set[int]) -> Node | None:
    """The kernel that ends a loop's body, if only scalars precede it and its extents are fixed."""
    *ahead, last = loop.blocks[0].nodes or [loop]
    if last.op != "kernel" or any(node.op not in _SCALAR & _IN_KERNEL for node in ahead):
        return None
    return None if any(extent.symbols & own for extent in last.exprs()) else last


def _is_uniform(loop: Node) -> bool:
    """Whether all trips of a loop take the same branches, and as many turns of each inner loop."""
    (block,) = loop.blocks
    varying = {block.params[0].id}
    for node in block.walk():
        if node.op == "loop":
            varying.update(param.id for param in node.blocks[0].params[1:])
            if node.blocks[0].yields[0] != TRUE:
                return False
        deciding = node.operands[:1] if node.op == "loop" else node.operands
        if node.blocks and any(varying.intersection(ids_in(operand)) for operand in deciding):
            return False
        if node.blocks or node.op == "load" or not varying.isdisjoint(free_values(node)):
            varying.update(result.id for result in node.results)
    return True


def _gains_inside(loop: Node) -> bool:
    """Whether the trips walk along rows, or update elements that could stay in registers."""
    (block,) = loop.blocks
    trip, kernel = block.params[0].id, block.nodes[-1]
    if loop.attrs["typical"][0] < thresholds.LEAST_TRIPS_INSIDE or any(
        node.blocks for node in kernel.blocks[0].nodes
    ):
        return False
    accesses = list(accesses_in([kernel], ()))
    if locality(block, trip) > 0:
        return True
    if any(a.stores and trip in a.offset.symbols for a in accesses):
        return False
    repeated = typical_work(Block((), block.nodes[:-1]))  # for each vector, once it is inside
    if repeated > max(typical_work(kernel.blocks[0]), thresholds.REPEATED_COST):
        return False
    # Walking down the columns of a large matrix would lose more than the registers save.
    steps = (a.offset.slope(trip) for a in accesses)
    size = math.prod(kernel.attrs["typical"]) * loop.attrs["typical"][0]
    return size <= thresholds.CACHED_ELEMENTS or all(s.constant in (-1, 0, 1) for s in steps)


def _serialize(node: Node) -> None:
    """Make a kernel a nest of serial loops, in place."""
    (block,), extents, lengths = node.blocks, node.operands, node.attrs["typical"]
    nodes = block.nodes
    for k in reversed(range(len(extents))):
        body = Block(block.params[k : k + 1], nodes, (TRUE,))
        attrs = {"typical": lengths[k : k + 1], "was_kernel": True}
        nodes = [Node("loop", extents[k : k + 1], (), attrs, (body,), node.location)]
    (outer,) = nodes
    node.op, node.operands, node.attrs, node.blocks = (
        "loop",
        outer.operands,
        outer.attrs,
        outer.blocks,
    )

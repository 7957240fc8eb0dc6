"""Takes each tile of rows through many time steps before the next tile, so it stays in the cache.

In and out: a graph in lowered form, for a CPU. `steps` finds the loops and their lags.

A tile cannot go on where it needs a neighbour's rows, so each sweep leaves out its lag at both
ends. Drawn against time, the tile is a trapezoid. A second phase then fills the gap at each
border, which widens as the trapezoids narrowed:

    step 2     ____/  gap  \\____/  gap  \\____
    step 1     ______\\___/________\\___/______
               tile 0       tile 1       tile 2

Within a phase no tile needs another, so threads share them out, and meet twice for many steps in
place of once for each sweep. Nothing is computed twice, and each element gets the same operations
as before, whatever the tiles are.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hotloop.ir import sizes
from hotloop.ir.builder import TRUE
from hotloop.ir.dtypes import INT64
from hotloop.ir.graph import Block, Graph, Node
from hotloop.ir.rewrite import remove_dead
from hotloop.ir.sizes import ONE, ZERO, Expr, integer
from hotloop.lowering import thresholds
from hotloop.lowering.dependence import Dependences
from hotloop.lowering.editing import Editor, substitute, typical
from hotloop.lowering.schedule import typical_work
from hotloop.lowering.steps import Step, Sweep, as_step


def tile_steps(graph: Graph, dependences: Dependences) -> None:
    def visit(block: Block) -> None:
        nodes: list[Node] = []
        for node in block.nodes:
            if node.op in ("if", "loop") and not node.attrs.get("parallel"):
                for inner in node.blocks:
                    visit(inner)
                nodes += _tiled(graph, node, dependences) if node.op == "loop" else [node]
            else:
                nodes.append(node)
        block.nodes = nodes

    visit(graph.body)
    remove_dead(graph)


def _tiled(graph: Graph, loop: Node, dependences: Dependences) -> list[Node]:
    (trips,), each = loop.attrs["typical"], typical_work(loop.blocks[0])
    if trips < thresholds.LEAST_STEPS or each < thresholds.LEAST_STEP_WORK:
        return [loop]
    editor = Editor(graph, loop.location)
    step = as_step(loop, editor, dependences)
    if step is None or len(step.arrays) > thresholds.MOST_STEP_ARRAYS:
        return [loop]
    if any(0 < axis == len(array.array.shape) - 1 for array, axis in step.axes.items()):
        return [loop]  # Strips of columns would cut up the vectors and the cache lines.
    rows = max(sweep.stride * sweep.node.attrs["typical"][0] for sweep in step.sweeps)
    row_bytes = sum(
        math.prod(typical(graph, size) for size in lengths) * itemsize
        for lengths, itemsize in _rows(step)
    )
    fitting = min(thresholds.STEP_BYTES // max(row_bytes, 1), rows // thresholds.LEAST_STEP_TILES)
    if fitting < _least_rows(step, thresholds.LEAST_STEPS):
        return [loop]
    runs = editor.test("greater", loop.expr(0), ZERO)
    editor.branch(runs, _Trapezoids(editor, loop, step, rows, fitting).build, lambda: None)
    return editor.finish()


def _rows(step: Step) -> Iterator[tuple[list[Expr], int]]:
    """The shape of a row in each array, and the bytes of an element."""
    for array, axis in step.axes.items():
        shape = array.array.shape
        yield [*shape[:axis], *shape[axis + 1 :]], array.array.dtype.itemsize


def _least_rows(step: Step, steps: int) -> int:
    """Of a tile that goes through so many steps. With fewer, two gaps would meet."""
    return max(2 * (step.lag + (steps - 1) * step.period), 1)


class _Trapezoids:
    def __init__(self, editor: Editor, loop: Node, step: Step, rows: int, fitting: int) -> None:
        """`rows` are typical of the arrays, and `fitting` of a tile."""
        self._e, self._loop, self._step = editor, loop, step
        self._typical_rows, self._typical_tiles = fitting, rows // fitting

    def _do(self, op: str, *operands: Expr | int) -> Expr:
        exprs = (integer(x) if isinstance(x, int) else x for x in operands)
        return functools.reduce(functools.partial(self._e.arithmetic, op), exprs)

    def _parts(self, total: Expr, size: Expr | int) -> Expr:
        """A quotient, rounded up. The total is not negative."""
        return total if size == 1 else self._do("quotient", total + size - 1, size)

    @contextmanager
    def _counting(self, count: Expr, trips: int, **attrs: Any) -> Iterator[Expr]:
        with self._e.block() as block:
            yield self._e.position(count)
            block.yields = (TRUE,)
        self._e.emit("loop", [count], blocks=[block], typical=(trips,), **attrs)

    def _tile_rows(self, end: Expr) -> Expr:
        """Equal tiles that fit the cache, a few for each thread. A small array is one tile."""
        e, do, step = self._e, self._do, self._step
        row = sum((sizes.product(lengths) * itemsize for lengths, itemsize in _rows(step)), ZERO)
        row = do("maximum", row, 1)
        fitting = do("quotient", thresholds.STEP_BYTES, row)
        fitting = do("maximum", do("minimum", fitting, thresholds.MOST_STEP_ROWS), 1)
        threads = e.index(e.pure("threads", [], INT64))
        several = self._parts(self._parts(end, fitting), threads)
        count = threads * do("maximum", several, thresholds.STEP_TILES_A_THREAD)
        small = e.test("less", end * row, integer(thresholds.SPLIT_STEP_BYTES))
        wanted = e.index(e.select(small, end, self._parts(end, count)))
        return do("maximum", wanted, _least_rows(step, 2))

    def build(self) -> None:
        e, do, step, total = self._e, self._do, self._step, self._loop.expr(0)
        e.put(step.arrays)
        ends = (s.origin + (s.node.expr(0) - 1) * s.stride + 1 for s in step.sweeps)
        end = do("maximum", 1, *dict.fromkeys(ends))
        rows = self._tile_rows(end)
        count, most = self._parts(end, rows), integer(thresholds.MOST_STEPS)
        if step.period:
            room = do("quotient", rows - _least_rows(step, 1), 2 * step.period) + 1
            most = e.index(e.select(e.test("equal", count, ONE), most, do("minimum", most, room)))
        (trips,) = self._loop.attrs["typical"]
        usual = min(trips, thresholds.MOST_STEPS, self._typical_rows // (2 * step.period or 1))
        usual = max(usual, 1)
        rounds = do("quotient", total - 1, most) + 1
        with self._counting(rounds, -(-trips // usual)) as round_:
            steps = do("minimum", total - round_ * most, most)
            with (
                self._counting(integer(2 if step.lag or step.period else 1), 2) as gap,
                self._counting(count - gap, self._typical_tiles, parallel=True) as tile,
            ):
                border = (tile + gap) * rows
                # The first and last tiles have no neighbour on one side, and keep all their rows.
                left = e.select(e.test("equal", border, ZERO), ZERO, 1 - gap * 2)
                right = e.select(e.test("equal", tile + 1, count), ZERO, 1 - gap * 2)
                with self._counting(steps, usual) as k:
                    first = len(e.scopes[-1].block.nodes)
                    e.put(step.scalars)
                    for sweep in step.sweeps:
                        lag = k * step.period + sweep.lag
                        start = border + lag * e.index(left)
                        self._put(sweep, start, (tile + 1) * rows - lag * e.index(right))
                    trip = self._loop.blocks[0].params[0].id
                    substitute(e.scopes[-1].block.nodes[first:], {trip: round_ * most + k})

    def _put(self, sweep: Sweep, start: Expr, stop: Expr) -> None:
        """Add the part of a sweep that lies within these rows."""
        e, do, kernel = self._e, self._do, sweep.node
        if not sweep.stride:
            tests = e.test("less_equal", start, sweep.origin), e.test("less", sweep.origin, stop)
            e.branch(e.all(tests), lambda: e.put([kernel]), lambda: None)
            return
        first, end = (
            self._parts(do("maximum", row - sweep.origin, 0), sweep.stride) for row in (start, stop)
        )
        extent = do("maximum", do("minimum", end, kernel.expr(0)) - first, 0)
        position = kernel.blocks[0].params[0].id
        substitute([kernel], {position: first + sizes.symbol(position)})
        kernel.operands = (extent, *kernel.operands[1:])
        usual = max(min(self._typical_rows, thresholds.MOST_STEP_ROWS) // (2 * sweep.stride), 1)
        kernel.attrs = {**kernel.attrs, "typical": (usual, *kernel.attrs["typical"][1:])}
        e.put([kernel])

"""Finds the loops whose trips are time steps: each sweeps the same arrays, a few rows wide.

The body of such a loop is a list of sweeps. A sweep is a kernel, and each of its positions has a
row: that of its first store. Whatever it loads or stores in an array that the loop writes lies a
constant number of rows from there. So what a row holds after some sweeps depends only on the rows
within a known distance, the lag, and it is that distance which this module works out.

A boundary condition such as `u[0] = u[1]` is a sweep of one row. A kernel that sets several such
rows is cut into one sweep for each. The steps of such a sweep stay in order, so it may also keep a
record that nothing else touches, as in `trace[t] = u[i, j]`.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

from hotloop.ir.builder import TRUE
from hotloop.ir.dtypes import INT64
from hotloop.ir.graph import Block, Node, Value
from hotloop.ir.primitives import PRIMITIVES
from hotloop.ir.rewrite import UNBOUNDED, free_values, reads
from hotloop.ir.sizes import ONE, Expr
from hotloop.lowering import thresholds
from hotloop.lowering.dependence import Dependences, accesses_in, defined_in
from hotloop.lowering.editing import Editor

_IN_STEP = frozenset([*PRIMITIVES, "load", "store", "kernel", "empty"])


@dataclass
class Sweep:
    node: Node
    origin: Expr  # the row of position zero
    stride: int  # rows from one position of the first axis to the next; 0 if all share one row
    touches: set[tuple[Value, int, bool]]  # an array, rows from the position's own, and if a store
    lag: int = 0  # in the first step


@dataclass
class Step:
    """A loop's body. Its nodes are the loop's own, or else new."""

    arrays: list[Node] = field(default_factory=list)  # the `empty` nodes
    scalars: list[Node] = field(default_factory=list)  # which read nothing that the loop writes
    sweeps: list[Sweep] = field(default_factory=list)
    axes: dict[Value, int] = field(default_factory=dict)  # along which each array has its rows
    period: int = 0  # by how much each step adds to all lags

    @property
    def lag(self) -> int:
        return max(sweep.lag for sweep in self.sweeps)


def as_step(loop: Node, editor: Editor, dependences: Dependences) -> Step | None:
    """The loop itself is left as it is."""
    (block,), own, step = loop.blocks, defined_in(loop), Step()
    counted = block.yields == (TRUE,) and loop.expr(0).constant != UNBOUNDED
    if not counted or len(block.nodes) > thresholds.MOST_STEP_NODES:
        return None
    step.arrays = [node for node in block.nodes if node.op == "empty"]
    if any(n.op not in _IN_STEP for n in block.nodes) or any(reads(n) & own for n in step.arrays):
        return None
    accesses = list(accesses_in([loop], ()))
    written = {access.array for access in accesses if access.stores}
    others = {access.array for access in accesses}
    if any(a != b and dependences.aliases.overlap(a, b) for a in written for b in others):
        return None
    changing = _changing([n for n in block.nodes if n.op != "kernel"], written)
    step.scalars = [n for n in block.nodes if n.op not in ("kernel", "empty") and n not in changing]
    kernels = list(_kernels(block.nodes, changing, editor))
    private = {result.id for node in changing for result in node.results}
    if not kernels or any(free_values(kernel) & private for kernel in kernels):
        return None
    step.axes = _row_axes(kernels)
    rows = {array: step.axes.get(array) for array in written}
    counts = Counter(access.array for access in accesses)
    but_records = {array: axis for array, axis in rows.items() if counts[array] > 1}
    for kernel in kernels:
        if whole := _sweep(kernel, rows, own):
            step.sweeps.append(whole)
            continue
        for part in _cut(kernel, written, editor):
            probe = _sweep(part, but_records, own)
            if not (sweep := probe if probe and not probe.stride else _sweep(part, rows, own)):
                return None
            step.sweeps.append(sweep)
    records = written - {array for sweep in step.sweeps for array, _, _ in sweep.touches}
    step.axes = {array: axis for array, axis in step.axes.items() if array not in records}
    _set_lags(step)
    return step


def _changing(nodes: Sequence[Node], written: Set[Value]) -> set[Node]:
    """The nodes that store, or that depend on what the loop stores."""
    found, values = set[Node](), set[int]()
    for node in nodes:
        touches = any(access.array in written for access in accesses_in([node], ()))
        if touches or not values.isdisjoint(free_values(node)):
            found.add(node)
            values.update(result.id for result in node.results)
    return found


def _kernels(nodes: Sequence[Node], changing: Set[Node], editor: Editor) -> Iterator[Node]:
    """Each run of statements on single elements becomes a kernel with one position."""
    busy = (node for node in nodes if node.op == "kernel" or node in changing)
    for scalar, group in itertools.groupby(busy, changing.__contains__):
        if scalar:
            body = Block((editor.value(INT64),), list(group))
            yield Node("kernel", (ONE,), (), {"typical": (1,)}, (body,), body.nodes[0].location)
        else:
            yield from group


def _cut(kernel: Node, written: Set[Value], editor: Editor) -> Iterator[Node]:
    """Copies of a kernel that each do a part of it. Only what never changes is done twice."""
    nodes = kernel.blocks[0].nodes
    changing, start = _changing(nodes, written), 0
    for end, node in enumerate(nodes, 1):
        made = {result.id for n in nodes[start:end] if n in changing for result in n.results}
        complete = node.op == "store" and not any(made & free_values(n) for n in nodes[end:])
        if complete or (end == len(nodes) and not changing.isdisjoint(nodes[start:])):
            (block,) = (part := editor.clone(kernel)).blocks
            kept = [k for k in range(end) if k >= start or nodes[k] not in changing]
            block.nodes, start = [block.nodes[k] for k in kept], end
            yield part


def _row_axes(kernels: Sequence[Node]) -> dict[Value, int]:
    """The largest kernel that walks an array decides."""
    axes: dict[Value, int] = {}
    for kernel in sorted(kernels, key=lambda kernel: math.prod(kernel.attrs["typical"])):
        position = kernel.blocks[0].params[0].id
        for access in accesses_in([kernel], ()):
            for axis, index in enumerate(access.index):
                if position in index.symbols:
                    axes[access.array] = axis
    return axes


def _sweep(kernel: Node, axes: Mapping[Value, int | None], own: Set[int]) -> Sweep | None:
    """`axes` has the written arrays, and `own` is all that the loop defines."""
    rows: list[tuple[Value, Expr, bool]] = []
    for access in accesses_in([kernel], ()):
        if access.array in axes:
            if (axis := axes[access.array]) is None:
                return None
            rows.append((access.array, access.index[axis], access.stores))
    if not rows or any(extent.symbols & own for extent in kernel.exprs()):
        return None
    _, first, _ = max(rows, key=lambda row: row[2])
    stride, origin = first.split(kernel.blocks[0].params[0].id)
    fixed = origin.symbols.isdisjoint(own) and origin.symbols.isdisjoint(defined_in(kernel))
    if stride.constant is None or stride.constant < 0 or not fixed:
        return None
    sweep = Sweep(kernel, origin, stride.constant, set())
    for array, row, stores in rows:
        if (distance := (row - first).constant) is None or abs(distance) > thresholds.MOST_OVERLAP:
            return None
        sweep.touches.add((array, distance, stores))
    return sweep


def _distances(first: Sweep, second: Sweep) -> Iterator[int]:
    """How far apart two positions may be whose order matters."""
    for (a, i, a_stores), (b, j, b_stores) in itertools.product(first.touches, second.touches):
        if a == b and (a_stores or b_stores):
            yield abs(i - j)


def _set_lags(step: Step) -> None:
    """A sweep lags behind each earlier one, in its own step or the last, by their distance."""
    for earlier, later in itertools.combinations(step.sweeps, 2):
        later.lag = max([later.lag, *(earlier.lag + d for d in _distances(earlier, later))])
    for earlier, later in itertools.product(step.sweeps, repeat=2):
        gaps = (earlier.lag + d - later.lag for d in _distances(earlier, later))
        step.period = max([step.period, *gaps])

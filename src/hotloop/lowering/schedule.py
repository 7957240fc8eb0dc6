"""How a nest runs. A schedule is plain data, and any legal one gives a right answer."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from hotloop.ir import sizes
from hotloop.ir.dtypes import DType
from hotloop.ir.graph import Block, Graph, Node, dtype_of
from hotloop.ir.primitives import PRIMITIVES, SPECIAL
from hotloop.ir.rewrite import UNBOUNDED
from hotloop.ir.sizes import Expr
from hotloop.lowering import thresholds
from hotloop.lowering.arrange import accesses, locality
from hotloop.lowering.dependence import defined_in, loops_of


class Lanes(enum.StrEnum):
    """What the lanes of a vector run along."""

    AXIS = "axis"  # the kernel's innermost axis; each lane has its own folds
    FOLD = "fold"  # the innermost axis of each fold
    TILE = "tile"  # as AXIS, but the fold runs outside, over a tile of accumulators in memory


@dataclass(frozen=True)
class Schedule:
    lanes: Lanes = Lanes.AXIS
    width: int = 1  # elements in a vector
    unroll: int = 1  # vectors per trip
    split: int = 0  # the loop that threads share out, counted after reordering
    grain: int = thresholds.PARALLEL_WORK  # the work from which threads are used; 0 for never
    order: tuple[int, ...] = ()  # the loops from outermost to innermost, if not as arranged
    jam: int = 1  # rows that share the inner loops: along the last axis that has no lanes
    tile: int = 0  # run all outer loops for this much of the innermost at a time
    stream: bool = False  # store past the cache
    block: int = 0  # on a GPU, threads in a block; it heeds only this, `width` and `unroll`


def nests(graph: Graph) -> list[Node]:
    """The nests that have a schedule, in the order in which schedules are listed."""

    def within(block: Block) -> list[Node]:
        found = []
        for node in block.nodes:
            nested = [inner for child in node.blocks for inner in within(child)]
            found += [node] if node.op in ("kernel", "fold") else nested
        return found

    return within(graph.body)


def products(graph: Graph) -> dict[int, Node]:
    """The fused products, by the numbers of their schedules, which count down from -1."""
    found = (node for node in graph.body.walk() if node.op == "product")
    return {-1 - k: node for k, node in enumerate(found)}


def shared_nests(graph: Graph) -> set[Node]:
    """The nests in loops that threads share out. Each runs on the thread that reaches it."""
    tasks = (node for node in graph.body.walk() if node.attrs.get("parallel"))
    return {n for task in tasks for n in task.blocks[0].walk() if n.op in ("kernel", "fold")}


def work(block: Block) -> Expr:
    """The cost of running a block once, with eight-byte elements as the unit.

    It mentions only values from outside: an extent that the block computes counts as typical.
    """
    own = defined_in(Node("block", blocks=(block,)))
    return _work(block, lambda extent: extent.constant != UNBOUNDED and not extent.symbols & own)


def total_work(node: Node) -> Expr:
    """The cost of a nest, or of a loop whose count is above zero."""
    if node.op == "product":  # A term costs less than a load does.
        shape, kept = node.view(0).shape, node.attrs["recipe"].outer + 2
        return sizes.product(shape[:kept]) * (sizes.product(shape[kept:]) + 2)
    return sizes.product(extent for _, extent in loops_of(node)) * (work(node.blocks[0]) + 1)


def typical_work(block: Block) -> int:
    return _work(block, lambda _: False).constant or 0


def _work(block: Block, is_known: Callable[[Expr], bool]) -> Expr:
    own, total = 0.0, sizes.ZERO
    for node in block.nodes:
        if node.blocks:
            lengths = node.attrs.get("typical", (thresholds.UNKNOWN_EXTENT,))
            extents = (
                extent if is_known(extent) else sizes.integer(length)
                for (_, extent), length in zip(loops_of(node), lengths, strict=False)
            )
            inside = sum((_work(inner, is_known) for inner in node.blocks), sizes.ONE)
            total += sizes.product(extents) * inside
        elif node.op in PRIMITIVES or node.op in ("load", "store"):
            cost = PRIMITIVES[node.op].cost if node.op in PRIMITIVES else 1
            own += cost * max(dtype_of((node.results or node.operands)[0]).itemsize, 4) / 8
    return total + math.ceil(own)


def chunk_multiple(node: Node, schedule: Schedule) -> int:
    """Of the elements in a thread's part of the axis that the lanes run along."""
    deep = node.op == "kernel" and any(child.blocks for child in node.blocks[0].nodes)
    lanes = schedule.width * schedule.unroll
    return max(lanes, 8) if deep and schedule.lanes is Lanes.AXIS else 64


def can_tile(node: Node) -> bool:
    """Whether a kernel's element is one fold in any order of its terms, and then its stores."""
    first, *rest = [n for n in node.blocks[0].nodes if n.blocks or n.op == "store"] or [node]
    is_plain_fold = first.op == "fold" and not first.attrs["pairwise"]
    return node.op == "kernel" and is_plain_fold and not any(n.blocks for n in rest)


def leading_store(node: Node) -> Node | None:
    """In a kernel without inner loops, the first store that walks forwards along a row."""
    (block,) = node.blocks
    if any(child.blocks for child in block.nodes):
        return None
    computed = {result.id for child in block.nodes for result in child.results}
    stores = (n for n in block.nodes if n.op == "store" and not n.expr(1).symbols & computed)
    return next((n for n in stores if n.expr(1).slope(block.params[-1].id) == sizes.ONE), None)


def native_width(node: Node, vector_bytes: int) -> int:
    """How many of a nest's widest elements fill a register."""
    nodes = [n for n in node.blocks[0].walk() if n.op in ("load", "store") or n.op in PRIMITIVES]
    sizes_ = [dtype_of((n.results or n.operands)[0]).real.itemsize for n in nodes]
    if _draws(node):  # Philox's rounds on 32 bits outweigh whatever else there is.
        sizes_ = [4]
    return max(vector_bytes // max(sizes_, default=8), 1)


def _draws(node: Node) -> bool:
    return any(inner.op == "multiply_high" for inner in node.blocks[0].walk())


def loop_to_split(extents: Sequence[int]) -> int:
    """The outermost that keeps all threads busy, or else the longest."""
    long = (k for k, extent in enumerate(extents) if extent >= thresholds.LEAST_TRIPS)
    return next(long, extents.index(max(extents)))


def default_schedule(node: Node, vector_bytes: int) -> Schedule:
    (block,), typical = node.blocks, node.attrs["typical"]
    plain = Schedule(Lanes.AXIS, native_width(node, vector_bytes), 1, loop_to_split(typical))
    if node.op == "fold" or lanes_suit_folds(node, plain.width):
        return _along_folds(node, plain)
    if any(child.blocks for child in block.nodes):
        return _across_loops(node, plain, vector_bytes)
    width, length = plain.width, typical[-1]
    if _draws(node) and length >= 2 * width:  # Each round waits for the one before.
        return replace(plain, unroll=2)
    if length >= 8 * width and any(child.op in SPECIAL for child in block.nodes):
        return replace(plain, unroll=4)  # Each call of SciPy's loop has a price of its own.
    useful = locality(block, block.params[-1].id) >= 0 or is_heavy(block) or _picks(block)
    while width > 4 and width > length and not is_heavy(block):
        width //= 2
    width = width if useful and length >= min(width, 4) else 1
    if (axis := _crosswise_axis(node)) is not None:
        return _transposing(node, axis, replace(plain, width=width))
    return replace(plain, width=width, stream=could_stream(node, thresholds.STREAMED_BYTES))


def is_near(slope: Expr, dtype: DType) -> bool:
    """Whether elements so far apart are best loaded with all that lies between."""
    return 0 < (slope.constant or 0) * dtype.itemsize <= thresholds.NEAR_BYTES


def _picks(block: Block) -> bool:
    """Whether a kernel fills a row from every few elements of others."""
    moves = (node for node in block.nodes if node.op in ("load", "store"))
    slopes = ((node, node.expr(1).slope(block.params[-1].id)) for node in moves)
    return all(
        slope.constant in (0, 1)
        or (node.op == "load" and is_near(slope, dtype_of(node.results[0])))
        for node, slope in slopes
    )


def _crosswise_axis(node: Node) -> int | None:
    """The outer axis that runs along the rows of an array whose columns a large kernel walks."""
    (block,), typical = node.blocks, node.attrs["typical"]
    *outer, inner = (param.id for param in block.params)
    if (
        math.prod(typical) < thresholds.CACHED_ELEMENTS
        or len(block.nodes) > thresholds.JAMMED_NODES
    ):
        return None
    far = [at for at, _ in accesses(block) if at.slope(inner).constant not in range(-8, 9)]
    along = (k for at in far for k, p in enumerate(outer) if at.slope(p).constant in (-1, 1))
    return next((k for k in along if min(typical[k], typical[-1]) >= thresholds.LEAST_TRIPS), None)


def _transposing(node: Node, axis: int, plain: Schedule) -> Schedule:
    """Rows that go together use each cache line of that array whole."""
    typical, last = node.attrs["typical"], len(node.operands) - 1
    order = (*(k for k in range(last) if k != axis), axis, last)
    return replace(
        plain,
        order=order if axis < last - 1 else (),
        split=loop_to_split([typical[k] for k in order]),
        jam=thresholds.CROSSWISE_JAM,
    )


def could_stream(node: Node, least: int) -> bool:
    """Whether a kernel overwrites so many bytes that it has not read."""
    store = leading_store(node) if node.op == "kernel" else None
    loaded = (n.operands[0] for n in node.blocks[0].nodes if n.op == "load")
    if store is None or store.operands[0] in loaded:
        return False
    return bool(math.prod(node.attrs["typical"]) * dtype_of(store.operands[0]).itemsize >= least)


def _folds(node: Node) -> list[Node]:
    return [node] if node.op == "fold" else [n for n in node.blocks[0].nodes if n.op == "fold"]


def _along(folds: list[Node]) -> int:
    return sum(locality(fold.blocks[0], fold.blocks[0].params[-1].id) for fold in folds)


def lanes_suit_folds(node: Node, width: int = 4) -> bool:
    """Whether a kernel's lanes are better laid along its folds than along its own axis."""
    (block,), folds = node.blocks, _folds(node)
    if not folds or any(child.op == "loop" for child in block.walk()):
        return False
    length = max(fold.attrs["typical"][-1] for fold in folds)
    short = length < width <= node.attrs["typical"][-1]
    if short or _slides(node):
        return False
    return 8 * _along(folds) >= locality(block, block.params[-1].id)


def _slides(node: Node) -> bool:
    """Whether a kernel is a filter: each position folds the next stretch of the same elements."""
    position, first = node.blocks[0].params[-1].id, _folds(node)[0].blocks[0]
    slopes = [(at.slope(position), at.slope(first.params[-1].id)) for at, _ in accesses(first)]
    dense = all(across.constant in (-1, 0, 1) for across, _ in slopes)
    long = node.attrs["typical"][-1] >= thresholds.LEAST_TRIPS
    return dense and long and any(a.constant and b.constant in (-1, 1) for a, b in slopes)


def _along_folds(node: Node, plain: Schedule) -> Schedule:
    (block,), folds = node.blocks, _folds(node)
    length, along = max(fold.attrs["typical"][-1] for fold in folds), _along(folds)
    width = plain.width if along >= 0 or is_heavy(block) else 1
    rows = node.attrs["typical"][-1] if node.op == "kernel" else 1
    small = sum(1 for _ in block.walk()) <= thresholds.JAMMED_NODES
    if along > 0 and length >= thresholds.JAM_LENGTH and rows >= thresholds.JAM and small:
        return replace(plain, lanes=Lanes.FOLD, unroll=2 // len(folds) or 1, jam=thresholds.JAM)
    unroll = thresholds.ACCUMULATORS if length >= 8 * width else 1
    if unroll > 1 and (len(folds) > 1 or not small):
        unroll = 2 if small else 1
    return replace(plain, lanes=Lanes.FOLD, width=width, unroll=unroll)


def _across_loops(node: Node, plain: Schedule, vector_bytes: int) -> Schedule:
    """Each lane runs its own chain of operations, so several vectors must be under way at once."""
    (block,), typical, width = node.blocks, node.attrs["typical"], plain.width
    across, nodes = locality(block, block.params[-1].id), sum(1 for _ in block.walk())
    tall = can_tile(node) and _folds(node)[0].attrs["typical"][-1] >= 32
    if across > 0 and tall and typical[-1] >= 32 * width:
        return replace(plain, lanes=Lanes.TILE, unroll=2)
    if across <= 0:
        width = min(width, thresholds.GATHERED_LANES)
    while width > 2 and width >= 2 * typical[-1]:
        width //= 2
    if across <= 0 or nodes > 4 * thresholds.JAMMED_NODES:
        return replace(plain, width=width)
    most = thresholds.ACCUMULATORS if nodes <= thresholds.JAMMED_NODES else 2
    unroll = next(n for n in (most, 2, 1) if typical[-1] >= n * width or n == 1)
    jam = 1
    if len(typical) > 1 and _folds(node) and nodes <= thresholds.JAMMED_NODES:
        jam = next(n for n in (thresholds.JAM, 2, 1) if typical[-2] >= n or n == 1)
        unroll = min(unroll, vector_bytes // 4 // jam) or 1
    return replace(plain, width=width, unroll=unroll, jam=jam)


def is_heavy(block: Block) -> bool:
    """Whether arithmetic outweighs moving elements into and out of lanes."""
    cost = sum(PRIMITIVES[node.op].cost for node in block.walk() if node.op in PRIMITIVES)
    return cost > 3 * len(list(accesses(block)))


def is_brief(node: Node) -> bool:
    """Whether a nest has so little code and work that calling it would show."""
    cost = math.prod(node.attrs["typical"]) * (typical_work(node.blocks[0]) + 1)
    nodes = sum(1 for _ in node.blocks[0].walk())
    return cost <= thresholds.INLINED_WORK and nodes <= thresholds.JAMMED_NODES

"""Turns array operations into loop nests over scalars.

In: a graph in array form, and the producers to inline. Out: a graph in lowered form, in which
each remaining array operation is a kernel, a fold, a serial loop or a library call.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hotloop.ir import sizes
from hotloop.ir.aliases import Aliases
from hotloop.ir.builder import Builder
from hotloop.ir.graph import ArrayType, Block, Graph, Node, Operand, Value, View, constant, dtype_of
from hotloop.ir.memory import apart, flatten, memory_order, view_strides
from hotloop.ir.primitives import PRIMITIVES
from hotloop.ir.sizes import ONE, ZERO, Expr, Shape
from hotloop.lowering import blocked, thresholds
from hotloop.lowering.draws import store_draw
from hotloop.lowering.expand import expand
from hotloop.lowering.nests import Nests, Positions
from hotloop.lowering.products.axes import lower_product

_PRODUCERS = ("matmul", "scan", "compress", "gather", "reduce")


def scalarize(graph: Graph, aliases: Aliases, inlined: Mapping[int, Node], *, gpu: bool) -> Graph:
    lowerer = _Lowerer(graph, aliases, inlined, gpu)
    lowerer.fill(graph.prologue)
    body = lowerer.block(graph.body)
    builder = lowerer.builder
    return replace(graph, prologue=builder.scopes[0].block, body=body, next_id=builder.next_id)


class _Lowerer:
    def __init__(
        self, graph: Graph, aliases: Aliases, inlined: Mapping[int, Node], gpu: bool
    ) -> None:
        self.builder = Builder(graph.next_id)
        self.nests = Nests(self.builder, inlined, graph.estimates)
        self._aliases, self._inlined, self._gpu = aliases, inlined, gpu

    def block(self, source: Block) -> Block:
        with self.builder.block() as block:
            self.fill(source)
        return block

    def fill(self, source: Block) -> None:
        block = self.builder.scopes[-1].block
        block.params = source.params
        self._declare(source.params)
        for node in source.nodes:
            self.builder.location = node.location
            if not (node.results and node.results[0].id in self._inlined):
                self._node(node)
        block.yields = self._flat(source.yields)

    def _declare(self, values: Sequence[Value]) -> None:
        self.builder.depths.update((value.id, self.builder.depth) for value in values)

    def _flat(self, operands: Sequence[Operand]) -> tuple[Operand, ...]:
        return tuple(flatten(self.builder, o) if isinstance(o, View) else o for o in operands)

    def _keep(
        self, op: str, operands: Sequence[Operand], node: Node, blocks: Sequence[Block] = ()
    ) -> None:
        """Add a node that defines the same values as the original."""
        self._declare(node.results)
        attrs = node.attrs if op == node.op else {}
        self.builder.add(Node(op, self._flat(operands), node.results, attrs, tuple(blocks)))

    def _node(self, node: Node) -> None:
        nests = self.nests
        makes_array = bool(node.results) and isinstance(node.results[0].type, ArrayType)
        if makes_array and (node.op in PRIMITIVES or node.op in _PRODUCERS):
            self._keep("empty", (), node)
            self._compute(node, View.whole(node.results[0]))
        elif node.op in PRIMITIVES:
            simpler = expand(
                self.builder, node.op, dtype_of(node.results[0]), node.operands, in_array=False
            )
            if simpler is None:
                self._keep(node.op, node.operands, node)
            else:
                self._keep("cast", [simpler], node)
        elif node.op in ("read", "reduce"):
            with nests.reading(None):
                value = (
                    nests.element(node.operands[0], ())
                    if node.op == "read"
                    else nests.produce(node, ())
                )
            self._keep("cast", [value], node)
        elif node.op == "write":
            self._write(node.view(0), *node.operands[1:])
        elif node.op == "product":
            lower_product(self.builder, node)
        elif node.op == "scatter":
            self._scatter(node.view(0), node.operands[1:], node.view(2).shape)
        else:
            self._keep(node.op, node.operands, node, [self.block(block) for block in node.blocks])

    def _compute(self, node: Node, out: View) -> None:
        match node.op:
            case "matmul":
                self._matmul(out, node.view(0), node.view(1))
            case "scan":
                scan = out, node.view(0), node.attrs["op"], node.attrs["axis"]
                if not (self._gpu and blocked.scan(self.nests, *scan)):
                    self._scan(*scan)
            case "compress" if self._gpu:
                blocked.compress(self.nests, out, node.view(0), node.operands[1])
            case "compress":
                self._compress(out, node.view(0), node.operands[1])
            case _ if not store_draw(self.nests, node, out):
                self.nests.kernel(
                    out.shape, lambda at: self.nests.store(out, at, self.nests.produce(node, at))
                )

    def _write(self, target: View, *sources: Operand) -> None:
        """NumPy reads all before it writes. One pass does the same unless the two overlap."""
        nests, order = self.nests, memory_order([target], len(target.shape))

        saved: list[tuple[View, View]] = []

        def write(value: Operand, mask: Operand | None = None) -> None:
            def body(at: Positions) -> None:
                for view, copy in saved:
                    nests.assume(view.base, view.at(at), nests.element(copy, at))
                new = nests.element(value, at)
                if mask is not None:
                    new = self.builder.select(
                        nests.element(mask, at), new, nests.element(target, at)
                    )
                nests.store(target, at, new)

            nests.kernel(target.shape, body, order)

        def through_copies() -> None:
            write(*(nests.copy(source, target.shape, target) for source in sources))

        axes = [sizes.axis(k) for k in range(len(target.shape))]
        reads = {
            (base, index): None
            for source in sources
            for base, index in nests.loads(source, axes)
            if self._aliases.overlap(base, target.base)
            and not (base == target.base and index is not None and _in_step(index, target.index))
        }
        clashes = dict.fromkeys(base for base, _ in reads)
        stretched = [view for base, at in reads if (view := _stretched(base, at, target.shape))]
        if not clashes or all(size == ONE for size in target.shape):
            write(*sources)
        elif len(stretched) == len(reads):
            saved += [(view, nests.copy(view, view.shape)) for view in stretched]
            write(*sources)
        elif target.base in clashes:
            through_copies()
        else:  # Such as two arrays that a loop swaps: only their addresses can tell.
            written, *read = (
                flatten(self.builder, View.whole(base)) for base in (target.base, *clashes)
            )
            separate = self.builder.all(apart(self.builder, written, view) for view in read)
            self.builder.branch(separate, lambda: write(*sources), through_copies)

    def _scatter(self, target: View, sources: Sequence[Operand], shape: tuple[Expr, ...]) -> None:
        nests = self.nests

        def clashes(source: Operand) -> bool:
            return any(
                self._aliases.overlap(base, target.base) for base, _ in nests.loads(source, shape)
            )

        value, *indices = (nests.copy(s, shape) if clashes(s) else s for s in sources)

        def body(at: Positions, _: Sequence[Operand]) -> Sequence[Operand]:
            chosen = [self.builder.index(nests.element(index, at)) for index in indices]
            nests.store(target, [*at, *chosen], nests.element(value, at))
            return ()

        nests.serial(shape, body)

    def _compress(self, out: View, mask: View, value: Operand) -> None:
        """Store every item, and move on only past a wanted one, since a branch would mispredict."""
        nests, builder = self.nests, self.builder

        def body(at: Positions, carried: Sequence[Operand]) -> Sequence[Operand]:
            kept = builder.index(carried[0])
            nests.store(out, [kept], nests.element(value, at))
            return [kept + nests.count(nests.element(mask, at))]

        def has_room(carried: Sequence[Operand]) -> Operand:
            return builder.test("less", carried[0], out.shape[0])

        def select() -> None:
            nests.serial(mask.shape, body, [ZERO], has_room, packs=True)

        builder.branch(has_room([ZERO]), select, lambda: None)

    def _scan(self, out: View, source: View, op: str, axis: int) -> None:
        nests, builder, dtype = self.nests, self.builder, out.dtype

        def line(others: Positions) -> None:
            def step(along: Positions, carried: Sequence[Operand]) -> Sequence[Operand]:
                at = [*others[:axis], *along, *others[axis:]]
                item = nests.element(source, at)
                both = [carried[0], item]
                more = expand(builder, op, dtype, both, in_array=False) or builder.scalar(
                    op, dtype, *both
                )
                total = builder.select(builder.test("equal", along[0], ZERO), item, more)
                nests.store(out, at, total)
                return [total]

            nests.serial(out.shape[axis : axis + 1], step, [constant(0, dtype)])

        nests.kernel(out.shape[:axis] + out.shape[axis + 1 :], line)

    def _matmul(self, out: View, a: View, b: View) -> None:
        nests, builder = self.nests, self.builder
        lengths = (*out.shape[-2:], a.shape[-1])

        def by_loops() -> None:
            def body(at: Positions) -> None:
                def term(k: Positions) -> Operand:
                    factors = (
                        nests.element(a, [*at[:-1], *k]),
                        nests.element(b, [*at[:-2], *k, at[-1]]),
                    )
                    return nests.apply("multiply", out.dtype, *factors)

                nests.store(
                    out, at, nests.fold(a.shape[-1:], out.dtype, term, op="add", pairwise=False)
                )

            nests.kernel(out.shape, body)

        def by_library() -> None:
            views = [
                v if ONE in view_strides(builder, v)[-2:] else nests.copy(v, v.shape)
                for v in (a, b)
            ]

            def body(at: Positions, _: Sequence[Operand]) -> Sequence[Operand]:
                matrices = (
                    v.remap(v.shape[-2:], [*at, sizes.axis(0), sizes.axis(1)])
                    for v in (out, *views)
                )
                builder.emit("gemm", self._flat(list(matrices)))
                return ()

            nests.serial(out.shape[:-2], body)

        limit, typical = thresholds.SMALL_PRODUCT, [nests.typical(size) for size in lengths]
        if typical[0] * typical[1] * typical[2] > limit:
            by_library()
        else:
            builder.branch(
                builder.test("less_equal", sizes.product(lengths), sizes.integer(limit)),
                by_loops,
                by_library,
            )


def _stretched(base: Value, index: Positions | None, shape: Shape) -> View | None:
    """The elements that a write reads, if they are fewer than it writes by a whole axis."""
    if index is None:
        return None
    used = {symbol for expr in index for symbol in expr.symbols}
    kept = tuple(n if sizes.axis_symbol(k) in used else ONE for k, n in enumerate(shape))
    return None if kept == shape else View(base, kept, tuple(index))


def _in_step(read: Positions, written: Positions) -> bool:
    """Whether each position reads either the element that it writes, or one that none writes."""
    pairs = list(zip(read, written, strict=True))
    still = [min(a.symbols | b.symbols, default=0) >= 0 for a, b in pairs]
    if any(fixed and (a - b).constant for fixed, (a, b) in zip(still, pairs, strict=True)):
        return True
    return all(fixed or a == b for fixed, (a, b) in zip(still, pairs, strict=True))

"""Builds loop nests, and the scalar code for one element of an array inside them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from hotloop.ir import primitives, sizes
from hotloop.ir.builder import TRUE, Builder
from hotloop.ir.dtypes import INT64, DType
from hotloop.ir.graph import ArrayType, Node, Operand, Value, View, constant, dtype_of, use
from hotloop.ir.memory import base_strides, memory_order
from hotloop.ir.sizes import ONE, ZERO, Expr, Shape
from hotloop.lowering import thresholds
from hotloop.lowering.expand import expand

Positions = Sequence[Expr]


class Nests:
    def __init__(
        self, builder: Builder, inlined: Mapping[int, Node], estimates: Mapping[Expr, int]
    ) -> None:
        self.builder = builder
        self._inlined, self._estimates = inlined, dict(estimates)
        self._floor: int | None = None  # the depth down to which nothing that is read is written
        self._elements: dict[tuple[int, tuple[Expr, ...]], Operand] = {}

    def typical(self, size: Expr) -> int:
        if size.constant is not None:
            return size.constant
        return self._estimates.get(size, thresholds.UNKNOWN_EXTENT)

    def expect(self, size: Expr, typical: int) -> None:
        self._estimates[size] = typical

    # Elements.

    def apply(self, op: str, dtype: DType, *operands: Operand) -> Operand:
        simpler = expand(self.builder, op, dtype, operands, in_array=True)
        return self.builder.scalar(op, dtype, *operands) if simpler is None else simpler

    def offset(self, base: Value, index: Positions) -> Expr:
        return sizes.weighted(index, base_strides(self.builder, base))

    def store(self, view: View, positions: Positions, value: Operand) -> None:
        index = view.at(positions)
        self.builder.emit("store", [view.base, self.offset(view.base, index), value, *index])

    def element(self, operand: Operand, positions: Positions) -> Operand:
        if isinstance(operand, Expr):
            return sizes.at_axes(operand, positions)
        if not isinstance(operand, View):
            return operand
        base, index = operand.base, operand.at(positions)
        if (base.id, index) not in self._elements:
            producer = self._inlined.get(base.id)
            self._elements[base.id, index] = (
                self.produce(producer, index) if producer else self._load(base, index)
            )
        return self._elements[base.id, index]

    def assume(self, base: Value, index: Positions, value: Operand) -> None:
        """In the open nest, take an element to be this value, and do not load it."""
        self._elements[base.id, tuple(index)] = value

    def _load(self, base: Value, index: Positions) -> Operand:
        operands: list[Operand] = [base, self.offset(base, index), *index]
        dtype = base.array.dtype
        if self._floor is None:
            return use(self.builder.emit("load", operands, [dtype])[0])
        return self.builder.pure("load", operands, dtype, self._floor)

    def produce(self, node: Node, positions: Positions) -> Operand:
        """One element of what an elementwise node, a gather or a reduction makes."""
        dtype = dtype_of(node.results[0])
        if node.op == "gather":
            chosen = [
                self.builder.index(self.element(index, positions)) for index in node.operands[1:]
            ]
            return self.element(node.operands[0], [*positions, *chosen])
        if node.op == "reduce":
            view = node.view(0)
            return self.fold(
                view.shape[len(positions) :],
                dtype,
                lambda inner: self.element(view, [*positions, *inner]),
                op=node.attrs["op"],
                pairwise=node.attrs["pairwise"],
            )
        return self.apply(node.op, dtype, *(self.element(o, positions) for o in node.operands))

    def loads(
        self, operand: Operand, positions: Positions
    ) -> Iterator[tuple[Value, Positions | None]]:
        """The stored arrays that an element is computed from, and where; None is anywhere."""
        pending: list[tuple[Operand, Positions | None]] = [(operand, positions)]
        seen = set()
        while pending:
            view, at = pending.pop()
            if not isinstance(view, View):
                continue
            index = view.at(at) if at is not None and len(at) == len(view.shape) else None
            if (view.base.id, index) not in seen:
                seen.add((view.base.id, index))
                if producer := self._inlined.get(view.base.id):
                    pending += [(inner, index) for inner in producer.operands]
                else:
                    yield view.base, index

    # Nests.

    @contextmanager
    def reading(self, depth: int | None) -> Iterator[None]:
        """Share and hoist loads up to a depth, unless an enclosing nest already does."""
        floor, elements = self._floor, self._elements
        self._floor, self._elements = depth if floor is None else floor, dict(elements)
        try:
            yield
        finally:
            self._floor, self._elements = floor, elements

    def _positions(self, shape: Shape, order: Sequence[int]) -> list[Expr]:
        made = {k: self.builder.position(shape[k]) for k in order}
        return [made.get(k, ZERO) for k in range(len(shape))]

    def kernel(
        self, shape: Shape, body: Callable[[Positions], object], order: Sequence[int] = ()
    ) -> None:
        """Run a body at every position, in any order. It writes nothing that another one reads."""
        order = [k for k in order or range(len(shape)) if shape[k] != ONE]
        if not order:
            with self.reading(None):
                body([ZERO] * len(shape))
            return
        with self.builder.block() as block, self.reading(self.builder.depth):
            body(self._positions(shape, order))
        extents = [shape[k] for k in order]
        self.builder.emit(
            "kernel", extents, blocks=[block], typical=tuple(map(self.typical, extents))
        )

    def fold(
        self,
        shape: Shape,
        dtype: DType,
        body: Callable[[Positions], Operand],
        *,
        op: str,
        pairwise: bool,
    ) -> Operand:
        order = [k for k, size in enumerate(shape) if size != ONE]
        if not order:
            return self.apply(
                op,
                dtype,
                constant(primitives.identity(op, dtype), dtype),
                body([ZERO] * len(shape)),
            )
        with self.builder.block() as block, self.reading(self.builder.depth):
            block.yields = (body(self._positions(shape, order)),)
        extents = [shape[k] for k in order]
        attrs = {"op": op, "pairwise": pairwise, "typical": tuple(map(self.typical, extents))}
        return use(self.builder.emit("fold", extents, [dtype], [block], **attrs)[0])

    def serial(
        self,
        shape: Shape,
        body: Callable[[Positions, Sequence[Operand]], Sequence[Operand]],
        carried: Sequence[Operand] = (),
        go_on: Callable[[Sequence[Operand]], Operand] = lambda _: TRUE,
        outer: Positions = (),
        **attrs: object,
    ) -> Sequence[Operand]:
        """Run a body at every position in C order, handing values along while `go_on` of them."""
        if len(outer) == len(shape):
            with self.reading(None):
                return body(outer, carried)
        extent, types = shape[len(outer)], [dtype_of(operand) for operand in carried]
        with self.builder.block() as block:
            position = self.builder.position(extent)
            params = [use(self.builder.param(type_)) for type_ in types]
            after = self.serial(shape, body, params, go_on, [*outer, position], **attrs)
            block.yields = (go_on(after), *after)
        attrs["typical"] = (self.typical(extent),)
        results = self.builder.emit("loop", [extent, *carried], types, [block], **attrs)
        return list(map(use, results))

    def allocate(self, dtype: DType, shape: Shape) -> View:
        return View.whole(self.builder.emit("empty", types=[ArrayType(dtype, shape)])[0])

    def copy(self, operand: Operand, shape: Shape, like: View | None = None) -> View:
        """Store an operand's elements in a new array, laid out in C order or as `like` is."""
        order = memory_order([like], len(shape)) if like else list(range(len(shape)))
        dense = self.allocate(dtype_of(operand), tuple(shape[k] for k in order))
        view = dense.transpose([order.index(k) for k in range(len(order))])
        self.kernel(shape, lambda at: self.store(view, at, self.element(operand, at)), order)
        return view

    def count(self, condition: Operand) -> Expr:
        return self.builder.index(self.builder.cast(condition, INT64))

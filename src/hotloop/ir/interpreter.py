"""Runs a graph in array form with NumPy: the reference that the back ends are tested against."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from hotloop.ir import primitives, samplers, sizes
from hotloop.ir.dtypes import INT64, DType
from hotloop.ir.graph import (
    ArrayType,
    Block,
    Const,
    Graph,
    Node,
    Operand,
    Ref,
    Undefined,
    Value,
    View,
    dtype_of,
)
from hotloop.ir.objects import READERS, GuardMissError, accepts_array
from hotloop.ir.ops import RETURN_ONE, Box
from hotloop.ir.sizes import Expr, Shape

Array = np.ndarray[Any, Any]


@dataclass
class _Buffer:
    array: Array
    owner: Array


@dataclass
class _Exit(Exception):
    id: int
    payload: Any


def interpret(
    graph: Graph, constants: Sequence[Any], args: Sequence[Any]
) -> tuple[int, Any] | None:
    """Run a graph on a function and its arguments: None on a guard miss, else the exit taken."""
    interpreter = _Interpreter(constants)
    try:
        interpreter.block(graph.prologue, args)
        interpreter.block(graph.body, ())
    except GuardMissError:
        return None
    except _Exit as taken:
        return taken.id, taken.payload
    raise AssertionError("the body ended without an exit")


class _Interpreter:
    def __init__(self, constants: Sequence[Any]) -> None:
        self.constants = constants
        self.values: dict[int, Any] = {}
        self.recursing = Block(), 0  # the innermost `recursion`, and the levels left to it

    def block(self, block: Block, args: Sequence[Any]) -> list[Any]:
        self.values.update(zip((param.id for param in block.params), args, strict=True))
        for node in block.nodes:
            results = self.node(node)
            self.values.update(zip((result.id for result in node.results), results, strict=True))
        return [self.passed(operand) for operand in block.yields]

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(size.evaluate(self.values) for size in shape)

    def passed(self, operand: Operand) -> Any:
        """An operand as it crosses a join: an array keeps its owner."""
        if isinstance(operand, View) and (buffer := self.values[operand.base.id]):
            return _Buffer(self.get(operand), buffer.owner)
        return self.get(operand)

    def get(self, operand: Operand, shape: tuple[int, ...] = ()) -> Any:
        match operand:
            case Const(value, dtype):
                return dtype.numpy.type(value)
            case Expr() if min(operand.symbols, default=0) >= 0:
                return np.uint64(operand.evaluate(self.values) % (1 << 64)).astype(np.int64)
            case Expr():
                offset, slopes = self.affine(operand, len(shape))
                grids = np.indices(shape, INT64.numpy, sparse=True)
                return sum((s * grid for s, grid in zip(slopes, grids, strict=True)), offset)
            case View():
                return self.view(operand)
            case Value():
                return self.values[operand.id]
            case Ref(index):
                return self.constants[index]
            case Undefined(DType() as dtype):
                return dtype.numpy.type(0)
        return None

    def affine(self, expr: Expr, rank: int) -> tuple[int, list[int]]:
        offset = sizes.at_axes(expr, [sizes.ZERO] * rank).evaluate(self.values)
        return offset, [expr.slope(sizes.axis_symbol(k)).evaluate(self.values) for k in range(rank)]

    def view(self, view: View) -> Any:
        buffer = self.values[view.base.id]
        if buffer is None:
            return None
        base, shape = buffer.array, self.shape(view.shape)
        maps = [self.affine(expr, len(shape)) for expr in view.index]
        strides = [
            sum(slopes[k] * stride for (_, slopes), stride in zip(maps, base.strides, strict=True))
            for k in range(len(shape))
        ]
        if 0 in shape:
            return as_strided(base, shape, strides)
        for (offset, slopes), size in zip(maps, base.shape, strict=True):
            reach = [slope * (n - 1) for slope, n in zip(slopes, shape, strict=True)]
            assert offset + sum(min(r, 0) for r in reach) >= 0, "a view starts before its base"
            assert offset + sum(max(r, 0) for r in reach) < size, "a view ends past its base"
        return as_strided(base[(*(slice(at, None) for at, _ in maps), ...)], shape, strides)

    def box(self, operand: Operand, box: Box) -> Any:
        value = self.get(operand)
        if value is None or box in (Box.NUMPY, Box.OBJECT):
            return value
        if not isinstance(operand, View):
            return np.asarray(value).item()
        owner = self.values[operand.base.id].owner
        if box.may_be(owner) and _same_elements(value, owner):
            return owner
        if not box.is_writeable:
            value.flags.writeable = False
        return value

    def boxed(self, node: Node, start: int) -> tuple[Any, ...]:
        pairs = zip(node.operands[start:], node.attrs["boxes"], strict=True)
        return tuple(self.box(operand, box) for operand, box in pairs)

    def node(self, node: Node) -> Sequence[Any]:
        first = node.operands[0] if node.operands else None
        match node.op:
            case "if":
                return self.block(node.blocks[0 if self.get(node.operands[0]) else 1], ())
            case "loop":
                count, *carried = (self.passed(operand) for operand in node.operands)
                for trip in range(count):
                    go_on, *carried = self.block(node.blocks[0], [trip, *carried])
                    if not go_on:
                        break
                return carried
            case "recursion":
                return self.recursion(node)
            case "recurse":
                return self.recurse(node.operands)
            case "check" if self.get(node.operands[0]):
                return ()
            case "check" | "exit":
                live = self.boxed(node, node.op == "check")
                raise _Exit(node.attrs["id"], live[0] if node.attrs["id"] == RETURN_ONE else live)
            case "call":
                result = self.get(node.operands[0])(*self.boxed(node, 1))
                if type(result) is tuple:
                    return np.True_, None, *result
                return np.False_, result, *[None] * (len(node.results) - 2)
            case "draw":
                return [self.draw(node, dtype_of(node.results[0]), node.operands, ())[()]]
            case "draw_into":
                target = self.get(node.operands[0])
                target[...] = self.draw(node, node.view(0).dtype, node.operands[1:], target.shape)
                return ()
            case "restride" if isinstance(first, View):
                start, *strides = (self.get(operand) for operand in node.operands)
                shape = self.shape(node.results[0].array.shape)
                dtype = dtype_of(node.results[0]).numpy
                start = as_strided(start, [1], [start.itemsize]).view(dtype)
                array = as_strided(start, shape, [s * start.itemsize for s in strides])
                return [_Buffer(array, self.values[first.base.id].owner)]
            case "write" | "scatter":
                self.write(node)
                return ()
        if node.op in READERS:
            return READERS[node.op](node, *map(self.get, node.operands))
        if node.op in ("unbox_array", "dim", "stride", "address"):
            return [self.describe(node, self.get(node.operands[0]))]
        type_ = node.results[0].type
        if not isinstance(type_, ArrayType):
            return [self.compute(node, ())]
        array = np.empty(self.shape(type_.shape), type_.dtype.numpy)
        if node.op != "empty":
            array[...] = self.compute(node, array.shape)
        return [_Buffer(array, array)]

    def draw(
        self, node: Node, dtype: DType, operands: Sequence[Operand], shape: tuple[int, ...]
    ) -> Any:
        generator, *parameters = map(self.get, operands)
        return samplers.sample(generator, node.attrs["sampler"], dtype, parameters, shape)

    def recursion(self, node: Node) -> Sequence[Any]:
        outer, self.recursing = self.recursing, (node.blocks[0], self.get(node.operands[0]))
        try:
            return np.True_, *self.recurse(node.operands[1:])
        except (_Exit, RecursionError):
            return np.False_, *[None] * len(node.results[1:])
        finally:
            self.recursing = outer

    def recurse(self, operands: Sequence[Operand]) -> Sequence[Any]:
        (block, levels), values, args = self.recursing, self.values, list(map(self.get, operands))
        if levels <= 0:
            raise RecursionError
        self.recursing, self.values = (block, levels - 1), dict(values)
        try:
            return self.block(block, args)
        finally:
            self.recursing, self.values = (block, levels), values

    def describe(self, node: Node, source: Any) -> Any:
        match node.op:
            case "dim":
                return source.array.shape[node.attrs["axis"]]
            case "stride":
                return source and source.array.strides[node.attrs["axis"]] // source.array.itemsize
            case "address":
                return source.array.ctypes.data
        if not accepts_array(node, source):
            raise GuardMissError
        axes = node.attrs["axes"]
        array = as_strided(
            source, [source.shape[k] for k in axes], [source.strides[k] for k in axes]
        )
        return _Buffer(array, source)

    def indexed(self, shape: tuple[int, ...], indices: Sequence[Operand]) -> tuple[Any, ...]:
        chosen = (np.broadcast_to(self.get(index, shape), shape) for index in indices)
        return (*np.indices(shape, sparse=True), *chosen)

    def write(self, node: Node) -> None:
        target = self.get(node.operands[0])
        shape = target.shape[: target.ndim - (len(node.operands) - 2) * (node.op == "scatter")]
        value = np.array(self.get(node.operands[1], shape))
        if node.op == "scatter":
            target[tuple(map(np.array, self.indexed(shape, node.operands[2:])))] = value
        else:
            mask = np.array(self.get(node.operands[2])) if len(node.operands) > 2 else True
            np.copyto(target, value, where=mask)

    @np.errstate(all="ignore")
    def compute(self, node: Node, shape: tuple[int, ...]) -> Any:
        dtype = dtype_of(node.results[0])
        source = self.get(node.operands[0], shape)
        match node.op:
            case "read":
                return source[()]
            case "reduce":
                op, axes = node.attrs["op"], tuple(range(-node.attrs["axes"], 0))
                start = dtype.numpy.type(primitives.identity(op, dtype))
                return getattr(np, op).reduce(source, axes, dtype.numpy, initial=start)
            case "scan":
                ufunc = getattr(np, node.attrs["op"])
                return ufunc.accumulate(source, node.attrs["axis"], dtype.numpy)
            case "matmul":
                return source @ self.get(node.operands[1])
            case "gather":
                return source[self.indexed(shape, node.operands[1:])]
            case "compress":
                return np.broadcast_to(self.get(node.operands[1], source.shape), source.shape)[
                    source
                ]
        operands = [source, *(self.get(operand, shape) for operand in node.operands[1:])]
        return primitives.evaluate(node.op, dtype, operands)


def _same_elements(a: Array, b: Array) -> bool:
    return (
        a.shape == b.shape
        and (a.size == 0 or a.ctypes.data == b.ctypes.data)
        and all(s == t or n < 2 for n, s, t in zip(a.shape, a.strides, b.strides, strict=True))
    )

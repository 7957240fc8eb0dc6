"""Prints nodes as the statements of one CUDA thread.

Value 7 is the variable `v7`. An array that is chosen on the device, by a loop or a branch, also has
its strides in `s7_0`, `s7_1` and so on, and in `b7` its number among the buffers that the host
holds for the launch. The host allocates ahead for each `empty` that is not on a thread's stack.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from hotloop.backends.cuda import arithmetic
from hotloop.backends.cuda.arithmetic import c_type, element_type, literal
from hotloop.backends.gpu_common import placement
from hotloop.backends.gpu_common.text import polynomial
from hotloop.backends.gpu_common.threads import ThreadPrinter
from hotloop.ir import primitives, sizes
from hotloop.ir.aliases import Aliases
from hotloop.ir.builder import TRUE
from hotloop.ir.dtypes import INT64
from hotloop.ir.graph import (
    ArrayType,
    Block,
    Const,
    Node,
    Operand,
    Value,
    View,
    array_of,
    dtype_of,
)
from hotloop.ir.sizes import Expr
from hotloop.lowering.buffers import Storage


def text_of(operand: Operand) -> str:
    match operand:
        case Expr():
            return polynomial(operand, lambda number: literal(number, INT64))
        case Const(value, dtype):
            return literal(value, dtype)
        case Value(id=number):
            return f"v{number}"
    return literal(0, dtype_of(operand))


def variables(value: Value) -> list[tuple[str, str]]:
    """The type and name of each variable that holds a value."""
    if not isinstance(value.type, ArrayType):
        return [(c_type(dtype_of(value)), f"v{value.id}")]
    strides = [("i64", f"s{value.id}_{k}") for k in range(len(value.type.shape))]
    pointer = f"{element_type(value.type.dtype)} *"
    return [(pointer, f"v{value.id}"), ("i32", f"b{value.id}"), *strides]


def folder(fold: Node) -> tuple[str, str]:
    """A fold's identity, and its operation as an object to call."""
    dtype, op = dtype_of(fold.results[0]), fold.attrs["op"]
    start, type_ = primitives.identity(op, dtype), c_type(dtype)
    if dtype.kind == "c" and op not in ("add", "multiply"):
        start = complex(start, start)
    return literal(start, dtype), f"Fold_{op}_{type_}()"


def folder_type(fold: Node) -> str:
    """The definition that `folder` refers to."""
    dtype, op = dtype_of(fold.results[0]), fold.attrs["op"]
    type_, body = c_type(dtype), arithmetic.apply(op, dtype, dtype, ["a", "b"])
    call = f"__device__ {type_} operator()({type_} a, {type_} b) {{ return {body}; }}"
    return f"struct Fold_{op}_{type_} {{ {call} }};"


class ThreadCode(ThreadPrinter):
    def __init__(self, nodes: Sequence[Node], values: Mapping[int, Value], aliases: Aliases):
        super().__init__(values, placement.defined(nodes))
        self._aliases = aliases
        self.held: list[Value] = []  # an array from outside, or an `empty` once for each buffer
        self._carried: list[Value] = []  # the arrays that the enclosing loops hand along
        self._labels = itertools.count()
        self._starts: dict[Node, str] = {}  # the first trip of a loop that has had a head start
        self._leave, self._poll = "return;", ""

    @property
    def _is_alone(self) -> bool:
        """Whether no other thread has to take the same branches."""
        return True

    def run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.node(node)

    def run_alone(self, nodes: Sequence[Node], leave: str = "return;") -> None:
        """As `run`, with loops that the host can stop."""
        before = self._leave, self._poll
        self._leave, self._poll = leave, "is_stopped(trips, mailbox)"
        self.add("u32 trips = 0;")
        self.run(nodes)
        self._leave, self._poll = before

    def _text(self, operand: Operand) -> str:
        return text_of(operand)

    def _let(self, value: Value, text: str) -> None:
        self.add(f"const {c_type(dtype_of(value))} v{value.id} = {text};")

    def _operation(self, node: Node) -> None:
        match node.op:
            case "load":
                self._let(node.results[0], self._element(node))
            case "store":
                self.add(f"{self._element(node)} = {text_of(node.operands[2])};")
            case "kernel":
                with self._in_order(node):
                    self.run(node.blocks[0].nodes)
            case "fold":
                include, total = self._total(node)
                with self._in_order(node):
                    self.run(node.blocks[0].nodes)
                    self.add(include(text_of(node.blocks[0].yields[0])))
                self._let(node.results[0], total)
            case "empty":
                self._empty(node, private=node.attrs["storage"] is Storage.STACK)
            case "restride":
                start, buffer, *_ = self._passed(node.operands[0])
                self._define(node.results[0], [start, buffer, *map(text_of, node.exprs(1))])
            case "stride":
                self._let(node.results[0], f"s{_array(node).id}_{node.attrs['axis']}")
            case "address":
                self._let(node.results[0], f"(i64)v{_array(node).id}")
            case _:
                types = dtype_of(node.results[0]), dtype_of(node.operands[0])
                args = [text_of(operand) for operand in node.operands]
                self._let(node.results[0], arithmetic.apply(node.op, *types, args))

    def _element(self, node: Node) -> str:
        return f"{text_of(node.operands[0])}[{text_of(node.operands[1])}]"

    # Nests.

    @contextmanager
    def _in_order(self, nest: Node) -> Iterator[None]:
        with ExitStack() as loops:
            for param, extent in zip(nest.blocks[0].params, nest.exprs(), strict=True):
                at = text_of(param)
                loops.enter_context(
                    self.under(f"for (i64 {at} = 0; {at} < {text_of(extent)}; {at}++) {{")
                )
            yield

    def _total(self, fold: Node) -> tuple[Callable[[str], str], str]:
        """Start a fold. Gives the statement that takes in a term, and the total so far."""
        (result,), op = fold.results, fold.attrs["op"]
        dtype, total = dtype_of(result), f"t{result.id}"
        if fold.attrs["pairwise"] and op == "add" and dtype.is_inexact:
            self.add(f"Sum<{c_type(dtype)}> {total};")
            return lambda term: f"{total}.add({term});", f"{total}.value()"
        self.add(f"{c_type(dtype)} {total} = {folder(fold)[0]};")
        return lambda term: f"{total} = {arithmetic.apply(op, dtype, dtype, [total, term])};", total

    # Arrays.

    def _empty(self, node: Node, *, private: bool) -> None:
        (array,) = node.results
        strides = [text_of(stride) for stride in sizes.dense_strides(array.array.shape)]
        type_ = element_type(array.array.dtype)
        if private:
            self.add(f"{type_} own{array.id}[{sizes.product(array.array.shape).constant or 1}];")
            self._define(array, [f"own{array.id}", "-1", *strides])
            return
        # Of one buffer more than the loops may be holding from earlier trips, one is free.
        holders = [other for other in self._carried if array.id in self._aliases.roots(other)]
        numbers = range(len(self.held), len(self.held) + len(holders) + 1)
        self.held += [array] * len(numbers)
        start, buffer = f"held{numbers[-1]}", str(numbers[-1])
        for number in numbers[:-1]:
            is_free = " && ".join(f"b{holder.id} != {number}" for holder in holders)
            start = f"{is_free} ? held{number} : {start}"
            buffer = f"{is_free} ? {number} : {buffer}"
        self._define(array, [start, buffer, *strides])

    def _passed(self, operand: Operand) -> list[str]:
        """What goes into the variables of a value."""
        if isinstance(operand, View):
            (offset,), base, axes = operand.index, operand.base, range(len(operand.shape))
            if base.id not in self._inner and base not in self.held:
                self.held.append(base)
            start = text_of(sizes.at_axes(offset, [sizes.ZERO for _ in axes]))
            buffer = f"b{base.id}" if base.id in self._inner else str(self.held.index(base))
            strides = (text_of(offset.slope(sizes.axis_symbol(k))) for k in axes)
            return [f"v{base.id} + {start}", buffer, *strides]
        if isinstance(type_ := getattr(operand, "type", None), ArrayType):
            return ["nullptr", "-1", *("0" for _ in type_.shape)]
        return [text_of(operand)]

    # Control.

    def _define(self, value: Value, texts: Sequence[str]) -> None:
        pairs = zip(variables(value), texts, strict=True)
        self.add(*(f"{type_} const {name} = {text};" for (type_, name), text in pairs))

    def _declare(self, values: Sequence[Value]) -> None:
        self.add(*(f"{type_} {name};" for value in values for type_, name in variables(value)))

    def _assign(self, values: Sequence[Value], operands: Sequence[Operand]) -> None:
        for value, operand in zip(values, operands, strict=True):
            pairs = zip(variables(value), self._passed(operand), strict=True)
            self.add(*(f"{name} = {text};" for (_, name), text in pairs))

    def _branch(self, block: Block, results: Sequence[Value]) -> None:
        self.run(block.nodes)
        if not block.exits:
            self._assign(results, block.yields)

    def _if(self, node: Node) -> None:
        self._declare(node.results)
        with self.under(f"if ({text_of(node.operands[0])}) {{"):
            self._branch(node.blocks[0], node.results)
        with self.under("else {"):
            self._branch(node.blocks[1], node.results)

    def _loop(self, node: Node) -> None:
        (block,), label = node.blocks, f"after{next(self._labels)}"
        carried = self._carried
        self._carried = carried + [param for param in block.params if array_of(param)]
        self._declare(node.results)
        self._assign(node.results, node.operands[1:])
        with self._trips(node, label):
            for param, result in zip(block.params[1:], node.results, strict=True):
                self._define(param, [name for _, name in variables(result)])
            self.run(block.nodes)
            if not block.exits:
                self._assign(node.results, block.yields[1:])
                if block.yields[0] != TRUE:
                    self.add(f"if (!{text_of(block.yields[0])}) goto {label};")
        self.add(f"{label}:;")
        self._carried = carried

    @contextmanager
    def _trips(self, loop: Node, label: str) -> Iterator[None]:
        """An innermost loop listens between runs of trips, so that loads can overlap within one."""
        trip, count = text_of(loop.blocks[0].params[0]), text_of(loop.operands[0])
        head = f"for (i64 {trip} = {self._starts.get(loop, 0)}; {trip} < {count};"
        listen = [f"if ({self._poll}) {self._leave}"] * bool(self._poll)
        if not listen and self._is_alone:  # The threads of a kernel each give up their own loop.
            listen = [f"if (is_overdue({trip}, mailbox)) goto {label};"]
        inner = list(loop.blocks[0].walk())
        if self._is_alone and not any(node.blocks for node in inner):
            with self.under(f"{head}) {{"):
                self.add(*listen, f"#pragma unroll {8 if len(inner) < 32 else 1}")
                rest = f"i32 left = np_minimum({count} - {trip}, 256LL); left; left--, {trip}++"
                with self.under(f"for ({rest}) {{"):
                    yield
        else:
            with self.under(f"{head} {trip}++) {{"):
                self.add(*listen)
                yield

    def report(self, exit_number: int, values: Sequence[Value]) -> None:
        """Put a number in the mailbox, and then the parts of these values."""
        words = [str(exit_number)]
        for value in values:
            dtype, name = dtype_of(value), text_of(value)
            if array_of(value):
                words += [f"(i64){name}" for _, name in variables(value)]
            else:
                parts = [f"{name}.re", f"{name}.im"] if dtype.kind == "c" else [name]
                words += [f"__double_as_longlong({p})" if dtype.is_inexact else p for p in parts]
        with self.under("if (is_first_thread()) {"):
            self.add(*(f"mailbox[{k}] = {word};" for k, word in enumerate(words, 1)))


def _array(node: Node) -> Value:
    array = array_of(node.operands[0])
    assert array is not None
    return array

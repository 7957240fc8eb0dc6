"""Prints nodes as the WGSL statements of one thread.

Code whose loops may be long is printed *resumable*. Each trip then costs fuel, and a thread that
has none left notes the loop that it is in, as `at`, and returns. Whatever is alive at a loop's head
is a variable that the entry point saves. In the next launch the thread passes over all statements,
since they stand under `if at == 0u`, until it reaches that loop again and clears `at`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import groupby

from hotloop.backends.gpu_common.threads import ThreadPrinter
from hotloop.backends.webgpu import arithmetic, trips
from hotloop.backends.webgpu.arithmetic import literal, type_name
from hotloop.ir import primitives, sizes
from hotloop.ir.builder import TRUE
from hotloop.ir.dtypes import INT64, DType
from hotloop.ir.graph import Block, Const, Node, Operand, Value, dtype_of
from hotloop.ir.sizes import Expr

EXIT_WORD, FIRST_SCALAR = 1, 2  # of the mailbox


def text_of(operand: Operand) -> str:
    match operand:
        case Expr(terms=terms):
            products = [
                " * ".join(
                    [literal(factor, INT64)] * (factor != 1 or not symbols)
                    + [f"v{symbol}" for symbol in symbols]
                )
                for symbols, factor in terms
            ]
            return f"({' + '.join(products) or literal(0, INT64)})"
        case Const(value, dtype):
            return literal(value, dtype)
        case Value(id=number):
            return f"v{number}"
    return literal(0, dtype_of(operand))


def offset_of(node: Node) -> str:
    """No buffer has 2**32 bytes, so an offset can be computed modulo that."""
    products = [
        " * ".join([f"{factor % 2**32}u", *(f"u32(v{symbol})" for symbol in symbols)])
        for symbols, factor in node.expr(1).terms
    ]
    return " + ".join(products) or "0u"


def count_of(nest: Node) -> str:
    return " * ".join(f"u64(max({text_of(extent)}, 0li))" for extent in nest.exprs())


class Statements(ThreadPrinter):
    _leave = "if params.zero == 0lu { return; }"  # WGSL refuses statements after a plain one.

    def __init__(
        self, values: Mapping[int, Value], inner: set[int], *, resumable: bool, fastmath: bool
    ) -> None:
        super().__init__(values, inner)
        self._fastmath = fastmath
        self.resumable = resumable
        self.saved: dict[str, tuple[DType, int | None]] = {}  # with an array's length
        self._saving = resumable  # whether a loop may come before a new variable's last use
        self.constants: list[str] = []
        self._loops = 0

    def apply(self, op: str, dtype: DType, *args: str) -> str:
        return arithmetic.apply(op, dtype, dtype, args, self._fastmath)

    def define(self, name: str, dtype: DType, text: str, *, constant: bool = True) -> None:
        if self._saving:
            self.saved[name] = dtype, None
            self.add(f"{name} = {text};")
        else:
            self.add(f"{'let' if constant else 'var'} {name} = {text};")

    def _text(self, operand: Operand) -> str:
        return text_of(operand)

    def _let(self, value: Value, text: str) -> None:
        self.define(text_of(value), dtype_of(value), text)

    @contextmanager
    def straight(self) -> Iterator[None]:
        """Statements with no loop among them."""
        with ExitStack() as stack:
            if self._saving:
                stack.enter_context(self.under("if at == 0u {"))
            yield

    def run(self, nodes: Sequence[Node], finish: Callable[[], None] = lambda: None) -> None:
        """`finish` prints what follows the nodes and reads their values."""
        saving = self._saving
        if not trips.has_loops(nodes):
            with self.straight():
                self._saving = False
                for node in nodes:
                    self.node(node)
                finish()
                self._saving = saving
            return
        for looping, group in groupby(nodes, lambda node: trips.has_loops([node])):
            with ExitStack() as stack:
                if not looping:
                    stack.enter_context(self.straight())
                for node in group:
                    self.node(node)
        with self.straight():
            finish()

    def _operation(self, node: Node) -> None:
        match node.op:
            case "load":
                array, offset = text_of(node.operands[0]), offset_of(node)
                self._let(node.results[0], self._element(node) or f"load_{array}({offset})")
            case "store":
                array, value = text_of(node.operands[0]), text_of(node.operands[2])
                local = self._element(node)
                self.add(
                    f"{local} = {value};"
                    if local
                    else f"store_{array}({offset_of(node)}, {value});"
                )
            case "kernel":
                with self._in_order(node):
                    self.run(node.blocks[0].nodes)
            case "fold":
                include, total = self.total(node)
                (block,) = node.blocks
                with self._in_order(node):
                    self.run(block.nodes, lambda: include(text_of(block.yields[0])))
                with self.straight():
                    self._let(node.results[0], total)
            case "empty":
                name, type_ = text_of(node.results[0]), node.results[0].array
                count = sizes.product(type_.shape).constant or 1
                if self._saving:
                    self.saved[name] = type_.dtype, count
                else:
                    self.add(f"var {name}: array<{type_name(type_.dtype)}, {count}>;")
            case _:
                types = dtype_of(node.results[0]), dtype_of(node.operands[0])
                args = [text_of(operand) for operand in node.operands]
                self._let(node.results[0], arithmetic.apply(node.op, *types, args, self._fastmath))

    def _element(self, node: Node) -> str | None:
        """If the array is the thread's own."""
        array = node.operands[0]
        assert isinstance(array, Value)
        if array.id not in self._inner:
            return None
        return f"v{array.id}[from_bits_u32({offset_of(node)})]"

    # Loops.

    @contextmanager
    def counting(
        self, name: str, start: str, end: str, step: str, body: Sequence[Node]
    ) -> Iterator[None]:
        """A loop over an int64. `body` is what will be printed inside."""
        if not self.resumable:
            with self.under(f"for (var {name} = {start}; {name} < {end}; {name} += {step}) {{"):
                yield
            return
        self._loops += 1
        number = self._loops
        with self.straight():
            self.define(name, INT64, start)
        with self.under(f"while at == 0u || (at >= {number}u && at <= LAST_IN_{number}) {{"):
            self.add(f"if at == {number}u {{ at = 0u; }}")
            with self.straight():
                self.add(
                    f"if {name} >= {end} {{ break; }}",
                    f"if fuel < 0 {{ at = {number}u; return; }}",
                    f"fuel -= {trips.toll(body)};",
                )
            yield
            self.add(f"{name} += {step};")
        self.constants.append(f"const LAST_IN_{number} = {self._loops}u;")

    @contextmanager
    def _in_order(self, nest: Node) -> Iterator[None]:
        (block,) = nest.blocks
        with ExitStack() as loops:
            for k, (param, extent) in enumerate(zip(block.params, nest.exprs(), strict=True), 1):
                body = block.nodes if k == len(block.params) else [nest]
                loop = self.counting(text_of(param), "0li", text_of(extent), "1li", body)
                loops.enter_context(loop)
            yield

    def positions(self, nest: Node, flat: str) -> None:
        """Split a position in the whole nest, a u64, into one for each loop."""
        params, extents = nest.blocks[0].params, nest.exprs()
        for param, extent in zip(params[:0:-1], extents[:0:-1], strict=True):
            self.add(f"let q{param.id} = quotient_u64({flat}, u64({text_of(extent)}));")
            self._let(param, f"i64({flat}) - i64(q{param.id}) * {text_of(extent)}")
            flat = f"q{param.id}"
        self._let(params[0], f"i64({flat})")

    def total(self, fold: Node) -> tuple[Callable[[str], None], str]:
        """Start a fold. Gives what prints the taking in of one term, and the total so far."""
        (result,), op = fold.results, fold.attrs["op"]
        dtype, total, lost = dtype_of(result), f"s{result.id}", f"lost{result.id}"
        start, name = primitives.identity(op, dtype), type_name(dtype)
        if dtype.kind == "c" and op not in ("add", "multiply"):
            start = complex(start, start)
        compensated = fold.attrs["pairwise"] and op == "add" and dtype.is_inexact
        with self.straight():
            for variable in [total, lost][: 1 + compensated]:
                self.define(variable, dtype, literal(start, dtype), constant=False)
        if not compensated:
            return lambda term: self.add(f"{total} = {self.apply(op, dtype, total, term)};"), total

        def include(term: str) -> None:
            self.add(
                f"let owed = add_{name}({term}, {lost});",
                f"let next = add_{name}({total}, owed);",
                f"{lost} = lost_{name}(owed, {total}, next);",
                f"{total} = next;",
            )

        return include, f"add_{name}({total}, {lost})"

    # Control.

    def _declare(self, values: Sequence[Value], texts: Sequence[str]) -> None:
        for value, text in zip(values, texts, strict=True):
            self.define(text_of(value), dtype_of(value), text, constant=False)

    def _assign(self, block: Block, values: Sequence[Value], operands: Sequence[Operand]) -> None:
        if not block.exits:
            self.add(*(f"v{v.id} = {text_of(o)};" for v, o in zip(values, operands, strict=True)))

    def _if(self, node: Node) -> None:
        with self.straight():
            self._declare(node.results, [literal(0, dtype_of(value)) for value in node.results])
        for head, block in zip((f"if {text_of(node.operands[0])} {{", "else {"), node.blocks):
            with self.under(head):
                self.run(block.nodes, partial(self._assign, block, node.results, block.yields))

    def _loop(self, node: Node) -> None:
        (block,), count = node.blocks, text_of(node.operands[0])

        def finish() -> None:
            self._assign(block, node.results, block.yields[1:])
            if not block.exits and block.yields[0] != TRUE:
                self.add(f"if !{text_of(block.yields[0])} {{ break; }}")

        with self.straight():
            self._declare(node.results, [text_of(operand) for operand in node.operands[1:]])
        with self.counting(text_of(block.params[0]), "0li", count, "1li", block.nodes):
            with self.straight():
                for param, result in zip(block.params[1:], node.results, strict=True):
                    self._let(param, text_of(result))
            self.run(block.nodes, finish)

    def report(self, exit_number: int, values: Sequence[Value]) -> None:
        """Put a number in the mailbox, and then these scalars."""
        words = [word for v in values for word in arithmetic.to_words(text_of(v), dtype_of(v))]
        self.add(f"mailbox[{EXIT_WORD}] = {exit_number}lu;")
        self.add(*(f"mailbox[{k}] = {word};" for k, word in enumerate(words, FIRST_SCALAR)))

"""Prints the host program as Python: guards, control flow, scalar code, allocation and launches.

The program is `run(function, keywords, *args)`, as `backends.base.Run` describes it. The names
that it does not define are those of `backend.program_names`. Whatever the user wrote reaches it
through `constants`, never as text.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from hotloop.backends.gpu_common import host_values, placement
from hotloop.backends.gpu_common.host_reads import ReadPrinter
from hotloop.backends.gpu_common.host_values import boxed, exprs, listed, text_of
from hotloop.backends.gpu_common.launches import BaseLauncher
from hotloop.backends.gpu_common.products import product_lines, tally_line
from hotloop.backends.gpu_common.text import Lines
from hotloop.ir import sizes
from hotloop.ir.builder import TRUE
from hotloop.ir.direct import is_direct
from hotloop.ir.graph import (
    Block,
    Graph,
    Node,
    Operand,
    Value,
    View,
    array_of,
    dtype_of,
    ids_in,
)
from hotloop.ir.ops import RETURN_ONE, Box
from hotloop.ir.primitives import PRIMITIVES


class HostPrinter(ReadPrinter):
    def __init__(
        self, graph: Graph, out: Lines, launcher: BaseLauncher, supports: placement.Supports
    ) -> None:
        super().__init__(graph, out)
        self._launcher, self._supports = launcher, supports
        self._allocated: set[int] = set()  # the arrays that the host has made
        self._recursing = ""  # the function of the innermost `recursion`
        self._short_nests = True  # whether nests may be part of a sequence

    def program(self) -> str:
        out, prologue = self._out, self._graph.prologue
        function, *arguments = (text_of(param) for param in prologue.params)
        with out.under(f"def run({function}, keywords, *args):"):
            out.add("if (len(args), keywords) != signature: return None")
            out.add(*[f"{listed(arguments)} = args"] * bool(arguments))
            with out.under("try:"):
                for node in prologue.nodes:
                    self._node(node)
            out.add("except MISSES: return None")
            with out.under("try:"):
                self._admit([node for node in prologue.nodes if node.op == "unbox_array"])
                self._in_body = True
                self._block(self._graph.body)
            with out.under("except MemoryError:"):  # The traceback keeps this frame alive.
                buffers = sorted(set(re.findall(r"\bb\d+\b", str(out))))
                out.add(f"{' = '.join(['transfers', 'stale', 'held', *buffers])} = None", "raise")
        return str(out)

    def _admit(self, inputs: Sequence[Node]) -> None:
        """Put on the device the arrays that the body uses."""
        needed = placement.needed(self._graph.body.nodes)
        used = [node for node in inputs if node.results[0].id in needed]
        every, given = (listed([text_of(n.operands[0]) for n in nodes]) for nodes in (inputs, used))
        self._out.add(
            f"transfers = Transfers(device, {every})",
            "stale = transfers.stale",
            f"{listed([f'b{node.results[0].id}' for node in used])} = transfers.admit{given}",
            *("v{0} = b{0}.address".format(node.results[0].id) for node in used),
        )
        # The guards have seen addresses on the host, and the body compares those on the device.
        for node in self._graph.prologue.nodes:
            if node.op == "address" and needed.issuperset(ids_in(node.operands[0])):
                self._out.add(f"{text_of(node.results[0])} = {text_of(node.operands[0])}")

    # Sequences.

    def _block(self, block: Block) -> None:
        wanted = {number for operand in block.yields for number in ids_in(operand)}
        self._nodes(block.nodes, wanted)

    def _nodes(self, nodes: Sequence[Node], wanted: set[int]) -> None:
        """Print nodes, after which the `wanted` values are read."""
        pending: list[Node] = []
        made: set[int] = set()

        def launch(rest: Sequence[Node]) -> None:
            if pending:
                last = max(k for k, node in enumerate(pending) if placement.touches_arrays(node))
                tail = pending[last + 1 :]
                self._sequence(pending[: last + 1], wanted | placement.needed([*tail, *rest]))
                for node in tail:
                    self._node(node)
            pending.clear()
            made.clear()

        for k, node in enumerate(nodes):
            fits = placement.fits_sequence(node, self._supports, with_nests=self._short_nests)
            follows = bool(pending) and not made.isdisjoint(placement.needed([node]))
            if fits and (follows or placement.touches_arrays(node)):
                pending.append(node)
                made.update(value.id for value in node.results)
                continue
            if follows or not may_go_first(node, pending):
                launch(nodes[k:])
            self._node(node)
        launch(())

    def _sequence(self, nodes: Sequence[Node], wanted: set[int]) -> None:
        results = [value for node in nodes for value in node.results if value.id in wanted]
        inner = placement.defined(nodes)
        nests = (node for node in placement.walk(nodes) if node.op in placement.NESTS)
        works = dict.fromkeys(placement.work(nest, inner) for nest in nests)
        limit = 2 * placement.SHORT_NEST  # The typical sizes are rounded.
        short = [f"{text_of(work)} <= {limit}" for work in works if work.constant is None]
        if not short:
            self._launcher.sequence(nodes, results, self._leave)
            return
        with self._out.under(f"if {' and '.join(short)}:"):
            self._launcher.sequence(nodes, results, self._leave)
        with self._out.under("else:"):
            self._short_nests = False
            self._nodes(nodes, wanted)
            self._short_nests = True

    # Single nodes.

    def _node(self, node: Node) -> None:
        out, number = self._out, node.results[0].id if node.results else None
        match node.op:
            case "guard":
                out.add(f"if not {text_of(node.operands[0])}: return None")
            case "check":
                with out.under(f"if not {text_of(node.operands[0])}:"):
                    self._leave(node)
            case "exit":
                self._leave(node)
            case "if":
                self._if(node)
            case "loop":
                self._loop(node)
            case "kernel":
                self._launcher.kernel(node)
            case "fold":
                self._launcher.fold(node)
            case "product":
                out.add(*product_lines(node))
            case "tally":
                out.add(tally_line(node))
            case "gemm":
                self._launcher.multiply(node)
            case "call" if is_direct(node):
                self._direct(node)
            case "recursion":
                self._recursion(node)
            case "recurse":
                args = ", ".join(["levels - 1", *map(text_of, node.operands)])
                out.add(f"{listed([*map(text_of, node.results)])} = {self._recursing}({args})")
            case "call":
                self._call(node)
            case "empty":
                type_ = node.results[0].array
                out.add(f"b{number} = allocate({exprs(type_.shape)}, {type_.dtype})")
                out.add(f"v{number} = b{number}.address")
                self._allocated.add(node.results[0].id)
            case "free":
                array = array_of(node.operands[0])
                out.add(f"b{array.id} = None" if array else f"{text_of(node.operands[0])} = None")
            case "restride":
                start, buffer, _ = host_values.passed(node.view(0))
                out.add(f"v{number}, b{number} = {start}, {buffer}")
                out.add(f"s{number} = {exprs(node.exprs(1))}")
            case "unbox_array":
                self._unbox_array(node, text_of(node.operands[0]), node.results[0].id)
            case _:
                out.add(f"v{number} = {self._scalar(node)}")

    def _leave(self, node: Node) -> None:
        if self._recursing:
            self._out.add("raise RecursionError")
            return
        pairs = zip(node.operands[node.op == "check" :], node.attrs["boxes"], strict=True)
        live = [self._given(operand, box) for operand, box in pairs]
        number = node.attrs["id"]
        given = live[0] if number == RETURN_ONE else self._handed(node, listed(live))
        self._out.add("if stale: transfers.write_back()", f"return {number}, {given}")

    def _handed(self, node: Node, live: str) -> str:
        """The tuple that Python goes on with."""
        return live

    def _given(self, operand: Operand, box: Box) -> str:
        if box is Box.OBJECT and operand in self._results:
            return f"{self._results[operand]}.owner"
        if box is Box.ARRAY and isinstance(operand, View) and self._is_whole_and_new(operand):
            return f"transfers.give_whole(b{operand.base.id})"
        if box is Box.OBJECT and self._is_opaque_result(operand):
            return f"transfers.give_result({text_of(operand)})"
        return boxed(operand, box, "give")

    def _is_whole_and_new(self, view: View) -> bool:
        shape = view.base.array.shape
        whole = sizes.weighted(View.whole(view.base).index, sizes.dense_strides(shape))
        return view.base.id in self._allocated and (view.shape, view.index) == (shape, (whole,))

    def _lent(self, operand: Operand, box: Box) -> str:
        if box is Box.OBJECT:
            return f"transfers.lend_object({text_of(operand)}, {self._results.get(operand)})"
        return boxed(operand, box, "lend")

    def _call(self, node: Node) -> None:
        out, name = self._out, node.attrs.get("primitive")
        pairs = zip(node.operands[0 if name else 1 :], node.attrs["boxes"], strict=True)
        args = [self._lent(operand, box) for operand, box in pairs]
        out.add("transfers.before_call()")
        if name:
            dtype = dtype_of(node.operands[0])
            out.add(f"{args[0]}[...] = evaluate({name!r}, DType.{dtype.name}, {listed(args[1:])})")
        else:
            self._unpack(node, text_of(node.operands[0]), args)
        if node.attrs["writes"]:
            out.add("transfers.take_back()")

    def _direct(self, node: Node) -> None:
        name, pairs = node.attrs["direct"], zip(node.operands[1:], node.attrs["boxes"], strict=True)
        args = [self._given(operand, box) for operand, box in pairs]
        if name == "is_private":  # The answer is no, and giving it the array would download that.
            self._unpack(node, text_of(node.operands[0]), ["None"])
        elif name in ("apply", "is_array"):
            self._unpack(node, f"heap.{name}", ["transfers", *args])
        else:
            self._unpack(node, text_of(node.operands[0]), args)

    def _unpack(self, call: Node, function: str, args: Sequence[str]) -> None:
        ok, whole, *parts = map(text_of, call.results)
        self._out.add(f"{whole} = {function}({', '.join(args)})", f"{ok} = type({whole}) is tuple")
        self._out.add(*(f"{p} = {whole}[{k}] if {ok} else None" for k, p in enumerate(parts)))

    # Control.

    def _assign(self, values: Sequence[Value], operands: Sequence[Operand]) -> None:
        if values:
            names = [name for value in values for name in host_values.variables(value)]
            texts = [text for operand in operands for text in host_values.passed(operand)]
            self._out.add(f"{', '.join(names)} = {', '.join(texts)}")

    def _recursion(self, node: Node) -> None:
        out, (block,), outer = self._out, node.blocks, self._recursing
        (ok, *results), self._recursing = map(text_of, node.results), f"again{node.results[0].id}"
        with out.under(
            f"def {self._recursing}({', '.join(['levels', *map(text_of, block.params)])}):"
        ):
            out.add("if levels <= 0: raise RecursionError")
            self._block(block)
            out.add(f"return {listed([*map(text_of, block.yields)])}")
        call = f"{self._recursing}({', '.join(map(text_of, node.operands))})"
        out.add(f"try: {ok}, {listed(results)} = True, {call}")
        out.add(f"except RecursionError: {' = '.join([ok, *results])} = False")
        self._recursing = outer

    def _if(self, node: Node) -> None:
        heads = f"if {text_of(node.operands[0])}:", "else:"
        for head, block in zip(heads, node.blocks, strict=True):
            with self._out.under(head):
                self._block(block)
                if not block.exits:
                    self._assign(node.results, block.yields)

    def _loop(self, node: Node) -> None:
        out, (block,) = self._out, node.blocks
        self._assign(node.results, node.operands[1:])
        with out.under(f"for {text_of(block.params[0])} in range({text_of(node.operands[0])}):"):
            for param, result in zip(block.params[1:], node.results, strict=True):
                names, texts = host_values.variables(param), host_values.variables(result)
                out.add(f"{', '.join(names)} = {', '.join(texts)}")
            self._block(block)
            if not block.exits:
                self._assign(node.results, block.yields[1:])
                if block.yields[0] != TRUE:
                    out.add(f"if not {text_of(block.yields[0])}: break")


def may_go_first(node: Node, pending: Sequence[Node]) -> bool:
    """Whether a node that reads nothing of a sequence can be printed before it."""
    if node.op == "check":
        return not any(n.op in ("store", "check", "exit") for n in placement.walk(pending))
    return node.op in PRIMITIVES or node.op in ("empty", "restride", "stride", "dim", "address")

"""Prints the host's side of each launch: the grid, the arguments and what comes back."""

from __future__ import annotations

from collections.abc import Sequence

from hotloop.backends.cuda import plans
from hotloop.backends.cuda.bounds import Bounds
from hotloop.backends.cuda.kernels import WARP, WORDS, Module
from hotloop.backends.cuda.plans import Sharing
from hotloop.backends.gpu_common import placement
from hotloop.backends.gpu_common.host_values import described, listed, text_of
from hotloop.backends.gpu_common.launches import BaseLauncher, Leave, arguments
from hotloop.backends.gpu_common.text import Lines
from hotloop.ir.dtypes import DType
from hotloop.ir.graph import Graph, Node, Value, View, array_of

_MOST_BLOCKS = 1 << 20
_MOST_TEAM_THREADS = 1 << 19  # More would make teams larger, and their share of a fold too short.
_TERMS = 4  # of a fold, that make a thread worth starting
_FEW_TRIPS = 1024
_ONE_BLOCK = 4  # turns that one block takes before it would gain from the help of others


class Launcher(BaseLauncher):
    _words = "queue.words"

    def __init__(self, out: Lines, module: Module, graph: Graph) -> None:
        super().__init__(out, graph)
        self._module = module

    def kernel(self, node: Node) -> None:
        function = self._module.kernel(node)
        threads, shared = function.threads, plans.sharing_of(node) is not Sharing.THREAD
        most = _MOST_TEAM_THREADS // threads if shared else _MOST_BLOCKS
        blocks = f"min({self._demand(node, Bounds([node]))} // {threads} + 1, {most})"
        with self._out.under(f"if {' and '.join(f'{text_of(n)} > 0' for n in node.exprs())}:"):
            more = ["queue.mailbox"] * plans.has_loop([node])
            args = ", ".join([blocks, str(threads), *arguments(function.params), *more])
            self._out.add(f"{function.name}.launch(queue, {args})")
            self._note_writes([node])
            self._wait([node], is_needed=False)

    def fold(self, node: Node) -> None:
        self.sequence([node], node.results, lambda _: None)

    def sequence(self, nodes: Sequence[Node], results: Sequence[Value], leave: Leave) -> None:
        function, out, bounds = self._module.sequence(nodes, results), self._out, Bounds(nodes)
        args = arguments(function.params)
        if function.held:
            buffers = [self._buffer(array, bounds) for array in function.held]
            out.add(f"held = {listed([*buffers, 'None'])}")
            made = (k for k, array in enumerate(function.held) if array.id in bounds.inner)
            args += [f"held[{k}].address" for k in made]
        args += ["queue.mailbox", "queue.board"]
        if (threads := function.threads) > 1:
            demands = [self._demand(nest, bounds) for nest in placement.outer_nests(nodes)]
            demands += [str(threads)] * bool(self._module.updates(nodes))
            out.add(f"wanted = max({', '.join(dict.fromkeys(demands))}, {WARP})")
            with out.under(f"if wanted <= {_ONE_BLOCK * threads}:"):
                size = f"min(1 << (wanted - 1).bit_length(), {threads})"
                out.add(f"{function.name}.launch(queue, 1, {size}, {', '.join(args)})")
            with out.under("else:"):
                blocks = f"-(-wanted // {threads})"
                out.add(f"{function.name}.convene(queue, {blocks}, {threads}, {', '.join(args)})")
        else:
            out.add(f"{function.name}.launch(queue, 1, 1, {', '.join(args)})")
        self._note_writes(nodes)
        self._wait(nodes, is_needed=bool(results or function.exits))
        self._read_back(function.exits, results, leave)
        out.add(*["held = None"] * bool(function.held))

    def multiply(self, node: Node) -> None:
        self.multiply_views([node.view(k) for k in range(3)])

    def multiply_views(self, views: Sequence[View]) -> None:
        """The views are the result and the two factors, which may be stacks of matrices."""
        self._out.add(f"multiply({', '.join(f'matrix({described(view)})' for view in views)})")
        self._note_writes([Node("gemm", tuple(views))])

    def _wait(self, nodes: Sequence[Node], *, is_needed: bool) -> None:
        """The host also stays for loops that may be long, to hear Ctrl-C."""
        if not plans.has_loop(nodes):
            self._out.add(*["queue.wait()"] * is_needed)
        elif is_needed or (trips := Bounds(nodes).trips(nodes)) is None:
            self._out.add("queue.wait_for_loop()")
        else:
            self._out.add(f"if {trips} > {_FEW_TRIPS}: queue.wait_for_loop()")

    def _demand(self, nest: Node, bounds: Bounds) -> str:
        """How many threads a nest could keep busy, as Python."""
        packing, count = self._module.packings[nest], _count(nest, bounds)
        sharing = plans.sharing_of(nest) if nest.op == "kernel" else Sharing.THREAD
        if sharing is not Sharing.THREAD:
            longest = plans.longest_inner(nest)
            least = WARP if sharing is Sharing.GROUP else 1
            return f"{count} * max({_count(longest, bounds)} // {_TERMS}, {least})"
        each = packing.width * packing.unroll
        return f"{count} // {max(each, _TERMS) if nest.op == 'fold' else each}"

    def _buffer(self, array: Value, bounds: Bounds) -> str:
        if array.id not in bounds.inner:
            return f"b{array.id}"
        shape = [bounds.upper(size) or "" for size in array.array.shape]
        return f"allocate({listed(shape)}, {array.array.dtype})"

    def _note_writes(self, nodes: Sequence[Node]) -> None:
        """An array that the device has chosen may be any of those that the launch was given."""
        module, inner = self._module, placement.defined(nodes)
        stores = (node for node in placement.walk(nodes) if node.op in ("store", "gemm"))
        targets = {array for node in stores if (array := array_of(node.operands[0]))}
        chosen = module.aliases.reached(array for array in targets if array.id in inner)
        given = (module.values[number] for number in placement.needed(nodes)) if chosen else ()
        targets.update(v for v in given if array_of(v) and chosen & module.aliases.roots(v))
        self._mark_stale(sorted({array.id for array in targets} - inner))

    def _layout(self, dtype: DType) -> str:
        return WORDS[dtype.kind]


def _count(nest: Node, bounds: Bounds) -> str:
    pairs = zip(nest.exprs(), nest.attrs["typical"], strict=True)
    return " * ".join(bounds.upper(extent) or str(usual) for extent, usual in pairs)

"""Prints the host's side of each launch, as calls of `runner.Runner`."""

from __future__ import annotations

from collections.abc import Sequence

from hotloop.backends.base import Settings
from hotloop.backends.gpu_common import placement
from hotloop.backends.gpu_common.host_values import listed, text_of
from hotloop.backends.gpu_common.launches import BaseLauncher, Leave, arguments
from hotloop.backends.gpu_common.text import Lines
from hotloop.backends.webgpu import arithmetic, fallback, trips
from hotloop.backends.webgpu.device import Target
from hotloop.backends.webgpu.records import Shader
from hotloop.backends.webgpu.shaders import Printed, Shaders, can_unroll, shared_folds
from hotloop.ir import sizes
from hotloop.ir.dtypes import DType
from hotloop.ir.graph import Graph, Location, Node, Value
from hotloop.lowering.arrange import locality

_THREADS = 256  # in a workgroup
_UNROLL, _MOST_UNROLL = 4, 16
_UNROLLED_FROM, _UNROLLED_NODES = 1 << 18, 60  # elements of a kernel; most nodes in it


class Launcher(BaseLauncher):
    _words = "words"

    def __init__(self, out: Lines, graph: Graph, target: Target, settings: Settings) -> None:
        super().__init__(out, graph)
        self._shaders = Shaders(graph, settings.fastmath)
        self._target, self._wanted = target, settings.launch
        wanted = max(self._wanted.block, 32) if self._wanted and self._wanted.block else _THREADS
        self._threads = 1 << min(wanted, target.most_threads).bit_length() - 1
        self.shaders: list[Shader] = []
        self.obstacles: dict[Location, str] = {}  # if there is any, the program is not whole
        self.launches: list[tuple[int, int, int]] = []  # of each nest: work, threads and unroll

    def _is_blocked(self, nodes: Sequence[Node]) -> bool:
        self.obstacles |= fallback.obstacles(nodes, self._target.lacks)
        return bool(self.obstacles)

    def kernel(self, node: Node) -> None:
        if self._is_blocked([node]):
            return
        out, (block,), shaders, threads = self._out, node.blocks, self._shaders, self._threads
        count, bound = text_of(sizes.product(node.exprs())), trips.Bound(placement.defined([node]))
        bound.enter(node)
        with out.under(f"if {' and '.join(f'{text_of(n)} > 0' for n in node.exprs())}:"):
            if folds := shared_folds(node):
                brief = shaders.in_teams(node, threads)
                out.add(f"lanes, gap = form_teams({count}, {_team_facts(node, folds)}, {threads})")
            elif can_unroll(node) and (unroll := self._unroll(node)) > 1:
                brief = shaders.unrolled(node, threads, unroll)
            else:
                brief = shaders.kernel(node, threads, resumable=False)
            start = f"launch({self._name(brief)}, {_arguments(brief)}, {count}"
            start += ", lanes, gap)" if folds else ")"
            if trips.has_loops(block.nodes):
                long = self._name(shaders.kernel(node, threads, resumable=True))
                with out.under(f"if {bound.of(block.nodes, 'lanes' if folds else None)} <= fuel:"):
                    out.add(start)
                with out.under("else:"):
                    out.add(f"launch_in_rounds({long}, {_arguments(brief)}, {count})")
            else:
                out.add(start)
            self._note([node], brief)

    def _unroll(self, node: Node) -> int:
        if self._wanted:
            return min(self._wanted.unroll * self._wanted.width, _MOST_UNROLL)
        light = len(node.blocks[0].nodes) <= _UNROLLED_NODES
        return _UNROLL if light and placement.typical_work(node) >= _UNROLLED_FROM else 1

    def fold(self, node: Node) -> None:
        if self._is_blocked([node]):
            return
        shaders, threads = self._shaders, self._threads
        brief, long = (shaders.partial_fold(node, threads, resumable=r) for r in (False, True))
        names = ", ".join(map(self._name, (brief, long, shaders.final_fold(node, threads))))
        bound = trips.Bound(placement.defined([node]))
        count, each = bound.enter(node), bound.of(node.blocks[0].nodes)
        self._out.add(f"words = fold({names}, {_arguments(brief)}, {count}, {each})")
        self._note([node], brief)
        self._receive(node.results)

    def sequence(self, nodes: Sequence[Node], results: Sequence[Value], leave: Leave) -> None:
        if self._is_blocked(nodes):
            return
        printed, out = self._shaders.sequence(nodes, results), self._out
        bound = trips.Bound(placement.defined(nodes)).of(nodes)
        waits = "True" if results or printed.exits else f"{bound} > fuel"
        out.add(f"words = sequence({self._name(printed)}, {_arguments(printed)}, {waits})")
        self._note(nodes, printed)
        self._read_back(printed.exits, results, leave)

    def multiply(self, node: Node) -> None:
        raise AssertionError("`spell_products` has left a matrix product")

    def _name(self, printed: Printed) -> str:
        self.shaders.append(printed.shader)
        return f"shader{len(self.shaders) - 1}"

    def _note(self, nodes: Sequence[Node], printed: Printed) -> None:
        if printed.shader.threads > 1:
            work = placement.typical_work(nodes[0])
            self.launches.append((work, printed.shader.threads, printed.shader.unroll))
        self._mark_stale(number for number, _, written in printed.shader.arrays if written)

    def _layout(self, dtype: DType) -> str:
        return arithmetic.layout(dtype)


def _arguments(printed: Printed) -> str:
    return listed(arguments(printed.params))


def _team_facts(kernel: Node, folds: Sequence[Node]) -> str:
    """The length of the longest fold, and whether it runs along rows."""
    fold = max(folds, key=placement.typical_work)
    (outer,), (inner,) = kernel.blocks, fold.blocks
    rows = locality(inner, inner.params[-1].id) >= locality(inner, outer.params[-1].id)
    length = sizes.product(placement.extents_known(fold, placement.defined([kernel])))
    return f"{text_of(length)}, {rows}"

"""The passes from array form to lowered form, in order."""

from __future__ import annotations

import logging

from hotloop.ir.aliases import Aliases
from hotloop.ir.graph import Graph
from hotloop.ir.ops import Form
from hotloop.ir.printer import format_graph
from hotloop.ir.verifier import verify
from hotloop.lowering.arrange import arrange_loops
from hotloop.lowering.buffers import plan_buffers
from hotloop.lowering.counters import trust_counters
from hotloop.lowering.dependence import Dependences, forget_axes
from hotloop.lowering.edges import peel_edges
from hotloop.lowering.fusion import inlined_nodes
from hotloop.lowering.loops import parallelize_loops
from hotloop.lowering.merge import merge_kernels
from hotloop.lowering.privates import privatize
from hotloop.lowering.probes import probe_checks
from hotloop.lowering.products.fuse import fuse_products
from hotloop.lowering.products.rules import Rules, cpu_rules
from hotloop.lowering.registers import carry_elements
from hotloop.lowering.reuse import reuse_arrays
from hotloop.lowering.scalarize import scalarize
from hotloop.lowering.sharing import share_repeats
from hotloop.lowering.tiling import tile_bands
from hotloop.lowering.trapezoids import tile_steps
from hotloop.lowering.unrolling import unroll_short_axes

_log = logging.getLogger("hotloop.passes")


def lower(graph: Graph, *, gpu: bool = False, products: Rules | None = None) -> Graph:
    """The graph as loop nests; `products` is for a GPU. The original is left as it is."""
    graph = share_repeats(graph)
    if rules := products if gpu else cpu_rules():
        graph = fuse_products(graph, rules)
    aliases = Aliases(graph)
    lowered = scalarize(graph, aliases, inlined_nodes(graph, aliases, gpu=gpu), gpu=gpu)
    _passed(lowered, "scalarize")
    trust_counters(lowered)
    _passed(lowered, "trust_counters")
    dependences = Dependences(lowered)
    merge_kernels(lowered, dependences, gpu=gpu)
    _passed(lowered, "merge_kernels")
    if gpu:
        probe_checks(lowered, dependences)
        _passed(lowered, "probe_checks")
        privatize(lowered, dependences)
        _passed(lowered, "privatize")
    parallelize_loops(lowered, dependences, gpu=gpu)
    _passed(lowered, "parallelize_loops")
    carry_elements(lowered, dependences)
    _passed(lowered, "carry_elements")
    if not gpu:
        tile_steps(lowered, dependences)
        _passed(lowered, "tile_steps")
        tile_bands(lowered, dependences)
        _passed(lowered, "tile_bands")
    forget_axes(lowered)
    if not gpu:
        peel_edges(lowered)
        _passed(lowered, "peel_edges")
    arrange_loops(lowered)
    _passed(lowered, "arrange_loops")
    if not gpu:
        unroll_short_axes(lowered)
        arrange_loops(lowered)
        _passed(lowered, "unroll_short_axes")
        reuse_arrays(lowered)
        _passed(lowered, "reuse_arrays")
    plan_buffers(lowered, gpu=gpu)
    _passed(lowered, "plan_buffers")
    return lowered


def _passed(graph: Graph, name: str) -> None:
    if _log.isEnabledFor(logging.DEBUG):
        _log.debug("after %s:\n%s", name, format_graph(graph))
    verify(graph, Form.LOWERED, after=name)

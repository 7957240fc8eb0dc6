"""Guesses whether a traced region will repay the way in and out of native code."""

from __future__ import annotations

import itertools
import math

from hotloop.adaptive.sites import Site
from hotloop.frontend.trace import Trace
from hotloop.ir.builder import TRUE
from hotloop.ir.direct import is_direct
from hotloop.ir.graph import ArrayType, Block, Graph, Node, View
from hotloop.ir.ops import DRAWS

_REGION_SECONDS = 50e-6  # of Python's time that a region has to replace
_DRAW_SECONDS = 5e-7  # that NumPy takes for a call, before any of its work


def repays(site: Site, made: Trace) -> bool:
    if made.only_exits:
        return False
    return (
        site.options.at_first_sight
        or _python_seconds(made.graph, made.graph.body) >= _REGION_SECONDS
    )


def has_repaid(made: Trace, exit_number: int) -> bool:
    """Whether a run that took this exit has done enough, however quickly."""

    def is_past(node: Node) -> bool:
        exits = (n for n in Block((), [node]).walk() if n.op in ("check", "exit"))
        return all(inner.attrs["id"] != exit_number for inner in exits)

    done = Block((), list(itertools.takewhile(is_past, made.graph.body.nodes)))
    return _python_seconds(made.graph, done, at_least=True) >= _REGION_SECONDS


def _python_seconds(graph: Graph, block: Block, *, at_least: bool = False) -> float:
    """Roughly what Python would take for a block. What is unknown counts as long, or as short."""
    total, pick = 0.0, min if at_least else max
    for node in block.nodes:
        each = [_python_seconds(graph, child, at_least=at_least) for child in node.blocks]
        inner = pick(each, default=0.0)
        if node.op == "loop" and not node.blocks[0].exits:
            count, breaks = node.expr(0), node.blocks[0].yields[0] != TRUE
            trips = count.constant or graph.estimates.get(count, pick(1, 1000))
            inner *= 1 if at_least and breaks else min(trips, 1 << 30)
        if node.op == "recursion" and not at_least:
            inner *= 1000
        items = (*node.operands, *(result.type for result in node.results))
        shapes = [item.shape for item in items if isinstance(item, View | ArrayType) and item.shape]
        elements = max(
            (
                math.prod(s.constant or graph.estimates.get(s, 64) for s in shape)
                for shape in shapes
            ),
            default=0,
        )
        if node.op in DRAWS:
            total += _DRAW_SECONDS + 5e-9 * elements
        opaque = node.op == "call" and not is_direct(node)
        total += inner + (0.0 if opaque else 1e-6 + 1e-9 * elements if shapes else 5e-8)
    return total

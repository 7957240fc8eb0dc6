"""A graph and its schedules to machine code: one pure function, which any process can run."""

from __future__ import annotations

from hotloop.backends.base import Artifact, Settings
from hotloop.backends.cpu import llvm
from hotloop.backends.cpu.blocking import default_tile
from hotloop.backends.cpu.draws.code import imported
from hotloop.backends.cpu.host import print_program
from hotloop.backends.cpu.target import Target, host_target
from hotloop.backends.cpu.writer import Module
from hotloop.ir.graph import Block, Graph
from hotloop.ir.ops import DRAWS
from hotloop.lowering import thresholds
from hotloop.lowering.arrange import keep_axes
from hotloop.lowering.pipeline import lower
from hotloop.lowering.schedule import default_schedule, nests, products


def print_module(lowered: Graph, target: Target, settings: Settings) -> Module:
    """Puts the graph's loops in the order that their schedules ask for."""
    module = Module(target, fastmath=settings.fastmath, threads=settings.threads)
    schedules = {
        node: settings.schedules.get(k) or default_schedule(node, target.vector_bytes)
        for k, node in enumerate(nests(lowered))
    }
    for node, schedule in schedules.items():
        keep_axes(node, schedule.order or range(len(node.operands)))
    for k, node in products(lowered).items():
        schedules[node] = settings.schedules.get(k) or default_tile(node, target.vector_bytes)
    print_program(module, lowered, schedules)
    return module


def has_scalar_loop(block: Block, in_loop: bool = False) -> bool:
    """Whether the user wrote a loop over elements, which is for LLVM to vectorise."""
    in_loop = in_loop and not any(node.op in DRAWS for node in block.nodes)
    return any(
        (in_loop and node.op in ("load", "store"))
        or (
            node.op in ("if", "loop")
            and any(has_scalar_loop(b, in_loop or node.op == "loop") for b in node.blocks)
        )
        for node in block.nodes
    )


def lower_for_llvm(graph: Graph) -> Graph:
    """A program with `np.empty` may read an element that it has not set.

    On the stack that would be `undef`, and LLVM deletes the code that follows a branch on it.
    """
    lowered = lower(graph)
    if any(node.op == "empty" for node in graph.walk()):
        for node in lowered.walk():
            if node.op == "empty":
                node.attrs = {**node.attrs, "cleared": True}
    return lowered


def compile_graph(graph: Graph, settings: Settings) -> Artifact:
    lowered = lower_for_llvm(graph)
    vectorize = settings.level > 1 and has_scalar_loop(lowered.body)
    return compile_lowered(lowered, settings, vectorize=vectorize)


def compile_lowered(lowered: Graph, settings: Settings, *, vectorize: bool) -> Artifact:
    target = host_target()
    module = print_module(lowered, target, settings)
    text, level = module.text(), settings.level
    if len(text) > thresholds.OPTIMIZED_TEXT * (5 if level == 3 else 1):
        level = min(level, 1)  # LLVM's own pipelines take more than linear time.
    code = llvm.compile_object(text, target, level, vectorize=vectorize)
    facts = {"target": repr(target), "loops": sorted(module.loops), "draws": imported(module)}
    return Artifact(code, facts)

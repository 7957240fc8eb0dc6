"""Prints branches and serial loops, for the host program, kernels and tasks alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

from hotloop.backends.cpu import packing
from hotloop.backends.cpu.code import Code
from hotloop.backends.cpu.polling import Budget, must_poll
from hotloop.ir.builder import TRUE
from hotloop.ir.graph import Node, Operand, Value
from hotloop.ir.primitives import PRIMITIVES
from hotloop.lowering import thresholds


class Joins(Protocol):
    """The variables that hold an `if`'s results, or what a loop carries."""

    def set(self, operands: Sequence[Operand]) -> None: ...

    def define(self, values: Sequence[Value]) -> None: ...


def _is_choice(node: Node) -> bool:
    inner = [child for block in node.blocks for child in block.nodes]
    costs = (PRIMITIVES[n.op].cost if n.op in PRIMITIVES else math.inf for n in inner)
    return sum(costs) <= thresholds.CHOICE_COST


def print_if(code: Code, node: Node, joins: Joins) -> None:
    f = code.f
    labels, after = [f.fresh("b"), f.fresh("b")], f.fresh("b")
    # Or LLVM turns a choice between two ready values back into a branch, which data may mislead.
    hint = f", !unpredictable {f.module.note('!{}')}" if _is_choice(node) else ""
    f.do(f"br {code.reg(node.operands[0])}, label %{labels[0]}, label %{labels[1]}{hint}")
    for label, block in zip(labels, node.blocks, strict=True):
        f.label(label)
        if code.block(block):
            joins.set(block.yields)
            code.hand_over(block)
            f.jump(after)
    f.label(after)
    joins.define(node.results)


def print_loop(code: Code, node: Node, joins: Joins, budget: Budget | None) -> None:
    f, (block,), after = code.f, node.blocks, code.f.fresh("b")
    count, counter, polled = code.index(node.expr(0)), f.counter("0"), must_poll(node)
    if budget and not polled:
        budget.charge_trips(node, count)
    joins.set(node.operands[1:] if polled else packing.run_ahead(code, node, counter))
    with f.counting(counter, count) as trip, code.at(block.params[0], trip):
        joins.define(block.params[1:])
        if budget and polled:
            budget.poll(block)
        if code.block(block):
            go_on = code.reg(block.yields[0])
            joins.set(block.yields[1:])
            code.hand_over(block)
            if block.yields[0] != TRUE:
                f.unless(go_on.name, after)
        else:
            f.label(f.fresh("unreached"))
    f.jump(after)
    f.label(after)
    joins.define(node.results)

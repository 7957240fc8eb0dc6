"""What kernels and tasks share: a function of their own, with control flow over scalars.

The function is `void (ptr inputs, i64 start, i64 stop, ptr result)`. It runs the part from start to
stop of the axis that threads share out. All lanes and rows take the same branches.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from hotloop.backends.cpu.code import Buffer, Code
from hotloop.backends.cpu.control import print_if, print_loop
from hotloop.backends.cpu.polling import Budget, polls_within
from hotloop.backends.cpu.writer import Function, Reg, Variable
from hotloop.ir.graph import Node, Operand, Value, dtype_of
from hotloop.ir.rewrite import free_values
from hotloop.lowering import thresholds

PARAMETERS = "ptr noalias %inputs, i64 %start, i64 %stop, ptr %result"


class Outlined(Code):
    """Prints a node of `caller`, from which it takes whatever the node reads."""

    def __init__(
        self, caller: Code, node: Node, name: str, traits: str, loop_note: str = ""
    ) -> None:
        header = f"define internal void @{name}({PARAMETERS}) nounwind {traits}"
        super().__init__(Function(caller.f.module, name, header, loop_note))
        self.passed: list[str] = []  # the caller's typed values
        for number in sorted(free_values(node)):
            if number in caller.buffers:
                self.buffers[number] = self.take_buffer(caller.buffers[number])
            else:
                given = caller.regs[number]
                parts = tuple(self.take(given.type, part) for part in given.parts)
                self.regs[number] = Reg(parts, given.dtype)
        self.state = self.take("ptr", caller.state) if polls_within(node) else ""
        self.budget = Budget(self.f, thresholds.POLL_WORK, self._look) if self.state else None

    def take(self, type_: str, value: str) -> str:
        self.passed.append(f"{type_} {value}")
        at = self.f.item("i64", "%inputs", len(self.passed) - 1)
        return self.f.let(f"load {type_}, ptr {at}")

    def take_buffer(self, buffer: Buffer) -> Buffer:
        return Buffer(self.take("ptr", buffer.data), note=buffer.note)

    def finish(self) -> str:
        """Add the function to the module, and give its name."""
        self.f.jump("done")
        self.f.label("done")
        self.f.do("ret void")
        return self.f.finish()

    def _look(self) -> str:
        cancelled = self.f.call("i1", "hotloop_cancelled", f"ptr {self.state}")
        return self.f.let(f"xor i1 {cancelled}, true")

    def node(self, node: Node) -> None:
        match node.op:
            case "if":
                print_if(self, node, _Joins(self, node))
            case "loop":
                print_loop(self, node, _Joins(self, node), self.budget)
            case _:
                super().node(node)


class _Joins:
    """A variable for each row and result."""

    def __init__(self, code: Code, node: Node) -> None:
        self._code, types = code, [dtype_of(result) for result in node.results]
        self._variables = [Variable(code.f, t, code.lanes) for _ in code.rows for t in types]

    def set(self, operands: Sequence[Operand]) -> None:
        regs = [self._code.reg(operand) for _ in self._code.each_row() for operand in operands]
        for variable, reg in zip(self._variables, regs, strict=True):
            variable.set(reg)

    def define(self, values: Sequence[Value]) -> None:
        places = itertools.product(self._code.rows, values)
        for (regs, value), variable in zip(places, self._variables, strict=True):
            regs[value.id] = variable.get()

"""Prints a `recursion` as a function of its own.

It gets the levels that are left in place of a start. Its arguments, and then its results, are in
the caller's memory, after a word that says how the call has ended.
"""

from __future__ import annotations

from collections.abc import Sequence

from hotloop.backends.cpu import memory
from hotloop.backends.cpu.code import Code
from hotloop.backends.cpu.outlined import Outlined
from hotloop.backends.cpu.writer import Reg
from hotloop.ir.dtypes import BOOL
from hotloop.ir.graph import Node, Operand, Value, dtype_of

_INTERRUPTED, _FAILED, _RETURNED = range(3)
_POLL_CALLS = 1 << 20


def print_recursion(caller: Code, node: Node) -> None:
    f, (ok, *results) = caller.f, node.results
    function = _Recursive(caller, node)
    name, inputs = function.finish(), f.pack(function.passed)
    status = _call(caller, name, inputs, caller.index(node.expr(0)), node.operands[1:], results)
    f.unless(f.let(f"icmp ne i64 {status}, {_INTERRUPTED}"), "done")
    caller.regs[ok.id] = Reg((f.let(f"icmp eq i64 {status}, {_RETURNED}"),), BOOL)


def _place(code: Code, frame: str, k: int) -> memory.Place:
    return memory.Place((code.f.item("[16 x i8]", frame, k + 1),))


def _call(
    code: Code,
    name: str,
    inputs: str,
    levels: str,
    args: Sequence[Operand],
    results: Sequence[Value],
) -> str:
    f = code.f
    frame = f.slot(f"[{max(len(args), len(results)) + 1} x [16 x i8]]", 16)
    f.do(f"store i64 {_INTERRUPTED}, ptr {frame}")
    for k, operand in enumerate(args):
        memory.store(f, code.reg(operand), _place(code, frame, k))
    f.do(f"call void @{name}(ptr {inputs}, i64 {levels}, i64 0, ptr {frame})")
    for k, result in enumerate(results):
        code.regs[result.id] = memory.load(f, dtype_of(result), _place(code, frame, k))
    return f.let(f"load i64, ptr {frame}")


class _Recursive(Outlined):
    in_kernel = False

    def __init__(self, caller: Code, node: Node) -> None:
        self._name = f"recursion{node.results[0].id}"
        super().__init__(caller, node, self._name, "")
        f, (block,) = self.f, node.blocks
        self.state = self.state or self.take("ptr", caller.state)
        self._poll(self.take("ptr", caller.f.counter(str(_POLL_CALLS))))
        f.unless(f.let("icmp sgt i64 %start, 0"), "failed")
        for k, param in enumerate(block.params):
            self.regs[param.id] = memory.load(f, dtype_of(param), _place(self, "%result", k))
        if self.block(block):
            for k, operand in enumerate(block.yields):
                memory.store(f, self.reg(operand), _place(self, "%result", k))
            self._end(str(_RETURNED))
        f.label("failed")
        f.do(f"store i64 {_FAILED}, ptr %result")

    def _end(self, status: str) -> None:
        self.f.do(f"store i64 {status}, ptr %result")
        self.f.jump("done")

    def _look(self) -> str:
        return self.f.call("i1", "hotloop_poll", f"ptr {self.state}")

    def _poll(self, counter: str) -> None:
        f = self.f
        left = f.let(f"sub i64 {f.let(f'load i64, ptr {counter}')}, 1")
        f.do(f"store i64 {left}, ptr {counter}")
        with f.when(f.let(f"icmp eq i64 {left}, 0")):
            f.do(f"store i64 {_POLL_CALLS}, ptr {counter}")
            f.unless(self._look(), "done")

    def node(self, node: Node) -> None:
        f = self.f
        match node.op:
            case "check":
                f.unless(self.reg(node.operands[0]).name, "failed")
            case "exit":
                f.jump("failed")
            case "recursion":
                print_recursion(self, node)
            case "recurse":
                levels = f.let("sub i64 %start, 1")
                status = _call(self, self._name, "%inputs", levels, node.operands, node.results)
                with f.when(f.let(f"icmp ne i64 {status}, {_RETURNED}")):
                    self._end(status)
                    f.label(f.fresh("unreached"))
            case _:
                super().node(node)

"""Prints a loop whose trips threads share out, as a function of its own.

The nests in the loop run on the thread that reaches them. The arrays that the loop makes lie in a
stretch of scratch memory that each thread has to itself, and which it gets as `result`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from hotloop.backends.cpu import memory
from hotloop.backends.cpu.code import Buffer, Code
from hotloop.backends.cpu.kernels import print_kernel
from hotloop.backends.cpu.outlined import Outlined
from hotloop.backends.cpu.writer import Function
from hotloop.ir.aliases import Aliases
from hotloop.ir.graph import Block, Node, Value, dtype_of, ids_in
from hotloop.lowering import thresholds
from hotloop.lowering.buffers import Storage
from hotloop.lowering.schedule import Schedule, is_brief, total_work, typical_work

_LINE = 64  # bytes to which each array is aligned


class Task(Outlined):
    in_kernel = False

    def __init__(
        self, host: Code, loop: Node, aliases: Aliases, schedules: Mapping[Node, Schedule]
    ) -> None:
        super().__init__(host, loop, host.f.fresh("task"), "noinline")
        self._aliases, self._schedules = aliases, schedules
        self._places: dict[Value, tuple[str, str]] = {}  # an offset, and a note on aliasing
        (block,), f = loop.blocks, self.f
        self._is_short = typical_work(block) < thresholds.TASK_WORK
        self.private_bytes = "0"  # as the host computes it
        needs = dict(_needs(host, block, "true"))
        for arrays in _share_memory(block):
            place = self.take("i64", self.private_bytes), f.module.alias_note(arrays[0].id)
            self._places |= dict.fromkeys(arrays, place)
            self.private_bytes = _after(host.f, self.private_bytes, [needs[a] for a in arrays])
        with f.counting(f.counter("%start"), "%stop") as trip, self.at(block.params[0], trip):
            if self.budget:
                self.budget.poll(block)
            self.run(block.nodes)

    def node(self, node: Node) -> None:
        match node.op:
            case "kernel" | "fold":
                self._nest(node)
            case "empty":
                (array,) = node.results
                if node.attrs["storage"] is Storage.STACK:
                    data = memory.on_stack(self.f, node)
                    note = self.f.module.alias_note(array.id)
                else:
                    offset, note = self._places[array]
                    data = self.f.item("i8", "%result", offset)
                self.buffers[array.id] = Buffer(data, note=note)
            case "free":
                pass
            case _:
                super().node(node)

    def _nest(self, node: Node) -> None:
        f, schedule = self.f, replace(self._schedules[node], grain=0)
        inline = is_brief(node) and self._is_short
        name, passed = print_kernel(self, node, schedule, self._aliases, inline=inline)
        result = f.slot("[16 x i8]", 16) if node.results else "null"
        extent = self.index(node.expr(schedule.split))
        inputs = f.pack(passed, reuse=not inline)
        f.call("void", name, f"ptr {inputs}", "i64 0", f"i64 {extent}", f"ptr {result}")
        if self.budget:
            self.budget.charge(self.index(total_work(node)))
        for value in node.results:
            self.regs[value.id] = memory.load(f, dtype_of(value), memory.Place((result,)))


def _share_memory(block: Block) -> list[list[Value]]:
    """The scratch arrays, in sets of which no two are in use at once."""
    sets: list[list[Value]] = []
    live: dict[Value, int] = {}
    for node in block.walk():
        if node.op == "empty" and node.attrs["storage"] is not Storage.STACK:
            place = next(k for k in itertools.count() if k not in live.values())
            live[node.results[0]] = place
            sets += [[]] if place == len(sets) else []
            sets[place].append(node.results[0])
        elif node.op == "free" and isinstance(array := node.operands[0], Value):
            live.pop(array, None)
    return sets


def _needs(host: Code, block: Block, reached: str) -> Iterator[tuple[Value, str]]:
    """The bytes of each scratch array. One that no trip makes may have any lengths at all."""
    f = host.f
    for node in block.nodes:
        if node.op == "empty" and node.attrs["storage"] is not Storage.STACK:
            (array,) = node.results
            lengths = (
                f.call("i64", "llvm.smax.i64", f"i64 {host.index(length)}", "i64 0")
                for length in array.array.shape
            )
            size = memory.size_in_bytes(f, array.array.dtype, lengths)
            yield array, f.let(f"select i1 {reached}, i64 {size}, i64 0")
        for k, inner in enumerate(node.blocks if node.op in ("if", "loop") else ()):
            yield from _needs(host, inner, f.let(f"and i1 {reached}, {_may_enter(host, node, k)}"))


def _may_enter(host: Code, node: Node, block: int) -> str:
    """Whether a branch or a loop's body can run, as far as the host can tell."""
    if not all(number in host.regs for number in ids_in(node.operands[0])):
        return "true"
    deciding = host.reg(node.operands[0])
    if node.op == "loop":
        return host.f.let(f"icmp sgt {deciding}, 0")
    return host.f.let(f"icmp ne {deciding}, {block}")


def _after(f: Function, offset: str, sizes: list[str]) -> str:
    """Where the longest of some arrays ends. A line more keeps them on different cache sets."""
    longest = "0"
    for size in sizes:
        longest = f.call("i64", "llvm.umax.i64", f"i64 {longest}", f"i64 {size}")
    capped = f.call("i64", "llvm.umin.i64", f"i64 {longest}", f"i64 {1 << 48}")
    rounded = f.let(f"and i64 {f.let(f'add i64 {capped}, {2 * _LINE - 1}')}, {-_LINE}")
    return f.let(f"add i64 {offset}, {rounded}")

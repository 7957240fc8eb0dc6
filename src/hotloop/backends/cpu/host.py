"""Prints the host program: guards, control flow, scalar code, allocation and launches.

The program is `ptr entry(ptr constants, ptr function, ptr arguments, ptr exit)`. It returns what
the exit that it took has boxed, and sets that exit's number. It returns null on a guard miss, with
the number MISS, and null with an exception set if memory runs out or Ctrl-C is pressed.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from hotloop.backends.cpu import memory
from hotloop.backends.cpu.code import Buffer
from hotloop.backends.cpu.control import print_if, print_loop
from hotloop.backends.cpu.draws import code as draws
from hotloop.backends.cpu.entry import ENTRY, MISS
from hotloop.backends.cpu.launches import Launcher
from hotloop.backends.cpu.objects import ObjectCode
from hotloop.backends.cpu.recursion import print_recursion
from hotloop.backends.cpu.writer import Function, Module, Reg, Variable
from hotloop.ir import sizes
from hotloop.ir.aliases import Aliases
from hotloop.ir.dtypes import INT64, DType
from hotloop.ir.graph import OBJECT, ArrayType, Block, Graph, Node, Operand, Undefined, Value, View
from hotloop.ir.objects import READERS
from hotloop.ir.ops import RETURN_ONE
from hotloop.lowering import thresholds
from hotloop.lowering.buffers import Storage, holds_memory, may_be_large
from hotloop.lowering.schedule import Schedule

_TASK_SLOT = thresholds.SCRATCH_SLOTS - 1  # of the scratch memory that threads divide


def print_program(module: Module, graph: Graph, schedules: Mapping[Node, Schedule]) -> None:
    header = (
        f"define ptr @{ENTRY}(ptr %constants, ptr %function, ptr %arguments, ptr %exit) nounwind"
    )
    if _size(graph.body) > thresholds.OPTIMIZED_HOST:  # LLVM would take many seconds over it.
        header += " noinline optnone"
    _Host(Function(module, ENTRY, header), graph, schedules).program(graph)


def _size(block: Block) -> int:
    inner = (b for node in block.nodes if node.op in ("if", "loop") for b in node.blocks)
    return len(block.nodes) + sum(map(_size, inner))


class _Joined:
    """A result of an `if`, or what a loop carries. An array or an object holds a reference."""

    def __init__(self, host: _Host, value: Value) -> None:
        self._host, self._value, f = host, value, host.f
        if isinstance(value.type, DType):
            self._variable = Variable(f, value.type)
        rank = len(value.type.shape) if isinstance(value.type, ArrayType) else 0
        self._data, self._strides = f.slot("ptr"), [f.slot("i64") for _ in range(rank)]

    def fetch(self, operand: Operand) -> Reg | Buffer:
        host = self._host
        if isinstance(self._value.type, DType):
            return host.reg(operand)
        if self._value.type is OBJECT:
            found = Buffer("null", host.pointer(operand))
        else:
            assert isinstance(operand, View | Undefined)
            found = host.window(operand)
        host.runtime("void", "retain", f"ptr {found.owner}")
        return found

    def set(self, fetched: Reg | Buffer) -> None:
        host, f = self._host, self._host.f
        if isinstance(fetched, Reg):
            self._variable.set(fetched)
            return
        host.own(self._value, fetched.owner)
        f.do(f"store ptr {fetched.data}, ptr {self._data}")
        for slot, stride in zip(self._strides, fetched.strides, strict=True):
            f.do(f"store i64 {stride}, ptr {slot}")

    def define(self, value: Value) -> None:
        host, f = self._host, self._host.f
        if isinstance(value.type, DType):
            host.regs[value.id] = self._variable.get()
            return
        host.carriers[value] = self._value
        owner = host.objects[value.id] = f.let(f"load ptr, ptr {host.slot(self._value)}")
        if isinstance(value.type, ArrayType):
            strides = tuple(f.let(f"load i64, ptr {slot}") for slot in self._strides)
            host.define(value, Buffer(f.let(f"load ptr, ptr {self._data}"), owner, strides))


class _Joins:
    def __init__(self, host: _Host, node: Node) -> None:
        self._each = [_Joined(host, result) for result in node.results]

    def set(self, operands: Sequence[Operand]) -> None:
        fetched = [one.fetch(operand) for one, operand in zip(self._each, operands, strict=True)]
        for one, value in zip(self._each, fetched, strict=True):
            one.set(value)

    def define(self, values: Sequence[Value]) -> None:
        for one, value in zip(self._each, values, strict=True):
            one.define(value)


class _Host(ObjectCode):
    def __init__(self, f: Function, graph: Graph, schedules: Mapping[Node, Schedule]) -> None:
        super().__init__(f)
        self._aliases = Aliases(graph)
        self._launcher = Launcher(self, self._aliases, schedules)
        self._classes = self._aliases.classes()
        self._scratch: dict[int, int] = {}  # the slot of each array that is in scratch memory
        self._exits: dict[Hashable, tuple[str, Node]] = {}
        self._homes: dict[int, Value] = {}  # the stack or scratch array that each is part of
        self.carriers: dict[Value, Value] = {}  # the result whose slot holds a loop's parameter
        self._result = f.slot("ptr", initial="null")

    def program(self, graph: Graph) -> None:
        f, (function, *arguments) = self.f, graph.prologue.params
        self.objects[function.id] = "%function"
        for k, argument in enumerate(arguments):
            self.objects[argument.id] = self.field("ptr", "%arguments", 8 * k)
        self.run(graph.prologue.nodes)
        if any(node.attrs.get("storage") is Storage.SCRATCH for node in graph.body.walk()):
            self.runtime("void", "take_scratch")
        draws.prepare(self, graph)
        self.run(graph.body.nodes)
        for label, node in self._exits.values():
            f.label(label)
            self._leave(node)
        f.label("unreadable")
        f.call("void", "PyErr_Clear")
        f.jump("miss")
        f.label("miss")
        f.do(f"store i64 {MISS}, ptr %exit")
        f.jump("done")
        f.label("done")
        self.make_way()
        self.runtime("void", "finish", "ptr %slots", f"i64 {len(self.slots)}")
        f.do(f"ret ptr {f.let(f'load ptr, ptr {self._result}')}")
        f.slot(f"[{len(self.slots) + 1} x ptr]", initial="zeroinitializer", name="%slots")
        f.slot("i64", initial=str(len(self.slots)), name="%slot_count")
        f.slot("[4 x ptr]", initial="zeroinitializer", name="%state")
        f.finish()

    def define(self, value: Value, buffer: Buffer) -> None:
        """Bind an array, and tell LLVM which others its elements may be."""
        note = self.f.module.alias_note(self._classes.get(value.id, value.id))
        self.buffers[value.id] = replace(buffer, note=note)

    def node(self, node: Node) -> None:
        f = self.f
        match node.op:
            case "guard":
                f.unless(self.reg(node.operands[0]).name, "miss")
            case "check" | "exit":
                self._exit(node)
            case "if":
                print_if(self, node, _Joins(self, node))
            case "loop" if node.attrs.get("parallel"):
                self._launcher.share(node, self._scratch_memory)
            case "loop":
                self._launcher.loops += 1
                print_loop(self, node, _Joins(self, node), self._launcher.budget)
                self._launcher.loops -= 1
            case "kernel" | "fold":
                self._launcher.launch(node)
            case "threads":
                self.regs[node.results[0].id] = Reg((self._launcher.threads(),), INT64)
            case "recursion":
                print_recursion(self, node)
            case "product":
                self._launcher.product(node)
            case "gemm":
                self._launcher.multiply(node)
            case "call":
                self.call(node)
            case "draw":
                self.regs[node.results[0].id] = draws.one(self, node)
            case "draw_into":
                count = sizes.product(node.view(0).shape)
                self._launcher.spend(self.index(count * thresholds.DRAW_COST))
                draws.fill(self, node, self.index(count))
            case "empty":
                self.define(node.results[0], self._allocate(node))
            case "free":
                (value,) = node.operands
                assert isinstance(value, Value)
                value = self.carriers.get(value, value)
                if self._scratch.pop(value.id, None) is None and value.id in self.slots:
                    self.runtime("void", "replace", f"ptr {self.slot(value)}", "ptr null")
            case "restride":
                strides = tuple(map(self.index, node.exprs(1)))
                self.define(node.results[0], replace(self.window(node.view(0)), strides=strides))
                if home := self._homes.get(node.view(0).base.id):
                    self._homes[node.results[0].id] = home
            case "dim" | "stride" | "address":
                buffer = self.buffer(node.operands[0])
                numbers = buffer.shape if node.op == "dim" else buffer.strides
                name = (
                    numbers[node.attrs["axis"]]
                    if node.attrs
                    else f.let(f"ptrtoint ptr {buffer.data} to i64")
                )
                self.regs[node.results[0].id] = Reg((name,), INT64)
            case "unbox_array":
                self.read(node)
                self.define(node.results[0], self.buffers[node.results[0].id])
            case _ if node.op in READERS:
                self.read(node)
            case _:
                super().node(node)

    def _allocate(self, node: Node) -> Buffer:
        (value,), storage = node.results, node.attrs["storage"]
        if storage is Storage.STACK:
            self._homes[value.id] = value
            return Buffer(memory.on_stack(self.f, node))
        free = set(range(_TASK_SLOT)).difference(self._scratch.values())
        if storage is Storage.OBJECT or not free:
            return self.new_array(value, recycled=self._launcher.loops > 0)
        self._scratch[value.id], self._homes[value.id] = min(free), value
        size = memory.size_in_bytes(self.f, value.array.dtype, map(self.index, value.array.shape))
        return Buffer(self._scratch_memory(size, min(free)))

    def _scratch_memory(self, size: str, slot: int = _TASK_SLOT) -> str:
        return self.present(self.runtime("ptr", "scratch", f"i64 {slot}", f"i64 {size}"), "done")

    def _exit(self, node: Node) -> None:
        """Jump to the code that boxes the live values, which exits with one snapshot share."""
        f, live = self.f, node.operands[node.op == "check" :]
        number = node.attrs["id"]
        if node.op == "exit":
            f.do(f"store i64 {number}, ptr %exit")
            self._leave(node)
            return
        label, _ = self._exits.setdefault((live, node.attrs["boxes"]), (f.fresh("exit"), node))
        stub, onward = f.fresh("b"), f.fresh("b")
        f.unless(self.reg(node.operands[0]).name, stub)
        f.jump(onward)
        f.label(stub)
        f.do(f"store i64 {number}, ptr %exit")
        f.jump(label)
        f.label(onward)

    def _leave(self, node: Node) -> None:
        live, boxes = node.operands[node.op == "check" :], node.attrs["boxes"]
        bases, buffers = [view.base.id for view in live if isinstance(view, View)], self.buffers
        homes = {number: self._homes[number] for number in bases if number in self._homes}
        self.buffers = buffers | self.moved_out(homes)
        if node.attrs["id"] == RETURN_ONE:
            self.runtime("void", "hold")
            result = self.box(live[0], boxes[0])
        else:
            result = self.box_all(live, boxes)
        self.buffers = buffers
        self.f.do(f"store ptr {result}, ptr {self._result}")
        self.f.jump("done")

    def hand_over(self, block: Block) -> None:
        """Or an array would live on until the next trip had made the one to follow it."""
        yielded = {view.base for view in block.yields if isinstance(view, View)}
        for node in block.nodes if self._launcher.loops else ():
            for value in node.results:
                if value in yielded and holds_memory(node, value) and may_be_large(value):
                    self.runtime("void", "replace", f"ptr {self.slot(value)}", "ptr null")

    def block(self, block: Block) -> bool:
        scratch = dict(self._scratch)
        reached = super().block(block)
        self._scratch = scratch
        return reached

"""The host program's dealings with Python objects: guards, boxing, allocation and references.

Every reference that the program owns sits in a slot of one array, which is cleared on the way out.
The GIL may have been let go since the last such dealing, so the runtime takes it back as needed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from hotloop.backends.cpu import memory
from hotloop.backends.cpu.code import Buffer, Code
from hotloop.backends.cpu.direct import print_direct
from hotloop.backends.cpu.writer import Function, Reg
from hotloop.ir import sizes
from hotloop.ir.direct import is_direct
from hotloop.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, DType
from hotloop.ir.graph import Node, Operand, Ref, Undefined, Value, View, dtype_of
from hotloop.ir.ops import Box

# Offsets in CPython's and NumPy's structures.
_TYPE, _PAYLOAD = 8, object.__basicsize__
_DATA, _DIMENSIONS, _STRIDES = _PAYLOAD, _PAYLOAD + 16, _PAYLOAD + 24
_BOX_MODES = {Box.ARRAY: 0, Box.VIEW: 1, Box.READ_ONLY: 2, Box.READ_ONLY_ARRAY: 3}
_GETTERS = {
    "get_attr": "PyObject_GetAttr",
    "get_item": "PyObject_GetItem",
    "get_global": "hotloop_global",
}


class ObjectCode(Code):
    in_kernel = False

    def __init__(self, f: Function) -> None:
        super().__init__(f)
        self.objects: dict[int, str] = {}
        self.slots: dict[int, int] = {}
        self.locks: str | None = None  # where those of generators are listed, if there are draws

    def slot(self, value: Value) -> str:
        return self.f.item("ptr", "%slots", self.slots.setdefault(value.id, len(self.slots)))

    def runtime(self, result: str, name: str, *args: object) -> str:
        """Call a function of the runtime that may need the GIL."""
        return self.f.call(result, f"hotloop_{name}", "ptr %state", *args)

    def make_way(self) -> None:
        """Take the GIL and give up the generators' locks, because Python code may run next."""
        if self.locks:
            self.runtime("void", "unlock", f"ptr {self.locks}")
        else:
            self.runtime("void", "hold")

    def pointer(self, operand: Operand) -> str:
        if isinstance(operand, Ref):
            return self.f.let(f"load ptr, ptr {self.f.item('ptr', '%constants', operand.index)}")
        return self.objects[operand.id] if isinstance(operand, Value) else "null"

    def field(self, type_: str, base: str, offset: int) -> str:
        return self.f.let(f"load {type_}, ptr {self.f.item('i8', base, offset)}")

    def present(self, pointer: str, otherwise: str) -> str:
        self.f.unless(self.f.let(f"icmp ne ptr {pointer}, null"), otherwise)
        return pointer

    def own(self, value: Value, pointer: str) -> None:
        """Give a new reference to a value's slot."""
        self.runtime("void", "replace", f"ptr {self.slot(value)}", f"ptr {pointer}")
        self.objects[value.id] = pointer

    def read(self, node: Node) -> None:
        """An operation on an input, or on what a call has returned."""
        f, pointers = self.f, [self.pointer(operand) for operand in node.operands]
        (result,), first, typed = node.results, pointers[0], [f"ptr {p}" for p in pointers]
        match node.op:
            case "get_attr" | "get_item" | "get_global" | "get_cell":
                typed += [f"i64 {node.attrs['index']}"] if node.op == "get_cell" else []
                found = f.call("ptr", _GETTERS.get(node.op, "hotloop_cell"), *typed)
                f.do(f"store ptr {self.present(found, 'unreadable')}, ptr {self.slot(result)}")
                self.objects[result.id] = found
            case "is" | "type_is":
                subject = self.field("ptr", first, _TYPE) if node.op == "type_is" else first
                self.regs[result.id] = Reg((f.let(f"icmp eq ptr {subject}, {pointers[1]}"),), BOOL)
            case "equals":
                self.regs[result.id] = Reg((f.call("i1", "hotloop_equals", *typed),), BOOL)
            case "length":
                self.regs[result.id] = Reg((f.call("i64", "PyObject_Size", *typed),), INT64)
            case "unbox":
                self.regs[result.id] = self._unbox(first, dtype_of(result), node.attrs["box"])
            case "unbox_array":
                self.buffers[result.id] = self._unbox_array(first, node)

    def _unbox(self, source: str, dtype: DType, box: Box) -> Reg:
        f = self.f
        if box is Box.NUMPY or dtype.is_inexact:
            return memory.load(f, dtype, memory.Place((f.item("i8", source, _PAYLOAD),)))
        overflow = f.slot("i32")
        number = self.runtime("i64", "integer", f"ptr {source}", f"ptr {overflow}")
        f.unless(f.let(f"icmp eq i32 {f.let(f'load i32, ptr {overflow}')}, 0"), "miss")
        return Reg((f.let(f"icmp ne i64 {number}, 0") if dtype is BOOL else number,), dtype)

    def _unbox_array(self, source: str, node: Node) -> Buffer:
        f, dtype, attrs = self.f, dtype_of(node.results[0]), node.attrs
        wanted = f"i32 {dtype.numpy.num}", f"i32 {attrs['rank']}", f"i1 {int(attrs['writeable'])}"
        f.unless(f.call("i1", "hotloop_accepts", f"ptr {source}", *wanted), "miss")
        lengths, steps = (self.field("ptr", source, offset) for offset in (_DIMENSIONS, _STRIDES))
        shape = tuple(self.field("i64", lengths, 8 * k) for k in attrs["axes"])
        shift = dtype.itemsize.bit_length() - 1
        strides = tuple(
            f.let(f"ashr i64 {self.field('i64', steps, 8 * k)}, {shift}") for k in attrs["axes"]
        )
        return Buffer(self.field("ptr", source, _DATA), source, strides, shape)

    def new_array(self, value: Value, *, recycled: bool = False) -> Buffer:
        type_, lengths = value.array, list(map(self.index, value.array.shape))
        shape = self.f.pack([f"i64 {length}" for length in lengths])
        described = [f"i32 {type_.dtype.numpy.num}", f"i32 {len(type_.shape)}", f"ptr {shape}"]
        if recycled:
            spares = [self.slot(self.unnamed(value)) for _ in range(2)]
            size = memory.size_in_bytes(self.f, type_.dtype, lengths)
            described += [f"ptr {spares[0]}", f"i64 {size}"]
        maker = "recycled_array" if recycled else "new_array"
        made = self.present(
            self.runtime("ptr", maker, f"ptr {self.slot(value)}", *described), "done"
        )
        return Buffer(self.field("ptr", made, _DATA), made)

    def unnamed(self, like: Value) -> Value:
        """A value for the next slot, which no `free` clears."""
        return Value(-1 - len(self.slots), like.type)

    def moved_out(self, homes: Mapping[int, Value]) -> dict[int, Buffer]:
        """Copy stack and scratch arrays to NumPy's memory. `homes` has the one behind each view."""
        f, moved = self.f, {}
        copies = {
            home: self.new_array(self.unnamed(home)) for home in dict.fromkeys(homes.values())
        }
        for home, copy in copies.items():
            size = memory.size_in_bytes(f, home.array.dtype, map(self.index, home.array.shape))
            ends = f"ptr {copy.data}", f"ptr {self.buffer(home).data}"
            f.call("void", "llvm.memcpy.p0.p0.i64", *ends, f"i64 {size}", "i1 false")
        for number, home in homes.items():
            here, start = (
                f.let(f"ptrtoint ptr {self.buffers[n].data} to i64") for n in (number, home.id)
            )
            data = f.item("i8", copies[home].data, f.let(f"sub i64 {here}, {start}"))
            moved[number] = Buffer(data, copies[home].owner)
        return moved

    def window(self, view: View | Undefined) -> Buffer:
        """Where a flat view starts, and its strides."""
        if isinstance(view, Undefined):
            return Buffer("null", "null", ("0",) * len(getattr(view.type, "shape", ())))
        (offset,), rank, base = view.index, len(view.shape), self.buffer(view)
        start = self.index(sizes.at_axes(offset, [sizes.ZERO] * rank))
        strides = tuple(self.index(offset.slope(sizes.axis_symbol(k))) for k in range(rank))
        return Buffer(memory.address(self.f, view.dtype, base.data, start), base.owner, strides)

    def box(self, operand: Operand, box: Box) -> str:
        """A new reference, or null with an exception set. The GIL is held."""
        f = self.f
        if box is Box.OBJECT:
            return f.call("ptr", "hotloop_reference", f"ptr {self.pointer(operand)}")
        dtype = dtype_of(operand)
        if isinstance(operand, View):
            window = self.window(operand)
            shape = f.pack([f"i64 {self.index(size)}" for size in operand.shape])
            strides = f.pack(
                [f"i64 {f.let(f'mul i64 {s}, {dtype.itemsize}')}" for s in window.strides]
            )
            described = (
                f"i32 {dtype.numpy.num}",
                f"i32 {len(operand.shape)}",
                f"ptr {shape}",
                f"ptr {strides}",
            )
            where = f"ptr {window.owner}", f"ptr {window.data}"
            return f.call("ptr", "hotloop_box_array", *where, *described, f"i32 {_BOX_MODES[box]}")
        reg = self.reg(operand)
        if box is Box.NUMPY:
            cell = f.slot("[2 x i64]")
            memory.store(f, reg, memory.Place((cell,)))
            return f.call("ptr", "hotloop_box_scalar", f"ptr {cell}", f"i32 {dtype.numpy.num}")
        if dtype is BOOL:
            return f.call("ptr", "PyBool_FromLong", f"i64 {f.let(f'zext {reg} to i64')}")
        maker = {
            INT64: "PyLong_FromLongLong",
            FLOAT64: "PyFloat_FromDouble",
            COMPLEX128: "PyComplex_FromDoubles",
        }
        return f.call("ptr", maker[dtype], *(f"{reg.type} {part}" for part in reg.parts))

    def box_all(self, operands: Sequence[Operand], boxes: Sequence[Box]) -> str:
        """A new tuple, or null with an exception set."""
        self.make_way()
        items = self.f.pack(
            [f"ptr {self.box(*pair)}" for pair in zip(operands, boxes, strict=True)]
        )
        return self.f.call("ptr", "hotloop_tuple", f"ptr {items}", f"i64 {len(operands)}")

    def call(self, node: Node) -> None:
        if is_direct(node):
            print_direct(self, node)
            return
        f, (ok, surprise, *parts) = self.f, node.results
        arguments = self.present(self.box_all(node.operands[1:], node.attrs["boxes"]), "done")
        result = f.call(
            "ptr",
            "PyObject_CallObject",
            f"ptr {self.pointer(node.operands[0])}",
            f"ptr {arguments}",
        )
        f.call("void", "Py_DecRef", f"ptr {arguments}")
        self.own(surprise, self.present(result, "done"))
        f.module.symbols["PyTuple_Type"] = "@PyTuple_Type = external global i8"
        is_tuple = f.let(f"icmp eq ptr {self.field('ptr', result, _TYPE)}, @PyTuple_Type")
        self.regs[ok.id] = Reg((is_tuple,), BOOL)
        for k, part in enumerate(parts):
            self.own(
                part, f.call("ptr", "hotloop_part", f"ptr {result}", f"i1 {is_tuple}", f"i64 {k}")
            )

"""Writes LLVM IR as text. Variables are stack slots, which LLVM turns into registers."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hotloop.backends.cpu.target import Target
from hotloop.ir.dtypes import BOOL, DType


@dataclass(frozen=True, slots=True)
class Reg:
    """A scalar or a vector of them. A complex one has two parts."""

    parts: tuple[str, ...]
    dtype: DType
    lanes: int = 1

    @property
    def name(self) -> str:
        return self.parts[0]

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def element_type(dtype: DType, *, in_memory: bool = False) -> str:
    if dtype.is_inexact:
        return "float" if dtype.real.itemsize == 4 else "double"
    return "i1" if dtype is BOOL and not in_memory else f"i{dtype.itemsize * 8}"


def llvm_type(dtype: DType, lanes: int = 1, *, in_memory: bool = False) -> str:
    element = element_type(dtype, in_memory=in_memory)
    return element if lanes == 1 else f"<{lanes} x {element}>"


def suffix(dtype: DType, lanes: int) -> str:
    """The type as the name of an intrinsic spells it."""
    element = f"f{dtype.real.itemsize * 8}" if dtype.is_inexact else element_type(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def literal(value: Any, dtype: DType, lanes: int = 1) -> Reg:
    if dtype.is_inexact:
        numbers = (value.real, value.imag) if dtype.kind == "c" else (value,)
        texts = [f"0x{struct.pack('>d', number).hex()}" for number in numbers]
    elif dtype is BOOL:
        texts = ["true" if value else "false"]
    else:
        half = 1 << (dtype.itemsize * 8 - 1)
        texts = [str((value + half) % (2 * half) - half)]
    if lanes > 1:
        texts = [f"splat ({element_type(dtype)} {text})" for text in texts]
    return Reg(tuple(texts), dtype, lanes)


def indices(numbers: Sequence[int], type_: str = "i32") -> str:
    return f"<{len(numbers)} x {type_}> <{', '.join(f'{type_} {n}' for n in numbers)}>"


class Module:
    def __init__(self, target: Target, *, fastmath: bool, threads: bool = True) -> None:
        self.target, self.fastmath, self.threads = target, fastmath, threads
        self.symbols: dict[str, str] = {}
        self.metadata: dict[str, int] = {}
        self.functions: dict[str, str] = {}  # the name of each, by its text
        self.loops: set[str] = set()  # NumPy's inner loops that the code calls, as "name.types"

    def text(self) -> str:
        notes = (f"!{number} = {text}" for text, number in self.metadata.items())
        return "\n".join([*self.symbols.values(), *notes])

    def note(self, text: str) -> str:
        return f"!{self.metadata.setdefault(text, len(self.metadata))}"

    def alias_note(self, group: int) -> str:
        """For loads and stores: they meet only others with the same number."""
        root = self.note('!{!"hotloop"}')
        kind = self.note(f'!{{!"{group}", {root}, i64 0}}')
        return f", !tbaa {self.note(f'!{{{kind}, {kind}, i64 0}}')}"

    @functools.cached_property
    def finished_loop(self) -> str:
        """A note that asks LLVM neither to vectorise nor to unroll a loop."""
        hints = ('!{!"llvm.loop.isvectorized", i32 1}', '!{!"llvm.loop.unroll.disable"}')
        notes = ", ".join(map(self.note, hints))
        return self.note(f"distinct !{{!{len(self.metadata)}, {notes}}}")


class Function:
    def __init__(self, module: Module, name: str, header: str, loop_note: str = "") -> None:
        self.module, self._name, self._header = module, name, header
        self._loop_note = loop_note
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._count = self._reused = 0

    def finish(self) -> str:
        """Add the function to the module, unless an equal one is there. Returns its name."""
        self.slot(f"[{self._reused} x i64]", name="%packed")
        text = "\n".join([f"{self._header} {{", *self._slots, *self._lines, "}"])
        name = self.module.functions.setdefault(text.replace(self._name, "", 1), self._name)
        self.module.symbols.setdefault(name, text)
        return name

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = self.fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return name

    def call(self, result: str, symbol: str, *args: object, declared: str = "") -> str:
        """Call an external function. Each argument is its type and its value."""
        texts = [str(arg) for arg in args]
        if symbol not in self.module.symbols:
            types = (t[: t.index(">") + 1] if t[0] == "<" else t.partition(" ")[0] for t in texts)
            self.module.symbols[symbol] = (
                f"declare {result} @{symbol}({', '.join(types)}) {declared}"
            )
        instruction = f"call {result} @{symbol}({', '.join(texts)})"
        if result == "void":
            self.do(instruction)
            return ""
        return self.let(instruction)

    def slot(self, type_: str, align: int = 0, initial: str = "", name: str = "") -> str:
        name = name or self.fresh("%s")
        self._slots.append(f"{name} = alloca {type_}" + (f", align {align}" if align else ""))
        if initial:
            self._slots.append(f"store {type_} {initial}, ptr {name}")
        return name

    def cleared(self, size: int, align: int) -> str:
        """A slot of so many bytes, which are zero when the function starts."""
        name, memset = self.slot(f"[{size} x i8]", align), "llvm.memset.p0.i64"
        self.module.symbols[memset] = f"declare void @{memset}(ptr, i8, i64, i1)"
        self._slots.append(f"call void @{memset}(ptr {name}, i8 0, i64 {size}, i1 false)")
        return name

    def item(self, type_: str, base: str, index: object) -> str:
        """The address of an array's item."""
        return self.let(f"getelementptr {type_}, ptr {base}, i64 {index}")

    def pack(self, typed: Sequence[str], *, reuse: bool = False) -> str:
        """An array on the stack, with eight bytes for each of these values.

        With `reuse`, it holds them only until the next such array is filled.
        """
        self._reused = max(self._reused, len(typed) * reuse)
        array = "%packed" if reuse else self.slot(f"[{max(len(typed), 1)} x i64]")
        for k, value in enumerate(typed):
            self.do(f"store {value}, ptr {self.item('i64', array, k)}")
        return array

    def label(self, name: str) -> None:
        self._lines.append(f"{name}:")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def unless(self, condition: str, label: str) -> None:
        """Jump to a label if a condition fails, which is rare."""
        onward = self.fresh("b")
        weights = self.module.note('!{!"branch_weights", i32 2000, i32 1}')
        self.do(f"br i1 {condition}, label %{onward}, label %{label}, !prof {weights}")
        self.label(onward)

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        inside, after = self.fresh("b"), self.fresh("b")
        self.do(f"br i1 {condition}, label %{inside}, label %{after}")
        self.label(inside)
        yield
        self.jump(after)
        self.label(after)

    @contextmanager
    def unless_all(self, conditions: Reg) -> Iterator[None]:
        """Run some code if a condition fails in any lane, which is rare."""
        rare, after, type_ = self.fresh("b"), self.fresh("b"), f"i{conditions.lanes}"
        bits = self.let(f"bitcast {conditions} to {type_}")
        self.unless(self.let(f"icmp eq {type_} {bits}, -1"), rare)
        self.jump(after)
        self.label(rare)
        yield
        self.jump(after)
        self.label(after)

    @contextmanager
    def counting(
        self, counter: str, stop: str, step: int = 1, *, whole: bool = True
    ) -> Iterator[str]:
        """Advance the variable `counter` to `stop`; if `whole`, only by steps that fit."""
        limit = self.let(f"sub nsw i64 {stop}, {step - 1}") if whole and step > 1 else stop
        head = self.fresh("b")
        self.jump(head)
        self.label(head)
        position = self.let(f"load i64, ptr {counter}")
        with self.when(self.let(f"icmp slt i64 {position}, {limit}")):
            yield position
            self.do(f"store i64 {self.let(f'add nsw i64 {position}, {step}')}, ptr {counter}")
            self.do(f"br label %{head}{self._loop_note}")
            self.label(self.fresh("unreached"))

    def counter(self, start: str) -> str:
        slot = self.slot("i64")
        self.do(f"store i64 {start}, ptr {slot}")
        return slot

    def least(self, a: object, b: object) -> str:
        return self.call("i64", "llvm.smin.i64", f"i64 {a}", f"i64 {b}")

    def splat(self, reg: Reg, lanes: int) -> Reg:
        if reg.lanes == lanes:
            return reg
        vector, parts = llvm_type(reg.dtype, lanes), []
        for part in reg.parts:
            if not part.startswith("%"):
                parts.append(f"splat ({reg.type} {part})")
                continue
            first = self.let(f"insertelement {vector} poison, {reg.type} {part}, i64 0")
            zeros = f"<{lanes} x i32> zeroinitializer"
            parts.append(self.let(f"shufflevector {vector} {first}, {vector} poison, {zeros}"))
        return Reg(tuple(parts), reg.dtype, lanes)

    def shuffle(self, type_: str, vector: str, lanes: Sequence[int], other: str = "poison") -> str:
        if len(lanes) == 1:
            return self.let(f"extractelement {type_} {vector}, i64 {lanes[0]}")
        return self.let(f"shufflevector {type_} {vector}, {type_} {other}, {indices(lanes)}")

    def lanes_of(self, reg: Reg, lanes: Sequence[int]) -> Reg:
        return Reg(
            tuple(self.shuffle(reg.type, part, lanes) for part in reg.parts), reg.dtype, len(lanes)
        )


class Variable:
    """A `Reg` that can be set again."""

    def __init__(self, function: Function, dtype: DType, lanes: int = 1) -> None:
        self._function, self._dtype, self._lanes = function, dtype, lanes
        self._type = llvm_type(dtype, lanes)
        self._slots = [function.slot(self._type) for _ in range(1 + (dtype.kind == "c"))]

    def get(self) -> Reg:
        loads = (self._function.let(f"load {self._type}, ptr {slot}") for slot in self._slots)
        return Reg(tuple(loads), self._dtype, self._lanes)

    def set(self, reg: Reg) -> Variable:
        for slot, part in zip(
            self._slots, self._function.splat(reg, self._lanes).parts, strict=True
        ):
            self._function.do(f"store {self._type} {part}, ptr {slot}")
        return self

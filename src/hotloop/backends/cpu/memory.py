"""Loads and stores of scalars and vectors. In memory a bool is a byte, and a complex a pair."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from hotloop.backends.cpu.writer import (
    Function,
    Reg,
    element_type,
    indices,
    literal,
    llvm_type,
    suffix,
)
from hotloop.ir import sizes
from hotloop.ir.dtypes import BOOL, DType
from hotloop.ir.graph import Node


@dataclass(frozen=True)
class Mask:
    """The first lanes of a vector, which alone may touch memory. There is at least one."""

    count: str
    lanes: Reg


@dataclass(frozen=True)
class Place:
    """Where the lanes of a value are: at one address each, or side by side from a single one."""

    addresses: tuple[str, ...]
    lanes: int = 1
    backwards: bool = False  # side by side, with the last lane first
    note: str = ""  # says what the access may alias
    mask: Mask | None = None
    streams: int = 0  # of a store that bypasses the cache: the alignment that it is sure to have
    step: int = 1  # of a load from a single address: elements from one lane to the next


def first_lanes(f: Function, left: str, lanes: int) -> Mask:
    count = f.least(left, lanes)
    narrow = Reg((f.let(f"trunc i64 {count} to i32"),), DType.INT32)
    test = f.let(f"icmp slt {indices(range(lanes))}, {f.splat(narrow, lanes).name}")
    return Mask(count, Reg((test,), BOOL, lanes))


def address(f: Function, dtype: DType, base: str, offset: object) -> str:
    return f.let(f"getelementptr [{dtype.itemsize} x i8], ptr {base}, i64 {offset}")


def on_stack(f: Function, empty: Node) -> str:
    type_ = empty.results[0].array
    size = (sizes.product(type_.shape).constant or 0) * type_.dtype.itemsize
    return f.cleared(size, 16) if empty.attrs.get("cleared") else f.slot(f"[{size} x i8]", 16)


def size_in_bytes(f: Function, dtype: DType, lengths: Iterable[str]) -> str:
    """Saturates, so that a size past 64 bits is out of memory."""
    size = str(dtype.itemsize)
    for length in lengths:
        size = f.call("i64", "llvm.umul.fix.sat.i64", f"i64 {size}", f"i64 {length}", "i32 0")
    return size


def _run_type(dtype: DType, lanes: int) -> str:
    return llvm_type(dtype, lanes * (2 if dtype.kind == "c" else 1), in_memory=True)


def _masked(f: Function, verb: str, dtype: DType, place: Place, value: str) -> str:
    """Load or store lanes that lie side by side."""
    assert place.mask is not None
    count, run = 2 if dtype.kind == "c" else 1, _run_type(dtype, place.lanes)
    order = range(place.lanes)[:: -1 if place.backwards else 1]
    spread = [lane for lane in order for _ in range(count)]
    mask = place.mask.lanes
    if count > 1 or place.backwards:
        mask = f.lanes_of(mask, spread)
    element = suffix(DType.UINT8 if dtype is BOOL else dtype, len(spread))
    name, at = f"llvm.masked.{verb}.{element}.p0", f"ptr {place.addresses[0]}"
    alignment, typed = f"i32 {dtype.real.itemsize}", f"{run} {value}"
    if verb == "load":
        return f.call(run, name, at, alignment, mask, typed)
    return f.call("void", name, typed, at, alignment, mask)


def _each_lane(f: Function, place: Place, otherwise: Callable[[], str]) -> list[str]:
    """The address of each lane, with another for those that are masked off."""
    first, *rest = place.addresses
    if place.mask and rest:
        spare, count = otherwise(), place.mask.count
        tests = (f.let(f"icmp sgt i64 {count}, {lane}") for lane in range(1, place.lanes))
        rest = [f.let(f"select i1 {on}, ptr {at}, ptr {spare}") for on, at in zip(tests, rest)]
    return [first, *rest]


def load(f: Function, dtype: DType, place: Place) -> Reg:
    lanes, element = place.lanes, element_type(dtype, in_memory=True)
    vector, count = llvm_type(dtype, lanes, in_memory=True), 2 if dtype.kind == "c" else 1
    tail = f"align {dtype.real.itemsize}{place.note}"
    if len(place.addresses) < lanes:
        run = _run_type(dtype, (lanes - 1) * place.step + 1)
        parts = [
            _masked(f, "load", dtype, place, "zeroinitializer")
            if place.mask
            else f.let(f"load {run}, ptr {place.addresses[0]}, {tail}")
        ]
        order = range(0, lanes * place.step, place.step)[:: -1 if place.backwards else 1]
        if count > 1 or place.backwards or place.step > 1:
            parts = [
                f.shuffle(run, parts[0], [count * lane + k for lane in order]) for k in range(count)
            ]
    else:
        parts = ["poison"] * count
        for lane, start in enumerate(_each_lane(f, place, lambda: place.addresses[0])):
            for k in range(count):
                item = f.let(
                    f"load {element}, ptr {f.item(element, start, k) if k else start}, {tail}"
                )
                parts[k] = (
                    item
                    if lanes == 1
                    else f.let(f"insertelement {vector} {parts[k]}, {element} {item}, i64 {lane}")
                )
    if dtype is BOOL:
        parts = [f.let(f"icmp ne {vector} {parts[0]}, {literal(0, DType.UINT8, lanes).name}")]
    return Reg(tuple(parts), dtype, lanes)


def store(f: Function, value: Reg, place: Place) -> None:
    dtype, lanes = value.dtype, place.lanes
    value = f.splat(value, lanes)
    element, vector = element_type(dtype, in_memory=True), llvm_type(dtype, lanes, in_memory=True)
    parts = (f.let(f"zext {value} to {vector}"),) if dtype is BOOL else value.parts
    tail = f"align {dtype.real.itemsize}{place.note}"
    if len(place.addresses) < lanes:
        run, order = parts[0], range(lanes)[:: -1 if place.backwards else 1]
        if len(parts) > 1 or place.backwards:
            mixed = [k * lanes + lane for lane in order for k in range(len(parts))]
            run = f.shuffle(vector, parts[0], mixed, parts[-1])
        if place.mask:
            _masked(f, "store", dtype, place, run)
        else:
            if place.streams:
                tail = f"align {place.streams}, !nontemporal {f.module.note('!{i32 1}')}"
            f.do(f"store {_run_type(dtype, lanes)} {run}, ptr {place.addresses[0]}, {tail}")
        return
    for lane, start in enumerate(_each_lane(f, place, lambda: f.slot("[16 x i8]", 16))):
        for k, part in enumerate(parts):
            item = part if lanes == 1 else f.shuffle(vector, part, [lane])
            f.do(f"store {element} {item}, ptr {f.item(element, start, k) if k else start}, {tail}")

"""Opaque calls under a derivative: which function each one calls, and its rule."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hotloop.frontend import callees, calls
from hotloop.frontend.errors import UnsupportedError
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import Array, Scalar, Static, Symbolic, literal
from hotloop.ir import sizes
from hotloop.ir.graph import ArrayType, Node, Operand, Ref, Value, View, use
from hotloop.ir.ops import Box
from hotloop.transforms.callables import refuse
from hotloop.transforms.library_rules import RULES, Rule

Mapper = Callable[[Operand], Operand]


@dataclass(frozen=True)
class _Slot:
    """Stands for an operand of the call among its arguments."""

    operand: Operand
    box: Box


@dataclass
class Call:
    node: Node
    unboxed: list[Node]  # the nodes that turn its results into scalars and arrays
    name: str = "this call"
    rule: Rule | None = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    writes: bool = True
    effect: bool = True  # it cannot be repeated
    draws: bool = False

    @property
    def results(self) -> list[Value]:
        return [node.results[0] for node in self.unboxed]

    @property
    def result(self) -> Value:
        """The one that has a derivative."""
        return self.results[-1]

    @property
    def answer(self) -> Operand:
        if not isinstance(self.result.type, ArrayType):
            return use(self.result)
        return unboxed_view(self.unboxed[-1])

    def differentiable(self) -> Iterator[tuple[int, Operand]]:
        for k, arg in enumerate(self.args[: len(self.rule.forward) if self.rule else 0]):
            if isinstance(arg, _Slot):
                yield k, arg.operand


def unboxed_view(node: Node) -> View:
    """What an `unbox_array` gives, with the axes that Python would see."""
    (base,), axes = node.results, node.attrs["axes"]
    shape = base.array.shape
    full = (shape[axes.index(k)] if k in axes else sizes.ONE for k in range(node.attrs["rank"]))
    return View(base, tuple(full), tuple(map(sizes.axis, axes)))


def decode(t: Tracer, node: Node, unboxed: list[Node]) -> Call:
    """Find the function and its arguments by running the call's unpacking on stand-ins."""
    call = Call(node, unboxed, writes=node.attrs["writes"])
    thunk, *operands = node.operands
    assert isinstance(thunk, Ref)
    if (known := t.inputs.constants[thunk.index].callee).module.endswith("random"):
        call.name, call.draws = f"the draw {known.name}", True
    leaves = [np.zeros(1) for _ in operands]
    slots = dict(zip(map(id, leaves), map(_Slot, operands, node.attrs["boxes"]), strict=True))
    try:
        function, args, kwargs = t.inputs.constants[thunk.index].make(leaves, {})
    except (AttributeError, TypeError, ValueError):  # such as a method of a random generator
        return call
    call.name = getattr(function, "__name__", call.name)
    if (callee := callees.identify(t, Static(function))) is None:
        return call
    call.name = call.name if call.draws else callee.name
    call.effect = callee.effect or call.writes
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return call
    stores = any(
        name.startswith(("out", "overwrite", "args", "kwargs")) for name in bound.arguments
    )
    call.writes = call.writes and (stores or (callee.writes and not _only_reads(callee)))
    call.effect = callee.effect or call.writes
    if function not in RULES or call.writes:
        return call
    call.args = tuple(_with_slots(arg, slots) for arg in bound.args)
    call.kwargs = {name: _with_slots(arg, slots) for name, arg in bound.kwargs.items()}
    slots_used = (*call.args, *call.kwargs.values())
    if not any(isinstance(slot, _Slot) and slot.box is Box.OBJECT for slot in slots_used):
        call.rule = RULES[function]
    return call


def _only_reads(callee: callees.Callee) -> bool:
    """Whether a function that `jit` suspects of writing does so only if an argument asks it to."""
    documented = callee.module.startswith(("scipy.linalg", "scipy.signal", "scipy.ndimage"))
    return (documented and not callee.is_raw) or callee.name.endswith(("median", "ntile"))


def _with_slots(value: Any, slots: dict[int, _Slot]) -> Any:
    if type(value) in (tuple, list):
        return tuple(_with_slots(item, slots) for item in value)
    return slots.get(id(value), value)


def _symbolic(value: Any, mapped: Mapper) -> Symbolic:
    if isinstance(value, _Slot):
        return _numeric(mapped(value.operand), python=value.box is Box.PYTHON)
    if type(value) is tuple:
        return tuple(_symbolic(item, mapped) for item in value)
    return literal(value)


def _numeric(operand: Operand, *, python: bool = False) -> Symbolic:
    return Array(operand, derived=True) if isinstance(operand, View) else Scalar(operand, python)


def apply(t: Tracer, call: Call, rule: Callable[..., Any], d: Operand, mapped: Mapper) -> Operand:
    """Trace one of the call's rules."""
    location = call.node.location
    args = [_numeric(d), _numeric(mapped(call.answer)), *(_symbolic(a, mapped) for a in call.args)]
    kwargs = {name: _symbolic(value, mapped) for name, value in call.kwargs.items()}
    t.epoch += 1
    try:
        result = calls.call(t, Static(rule), args, kwargs)
    except UnsupportedError:
        refuse(t, f"{call.name} has no derivative with these arguments; use simpler ones", location)
    assert isinstance(result, Array | Scalar)
    return result.view if isinstance(result, Array) else result.operand

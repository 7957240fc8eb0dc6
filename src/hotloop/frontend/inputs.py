"""Reads a function's inputs in the prologue: arguments, globals, cells, attributes and items.

Each read is repeated on every call, and guarded on what the trace relies on. That is the class
and structure of what was read; only modules, classes and the like are guarded on identity.
"""

from __future__ import annotations

import enum
import itertools
import sys
import types
from collections import deque
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from hotloop.frontend.assumptions import LARGEST_SIZE, Assumptions
from hotloop.frontend.kinds import Guesses
from hotloop.frontend.layouts import Description, describe_array
from hotloop.frontend.values import (
    PYTHON_TYPES,
    Array,
    Foreign,
    Scalar,
    Static,
    Symbolic,
    literal,
    number_type,
)
from hotloop.ir import sizes
from hotloop.ir.aliases import Aliases
from hotloop.ir.builder import PROLOGUE, Builder
from hotloop.ir.dtypes import BOOL, INT64, DType, from_numpy
from hotloop.ir.graph import OBJECT, ArrayType, Graph, Layout, Node, Operand, Ref, Value, View, use
from hotloop.ir.memory import apart, base_strides, flatten
from hotloop.ir.ops import Box
from hotloop.ir.sizes import Expr

_BY_IDENTITY = (types.ModuleType, type, np.ufunc, enum.Enum, type(np.sum), types.CodeType)
_SINGLETONS = (None, True, False, ..., NotImplemented)
_LIBRARIES = (
    "numpy",
    "scipy",
    "math",
    "cmath",
    "builtins",
    "_operator",
    "_functools",
    "_heapq",
    "_bisect",
)
FORTRAN_MODULES = ("scipy.linalg.lapack", "scipy.linalg.blas")
LONGEST_SEQUENCE = 64  # of an input whose items are read one by one, or a string that is fixed


def library_of(value: Any) -> str | None:
    """The module of a function of NumPy, SciPy or Python itself."""
    owner = getattr(value, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        return None
    if isinstance(value, np.ufunc):
        return "numpy"
    if _is_fortran(value):  # It does not say where it is from.
        homes = ((name, sys.modules.get(name)) for name in FORTRAN_MODULES)
        return next(
            (name for name, home in homes if getattr(home, name_of(value), 0) is value), None
        )
    module = getattr(value, "__module__", None)
    return module if isinstance(module, str) and module.split(".")[0] in _LIBRARIES else None


def is_function(value: Any) -> bool:
    return isinstance(value, types.FunctionType | types.BuiltinFunctionType) or (
        type(value).__name__ == "cython_function_or_method" or _is_fortran(value)
    )


def _is_fortran(value: Any) -> bool:
    return type(value).__name__ == "fortran" and type(value).__module__ == "builtins"


def name_of(function: Any) -> str:
    """f2py calls a routine `function dgtsv`."""
    return str(getattr(function, "__name__", "")).removeprefix("function ")


class Inputs:
    def __init__(
        self, builder: Builder, assumptions: Assumptions, array_types: Any, guesses: Guesses
    ) -> None:
        self._builder, self._assumptions, self._guesses = builder, assumptions, guesses
        self.real: set[Hashable] | None = None  # which inputs guards must not fix, if any can be
        self.examples: dict[Value | Ref, Any] = {}  # of those that are real
        self.texts: dict[int, Value] = {}  # where each string came from, by its `id`
        self._frozen: dict[type, dict[Value | Ref, Any]] = {}
        self._array_types = array_types
        self.constants: list[Any] = []
        self._refs: dict[Hashable, Ref] = {}
        self._read: dict[tuple[Any, ...], Symbolic] = {}
        self._arrays: dict[int, tuple[Any, Array]] = {}

    def ref(self, value: Any) -> Ref:
        key = value if type(value) is str else id(value)
        if key not in self._refs:
            self._refs[key] = Ref(len(self.constants))
            self.constants.append(value)
        return self._refs[key]

    def source(self, static: Static) -> Value | Ref:
        return static.source or self.ref(static.value)

    def read(
        self, op: str, owner: Static, key: Any, value: Any, constant: bool = False
    ) -> Symbolic:
        """What `op` gives for an owner and a key, of which `value` is the example."""
        memo = (op, self.source(owner), type(key), key)
        if memo not in self._read:
            if op == "get_item":
                self.freeze(owner)
            attrs = {"index": key} if op == "get_cell" else {}
            operands = (self.source(owner),) + (() if attrs else (self.ref(key),))
            result = self._builder.value(OBJECT, PROLOGUE)
            self._builder.add(Node(op, operands, (result,), attrs), PROLOGUE)
            if constant:
                self._guard("is", result, value)
            self._read[memo] = literal(value) if constant else self.admit(value, result)
        return self._read[memo]

    def attribute(self, owner: Static, name: str) -> Symbolic:
        return self.read("get_attr", owner, name, getattr(owner.value, name))

    def part(self, owner: Static, name: str) -> Static:
        """An attribute that Python itself keeps, and that is always a tuple, a dict or the like."""
        memo = "part", self.source(owner), name
        if memo not in self._read:
            result = self._builder.value(OBJECT, PROLOGUE)
            node = Node("get_attr", (self.source(owner), self.ref(name)), (result,))
            self._builder.add(node, PROLOGUE)
            self._read[memo] = Static(getattr(owner.value, name), result, pinned=False)
        found = self._read[memo]
        assert isinstance(found, Static)
        return found

    def frozen(self, cls: type) -> dict[Value | Ref, Any]:
        """The containers of a class whose content the prologue has looked at, with examples."""
        return self._frozen.setdefault(cls, {})

    def freeze(self, owner: Static) -> None:
        self.frozen(type(owner.value))[self.source(owner)] = owner.value

    def as_real(self, value: Any, source: Value | Ref) -> Foreign:
        self.examples[source] = value
        return Foreign(source, type(value), None if type(value) is str else self._guesses.of(value))

    def _stays_real(self, value: Any) -> bool:
        cls = type(value)
        long = cls is deque or (cls in (list, tuple, str) and len(value) > LONGEST_SEQUENCE)
        return self.real is not None and (long or id(value) in self.real)

    def length(self, owner: Static) -> int:
        """The guarded length of a tuple, list or dict."""
        self.freeze(owner)
        count = self._builder.pure("length", [self.source(owner)], INT64)
        self._assumptions.guard(self._builder.test("equal", count, sizes.integer(len(owner.value))))
        return len(owner.value)

    def same(self, a: Value | Ref, b: Value | Ref, example: bool) -> bool:
        """Guard that two objects are one, or are not, as in the example."""
        same = self._builder.pure("is", [a, b], BOOL)
        self._assumptions.guard(same if example else self._builder.negate(same))
        return example

    def pin(self, static: Static) -> Any:
        """Guard an object's identity."""
        if not static.pinned:
            self._guard("is", self.source(static), static.value)
        return static.value

    def _guard(self, op: str, source: Value | Ref, expected: Any) -> None:
        self._assumptions.guard(self._builder.pure(op, [source, self.ref(expected)], BOOL))

    def admit(self, value: Any, source: Value) -> Symbolic:
        """Guard an object that the prologue has read, and give the value to trace with."""
        cls = type(value)
        if any(value is singleton for singleton in _SINGLETONS):
            self._guard("is", source, value)
            return literal(value)
        library = (is_function(value) and library_of(value)) or value is object.__setattr__
        if issubclass(cls, _BY_IDENTITY) or library:
            self._guard("is", source, value)
            return Static(value)
        if cls in self._array_types and id(value) in self._arrays:
            array = self._arrays[id(value)][1]
            self.same(source, array.origin or source, example=True)
            return array
        self._guard("type_is", source, cls)
        if self._stays_real(value):
            return self.as_real(value, source)
        if cls is str:
            self.texts[id(value)] = source
        if cls is str or issubclass(cls, np.dtype):
            self._guard("equals", source, value)
            return Static(value)
        if dtype := number_type(value):
            return self._scalar(value, source, dtype)
        if cls in self._array_types and (description := describe_array(value)):
            return self._array(value, source, description)
        static = Static(value, source, pinned=False)
        # What makes an integer or an array unusable is guarded, so that usable ones do not match.
        if cls is int:
            self._guard("equals", source, value)
        elif cls in self._array_types:
            self.attribute(static, "dtype")
            if from_numpy(value.dtype):
                self._guard("equals", self._source_of(static, "strides"), value.strides)
                flags = Static(value.flags, self._source_of(static, "flags"), pinned=False)
                self.attribute(flags, "aligned")
        return static

    def _source_of(self, owner: Static, name: str) -> Value | Ref:
        found = self.attribute(owner, name)
        assert isinstance(found, Static)
        return self.source(found)

    def unbox(self, source: Value, dtype: DType, python: bool, depth: int) -> Scalar:
        result = self._builder.value(dtype, depth)
        box = Box.PYTHON if python else Box.NUMPY
        self._builder.add(Node("unbox", (source,), (result,), {"box": box}), depth)
        return Scalar(use(result), python)

    def _scalar(self, value: Any, source: Value, dtype: DType) -> Scalar:
        scalar = self.unbox(source, dtype, type(value) in PYTHON_TYPES, PROLOGUE)
        operand = scalar.operand
        number = operand.as_symbol if isinstance(operand, Expr) else getattr(operand, "id", None)
        assert number is not None
        self._assumptions.examples[number] = dtype.numpy.type(value).item()
        if isinstance(operand, Expr):
            self.keep_small(operand)
        return scalar

    def keep_small(self, integer: Expr) -> None:
        """Most integers are small, and then arithmetic on them needs no overflow checks."""
        if integer.constant is None and (value := self._assumptions.example(integer)) is not None:
            bound = next((b for b in (1 << 30, LARGEST_SIZE) if abs(value) <= b), None)
            if bound:
                self._bound(integer, -bound, bound)

    def _bound(self, expr: Expr, low: int, high: int) -> None:
        tests = [("greater_equal", low)] * (low < 0) + [("less_equal", high)]
        for op, limit in tests:
            # Not recorded as facts: bounds this loose only slow the prover.
            condition = self._builder.test(op, expr, sizes.integer(limit))
            self._builder.add(Node("guard", (condition,)), PROLOGUE)
        self._builder.facts.limit(expr, low, high)

    def unbox_array(self, source: Value, description: Description, depth: int) -> Array:
        builder, axes = self._builder, description.axes
        lengths = [builder.value(INT64, depth) for _ in axes]
        shape = tuple(sizes.symbol(length.id) for length in lengths)
        base = builder.value(ArrayType(description.dtype, shape, description.layout), depth)
        attrs = {"rank": description.rank, "axes": axes, "writeable": description.writeable}
        builder.add(Node("unbox_array", (source,), (base,), attrs), depth)
        for k, length in enumerate(lengths):
            builder.add(Node("dim", (base,), (length,), {"axis": k}), depth)
            builder.facts.limit(shape[k], 0, LARGEST_SIZE)
        full = tuple(
            shape[axes.index(k)] if k in axes else sizes.ONE for k in range(description.rank)
        )
        view = View(base, full, tuple(map(sizes.axis, axes)))
        return Array(view, description.writeable, origin=source)

    def _array(self, value: Any, source: Value, description: Description) -> Array:
        builder, assumptions = self._builder, self._assumptions
        array = self.unbox_array(source, description, PROLOGUE)
        base, axes = array.view.base, description.axes
        self._arrays[id(value)] = value, array
        conditions: list[Operand] = []
        if len(axes) < description.rank:
            # The axes of length 1 are not in the base, so a second look at the object checks them.
            ones = tuple(k for k in range(description.rank) if k not in axes)
            rest = self.unbox_array(source, replace(description, axes=ones), PROLOGUE).view.base
            conditions += [builder.test("equal", size, sizes.ONE) for size in rest.array.shape]
        strides = [builder.stride(base, k) for k in range(len(axes))]
        for size, stride, axis in zip(base.array.shape, strides, axes, strict=True):
            assumptions.examples[size.terms[0][0][0]] = value.shape[axis]
            assumptions.examples[stride.terms[0][0][0]] = value.strides[axis] // value.itemsize
            conditions.append(builder.test("not_equal", size, sizes.ONE))
            if description.layout is not Layout.DENSE:  # Only then can it outgrow memory.
                conditions.append(builder.test("less_equal", size, sizes.integer(LARGEST_SIZE)))
        empty = builder.any(builder.test("equal", size, sizes.ZERO) for size in base.array.shape)
        laid_out = builder.all(self._layout_conditions(base, strides, description.writeable))
        assumptions.guard(builder.all([*conditions, builder.any([laid_out, empty])]))
        return array

    def _layout_conditions(
        self, base: Value, strides: list[Expr], writeable: bool
    ) -> list[Operand]:
        builder, layout = self._builder, base.array.layout
        expected = base_strides(builder, base)
        conditions = [
            builder.test("equal", a, b) for a, b in zip(strides, expected, strict=True) if a != b
        ]
        if layout is Layout.DENSE:
            return conditions
        if layout is Layout.STRIDED:
            conditions.append(builder.test("not_equal", strides[-1], sizes.ONE))
        # The axes are in order and, if the array can be written, its elements are distinct.
        steps = [builder.arithmetic("absolute", stride) for stride in strides]
        ordered, span = [], sizes.ONE
        for step, size in zip(steps[::-1], base.array.shape[::-1], strict=True):
            ordered.append(builder.test("greater_equal", step, span))
            span = span + step * (size - 1) if writeable else step
        repeats = [builder.test("equal", step, sizes.ZERO) for step in steps if not writeable]
        return [*conditions, builder.any([builder.all(ordered), *repeats])]

    def separate(self, graph: Graph) -> None:
        """Guard that what the graph writes overlaps no other input, or record that it may."""
        aliases = Aliases(graph)
        written = frozenset().union(*map(aliases.written, graph.body.nodes))
        for (a, first), (b, second) in itertools.combinations(self._arrays.values(), 2):
            bases = first.view.base, second.view.base
            if written.isdisjoint(base.id for base in bases):
                continue
            if _may_share_memory(a, b):
                graph.overlaps += ((bases[0].id, bases[1].id),)
            else:
                views = [flatten(self._builder, View.whole(base)) for base in bases]
                self._assumptions.guard(apart(self._builder, *views))


def _may_share_memory(a: Any, b: Any) -> bool:
    if type(a) is not type(b) or not a.size or not b.size:
        return False
    return bool(np.may_share_memory(a, b))

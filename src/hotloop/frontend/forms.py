"""What several values have in common, and which parts of them differ.

The parts that differ have to travel as results of an `if` or a `loop`; `joins` sees to that.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from hotloop.frontend.kinds import Contents
from hotloop.frontend.values import (
    Array,
    Cursor,
    Foreign,
    Instance,
    Keywords,
    Method,
    Range,
    Record,
    Scalar,
    Slice,
    Static,
    Symbolic,
    class_of,
    parts_of,
    python_int,
)
from hotloop.ir import sizes
from hotloop.ir.dtypes import INT64, DType
from hotloop.ir.graph import (
    OBJECT,
    ArrayType,
    Layout,
    Type,
)
from hotloop.ir.sizes import Expr


@dataclass(frozen=True, eq=False)
class Same:
    value: Symbolic

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and identical(self.value, other.value)

    __hash__ = None  # type: ignore[assignment]


@dataclass(frozen=True)
class ScalarForm:
    dtype: DType
    python: bool


@dataclass(frozen=True)
class ArrayForm:
    dtype: DType
    shape: tuple[Expr | None, ...]
    order: tuple[int, ...]
    layout: Layout
    writeable: bool
    derived: bool  # on every path, so it is never the object that owns the memory
    typical: tuple[int | None, ...] = field(compare=False)  # each size, if all paths agree on one


@dataclass(frozen=True)
class ObjectForm:
    cls: type
    contents: Contents | None = field(compare=False)


@dataclass(frozen=True)
class RecordForm:
    """Also of a range, a slice or a method."""

    cls: Any
    keys: tuple[Any, ...]
    parts: tuple[Form, ...]
    sites: frozenset[Hashable]


@dataclass(frozen=True)
class UnionForm:
    options: tuple[Form, ...]


Form: TypeAlias = (
    "Same | ScalarForm | ArrayForm | ObjectForm | RecordForm | UnionForm | tuple[Form, ...]"
)


def identical(a: Symbolic, b: Symbolic) -> bool:
    match a, b:
        case tuple(), tuple():
            return len(a) == len(b) and all(map(identical, a, b))
        case Static(pinned=True), Static(pinned=True):
            return a.value is b.value or (
                type(a.value) is type(b.value) is str and a.value == b.value
            )
        case (Scalar(), Scalar()) | (Cursor(), Cursor()):
            return a == b
    return a is b


def pieces_of(value: Symbolic) -> tuple[Symbolic, ...]:
    if isinstance(value, Range):
        return tuple(map(python_int, (value.start, value.stop, value.step)))
    return (value.start, value.stop, value.step) if isinstance(value, Slice) else parts_of(value)


def keys_of(value: Symbolic) -> tuple[Any, ...]:
    if isinstance(value, Method):
        return ((value.name, value.function),)
    return tuple(
        value.items if isinstance(value, Keywords | Instance) else range(len(pieces_of(value)))
    )


def can_be_object(value: Symbolic) -> bool:
    if not isinstance(value, Static) or callable(value.value):
        return False
    return type(value.value) is str or not value.pinned


def is_alike(form: Form, value: Symbolic) -> bool:
    match form, value:
        case ScalarForm(), Scalar():
            return (form.dtype, form.python) == (value.dtype, value.python)
        case ObjectForm(), Foreign():
            return form.cls is value.cls
        case ObjectForm(), Static():
            return form.cls is type(value.value) and can_be_object(value)
        case RecordForm(), Record() | Range() | Slice() | Method():
            return form.cls is (class_of(value) or Method) and form.keys == keys_of(value)
        case ArrayForm(), Array():
            same_type = form.dtype is value.dtype and len(form.shape) == len(value.shape)
            return same_type and form.writeable == value.writeable
        case tuple(), tuple():
            return len(form) == len(value)
    return form == Same(value)


def types_of(form: Form) -> Iterator[Type]:
    match form:
        case ScalarForm():
            yield form.dtype
        case ObjectForm():
            yield OBJECT
        case ArrayForm():
            yield from [INT64] * form.shape.count(None)
            yield ArrayType(form.dtype, (sizes.ZERO,) * len(form.shape), form.layout)
        case RecordForm():
            yield from types_of(form.parts)
        case UnionForm():
            yield INT64
            yield from types_of(form.options)
        case tuple():
            for item in form:
                yield from types_of(item)

"""What a variable holds while a function is traced. A Python tuple holds a tuple of these."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from hotloop.ir import sizes
from hotloop.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, DType, from_numpy
from hotloop.ir.graph import Operand, Ref, Value, View, constant, constant_of, dtype_of
from hotloop.ir.sizes import Expr, Shape

if TYPE_CHECKING:
    from hotloop.frontend.kinds import Contents

PYTHON_TYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
_PYTHON_CLASSES = {dtype: cls for cls, dtype in PYTHON_TYPES.items()}


@dataclass(frozen=True)
class Scalar:
    """A Python number or a NumPy scalar, which may be a constant."""

    operand: Operand
    python: bool = False

    @property
    def dtype(self) -> DType:
        return dtype_of(self.operand)

    @property
    def cls(self) -> Any:
        return _PYTHON_CLASSES[self.dtype] if self.python else self.dtype.numpy.type

    @property
    def known(self) -> Any:
        """The object that this is, if it is a constant; else None."""
        value = constant_of(self.operand)
        return None if value is None else self.cls(value)

    @property
    def shape(self) -> Shape:
        return ()


@dataclass(frozen=True)
class Selection:
    """Says that an array is `source[mask]`, for as long as nothing is written."""

    mask: View
    source: Array
    epoch: int


@dataclass(eq=False)
class Array:
    """One ndarray object."""

    view: View
    writeable: bool = True
    origin: Value | None = None  # the object itself, if it came from Python
    derived: bool = False  # made as a view, so it is never the object that owns the memory
    joined: bool = False  # one of several objects, depending on the path taken
    selection: Selection | None = None

    @property
    def dtype(self) -> DType:
        return self.view.dtype

    @property
    def shape(self) -> Shape:
        return self.view.shape

    def viewed(self, view: View) -> Array:
        return Array(view, self.writeable, derived=True)


@dataclass(eq=False)
class Static:
    """An object that is known while tracing.

    With a `source`, it was read from an input and is an example: guards fix its class, and fix
    its identity only if `pinned`. What is read from it is guarded in turn.
    """

    value: Any
    source: Value | Ref | None = None
    pinned: bool = True


@dataclass(eq=False)
class Foreign:
    """A real object of which only the class is known. See `heap`."""

    source: Value | Ref
    cls: type
    contents: Contents | None = None  # guesses at what it holds


@dataclass(eq=False)
class Record:
    """A container or an instance that exists only while tracing, until an exit builds it."""

    sites: frozenset[Hashable] = field(default=frozenset(), kw_only=True)  # that may have made it


@dataclass(eq=False)
class Items(Record):
    """A list or a named tuple of fixed length."""

    cls: Any
    items: tuple[Symbolic, ...]


@dataclass(eq=False)
class Keywords(Record):
    """A dict with fixed keys."""

    items: dict[Any, Symbolic]


@dataclass(eq=False)
class Instance(Record):
    """An instance of one of the user's classes, with its own attributes."""

    cls: Any
    items: dict[str, Symbolic]


@dataclass(eq=False)
class DictView:
    """`mapping.keys()`, `mapping.values()` or `mapping.items()`."""

    mapping: Symbolic
    name: str


@dataclass(frozen=True)
class Slice:
    start: Symbolic
    stop: Symbolic
    step: Symbolic


@dataclass(frozen=True)
class Range:
    start: Expr
    stop: Expr
    step: Expr


@dataclass(eq=False)
class Zipped:
    """`zip(*parts)`; or, with a `start`, `enumerate(parts[0], start)`."""

    parts: tuple[Symbolic, ...]
    start: Expr | None = None


@dataclass(eq=False)
class Walk:
    """Stands for `cls(*parts)`, one of the things in `iterators` that a loop can run over."""

    cls: type
    parts: tuple[Symbolic, ...]


@dataclass(eq=False)
class Stream:
    """A generator expression on its way to the function that consumes it. See `folds`."""

    site: Hashable
    run: Callable[..., None]


@dataclass(frozen=True)
class Cursor:
    """The iterator of a `for` loop, with `index` items taken."""

    source: Symbolic
    index: Expr


@dataclass(eq=False)
class Method:
    """A method that is not yet called."""

    owner: Symbolic
    name: str
    function: Static | None = None  # if it is the user's own


@dataclass(eq=False)
class Parent:
    """`super(cls, instance)`."""

    cls: type
    instance: Symbolic


@dataclass(eq=False)
class Closure:
    """A function that the traced code has defined."""

    code: CodeType
    home: Static  # a function with the same globals
    captured: dict[str, Symbolic]  # its other free variables are the home's
    defaults: tuple[Symbolic, ...] = ()
    keyword_defaults: dict[str, Symbolic] = field(default_factory=dict)
    name: str | None = None  # under which it can call itself


@dataclass(eq=False)
class Union:
    """One of several values of different types: the one that `tag` numbers."""

    tag: Expr
    options: tuple[Symbolic, ...]


class Missing(enum.Enum):
    UNBOUND = "unbound"  # reading the variable raises
    DEAD = "dead"  # nothing reads the variable on this path


UNBOUND, DEAD = Missing.UNBOUND, Missing.DEAD
NONE = Static(None)

Numeric: TypeAlias = Scalar | Array
Symbolic: TypeAlias = (
    "Scalar | Array | Static | Foreign | Items | Keywords | Slice | Range | Zipped | Cursor"
    " | Method | Closure | Union | Missing | Instance | DictView | Walk | Stream | Parent"
    " | tuple[Symbolic, ...]"
)


def class_of(value: Symbolic) -> Any:
    """None for a union, and for what stands in for an iterator."""
    match value:
        case Scalar() | Items() | Foreign() | Instance():
            return value.cls
        case Static():
            return type(value.value)
    classes = {Array: np.ndarray, tuple: tuple, Keywords: dict, Slice: slice, Range: range}
    return classes.get(type(value))


def parts_of(value: Symbolic) -> tuple[Symbolic, ...]:
    """The values that one holds directly."""
    match value:
        case tuple(parts) | Items(_, parts) | Union(_, parts) | Zipped(parts) | Walk(_, parts):
            return tuple(parts)
        case Keywords(entries) | Instance(_, entries):
            return tuple(entries.values())
        case Cursor(part) | Method(part) | DictView(part) | Parent(_, part):
            return (part,)
        case Closure():
            return (*value.captured.values(), *value.defaults, *value.keyword_defaults.values())
    return ()


def reachable(*values: Symbolic) -> Iterator[Symbolic]:
    """The values and all that they hold, each as often as something refers to it."""
    pending, opened = list(values), set[Record]()
    while pending:
        yield (value := pending.pop())
        if not isinstance(value, Record) or value not in opened:
            pending += parts_of(value)
            opened.update([value] if isinstance(value, Record) else [])


def number_type(value: Any) -> DType | None:
    """The dtype of a Python number or NumPy scalar that the IR can hold."""
    cls = type(value)
    if cls in PYTHON_TYPES:
        return PYTHON_TYPES[cls] if cls is not int or -(1 << 63) <= value < 1 << 63 else None
    dtype = from_numpy(value.dtype) if isinstance(value, np.generic) else None
    return dtype if dtype and cls is dtype.numpy.type else None


def literal(value: Any) -> Symbolic:
    """The value of a constant."""
    if dtype := number_type(value):
        return Scalar(constant(value, dtype), type(value) in PYTHON_TYPES)
    if type(value) is tuple:
        return tuple(map(literal, value))
    return NONE if value is None else Static(value)


class _Unknown(enum.Enum):
    UNKNOWN = "unknown"


UNKNOWN = _Unknown.UNKNOWN


def concrete(value: Symbolic) -> Any:
    """The object that a value is on every call, or UNKNOWN."""
    match value:
        case Scalar() if value.known is not None:
            return value.known
        case Static(pinned=True):
            return value.value
        case tuple():
            items = tuple(map(concrete, value))
            return UNKNOWN if any(item is UNKNOWN for item in items) else items
    return UNKNOWN


def python_bool(condition: Operand) -> Scalar:
    return Scalar(condition, python=True)


def python_int(value: Expr | int) -> Scalar:
    return Scalar(value if isinstance(value, Expr) else sizes.integer(value), python=True)


def is_static(value: Symbolic, expected: object) -> bool:
    return isinstance(value, Static) and value.pinned and value.value is expected


def is_none(value: Symbolic) -> bool:
    return is_static(value, None)


def _with_article(name: str) -> str:
    return f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"


def describe(value: Symbolic) -> str:
    """A value's type, as a reason should name it."""
    match value:
        case Scalar() | Items() | Foreign() | Instance():
            return _with_article(value.cls.__name__)
        case Static(value=np.ndarray() as array) if type(array) is np.ndarray:
            kind = "an array" if array.flags.aligned else "an unaligned array"
            return f"{kind} of {array.dtype.str} with strides {array.strides}"
        case Static(value=None):
            return "None"
        case Static(value=int()) if type(value.value) is int:
            return "an integer beyond 64 bits"
        case Static():
            return _with_article(type(value.value).__name__)
        case Union():
            return " or ".join(map(describe, value.options))
    names = {Array: "an array", Keywords: "a dict", Closure: "a function"}
    names |= {DictView: "a view of a dict", Stream: "a generator", Walk: "an iterator"}
    return names.get(type(value), f"a {type(value).__name__.lower()}")

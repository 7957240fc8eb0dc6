"""What Python needs to carry on from a point in native code, and how values cross over."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import itemgetter, setitem
from types import CellType, FunctionType, MethodType
from typing import Any

from hotloop.frontend import iterators
from hotloop.frontend.syntax import Position, Syntax
from hotloop.frontend.values import (
    UNBOUND,
    Array,
    Closure,
    Cursor,
    DictView,
    Foreign,
    Instance,
    Items,
    Keywords,
    Method,
    Missing,
    Parent,
    Range,
    Scalar,
    Slice,
    Static,
    Symbolic,
    Union,
    Walk,
    Zipped,
    python_int,
)
from hotloop.ir.graph import Operand, Value
from hotloop.ir.ops import Box
from hotloop.ir.sizes import ZERO

# Makes a Python value from the boxed operands. The dict keeps each object's identity.
Maker = Callable[[Sequence[Any], dict[int, Any]], Any]


@dataclass
class Outcome:
    """What an opaque call gave when native code could not take it: an error, or another type."""

    value: Any
    raised: bool = False

    def __call__(self) -> Any:
        if not self.raised:
            return self.value
        try:
            raise self.value
        finally:
            self.value = None  # The traceback holds this frame, and would close a cycle.


@dataclass(eq=False)
class Deferred:
    """A hole whose operand is an `Outcome`."""

    source: Value


@dataclass(frozen=True)
class FrameState:
    syntax: Syntax
    function: Static | Closure
    position: Position
    variables: dict[str, Symbolic]
    holes: tuple[tuple[ast.AST, Symbolic | Deferred], ...]
    calling: ast.AST | None  # the call that the next frame is running


Store = tuple[Static, Any, Symbolic]  # an object or a dict, and a new value for a name in it


@dataclass(eq=False)
class Snapshot:
    frames: tuple[FrameState, ...]
    watermark: int  # values from this number on were made later
    stores: tuple[Store, ...] = ()


@dataclass(frozen=True)
class FramePlan:
    """Rebuilds one frame from an exit's operands."""

    syntax: Syntax
    position: Position
    function: Maker | None  # None for the outermost frame, whose function is the one called
    variables: dict[str, Maker]
    hole_nodes: tuple[ast.AST, ...]  # ends with the call of the next frame, if there is one
    holes: tuple[Maker, ...]  # each makes a thunk


@dataclass(frozen=True)
class Exit:
    """A way out of a graph that Python has to finish."""

    frames: tuple[FramePlan, ...] = ()
    result: Maker | None = None  # in place of frames: the function has returned this
    store: Maker | None = None  # sets the attributes that native code has written
    worked: bool = False  # generated code has run by the time that it is taken
    blocker: tuple[Syntax, Position] | None = None  # the statement that only Python can run
    lesson: Hashable | None = None  # a guess that was wrong, if Python then raises nothing
    # Gives any lesson and its answer from the last operand, an object of an unforeseen type.
    teach: Callable[[Any], tuple[Hashable, Any] | None] | None = None


def _instance(cls: Any, attributes: dict[str, Any]) -> Any:
    made = cls.__new__(cls)
    for name, value in attributes.items():
        object.__setattr__(made, name, value)
    return made


class Packer:
    """Turns symbolic values into operands to box, and makers that rebuild the values."""

    def __init__(self) -> None:
        self.operands: list[Operand] = []
        self.boxes: list[Box] = []
        self._seen: dict[int, tuple[Symbolic, Maker]] = {}

    def leaf(self, value: Symbolic) -> tuple[Operand, Box] | None:
        """The operand, if a value is boxed in one piece."""
        match value:
            case Scalar():
                return value.operand, Box.PYTHON if value.python else Box.NUMPY
            case (
                Array(origin=Value() as source) | Foreign(source) | Static(source=Value() as source)
            ):
                return source, Box.OBJECT
            case Array(writeable=False):
                return value.view, Box.READ_ONLY if value.derived else Box.READ_ONLY_ARRAY
            case Array():
                return value.view, Box.VIEW if value.derived else Box.ARRAY
        return None

    def add(self, operand: Operand, box: Box) -> Maker:
        get = itemgetter(len(self.operands))
        self.operands.append(operand)
        self.boxes.append(box)
        return lambda leaves, _: get(leaves)

    def pack(self, value: Symbolic) -> Maker:
        if id(value) not in self._seen:
            self._seen[id(value)] = value, self._pack(value)
        return self._seen[id(value)][1]

    def holds(self, value: Symbolic) -> bool:
        return id(value) in self._seen

    def _combined(self, make: Callable[..., Any], *parts: Symbolic) -> Maker:
        makers = [self.pack(part) for part in parts]

        def maker(leaves: Sequence[Any], made: dict[int, Any]) -> Any:
            if id(makers) not in made:
                made[id(makers)] = make(*[part(leaves, made) for part in makers])
            return made[id(makers)]

        return maker

    def _pack(self, value: Symbolic) -> Maker:
        if leaf := self.leaf(value):
            return self.add(*leaf)
        match value:
            case Static(known):
                return lambda *_: known
            case Missing():
                return lambda *_: UNBOUND
            case tuple():
                return self._combined(lambda *items: items, *value)
            case Items(cls, items):
                return self._combined(list if cls is list else cls._make, items)
            case Keywords(mapping):
                keys = list(mapping)
                return self._combined(lambda *v: dict(zip(keys, v, strict=True)), *mapping.values())
            case Instance(cls, mapping):
                return self._combined(functools.partial(_instance, cls), Keywords(mapping))
            case DictView(mapping, name):
                return self._combined(lambda made: getattr(made, name)(), mapping)
            case Parent(cls, instance):
                return self._combined(super, Static(cls), instance)
            case Slice(start, stop, step):
                return self._combined(slice, start, stop, step)
            case Range(start, stop, step):
                return self._combined(range, *map(python_int, (start, stop, step)))
            case Method(owner, _, Static() as function):
                return self._combined(MethodType, function, owner)
            case Method(owner, name):
                return self._combined(lambda made: getattr(made, name), owner)
            case Zipped() | Walk():
                return self._pack(Cursor(value, ZERO))
            case Cursor(source, index):
                items_of, taken = self._source(source), self.pack(python_int(index))
                return lambda *given: iterators.advance(items_of(*given), taken(*given))
            case Union(tag, options):
                which, makers = self.pack(python_int(tag)), [self.pack(o) for o in options]
                return lambda *given: makers[which(*given)](*given)
            case Closure():
                return self._closure(value)
        raise AssertionError(f"cannot pack {value}")

    def _source(self, source: Symbolic) -> Maker:
        if isinstance(source, Walk):
            cls, fields = source.cls, [self._source(part) for part in source.parts]
            return lambda *given: cls(*(part(*given) for part in fields))
        if not isinstance(source, Zipped):
            return self.pack(source)
        parts = [self._source(part) for part in source.parts]
        start = None if source.start is None else self.pack(python_int(source.start))
        return lambda *given: iterators.Parallel(
            tuple(part(*given) for part in parts), start(*given) if start else None
        )

    def _closure(self, closure: Closure) -> Maker:
        code, own = closure.code, closure.name or ""

        def make(home: FunctionType, captured: Any, defaults: Any, keywords: Any) -> FunctionType:
            outer = zip(home.__code__.co_freevars, home.__closure__ or (), strict=True)
            known = dict(outer) | {name: CellType(value) for name, value in captured.items()}
            known[own] = itself = CellType()
            cells = tuple(known[name] for name in code.co_freevars)
            function = FunctionType(code, home.__globals__, None, defaults or None, cells)
            function.__kwdefaults__ = keywords or None
            itself.cell_contents = function
            return function

        captured, keywords = Keywords(closure.captured), Keywords(closure.keyword_defaults)
        return self._combined(make, closure.home, captured, closure.defaults, keywords)

    def stores(self, stores: Sequence[Store]) -> Maker | None:
        def store(*items: tuple[Any, str, Any]) -> None:
            for owner, name, value in items:
                if value is not UNBOUND:
                    (setitem if isinstance(owner, dict) else setattr)(owner, name, value)

        parts = [(owner, Static(name), value) for owner, name, value in stores]
        return self._combined(store, *parts) if parts else None

    def frames(self, snapshot: Snapshot) -> tuple[FramePlan, ...]:
        return tuple(self._frame(state, k == 0) for k, state in enumerate(snapshot.frames))

    def _frame(self, state: FrameState, outermost: bool) -> FramePlan:
        nodes = [node for node, _ in state.holes] + ([state.calling] if state.calling else [])
        return FramePlan(
            state.syntax,
            state.position,
            None if outermost else self.pack(state.function),
            {name: self.pack(value) for name, value in state.variables.items()},
            tuple(nodes),
            tuple(self._thunk(value) for _, value in state.holes),
        )

    def _thunk(self, value: Symbolic | Deferred) -> Maker:
        if isinstance(value, Deferred):
            return self.add(value.source, Box.OBJECT)
        maker = self.pack(value)
        return lambda *given: Outcome(maker(*given))

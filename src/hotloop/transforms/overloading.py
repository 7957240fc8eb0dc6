"""Traces a function that has no source, by running it on symbolic values.

A copy of the function runs in Python. Its arguments, globals and closure cells are `Proxy`
objects, whose operators call the same rules as the evaluator does. As `np` is one of them,
`np.zeros(n)[i] = x` is seen too, and each global is a guarded input as it is with source.

Control flow is Python's own. So loops unroll, and a branch can depend only on what the guards can
fix: sizes, and numbers that are inputs.
"""

from __future__ import annotations

import ast
import dis
import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CellType, CodeType, FunctionType, GeneratorType
from typing import Any

import numpy as np

from hotloop.frontend import binding, calls, iterables, objects, subscripts
from hotloop.frontend.coerce import as_index, items_of, mapping_of, truth
from hotloop.frontend.errors import PathEnded, RetraceError, TooLargeError, UnsupportedError
from hotloop.frontend.operators import ABSOLUTE, OPERATORS, Operator, in_place, operate
from hotloop.frontend.statements import MOST_VALUES
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    Items,
    Keywords,
    Range,
    Scalar,
    Slice,
    Static,
    Symbolic,
    literal,
)
from hotloop.ir import sizes
from hotloop.ir.graph import Location
from hotloop.ir.objects import read_global
from hotloop.ir.sizes import Expr

_NO_SOURCE = "needs the function's source, so define the function in a file"
# These would ask a proxy for its value. Any other built-in works on proxies as it is.
_TRACED_BUILTINS = (float, int, complex, min, max, round, divmod, isinstance, print)


@contextmanager
def proxies_allowed(t: Tracer) -> Iterator[None]:
    """For tracing a function that is pure: any other effect of running it would happen once."""
    before, t.without_source = t.without_source, _call_on_proxies
    try:
        yield
    finally:
        t.without_source = before


def _call_on_proxies(
    t: Tracer, function: Static, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Symbolic:
    session, code = _Session(t), binding.code_of(t, function)
    bound = {name: session.wrap(x) for name, x in binding.bind(t, function, args, kwargs).items()}
    names = code.co_varnames
    given = [bound.pop(name) for name in names[: code.co_argcount]]
    extra = iter(names[code.co_argcount + code.co_kwonlyargcount :])
    given += bound.pop(next(extra)) if code.co_flags & inspect.CO_VARARGS else ()
    bound |= bound.pop(next(extra)) if code.co_flags & inspect.CO_VARKEYWORDS else {}
    return session.run(session.copy_of(function), given, bound)


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif instruction.opname == "STORE_GLOBAL":
            raise UnsupportedError(f"setting the global {instruction.argval} is not compiled")
    for inner in code.co_consts:
        yield from _global_names(inner) if isinstance(inner, CodeType) else ()


class _Session:
    def __init__(self, t: Tracer) -> None:
        self.t = t
        self.error: Exception | None = None  # kept, since the function might catch it

    def copy_of(self, function: Static) -> FunctionType:
        held, read = function.value, self.t.inputs.read
        namespace = {"__builtins__": held.__builtins__}
        for name in _global_names(held.__code__):
            if name in held.__globals__ or name in held.__builtins__:
                namespace[name] = self.wrap(
                    read("get_global", function, name, read_global(held, name))
                )
        cells = (
            CellType(self.wrap(read("get_cell", function, k, cell.cell_contents)))
            for k, cell in enumerate(held.__closure__ or ())
        )
        return FunctionType(held.__code__, namespace, None, None, tuple(cells))

    def run(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Symbolic:
        t = self.t
        saved = t.builder.location, t.node
        try:
            with t.seal():
                result = self.unwrap(function(*args, **kwargs))
        except Exception as error:
            self.error = self.error or UnsupportedError(f"{type(error).__name__}: {error}")
        if isinstance(self.error, UnsupportedError):
            self.error.location = self.error.location or t.builder.location
        t.builder.location, t.node = saved
        if self.error:
            raise self.error
        return result

    def apply(self, rule: Callable[..., Any], *operands: Any) -> Any:
        """Apply a rule of the evaluator, at the line of the function that has asked for it."""
        t, frame = self.t, sys._getframe(1)
        while frame.f_code.co_filename == __file__ and frame.f_back:
            frame = frame.f_back
        try:
            if self.error:
                raise self.error
            t.builder.location = Location(frame.f_code.co_filename, frame.f_lineno)
            t.node = ast.Pass(lineno=frame.f_lineno, col_offset=frame.f_lasti)
            if t.builder.next_id > MOST_VALUES:
                raise TooLargeError(f"a loop this long {_NO_SOURCE}")
            return rule(t, *map(self.unwrap, operands))
        except (UnsupportedError, TooLargeError, PathEnded, RetraceError) as error:
            self.error = error
            raise

    def wrap(self, value: Symbolic) -> Any:
        """What the function sees of a symbolic value."""
        t = self.t
        match value:
            case Scalar(python=True) if value.known is not None:
                return value.known
            case Static(_Local() as local):
                return local.function
            case Static(held, pinned=True) if _is_plain(held):
                return held
        if (entries := mapping_of(t, value)) is not None:
            return {key: self.wrap(item) for key, item in entries.items()}
        if (items := items_of(t, value)) is None:
            return Proxy(self, value)
        cls: Any = type(value.value) if isinstance(value, Static) else getattr(value, "cls", tuple)
        return getattr(cls, "_make", cls)(map(self.wrap, items))

    def unwrap(self, value: Any) -> Symbolic:
        match value:
            case Proxy():
                return value._value
            case slice():
                return Slice(*map(self.unwrap, (value.start, value.stop, value.step)))
            case range():
                return Range(*map(sizes.integer, (value.start, value.stop, value.step)))
            case dict():
                return Keywords({key: self.unwrap(item) for key, item in value.items()})
            case list() | tuple() | GeneratorType():
                items, cls = tuple(map(self.unwrap, value)), type(value)
                return items if cls in (tuple, GeneratorType) else Items(cls, items)
            case np.ndarray():
                return self.t.inputs.read("get_item", Static((value,)), 0, value)
            case FunctionType() if "__name__" not in value.__globals__:
                return Static(_Local(self, value))
        return literal(value)


def _is_plain(held: Any) -> bool:
    if getattr(held, "__module__", None) == "builtins":
        return not any(held is traced for traced in _TRACED_BUILTINS)
    return held is None or held is ... or isinstance(held, str | np.dtype)


class _Local:
    """A function that the running one has defined, so that it already holds proxies."""

    def __init__(self, session: _Session, function: FunctionType) -> None:
        self.session, self.function = session, function

    @staticmethod
    def __hotloop_trace__(
        t: Tracer, target: Static, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
    ) -> Symbolic:
        local: _Local = target.value
        wrap = local.session.wrap
        return local.session.run(local.function, wrap(tuple(args)), wrap(Keywords(dict(kwargs))))


def _fixed(t: Tracer, number: Expr) -> int:
    if (value := t.assumptions.fix(number)) is None:
        raise UnsupportedError(f"a loop or a list index that depends on the data {_NO_SOURCE}")
    return value


def _decided(t: Tracer, value: Symbolic) -> bool:
    if (decided := t.assumptions.decide(truth(t, value))) is None:
        raise UnsupportedError(f"a branch that depends on the data {_NO_SOURCE}")
    return decided


def _call(t: Tracer, target: Symbolic, args: Any, kwargs: Any) -> Symbolic:
    return calls.call(t, target, args, kwargs.items)


class Proxy:
    """A symbolic value, as running Python code holds it."""

    __slots__ = ("_session", "_value")
    __hash__ = object.__hash__

    def __init__(self, session: _Session, value: Symbolic) -> None:
        self._session, self._value = session, value

    def _apply(self, rule: Callable[..., Symbolic], *operands: Any) -> Any:
        return self._session.wrap(self._session.apply(rule, *operands))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._apply(lambda t, owner: objects.get_attribute(t, owner, name), self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply(_call, self, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._apply(subscripts.get_item, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._session.apply(subscripts.set_item, self, key, value)

    def __bool__(self) -> bool:
        return bool(self._session.apply(_decided, self))

    def __index__(self) -> int:
        return int(self._session.apply(lambda t, x: _fixed(t, as_index(t, x)), self))

    def __len__(self) -> int:
        def length(t: Tracer, value: Symbolic) -> int:
            return _fixed(t, iterables.exact_length(t, iterables.iterable(t, value)))

        return int(self._session.apply(length, self))

    def __iter__(self) -> Iterator[Any]:
        def item(t: Tracer, value: Symbolic, index: Symbolic) -> Symbolic:
            return iterables.item_at(t, iterables.iterable(t, value), as_index(t, index))

        return (self._apply(item, self, k) for k in range(len(self)))

    # For a NumPy that the function has imported by itself.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        target = Proxy(self._session, Static(ufunc))
        return (target if method == "__call__" else getattr(target, method))(*args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._apply(_call, Proxy(self._session, Static(function)), args, kwargs)


def _overload(op: Operator) -> None:
    name = op.function.__name__.rstrip("_")

    def method(rule: Callable[..., Symbolic], step: int) -> Callable[..., Any]:
        return lambda *operands: operands[0]._apply(
            lambda t, *x: rule(t, op, *x), *operands[::step]
        )

    setattr(Proxy, f"__{name}__", method(operate, 1))
    if hasattr(operator, f"__i{name}__"):
        setattr(Proxy, f"__r{name}__", method(operate, -1))
        setattr(Proxy, f"__i{name}__", method(in_place, 1))


for _op in (*OPERATORS.values(), ABSOLUTE):
    _overload(_op)

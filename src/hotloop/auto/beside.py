"""Runs some code twice from one state, and says how the outcomes differ."""

from __future__ import annotations

import enum
import math
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from hotloop.ir.flags import is_writeable

_MOST_OBJECTS = 200_000
_ATOMS = (int, float, complex, str, bytes, np.generic, type(None), range, enum.Enum)
_SEQUENCES = (list, tuple, deque)
Outcome = dict[str, Any]  # by path: the numbers and arrays, and the class of anything else


class TooMuchStateError(Exception):
    pass


class State:
    """All that some code can reach from its inputs, and a copy of what that holds now.

    Of the globals and class attributes in the user's files, those with one of `names` count.
    """

    def __init__(
        self, roots: Mapping[str, Any], names: Collection[str], is_own: Callable[[str], bool]
    ) -> None:
        self._roots, self._names, self._is_own = roots, names, is_own
        objects = list({id(value): value for _, value in self._walk(roots)}.values())
        arrays = [value for value in objects if type(value) is np.ndarray]
        self._arrays = [(array, array.copy()) for array in arrays if is_writeable(array)]
        self._holders = [
            (each, self._parts(each)) for each in objects if not isinstance(each, _ATOMS)
        ]

    def _parts(self, value: Any) -> dict[Any, Any]:
        """What an object holds and code can change: by index or key, or else by attribute."""
        if isinstance(value, _SEQUENCES):
            return dict(enumerate(value))
        if isinstance(value, dict):
            return dict(value)
        if isinstance(value, ModuleType | type | FunctionType):
            return {k: v for k, v in self._namespace(value).items() if k in self._names}
        members = (
            item
            for cls in type(value).__mro__
            if "__slots__" in vars(cls)
            for item in vars(cls).items()
        )
        slots = [name for name, member in members if isinstance(member, MemberDescriptorType)]
        slots += ["cell_contents"] * (type(value) is CellType and value != CellType())
        own = getattr(value, "__dict__", {})
        return dict(own) | {name: getattr(value, name) for name in slots if hasattr(value, name)}

    def _namespace(self, value: ModuleType | type | FunctionType) -> Mapping[str, Any]:
        if isinstance(value, FunctionType):
            return value.__globals__ if self._is_own(value.__code__.co_filename) else {}
        module = sys.modules.get(value.__module__) if isinstance(value, type) else value
        file = vars(module).get("__file__") if module else None
        return vars(value) if file and self._is_own(file) else {}

    def _beyond(self, path: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, FunctionType):
            yield from self._parts(value).items()
            yield from zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            yield f"{value.__name__}.__defaults__", value.__defaults__
            return
        indexed = isinstance(value, (*_SEQUENCES, dict))
        for key, part in self._parts(value).items():
            name = path if type(value) is CellType else f"{path}.{key}"
            yield f"{path}[{key!r}]" if indexed else name, part
        if isinstance(value, MethodType):
            yield from ((f"{path}.__self__", value.__self__), (f"{path}.__func__", value.__func__))
        elif isinstance(value, type):
            yield from ((base.__name__, base) for base in value.__bases__)
        elif not indexed and not isinstance(value, np.ndarray | ModuleType | CellType):
            yield type(value).__name__, type(value)

    def _walk(self, roots: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        seen: dict[int, Any] = {}
        pending, count = deque(roots.items()), 0
        while pending:
            path, value = pending.popleft()
            if (count := count + 1) > _MOST_OBJECTS:
                raise TooMuchStateError
            yield path, value
            if id(value) not in seen and not isinstance(value, _ATOMS):
                seen[id(value)] = value
                pending += self._beyond(path, value)

    def outcome(self, results: Mapping[str, Any]) -> Outcome:
        return {
            path: value.copy()
            if type(value) is np.ndarray
            else (value if isinstance(value, (*_ATOMS, type)) else type(value))
            for path, value in self._walk(
                {**results, **{k: v for k, v in self._roots.items() if k not in results}}
            )
        }

    def restore(self) -> None:
        for array, content in self._arrays:
            array[...] = content
        for holder, parts in self._holders:
            now = self._parts(holder)
            if list(now) != list(parts) or any(now[key] is not parts[key] for key in parts):
                _refill(holder, parts, now.keys() - parts.keys())


def _refill(holder: Any, parts: dict[Any, Any], extra: set[Any]) -> None:
    if isinstance(holder, list | deque):
        holder.clear()
        holder.extend(parts.values())
    elif isinstance(holder, dict | FunctionType):
        mapping = holder if isinstance(holder, dict) else holder.__globals__
        for key in extra:
            del mapping[key]
        mapping.update(parts)
    else:
        base: Any = type if isinstance(holder, type) else object
        for name in extra:
            base.__delattr__(holder, name)
        for name, part in parts.items():
            base.__setattr__(holder, name, part)


def difference(ours: Outcome, numpys: Outcome) -> tuple[str, str] | None:
    """The path of the first value that differs, and how."""
    for path in numpys | ours:
        if path not in ours or path not in numpys:
            return path, f"it is there only {'when compiled' if path in ours else 'in NumPy'}"
        if how := _how(ours[path], numpys[path]):
            return path, how
    return None


def _describe(value: Any) -> str:
    if type(value) is np.ndarray:
        return f"a {value.dtype} array of shape {value.shape}"
    return value.__name__ if isinstance(value, type) else repr(value)


def _how(ours: Any, numpys: Any) -> str | None:
    unlike = f"{_describe(ours)} when compiled, and {_describe(numpys)} in NumPy"
    if type(ours) is not type(numpys):
        return unlike
    if not isinstance(ours, np.ndarray | np.number | float | complex):
        return None if ours is numpys or ours == numpys else unlike
    a, b = np.asarray(ours), np.asarray(numpys)
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return unlike
    if a.dtype.kind not in "biufc":
        return None
    same = a == b
    if a.dtype.kind in "fc":  # Half of the digits, of the largest element, have to agree.
        with np.errstate(all="ignore"):
            scale = np.max(np.abs(b), where=np.isfinite(b), initial=0)
            same = same | (abs(a - b) <= math.sqrt(np.finfo(a.dtype).eps) * scale)
            same = same | (np.isnan(a) & np.isnan(b))
    if same.all():
        return None
    at = tuple(int(k) for k in np.argwhere(~same)[0]) if a.ndim else ()
    where = f", at {list(at)} ({a.size - same.sum():,} of {a.size:,} differ)" if a.ndim else ""
    return f"{a[at].item()!r} when compiled, and {b[at].item()!r} in NumPy{where}"

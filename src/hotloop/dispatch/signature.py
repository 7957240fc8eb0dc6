"""The inputs of a `Func` or a `Jitted`: their names, and the types that they were compiled for."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from hotloop.adaptive.live import runtime
from hotloop.dispatch.homes import WEBGPU_ARRAYS
from hotloop.frontend import calls
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import Static, Symbolic, number_type
from hotloop.ir.flags import is_writeable
from hotloop.transforms import trees

Inputs: TypeAlias = Mapping[str, Any] | Iterable[tuple[str, Any]]


class InputError(TypeError, ValueError):
    """An input is missing, is unknown, or is not of the type that was compiled for."""


def is_array(value: Any) -> bool:
    """Whether it is an array, on any device."""
    return hasattr(value, "strides") and hasattr(value, "dtype") and not np.isscalar(value)


def listed(names: Iterable[Any]) -> str:
    return ", ".join(map(repr, names)) or "none"


@dataclass(frozen=True)
class Parameters:
    """The names of a function's inputs, in order, and the values of those that may be left out."""

    names: tuple[str, ...]
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def require_known(self, names: Iterable[Any]) -> None:
        for name in names:
            if name not in self.names:
                raise InputError(f"unknown input {name!r}: expected one of {listed(self.names)}")

    def arranged(self, inputs: Inputs, bound: Mapping[str, Any]) -> list[Any]:
        """Every input's value, in order."""
        given = as_dict(inputs)
        self.require_known(given)
        values = {**self.defaults, **bound, **given}
        if missing := [name for name in self.names if name not in values]:
            needed = [n for n in self.names if n not in bound and n not in self.defaults]
            raise InputError(
                f"missing input {listed(missing)}: expected {listed(needed)}, got {listed(given)}"
            )
        return [values[name] for name in self.names]


def as_dict(inputs: Inputs) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    found: dict[str, Any] = {}
    for pair in inputs if isinstance(inputs, Iterable) and not is_array(inputs) else [inputs]:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise InputError(f"inputs are a dict, or (name, array) pairs; got {described(pair)}")
        if pair[0] in found:
            raise InputError(f"input {pair[0]!r} is given twice")
        found[pair[0]] = pair[1]
    return found


@dataclass(frozen=True)
class ByPosition:
    """A function whose last arguments are keywords, called with all of them by position."""

    function: Callable[..., Any]
    keywords: tuple[str, ...]

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.function

    def __call__(self, *values: Any) -> Any:
        cut = len(values) - len(self.keywords)
        return self.function(*values[:cut], **dict(zip(self.keywords, values[cut:], strict=True)))

    @staticmethod
    def __hotloop_trace__(
        t: Tracer, target: Static, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
    ) -> Symbolic:
        keywords = t.inputs.pin(target).keywords
        named = dict(zip(keywords, args[-len(keywords) :], strict=True))
        return calls.call(t, Static(target.value.function), args[: -len(keywords)], named)


def by_position(
    function: Callable[..., Any], extra: int = 0
) -> tuple[Callable[..., Any], Parameters]:
    """A function that takes its inputs by position, and their names.

    A parameter `*args` gives as many inputs `args[k]` as it takes to have `extra` positional ones.
    """
    positional: list[str] = []
    keywords: list[str] = []
    parameters = inspect.signature(function).parameters.values()
    for p in parameters:
        if p.kind is p.VAR_POSITIONAL:
            positional += [f"{p.name}[{k}]" for k in range(extra - len(positional))]
        elif p.kind is not p.VAR_KEYWORD:
            (keywords if p.kind is p.KEYWORD_ONLY else positional).append(p.name)
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    adapted = ByPosition(function, tuple(keywords)) if keywords else function
    return adapted, Parameters((*positional, *keywords), defaults)


@dataclass(frozen=True)
class ArraySpec:
    cls: Any
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    order: str

    def stand_in(self) -> Any:
        if self.cls.__module__ == WEBGPU_ARRAYS:  # Only their device makes them.
            backend: Any = runtime().state.backend("webgpu")
            return backend.device.asarray(replace(self, cls=np.ndarray).stand_in())
        return self.cls(self.shape, self.dtype, order=self.order)


@dataclass(frozen=True)
class InputSpec:
    """One input as it was compiled for: an `ArraySpec` for each array, an example of all else."""

    name: str
    tree: trees.Tree
    leaves: tuple[Any, ...]

    @staticmethod
    def of(name: str, example: Any) -> InputSpec:
        leaves, tree = trees.flatten_object(example)
        return InputSpec(name, tree, tuple(map(_spec_of, leaves)))

    def stand_in(self) -> Any:
        """A value to trace with. Its arrays are plainly laid out, and their elements unset."""
        leaves = (x.stand_in() if isinstance(x, ArraySpec) else x for x in self.leaves)
        return trees.rebuild_object(self.tree, leaves)

    def conformed(self, value: Any, copies: list[tuple[Any, Any]]) -> Any:
        """The value as the code expects it. Each array that had to be copied is noted."""
        leaves, tree = trees.flatten_object(value)
        if tree != self.tree:
            expected = described(self.stand_in())
            raise InputError(f"input {self.name!r}: expected {expected}, got {described(value)}")
        made = []
        for k, (spec, leaf) in enumerate(zip(self.leaves, leaves, strict=True)):
            where = f"input {self.name!r}" + ("" if tree == trees.LEAF else f", item {k} of {tree}")
            conform = _conformed_array if isinstance(spec, ArraySpec) else _conformed_object
            made.append(conform(where, spec, leaf))
            if made[-1] is not leaf and is_array(leaf):
                copies.append((leaf, made[-1]))
        return trees.rebuild_object(tree, made)


def _spec_of(leaf: Any) -> Any:
    if not is_array(leaf) or (isinstance(leaf, np.ndarray) and type(leaf) is not np.ndarray):
        return leaf
    fortran = leaf.flags.f_contiguous and not leaf.flags.c_contiguous
    cls = getattr(leaf, "owning_type", type(leaf))  # A borrowed array is copied for each call.
    return ArraySpec(cls, leaf.dtype, leaf.shape, "F" if fortran else "C")


def described(value: Any) -> str:
    leaves, tree = trees.flatten_object(value)
    if tree != trees.LEAF:
        return "None" if value is None else f"a {type(value).__name__} {tree}"[:200]
    if is_array(leaves[0]):
        kind = "an array" if type(value) is np.ndarray else f"a {type(value).__module__} array"
        return f"{kind} of dtype {value.dtype} and shape {value.shape}"
    return f"a value of type {type(value).__name__}"


def _conformed_array(where: str, spec: ArraySpec, value: Any) -> Any:
    if not spec.shape and number_type(value):
        value = np.asarray(
            value, np.result_type(value, spec.dtype) if type(value) in _WEAK else None
        )
    if not isinstance(value, spec.cls):
        raise InputError(f"{where}: expected {described(spec.stand_in())}, got {described(value)}")
    if value.dtype != spec.dtype:
        raise InputError(f"{where}: expected dtype {spec.dtype}, got {value.dtype}")
    if value.ndim != len(spec.shape):
        raise InputError(
            f"{where}: expected rank {len(spec.shape)} with shape {spec.shape}, "
            f"got rank {value.ndim} with shape {value.shape}"
        )
    if value.shape != spec.shape:
        raise InputError(f"{where}: expected shape {spec.shape}, got {value.shape}")
    flags = value.flags
    plain = is_writeable(value) and getattr(flags, "aligned", True)
    if plain and (flags.c_contiguous if spec.order == "C" else flags.f_contiguous):
        return value
    return value.copy(order=spec.order)


_WEAK = (bool, int, float, complex)


def _conformed_object(where: str, example: Any, value: Any) -> Any:
    """A number of the example's dtype takes its class, and so does a Python number that fits."""
    if (dtype := number_type(example)) is None or type(value) is type(example):
        if type(value) is type(example) or (callable(value) and callable(example)):
            return value
        raise InputError(f"{where}: expected {described(example)}, got {described(value)}")
    number = value[()] if is_array(value) and not value.shape else value
    if number_type(number) is None:
        raise InputError(f"{where}: expected a scalar of dtype {dtype}, got {described(value)}")
    have = np.result_type(number, dtype.numpy) if type(number) in _WEAK else number.dtype
    if have != dtype.numpy:
        raise InputError(f"{where}: expected dtype {dtype}, got {np.result_type(number)}")
    return type(example)(number)

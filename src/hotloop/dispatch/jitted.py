"""`Jitted`: a function compiled for one signature."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hotloop.adaptive.forking import ForkLock
from hotloop.adaptive.live import runtime
from hotloop.adaptive.sites import Options
from hotloop.dispatch.auto import AutoProgram
from hotloop.dispatch.homes import home_of
from hotloop.dispatch.program import IN_PYTHON, MISS, Program, with_copies
from hotloop.dispatch.signature import (
    InputError,
    Inputs,
    InputSpec,
    Parameters,
    by_position,
    is_array,
    listed,
)
from hotloop.dispatch.travel import Made, parcelled
from hotloop.transforms import trees

Array = np.ndarray[Any, Any]


def outputs_of(result: Any) -> list[Array]:
    """A result as a flat list of arrays."""
    if type(result) is np.ndarray:
        return [result]
    if isinstance(result, np.generic):
        return [np.asarray(result)]
    found: list[Array] = []
    if type(result) is tuple:
        for item in result:
            found += (item,) if type(item) is np.ndarray else outputs_of(item)
        return found
    return [
        x if is_array(x) or hasattr(x, "__dlpack__") else np.asarray(x)
        for x in trees.flatten_object(result)[0]
    ]


def _stand_ins(specs: Sequence[InputSpec]) -> list[Any]:
    return [spec.stand_in() for spec in specs]


def visit_of(options: Options, values: Sequence[Any]) -> Callable[[Callable[..., Any]], Any] | None:
    """As `Backend.visit`, for a call that takes these values by position."""
    device = home_of(values) if options.device == "auto" else options.device
    return runtime().state.backend(device).visit(values, {}) if device == "cuda" else None


class _Artifact:
    """What clones share: the signature and the code, once an example has fixed them."""

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        pure: bool,
        specs: tuple[InputSpec, ...] | None = None,
    ) -> None:
        self.function, self.options, self.pure, self.specs = function, options, pure, specs
        self.program: Any = None
        self._lock = ForkLock(rank=0)

    def __reduce__(self) -> tuple[Any, ...]:
        """Code is for one process. Another reads it from its store, or compiles it."""
        made = Made(_Artifact, self.function, self.options, self.pure, self.specs)
        return parcelled(made, shared=True)

    def compile(self, names: Sequence[str], examples: Sequence[Any]) -> None:
        if visit := visit_of(self.options, examples):
            visit(lambda *own: self.compile(names, own))
        with self._lock:
            if self.program is None:
                specs = self.specs or tuple(map(InputSpec.of, names, examples))

                def build(device: str) -> Any:
                    options, values = replace(self.options, device=device), _stand_ins(specs)
                    return Program(
                        self.function, options, values, pure=self.pure, fixed_shapes=True
                    )

                device = self.options.device
                program = (
                    AutoProgram(build, _stand_ins(specs)) if device == "auto" else build(device)
                )
                if program.refusal:
                    raise program.refusal
                self.specs, self.program = specs, program

    def run_checked(self, values: Sequence[Any]) -> Any:
        """For inputs that the code has not taken as they are."""
        if visit := visit_of(self.options, values):
            return visit(lambda *own: self.run_checked(own))
        copies: list[tuple[Any, Any]] = []
        fitted = [
            spec.conformed(x, copies) for spec, x in zip(self.specs or (), values, strict=True)
        ]
        # Only the arrays themselves would show what the function writes, or returns a view of.
        usable = self.pure or not copies or not self.program.exposed
        result = self.program(*with_copies(fitted, self.program.copied)) if usable else MISS
        if result is not MISS and result is not IN_PYTHON:
            return result
        return self.function(*(with_copies(fitted, range(len(fitted))) if self.pure else values))


class Jitted:
    """A function compiled for one signature, by `Func.jit` or by `compile` of a jitted function."""

    __slots__ = ("__weakref__", "_artifact", "_bound", "_free", "_parameters", "_pick", "_preset")

    def __init__(
        self, artifact: _Artifact, parameters: Parameters, bound: Mapping[str, Any]
    ) -> None:
        self._artifact, self._parameters, self._bound = artifact, parameters, bound
        names = parameters.names
        self._free = tuple(name for name in names if name not in bound)
        self._preset = {**parameters.defaults, **bound}
        # With its last key repeated, the getter gives a tuple even for one name.
        self._pick = operator.itemgetter(*names, *names[-1:]) if names else lambda _: (None,)

    def run(self, inputs: Inputs) -> list[Array]:
        """Run on a dict of inputs, or on (name, array) pairs. Gives one array for each output."""
        result = self._apply(self._arranged(inputs))
        return [result] if type(result) is np.ndarray else outputs_of(result)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run on the inputs that are not bound, by position or name, as the function would."""
        free = self._free
        if len(args) > len(free):
            raise InputError(f"expected {len(free)} inputs ({listed(free)}), got {len(args)}")
        if len(args) == len(self._parameters.names) and not kwargs:
            return self._apply(args)
        pairs = zip(free, args, strict=False)
        return self._apply(self._arranged([*pairs, *kwargs.items()] if kwargs else dict(pairs)))

    def _arranged(self, inputs: Inputs) -> Sequence[Any]:
        """`Parameters.arranged`, with a short cut for a dict that has the right names."""
        if type(inputs) is dict:
            given = self._preset | inputs
            try:
                values: Sequence[Any] = self._pick(given)[:-1]
                if len(values) == len(given):
                    return values
            except KeyError:
                pass
        return self._parameters.arranged(inputs, self._bound)

    def _apply(self, values: Sequence[Any]) -> Any:
        artifact = self._artifact
        if (program := artifact.program) is None:
            artifact.compile(self._parameters.names, values)
            program = artifact.program
        result = program(*(with_copies(values, program.copied) if program.copied else values))
        return artifact.run_checked(values) if result is MISS or result is IN_PYTHON else result

    def clone(self) -> Jitted:
        """Another `Jitted` that shares the compiled code."""
        return Jitted(self._artifact, self._parameters, self._bound)

    __copy__ = clone

    def __reduce__(self) -> tuple[Any, ...]:
        return Jitted, (self._artifact, self._parameters, self._bound)

    def __repr__(self) -> str:
        return f"<hotloop.Jitted of {self._artifact.function!r}, taking {listed(self._free)}>"


def make_jitted(
    function: Callable[..., Any],
    parameters: Parameters,
    bound: Mapping[str, Any],
    options: Options,
    examples: Inputs | None,
    *,
    pure: bool,
) -> Jitted:
    artifact = _Artifact(function, options, pure)
    if examples is not None:
        artifact.compile(parameters.names, parameters.arranged(examples, bound))
    return Jitted(artifact, parameters, bound)


def jitted_from(function: Callable[..., Any], options: Options, examples: Sequence[Any]) -> Jitted:
    """Compile for these arguments. The result writes to its inputs as the function does."""
    adapted, parameters = by_position(function, len(examples))
    names = parameters.names
    if len(examples) > len(names):
        raise InputError(f"expected {len(names)} examples ({listed(names)}), got {len(examples)}")
    named = dict(zip(names, examples, strict=False))
    return make_jitted(adapted, parameters, {}, options, named, pure=False)

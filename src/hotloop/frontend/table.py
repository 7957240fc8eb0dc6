"""The table of library functions that have a compiled form.

A rule takes the tracer and then the function's own arguments, as symbolic values. If the
arguments do not fit its signature, or it raises NoLoweringError, the call becomes an opaque one.

The rules that are formulas over other rules load when a look-up first finds nothing.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from hotloop.frontend.errors import NoLoweringError
from hotloop.frontend.values import Symbolic
from hotloop.ir.primitives import PRIMITIVES

Rule = Callable[..., Symbolic]
R = TypeVar("R", bound=Rule)

FUNCTIONS: dict[int, Rule] = {}  # by the function's identity
METHODS: dict[str, Rule] = {}  # of arrays and NumPy scalars
UFUNC_METHODS: dict[str, Rule] = {}
KNOWN: list[tuple[Any, Rule]] = []  # each function itself, or its name, with its rule
_NAMED: dict[str, Rule] = {}  # as "module:name", until the program has imported that module

_FORMULAS = """arranging contractions counting distributions einsum elementwise grids padding
    scipy_matrices searching sequences small_matrices sorting special statistics stencils""".split()


@functools.cache
def _import_formulas() -> None:
    for module in _FORMULAS:
        importlib.import_module(f"hotloop.frontend.arrays.{module}")


def load_formulas() -> None:
    _import_formulas()
    for name, implementation in list(_NAMED.items()):
        module, _, path = name.partition(":")
        with contextlib.suppress(KeyError, AttributeError):
            found = operator.attrgetter(path)(sys.modules[module])
            FUNCTIONS[id(getattr(found, "__func__", found))] = implementation
            del _NAMED[name]


def function_rule(function: Any) -> Rule | None:
    primitive = isinstance(function, np.ufunc) and function.__name__ in PRIMITIVES
    if id(function) not in FUNCTIONS and not primitive:
        load_formulas()
    return FUNCTIONS.get(id(function))


def method_rule(methods: Mapping[str, Rule], name: str) -> Rule | None:
    if name not in methods:
        load_formulas()
    return methods.get(name)


def rule(*functions: Any, method: str = "", ufunc_method: str = "") -> Callable[[R], R]:
    def register(implementation: R) -> R:
        FUNCTIONS.update((id(f), implementation) for f in functions if not isinstance(f, str))
        _NAMED.update((f, implementation) for f in functions if isinstance(f, str))
        KNOWN.extend((function, implementation) for function in functions)
        METHODS.update(dict.fromkeys(method.split(), implementation))
        UFUNC_METHODS.update(dict.fromkeys(ufunc_method.split(), implementation))
        return implementation

    return register


def apply_rule(
    t: object, implementation: Rule, args: Sequence[Any], kwargs: Mapping[str, Symbolic]
) -> Symbolic:
    try:
        return implementation(t, *args, **kwargs)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise  # It comes from inside the rule, and so is a fault.
        raise NoLoweringError("these arguments have no compiled form") from None

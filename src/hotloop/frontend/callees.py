"""Which functions may be called opaquely, and what such a call can do besides give a result."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from hotloop.frontend.inputs import FORTRAN_MODULES, is_function, library_of, name_of
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import Array, Foreign, Method, Scalar, Static, Symbolic
from hotloop.ir.samplers import families

GENERATORS = tuple(families())
# These change how later code behaves, or run the caller's code, so Python has to make the call.
_NEVER = frozenset(
    """seterr seterrcall setbufsize errstate printoptions resize setflags setfield nditer
    nested_iters vectorize frompyfunc bmat set_bit_generator""".split()
)
_GENERATOR_MAKERS = (np.random.default_rng, np.random.RandomState, random.Random)
_LIBRARIES = ("numpy", "scipy", "math", "cmath")
_PURE_MODULES = ("numpy.linalg", "numpy.fft", "scipy.fft", "scipy.special", "math", "cmath")
_PROBED_MODULES = ("numpy", "scipy.linalg", "scipy.ndimage", "scipy.signal", *_PURE_MODULES)
_STATEFUL_MODULES = tuple(f"numpy.{n}" for n in "random testing f2py ctypeslib distutils".split())
_STATEFUL_WORDS = "save load file txt dump memmap regex info show set_ test backend add_".split()
_SORTS = frozenset(["sort", "argsort", "partition", "argpartition", "lexsort", "sort_complex"])
_WRITERS = frozenset(
    """copyto put place putmask put_along_axis fill_diagonal at shuffle byteswap nan_to_num
    median nanmedian percentile quantile nanpercentile nanquantile""".split()
)
_WRITING_METHODS = _WRITERS | {"sort", "partition", "fill"}


@dataclass(frozen=True)
class Callee:
    """What is known of a function that is called opaquely."""

    name: str
    module: str
    stand_in: Callable[..., Any] | None  # safe to call while tracing
    effect: bool = True  # calling it twice differs from calling it once
    writes: bool = True  # it may write to its arguments, whatever they are
    expected_under_strict: bool = False
    inputs: int | None = 1  # arrays that it takes before any that may be an `out`; None for all
    generator: Static | Foreign | None = None  # the one that it is a method of

    @property
    def is_raw(self) -> bool:
        """Whether it is a bare routine of BLAS or LAPACK."""
        return self.module in FORTRAN_MODULES

    def may_write(self, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]) -> bool:
        if self.writes or any(name.startswith(("out", "overwrite")) for name in kwargs):
            return True
        return self.inputs is not None and any(isinstance(a, Array) for a in args[self.inputs :])

    def may_return_argument(self, kwargs: Mapping[str, Symbolic]) -> bool:
        """Whether it works in place if it can, which its caller may test with `is`."""
        return self.is_raw or any(name.startswith("overwrite") for name in kwargs)


PRINT = Callee("print", "builtins", lambda *_, **__: None, True, False, True, None)
FORMATTING = Callee("string formatting", "builtins", lambda *_: "", False, False, True, None)


def is_generator(value: Any) -> bool:
    return type(value) in GENERATORS


def is_random(value: Any) -> bool:
    """Whether it is a generator's bound method, or makes a generator."""
    bound = isinstance(value, MethodType | BuiltinMethodType) and is_generator(value.__self__)
    return bound or value is random.Random


def spare_generator(cls: Any) -> Any:
    return cls(0 if cls is random.Random else np.random.PCG64(0))


def identify(t: Tracer, target: Symbolic) -> Callee | None:
    """None unless the target may be called opaquely."""
    match target:
        case Method(Array() | Scalar(), name) if name not in _NEVER and not name.startswith("__"):
            stateful = _is_stateful(name)
            stand_in = None if stateful else _method(name)
            writes = name in _WRITING_METHODS
            return Callee(name, "numpy", stand_in, stateful, writes, name in _SORTS, inputs=0)
        case Method(Static(np.ufunc() as ufunc), name):
            return Callee(f"{ufunc.__name__}.{name}", "numpy", _method(name), False, name == "at")
        case Method(Static(held) as owner, name) if is_generator(held):
            return _draw(owner, type(held), name, bound=False)
        case Method(Foreign(cls=cls) as owner, name) if cls in GENERATORS:
            return _draw(owner, cls, name, bound=False)
        case Method(Static(str()), "format"):
            return FORMATTING
        case Static(value) if value is str or value is repr or value is format:
            return FORMATTING
        case Static(value) if value is round:
            return Callee("round", "builtins", round, False, False, True, None)
        case Static(value) if any(value is maker for maker in _GENERATOR_MAKERS):
            return Callee(
                value.__name__, "numpy.random", lambda *_, **__: value(0), True, False, True
            )
        case Static(value) if value is np.random.seed:
            return Callee("seed", "numpy.random", lambda *_, **__: None, True, False, True)
        case Static(value) if value is print:
            return PRINT
        case Static(value) if is_generator(getattr(value, "__self__", None)):
            return _bound_draw(t, target)
        case Static(value) if value is np.random.ranf or value is np.random.sample:
            shared = Static(np.random.rand.__self__)  # type: ignore[attr-defined]
            return _draw(shared, np.random.RandomState, "random", bound=True)
        case Static(np.ufunc() as ufunc):
            return Callee(f"numpy.{ufunc.__name__}", "numpy", ufunc, False, False, False, ufunc.nin)
        case Static(value, pinned=True) if is_function(value) or type(value) is type(np.sum):
            module, name = library_of(value) or "", name_of(value)
            if module.startswith(_LIBRARIES) and (name not in _NEVER or value is np.resize):
                return _library_function(value, module, name)
    return None


def _is_stateful(name: str) -> bool:
    return any(word in name for word in _STATEFUL_WORDS)


def _method(name: str) -> Callable[..., Any]:
    return lambda owner, *args, **kwargs: getattr(owner, name)(*args, **kwargs)


def _bound_draw(t: Tracer, method: Static) -> Callee | None:
    """Python makes a new bound method at each look, so its parts are guarded and it is not."""
    held = method.value
    if isinstance(held, MethodType):
        if held.__func__ is not getattr(type(held.__self__), held.__name__, None):
            return None
        t.inputs.read("get_attr", method, "__func__", held.__func__, constant=True)
    else:
        t.inputs.attribute(method, "__name__")
    owner = t.inputs.attribute(method, "__self__")
    assert isinstance(owner, Static)
    return _draw(owner, type(owner.value), held.__name__, bound=True)


def _draw(owner: Static | Foreign, cls: type, name: str, *, bound: bool) -> Callee:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        return getattr(spare_generator(cls), name)(*(args if bound else args[1:]), **kwargs)

    # Only the draws that take no parameters have an `out`.
    inputs = 0 if name == "random" or name.startswith("standard_") else None
    return Callee(name, "numpy.random", stand_in, True, name == "shuffle", True, inputs, owner)


def _library_function(function: Any, module: str, name: str) -> Callee:
    stateful = module.startswith(_STATEFUL_MODULES) or _is_stateful(name)
    # LAPACK prints a complaint about sizes that do not agree, as those of stand-ins may not.
    probed = module.startswith(_PROBED_MODULES) and not stateful and module not in FORTRAN_MODULES
    writes = name in _WRITERS or not module.startswith(("numpy", *_PURE_MODULES))
    usual = module.startswith(("numpy.linalg", "numpy.fft", "numpy.random")) or name in _SORTS
    inputs = None if module.startswith("numpy.linalg") else 1
    stand_in = function if probed else None
    return Callee(f"{module}.{name}", module, stand_in, stateful, writes, usual, inputs)

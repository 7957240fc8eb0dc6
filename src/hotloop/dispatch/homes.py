"""Which GPU a call's arrays live on, for a function that was given no device.

CuPy's and WebGPU's arrays follow NumPy's rules, so compiled code can stand in for any function of
them. torch's tensors do not: `x.std()` and `x.max(0)` mean other things there, and autograd has to
see each operation. They go to compiled code only if the function's bytecode shows that it cannot
tell the difference.
"""

from __future__ import annotations

import builtins
import dis
import functools
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from hotloop.adaptive.live import runtime

_DLPACK_CUDA = 2
WEBGPU_ARRAYS = "hotloop.backends.webgpu.arrays"
_DEEPEST, _LONGEST = 2, 32  # of the containers that are looked into

_PLAIN = frozenset([bool, int, float, str, type(None)])
_ON_HOST = _PLAIN | {np.ndarray, np.float64}
_BUILTINS = frozenset("abs enumerate float int len max min range reversed sum tuple zip".split())
# Attributes that mean the same for a tensor, and those that suit code which is written for NumPy.
_ALIKE = frozenset("T mT ndim reshape shape swapaxes".split())
_OF_NUMPY = _ALIKE | frozenset("astype copy dtype mean sum".split())


def home_of(args: Sequence[Any]) -> str | None:
    """The back end on whose device an argument lives."""
    for arg in args:
        cls = type(arg)
        if cls.__module__ == WEBGPU_ARRAYS:
            return "webgpu"
        foreign = cls is not np.ndarray and hasattr(cls, "__dlpack_device__")
        if foreign and arg.__dlpack_device__()[0] == _DLPACK_CUDA:
            return "cuda"
    return None


def home_of_call(function: FunctionType, args: Sequence[Any]) -> str | None:
    """The back end that can take a call, with no change to what it does."""
    if _ON_HOST.issuperset(map(type, args)):
        return None
    leaves = list(_leaves(args, _DEEPEST))
    if any(issubclass(type(leaf), np.ndarray) and leaf.ndim for leaf in leaves):
        return None  # Whether arrays of two devices go together is for the function to say.
    for cls in set(map(type, leaves)) - _PLAIN:
        if cls.__module__ == WEBGPU_ARRAYS:
            return "webgpu"
        if cls is getattr(sys.modules.get("cupy"), "ndarray", None):
            is_mixed = any(type(leaf).__module__.startswith(("torch", "jax")) for leaf in leaves)
            return "cuda" if not is_mixed and _can_open_cuda(leaves) else None
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    tensors = [leaf for leaf in leaves if issubclass(type(leaf), tensor)]
    if not tensors or not _are_plain_arrays(tensors):
        return None
    others = (leaf for leaf in leaves if not issubclass(type(leaf), tensor))
    return "cuda" if is_array_code(function, others) and _can_open_cuda(tensors) else None


def _leaves(values: Iterable[Any], depth: int) -> Iterator[Any]:
    for value in values:
        if type(value) in (tuple, list, dict) and depth and len(value) <= _LONGEST:
            yield from _leaves(value.values() if type(value) is dict else value, depth - 1)
        else:
            yield value


def _are_plain_arrays(tensors: Sequence[Any]) -> bool:
    """Whether they are on CUDA, and torch would neither record them nor promote them otherwise."""
    torch = sys.modules["torch"]
    if not all(type(t) is torch.Tensor and t.is_cuda and not t.requires_grad for t in tensors):
        return False
    if torch.is_autocast_enabled() or any(t.layout is not torch.strided for t in tensors):
        return False
    return {t.dtype for t in tensors} - {torch.bool} in ({torch.float32}, {torch.float64})


def _can_open_cuda(leaves: Sequence[Any]) -> bool:
    """Whether hotloop runs on the GPU that holds these arrays, and that GPU is current."""
    if (device := _cuda_device()) is None:
        return False
    places = (getattr(leaf, "device", None) for leaf in leaves if type(leaf) not in _PLAIN)
    numbers = {getattr(place, "id", getattr(place, "index", None)) for place in places}
    current = sys.modules["cupy"].cuda.runtime.getDevice()
    return {n for n in numbers if type(n) is int} | {current} == {device.number}


@functools.cache
def _cuda_device() -> Any:
    try:
        return runtime().state.backend("cuda").device  # type: ignore[attr-defined]
    except RuntimeError:
        return None


def is_array_code(function: FunctionType, arguments: Iterable[Any] = ()) -> bool:
    """Whether a function and its helpers use only operators, numbers, NumPy and hotloop."""
    waiting, seen = [function, *arguments], set[FunctionType]()
    attributes, libraries = set[str](), set[str]()
    while waiting:
        value: Any = waiting.pop()
        if type(value) in _PLAIN or issubclass(type(value), np.number):
            continue
        if hasattr(type(value), "__hotloop__"):
            waiting.append(value.__wrapped__)
        elif (library := _library_of(value)) in ("numpy", "hotloop", "math"):
            libraries.add(library)
        elif type(value) is not FunctionType:
            return False
        elif value not in seen:
            seen.add(value)
            names, own = _names_in(value.__code__, value.__code__.co_freevars)
            attributes |= own
            waiting += _leaves(_referred_to(value, names), _DEEPEST)
    return attributes <= (_OF_NUMPY if "numpy" in libraries else _ALIKE)


def _library_of(value: Any) -> str:
    if isinstance(value, np.ufunc):
        return "numpy"
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]


def _referred_to(function: FunctionType, names: Iterable[str]) -> Iterator[Any]:
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for name in names:
        try:
            yield cells[name].cell_contents if name in cells else function.__globals__[name]
        except (KeyError, ValueError):
            yield None if name in _BUILTINS else builtins


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType, free: tuple[str, ...]) -> tuple[frozenset[str], frozenset[str]]:
    """The outer names that code reads, and the attributes that it reads of anything else."""
    names, attributes, is_outer = set[str](), set[str](), False
    for each in dis.get_instructions(code):
        if each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            attributes.update([] if is_outer else [each.argval])
        elif each.opname in ("IMPORT_NAME", "STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"):
            escapes = each.opname != "STORE_DEREF" or each.argval in free
            attributes.update([each.opname] * escapes)
        elif isinstance(each.argval, CodeType):
            inner = _names_in(each.argval, free)
            names, attributes = names | inner[0], attributes | inner[1]
        else:
            is_free = each.opname == "LOAD_DEREF" and each.argval in free
            if is_outer := is_free or each.opname == "LOAD_GLOBAL":
                names.add(each.argval)
    return frozenset(names), frozenset(attributes)

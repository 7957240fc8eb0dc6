"""Sends an eager call to the runner for its kind of array.

A runner has `project`, `record` and `pull`, which take checked operands and a mask of one axis.
What `record` keeps for `pull` is as in `spelling`, or else one function of the cotangent.
"""

from __future__ import annotations

import functools
import importlib
import operator
import sys
from collections.abc import Callable
from typing import Any

from hotloop.ops.operands import Operand, as_mask, as_threshold, check_cotangent, checked, described
from hotloop.ops.spelling import Traced

_MODULES = {"torch": "torch_tensors", "CuPy": "cupy_arrays", "hotloop": "webgpu"}
_MOST_KNOWN = 4096
_known: dict[Any, Any] = {}  # runners, since checking takes longer than a small kernel does
_hidden: dict[Any, Any] = {}  # functions, as `torch.compile` does not see them


def _module(library: str) -> Any:
    return importlib.import_module(f"hotloop.ops.{_MODULES.get(library, 'compiled')}")


def _runner(output: Operand, *arrays: Any) -> Any:
    return _module(output.library).runner(output, *arrays)


def _about(array: Any) -> Any:
    if array is None:
        return None
    cls: Any = type(array)
    return cls, array.shape, array.dtype, _device_reader(cls)(array)


@functools.lru_cache(maxsize=64)
def _device_reader(cls: type) -> Callable[[Any], Any]:
    """What most quickly tells one device from another."""
    if issubclass(cls, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return operator.attrgetter("data.device_id")
    return operator.attrgetter("device") if hasattr(cls, "device") else type


def _remembered(runner: Any, *arrays: Any) -> Any:
    if len(_known) >= _MOST_KNOWN:
        _known.clear()
    _known[tuple(map(_about, arrays))] = runner
    return runner


def _forward(method: str, x: Any, weight: Any, threshold: Any, mask: Any) -> Any:
    if type(mask) in (list, tuple):
        first = described("x", x)
        mask = _module(first.library).beside(x, as_mask(first, mask))
    torch = sys.modules.get("torch")
    if torch and torch.is_autocast_enabled() and isinstance(x, torch.Tensor):
        x, weight, mask = _module("torch").autocast(x, weight, mask)
    try:
        runner = _known[_about(x), _about(weight), _about(mask)]
    except (AttributeError, KeyError, TypeError):
        runner = _remembered(_runner(checked(x, weight, mask), x, weight, mask), x, weight, mask)
    if type(threshold) is not float:
        threshold = as_threshold(threshold)
    if mask is not None and mask.ndim != 1:
        is_row = set(mask.shape[:-1]) == {1}  # Indexing leaves a WebGPU array on its device.
        mask = mask[(0,) * (mask.ndim - 1)] if is_row else mask.reshape(-1)
    return getattr(runner, method)(x, weight, threshold, mask)


def _pull(cotangent: Any, *kept: Any) -> Any:
    if len(kept) == 1:
        return kept[0](cotangent)
    gate, x, weight, mask = kept
    try:
        runner = _known[_about(cotangent), _about(gate), _about(x), _about(weight), _about(mask)]
    except (AttributeError, KeyError, TypeError):
        output = described("the output", x)._replace(shape=tuple(gate.shape))
        check_cotangent(cotangent, output)
        runner = _remembered(_runner(output, x, weight, mask), cotangent, gate, x, weight, mask)
    return runner.pull(cotangent, gate, x, weight, mask)


def _run(function: Any, *args: Any) -> Any:
    """`torch.compile` has to leave this call alone, and not trace hotloop's own code."""
    if "torch._dynamo" not in sys.modules:
        return function(*args)
    torch = sys.modules["torch"]
    if not torch.compiler.is_dynamo_compiling():  # Hiding costs as much as a launch.
        watcher = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", object)
        if watcher() is None:
            return function(*args)
    if function not in _hidden:
        _hidden[function] = torch.compiler.disable(function)
    return _hidden[function](*args)


project = Traced("project", functools.partial(_run, _forward, "project"))
record = Traced("record", functools.partial(_run, _forward, "record"))
pull = Traced("pull", functools.partial(_run, _pull))

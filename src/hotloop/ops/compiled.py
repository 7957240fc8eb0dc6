"""Eager calls on the CPU and on WebGPU, which run the spelling as jitted functions."""

from __future__ import annotations

import functools
from types import FunctionType
from typing import Any

from hotloop.dispatch.decorator import jit
from hotloop.lowering import thresholds
from hotloop.ops import spelling
from hotloop.ops.operands import Operand


def _project(x: Any, weight: Any, threshold: float, mask: Any) -> Any:
    return spelling.project(x, weight, threshold, mask, "direct")


def _record(x: Any, weight: Any, threshold: float, mask: Any) -> Any:
    return spelling.record(x, weight, threshold, mask, "direct")


def _pull(cotangent: Any, gate: Any, x: Any, weight: Any, mask: Any) -> Any:
    return spelling.pull(cotangent, gate, x, weight, mask)


class Compiled:
    """Variants belong to a code object, which may have only so many. So these are copies."""

    def __init__(self, device: str) -> None:
        self.project, self.record, self.pull = (
            jit(FunctionType(f.__code__.replace(), globals()), device=device, mode="sync")
            for f in (_project, _record, _pull)
        )


@functools.lru_cache(maxsize=256)
def _for_kind(device: str, *kind: object) -> Compiled:
    return Compiled(device)


def compiled(device: str, *arrays: Any) -> Compiled:
    """For operands with these dtypes, these axes of length 1, and about these proportions."""
    given, (batch, _, length, _) = (a for a in arrays if a is not None), arrays[0].shape
    rows = 3 * length < batch, batch * length < 2 * thresholds.FEW_ROWS
    return _for_kind(device, rows, *((a.dtype, *(n == 1 for n in a.shape)) for a in given))


def runner(output: Operand, *arrays: Any) -> Compiled:
    return compiled(output.kind, *arrays)


def beside(x: Any, values: Any) -> Any:
    """A NumPy array, on the device of another."""
    return values

"""The projection in a traced function.

Whatever `operands.py` would refuse is a failed check here, so that Python raises its error.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hotloop.frontend import calls
from hotloop.frontend.arrays.core import broadcast_shape, cast, expand
from hotloop.frontend.arrays.reshaping import flat
from hotloop.frontend.coerce import element, fixed
from hotloop.frontend.errors import NoLoweringError, WillRaiseError
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import Array, Foreign, Scalar, Static, Symbolic, class_of, is_none
from hotloop.ir.graph import use
from hotloop.ir.sizes import ONE
from hotloop.ops import calls as eager
from hotloop.ops import spelling
from hotloop.ops.operands import NO_GRADIENT

_FUSION = Static("fusion")


def project(t: Tracer, *args: Symbolic) -> Symbolic:
    return _forward(t, eager.project, spelling.project, args)


def record(t: Tracer, *args: Symbolic) -> Symbolic:
    return _forward(t, eager.record, spelling.record, args)


def _forward(t: Tracer, call: Any, spelled: Any, args: Sequence[Symbolic]) -> Symbolic:
    *others, mask = args
    if class_of(mask) in (list, tuple):
        # A transform cannot walk a long list, but it can hand one of its inputs to NumPy.
        if isinstance(mask, Foreign) and not t.has_heap and mask.source in t.inputs.examples:
            mask = Static(t.inputs.examples[mask.source], mask.source, pinned=False)
        return calls.call(t, Static(_with_listed_mask), [Static(call), *others, mask], {})
    return calls.call(t, Static(spelled), [*_checked(t, *args), _FUSION], {})


def _with_listed_mask(call: Any, x: Any, weight: Any, threshold: Any, mask: Any) -> Any:
    """The conversion may be a library call, so the checks need a statement of their own."""
    values = np.asarray(mask)
    if values.dtype.kind == "f":
        values = values.astype(x.dtype)
    return call(x, weight, threshold, values)


def pull(t: Tracer, cotangent: Symbolic, *kept: Symbolic) -> Symbolic:
    closed, x = kept[0], kept[-3:][0]
    if not (isinstance(closed, Array) and isinstance(x, Array)):
        raise NoLoweringError(
            "the pullback of an eager call, whose arrays compiled code cannot take"
        )
    if not isinstance(cotangent, Array) or (len(cotangent.shape), cotangent.dtype) != (4, x.dtype):
        raise WillRaiseError("a cotangent that does not match the result")
    for given, wanted in zip(cotangent.shape, closed.shape, strict=True):
        t.require_equal(given, wanted)
    return calls.call(t, Static(spelling.pull), [cotangent, *kept], {})


def matmul(t: Tracer, a: Array, b: Array, form: Symbolic, phase: Symbolic) -> Array:
    t.require_equal(a.shape[-1], b.shape[-2])
    batch = broadcast_shape(t, [a.shape[:-2], b.shape[:-2]])
    factors = [expand(t, factor.view, (*batch, *factor.shape[-2:])) for factor in (a, b)]
    marks = {"form": fixed(t, form, "the form"), "phase": fixed(t, phase, "the phase")}
    shape = (*batch, a.shape[-2], b.shape[-1])
    return Array(t.builder.array("matmul", factors, a.dtype, shape, **marks))


def _checked(
    t: Tracer, x: Symbolic, weight: Symbolic, threshold: Symbolic, mask: Symbolic
) -> list[Symbolic]:
    if not (isinstance(x, Array) and isinstance(weight, Array)):
        raise WillRaiseError("an operand that is not an array")
    if len(x.shape) != 4 or len(weight.shape) not in (3, 4):
        raise WillRaiseError("an operand of the wrong rank")
    if x.dtype is not weight.dtype or x.dtype.kind != "f":
        raise WillRaiseError("an operand of the wrong dtype")
    *leading, heads, inner, latent = weight.shape
    for size in leading:
        t.require_equal(size, ONE)
    t.require_equal(x.shape[3], inner)
    if not t.assumptions.equal(x.shape[1], ONE):
        t.require_equal(x.shape[1], heads)
    if isinstance(threshold, Array) and not threshold.shape:
        threshold = element(t, threshold)
    if not isinstance(threshold, Scalar) or threshold.dtype.kind == "c":
        raise WillRaiseError("a threshold that is not a real number")
    shift = cast(t, threshold, x.dtype)
    assert isinstance(shift, Scalar)
    refusal = NO_GRADIENT.format("threshold")
    shift = Scalar(use(t.builder.emit("cast", [shift.operand], [x.dtype], inert=refusal)[0]))
    if not is_none(mask):
        if not isinstance(mask, Array) or (mask.dtype.is_inexact and mask.dtype is not x.dtype):
            raise WillRaiseError("a mask of the wrong type")
        line = flat(t, mask)
        t.require_equal(line.shape[0], latent)
        refusal = NO_GRADIENT.format("mask")
        mask = Array(t.builder.array("cast", [line.view], line.dtype, line.shape, inert=refusal))
    return [x, weight, shift, mask]

"""The operations of the graph, other than the elementwise ones in `ir.primitives`.

Array operands are views that already have the shape that the operation works on, so broadcasting
and transposing are in their index maps. Where an array operand is expected, a scalar stands for
itself at every position, and an `Expr` may mention the axes.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

from hotloop.ir.flags import is_writeable


class Form(enum.Flag):
    """Where an operation may stand: before lowering, after it, or both."""

    ARRAY = enum.auto()
    LOWERED = enum.auto()
    BOTH = ARRAY | LOWERED


class Box(enum.Enum):
    """How an operand becomes a Python object."""

    PYTHON = "python"  # a Python number
    NUMPY = "numpy"  # a NumPy scalar
    ARRAY = "array"  # the array that owns the memory if the view is all of it, else a new view
    VIEW = "view"  # a new view
    READ_ONLY = "read-only"  # a new view that cannot be written
    READ_ONLY_ARRAY = "read-only array"  # as ARRAY if the owner cannot be written, else READ_ONLY
    OBJECT = "object"

    @property
    def is_writeable(self) -> bool:
        return self not in (Box.READ_ONLY, Box.READ_ONLY_ARRAY)

    def may_be(self, owner: Any) -> bool:
        """Whether a view of all of an array is boxed as that array."""
        if self is Box.READ_ONLY_ARRAY:
            return not is_writeable(owner)
        return self is Box.ARRAY


# Their effects reach beyond the graph's arrays, so a graph that has one cannot be run on trial.
DRAWS = ("draw", "draw_into")
UNREPEATABLE = ("call", *DRAWS)

# The `id` of an exit that needs no Python to finish: it returns its one operand, or all as a tuple.
RETURN_ONE, RETURN_TUPLE = -1, -2


@dataclass(frozen=True)
class Op:
    form: Form
    meaning: str
    effect: bool = False  # stays even if no result is used


OPS = {
    # Reading and guarding inputs. Whatever fails here is a guard miss.
    "get_attr": Op(Form.BOTH, "(object, name) -> object", effect=True),
    "get_item": Op(Form.BOTH, "(tuple, list or dict, key) -> object", effect=True),
    "get_global": Op(Form.BOTH, "(function, name) -> global or builtin", effect=True),
    "get_cell": Op(Form.BOTH, "(function) {index} -> a closure cell's content", effect=True),
    "is": Op(Form.BOTH, "(object, object) -> bool"),
    "type_is": Op(Form.BOTH, "(object, class) -> bool"),
    "equals": Op(Form.BOTH, "(object, object) -> bool"),
    "length": Op(Form.BOTH, "(tuple, list or dict) -> int64"),
    "unbox": Op(Form.BOTH, "(number of a known class) {box} -> scalar", effect=True),
    "unbox_array": Op(
        Form.BOTH,
        "(array of a known class) {rank, axes, writeable} -> array of the listed axes; "
        "guards dtype, rank, alignment and the writeable flag",
        effect=True,
    ),
    "guard": Op(Form.BOTH, "(bool)", effect=True),
    "dim": Op(Form.BOTH, "(unboxed array) {axis} -> int64"),
    "stride": Op(Form.BOTH, "(array) {axis} -> int64, in elements"),
    "address": Op(Form.BOTH, "(array) -> int64, in bytes"),
    # Control.
    "if": Op(Form.BOTH, "(bool) [then, else] -> what the block that ran yields"),
    "loop": Op(
        Form.BOTH,
        "(count, carried...) [(trip, carried...) yields (go on, carried...)] -> carried",
    ),
    "recursion": Op(
        Form.BOTH,
        "(levels, scalars...) [(scalars...) yields scalars] -> (ok, scalars...): runs the block, "
        "which has no effects. Not ok if it exits, or recurses more levels deep",
        effect=True,
    ),
    "recurse": Op(Form.BOTH, "(scalars...) -> what the innermost `recursion` yields", effect=True),
    "check": Op(Form.BOTH, "(bool, live...) {id, boxes}: exit unless it holds", effect=True),
    "exit": Op(Form.BOTH, "(live...) {id, boxes}: leave the graph", effect=True),
    "call": Op(
        Form.BOTH,
        "(callable, arguments...) {boxes, fresh, writes} -> (ok, object, object...): calls Python. "
        "A tuple as the result is ok and fills the later objects; anything else fills the first",
        effect=True,
    ),
    "draw": Op(
        Form.BOTH,
        "(generator, parameters...) {sampler, family} -> scalar: see `ir.samplers`",
        effect=True,
    ),
    "draw_into": Op(
        Form.BOTH,
        "(dense view, generator, parameters...) {sampler, family}: a draw for each element",
        effect=True,
    ),
    "empty": Op(Form.BOTH, "() {storage, once lowered} -> array"),
    # Arrays. An elementwise primitive with an array result belongs here too.
    "read": Op(Form.ARRAY, "(view of one element) -> scalar"),
    "write": Op(Form.ARRAY, "(view, value[, mask]), as if all were read first", effect=True),
    "restride": Op(Form.BOTH, "(view, strides...) -> array that starts where the view starts"),
    "reduce": Op(
        Form.ARRAY,
        "(view) {op, axes, pairwise} -> array, or scalar if no axis is left: folds the last axes. "
        "One that is a matrix product also has a `phase`",
    ),
    "scan": Op(Form.ARRAY, "(view) {op, axis} -> array of running results, in order"),
    "matmul": Op(Form.ARRAY, "(view [..., m, k], view [..., k, n]) -> array [..., m, n]"),
    "gather": Op(Form.ARRAY, "(view, indices...) -> out[i] = view[i, indices[0][i], ...]"),
    "scatter": Op(
        Form.ARRAY,
        "(view, value, indices...): view[i, indices[0][i], ...] = value[i], in order",
        effect=True,
    ),
    "compress": Op(Form.ARRAY, "(mask, value) -> the values where the mask holds, in order"),
    "product": Op(
        Form.BOTH,
        "(views..., scalars...) {recipe, typical}: a fused matrix product; see `ir.recipes`",
        effect=True,
    ),
    "tally": Op(Form.BOTH, "(elements) {route, reason}: counts a projection's route", effect=True),
    # Lowered form: an array is a flat run of elements, and a view has one index, its offset.
    "load": Op(Form.LOWERED, "(array, offset) -> scalar"),
    "store": Op(Form.LOWERED, "(array, offset, scalar)", effect=True),
    "kernel": Op(
        Form.LOWERED, "(extents...) {typical} [(positions...)]: any order, or all at once"
    ),
    "fold": Op(
        Form.LOWERED,
        "(extents...) {op, pairwise, typical} [(positions...) yields scalar] -> scalar, any order",
    ),
    "gemm": Op(Form.LOWERED, "(out, a, b): a library's matrix product", effect=True),
    "threads": Op(Form.LOWERED, "() -> int64: how many share out a parallel loop on a CPU"),
    "free": Op(Form.LOWERED, "(array or object): its last use is past", effect=True),
}

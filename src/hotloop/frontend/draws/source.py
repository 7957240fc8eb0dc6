"""One generator while a draw from it is traced, and the steps that the rules share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hotloop.frontend.arrays.core import as_numeric, broadcast_shape, filled, stretched
from hotloop.frontend.arrays.creation import new_shape
from hotloop.frontend.coerce import element
from hotloop.frontend.errors import CompileError, NoLoweringError, UnsupportedError, WillRaiseError
from hotloop.frontend.table import R, Rule
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    Array,
    Foreign,
    Numeric,
    Scalar,
    Static,
    Symbolic,
    class_of,
    is_none,
)
from hotloop.ir.builder import TRUE
from hotloop.ir.dtypes import DType
from hotloop.ir.graph import Operand, Ref, Value, View, use
from hotloop.ir.samplers import families
from hotloop.ir.sizes import Expr, Shape

RULES: dict[tuple[str, str], Rule] = {}  # by the family and the method's name


def method(
    *, both: str = "", legacy: str = "", modern: str = "", python: str = ""
) -> Callable[[R], R]:
    """Register a rule for methods of `RandomState`, `Generator`, both, or `random.Random`."""

    def register(rule: R) -> R:
        families = {"legacy": f"{both} {legacy}", "modern": f"{both} {modern}", "python": python}
        for family, names in families.items():
            RULES.update({(family, name): rule for name in names.split()})
        return rule

    return register


@dataclass
class Source:
    t: Tracer
    owner: Static | Foreign
    drawn: bool = False

    @property
    def generator(self) -> Value | Ref:
        owner = self.owner
        return owner.source if isinstance(owner, Foreign) else self.t.inputs.source(owner)

    @property
    def family(self) -> str:
        return families()[class_of(self.owner)]

    @property
    def legacy(self) -> bool:
        return self.family == "legacy"

    def begin(self) -> None:
        """Announce the effect, after which nothing may be checked."""
        if not self.drawn:
            self.t.effect()
            self.drawn = True

    def inline(self, helper: Callable[..., object], *args: Symbolic) -> Symbolic:
        """Trace a function of `sequences`."""
        self.t.allow_effect()
        location = self.t.builder.location
        try:
            return self.t.evaluator.inline(self.t, Static(helper), [self.owner, *args], {})
        except CompileError as error:
            raise CompileError(error.reason, *location) from None

    def one(self, sampler: str, dtype: DType, *parameters: Operand) -> Operand:
        self.begin()
        operands = self.generator, *parameters
        made = self.t.builder.emit("draw", operands, [dtype], sampler=sampler, family=self.family)
        return use(made[0])

    def draw(
        self, sampler: str, dtype: DType, shape: Shape | None, *parameters: Numeric
    ) -> Numeric:
        """A scalar if there is no shape. Parameters that are arrays have the shape."""
        t, operands = self.t, [p.operand if isinstance(p, Scalar) else p.view for p in parameters]
        if shape is None:
            return Scalar(self.one(sampler, dtype, *operands))
        self.begin()
        result = filled(t, shape, None, dtype)
        if all(isinstance(parameter, Scalar) for parameter in parameters):
            operands = [result.view, self.generator, *operands]
            t.builder.emit("draw_into", operands, sampler=sampler, family=self.family)
            return result

        def at_each(*at: Expr) -> None:
            here = [read(t, o, *at) if isinstance(o, View) else o for o in operands]
            store(t, result.view, at, self.one(sampler, dtype, *here))

        in_order(t, shape, at_each)
        return result


def numeric(t: Tracer, value: Symbolic, kinds: str) -> Numeric:
    """A parameter of one of these kinds of dtype. An array of rank 0 counts as a scalar."""
    try:
        made = as_numeric(t, value)
    except WillRaiseError:
        raise
    except UnsupportedError as error:
        raise NoLoweringError(str(error)) from None
    if made.dtype.kind not in kinds:
        raise NoLoweringError(f"a parameter of {made.dtype}")
    return element(t, made) if isinstance(made, Array) and not made.shape else made


def broadcast(
    t: Tracer, size: Symbolic, *parameters: Numeric
) -> tuple[Shape | None, list[Numeric]]:
    """The shape of a draw, or None for a scalar, and the parameters stretched to it."""
    shapes = [parameter.shape for parameter in parameters if parameter.shape]
    if is_none(size) and not shapes:
        return None, list(parameters)
    shape = broadcast_shape(t, shapes) if is_none(size) else new_shape(t, size)
    operands = (stretched(t, parameter, shape) for parameter in parameters)
    return shape, [Array(o) if isinstance(o, View) else Scalar(o) for o in operands]


def as_python(value: Numeric) -> Numeric:
    return Scalar(value.operand, python=True) if isinstance(value, Scalar) else value


def read(t: Tracer, view: View, *at: Expr) -> Operand:
    return use(t.builder.emit("read", [view.remap((), at)], [view.dtype])[0])


def store(t: Tracer, view: View, at: Sequence[Expr], value: Operand) -> None:
    t.builder.emit("write", [view.remap((), at), value])
    t.epoch += 1


def in_order(t: Tracer, shape: Shape, body: Callable[..., None], *outer: Expr) -> None:
    """Trace a body, which takes a position on each axis, as loops in C order."""
    if len(outer) == len(shape):
        body(*outer)
        return
    with t.builder.block() as block:
        in_order(t, shape, body, *outer, t.builder.position(shape[len(outer)]))
        block.yields = (TRUE,)
    t.builder.emit("loop", [shape[len(outer)]], blocks=[block])

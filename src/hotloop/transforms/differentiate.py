"""The derivative transforms on symbolic values: arguments in, checked, and results out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hotloop.frontend import control
from hotloop.frontend.arrays.core import copied
from hotloop.frontend.coerce import element, items_of
from hotloop.frontend.layouts import layout_of
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import Array, Numeric, Scalar, Static, Symbolic, Union, describe
from hotloop.ir.graph import ArrayType, Layout, Location, Operand, View, constant, dtype_of
from hotloop.ir.memory import inverse, memory_order
from hotloop.transforms import trees
from hotloop.transforms.activity import Activity
from hotloop.transforms.callables import refuse
from hotloop.transforms.copying import Copier
from hotloop.transforms.forward import push_forward
from hotloop.transforms.prepare import prepare
from hotloop.transforms.reverse import pull_back
from hotloop.transforms.substitution import equivalents_allowed
from hotloop.transforms.terms import Term, copy_of


class Differentiated:
    """A function, traced on stand-ins for the leaves of `primals`."""

    def __init__(
        self,
        t: Tracer,
        function: Callable[[Symbolic], Symbolic],
        primals: Symbolic,
        has_aux: bool,
        location: Location,
    ) -> None:
        self._t, self._location = t, location
        leaves, self._input_tree = trees.flatten(t, primals)
        self._inputs = [self._require_inexact(leaf) for leaf in leaves]
        self._orders = [_order(leaf) for leaf in self._inputs]
        with t.builder.block() as block, equivalents_allowed(t):
            stand_ins = list(map(self._stand_in, self._inputs, self._orders))
            result = function(trees.rebuild(self._input_tree, stand_ins))
            result, aux = self._split(result) if has_aux else (result, ())
            outputs, self.output_tree = trees.flatten(t, result)
            self.outputs = [self._require_number(leaf) for leaf in outputs]
            extras, self._aux_tree = trees.flatten(t, aux)
            self._extras = [self._settled(leaf) for leaf in extras]
            numbers = [leaf for leaf in self._extras if isinstance(leaf, Array | Scalar)]
            self._results = [*self.outputs, *numbers]
            block.yields = tuple(map(_operand, self._results))
        self.program = prepare(t, block)

    def _refuse(self, reason: str) -> None:
        refuse(self._t, reason, self._location)

    def _require_inexact(self, leaf: Symbolic) -> Numeric:
        if isinstance(leaf, Array | Scalar) and leaf.dtype.is_inexact:
            return leaf
        kind = f"an array of {leaf.dtype}" if isinstance(leaf, Array) else describe(leaf)
        advice = "pass floating-point numbers (3.0, or x.astype(float)), or choose another argument"
        if isinstance(leaf, Static) and hasattr(type(leaf.value), "__array__"):
            advice = "pass a plain array, such as np.array(x, float)"
        refuse(self._t, f"there is no derivative with respect to {kind}; {advice}", self._location)

    def _settled(self, leaf: Symbolic) -> Symbolic:
        """One type for a number that has several, as a sum that starts from 0 does."""
        t = self._t
        if isinstance(leaf, Union) and all(isinstance(o, Scalar) for o in leaf.options):
            options = [o for o in leaf.options if isinstance(o, Scalar)]
            strong = [o for o in options if not o.python and o.dtype.is_inexact] or options
            dtype = max(
                (o.dtype for o in strong), key=lambda d: ("biufc".index(d.kind), d.itemsize)
            )
            return control.split(t, leaf, lambda o: Scalar(t.builder.cast(_operand(o), dtype)))
        made_inside = not isinstance(leaf, Array | Scalar | Static)
        if made_inside:
            self._refuse(f"the function returns {describe(leaf)}; return arrays and numbers")
        return leaf

    def _require_number(self, leaf: Symbolic) -> Numeric:
        leaf = self._settled(leaf)
        if isinstance(leaf, Array | Scalar):
            return leaf
        reason = f"the function returns {describe(leaf)}; return arrays and numbers"
        refuse(self._t, reason, self._location)

    def _split(self, result: Symbolic) -> tuple[Symbolic, Symbolic]:
        pair = items_of(self._t, result)
        if pair is None or len(pair) != 2:
            reason = f"with has_aux=True the function must return a pair, not {describe(result)}"
            refuse(self._t, reason, self._location)
        return pair[0], pair[1]

    def _stand_in(self, leaf: Numeric, order: list[int]) -> Numeric:
        builder = self._t.builder
        if isinstance(leaf, Scalar):
            return Scalar(builder.param(leaf.dtype), leaf.python)
        base = builder.param(ArrayType(leaf.dtype, leaf.view.transpose(order).shape))
        return Array(View.whole(base).transpose(inverse(order)))

    def _bound(self, leaves: Sequence[Operand]) -> list[Operand]:
        """Dense operands for the stand-ins."""
        bound: list[Operand] = []
        for leaf, order in zip(leaves, self._orders, strict=True):
            if isinstance(leaf, View):
                leaf = leaf.transpose(order)
                if layout_of(self._t.builder, leaf) is not Layout.DENSE:
                    leaf = copy_of(self._t.builder, leaf)
            bound.append(leaf)
        return bound

    def _matching(
        self, given: Symbolic, tree: trees.Tree, models: Sequence[Operand], role: str
    ) -> list[Operand]:
        """Tangents or cotangents, checked against what they belong to."""
        t, (leaves, found) = self._t, trees.flatten(self._t, given)
        if found != tree:
            self._refuse(f"the {role}s have the structure {found}, but must have {tree}")
        operands = []
        for leaf, model in zip(leaves, models, strict=True):
            shape, dtype = model.shape if isinstance(model, View) else (), dtype_of(model)
            if not isinstance(leaf, Array | Scalar) or len(leaf.shape) != len(shape):
                self._refuse(f"a {role} must have {len(shape)} axes, like the value it belongs to")
            assert isinstance(leaf, Array | Scalar)
            for have, want in zip(leaf.shape, shape, strict=True):
                a, b = t.assumptions.example(have), t.assumptions.example(want)
                if None not in (a, b) and a != b:
                    t.assumptions.decide(t.builder.test("equal", have, want))
                    self._refuse(f"a {role} has an axis of length {a}, where its value has {b}")
                t.require_equal(have, want)
            if leaf.dtype.kind == "c" and dtype.kind == "f":
                self._refuse(f"a {role} is complex, but the value that it belongs to is real")
            operand = _operand(element(t, leaf) if isinstance(leaf, Array) and not shape else leaf)
            term = Term.of(t.builder, operand).to(dtype)
            if isinstance(model, View) and not shape:
                term = term.spread(())
            operands.append(View(term.view.base, shape, term.view.index) if shape else term.operand)
        return operands

    def _values(self, operands: Sequence[Operand]) -> tuple[Symbolic, Symbolic]:
        """The function's result, and its auxiliary one."""
        made = iter(list(map(self._result, operands, self._results)))
        result = trees.rebuild(self.output_tree, [next(made) for _ in self.outputs])
        extras = [next(made) if isinstance(x, Array | Scalar) else x for x in self._extras]
        return result, trees.rebuild(self._aux_tree, extras)

    def _result(self, operand: Operand, model: Numeric) -> Numeric:
        if isinstance(operand, View):
            return copied(self._t, Array(operand), operand.dtype)
        return Scalar(operand, isinstance(model, Scalar) and model.python)

    def mark(self, phase: str) -> None:
        """Say under which phase the function's projections count their routes."""
        for node in self.program.block.walk():
            is_product = node.op == "matmul" or "phase" in node.attrs
            if is_product and node.attrs.get("phase") != "backward":
                node.attrs = {**node.attrs, "phase": phase}

    def plain(self) -> tuple[Symbolic, Symbolic]:
        """The result, and the auxiliary result, of a call that will be reversed later."""
        self.mark("autodiff")
        if any("inert" in node.attrs for node in self.program.block.walk()):
            Activity(self.program, self.program.block.yields[: len(self.outputs)])  # It may refuse.
        block, inputs = self.program.block, self._bound(list(map(_operand, self._inputs)))
        copier = Copier(self._t, {p.id: x for p, x in zip(block.params, inputs, strict=True)})
        copier.block(block)
        return self._values(list(map(copier.operand, block.yields)))

    def forward(self, tangents: Symbolic) -> tuple[Symbolic, Symbolic, Symbolic]:
        """The result, its tangent, and the auxiliary result."""
        inputs = list(map(_operand, self._inputs))
        given = self._matching(tangents, self._input_tree, inputs, "tangent")
        bound, count = (self._bound(inputs), self._bound(given)), len(self._results)
        made = push_forward(self.program, *bound, len(self.outputs))
        result, aux = self._values(made[:count])
        pushed = map(self._result, made[count:], self.outputs)
        return result, trees.rebuild(self.output_tree, list(pushed)), aux

    def reverse(self, cotangents: Symbolic) -> tuple[Symbolic, Symbolic, Symbolic]:
        """The result, the cotangents of the primals, and the auxiliary result."""

        def seed(outputs: Sequence[Operand]) -> Sequence[Operand]:
            return self._matching(cotangents, self.output_tree, outputs, "cotangent")

        inputs, count = self._bound(list(map(_operand, self._inputs))), len(self._results)
        made = pull_back(self.program, inputs, len(self.outputs), seed)
        result, aux = self._values(made[:count])
        pulled = [
            Array(o.transpose(inverse(order))) if isinstance(o, View) else Scalar(o)
            for o, order in zip(made[count:], self._orders, strict=True)
        ]
        return result, trees.rebuild(self._input_tree, pulled), aux

    def gradient(self) -> tuple[Symbolic, Symbolic, Symbolic]:
        if self.output_tree != trees.LEAF:
            advice = "return one number, or pass has_aux=True with a pair"
            self._refuse(f"a gradient needs a scalar result, not {self.output_tree}; {advice}")
        (loss,) = self.outputs
        if loss.shape:
            reason = f"a gradient needs a scalar result, not an array of rank {len(loss.shape)}"
            self._refuse(f"{reason}; sum it, or use vjp")
        if loss.dtype.kind != "f":
            advice = "use abs() or .real" if loss.dtype.kind == "c" else "it would always be zero"
            self._refuse(f"a gradient needs a real floating result, not {loss.dtype}; {advice}")
        self.mark("autodiff")
        return self.reverse(Scalar(constant(1, loss.dtype)))


def _order(leaf: Numeric) -> list[int]:
    return memory_order([leaf.view], len(leaf.shape)) if isinstance(leaf, Array) else []


def _operand(leaf: Symbolic) -> Operand:
    assert isinstance(leaf, Array | Scalar)
    return leaf.view if isinstance(leaf, Array) else leaf.operand

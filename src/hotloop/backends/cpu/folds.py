"""The arithmetic of a fold.

NumPy sums pairwise, so its error grows with the logarithm of the length. Here a sum is taken in
short runs, and each run is added to the total together with the rounding error of that addition
(Knuth's two-sum). The error then does not grow with the length at all.
"""

from __future__ import annotations

from collections.abc import Iterable

from hotloop.backends.cpu import arithmetic
from hotloop.backends.cpu.code import Code
from hotloop.backends.cpu.writer import Reg, Variable, literal, llvm_type
from hotloop.ir import primitives
from hotloop.ir.dtypes import BOOL, INT64, DType
from hotloop.ir.graph import Node, constant, dtype_of, use


def identity(op: str, dtype: DType) -> Reg:
    return literal(dtype.numpy.type(primitives.identity(op, dtype)).item(), dtype)


def accumulate(code: Code, fold: Node, running: Reg) -> Reg:
    """Take in the value that a fold's body has just computed."""
    (block,), op = fold.blocks, fold.attrs["op"]
    last = block.nodes[-1] if block.nodes else None
    if (
        op == "add"
        and running.dtype.kind == "f"
        and last
        and last.op == "multiply"
        and last.results == block.yields
    ):
        return code.apply("multiply_add", *map(code.reg, last.operands), running)
    return code.apply(op, running, code.reg(block.yields[0]))


def is_search(fold: Node) -> bool:
    """Whether the first term that is not the identity is the result, as in `any` or `argmax`."""
    (block,), op = fold.blocks, fold.attrs["op"]
    if dtype_of(fold.results[0]) is BOOL:
        return op in ("bitwise_or", "bitwise_and")
    if op != "minimum" or len(block.params) > 1 or not block.nodes:
        return False
    last, choices = block.nodes[-1], (use(block.params[0]), constant(INT64.limits[1], INT64))
    gives_it = tuple(map(use, last.results)) == block.yields
    return gives_it and last.op == "where" and last.operands[1:] == choices


def combine_lanes(code: Code, op: str, reg: Reg, lanes: int) -> Reg:
    """Fold a vector's halves together until it has only so many lanes."""
    while reg.lanes > lanes:
        half = reg.lanes // 2
        reg = code.apply(op, *(code.f.lanes_of(reg, range(at, at + half)) for at in (0, half)))
    return reg


class Running:
    """The accumulators of a fold: a vector for each width that its loops have."""

    def __init__(self, code: Code, fold: Node, widths: Iterable[int]) -> None:
        self._code, self._fold, dtype = code, fold, dtype_of(fold.results[0])
        self._neutral = identity(fold.attrs["op"], dtype)
        self._vectors = {n: Variable(code.f, dtype, n).set(self._neutral) for n in set(widths)}

    def take(self, *, masked: bool) -> None:
        code, vector = self._code, self._vectors[self._code.lanes]
        before = vector.get()
        after = accumulate(code, self._fold, before)
        vector.set(
            code.apply("where", code.mask.lanes, after, before) if masked and code.mask else after
        )

    def flush(self, lanes: int) -> Reg:
        """All that has been taken in, in so many lanes. The accumulators then start afresh."""
        code, op, total = self._code, self._fold.attrs["op"], None
        for width, vector in sorted(self._vectors.items(), reverse=True):
            part = vector.get()
            total = code.apply(op, combine_lanes(code, op, total, width), part) if total else part
            vector.set(self._neutral)
        assert total is not None
        return combine_lanes(code, op, total, lanes)


class Total:
    """Combines the partial results of a fold."""

    def __init__(self, code: Code, fold: Node, lanes: int = 1) -> None:
        self._code, self._op, dtype = code, fold.attrs["op"], dtype_of(fold.results[0])
        self._neutral = neutral = identity(self._op, dtype)
        self._total = Variable(code.f, dtype, lanes).set(neutral)
        self._error = (
            Variable(code.f, dtype, lanes).set(neutral) if fold.attrs["pairwise"] else None
        )

    def _exactly(self, instruction: str, a: Reg, b: Reg) -> Reg:
        """An addition or subtraction that `fastmath` may not rearrange."""
        pairs = zip(a.parts, b.parts, strict=True)
        return Reg(
            tuple(self._code.f.let(f"{instruction} {a.type} {x}, {y}") for x, y in pairs),
            a.dtype,
            a.lanes,
        )

    def add(self, part: Reg) -> None:
        before, do = self._total.get(), self._exactly
        if self._error is None:
            self._total.set(self._code.apply(self._op, before, part))
            return
        after = do("fadd", before, part)
        taken = do("fsub", after, before)
        lost = do("fadd", do("fsub", before, do("fsub", after, taken)), do("fsub", part, taken))
        self._total.set(after)
        self._error.set(do("fadd", self._error.get(), lost))

    def is_neutral(self) -> Reg:
        return arithmetic.apply(self._code.f, "equal", BOOL, [self._total.get(), self._neutral])

    def result(self) -> Reg:
        total, f = self._total.get(), self._code.f
        if self._error is None:
            return total
        # Past an infinity the error is NaN, and the plain total is the answer.
        error, parts = self._error.get(), []
        for plain, lost in zip(total.parts, error.parts, strict=True):
            known = (
                f"{llvm_type(BOOL, total.lanes)} {f.let(f'fcmp ord {total.type} {lost}, {lost}')}"
            )
            better = f.let(f"fadd {total.type} {plain}, {lost}")
            parts.append(f.let(f"select {known}, {total.type} {better}, {total.type} {plain}"))
        return Reg(tuple(parts), total.dtype, total.lanes)

"""Decides how much of a group to fuse, if any.

A library multiplies a little faster than generated code does, so a product is fused only where the
arrays that this saves are large beside its arithmetic, or where BLAS can take the rest as factors.
A BLAS with narrower vectors than the processor's is the slower of the two.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from hotloop.ir import sizes
from hotloop.ir.graph import Block, Layout
from hotloop.ir.sizes import Expr
from hotloop.lowering import thresholds
from hotloop.lowering.products.formulas import Draft
from hotloop.lowering.products.groups import Group, Index, own_axes, waste
from hotloop.lowering.products.rules import Rules

NARROW = "the product has too few rows or columns for a tile"


@dataclass(frozen=True)
class Chooser:
    index: Index
    rules: Rules
    estimates: Mapping[Expr, int]

    def count(self, shape: Iterable[Expr]) -> int:
        usual = thresholds.UNKNOWN_EXTENT
        return math.prod(size.constant or self.estimates.get(size, usual) for size in shape)

    def choose(
        self, groups: Sequence[Group], block: Block, *, is_projection: bool, in_loop: bool
    ) -> Draft | str:
        """What to fuse, or why not to. Each group extends the one before it."""
        rules, head = self.rules, groups[0].heads[0]
        if groups[0].total.dtype not in rules.dtypes:
            return f"no fused kernel for {groups[0].total.dtype}"
        work = self.count(groups[0].left.shape)
        if rules.refusal or (work < rules.least_work and not is_projection):
            return rules.refusal or "small"
        drafts = self._drafts(groups, block)
        if (draft := next(drafts, None)) is None:
            return "a factor needs more arrays or dtypes than a kernel can have"
        if "form" in head.attrs:  # The caller has asked for no intermediate.
            return draft
        if head.op != "matmul":  # The other way is loops, which reuse little.
            least = thresholds.SUM_AS_PRODUCT_IN_LOOP if in_loop else thresholds.SUM_AS_PRODUCT
            roomy = min(self._sides(draft.group)) >= thresholds.NARROWEST_PRODUCT
            return draft if roomy and (is_projection or work >= least) else NARROW
        if rules.multiplications is None or self._streams(draft):
            return draft
        if is_projection:
            is_short = self.count(draft.group.summed) <= thresholds.LONGEST_PROJECTION
            return draft if is_short else "the sum is so long that a library's product is faster"
        if rules.on_cpu and _is_symmetric(groups[0]):
            return "BLAS computes half of it"
        if rules.outruns_library and self._outruns(draft.group, work):
            return draft
        pays = work <= rules.multiplications * self._saved(draft)
        if rules.on_cpu and work >= thresholds.SCALED_BY_BLAS:
            for each in [draft] if pays else [draft, *drafts]:
                if each.is_linear and self._saved(each):
                    each.by_blas = True
                    return each
        return draft if pays else "little to gain"

    def _drafts(self, groups: Sequence[Group], block: Block) -> Iterator[Draft]:
        """Those that a kernel can run. Of those that store least in vain, the longest is first."""
        index, rules, longest_first = self.index, self.rules, reversed(groups)
        for group in sorted(longest_first, key=lambda g: (-len(g.heads), waste(g, index))):
            draft = Draft(group, block, index)
            dtypes = {step.dtype for formula in draft.recipe.formulas for step in formula.steps}
            able = len(draft.arrays) <= rules.most_arrays and dtypes.isdisjoint(rules.lacks)
            if able and draft.stores and draft.is_safe:
                yield draft

    def _sides(self, group: Group) -> list[int]:
        """The rows, and the columns."""
        pairs = (group.left, group.right), (group.right, group.left)
        owned = (own_axes(*pair, len(group.kept)) for pair in pairs)
        return [self.count(group.kept[k] for k in axes) for axes in owned]

    def _outruns(self, group: Group, work: int) -> bool:
        """Whether a product fills a kernel's tiles, and keeps its threads as busy as BLAS's."""
        rows, columns = self._sides(group)
        fills = rows >= thresholds.NARROWEST_PRODUCT and columns >= thresholds.OUTRUN_COLUMNS
        has_tasks = self.count(group.kept) >= thresholds.OUTRUN_TOTALS
        is_shared = has_tasks or work <= thresholds.OUTRUN_ALONE
        return fills and is_shared and work >= thresholds.OUTRUN_WORK

    def _saved(self, draft: Draft) -> int:
        """The elements that are not stored and read again."""
        group = draft.group
        saved = sum(self.count(array.array.shape) for array in draft.absorbed)
        if len(group.heads) > 1:
            saved += self.count(group.heads[0].results[0].array.shape)
        is_finished = group.target or not draft.recipe.finish.is_plain
        return saved + (self.count(group.kept) if is_finished else 0)

    def _streams(self, draft: Draft) -> bool:
        """Whether a few rows multiply a large matrix, which BLAS would first copy."""
        group, matrix = draft.group, draft.group.right
        rows, columns = self._sides(group)
        is_dense = matrix.base.array.layout is not Layout.STRIDED
        along_rows = is_dense and matrix.index[-1].slope(sizes.axis_symbol(len(group.kept) - 1))
        is_large = columns * self.count(group.summed) >= thresholds.STREAMED_ELEMENTS
        is_few = self.rules.on_cpu and rows <= thresholds.FEW_ROWS and draft.recipe.right.is_plain
        return is_few and is_large and along_rows == sizes.ONE


def _is_symmetric(group: Group) -> bool:
    """Whether it is `a.T @ a` or `a @ a.T`, for which NumPy's loop calls `syrk`."""
    *batch, rows, columns, terms = range(len(group.left.shape))
    return group.left.transpose([*batch, columns, rows, terms]) == group.right

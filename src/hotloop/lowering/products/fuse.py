"""Replaces a matrix product and its elementwise neighbours with one `product` node.

In and out: a graph in array form.

The low-rank projection, `maximum(x @ w - threshold, 0)`, is one such group among others. On a GPU
a `tally` follows it, which counts the route that it has taken or the reason why it took none.
"""

from __future__ import annotations

from dataclasses import replace

from hotloop.ir import sizes
from hotloop.ir.graph import ArrayType, Block, Graph, Node, Value, View, array_of, constant_of
from hotloop.ir.rewrite import remove_dead
from hotloop.ir.sizes import Shape
from hotloop.lowering import thresholds
from hotloop.lowering.products.batches import batch_products
from hotloop.lowering.products.choice import NARROW, Chooser
from hotloop.lowering.products.formulas import Draft, over_all_axes
from hotloop.lowering.products.groups import Group, Index, grown, own_axes, start
from hotloop.lowering.products.rules import Rules


def fuse_products(graph: Graph, rules: Rules) -> Graph:
    """The original is left as it is."""
    if not any(node.op in ("matmul", "reduce") for node in graph.body.walk()):
        return graph
    made = replace(graph, prologue=_copied(graph.prologue), body=_copied(graph.body))
    index = Index(made)
    batched = rules.on_cpu and batch_products(made, index)
    fuser = _Fuser(made, Index(made) if batched else index, rules)
    fuser.block(made.body, in_loop=False)
    if not (batched or fuser.changed):
        return graph
    remove_dead(made)
    return made


def _copied(block: Block) -> Block:
    nodes = [replace(n, blocks=tuple(map(_copied, n.blocks))) for n in block.nodes]
    return replace(block, nodes=nodes)


class _Fuser:
    def __init__(self, graph: Graph, index: Index, rules: Rules) -> None:
        self._graph, self._index, self._rules = graph, index, rules
        self._chooser = Chooser(index, rules, graph.estimates)
        self._gone: set[Node] = set()
        self.changed = False

    def block(self, block: Block, *, in_loop: bool) -> None:
        for node in list(block.nodes):
            for inner in node.blocks:
                self.block(inner, in_loop=in_loop or node.op == "loop")
            if node in self._gone:
                continue
            if group := start(node, block, self._index):
                self._product(group, block, in_loop)
            elif self._rules.counted and self._is_rectified(node):
                self._tally(node, node.results[0].array.shape, NARROW, block, after=node)

    def _product(self, group: Group, block: Block, in_loop: bool) -> None:
        head, counted = group.heads[-1], self._rules.counted
        if self._rules.wants_rows and head.op == "matmul":
            group.right = self._with_dense_rows(group, block)
        groups = list(grown(group, block.nodes[block.nodes.index(head) + 1 :], self._index))
        # On a CPU, a layer's `maximum(x @ w, 0)` is better judged as any other product is.
        is_matmul = head.op == "matmul"
        is_plain = (counted or (is_matmul and len(group.kept) == 4)) and self._is_rectified(head)
        is_projection = is_plain or "form" in head.attrs
        chosen = self._chooser.choose(groups, block, is_projection=is_projection, in_loop=in_loop)
        reason, place = (
            (chosen, head) if isinstance(chosen, str) else ("", self._replace(chosen, block))
        )
        if is_projection and counted:
            self._tally(head, group.kept, reason, block, after=place)

    def _tally(self, head: Node, shape: Shape, reason: str, block: Block, *, after: Node) -> None:
        if (phase := head.attrs.get("phase", "runtime")) != "backward":
            attrs = {"route": f"{head.attrs.get('form', 'fusion')}_{phase}", "reason": reason}
            tally = Node("tally", (sizes.product(shape),), (), attrs, (), head.location)
            block.nodes.insert(block.nodes.index(after) + 1, tally)
            self.changed = True

    def _with_dense_rows(self, group: Group, block: Block) -> View:
        """The right factor, or a transposed copy, which is dead unless the product is fused."""
        view, (head,), count = group.right, group.heads, len(group.kept)
        rows = self._chooser.count(group.kept[k] for k in own_axes(group.left, view, count))
        rank, runs_down = (
            len(view.index),
            view.index[-1].slope(sizes.axis_symbol(count)) == sizes.ONE,
        )
        if (
            view.dtype.itemsize != 4
            or rank < 2
            or not runs_down
            or rows < thresholds.ROWS_WORTH_A_COPY
        ):
            return view
        order = [*range(rank - 2), rank - 1, rank - 2]
        turned = View.whole(view.base).transpose(order)
        copy = Value(self._graph.next_id, ArrayType(view.dtype, turned.shape))
        self._graph.next_id += 1
        block.nodes.insert(
            block.nodes.index(head), Node("cast", (turned,), (copy,), location=head.location)
        )
        return View(copy, view.shape, tuple(view.index[k] for k in order))

    def _replace(self, draft: Draft, block: Block) -> Node:
        group, last = draft.group, draft.group.nodes[-1]
        views = [over_all_axes(view, group) for view in draft.arrays]
        attrs = {
            "recipe": draft.recipe,
            "typical": [self._chooser.count([size]) for size in group.left.shape],
            "fills_new_arrays": not group.target,
            "linear": draft.by_blas,
        }
        location = group.heads[0].location
        product = Node("product", (*views, *draft.scalars), (), attrs, (), location)
        arrays = (view.base for view in group.stored(self._index))
        empties = [Node("empty", results=(array,), location=location) for array in arrays]
        at = block.nodes.index(last)
        block.nodes[at:at] = [*empties, product]
        self._gone.update(group.nodes)
        block.nodes = [node for node in block.nodes if node not in self._gone]
        self._index.makers.update((node.results[0].id, node) for node in empties)
        for view in views:  # An array that this product has absorbed is not needed on its account.
            self._index.users[view.base.id].append(product)
        self.changed = True
        return product

    def _is_rectified(self, node: Node) -> bool:
        """Whether a product goes into `maximum(product - threshold, 0)`."""

        def is_maximum(user: Node) -> bool:
            return user.op == "maximum" and any(constant_of(o) == 0 for o in user.operands)

        def is_shift(user: Node) -> bool:
            by = user.operands[-1]
            is_one_number = not isinstance(by, View) or all(
                i.constant is not None for i in by.index
            )
            return user.op == "subtract" and is_one_number

        def users(array: Value) -> list[Node]:
            """A float64 threshold puts a cast between."""
            found = self._index.users[array.id]
            return found + [u for n in found if n.op == "cast" for u in users(n.results[0])]

        is_product = node.op == "matmul" or (node.op == "reduce" and "phase" in node.attrs)
        direct = users(node.results[0]) if is_product and array_of(node.results[0]) else []
        shifted = [user for n in direct if is_shift(n) for user in users(n.results[0])]
        return any(map(is_maximum, direct + shifted))

"""Prints nodes for a crew: threads that go through the same statements together.

All threads of a crew compute every scalar, and so take the same branches. They divide each nest
among themselves, and the first of them does the other stores. Before each step that touches
memory, `Crew::step` in `crews.cuh` is told which classes of arrays it reads and writes, and puts a
barrier there if an earlier step clashes with it. So barriers need no analysis of control flow.

The outermost crew is a whole launch. Within a kernel, each element goes to a thread, a team or a
smaller crew, as `plans.sharing_of` says.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from hotloop.backends.cuda import plans
from hotloop.backends.cuda.arithmetic import c_type
from hotloop.backends.cuda.pack_code import PackCode
from hotloop.backends.cuda.plans import Packing, Sharing
from hotloop.backends.cuda.thread_code import folder, text_of, variables
from hotloop.backends.gpu_common import placement
from hotloop.ir import sizes
from hotloop.ir.aliases import Aliases
from hotloop.ir.graph import Node, Value, array_of, dtype_of

_MOST_BROADCAST = 1024  # variables that one thread may hand to the others


class CrewCode(PackCode):
    def __init__(
        self,
        nodes: Sequence[Node],
        values: Mapping[int, Value],
        aliases: Aliases,
        pack: Callable[[Node], Packing],
    ) -> None:
        super().__init__(nodes, values, aliases, pack)
        self._classes = aliases.classes()
        self._bits: dict[int, int] = {}  # of the classes that are written
        for node in placement.walk(nodes):
            if node.op == "store":
                self._bits.setdefault(self._class_of(node), 1 << len(self._bits) % 32)

    def run_together(self, nodes: Sequence[Node]) -> None:
        self.add("Crew grid = whole_grid(board);")
        with self._printing_for("grid", "grid.is_stopped(mailbox)"):
            self.run(nodes)

    def run_kernel(self, kernel: Node) -> None:
        """A kernel that has a launch to itself."""
        self.add("const Crew grid = whole_grid(nullptr);")
        self._kernel(kernel, "grid", step=False)

    def node(self, node: Node) -> None:
        match self._crew, node.op:
            case "team", "store":
                self.add("if (leads)")
                super().node(node)
            case "team", "fold":
                self._let(node.results[0], self._fold(node, "team", "team.lane()", "team.lanes"))
            case "grid" | "group" as crew, "load":
                self._step([node], "false")
                super().node(node)
            case "grid" | "group" as crew, "store":
                self._step([node], "true")
                self.add(f"if (!{crew}.first())")
                super().node(node)
            case "grid" | "group" as crew, "kernel":
                self._kernel(node, crew, step=True)
            case "grid" | "group" as crew, "fold":
                self._crew_fold(node, crew)
            case "grid", "empty":
                self._empty(node, private=False)
            case "grid", "loop" if _suits_one_thread(node):
                self._delegate(node)
            case _:
                super().node(node)

    # Order.

    def _class_of(self, access: Node) -> int:
        array = array_of(access.operands[0])
        assert array is not None
        return self._classes.get(array.id, array.id)

    def _step(self, nodes: Sequence[Node], is_short: str) -> None:
        masks = {"load": 0, "store": 0}
        for node in placement.walk(nodes):
            if node.op in masks:
                masks[node.op] |= self._bits.get(self._class_of(node), 0)
        if any(masks.values()):
            self.add(f"{self._crew}.step({{{masks['load']}u, {masks['store']}u}}, {is_short});")

    def _delegate(self, loop: Node) -> None:
        """The first thread runs a loop, and then tells the others how it ended."""
        names = [pair for value in loop.results for pair in variables(value)]
        self._step([loop], "true")
        if update := plans.indexed_update(loop, self._aliases):
            self._in_batches(loop, update)
        with self.under("if (is_first_thread()) {"):
            self.add("*grid.draft() = 1;")
            with self.under("[&]() {"), self._printing_for(None):
                self.run_alone([loop])
                for k, (type_, name) in enumerate(names, 1):
                    self.add(f"*({type_} *)(grid.draft() + {2 * k}) = {name};")
                self.add("*grid.draft() = 0;")
            self.add("();")
        words = f"w{loop.blocks[0].params[0].id}"
        self.add(f"const i64 *{words} = grid.publish();", f"if (*{words}) return;")
        for k, (type_, name) in enumerate(names, 1):
            self.add(f"{type_} const {name} = *({type_} *)({words} + {2 * k});")

    def _in_batches(self, loop: Node, update: Node) -> None:
        """The first block takes a trip for each thread, until few are left or one would exit."""
        (block,), count = loop.blocks, text_of(loop.operands[0])
        start = self._starts[loop] = f"from{block.params[0].id}"
        ahead = block.nodes[: block.nodes.index(update)]
        key = next(n for n in placement.walk([update]) if plans.is_written(n, loop, self._aliases))
        self.add(f"i64 {start} = 0;")
        head = f"for (; !blockIdx.x && {count} - {start} > 8; {start} += blockDim.x) {{"
        with self.under(head), self._printing_for(None):
            self._let(block.params[0], f"np_minimum({start} + threadIdx.x, {count} - 1)")
            self.add("i64 key;")
            with self.under("const auto passes = [&]() {"):
                for node in ahead:
                    if node.op == "check":
                        self.add(f"if (!{text_of(node.operands[0])}) return false;")
                    else:
                        self.node(node)
                self.add(f"key = {text_of(key.operands[1])};", "return true;")
            self.add(";", "if (__syncthreads_or(!passes())) break;")
            with self.under(f"take_turns(key, {start} + threadIdx.x < {count}, [&]() {{"):
                self.run([node for node in block.nodes if node.op != "check"])
            self.add(");")

    # Nests.

    def _kernel(self, node: Node, crew: str, *, step: bool) -> None:
        sharing = plans.sharing_of(node)
        with self.under("{"):
            count = self._count(node)
            if step:
                is_short = f"{count} <= {crew}.lanes" if sharing is Sharing.THREAD else "false"
                self._step([node], is_short)
                self.add(f"{crew}.effort += np_minimum({count} >> 14, 4096LL);")
            if sharing is Sharing.THREAD or crew == "group":
                self._share_out(node, f"{crew}.first()", f"{crew}.size()")
                return
            longest, unknown = plans.longest_inner(node), placement.defined([node])
            length = text_of(sizes.product(placement.extents_known(longest, unknown)))
            length += f" / {self._pack(longest).width}"
            if sharing is Sharing.TEAM:
                self._by_teams(node, count, length, plans.along_rows(node, longest))
            else:
                self._by_groups(node, count, length)

    def _by_teams(self, node: Node, count: str, length: str, rows: bool) -> None:
        self.add(
            f"const Team team = form_teams({count}, {length}, {str(rows).lower()});",
            "const i64 teams = team.per_block();",
        )
        head = f"for (i64 at = blockIdx.x * teams; at < {count}; at += gridDim.x * teams) {{"
        with self.under(head), self._printing_for("team"):
            # A team past the end repeats the last element, since all must reach each barrier.
            self.add(
                f"const i64 mine = np_minimum(at + team.number(), {count} - 1);",
                f"const bool leads = at + team.number() < {count} && !team.lane();",
            )
            self._positions(node, "mine")
            self.run(node.blocks[0].nodes)

    def _by_groups(self, node: Node, count: str, length: str) -> None:
        self.add(
            f"const Crew model = form_group({length});",
            "const i64 groups = grid.size() / model.lanes;",
        )
        head = f"for (i64 at = grid.first() / model.lanes; at < {count}; at += groups) {{"
        with self.under(head), self._printing_for("group"):
            self.add("Crew group = model;")
            self._positions(node, "at")
            self.run(node.blocks[0].nodes)

    def _fold(self, node: Node, team: str, start: str, stride: str) -> str:
        """Each thread folds some of the terms. Gives the team's total."""
        include, total = self._total(node)
        self._count(node)
        self._share_out(node, start, stride, include(text_of(node.blocks[0].yields[0])))
        return f"combine({total}, {team}, {folder(node)[1]})"

    def _crew_fold(self, node: Node, crew: str) -> None:
        """Each block does all of a short fold, which spares it from waiting for the others."""
        (result,), (identity, op) = node.results, folder(node)
        wide, own = f"wide{result.id}", f"own{result.id}"
        terms = text_of(sizes.product(node.exprs()))
        self._step([node], "false")
        self.add(f"const bool {wide} = {crew}.blocks > 1 && {terms} > 4 * {crew}.lanes;")
        start = f"({wide} ? {crew}.first() : {crew}.lane())"
        stride = f"({wide} ? {crew}.size() : {crew}.lanes)"
        total = self._fold(node, f"{crew}.team()", start, stride)
        self.add(f"const {c_type(dtype_of(result))} {own} = {total};")
        self.add(f"{crew}.effort += np_minimum({terms} >> 14 & 0xffffff, 4096LL);")
        self._let(result, f"{wide} ? {crew}.gather({own}, {identity}, {op}) : {own}")


def _suits_one_thread(loop: Node) -> bool:
    """A loop of scalar stores would have a barrier in every trip."""
    ops = {node.op for node in loop.blocks[0].walk()}
    few = sum(len(variables(value)) for value in loop.results) < _MOST_BROADCAST
    return "store" in ops and ops.isdisjoint(placement.NESTS) and few

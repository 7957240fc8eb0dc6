"""Prints one thread's share of a nest, as packs of neighbouring positions.

Alignment is tested where a pack is moved, and a pack that fails is moved an element at a time. So
one body serves any address and length, and the order of a fold's terms rests on neither.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from hotloop.backends.cuda.arithmetic import element_type
from hotloop.backends.cuda.plans import Packing
from hotloop.backends.cuda.thread_code import ThreadCode, text_of
from hotloop.ir.aliases import Aliases
from hotloop.ir.graph import Node, Value, dtype_of


class PackCode(ThreadCode):
    def __init__(
        self,
        nodes: Sequence[Node],
        values: Mapping[int, Value],
        aliases: Aliases,
        pack: Callable[[Node], Packing],
    ) -> None:
        super().__init__(nodes, values, aliases)
        self._pack = pack
        self._crew: str | None = None  # "grid", "group", "team", or None for one thread

    @property
    def _is_alone(self) -> bool:
        return self._crew is None

    @contextmanager
    def _printing_for(self, crew: str | None, poll: str = "") -> Iterator[None]:
        before = self._crew, self._poll
        self._crew, self._poll = crew, poll
        yield
        self._crew, self._poll = before

    def _count(self, nest: Node) -> str:
        """Declare how many packs a nest has along each loop, and in all."""
        params, spans = nest.blocks[0].params, self._pack(nest).spans(len(nest.operands))
        for param, extent, span in zip(params, nest.exprs(), spans, strict=True):
            length = f"np_maximum({text_of(extent)}, 0LL)"
            self.add(f"const i64 along{param.id} = (u64)({length} + {span - 1}) / {span};")
        self.add(f"const i64 n{params[0].id} = {' * '.join(f'along{p.id}' for p in params)};")
        return f"n{params[0].id}"

    def _positions(self, nest: Node, flat: str) -> None:
        """Split the number of a pack into the position at which it starts."""
        params = nest.blocks[0].params
        spans = self._pack(nest).spans(len(params))
        for k in reversed(range(len(params))):
            number, place = params[k].id, flat
            if k:
                self.add(f"const i64 q{number} = quotient({flat}, along{number});")
                flat, place = f"q{number}", f"({flat} - q{number} * along{number})"
            self._let(params[k], f"{place} * {spans[k]}")

    def _share_out(self, nest: Node, start: str, stride: str, include: str = "") -> None:
        """Give a thread every `stride`-th pack. It asks for all that it loads before using any."""
        packing, (block,) = self._pack(nest), nest.blocks
        width, unroll, name = packing.width, packing.unroll, block.params[0].id
        at, step = f"p{name}", stride if packing.downwards else f"{unroll} * {stride}"
        self.add("#pragma unroll 1")
        head = f"for (i64 {at} = {start}; {at} < n{name}; {at} += {step}) {{"
        with self.under(head), self._printing_for(None):
            if width == unroll == 1:
                self._positions(nest, at)
                self.run(block.nodes)
                self.add(include)
                return
            past = self._place_packs(nest, at, stride)
            for load in packing.loads:
                self.add(f"{_pack_type(load, width)} pack{load.results[0].id}[{unroll}];")
            with self._turns(nest):
                targets = {load: f"pack{load.results[0].id}[turn]" for load in packing.loads}
                self._move(targets, width, "{1} = load_{way}<{width}>(&{0}{count});")
            for turn in range(unroll if width == 1 else 0):
                self.add(*(f"insist(pack{n.results[0].id}[{turn}].at[0]);" for n in packing.loads))
            with self._turns(nest):
                self.add(f"if (turn && {past}) break;")
                self._lanes(nest, packing, include)

    def _place_packs(self, nest: Node, at: str, stride: str) -> str:
        """Find where each turn's pack starts. Gives the test for a turn that is past the end."""
        packing, params = self._pack(nest), nest.blocks[0].params
        places = {param: text_of(param) for param in params}
        self.add(*(f"i64 starts{param.id}[{packing.unroll}];" for param in params))
        with self.under("{"):
            if packing.downwards:
                self._positions(nest, at)
                row, rows = params[-2].id, text_of(nest.operands[-2])
                places[params[-2]] = f"np_minimum(v{row} + turn, {rows} - 1)"
                past = f"starts{row}[0] + turn >= {rows}"
            else:
                past = f"{at} + turn * {stride} >= n{params[0].id}"
            with self._unrolled("turn", packing.unroll):
                if not packing.downwards:
                    self.add(f"const i64 pack = turn && {past} ? {at} : {at} + turn * {stride};")
                    self._positions(nest, "pack")
                self.add(*(f"starts{param.id}[turn] = {text};" for param, text in places.items()))
        return past

    @contextmanager
    def _turns(self, nest: Node) -> Iterator[None]:
        """Go through a thread's packs, each of which has `valid` positions."""
        packing, params = self._pack(nest), nest.blocks[0].params
        left = f"np_minimum({text_of(nest.operands[-1])} - v{params[-1].id}, {packing.width}LL)"
        with self._unrolled("turn", packing.unroll):
            for param in params:
                self._let(param, f"starts{param.id}[turn]")
            self.add(f"const i32 valid = {left if packing.width > 1 else 1};")
            yield

    def _lanes(self, nest: Node, packing: Packing, include: str) -> None:
        """A lane past the end of a row repeats the first, and keeps what it finds to itself."""
        (block,), width = nest.blocks, packing.width
        stored = {store: f"out{k}" for k, store in enumerate(packing.stores)}
        self.add(*(f"{_pack_type(store, width)} {name};" for store, name in stored.items()))
        self.add(f"const i64 origin = {text_of(block.params[-1])};")
        with self._unrolled("lane", width):
            self.add("const bool counts = !lane || lane < valid;")
            self._let(block.params[-1], "origin + (counts ? lane : 0)")
            for node in block.nodes:
                if node in packing.loads:
                    self._let(node.results[0], f"pack{node.results[0].id}[turn].at[lane]")
                elif node in stored:
                    self.add(f"{stored[node]}.at[lane] = {text_of(node.operands[2])};")
                else:
                    self.add(*["if (counts)"] * (node.op == "store"))
                    self.node(node)
            self.add(*[f"if (counts) {include}"] * bool(include))
        self._move(stored, width, "store_{way}<{width}>(&{0}, {1}{count});")

    def _move(self, packs: Mapping[Node, str], width: int, template: str) -> None:
        """Load or store packs: whole if they all can be, and else an element at a time."""
        misfits = " | ".join(f"misfit<{width}>(&{self._element(node)})" for node in packs)
        whole = f"valid == {width} && !({misfits})" if width > 1 else "false"
        ways = {f"if ({whole}) {{": ("whole", ""), "else {": ("part", ", valid")}
        for head, (way, count) in ways.items() if packs else ():
            with self.under(head):
                for node, name in packs.items():
                    parts = {"way": way, "width": width, "count": count}
                    self.add(template.format(self._element(node), name, **parts))

    @contextmanager
    def _unrolled(self, name: str, count: int) -> Iterator[None]:
        self.add("#pragma unroll")
        with self.under(f"for (i32 {name} = 0; {name} < {count}; {name}++) {{"):
            yield


def _pack_type(access: Node, width: int) -> str:
    return f"Pack<{element_type(dtype_of(access.operands[0]))}, {width}>"

"""Runs a selection by a mask a vector at a time.

Lowering writes `a[mask]` as a serial loop that stores every item, and moves on only past a wanted
one. Here whole vectors go ahead of that loop, for as long as the result has room beyond them. One
with no wanted item is skipped, and one with no other is stored whole. The loop does the rest.
"""

from __future__ import annotations

from collections.abc import Sequence

from hotloop.backends.cpu import arithmetic, memory, vecmath
from hotloop.backends.cpu.code import Code
from hotloop.backends.cpu.writer import Function, Reg, Variable, literal, suffix
from hotloop.ir.dtypes import BOOL, INT64
from hotloop.ir.graph import Node, Operand, array_of, use
from hotloop.ir.primitives import STAND_INS
from hotloop.ir.sizes import Expr

_LANES = 8


def _store_of(loop: Node) -> Node | None:
    """The store of a selection's innermost loop, if later passes have left it plain."""
    (block,) = loop.blocks
    if not loop.attrs.get("packs") or len(block.params) != 2:
        return None
    if any(STAND_INS.get(n.op, n.op) in vecmath.FUNCTIONS for n in block.nodes):
        # A host program calls the C library for these, an element at a time.
        return None
    stores = [node for node in block.nodes if node.op == "store" or node.blocks]
    plain = len(stores) == 1 and not stores[0].blocks and stores[0].expr(1) == use(block.params[1])
    return stores[0] if plain else None


def run_ahead(code: Code, loop: Node, counter: str) -> Sequence[Operand]:
    """Make what trips can be made by vectors. Gives what the loop then starts with."""
    store = _store_of(loop) if code.lanes == len(code.rows) == 1 else None
    if store is None or not (out := array_of(store.operands[0])):
        return loop.operands[1:]
    f, (block,), after = code.f, loop.blocks, code.f.fresh("b")
    (position, param), following = block.params, block.yields[1]
    assert isinstance(following, Expr)
    kept = Variable(f, INT64).set(code.reg(loop.operands[1]))
    with f.counting(counter, code.index(loop.expr(0)), _LANES) as first:
        before = code.regs[param.id] = kept.get()
        with code.at(position, first, _LANES):
            code.run([node for node in block.nodes if node is not store])
            steps = f.splat(code.reg(following - store.expr(1)), _LANES)
            items = f.splat(code.reg(store.operands[2]), _LANES)
        wanted = arithmetic.apply(f, "not_equal", BOOL, [steps, literal(0, INT64)])
        bits = f.let(f"zext i{_LANES} {f.let(f'bitcast {wanted} to i{_LANES}')} to i64")
        count = f.call("i64", "llvm.ctpop.i64", f"i64 {bits}")
        total = f.let(f"add nsw i64 {before.name}, {count}")
        f.unless(f.let(f"icmp slt i64 {total}, {code.index(out.array.shape[0])}"), after)
        with f.when(f.let(f"icmp ne i64 {bits}, 0")):
            _store_wanted(f, items, wanted, bits, count, code.place(out, store.expr(1)))
        kept.set(Reg((total,), INT64))
    f.jump(after)
    f.label(after)
    code.regs[param.id] = kept.get()
    return [use(param)]


def _store_wanted(
    f: Function, items: Reg, wanted: Reg, bits: str, count: str, start: memory.Place
) -> None:
    dtype, note = items.dtype, start.note
    if f.module.target.has_masks and dtype.real.itemsize >= 4:
        name, type_ = f"llvm.experimental.vector.compress.{suffix(dtype, _LANES)}", items.type
        parts = (
            f.call(type_, name, f"{type_} {part}", wanted, f"{type_} zeroinitializer")
            for part in items.parts
        )
        packed, mask = Reg(tuple(parts), dtype, _LANES), memory.first_lanes(f, count, _LANES)
        memory.store(f, packed, memory.Place(start.addresses, _LANES, note=note, mask=mask))
        return
    with f.when(whole := f.let(f"icmp eq i64 {count}, {_LANES}")):
        memory.store(f, items, memory.Place(start.addresses, _LANES, note=note))
    with f.when(f.let(f"xor i1 {whole}, true")):
        addresses = list(start.addresses)
        for lane in range(_LANES - 1):
            step = f.let(f"and i64 {f.let(f'lshr i64 {bits}, {lane}')}, 1")
            addresses.append(memory.address(f, dtype, addresses[-1], step))
        memory.store(f, items, memory.Place(tuple(addresses), _LANES, note=note))

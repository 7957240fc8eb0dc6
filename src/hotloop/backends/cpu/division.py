"""Divides a vector by a scalar without the divider, and gets the same bits.

With r the rounded reciprocal of b and q the rounded product of a and r, one fused multiply-add
gives the remainder of q, and another the correctly rounded quotient (Brisebarre, Muller and Raina,
IEEE Transactions on Computers 53(8), 2004). That needs no step to overflow or underflow, so a
vector with a very large or very small element is divided after all. So is any vector if b is
negative, since a zero would then lose its sign.
"""

from __future__ import annotations

import math

import numpy as np

from hotloop.backends.cpu import arithmetic
from hotloop.backends.cpu.writer import Function, Reg, Variable, literal, llvm_type
from hotloop.ir.dtypes import BOOL, DType, sized
from hotloop.ir.graph import Block
from hotloop.lowering import thresholds

_EXPONENTS = {DType.FLOAT32: (75, 40), DType.FLOAT64: (800, 200)}  # the largest of a and of b


def is_bound_by_division(f: Function, block: Block) -> bool:
    """Whether the divider would hold a kernel up. It is slowest beside the widest vectors."""
    nodes = list(block.walk())
    slow = sum(node.op in ("divide", "sqrt") for node in nodes)
    suits = f.module.target.has_masks and not f.module.fastmath
    return suits and slow * thresholds.NODES_PER_DIVISION >= len(nodes)


def is_power_of_two(divisor: object) -> bool:
    """LLVM makes a multiplication of such a division."""
    return isinstance(divisor, float) and abs(math.frexp(divisor)[0]) == 0.5


def divide(f: Function, a: Reg, b: Reg) -> Reg:
    dtype, lanes, whole = a.dtype, a.lanes, sized("i", a.dtype.itemsize)

    def do(op: str, *args: Reg, gives: DType | None = None) -> Reg:
        return arithmetic.apply(f, op, gives or args[-1].dtype, args)

    def bits(exponent: int) -> int:
        return int(np.array(2.0**exponent, dtype.numpy).view(whole.numpy))

    most_a, most_b = _EXPONENTS[dtype]
    above = do("greater", b, literal(2.0**-most_b, dtype), gives=BOOL)
    usable = do("bitwise_and", above, do("less", b, literal(2.0**most_b, dtype), gives=BOOL))
    limit = do("where", usable, literal(bits(most_a), whole), literal(0, whole))
    size = Reg((f.let(f"bitcast {do('absolute', a)} to {llvm_type(whole, lanes)}"),), whole, lanes)
    # Zero wraps around, and so is not too small.
    less_one = do("cast", do("subtract", size, literal(1, whole)), gives=sized("u", dtype.itemsize))
    large_enough = do("greater", less_one, literal(bits(-most_a), less_one.dtype), gives=BOOL)
    tame = do("bitwise_and", large_enough, do("less", size, limit, gives=BOOL))

    reciprocal = do("divide", literal(1.0, dtype), b)
    rough = do("multiply", a, reciprocal)
    excess = do("fma", rough, b, do("negative", a))
    result = Variable(f, dtype, lanes).set(do("fma", do("negative", excess), reciprocal, rough))
    with f.unless_all(tame):
        f.call("void", "llvm.sideeffect")  # Keeps LLVM from dividing ahead of the branch.
        result.set(do("divide", a, b))
    return result.get()

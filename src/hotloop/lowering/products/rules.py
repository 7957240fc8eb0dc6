"""Which products a device had better fuse than leave to its library."""

from __future__ import annotations

from dataclasses import dataclass

from hotloop.ir.dtypes import DType
from hotloop.lowering import thresholds
from hotloop.lowering.products import library

# What every device's product kernel can compute, once `lowering.expand` has had its say.
FUSABLE = frozenset(
    """add subtract multiply divide negative positive absolute fabs square reciprocal sqrt sign
    maximum minimum floor ceil where cast isnan isinf isfinite less less_equal greater greater_equal
    equal not_equal invert bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_not
    exp exp2 expm1 log log2 log1p tanh sin cos power""".split()
)


@dataclass(frozen=True)
class Rules:
    # For each element that is not stored, up to which fusing pays. None if there is no library.
    multiplications: int | None
    least_work: int  # multiplications, below which a product is left alone
    dtypes: tuple[DType, ...] = (DType.FLOAT32, DType.FLOAT64)
    lacks: tuple[str, ...] = ()  # the names of dtypes that no step may have
    most_arrays: int = 12
    on_cpu: bool = False  # so BLAS takes scalar factors, and a product of few rows is not its best
    outruns_library: bool = False  # because that leaves half of each vector unused
    wants_rows: bool = False  # its float32 kernel is slow unless the right factor's rows are dense
    counted: bool = False  # whether the route that a projection takes is tallied
    refusal: str = ""  # why nothing can be fused


def cpu_rules() -> Rules:
    fused, least = thresholds.FUSED_MULTIPLICATIONS, thresholds.SMALL_PRODUCT + 1
    return Rules(fused, least, on_cpu=True, outruns_library=library.is_narrow())

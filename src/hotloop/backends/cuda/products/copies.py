"""Copies up to three stretches of memory in one launch, which costs the host a third of three."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hotloop.backends.cuda.products.chains import Chain

if TYPE_CHECKING:
    from hotloop.backends.cuda.device import CudaDevice

_SOURCE = """
typedef unsigned long long word;
extern "C" __global__ void copy(
    char* target, const char* s0, const char* s1, const char* s2,
    word at0, word at1, word at2, word n0, word n1, word n2
) {
    const char* source = blockIdx.y == 0 ? s0 : blockIdx.y == 1 ? s1 : s2;
    target += blockIdx.y == 0 ? at0 : blockIdx.y == 1 ? at1 : at2;
    word size = blockIdx.y == 0 ? n0 : blockIdx.y == 1 ? n1 : n2;
    word first = (word)blockIdx.x * blockDim.x + threadIdx.x, step = (word)gridDim.x * blockDim.x;
    word packs = ((word)source | (word)target) % 16 ? 0 : size / 16;
    for (word k = first; k < packs; k += step) ((uint4*)target)[k] = ((const uint4*)source)[k];
    for (word k = 16 * packs + first; k < size; k += step) target[k] = source[k];
}
"""
_STRETCHES, _THREADS, _MOST_BLOCKS = 3, 512, 512


@functools.cache
def _kernel(device: CudaDevice, cuda: Any) -> Any:
    module = cuda.Module()
    module.load(device.compiler()(_SOURCE, device.architecture, False))
    return module.get_function("copy")


class Copier(Chain):
    """For stretches of these sizes, which go to these offsets in one block of memory.

    It takes the address of the block, and then theirs. It is also a plan that is never tuned.
    """

    countdown = math.inf

    def __init__(
        self, device: CudaDevice, cuda: Any, offsets: Sequence[int], sizes: Sequence[int]
    ) -> None:
        count, unused = len(sizes), [0] * (_STRETCHES - len(sizes))
        blocks = min(max(sizes) // (16 * _THREADS) + 1, _MOST_BLOCKS)
        shape = _kernel(device, cuda).ptr, blocks, count, 1, _THREADS, 1, 1, 0
        super().__init__(cuda.driver, [shape])
        self._rest = *unused, *offsets, *unused, *sizes, *unused
        self._pack = struct.Struct(f"{1 + 3 * _STRETCHES}Q").pack_into

    @property
    def launch(self) -> Copier:
        return self

    def packed(self, scratch: int, given: Sequence[float]) -> int:
        words, table = self._arguments.both
        self._pack(words, 0, *given, *self._rest)
        return table

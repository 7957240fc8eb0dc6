"""Kernels that run one after another, on arguments that are a word each."""

from __future__ import annotations

import abc
import ctypes
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hotloop.backends.cuda.products.kernels import Queue

_MOST_ARGUMENTS = 512


class _Arguments(threading.local):
    """The driver takes a table of pointers to a launch's arguments."""

    def __init__(self) -> None:
        self.words = (ctypes.c_uint64 * _MOST_ARGUMENTS)()
        start = ctypes.addressof(self.words)
        self._table = (ctypes.c_void_p * _MOST_ARGUMENTS)(
            *range(start, start + 8 * _MOST_ARGUMENTS, 8)
        )
        self.both = self.words, ctypes.addressof(self._table)


class Chain(abc.ABC):
    _arguments = _Arguments()
    scratch = 0  # bytes

    def __init__(self, driver: Any, kernels: Sequence[tuple[int, ...]]) -> None:
        """Of each kernel: its function, the grid, the block, and the bytes of shared memory."""
        self._launch, self.kernels = driver.launchKernel, kernels

    @abc.abstractmethod
    def packed(self, scratch: int, given: Sequence[float]) -> int:
        """The address of the arguments' table, which holds until this thread's next launch."""

    def start(self, stream: int, scratch: int, given: Sequence[float]) -> None:
        table = self.packed(scratch, given)
        for kernel in self.kernels:
            self._launch(*kernel, stream, table, 0)

    def __call__(self, queue: Queue, *given: float) -> None:
        _owner, scratch = queue.allocate(self.scratch) if self.scratch else (None, 0)
        self.start(queue.ptr, scratch, given)

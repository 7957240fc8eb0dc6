"""Starts the kernels of several small products with one call of the driver.

A launch costs the host about as much as a small product costs the GPU. In a training loop the
allocator hands out the same addresses step after step, so launches whose arguments keep coming back
become a CUDA graph, in which independent products also run side by side. A graph is used only for
the very arguments that it holds. It is built node by node, because capturing a stream would make
another thread's wait for the device fail.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from ctypes import byref, c_size_t, c_uint, c_ulonglong, c_void_p
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hotloop.backends.cuda.products.kernels import CudaProducts, Queue

_SIGHTINGS = 8  # of some arguments, which about repay making their graph
_MOST_GRAPHS, _MOST_COUNTED = 128, 1024
_SCRATCH_ALIGNMENT = 256


class _KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v1."""

    _fields_ = (
        ("function", c_void_p),
        ("grid_block_and_shared", c_uint * 7),
        ("arguments", c_void_p),
        ("extra", c_void_p),
    )


class _DriverError(RuntimeError):
    pass


@functools.cache
def _driver() -> Any:
    """CuPy has no calls that build a graph."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *args: Any) -> None:
    if code := getattr(_driver(), name)(*args):
        raise _DriverError(f"{name} has failed with error {code}")


class _Graph:
    def __init__(self, chains: Sequence[tuple[Any, int, Sequence[float]]]) -> None:
        """A chain is a launch, the address of its scratch memory, and its arguments."""
        outline, made = c_void_p(), c_void_p()
        _call("cuGraphCreate", byref(outline), 0)
        try:
            for launch, scratch, given in chains:
                table, last = launch.packed(scratch, given), c_void_p()
                for function, *shape in launch.kernels:
                    about, node = _KernelNode(function, (*shape,), table, None), c_void_p()
                    after = (byref(last), c_size_t(1)) if last else (None, c_size_t(0))
                    _call("cuGraphAddKernelNode", byref(node), outline, *after, byref(about))
                    last = node
            _call("cuGraphInstantiateWithFlags", byref(made), outline, c_ulonglong(0))
        finally:
            _driver().cuGraphDestroy(outline)
        self.handle = made.value
        weakref.finalize(self, _driver().cuGraphExecDestroy, made).atexit = False


class Together:
    """Runs plans that do not depend on each other. `share` gives each its part of the arguments."""

    def __init__(
        self,
        products: CudaProducts,
        plans: Sequence[Any],
        share: Callable[..., Sequence[Sequence[float]]],
    ) -> None:
        self._products, self._plans, self._share = products, plans, share
        self._start, self._sightings = products.start_graph, _SIGHTINGS
        self._seen: Counter[tuple[float, ...]] = Counter()
        self._state = self._afresh()

    def _afresh(self) -> tuple[list[Any], list[int], dict[Any, _Graph]]:
        """The launches, where the scratch memory of each starts and the last ends, and graphs."""
        launches, offsets = [plan.launch for plan in self._plans], [0]
        for launch in launches:
            offsets.append(offsets[-1] + launch.scratch + -launch.scratch % _SCRATCH_ALIGNMENT)
        return launches, offsets, {}

    def __call__(self, queue: Queue, *given: float) -> None:
        launches, offsets, graphs = self._state
        for plan in self._plans:
            if plan.countdown < 1:
                return self._one_by_one(queue, given)
        if queue.ptr and self._products.is_recording(queue):
            return self._one_by_one(queue, given)
        _owner, scratch = queue.allocate(offsets[-1]) if offsets[-1] else (None, 0)
        for plan in self._plans:
            plan.countdown -= 1
        if graph := graphs.get(key := (scratch, *given)):
            return self._start(graph.handle, queue.ptr)
        starts = [scratch + offset for offset in offsets]
        chains = list(zip(launches, starts, self._share(*given), strict=False))
        for launch, start, own in chains:
            launch.start(queue.ptr, start, own)
        if self._is_regular(key, graphs):
            with contextlib.suppress(OSError, AttributeError, _DriverError):
                graphs[key] = _Graph(chains)
        return None

    def _one_by_one(self, queue: Queue, given: Sequence[float]) -> None:
        """This way the tuner sees the call, and may change a plan's launch."""
        for plan, own in zip(self._plans, self._share(*given), strict=True):
            plan(queue, *own)
        if self._state[0] != [plan.launch for plan in self._plans]:
            self._state = self._afresh()

    def _is_regular(self, key: tuple[float, ...], graphs: dict[Any, _Graph]) -> bool:
        if len(self._seen) >= _MOST_COUNTED:
            self._seen.clear()
        self._seen[key] += 1
        if self._seen[key] < self._sightings:
            return False
        del self._seen[key]
        if len(graphs) >= _MOST_GRAPHS:  # So addresses drift, and graphs have to earn more.
            self._sightings *= 2
            graphs.clear()
        return True

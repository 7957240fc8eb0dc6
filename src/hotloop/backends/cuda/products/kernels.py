"""Fused products as Triton kernels, which CuPy loads and launches."""

from __future__ import annotations

import functools
import os
import re
import struct
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from hotloop.backends.base import Artifact
from hotloop.backends.cuda.products.build import build
from hotloop.backends.cuda.products.chains import Chain
from hotloop.backends.cuda.products.copies import Copier
from hotloop.backends.cuda.products.layouts import layout_of
from hotloop.backends.cuda.products.replays import ReplayCounter
from hotloop.backends.cuda.products.source import NAME, finishing_source, product_source
from hotloop.backends.cuda.products.tiles import FINISHING, LEAST, Tile, candidates, grid
from hotloop.backends.gpu_common.products import Job, Problem, Products
from hotloop.backends.routes import ROUTES, Key, is_counting
from hotloop.ir.recipes import ITEM_SIZES
from hotloop.lowering import thresholds
from hotloop.lowering.products.rules import Rules

if TYPE_CHECKING:
    from hotloop.backends.cuda.device import CudaDevice

_MAX_DYNAMIC_SHARED = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_SCRATCH_ALIGNMENT = 256


class Queue(NamedTuple):
    """Where work goes, and where it gets scratch memory that is safe to use there."""

    ptr: int  # of the stream
    allocate: Callable[[int], tuple[Any, int]]  # gives an owner and an address


class _Kernel(NamedTuple):
    function: Any
    threads: int
    shared: int
    scratch: int  # bytes for each program's descriptors
    occupancy: int  # programs on one multiprocessor


@functools.cache
def triton_version() -> str:
    """Empty if it is not installed."""
    import importlib.metadata

    names = ("triton", "pytorch-triton")
    found = (each for name in names for each in importlib.metadata.distributions(name=name))
    return next((each.version for each in found), "")


class CudaProducts(Products):
    device: CudaDevice
    name, rate, least = "cuda", 1e14, (LEAST,)

    def __init__(self, device: CudaDevice, cuda: Any) -> None:
        """`cuda` is `cupy.cuda`."""
        super().__init__(device)
        self._cuda, self._loaded, self._lock = cuda, dict[bytes, _Kernel](), threading.Lock()
        self._architecture, facts = int(device.architecture), cuda.Device(device.number).attributes
        self._processors: int = facts["MultiProcessorCount"]
        self._most_shared: int = facts["MaxSharedMemoryPerBlockOptin"]
        self.start_graph: Callable[[Any, int], None] = cuda.runtime.graphLaunch
        self.tf32 = os.environ.get("CUPY_TF32") == "1"
        self._replays, self._entered = ReplayCounter(cuda, device), threading.local()
        numbers = tuple(map(int, re.findall(r"\d+", triton_version())[:2]))
        refusal = "" if numbers >= (3, 5) else "Triton 3.5 or later is not installed"
        if self._architecture < 80:
            refusal = "the GPU's compute capability is below 8.0"
        self.rules = Rules(
            thresholds.CUDA_FUSED_MULTIPLICATIONS,
            thresholds.CUDA_FUSED_WORK,
            wants_rows=True,
            counted=True,
            refusal=refusal,
        )

    def tiles(self, problem: Problem) -> Sequence[Tile]:
        return candidates(problem, self._processors, has_copy_engine=self._architecture >= 90)

    def jobs(self, problem: Problem, tile: Tile) -> Sequence[Job]:
        recipe, layout = problem.recipe, layout_of(problem)
        second = [finishing_source(recipe, layout, FINISHING)] if tile.split else []
        sources = product_source(recipe, layout, tile), *second
        return [functools.partial(build, s, self._architecture, triton_version()) for s in sources]

    def bind(self, problem: Problem, tile: Tile, artifacts: Sequence[Artifact]) -> Launch | None:
        if artifacts[0].facts["shared"] > self._most_shared:
            return None
        with self._lock:
            kernels = [self._load(artifact) for artifact in artifacts]
        return Launch(problem, tile, kernels, self._processors, self._cuda.driver)

    def _load(self, artifact: Artifact) -> _Kernel:
        """A kernel stays for good, since a captured graph may hold it."""
        if artifact.code not in self._loaded:
            module, driver, facts = self._cuda.Module(), self._cuda.driver, artifact.facts
            module.load(artifact.code)
            function, needs = module.get_function(NAME), (32 * facts["warps"], facts["shared"])
            driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED, facts["shared"])
            occupancy = driver.occupancyMaxActiveBlocksPerMultiprocessor(function.ptr, *needs)
            self._loaded[artifact.code] = _Kernel(function, *needs, facts["scratch"], occupancy)
        return self._loaded[artifact.code]

    def copier(self, offsets: Sequence[int], sizes: Sequence[int]) -> Copier:
        with self._lock:
            return Copier(self.device, self._cuda, offsets, sizes)

    def enter(self) -> bool:
        """Whether this GPU is the current one. A new thread then gets its context."""
        runtime = self._cuda.runtime
        if runtime.getDevice() != self.device.number:
            return False
        if not vars(self._entered):
            runtime.setDevice(self.device.number)
            self._entered.has_context = True
        return True

    def queue(self) -> Queue:
        return Queue(self._cuda.get_current_stream().ptr, self._allocate)

    def _allocate(self, size: int) -> tuple[Any, int]:
        memory = self.device.allocate(size)
        return memory, memory.ptr

    def wait(self, queue: Queue) -> None:
        self._cuda.runtime.streamSynchronize(queue.ptr)

    def is_recording(self, queue: Queue) -> bool:
        return bool(queue.ptr and self._cuda.runtime.streamIsCapturing(queue.ptr))

    def count(self, queue: Queue, key: Key) -> None:
        if not (queue.ptr and self.is_recording(queue)):
            ROUTES.count(key)
        elif is_counting():
            self._replays.record(queue, key)


class Launch(Chain):
    def __init__(
        self, problem: Problem, tile: Tile, kernels: Sequence[_Kernel], units: int, driver: Any
    ) -> None:
        recipe, extents, layout, first = (
            problem.recipe,
            problem.extents,
            layout_of(problem),
            kernels[0],
        )
        programs, parts = grid(recipe, layout, tile, extents, units * max(first.occupancy, 1))
        grids = programs * parts, grid(recipe, layout, FINISHING, extents, 1)[0]
        shapes = [
            (k.function.ptr, count, 1, 1, k.threads, 1, 1, k.shared)
            for k, count in zip(kernels, grids, strict=False)
        ]
        super().__init__(driver, shapes)
        pairs = zip(problem.strides, layout.strides, strict=True)
        steps = (s for steps, kinds in pairs for s, kind in zip(steps, kinds) if kind in "a?")
        self._sizes = (*extents, *steps, parts)
        self._partials = -(-grids[0] * first.scratch // _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        sums = tile.split * parts * problem.outputs * ITEM_SIZES[recipe.accumulator]
        self.scratch = self._partials + sums
        scalars = "".join({"f": "d", "u": "Q"}.get(dtype[0], "q") for dtype in recipe.scalars)
        self._pack = struct.Struct(f"{len(recipe.arrays)}Q{scalars}{len(self._sizes)}q3Q").pack_into

    def packed(self, scratch: int, given: Sequence[float]) -> int:
        words, table = self._arguments.both
        # Triton appends two parameters: memory for the descriptors, and for its profiler.
        self._pack(words, 0, *given, *self._sizes, scratch + self._partials, scratch, 0)
        return table

"""What a program needs of a GPU, and how wgpu provides it."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.backends.gpu_common.device import Device, DeviceInfo
from hotloop.backends.webgpu.arrays import WebGpuArray
from hotloop.backends.webgpu.commands import Commands
from hotloop.backends.webgpu.memory import Block, Pointer, Pool

_NEEDED_FOR = {
    "shader-f64": ("float64", "complex128"),
    "shader-int64": ("int64", "uint64"),
}
_STAGING_BYTES = 1 << 24
_LARGEST_BUFFER = (1 << 32) - 256  # Shaders count bytes in 32 bits.
_NO_DRIVER = (
    "device='webgpu' needs a Vulkan, Metal or Direct3D 12 driver. Install your GPU's own; on "
    "Debian or Ubuntu, `apt install mesa-vulkan-drivers libvulkan1` serves AMD and Intel GPUs, "
    "and also machines with no GPU"
)


@dataclass(frozen=True)
class Target:
    """What of a device the compiler has to know."""

    most_threads: int  # in a workgroup
    lacks: tuple[str, ...]  # the names of dtypes


def open_device(without: Sequence[str] = (), **limits: int) -> WebGpuDevice:
    """The best adapter. Tests can go `without` some of its features, and lower its limits."""
    try:
        import wgpu
    except ImportError as error:
        raise RuntimeError(
            f"device='webgpu' needs wgpu: pip install 'hotloop[webgpu]' ({error})"
        ) from None
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
        if adapter is None or adapter.info["backend_type"].startswith("OpenGL"):
            raise RuntimeError("no adapter was found" if adapter is None else "OpenGL will not do")
        features = [name for name in _NEEDED_FOR if name in adapter.features - set(without)]
        lower = {name.replace("_", "-"): value for name, value in limits.items()}
        gpu = adapter.request_device_sync(
            required_features=features, required_limits=adapter.limits | lower
        )
    except RuntimeError as error:
        raise RuntimeError(f"{_NO_DRIVER} ({error})") from None
    return WebGpuDevice(wgpu, gpu)


class WebGpuDevice(Device):
    """All threads share one queue, and so `lock`."""

    def __init__(self, wgpu: Any, gpu: Any) -> None:
        self._wgpu, self.gpu, limits = wgpu, gpu, gpu.limits
        self._process, self._lock = os.getpid(), threading.RLock()
        lacks = [
            n for feature, ns in _NEEDED_FOR.items() if feature not in gpu.features for n in ns
        ]
        threads = min(
            limits["max-compute-invocations-per-workgroup"],
            limits["max-compute-workgroup-size-x"],
            limits["max-compute-workgroup-storage-size"] // 16,  # two words for each
        )
        self.target = Target(threads, tuple(lacks))
        self.identity = f"webgpu {self.target}"
        self.array_type = WebGpuArray
        self.is_software: bool = gpu.adapter.info["adapter_type"] == "CPU"
        self.window: int = min(limits["max-storage-buffer-binding-size"], 1 << 31) // 256 * 256
        self.most_bindings: int = limits["max-storage-buffers-per-shader-stage"]
        self.commands = Commands(gpu)
        largest = min(limits["max-buffer-size"], _LARGEST_BUFFER) // 256 * 256
        self.pool = Pool(self._create, self.commands.settle, largest)
        self._staging: dict[int, Any] = {}

    @property
    def lock(self) -> threading.RLock:
        if os.getpid() != self._process:
            raise RuntimeError(
                "a GPU that was opened before a fork cannot be used after it; "
                "start processes with multiprocessing's 'spawn' method"
            )
        return self._lock

    def info(self) -> DeviceInfo:
        return DeviceInfo(
            self.gpu.adapter.info["device"],
            memory=0,
            largest_buffer=self.pool.largest,
            most_threads=self.target.most_threads,
            shared_memory=self.gpu.limits["max-compute-workgroup-storage-size"],
            is_software=self.is_software,
            lacks=self.target.lacks,
        )

    def _create(self, size: int, usage: str = "STORAGE|COPY_SRC|COPY_DST") -> Any | None:
        try:
            return self.gpu.create_buffer(size=size, usage=usage)
        except self._wgpu.GPUError as error:
            if isinstance(error, MemoryError) or "memory" in str(error).lower():
                return None
            raise

    def allocate(self, size: int) -> Pointer:
        with self.lock:
            return self.pool.allocate(size)

    def submit(self) -> None:
        with self.lock:
            self.commands.submit()

    def wait(self) -> None:
        with self.lock:
            self.commands.wait()

    def _locate(self, address: int) -> tuple[Block, int]:
        block = self.pool.block_at(address)
        assert block is not None, "this memory has been given back"
        return block, address - block.ptr

    def upload(self, target: int, source: int, size: int) -> None:
        """wgpu copies whole words, so the neighbours of the first and last bytes go along."""
        with self.lock:
            block, start = self._locate(target)
            data, head = _bytes_at(source, size), min(-start % 4, size)
            tail = size - (size - head) % 4
            self.commands.submit()
            for low, high in ((0, head), (tail, size)):
                if low < high:
                    word, skip = np.zeros(4, np.uint8), (start + low) % 4
                    if not block.is_blank:
                        self.download(word.ctypes.data, target + low - skip, 4)
                    word[skip : skip + high - low] = data[low:high]
                    self.gpu.queue.write_buffer(block.buffer, start + low - skip, word)
            for low in range(head, tail, _STAGING_BYTES):
                if low > head and not (low // _STAGING_BYTES) % 4:
                    self.commands.wait()  # wgpu holds a copy of each piece until then.
                piece = data[low : min(low + _STAGING_BYTES, tail)]
                self.gpu.queue.write_buffer(block.buffer, start + low, piece)
            block.is_blank = False

    def download(self, target: int, source: int, size: int) -> None:
        with self.lock:
            (block, start), data = self._locate(source), _bytes_at(target, size)
            for low in range(-(start % 4), size, _STAGING_BYTES):
                high = min(low + _STAGING_BYTES, size)
                length = -(-(high - low) // 4) * 4
                room = 1 << 16 if length <= 1 << 16 else _STAGING_BYTES
                # One that Ctrl-C leaves half mapped is not put back.
                staging = self._staging.pop(room, None) or self._create(room, "MAP_READ|COPY_DST")
                if staging is None:
                    raise MemoryError(f"cannot allocate {room:,} bytes to read from the GPU")
                self.commands.copy(block.buffer, start + low, staging, 0, length)
                self.commands.submit()
                staging.map_sync("READ", 0, length)
                mapped = staging.read_mapped(0, length, copy=False)
                data[max(low, 0) : high] = mapped[max(-low, 0) : high - low]
                staging.unmap()
                self._staging[room] = staging

    def array(
        self, memory: Any, address: int, dtype: Any, shape: Sequence[int], strides: Sequence[int]
    ) -> WebGpuArray:
        data = Pointer(memory.mem, address)
        return WebGpuArray(self, data, np.dtype(dtype), tuple(shape), tuple(strides))


def _bytes_at(address: int, size: int) -> np.ndarray[Any, Any]:
    return np.frombuffer(memoryview((ctypes.c_ubyte * size).from_address(address)), np.uint8)

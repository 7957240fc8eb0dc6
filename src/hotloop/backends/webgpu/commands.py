"""Gathers launches into command buffers, since a submission costs far more than a launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hotloop.backends.webgpu.memory import Block

PARAMS_BYTES = 1 << 14  # of one launch; the least that WebGPU allows a uniform binding
_RING_BYTES = 1 << 16
_MOST_LAUNCHES = 64  # in one submission
_MOST_BIND_GROUPS = 1024


class Commands:
    """Its caller holds a lock."""

    def __init__(self, gpu: Any) -> None:
        self._gpu, limits = gpu, gpu.limits
        self._alignment: int = limits["min-uniform-buffer-offset-alignment"]
        self._widest: int = limits["max-compute-workgroups-per-dimension"]
        self._ring = gpu.create_buffer(size=_RING_BYTES + PARAMS_BYTES, usage="UNIFORM|COPY_DST")
        self._groups: dict[tuple[Any, ...], Any] = {}
        self._params = bytearray()
        self._written = bytearray()  # what the ring starts with
        self._encoder = self._pass = None
        self._waiting = 0
        self.launches = 0  # so far

    def _open(self) -> Any:
        self._encoder = self._encoder or self._gpu.create_command_encoder()
        return self._encoder

    def _end_pass(self) -> None:
        if self._pass:
            self._pass.end()
            self._pass = None

    def bind_group(self, layout: Any, blocks: Sequence[Block], window: int) -> Any:
        """The parameters, and then each window of each block."""
        key = (layout, *blocks)
        if (group := self._groups.get(key)) is None:
            if len(self._groups) >= _MOST_BIND_GROUPS:
                self._groups.clear()
            parts = [{"buffer": self._ring, "offset": 0, "size": PARAMS_BYTES}] + [
                {"buffer": block.buffer, "offset": start, "size": min(block.size - start, window)}
                for block in blocks
                for start in range(0, block.size, window)
            ]
            entries = [{"binding": k, "resource": part} for k, part in enumerate(parts)]
            group = self._groups[key] = self._gpu.create_bind_group(layout=layout, entries=entries)
        return group

    def dispatch(self, pipeline: Any, group: Any, params: bytes, groups: int) -> None:
        if self._waiting >= _MOST_LAUNCHES or len(self._params) > _RING_BYTES:
            self.submit()
        compute = self._pass = self._pass or self._open().begin_compute_pass()
        offset = len(self._params)
        self._params += params + bytes(-len(params) % self._alignment)
        rows = -(-groups // self._widest)
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group, [offset])
        compute.dispatch_workgroups(-(-groups // rows), rows)
        self._waiting += 1
        self.launches += 1

    def copy(self, source: Any, start: int, target: Any, at: int, size: int) -> None:
        self._end_pass()
        self._open().copy_buffer_to_buffer(source, start, target, at, size)

    def submit(self) -> None:
        self._end_pass()
        encoder, params = self._encoder, self._params
        self._encoder, self._params, self._waiting = None, bytearray(), 0
        if not self._written.startswith(params):  # A repeated call is spared the upload.
            self._written = bytearray()
            self._gpu.queue.write_buffer(self._ring, 0, params)
            self._written = params
        if encoder:
            self._gpu.queue.submit([encoder.finish()])

    def wait(self) -> None:
        self._open()  # A submission also flushes what `write_buffer` has queued.
        self.submit()
        self._gpu.queue.on_submitted_work_done_sync()

    def settle(self) -> None:
        self.wait()
        self._groups.clear()

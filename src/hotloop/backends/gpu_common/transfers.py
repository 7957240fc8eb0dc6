"""Keeps arrays on the device and their copies on the host in step, for the length of one call.

A NumPy input is uploaded once. Inputs that overlap share one allocation, laid out as on the host,
so they overlap there in the same way. A launch that writes to such a *mirrored* buffer marks it
stale, and stale buffers are written back before Python sees anything.

If any input is a device array, the call is *resident*: its new arrays come out as device arrays. An
opaque call always gets NumPy arrays, which in a resident call are temporary copies.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from hotloop.backends.gpu_common.buffers import (
    ALIGNMENT,
    Array,
    Buffer,
    Numbers,
    address_of,
    allocate,
    bounds_of,
    device_view,
    host_view,
    is_all_of,
)
from hotloop.backends.gpu_common.device import Device
from hotloop.frontend.results import Surprise
from hotloop.ir.ops import Box

_ONLY_NUMPY = frozenset([np.ndarray])


@dataclass(frozen=True)
class _Loan:
    """Host memory that an opaque call has seen, and the buffer that it stands for."""

    host: Array
    address: int  # of its first element, on the device
    buffer: Buffer


class Transfers:
    __slots__ = (
        "_given",
        "_loans",
        "_mirrors",
        "_uploads",
        "device",
        "postponed",
        "resident",
        "stale",
    )

    def __init__(self, device: Device, inputs: Sequence[Any]) -> None:
        self.device, self._given = device, inputs
        self.resident = not _ONLY_NUMPY.issuperset(map(type, inputs))
        self._uploads: dict[int, Buffer] = {}  # of the NumPy inputs, by `id`
        self._mirrors: list[weakref.ref[Buffer]] = []
        self._loans: list[_Loan] = []
        self.stale: set[Buffer] = set()
        self.postponed: dict[int, Callable[[], None]] = {}  # uploads, by their allocation

    # To the device.

    def admit(self, *arrays: Any) -> list[Buffer]:
        """A buffer for each input."""
        if np.ndarray not in map(type, arrays):
            return list(map(self._in_place, arrays))
        on_host = [array for array in arrays if type(array) is np.ndarray and array.size]
        self._uploads = self._upload_all(on_host, may_wait=True)
        return [self._uploads.get(id(array)) or self._in_place(array) for array in arrays]

    def bring(self, *buffers: Buffer) -> None:
        """Finish the uploads that these inputs have been waiting for."""
        for buffer in buffers:
            if upload := self.postponed.pop(buffer.memory.ptr, None):
                upload()

    def _in_place(self, array: Any) -> Buffer:
        if not array.size:  # A kernel may load an element that it then discards.
            spare = allocate(self.device, (), array.dtype)
            return replace(spare, owner=array, mirrored=type(array) is np.ndarray)
        memory = array.data
        if memory.device_id != self.device.number:
            raise ValueError(
                f"an array is on GPU {memory.device_id}, but hotloop runs on GPU "
                f"{self.device.number}, which was current when it started"
            )
        return Buffer(memory, memory.ptr, (), None, array)

    def _upload_all(self, arrays: Sequence[Array], *, may_wait: bool = False) -> dict[int, Buffer]:
        stretches: list[tuple[int, int, list[Array]]] = []
        for array in sorted(arrays, key=byte_bounds):
            low, high = byte_bounds(array)
            members = [array]
            if stretches and low < stretches[-1][1]:
                low, end, others = stretches.pop()
                high, members = max(high, end), [*others, array]
            stretches.append((low, high, members))
        buffers = {}
        for low, high, members in stretches:
            memory = self.device.allocate(high - low + ALIGNMENT)
            bias = low - low % ALIGNMENT - memory.ptr
            if may_wait and (later := self.device.upload_later(low - bias, low, high - low)):
                self.postponed[memory.ptr] = later
            else:
                self.device.upload(low - bias, low, high - low)
            for array in members:
                address = address_of(array) - bias
                buffers[id(array)] = Buffer(memory, address, owner=array, mirrored=True)
        self._mirrors += map(weakref.ref, buffers.values())
        return buffers

    def mirror(self, array: Any) -> Buffer:
        """A buffer for one more array of the caller's, which overlaps none that has one."""
        is_on_host = type(array) is np.ndarray and array.size
        return self._upload_all([array])[id(array)] if is_on_host else self._in_place(array)

    def mirrors(self) -> list[Buffer]:
        """The buffers in use that stand for NumPy arrays."""
        found = [buffer for ref in self._mirrors if (buffer := ref()) and buffer.mirrored]
        self._mirrors = list(map(weakref.ref, found))
        return found

    def adopt(self, array: Array) -> Buffer:
        """A buffer for what the latest opaque call has returned."""
        if type(array) is not np.ndarray:
            return self._in_place(array)
        if array.size:
            loan = self._loan_with(array)
            address = loan.address + address_of(array) - address_of(loan.host)
            buffer = replace(loan.buffer, address=address, owner=array, whole=loan.buffer)
        else:
            buffer = replace(self._in_place(array), mirrored=not self.resident)
        if not buffer.mirrored:
            where = buffer.memory, buffer.address, array.dtype, array.shape, array.strides
            buffer.owner = self.device.array(*where)
        return buffer

    def _loan_with(self, array: Array) -> _Loan:
        low, high = byte_bounds(array)
        for loan in self._loans:
            start, end = byte_bounds(loan.host)
            if start <= low and high <= end:
                return loan
        whole = array.base if type(array.base) is np.ndarray else array  # Results may share it.
        (buffer,) = self._upload_all([whole]).values()
        buffer.mirrored = not self.resident
        self._loans.append(_Loan(whole, buffer.address, buffer))
        return self._loans[-1]

    # To the host.

    def write_back(self) -> None:
        for buffer in self.stale:
            if buffer.owner.flags.writeable:
                self._download(buffer.owner, buffer.address)
        self.stale.clear()

    def _download(self, array: Array, address: int) -> None:
        """Set an array's elements, and leave alone what lies between them."""
        if not array.size:
            return
        if array.flags.forc:
            self.device.download(address_of(array), address, array.nbytes)
            return
        low, high = byte_bounds(array)
        offset, stretch = address_of(array) - low, np.empty(high - low, np.uint8)
        self.device.download(address_of(stretch), address - offset, stretch.size)
        array[...] = np.ndarray(array.shape, array.dtype, stretch, offset, array.strides)

    def give(
        self,
        buffer: Buffer | None,
        address: int,
        dtype: Any,
        shape: Numbers,
        strides: Numbers,
        box: Box,
    ) -> Any:
        """A view, as the array that the caller gets."""
        if buffer is None:
            return None
        if buffer.owner is None:
            self._make_owner(buffer)
        owner, offset = buffer.owner, address - buffer.address
        if box.may_be(owner) and is_all_of(owner, offset, dtype, shape, strides):
            return owner
        if not buffer.mirrored:
            view = device_view(self.device, buffer, address, dtype, shape, strides)
            return view if box.is_writeable else self.device.read_only(view, owner)
        view = host_view(owner, offset, dtype, shape, [s * dtype.itemsize for s in strides])
        if not box.is_writeable:
            view.flags.writeable = False
        return view

    def give_whole(self, buffer: Buffer) -> Any:
        """A new array, all of it."""
        if buffer.owner is None:
            self._make_owner(buffer)
        return buffer.owner

    def _make_owner(self, buffer: Buffer) -> None:
        if self.resident:
            buffer.owner = self.device.dense(buffer.memory, buffer.dtype, buffer.shape)
        else:
            buffer.owner, buffer.mirrored = np.empty(buffer.shape, buffer.dtype), True
            self._mirrors.append(weakref.ref(buffer))
            self._download(buffer.owner, buffer.address)

    def give_result(self, result: Any) -> Any:
        """What an opaque call has returned, as Python is to go on with it."""
        if not self.resident:
            return result
        if isinstance(result, Surprise) and not result.raised:
            return replace(result, value=self.give_result(result.value))
        if type(result) in (tuple, list):
            return type(result)(map(self.give_result, result))
        if isinstance(result, tuple) and hasattr(result, "_make"):
            return result._make(map(self.give_result, result))
        if type(result) is not np.ndarray or result.dtype.kind not in "biufc":
            return result
        return self.adopt(result).owner

    # Opaque calls.

    def before_call(self) -> None:
        self.write_back()
        self._loans.clear()

    def lend(
        self, buffer: Buffer, address: int, dtype: Any, shape: Numbers, strides: Numbers, box: Box
    ) -> Any:
        """A view, as the NumPy array that an opaque call gets."""
        if buffer.mirrored or not self.resident:
            array = self.give(buffer, address, dtype, shape, strides, box)
            self._loans.append(_Loan(buffer.owner, buffer.address, buffer))
            return array
        if 0 in shape:
            return np.empty(shape, dtype)
        steps = [stride * dtype.itemsize for stride in strides]
        low, high = self._stretch_around(buffer, *bounds_of(address, shape, steps, dtype.itemsize))
        loan = next(
            (x for x in self._loans if (x.address, x.host.shape) == (low, (high - low,))), None
        )
        if loan is None:
            loan = _Loan(np.empty(high - low, np.uint8), low, buffer)
            self._download(loan.host, loan.address)
            self._loans.append(loan)
        view = np.ndarray(shape, dtype, loan.host, address - loan.address, steps)
        view.flags.writeable = box.is_writeable
        return view

    def _stretch_around(self, buffer: Buffer, low: int, high: int) -> tuple[int, int]:
        """The device memory to copy for a view, since views that overlap have to share one copy."""
        inputs = [a for a in self._given if type(a) is not np.ndarray and a.size]
        merged: list[tuple[int, int]] = []
        for start, end in sorted(
            bounds_of(a.data.ptr, a.shape, a.strides, a.itemsize) for a in inputs
        ):
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        whole = buffer.memory.mem
        around = (pair for pair in merged if pair[0] <= low and high <= pair[1])
        return next(around, (whole.ptr, whole.ptr + whole.size))

    def lend_object(self, value: Any, buffer: Buffer | None = None) -> Any:
        """An input, or an earlier call's result with its buffer, as an opaque call gets it."""
        value = buffer.owner if buffer else value
        cls = type(value)
        if issubclass(cls, self.device.array_type):
            strides = tuple(stride // value.itemsize for stride in value.strides)
            where = value.data.ptr, value.dtype, value.shape, strides
            box = Box.VIEW if getattr(value.flags, "writeable", True) else Box.READ_ONLY
            return self.lend(Buffer(value.data, value.data.ptr), *where, box)
        if cls is np.ndarray:
            for other in [buffer] if buffer else self.mirrors():
                if np.may_share_memory(value, other.owner):
                    self._loans.append(_Loan(other.owner, other.address, other))
        elif cls in (tuple, list):
            items = [self.lend_object(item) for item in value]
            if any(map(operator.is_not, items, value)):
                return cls(items)
        return value

    def take_back(self) -> None:
        """Upload what the latest opaque call may have written."""
        for loan in self._loans:
            if loan.host.size and loan.host.flags.writeable:
                low, high = byte_bounds(loan.host)
                self.device.upload(loan.address + low - address_of(loan.host), low, high - low)

"""What an eager call on CUDA needs of the library whose arrays it is given."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hotloop.backends.gpu_common.products import Numbers

if TYPE_CHECKING:
    from hotloop.backends.cuda.products.kernels import CudaProducts, Queue


class Library(abc.ABC):
    xp: Any  # its module
    boolean: Any  # its dtypes
    byte: Any
    # These run several times in each call, so they are best functions with no Python frame.
    address: Callable[[Any], int]
    strides: Callable[[Any], Numbers]  # in any unit
    dense: Callable[[Any], Any]  # the array, or a copy if it is not in C's order

    @abc.abstractmethod
    def steps(self, array: Any) -> Numbers:
        """The strides, in elements."""

    @abc.abstractmethod
    def maker(self, shape: Numbers, dtype: Any) -> Callable[[], Any]:
        """What makes a new array on the current GPU."""

    @abc.abstractmethod
    def queue(self, products: CudaProducts) -> Queue: ...

    @abc.abstractmethod
    def converted(self, array: Any, dtype: Any) -> Any: ...

    @abc.abstractmethod
    def copied(self, array: Any) -> Any: ...

    @abc.abstractmethod
    def allows_tf32(self) -> bool: ...

    def unfused(self, x: Any, weight: Any, threshold: float, mask: Any) -> tuple[Any, Any]:
        """The output, and where no gradient passes."""
        shifted = x @ weight - threshold
        closed = shifted <= 0
        y = self.xp.where(closed, self.xp.zeros_like(shifted), shifted)
        return y if mask is None else y * self.converted(mask, x.dtype), closed

    def unfused_backward(
        self, d: Any, gate: Any, x: Any, weight: Any, mask: Any
    ) -> tuple[Any, Any]:
        scaled = d if mask is None else d * self.converted(mask, x.dtype)
        passed = self.xp.where(gate != 0, scaled, self.xp.zeros_like(scaled))
        by_x = passed @ weight.swapaxes(-1, -2)
        by_x = by_x if by_x.shape == x.shape else by_x.sum(1)[:, None]
        return by_x, (x.swapaxes(-1, -2) @ passed).sum(0).reshape(weight.shape)

    def copies(self, *arrays: Any) -> list[Any]:
        return [None if array is None else self.copied(array) for array in arrays]

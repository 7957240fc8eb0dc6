"""Eager calls on CUDA, for any library whose arrays have an address and strides.

At the sizes of real models a kernel takes about as long as ten calls of a library. So a runner
serves one set of shapes and dtypes, and has worked out all that follows from those. What is left
for a call is to look up its plan by the strides, allocate, and launch.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from hotloop.adaptive.state import shared_state
from hotloop.backends.cuda.products.graphs import Together
from hotloop.backends.gpu_common.products import ALIGNMENT, NoKernelError, Plan, Problem
from hotloop.backends.routes import EMPTY, ROUTES
from hotloop.lowering import thresholds
from hotloop.ops import recipes
from hotloop.ops.libraries import Library
from hotloop.ops.operands import Operand, check_cotangent, described
from hotloop.ops.recipes import Strided

if TYPE_CHECKING:
    from hotloop.backends.cuda.products.kernels import CudaProducts, Queue

_ELSEWHERE = "the arrays are not on the GPU that hotloop runs on"
_NO_KERNEL = "no kernel compiles for this GPU"
_MOST_PLANS = 64  # of one runner
_SPACING = 256  # bytes, of the arrays in one block of memory


@functools.cache
def _products() -> CudaProducts | None:
    try:
        products: CudaProducts = shared_state().backend("cuda").products  # type: ignore[attr-defined]
    except RuntimeError:
        return None
    return products


class CudaRunner:
    """Takes checked operands, with the shapes, dtypes and device of those that it was made for."""

    def __init__(self, library: Library, output: Operand, *operands: Any) -> None:
        self.library, self._output, self._products = library, output, _products()
        x, weight = operands[:2]
        given = [described("", array) for array in operands if array is not None]
        self._shape = output.shape
        self._is_single = output.dtype == "float32"
        # Off the tensor cores, a right factor is read twice as fast if its rows are dense.
        rows = output.shape[0] * output.shape[2]
        self._turns_weight = self._is_single and rows >= thresholds.ROWS_WORTH_A_COPY
        self._has_no_terms = not x.shape[-1]
        self._refusal = self._standing_refusal()
        self._plans: dict[Any, Any] = {}
        self._y, self._gate = (recipes.dense(d, output.shape) for d in (output.dtype, "bool"))
        shapes = x.shape, weight.shape, output.shape[-1:]
        self._copies = [recipes.dense(a.dtype, tuple(s)) for a, s in zip(given, shapes)]
        self._dtypes = [array.dtype for array in operands if array is not None]
        self._sizes = [
            math.prod(a.shape) * d.itemsize for a, d in zip(self._copies, self._dtypes, strict=True)
        ]
        rooms = (-(-n // _SPACING) * _SPACING for n in [math.prod(self._shape), *self._sizes])
        *self._offsets, kept_bytes = itertools.accumulate(rooms)
        self._new_y = library.maker(output.shape, x.dtype)
        self._new_memory = library.maker((kept_bytes,), library.byte)
        self._new_gradients = [library.maker(a.shape, x.dtype) for a in self._copies[:2]]
        self._count: Any = self._products and self._products.count
        self._cotangent: Any = None  # the class, shape and dtype of one that has been checked

    def _standing_refusal(self) -> str:
        if self._products is None:
            return "CuPy is not installed, or cannot reach the GPU"
        if self._output.device != f"cuda:{self._products.device.number}":
            return _ELSEWHERE
        return self._products.rules.refusal or EMPTY * (0 in self._shape)

    def _queue(self) -> Queue | None:
        products = self._products
        is_here = products and self._refusal != _ELSEWHERE and products.enter()
        return self.library.queue(products) if is_here and products else None

    # Plans.

    def _planned(
        self, make: Callable[..., Any], arrays: Sequence[Any], kind: Any = None
    ) -> tuple[Any, list[int]]:
        """What `make` gives for arrays that lie as these do, and their addresses.

        `kind` is whatever else sets one of its plans apart from another.
        """
        library = self.library
        starts = [*map(library.address, arrays)]
        skews = [at % ALIGNMENT for at in starts] if math.gcd(*starts) % ALIGNMENT else ()
        tf32 = self._is_single and library.allows_tf32()
        key = make, kind, tf32, *map(library.strides, arrays), *skews
        try:
            return self._plans[key], starts
        except KeyError:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
        found = [
            Strided(described("", a).dtype, tuple(a.shape), library.steps(a), not at % ALIGNMENT)
            for a, at in zip(arrays, starts, strict=True)
        ]

        def plan(problem: Problem) -> Plan:
            assert self._products is not None
            return Plan(self._products, problem._replace(tf32=tf32))

        try:
            made = make(self, plan, kind, *found)
        except NoKernelError:
            made = None
        self._plans[key] = made
        return made, starts

    def _plan_forward(self, plan: Any, _: Any, *operands: Strided) -> Any:
        return plan(recipes.forward(self._y, None, *operands))

    def _plan_by_x(self, plan: Any, _: Any, *arrays: Strided) -> Any:
        return plan(recipes.by_x(self._copies[0], *arrays))

    def _plan_by_weight(self, plan: Any, _: Any, *arrays: Strided) -> Any:
        return plan(recipes.by_weight(self._copies[1], *arrays))

    def _plan_record(self, plan: Any, _: Any, *operands: Strided) -> Together:
        def share(y: int, kept: int, threshold: float, *starts: int) -> Any:
            return (y, kept, *starts, threshold), (kept, *starts)

        forward = plan(recipes.forward(self._y, self._gate, *operands))
        copier = forward.products.copier(self._offsets, self._sizes)
        return Together(forward.products, (forward, copier), share)

    def _plan_pull(self, plan: Any, _: Any, d: Strided) -> Together:
        offsets, (x, weight, *mask) = self._offsets, self._copies

        def share(by_x: int, by_weight: int, d: int, kept: int) -> Any:
            x, weight, *mask = [kept + offset for offset in offsets]
            return (by_x, d, kept, weight, *mask), (by_weight, d, kept, x, *mask)

        by_x = self._plan_by_x(plan, None, d, self._gate, weight, *mask)
        by_weight = self._plan_by_weight(plan, None, d, self._gate, x, *mask)
        return Together(by_x.products, (by_x, by_weight), share)

    # Forward.

    def forward(self, x: Any, weight: Any, threshold: float, mask: Any, route: str) -> Any:
        if (queue := self._queue()) and not self._refusal:
            operands = (x, weight) if mask is None else (x, weight, mask)
            plan, starts = self._planned(CudaRunner._plan_forward, operands)
            if plan:
                y = self._new_y()
                plan(queue, self.library.address(y), *starts, threshold)
                self._count(queue, (route, ""))
                return y
        return self._fall_back(queue, route, x, weight, threshold, mask)[0]

    def project(self, x: Any, weight: Any, threshold: float, mask: Any) -> Any:
        return self.forward(x, weight, threshold, mask, "cuda_direct_runtime")

    def record(self, x: Any, weight: Any, threshold: float, mask: Any) -> tuple[Any, Any]:
        queue, library, route = self._queue(), self.library, "cuda_direct_autodiff"
        if queue and not self._refusal:
            operands = [*map(library.dense, (x, weight) if mask is None else (x, weight, mask))]
            plans, starts = self._planned(CudaRunner._plan_record, operands)
            if plans:
                y, memory = self._new_y(), self._new_memory()
                plans(queue, library.address(y), library.address(memory), threshold, *starts)
                self._count(queue, (route, ""))
                return y, (functools.partial(self._pull_kept, memory),)
        y, closed = self._fall_back(queue, route, x, weight, threshold, mask)
        return y, (closed, *library.copies(x, weight, mask))

    def _fall_back(self, queue: Queue | None, route: str, *given: Any) -> tuple[Any, Any]:
        results = self.library.unfused(*given)
        key = route, self._refusal or (_NO_KERNEL if queue else _ELSEWHERE)
        self._count(queue, key) if queue else ROUTES.count(key)
        return results

    # Backward.

    def backward(
        self, d: Any, gate: Any, x: Any, weight: Any, mask: Any, wanted: Any = (True, True)
    ) -> tuple[Any, Any]:
        """`gate` is zero where no gradient passes."""
        library, queue, masks = self.library, self._queue(), () if mask is None else (mask,)
        if not queue or self._refusal or self._has_no_terms:
            return library.unfused_backward(d, gate, x, weight, mask)
        factor = weight
        if wanted[0] and self._turns_weight:
            factor = library.dense(weight.swapaxes(-1, -2)).swapaxes(-1, -2)
        made = [None, None]
        parts = (CudaRunner._plan_by_x, factor), (CudaRunner._plan_by_weight, x)
        for k, (make, other) in enumerate(parts):
            if wanted[k]:
                plan, starts = self._planned(make, (d, gate, other, *masks), gate.dtype)
                if not plan:
                    return library.unfused_backward(d, gate, x, weight, mask)
                made[k] = self._new_gradients[k]()
                plan(queue, library.address(made[k]), *starts)
        return made[0], made[1]

    def pull(self, cotangent: Any, closed: Any, x: Any, weight: Any, mask: Any) -> Any:
        return self.backward(cotangent, ~closed, x, weight, mask)

    def _pull_kept(self, memory: Any, d: Any) -> Any:
        """The memory holds the gate, and then copies of the operands."""
        about = type(d), getattr(d, "shape", 0), getattr(d, "dtype", 0), getattr(d, "device", 0)
        if about != self._cotangent:
            check_cotangent(d, self._output)
            self._cotangent = about
        library, queue = self.library, self._queue()
        if queue and not (self._turns_weight or self._has_no_terms):
            plans, (start,) = self._planned(CudaRunner._plan_pull, (d,))
            if plans:
                address, (new_x, new_weight) = library.address, self._new_gradients
                by_x, by_weight = new_x(), new_weight()
                plans(queue, address(by_x), address(by_weight), start, address(memory))
                return by_x, by_weight
        return self.backward(d, *self._unpacked(memory))

    def _unpacked(self, memory: Any) -> list[Any]:
        """The gate, x, the weight and the mask, as arrays."""
        gate = memory[: math.prod(self._shape)].view(self.library.boolean).reshape(self._shape)
        places = zip(self._offsets, self._sizes, self._dtypes, self._copies, strict=True)
        copies = [memory[at : at + n].view(dtype).reshape(a.shape) for at, n, dtype, a in places]
        return [gate, *copies, None][:4]

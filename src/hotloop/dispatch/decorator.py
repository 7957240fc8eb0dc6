"""`jit` and `wait`. The compiler is imported when a function is first decorated."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from hotloop.adaptive import hooks

if TYPE_CHECKING:
    from hotloop.adaptive.variants import Variant
    from hotloop.dispatch.function import Stats
    from hotloop.dispatch.jitted import Jitted

P = ParamSpec("P")
Q = ParamSpec("Q")
T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)
R = TypeVar("R")

DEVICES = ("cpu", "cuda", "webgpu", "auto")
MODES = ("adaptive", "sync", "off")


class Jit(Protocol[P, R_co]):
    """A decorated function, for type checkers."""

    __name__: str
    __qualname__: str

    @property
    def __wrapped__(self) -> Callable[P, R_co]: ...

    @property
    def operation_id(self) -> str: ...

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    # A type checker does not say whether it is a class method or a static one.
    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Jit[..., R_co]: ...
    @overload
    def __get__(
        self: Callable[Concatenate[T, Q], R_co], instance: T, owner: type | None = None, /
    ) -> Jit[Q, R_co]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None, /) -> Jit[..., R_co]: ...

    def stats(self) -> Stats: ...

    def explain(self, *, ir: bool = False, code: bool = False) -> str: ...

    def compile(self, *examples: Any) -> Jitted: ...


def _one_of(name: str, value: object, valid: tuple[str, ...]) -> None:
    if value not in valid:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, valid))}, not {value!r}")


def _start_logging() -> None:
    level, log = os.environ.get("HOTLOOP_LOG", "").upper(), logging.getLogger("hotloop")
    if level and not log.handlers:
        _one_of("HOTLOOP_LOG", level, ("DEBUG", "INFO", "WARNING", "ERROR"))
        log.addHandler(logging.StreamHandler())
        log.setLevel(level)


def mode_in_force(mode: str) -> str:
    """Apply the environment: HOTLOOP_LOG, and HOTLOOP_MODE, which overrides a mode."""
    _one_of("mode", mode, MODES)
    if override := os.environ.get("HOTLOOP_MODE"):
        _one_of("HOTLOOP_MODE", override, MODES)
    if os.environ.get("HOTLOOP_NUM_THREADS") and (override or mode) != "off":
        from hotloop.backends.cpu.pool import thread_count

        thread_count()  # A bad value is the user's to hear of now, and no fault of the compiler.
    _start_logging()
    return override or mode


@overload
def jit(
    fn: Callable[P, R],
    *,
    device: str = ...,
    mode: str = ...,
    strict: bool = ...,
    fastmath: bool = ...,
) -> Jit[P, R]: ...
@overload
def jit(
    fn: None = None, *, device: str = ..., mode: str = ..., strict: bool = ..., fastmath: bool = ...
) -> Callable[[Callable[P, R]], Jit[P, R]]: ...
def jit(
    fn: Any = None,
    *,
    device: str = "cpu",
    mode: str = "adaptive",
    strict: bool = False,
    fastmath: bool = False,
) -> Any:
    """Make a NumPy function faster, with no change to what it does.

    device: where compiled code runs: "cpu", "cuda", "webgpu" or "auto".
    mode: "adaptive" starts in Python and compiles what turns out hot; "sync" compiles at first
        sight; "off" never compiles. The variable HOTLOOP_MODE overrides it.
    strict: raise CompileError for a statement that cannot be compiled.
    fastmath: allow floating-point arithmetic to be reordered and contracted.
    """
    _one_of("device", device, DEVICES)
    mode = mode_in_force(mode)
    from hotloop.adaptive.sites import Options
    from hotloop.backends.platforms import unrecognised

    mode = "off" if mode == "off" or unrecognised() else mode
    from hotloop.dispatch.function import decorate

    options = Options(device, mode, bool(strict), bool(fastmath))
    return (lambda fn: decorate(fn, options)) if fn is None else decorate(fn, options)


def wait() -> None:
    """Block until background compiling and tuning are idle."""
    from hotloop.adaptive.live import runtime

    runtime().wait()


def _finish(variant: Variant, function: Any, number: int, boxed: Any) -> Any:
    from hotloop.adaptive.live import runtime
    from hotloop.dispatch.driver import Call

    return Call(runtime(), None).finish(variant.region.site, function, (variant, number, boxed), {})


hooks.finish = _finish

"""What `jit` returns, as its user sees it. `routing` decides how each call runs."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, ClassVar

from hotloop.adaptive.sites import Options, Site
from hotloop.backends.cpu import entry
from hotloop.dispatch import hooks
from hotloop.dispatch.routing import Router
from hotloop.frontend.origins import plain_code

if TYPE_CHECKING:
    from hotloop.dispatch.jitted import Jitted


@dataclass(frozen=True)
class Stats:
    calls: int
    native_calls: int  # calls in which generated code ran
    compilations: int  # variants compiled for this function, not counting those read from the store
    variants: int  # now in service


class Function(Router):
    __hotloop__: ClassVar[bool] = True  # Tells the front end to inline `__wrapped__`.
    __wrapped__: Any
    __qualname__: str

    def __init__(
        self, wrapped: Callable[..., Any], function: FunctionType, options: Options
    ) -> None:
        functools.update_wrapper(self, wrapped, updated=())
        if sys.version_info >= (3, 14):  # Which does not copy them, so this class's would show.
            self.__annotations__ = _annotations_of(wrapped)
        vars(self).update(
            {k: v for k, v in getattr(wrapped, "__dict__", {}).items() if k[0] != "_"}
        )
        self._twins: dict[str, Any] = {}  # the same function on GPUs
        super().__init__(function, options)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<hotloop.jit of {self.__wrapped__!r}>"

    def __reduce__(self) -> Any:
        from hotloop.dispatch import travel

        return travel.reduced(self, self._rebuilt())

    def _rebuilt(self) -> tuple[Any, ...]:
        return decorate, (self.__wrapped__, self._options)

    def __copy__(self) -> Function:
        return self

    def __deepcopy__(self, memo: Any) -> Function:
        return self

    @property
    def operation_id(self) -> str:
        """The name by which the optimizers know this function."""
        return self._site.operation_id

    def stats(self) -> Stats:
        calls = self._fields.calls + self._plain.cache_info().misses
        sites = [self._site, *self._site.frames.values()]
        variants = {
            variant
            for site in sites
            for region in site.all_regions()
            for variant in region.variants
        }
        own = calls, self._fields.native_calls, self.compilations, len(variants)
        others = (astuple(twin.stats()) for twin in list(self._twins.values()))
        return Stats(*map(sum, zip(own, *others, strict=True)))

    def explain(self, *, ir: bool = False, code: bool = False) -> str:
        """The source, with where each line runs and why, and what is known of each variant.

        ir, code: also give each variant's graph, and its generated code.
        """
        return hooks.explain(self._sites(), ir, code)

    def _sites(self) -> list[Site]:
        return [self._site, *(twin._site for twin in list(self._twins.values()))]

    def _twin(self, device: str) -> Any:
        if device not in self._twins:
            twin = decorate(self._function, replace(self._options, device=device))
            self._twins.setdefault(device, twin)
        return self._twins[device]

    def compile(self, *examples: Any) -> Jitted:
        """Compile for arguments like these, now, and return that one artifact."""
        from hotloop.dispatch.jitted import jitted_from

        device = self._home(examples) or self._options.device
        return jitted_from(self, replace(self._options, device=device), examples)


def _annotations_of(wrapped: Any) -> dict[str, Any]:
    """On Python 3.14 and later. One that names what is not yet defined stays a reference."""
    try:
        return dict(getattr(wrapped, "__annotations__", {}))
    except Exception:
        library = importlib.import_module("annotationlib")
        return dict(library.get_annotations(wrapped, format=library.Format.FORWARDREF))


JitFunction = entry.with_fields(Function, b"hotloop.JitFunction")


def decorate(wrapped: Any, options: Options) -> Any:
    if isinstance(wrapped, staticmethod | classmethod):
        return type(wrapped)(decorate(wrapped.__func__, options))
    if isinstance(wrapped, Function):
        return decorate(wrapped.__wrapped__, options)
    if not callable(wrapped):
        raise TypeError(f"jit takes a function, not {wrapped!r}; its options are keywords")
    if options.mode == "off":
        options = replace(options, device="cpu")
    kind: Any = JitFunction
    if options.device == "auto":
        kind = importlib.import_module("hotloop.dispatch.auto").AutoFunction
    if isinstance(wrapped, FunctionType):
        if (plain := plain_code(wrapped.__code__)) is not wrapped.__code__:
            wrapped.__code__ = plain  # It has no more need of the gates of `hotloop run`.
        return kind(wrapped, wrapped, options)

    def forward(*args: Any, **kwargs: Any) -> Any:
        return wrapped(*args, **kwargs)

    # Variants belong to a code object, and these callables have nothing in common.
    name = getattr(wrapped, "__qualname__", type(wrapped).__qualname__)
    forward.__code__ = forward.__code__.replace(co_qualname=name)
    return kind(wrapped, forward, options)

"""What the runtime knows of one function: its regions, their variants, and their profiles."""

from __future__ import annotations

import marshal
import time
import weakref
import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import CellType, CodeType
from typing import TYPE_CHECKING, Any, Protocol

from hotloop.adaptive.journal import Journal
from hotloop.adaptive.profiles import Profile
from hotloop.backends.base import Backend

if TYPE_CHECKING:
    import ast

    from hotloop.adaptive.budget import Postponed
    from hotloop.adaptive.variants import Variant
    from hotloop.frontend.continuations import Continuation
    from hotloop.frontend.source import SourceError
    from hotloop.frontend.syntax import Position, Syntax


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    mode: str = "adaptive"
    strict: bool = False
    fastmath: bool = False
    unasked: bool = False  # `hotloop run` has found the function, and judged it worth compiling

    @property
    def at_first_sight(self) -> bool:
        """Whether a call waits for its code. Python cannot stand in where arrays are on a GPU."""
        return self.mode == "sync" or self.device not in ("cpu", "auto")


class Listener(Protocol):
    """Whoever a compilation is counted for."""

    compilations: int


class Owner(Listener, Protocol):
    """A decorated function."""

    @property
    def _function(self) -> Any: ...

    def sample_after(self, calls: int) -> None:
        """Let so many calls go by in native code, and time the next."""

    def refresh(self) -> None:
        """What a call should do has changed."""


class Source:
    """The syntax of a code object, and the Python generated from it."""

    def __init__(self, code: CodeType, module_globals: dict[str, Any]) -> None:
        self.code, self._globals = code, module_globals
        # Of a loop that `hotloop run` has made into a function: its tree, and its text by line.
        self.definition: ast.FunctionDef | None = None
        self.lines: dict[int, str] = {}
        self._found: list[Syntax | SourceError] = []  # Of racing threads, the first counts.

    @property
    def syntax(self) -> Syntax:
        """Raises SourceError if the function has none that can be compiled."""
        from hotloop.frontend.source import SourceError
        from hotloop.frontend.syntax import Syntax

        module_globals = self._globals
        if not self._found:
            try:
                self._found.append(Syntax(self.code, module_globals, self.definition))
            except SourceError as error:
                self._found.append(type(error)(*error.args))  # without the frames
            self._globals = {}
        found = self._found[0]
        if isinstance(found, SourceError):
            raise type(found)(*found.args)
        return found

    @cached_property
    def iterator_names(self) -> list[str]:
        from hotloop.frontend.names import is_iterator_name

        return list(filter(is_iterator_name, self.syntax.locals))

    @cached_property
    def digest(self) -> str:
        """The same in any process, for a function with this name and bytecode."""
        data = marshal.dumps(_essence(self.code), 2)
        return f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"


def _essence(item: Any) -> Any:
    if isinstance(item, CodeType):
        names = item.co_qualname, item.co_names, item.co_varnames, item.co_freevars
        return names, item.co_code, _essence(item.co_consts)
    if hasattr(item, "lineno"):  # The AST of a comprehension that has become a function.
        return item.lineno, item.col_offset
    if isinstance(item, tuple):
        return tuple(map(_essence, item))
    if isinstance(item, slice):  # A constant since Python 3.14.
        return repr(item)
    return sorted(map(repr, item)) if isinstance(item, frozenset) else item


class Region:
    """A place where native code can take over: a function's start, or a position in it."""

    def __init__(self, site: Site, position: Position | None, window: int) -> None:
        self.site, self.position = site, position
        self.variants: list[Variant] = []
        self.records: list[tuple[Any, ...]] = []  # what the native dispatcher walks
        self.profile = Profile(window)  # of tier 0
        self.pending = 0  # compilations under way
        self.attempts = 0
        self.reviewed = 0.0, 0  # when the optimizer last looked, and after how many calls
        self.saved = 0.0  # when the profile last went to the store
        self._turn = 0
        self.failures = 0
        self.promising = True  # as far as its bytecode and arguments say
        self.resting_until = 0.0  # no compiling before this time
        self.asleep = False  # until an alarm says that the rest is over
        self.postponed: dict[Hashable, Postponed] = {}  # hot calls yet to be traced, by kind
        self.tally: dict[Hashable, int] = {}  # calls in tier 0, by kind
        self.in_hand: Hashable = None  # the kind that was traced last
        self.idle_calls = 0  # watched in tier 0 since then, while nothing could be done for them
        self.guards: dict[int, dict[str, str]] = {}  # of its latest variants, by their numbers
        self.paces: tuple[float, float] | None = None  # of a loop: a trip in Python, and natively
        self.refusal: str | None = None  # why nothing more will be compiled

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The variables that code from its position takes."""
        return tuple(sorted(self.site.source.syntax.live(self.position)))

    @cached_property
    def iterators(self) -> list[int]:
        """Which of those are the iterators of loops."""
        return [k for k, name in enumerate(self.names) if name in self.site.source.iterator_names]

    def back_off(self) -> None:
        """Compile nothing for a while, which is longer after each failure."""
        self.failures += 1
        self.resting_until = time.monotonic() + 4.0**self.failures

    @property
    def is_barred(self) -> bool:
        """Whether nothing is to be compiled for it now."""
        return self.refusal is not None or (
            self.failures > 0 and time.monotonic() < self.resting_until
        )

    @property
    def on_trial(self) -> bool:
        return any(variant.on_trial for variant in self.variants)

    def in_turn(self) -> list[Variant]:
        """The variants to try for a sampled call. One on trial sits out half of the calls.

        Its turns have no period, or they could fall into step with a cycle of inputs.
        """
        self._turn += 1
        sits_out = self._turn * 0.6180339887 % 1 < 0.5
        return [variant for variant in self.variants if not (variant.on_trial and sits_out)]

    def publish(self, variants: Sequence[Variant]) -> None:
        self.variants = list(variants)
        self.records[:] = [v.executable.record for v in variants if v.executable.record]
        self.site.changed()


class Site:
    """Shared by all functions with one code object and the same options."""

    def __init__(self, source: Source, options: Options, backend: Backend, window: int) -> None:
        self.source, self.options, self.backend, self._window = source, options, backend, window
        self.entry = Region(self, None, window)
        self.regions: dict[Position, Region] = {}
        self._listeners: weakref.WeakValueDictionary[int, Owner] = weakref.WeakValueDictionary()
        self.inlined: dict[int, Source] = {}
        self.frames: dict[Syntax, Site] = {}  # of inlined functions that Python has had to finish
        self.lessons: dict[Hashable, Any] = {}
        self.notes: dict[tuple[str, int], tuple[str, str]] = {}
        self.events: list[str] = []  # the latest decisions, for `explain`
        self.journal = Journal()
        self.error: Exception | None = None  # under `strict`, for the next call to raise
        self.running: list[float] = []  # when each call that is now in tier 0 began
        self.watched = False
        self.helpers: frozenset[str] = frozenset()  # the names of its plain callees that loop
        self.runs_gated = False  # a call has taken the gated copy, so those names stand
        self.handed: set[Site] = set()  # of the functions that it gives to SciPy's solvers
        self.solve_seconds = 1.0  # that the latest of those took
        self.due_in: int | None = None  # calls until one is traced as it begins
        self.known = False  # an earlier process has found it hot
        self._continuations: dict[Hashable, Continuation] = {}

    @cached_property
    def operation_id(self) -> str:
        options = self.options
        flags = [options.device] * (options.device != "cpu") + ["fastmath"] * options.fastmath
        flags += ["sync"] * (options.mode == "sync") + ["strict"] * options.strict
        return "-".join([self.source.code.co_qualname, self.source.digest, *flags])

    def listen(self, owner: Owner) -> None:
        self._listeners[id(owner)] = owner

    @property
    def listeners(self) -> list[Owner]:
        """The decorated functions that are alive, oldest first. Other threads may add to them."""
        return [owner for ref in self._listeners.valuerefs() if (owner := ref())]

    def function(self) -> Any:
        """The latest function to be decorated that is still alive, or None."""
        return next((owner._function for owner in reversed(self.listeners)), None)

    def all_regions(self) -> list[Region]:
        return [self.entry, *self.regions.values()]

    def later_regions(self) -> list[Region]:
        """Where native code may take over again in a call, also in inlined functions."""
        return [r for site in (self, *self.frames.values()) for r in list(site.regions.values())]

    def region(self, position: Position) -> Region:
        if position not in self.regions:
            self.regions.setdefault(position, Region(self, position, self._window))
        return self.regions[position]

    def resize(self, window: int) -> None:
        self._window = window
        for region in self.all_regions():
            for profile in (region.profile, *(variant.profile for variant in region.variants)):
                profile.resize(window)

    def changed(self) -> None:
        for listener in self.listeners:
            listener.refresh()

    def record(self, event: str) -> None:
        self.events[:] = [*self.events[-19:], event]

    @cached_property
    def gates(self) -> dict[Position, CellType]:
        syntax = self.source.syntax
        positions = [*syntax.starts.values(), *syntax.heads.values()]
        made = {position: CellType(False) for position in positions if syntax.captures_by_value}
        first: dict[Position, CellType] = vars(self).setdefault("gates", made)  # of racing threads
        return first

    def set_gate(self, position: Position | None, *, opened: bool) -> None:
        if position is not None and position in self.gates:
            region = self.regions.get(position)
            useless = region is not None and not region.variants and region.is_barred
            self.gates[position].cell_contents = opened and not useless

    def close_unused_heads(self) -> None:
        for position in self.source.syntax.heads.values():
            if not (position in self.regions and self.regions[position].variants):
                self.set_gate(position, opened=False)

    def open_after(self, blocker: Position) -> None:
        """Let native code take over again once Python is past a statement."""
        for position in (*blocker.inside, blocker.after):
            self.set_gate(position, opened=True)

    def continuation(self, position: Position, holes: tuple[ast.AST, ...]) -> Continuation:
        if (position, holes) not in self._continuations:
            from hotloop.frontend.resume import resume_at

            made = resume_at(self.source.syntax, position, holes, self.gates)
            self._continuations[position, holes] = made
        return self._continuations[position, holes]

    @cached_property
    def gated(self) -> Continuation | None:
        """The whole function with a gate at each loop's head, if it or a helper has any."""
        from hotloop.frontend.resume import with_gates

        gates = {position: cell for position, cell in self.gates.items() if position.head}
        wanted = gates or self.helpers
        return with_gates(self.source.syntax, gates, self.helpers) if wanted else None

"""Loaded code for one region, valid while its guards hold."""

from __future__ import annotations

import functools
import itertools
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hotloop.adaptive.journal import Retired
from hotloop.adaptive.profiles import Frozen, Profile
from hotloop.backends.base import Executable, Settings
from hotloop.backends.cpu.entry import Header

if TYPE_CHECKING:
    from hotloop.adaptive.sites import Region
    from hotloop.frontend.trace import Trace
    from hotloop.ir.graph import Graph

_numbers = itertools.count(1)


@dataclass(eq=False)
class Specialization:
    """What makes a variant one of tier 2."""

    parent: Variant  # the generic variant, which takes the calls that this one misses
    frozen: Frozen  # the inputs that it was made and measured for
    specialized: bool  # those inputs are constants in its code, and are guarded
    key: str  # of its tuning record
    least_gain: float  # the share of its rival's time that it has to save
    budget: float = 0.0  # seconds of tuning that have gone into it
    trial_began: int = 0  # after so many calls of the function
    _marks: dict[int, int] = field(default_factory=dict)

    def mark(self) -> None:
        """Start counting guard failures afresh."""
        self._marks = {v.number: v.calls for v in (self.parent, *self.parent.children())}

    def since_mark(self) -> tuple[int, int]:
        """The calls that have fallen to the parent, and those that tier 2 has taken."""
        children = self.parent.children()
        missed, *taken = (v.calls - self._marks.get(v.number, 0) for v in (self.parent, *children))
        sat_out = sum(n for n, child in zip(taken, children, strict=True) if child.on_trial)
        return max(missed - sat_out, 0), sum(taken) + min(sat_out, missed)


@dataclass(eq=False)
class Variant:
    region: Region
    trace: Trace
    keywords: tuple[str, ...] | None
    settings: Settings
    key: str  # of its code in the store
    profile: Profile
    header: Header
    specialization: Specialization | None = None
    graph: Graph = field(init=False)  # the trace's own, or in tier 2 a specialised one
    executable: Executable = field(init=False)
    number: int = field(default_factory=lambda: next(_numbers))
    last_used: float = field(default_factory=time.monotonic)
    cause: str = ""  # why it was made
    on_trial: bool = False  # it takes turns with its rival, until one has won
    tried: dict[str, float] = field(default_factory=dict)  # per tier 2 made from it: after how long
    settled: tuple[int, int] = 0, 0  # the newest variant that it hands on to, and since what call
    _calls_noted: int = 0

    @property
    def tier(self) -> int:
        return 2 if self.specialization else 1

    @property
    def calls(self) -> int:
        return int(self.header.calls)

    @property
    def seconds(self) -> float:
        return self.profile.seconds + (self.calls - self.profile.calls) * self.profile.typical

    @functools.cached_property
    def hands_back(self) -> bool:
        """Whether it leaves some statement to Python."""
        return any(exit_.blocker for exit_ in self.trace.exits)

    @property
    def operation_id(self) -> str:
        return self.region.site.operation_id

    @functools.cached_property
    def tuning_key(self) -> str:
        """Unlike `key`, it is the same on a like machine, so a cluster can share what is tuned."""
        import hashlib

        from hotloop.adaptive.state import shared_state
        from hotloop.ir.printer import format_graph
        from hotloop.lowering.products import library

        site, release = self.region.site, (shared_state().release, library.is_narrow())
        parts = site.backend.identity(), site.source.code.co_qualname, format_graph(self.graph)
        return hashlib.sha256(repr((release, parts, self.settings)).encode()).hexdigest()

    def note_use(self) -> bool:
        """Bring `last_used` up to date with the calls that native code has counted, if any."""
        calls, self._calls_noted = self._calls_noted, self.calls
        if calls != self._calls_noted:
            self.last_used = time.monotonic()
        return calls != self._calls_noted

    def children(self) -> list[Variant]:
        """The tier 2 variants in service that were made from this one."""
        peers = self.region.variants
        return [v for v in peers if v.specialization and v.specialization.parent is self]

    def retire(self) -> None:
        """Let go of the code. From here on every call misses."""
        journal = self.region.site.journal
        if all(past.number != self.number for past in journal.retired):
            journal.retired.append(Retired(self.number, self.tier, self.cause, self.calls))
            journal.retired_seconds[self.tier] += self.seconds
        self.executable = Executable(lambda *_: None)

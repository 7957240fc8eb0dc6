"""What is known of a whole run, as plain data."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from hotloop.adaptive.live import runtime
from hotloop.adaptive.sites import Site
from hotloop.auto.session import Session
from hotloop.backends.routes import ROUTES
from hotloop.report.blame import Place
from hotloop.report.facts import FunctionFacts, Listing, gather, variants_of
from hotloop.report.samples import Blocker, tally

_LEAST_SHARE = 0.01  # of the run, for time in Python to be listed


@dataclass(frozen=True)
class FunctionRow:
    python_seconds: float  # sampled, on its lines and those of inlined helpers that have no row
    speed_up: float | None  # of the variant that took most time, among those measured
    facts: FunctionFacts

    @property
    def seconds(self) -> float:
        return self.python_seconds + sum(self.facts.tier_seconds)


@dataclass(frozen=True)
class Route:
    name: str
    count: int
    fallback: str  # why it was not taken, if it was not


@dataclass(frozen=True)
class RunFacts:
    command: list[str]
    started: float  # on the monotonic clock, as the functions' spans are
    seconds: float
    native_seconds: float  # sampled, as are the next two
    python_seconds: float
    own_seconds: float
    functions: list[FunctionRow]
    blockers: list[Blocker]
    routes: list[Route]
    warnings: list[str]


def active_sites() -> list[Site]:
    """Those that have been called as functions or taken over as loops."""
    sites = [s for s in runtime().state.sites() if s.journal.calls or s.journal.work]
    inlined = {id(frame) for site in sites for frame in site.frames.values()}
    return [site for site in sites if site.listeners or id(site) not in inlined]


def gather_run(session: Session, command: list[str]) -> RunFacts:
    seconds, sites = session.watcher.seconds, active_sites()
    sampled, rows = tally(session, sites), []
    every = [gather([site]) for site in sites]
    unclaimed = dict(sampled.python)
    every.sort(key=lambda facts: -sum(facts.tier_seconds))
    own = [_claim(unclaimed, facts.listings[:1]) for facts in every]
    for facts, in_python in zip(every, own, strict=True):
        in_python += _claim(unclaimed, facts.listings[1:])
        measured = [variant for variant in facts.variants if variant.speed_up]
        best = max(measured, key=lambda variant: variant.seconds, default=None)
        rows.append(FunctionRow(in_python, best.speed_up if best else None, facts))
    return RunFacts(
        command,
        session.watcher.started,
        seconds,
        sampled.native_seconds,
        sum(sampled.python.values()),
        sampled.own_seconds,
        sorted(rows, key=lambda row: -row.seconds),
        [blocker for blocker in sampled.blockers if blocker.seconds >= seconds * _LEAST_SHARE],
        _routes(sites),
        list(session.warnings),
    )


def _claim(unclaimed: dict[Place, float], listings: list[Listing]) -> float:
    """Each sample goes to one function only."""
    lines = {(each.file, line.number) for each in listings for line in each.lines}
    return sum(unclaimed.pop(p) for p in list(unclaimed) if (p.file, p.line) in lines)


def _routes(sites: list[Site]) -> list[Route]:
    counts = Counter({(f"projection: {r}", why): n for (r, why), n in ROUTES.snapshot().items()})
    for site in sites:
        name = f"{site.source.code.co_qualname} on {site.options.device}"
        for variant in variants_of(site) if site.options.device != "cpu" else ():
            counts[name, ""] += variant.calls
            for (_, line), why in variant.executable.notes.items():
                counts[f"{name}, line {line}", why] += variant.calls
    return [Route(name, count, why) for (name, why), count in counts.most_common()]


def as_json(item: Any) -> Any:
    """Dataclasses and named tuples as objects."""
    if is_dataclass(item):
        return {field.name: as_json(getattr(item, field.name)) for field in fields(item)}
    if hasattr(item, "_asdict"):
        return as_json(item._asdict())
    if isinstance(item, dict):
        return {key: as_json(value) for key, value in item.items()}
    return [as_json(each) for each in item] if isinstance(item, list | tuple) else item

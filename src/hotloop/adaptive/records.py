"""What the store keeps of a function, other than code. `docs/store.md` gives the formats."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from hotloop.adaptive.characteristics import OptimizationStrategy, PerformanceProfile

if TYPE_CHECKING:
    from hotloop.adaptive.sites import Site
    from hotloop.adaptive.store import Store

T = TypeVar("T")

PYTHON = OptimizationStrategy("python", 0, parallel=False)  # how tier 0 shows in a profile
_KEPT = 32  # profiles of one function


class Past(NamedTuple):
    python_seconds: float  # of the longest call
    from_start: bool  # there is code for whole calls


def live_profiles(site: Site) -> list[PerformanceProfile]:
    """The sampled calls of a function, in tier 0 and then in each variant."""
    paths = [(site.entry.profile, PYTHON)]
    for variant in reversed(site.entry.variants):
        paths.append((variant.profile, OptimizationStrategy(None, variant.settings.level)))
    return [
        PerformanceProfile(site.operation_id, sample.data, strategy, sample.seconds)
        for profile, strategy in paths
        for sample in list(profile.samples)
        if sample.data
    ]


def save_profiles(
    store: Store, operation_id: str, profiles: Sequence[PerformanceProfile], **more: Any
) -> None:
    """Keep the latest profile of each kind of data and strategy."""
    latest = {
        (p.characteristics, p.strategy): p for p in [*load_profiles(store, operation_id), *profiles]
    }
    record = _record(store, operation_id) | more
    record["profiles"] = [profile.to_json() for profile in list(latest.values())[-_KEPT:]]
    store.put_record("profile", operation_id, record)


def load_profiles(store: Store, operation_id: str) -> list[PerformanceProfile]:
    """Those that can be understood."""
    found = []
    for record in field_of(_record(store, operation_id), "profiles", list[Any]()):
        with suppress(TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
            profile = PerformanceProfile.from_json(operation_id, record)
            hash(profile), profile.characteristics.coordinates()
            found.append(profile)
    return found


def saver(store: Store, site: Site) -> Callable[[], None]:
    """What records that a function is hot, and how long its calls have taken so far."""
    times = [sample.seconds for sample in list(site.entry.profile.samples)]
    times += [time.monotonic() - began for began in site.running[:1]]
    more: dict[str, Any] = {"python_seconds": max(times)} if times else {}
    if site.entry.variants:
        more["from_start"] = True
    return lambda: save_profiles(store, site.operation_id, live_profiles(site), **more)


def past_of(store: Store, site: Site) -> Past | None:
    """What an earlier process has recorded, if it found the function hot."""
    record = _record(store, site.operation_id)
    past = Past(field_of(record, "python_seconds", 0.0), field_of(record, "from_start", False))
    return past if past.python_seconds or past.from_start else None


def field_of(record: Mapping[str, Any], name: str, default: T) -> T:
    """A stored field, unless it is missing or of another type than its default."""
    value: Any = record.get(name)
    value = float(value) if type(value) is int and type(default) is float else value
    return value if isinstance(value, type(default)) else default


def _record(store: Store, operation_id: str) -> dict[str, Any]:
    record = store.get_record("profile", operation_id)
    return record if isinstance(record, dict) else {}

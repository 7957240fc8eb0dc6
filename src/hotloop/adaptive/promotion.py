"""Moves a region from tier 0 to tier 1: traces a call, and installs the variant if it is worth it.

`budget` decides when.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from hotloop.adaptive import records
from hotloop.adaptive.lookalikes import kind_of
from hotloop.adaptive.sites import Listener, Region
from hotloop.backends.base import Settings

if TYPE_CHECKING:
    from hotloop.adaptive.live import Runtime
    from hotloop.adaptive.variants import Variant
    from hotloop.frontend.trace import Trace

MOST_GENERIC_VARIANTS = 32  # of one region
MOST_ATTEMPTS = 200
MANY_VARIANTS = 8


def promote(
    runtime: Runtime,
    region: Region,
    function: FunctionType,
    args: Sequence[Any],
    keywords: Sequence[str],
    payer: Listener | None,
    *,
    wait: bool,
) -> None:
    """Trace a call, and have the variant made. Raises nothing but CompileError, under `strict`."""
    start = time.perf_counter()
    from hotloop.frontend.errors import CompileError
    from hotloop.ir.graph import Location

    compiler, code = runtime.compiler, region.site.source.code
    with runtime.state.tracing:
        try:
            _promote(runtime, region, function, args, keywords, payer, wait)
        except CompileError:
            raise
        except Exception as error:
            compiler.fault(region, Location(code.co_filename, code.co_firstlineno), error)
    runtime.state.thread.promoting_seconds += time.perf_counter() - start
    compiler.raise_pending(region)


def _promote(
    runtime: Runtime,
    region: Region,
    function: FunctionType,
    args: Sequence[Any],
    keywords: Sequence[str],
    payer: Listener | None,
    wait: bool,
) -> None:
    from hotloop.adaptive.compiler import Order
    from hotloop.adaptive.worth import repays
    from hotloop.frontend.errors import CompileError, TooLargeError
    from hotloop.ir.graph import Location

    site, compiler = region.site, runtime.compiler
    here = Location(site.source.code.co_filename, site.source.code.co_firstlineno)
    region.in_hand, region.idle_calls = kind_of(args, keywords), 0
    region.postponed.pop(region.in_hand, None)
    region.tally.pop(region.in_hand, None)
    most = min(MOST_GENERIC_VARIANTS, compiler.config.max_variants)
    if region.attempts >= MOST_ATTEMPTS:
        reason = f"it has been compiled {MOST_ATTEMPTS} times"
        compiler.refuse(region, reason, here, TooLargeError(reason))
        return
    if sum(variant.tier == 1 for variant in region.variants) >= most:
        if site.options.strict:
            raise CompileError(f"these types need a new variant, and there are {most}", *here)
        if (event := f"a call ran in Python: there are {most} variants already") not in site.events:
            site.record(event)
        return
    made = compiler.trace(region, function, args, keywords)
    region.profile.calls, region.profile.seconds = 0, 0.0
    if made is None:
        return
    region.attempts += 1
    if not wait and any(_is_same(made, tuple(keywords), v) for v in region.variants):
        return
    if region.position and not repays(site, made):
        region.refusal = "too little of it can be compiled"
        site.set_gate(region.position, opened=bool(region.variants))
        for exit_ in made.exits:
            if exit_.blocker:
                own = exit_.blocker[0] is site.source.syntax
                site.open_after(exit_.blocker[1] if own else exit_.frames[0].position)
        return
    settings = Settings(runtime.config.initial_optimization_level, site.options.fastmath)
    deliver = functools.partial(_install, runtime)
    order = Order(
        region, made, tuple(keywords) or None, settings, deliver, payers=[payer] if payer else []
    )
    compiler.build(order, wait=wait)


def _is_same(made: Trace, keywords: tuple[str, ...], variant: Variant) -> bool:
    from hotloop.ir.printer import format_graph

    old = variant.trace
    return (
        keywords == (variant.keywords or ())
        and list(map(id, made.constants)) == list(map(id, old.constants))
        and format_graph(made.graph) == format_graph(old.graph)
    )


def _install(runtime: Runtime, variant: Variant) -> None:
    region, site = variant.region, variant.region.site
    region.profile.calls, region.profile.seconds = 0, 0.0
    _note_cause(variant)
    runtime.cache.add(variant)
    if sum(other.tier == 1 for other in region.variants) >= MANY_VARIANTS:
        region.back_off()  # Guards keep failing, and one more variant may not help either.
    site.set_gate(region.position, opened=True)
    site.record(f"variant {variant.number} is in service")
    if not site.options.at_first_sight and not (site.known and region.position):
        runtime.state.alarms.soon(records.saver(runtime.state.store, site))


def _note_cause(variant: Variant) -> None:
    from hotloop.adaptive.guards import cause_of, guards_of

    region, site = variant.region, variant.region.site
    guards = guards_of(variant.trace, site.source.code, variant.keywords or ())
    if region.guards:
        variant.cause = cause_of(guards, region.guards, [v.number for v in region.variants])
    elif region.position:
        variant.cause = "Python reached that line, in a long call or after running a statement"
    else:
        variant.cause = "the first call" if site.options.at_first_sight else "the function was hot"
    latest = [*region.guards.items(), (variant.number, guards)]
    region.guards = dict(latest[-MANY_VARIANTS:])

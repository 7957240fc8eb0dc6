"""What one variant needs of its inputs, how it runs, and what it has gained."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hotloop.adaptive.profiles import Sample, sizes_of
from hotloop.adaptive.variants import Variant

if TYPE_CHECKING:
    from hotloop.ir.graph import Graph, Node
    from hotloop.lowering.schedule import Schedule

_FUSED = {
    False: "the matrix product is one kernel, with any operations that fuse with it",
    True: "the matrix product goes to BLAS, with its scalar factors",
}


@dataclass(frozen=True)
class VariantFacts:
    number: int
    tier: int
    device: str
    function: str  # the name of the one that it starts in
    line: int | None  # None for the function's start
    calls: int
    seconds: float  # estimated from the sampled calls, with what they leave to Python
    cause: str
    guards: dict[str, str]
    schedules: list[str]
    library_calls: list[tuple[str, int, str]]  # that lowering has chosen: file, line and reason
    python_seconds: float | None  # of a call or a trip, measured on the same sizes as the next
    native_seconds: float | None
    speed_up: float | None
    on_trial: bool
    ir: str = ""
    code: str = ""


def describe(variant: Variant, *, ir: bool, code: bool) -> VariantFacts:
    from hotloop.ir.printer import format_graph
    from hotloop.lowering.pipeline import lower

    region, site = variant.region, variant.region.site
    on_cpu = site.options.device == "cpu"
    lowered = lower(variant.graph) if on_cpu else None
    calls = [(*place, why) for place, why in variant.executable.notes.items()]
    if lowered:
        products = _library_products(lowered)
        calls += [(*node.location, "the matrix product goes to BLAS") for node in products]
        fused = (node for node in lowered.body.walk() if node.op == "product")
        calls += [(*node.location, _FUSED[node.attrs["linear"]]) for node in fused]
        schedules = list(_schedules(variant, lowered))
    else:
        schedules = [f"launch: {in_words(each)}" for each in variant.executable.launches]
    graphs = [("traced", variant.graph), ("lowered", lowered)] if ir else []
    python, native = _times(variant)
    return VariantFacts(
        variant.number,
        variant.tier,
        site.options.device,
        site.source.code.co_name,
        region.position.line if region.position else None,
        variant.calls,
        variant.seconds,
        variant.cause,
        _guards(variant),
        schedules,
        calls,
        python,
        native,
        python / native if python and native else None,
        variant.on_trial,
        "\n".join(f"# {form}\n{format_graph(graph)}" for form, graph in graphs if graph),
        site.backend.listing(variant.graph, variant.settings) if code else "",
    )


def _library_products(lowered: Graph) -> list[Node]:
    """Leaves out those that are loops for the sizes seen, with BLAS in reserve for larger ones."""
    branches = [node for node in lowered.body.walk() if node.op == "if"]
    reserve = {n for b in branches for n in b.blocks[1].walk() if n.location == b.location}
    return [node for node in lowered.body.walk() if node.op == "gemm" and node not in reserve]


def _guards(variant: Variant) -> dict[str, str]:
    from hotloop.adaptive.guards import SAME_CODE, guards_of, input_names

    code, keywords = variant.region.site.source.code, variant.keywords or ()
    found = guards_of(variant.trace, code, keywords)
    if variant.specialization and variant.specialization.specialized:
        names = input_names(variant.trace, code, keywords)
        for k, frozen in variant.specialization.frozen:
            value = f"of shape {frozen[0]}" if isinstance(frozen, tuple) else f"equal to {frozen}"
            found[names[k]] = f"{found.get(names[k], '')} {value}".strip()
    same = [path for path, what in found.items() if what == SAME_CODE]
    shown = {path: what for path, what in found.items() if what != SAME_CODE}
    return shown | ({", ".join(same): "unchanged"} if same else {})


def _schedules(variant: Variant, lowered: Graph) -> Iterator[str]:
    from hotloop.backends.cpu.target import host_target
    from hotloop.lowering.schedule import default_schedule, nests

    file = variant.region.site.source.code.co_filename
    for k, node in enumerate(nests(lowered)):
        tuned = variant.settings.schedules.get(k)
        schedule = tuned or default_schedule(node, host_target().vector_bytes)
        kind = "reduction" if node.op == "fold" else "fused kernel"
        yield f"{kind}{_lines(node, file)}: {in_words(schedule)}{' (tuned)' * bool(tuned)}"
    for node in lowered.body.walk():
        if node.attrs.get("parallel"):
            yield f"loop at line {node.location.line}: threads share its trips"


def _lines(nest: Node, file: str) -> str:
    places = {node.location for node in (nest, *nest.blocks[0].walk()) if node.location.line}
    lines = sorted({line for name, line in places if name == file} or {line for _, line in places})
    return f" of line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}" if lines else ""


def in_words(schedule: Schedule) -> str:
    words = [f"blocks of {schedule.block} threads"] if schedule.block else []
    words.append(f"vectors of {schedule.width}" if schedule.width > 1 else "no vectors")
    words += [f"lanes along the {schedule.lanes.value}"] * (schedule.lanes.value != "axis")
    words += [f"unrolled {schedule.unroll} times"] * (schedule.unroll > 1)
    words += [f"{schedule.jam} rows at once"] * (schedule.jam > 1)
    words += [f"tiles of {schedule.tile}"] * bool(schedule.tile)
    words += [f"loop order {schedule.order}"] * bool(schedule.order)
    if not schedule.block:
        words.append(f"threads from {schedule.grain:,} steps" if schedule.grain else "one thread")
    return ", ".join(words)


def _times(variant: Variant) -> tuple[float | None, float | None]:
    """The median time in Python and in this variant, for the latest sizes that both have had."""
    region = variant.region
    if region.position:
        return region.paces or (None, None)
    own, plain = list(variant.profile.samples), list(region.profile.samples)
    for sample in reversed(own):
        if python := _median(plain, sizes_of(sample.inputs)):
            return python, _median(own, sizes_of(sample.inputs))
    return None, _median(own, sizes_of(own[-1].inputs)) if own else None


def _median(samples: Sequence[Sample], sizes: Any) -> float | None:
    times = [sample.seconds for sample in samples if sizes_of(sample.inputs) == sizes]
    return statistics.median(times) if times else None

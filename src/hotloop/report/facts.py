"""What is known of a function, as plain data. The text, the page and `--json` all show this."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hotloop.adaptive.journal import Retired, Span
from hotloop.adaptive.sites import Site, Source
from hotloop.adaptive.variants import Variant
from hotloop.backends.platforms import unrecognised
from hotloop.frontend.source import SourceError, source_lines
from hotloop.frontend.syntax import is_written_by_user
from hotloop.report import advice, variants
from hotloop.report.variants import VariantFacts

Notes = dict[tuple[str, int], tuple[str, str]]  # by file and line: where it runs, and why
PLACES = {  # Where variants differ about a line, the last of these shows.
    "raises": "native code leaves it to Python, to raise the error",
    "compiled": "native code, with its array operations in fused kernels",
    "library": "native code makes a library call",
    "python": "Python runs it",
}


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    place: str  # one of PLACES, or empty if no compiled path has it
    reason: str
    advice: str


@dataclass(frozen=True)
class Listing:
    name: str
    file: str
    lines: list[Line]
    problem: str = ""  # why there are no lines


@dataclass(frozen=True)
class TuningTrial:
    kernel: str
    schedule: str
    ratio: float  # its time over the default schedule's
    seconds: float
    correct: bool


@dataclass(frozen=True)
class FunctionFacts:
    name: str
    file: str
    line: int
    status: str
    listings: list[Listing]  # its own, and then those of what it inlines
    variants: list[VariantFacts]
    retired: list[Retired]
    events: list[str]
    tier_seconds: list[float]  # in the variants of tiers 1 and 2
    work: list[Span]
    calls: list[Span]
    trials: list[TuningTrial]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def name_of(source: Source) -> str:
    code = source.code
    if source.definition is None:
        return code.co_qualname
    owner = "the top level" if code.co_name == "<module>" else code.co_qualname
    return f"the loop at line {code.co_firstlineno} of {owner}"


def variants_of(site: Site) -> list[Variant]:
    return [variant for region in site.all_regions() for variant in region.variants]


def gather(roots: Sequence[Site], *, ir: bool = False, code: bool = False) -> FunctionFacts:
    """`roots` are one function's sites, on each device that it uses."""
    from hotloop.tuning.records import Trial

    first = roots[0]
    sites = list(dict.fromkeys(each for root in roots for each in (root, *root.frames.values())))
    live = [variant for site in sites for variant in variants_of(site)]
    described = [variants.describe(variant, ir=ir, code=code) for variant in live]
    notes = _notes(sites, live, described)
    sources = [first.source, *(source for site in sites for source in site.inlined.values())]
    sources[1:] = [source for source in sources[1:] if is_written_by_user(source.code)]
    journals = [root.journal for root in roots]
    own = [variant for root in roots for variant in variants_of(root)]
    trials = [Trial.from_json(trial) for journal in journals for trial in journal.trials]
    return FunctionFacts(
        name_of(first.source),
        first.source.code.co_filename,
        first.source.code.co_firstlineno,
        _status(first, len(live)),
        [_listing(source, notes) for source in {id(s.code): s for s in sources}.values()],
        described,
        [past for journal in journals for past in journal.retired],
        [event for root in roots for event in root.events],
        [
            sum(journal.retired_seconds[tier] for journal in journals)
            + sum(variant.seconds for variant in own if variant.tier == tier)
            for tier in (1, 2)
        ],
        [span for journal in journals for span in journal.work],
        [span for journal in journals for span in journal.calls],
        [
            TuningTrial(t.nest[:8], variants.in_words(t.schedule), t.ratio, t.seconds, t.correct)
            for t in trials
        ],
    )


def _notes(sites: Sequence[Site], live: Sequence[Variant], facts: Sequence[VariantFacts]) -> Notes:
    """A line counts as compiled only if it is in code that is in service."""
    notes: Notes = {}
    for site in sites:
        notes |= {place: note for place, note in site.notes.items() if note[0] == "python"}
    ranks = list(PLACES)
    for variant, described in zip(live, facts, strict=True):
        calls = [((f, line), ("library", why)) for f, line, why in described.library_calls]
        for place, (where, why) in (*calls, *variant.trace.notes.items()):
            note = where if where in PLACES else "raises", why  # as a refused transform does
            old = notes.setdefault(place, note)
            notes[place] = max(old, note, key=lambda each: ranks.index(each[0]))
    return notes


def _status(site: Site, compiled: int) -> str:
    if site.options.mode == "off":
        return f"runs in Python, because {unrecognised() or 'the mode is off'}"
    if compiled:
        return count(compiled, "compiled variant")
    if site.entry.refusal:
        return f"runs in Python: {site.entry.refusal}"
    if any(region.pending for region in site.all_regions()):
        return "runs in Python while it compiles"
    if site.entry.postponed:
        return "runs in Python, and has no compiled code yet: it is hot, and waits its turn"
    if lazy := [event for event in site.events if event.startswith("on Dask arrays")]:
        return lazy[-1]
    if site.journal.work:
        return "runs in Python, and has no compiled code now"
    return "runs in Python, and has no compiled code yet, as it has not been hot"


def _listing(source: Source, notes: Notes) -> Listing:
    file = source.code.co_filename
    try:
        texts = source.lines or source_lines(source.code, None)
    except SourceError as error:
        return Listing(name_of(source), file, [], str(error))
    return Listing(name_of(source), file, list(annotated(file, texts, notes)))


def annotated(file: str, texts: dict[int, str], notes: Notes) -> Iterator[Line]:
    dedented = textwrap.dedent("\n".join(texts.values())).split("\n")
    for number, text in zip(texts, dedented, strict=True):
        place, reason = notes.get((file, number), ("", ""))
        yield Line(number, text, place, reason, advice.for_line(place, reason))

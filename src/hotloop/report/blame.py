"""Says why a stack of Python frames is not native code, for profiles of the time that is left."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hotloop.adaptive.sites import Region, Site


@dataclass(frozen=True)
class Place:
    """A line that a frame is at."""

    file: str
    function: str  # its qualified name
    line: int


@dataclass(frozen=True)
class Obstacle:
    reason: str
    file: str
    line: int


class Obstacles:
    """What has kept lines of some functions, and of all that they inline, in Python."""

    def __init__(self, sites: Iterable[Site]) -> None:
        self._lines: dict[tuple[str, int], str] = {}
        self._around: dict[tuple[str, int], list[Obstacle]] = {}  # in each line's function
        self._compiled: set[tuple[str, int | None]] = set()
        every = {id(each): each for site in sites for each in (site, *site.frames.values())}
        for site in every.values():
            variants = [variant for region in site.all_regions() for variant in region.variants]
            notes = [*site.notes.items(), *(n for v in variants for n in v.trace.notes.items())]
            self._lines |= {at: why for at, (where, why) in notes if where == "python"}
            if variants:
                codes = (source.code for source in (site.source, *site.inlined.values()))
                self._compiled |= {(c.co_filename, n) for c in codes for *_, n in c.co_lines()}
        for site in every.values():
            self._add(site)

    def _add(self, site: Site) -> None:
        for source in (site.source, *site.inlined.values()):
            code = source.code
            file, lines = code.co_filename, sorted({line for *_, line in code.co_lines() if line})
            blocked = [line for line in lines if (file, line) in self._lines]
            found = [Obstacle(self._lines[file, line], file, line) for line in blocked]
            refused = [region for region in site.all_regions() if region.refusal]
            if source is site.source and not found and any(r.variants for r in site.all_regions()):
                for region in refused:  # The rest of it is compiled.
                    self._add_statement(region, file, lines)
            elif source is site.source and not found:
                reasons = [str(region.refusal) for region in refused] or [
                    event for event in site.events if "dropped" in event or "Python" in event
                ][-1:]
                found = [Obstacle(reason, file, code.co_firstlineno) for reason in reasons]
            if found:
                self._around |= {(file, line): found for line in lines}

    def _add_statement(self, region: Region, file: str, lines: Sequence[int]) -> None:
        start, end = lines[0], lines[-1]
        if position := region.position:
            start, end = position.line, getattr(position.statement, "end_lineno", position.line)
        obstacle = Obstacle(str(region.refusal), file, start)
        self._around |= {(file, line): [obstacle] for line in lines if start <= line <= end}

    def is_compiled(self, place: Place) -> bool:
        """Whether code in service starts in the line's function or loop, or inlines it."""
        return (place.file, place.line) in self._compiled

    def blame(self, stack: Sequence[Place]) -> Obstacle | None:
        """For frames from the innermost outwards: a line's own obstacle, or else the nearest."""
        for place in stack:
            if reason := self._lines.get((place.file, place.line)):
                return Obstacle(reason, place.file, place.line)
        for place in stack:
            if found := self._around.get((place.file, place.line)):
                return min(found, key=lambda obstacle: abs(obstacle.line - place.line))
        return None

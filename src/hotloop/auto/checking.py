"""`hotloop check`: runs each pure function and loop natively, and then again as plain NumPy.

The native run comes first. If it ends without Python's help, it has done nothing but change
objects, so those are put back and the plain code runs for real. The program thus goes on with
NumPy's results, and one difference does not cause the next.
"""

from __future__ import annotations

import ast
import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

from hotloop.adaptive import budget, promotion
from hotloop.adaptive.live import runtime
from hotloop.adaptive.sites import Region, Site
from hotloop.adaptive.variants import Variant
from hotloop.auto.beside import Outcome, State, TooMuchStateError, difference
from hotloop.auto.loops import Outlined, Takeover
from hotloop.backends import environment
from hotloop.dispatch import driver
from hotloop.frontend import iterators, resume
from hotloop.frontend.blocks import IslandEnd
from hotloop.frontend.continuations import Jump
from hotloop.frontend.names import Loop, is_iterator_name
from hotloop.frontend.source_check import nested_code
from hotloop.frontend.values import UNBOUND
from hotloop.ir.direct import is_direct
from hotloop.ir.graph import Ref
from hotloop.ir.ops import UNREPEATABLE


@dataclass(frozen=True)
class Difference:
    file: str
    line: int
    call: int
    value: str  # such as "the result[0]" or "self.weights"
    how: str


@dataclass
class Finding:
    site: Site
    calls: int = 0
    compared: int = 0
    skipped: str = ""  # why some calls could not be compared
    in_python: bool = False  # from now on, so that the parts of it are reached
    difference: Difference | None = None


class Checker:
    def __init__(self, first_calls: int, is_own: Callable[[str], bool]) -> None:
        self._first_calls, self._is_own = first_calls, is_own
        self.findings: dict[Site, Finding] = {}
        self._thread = threading.local()

    @contextlib.contextmanager
    def _plainly(self) -> Iterator[None]:
        self._thread.plainly = True
        try:
            yield
        finally:
            self._thread.plainly = False

    def _finding(self, site: Site) -> Finding | None:
        """None while this thread is running the plain side."""
        if getattr(self._thread, "plainly", False):
            return None
        finding = self.findings.setdefault(site, Finding(site))
        finding.calls += 1
        return finding

    def _is_due(self, finding: Finding) -> bool:
        calls = finding.calls
        return calls <= self._first_calls or not calls & (calls - 1)

    def _state(self, finding: Finding, roots: Mapping[str, Any]) -> State | None:
        sources = finding.site.source, *finding.site.inlined.values()
        names = {name for s in sources for code in nested_code(s.code) for name in code.co_names}
        try:
            return State(roots, names, self._is_own)
        except TooMuchStateError:
            finding.skipped = "its inputs hold too many objects to copy"
            return None

    def _try(
        self,
        finding: Finding,
        region: Region,
        function: FunctionType,
        keywords: tuple[str, ...],
        args: Sequence[Any],
        roots: Mapping[str, Any],
    ) -> tuple[State, driver.Taken] | None:
        """Run pure native code, if the call has any or can get some."""
        if not environment.allows(region.site.backend):
            finding.skipped = "floating-point errors are set to raise, so it runs in Python"
            return None
        for attempt in range(2):
            pure = [variant for variant in region.variants if not _impurity(variant)]
            if pure:
                if (state := self._state(finding, roots)) is None:
                    return None
                if taken := driver.attempt(pure, function, keywords or None, args):
                    return state, taken
            if not attempt and not region.refusal:
                promotion.promote(runtime(), region, function, args, keywords, None, wait=True)
        impure = next(filter(None, map(_impurity, region.variants)), None)
        finding.skipped = impure or region.refusal or "it does not compile"
        finding.in_python = not finding.compared
        return None

    def call(self, jitted: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Takes every call of a jitted function."""
        site, function = jitted._site, jitted._function
        if (finding := self._finding(site)) is None:
            return function(*args, **kwargs)
        if site.options.device not in ("cpu", "auto"):
            finding.skipped = "it runs on a GPU"
            return jitted._call(*args, **kwargs)
        if finding.in_python or finding.difference:
            return _with_loop_gates(jitted)(*args, **kwargs)
        if not self._is_due(finding):
            return jitted._call(*args, **kwargs)
        code = site.source.code
        names = [
            *code.co_varnames[: code.co_argcount],
            *(f"argument {k + 1}" for k in range(code.co_argcount, len(args))),
        ]
        roots = dict(zip(names, args)) | kwargs | {code.co_name: function}
        values = (*args, *kwargs.values())
        if not (tried := self._try(finding, site.entry, function, tuple(kwargs), values, roots)):
            return _with_loop_gates(jitted)(*args, **kwargs)
        state, taken = tried
        result = driver.Call(runtime(), None).finish(site, function, taken, {})
        if not _has_ended(taken):
            finding.skipped = "Python had to finish some calls"
            return result
        ours = state.outcome({"the result": result})
        state.restore()
        with self._plainly():
            try:
                result = function(*args, **kwargs)
            except Exception as error:
                line = _line_of(error, site)
                self._compare(finding, ours, None, lambda _: line)
                raise
            numpys = state.outcome({"the result": result})
            if not self._compare(
                finding,
                ours,
                numpys,
                lambda _: _culprit(site, function, args, kwargs, state, numpys),
            ):
                state.restore()
                result = function(*args, **kwargs)
        return result

    def _compare(
        self, finding: Finding, ours: Outcome, numpys: Outcome | None, locate: Callable[[str], int]
    ) -> bool:
        finding.compared += 1
        raised = "the call", "it returns when compiled, and raises in NumPy"
        if found := raised if numpys is None else difference(ours, numpys):
            file = finding.site.source.code.co_filename
            finding.difference = Difference(file, locate(found[0]), finding.calls, *found)
        return not found

    def loop(self, outlined: Outlined, takeover: Takeover) -> Takeover | None:
        """Says whether a loop is to be taken over, and has it compared if so."""
        finding = self._finding(outlined.site)
        if finding is None or finding.in_python or finding.difference:
            return None
        if not self._is_due(finding):
            return takeover
        site, function, given = outlined.site, takeover.function, takeover.variables
        left = {k: iterators.remainder(v) for k, v in given.items() if is_iterator_name(k)}
        if not all(type(items) in iterators.REMAINDERS for items in left.values()):
            finding.skipped, finding.in_python = "its items can be taken only once", True
            return None
        position, own = outlined.start, {k: v for k, v in given.items() if k not in left}
        names = tuple(sorted(site.source.syntax.live(position)))
        args = [(given | left).get(name, UNBOUND) for name in names]
        roots = own | {"the loop's items": list(left.values()), "the loop": function}
        if not (tried := self._try(finding, site.region(position), function, names, args, roots)):
            return None
        (state, taken), call = tried, driver.Call(runtime(), None)
        kept = site.source.syntax.live(position.path()[0].after)

        def results() -> dict[str, Any]:
            if type(takeover.result) is not Jump:
                return {"the result": takeover.result}
            return {name: takeover.variables.get(name) for name in sorted(kept)}

        def finish(rest: Callable[[dict[str, Any]], Any]) -> None:
            takeover.variables = own | {k: iterators.advance(v, 0) for k, v in left.items()}
            takeover.result = rest(takeover.variables)
            if type(takeover.result) is Jump:
                takeover.variables = takeover.result.variables

        def run(_: Takeover) -> bool:
            finish(lambda variables: call.finish(site, function, taken, variables))
            if _has_ended(taken):
                ours = state.outcome(results())
                state.restore()
                plain = resume.resume_at(site.source.syntax, position, (), {}).bind(function)
                with self._plainly():
                    finish(lambda variables: plain(variables, ()))
                numpys = state.outcome(results())
                self._compare(
                    finding, ours, numpys, lambda path: _setter(position.path()[0].statement, path)
                )
            return type(takeover.result) is not Jump

        takeover.runner = run
        return takeover


def _impurity(variant: Variant) -> str | None:
    trace = variant.trace
    for node in trace.graph.body.walk():
        if node.op in UNREPEATABLE and not is_direct(node):
            first = node.operands[0]
            thunk = trace.constants[first.index] if isinstance(first, Ref) else None
            callee = getattr(thunk, "callee", None)
            if callee is None or callee.effect:
                what = f"calls {callee.name}" if callee else "draws, or calls Python"
                return f"line {node.location.line} {what}, which cannot be done twice"
    stays = [(place, note[1]) for place, note in trace.notes.items() if note[0] == "python"]
    if stays and budget.has_loop(variant.region.site.source.code):
        return f"line {stays[0][0].line} runs in Python: {stays[0][1]}"
    return None


def _has_ended(taken: driver.Taken) -> bool:
    variant, number, _ = taken
    frames = variant.trace.exits[number].frames if number >= 0 else ()
    return not frames or isinstance(frames[-1].position.statement, IslandEnd)


def _with_loop_gates(jitted: Any) -> FunctionType:
    """The function for Python to run. If `hotloop run` has found it, its loops are checked."""
    function, gate = jitted._function, getattr(jitted, "_gate", None)
    if gate is None or not budget.has_loop(gate.code):
        return function  # type: ignore[no-any-return]
    gate.close("it cannot be checked as a whole")
    return FunctionType(gate.host, function.__globals__, None, None, function.__closure__)


def _line_of(error: Exception, site: Site) -> int:
    entry = error.__traceback__ and error.__traceback__.tb_next
    return entry.tb_lineno if entry else site.source.code.co_firstlineno


def _culprit(
    site: Site, function: FunctionType, args: Any, kwargs: Any, state: State, numpys: Outcome
) -> int:
    """The last statement from which native code can take over and still go wrong."""
    syntax = site.source.syntax
    outside = [
        p
        for p in syntax.starts.values()
        if not any(isinstance(o.statement, Loop) for o in p.path()[:-1])
    ]
    for position in sorted(outside, key=lambda p: -p.line) if site.gates else ():
        state.restore()
        copy = resume.with_gates(syntax, {position: CellType(True)}).bind(function)
        copy.__defaults__, copy.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        with contextlib.suppress(Exception):
            result = driver.Call(runtime(), None).resume(site, function, copy(*args, **kwargs))
            if difference(state.outcome({"the result": result}), numpys):
                return position.line
    return syntax.entry.line


def _setter(loop: ast.stmt, path: str) -> int:
    """The first line of a loop that sets a variable, or writes to it."""
    name = path.partition("[")[0].partition(".")[0]
    stores = (node for node in ast.walk(loop) if isinstance(getattr(node, "ctx", None), ast.Store))
    targets = [n for n in stores if any(getattr(inner, "id", "") == name for inner in ast.walk(n))]
    return min((node.lineno for node in targets), default=loop.lineno)  # type: ignore[attr-defined]

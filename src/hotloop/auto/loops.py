"""Moves a running loop out of its frame, so that native code can take it over.

The loop becomes the body of a function that is never called from its start. It stands in a `try`
there, which makes it an island (see `frontend/blocks.py`): the runtime enters it in the middle of
a trip, and hands the variables back when it has ended or has raised. The frame that the loop came
from waits meanwhile, inside its own `with` and `try` blocks.

Variables that other functions can see stay where they are, as globals or cells. At the top level
all the others become locals, and are written back to the module afterwards.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import copy
import gc
import linecache
import statistics
import time
from collections import Counter, deque
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from hotloop.adaptive.live import runtime
from hotloop.auto import scopes
from hotloop.auto.entries import closure_for
from hotloop.auto.gates import LoopGate
from hotloop.dispatch.long_calls import Watched
from hotloop.frontend.continuations import Jump, define, plain_parameters
from hotloop.frontend.names import iterator_name, loaded_names
from hotloop.frontend.normalize import load
from hotloop.frontend.source import SourceError
from hotloop.frontend.source_check import class_of, quietly
from hotloop.frontend.source_mangling import mangle_private_names
from hotloop.frontend.syntax import Position
from hotloop.frontend.trees import located

_LEAST_SECONDS = 1e-3  # of a run of the loop, under which moving it costs too much
_WEIGHED_RUNS = 10


class Outlined:
    """One loop as a function."""

    def __init__(
        self, gate: LoopGate, namespace: dict[str, Any], cells: FunctionType | None
    ) -> None:
        self._gate, self._runtime = gate, runtime()
        self.compilations = 0
        self._runs_in_python: deque[float] = deque(maxlen=_WEIGHED_RUNS)
        self._busy = False
        free = cells.__code__.co_freevars if cells else ()
        stored = scopes.assigned([gate.loop])
        if isinstance(gate.scope, ast.FunctionDef):
            own = scopes.own_variables(gate.scope, gate.code)
            self.names = own & (stored | set(loaded_names(gate.loop)))
        else:
            hidden = {name for name in stored if name in vars(builtins) and name not in namespace}
            self.names = stored - _visible(gate, namespace) - hidden
        self._marker = ast.copy_location(ast.Pass(), gate.loop)
        definition = self._definition(stored, free)
        self._code = _compiled(definition, gate.code, free)
        function = FunctionType(self._code, namespace, None, None, closure_for(self._code, cells))
        window = self._runtime.config.profiling_window
        self.site = self._runtime.state.site(function, gate.session.options, window)
        numbers = range(gate.loop.lineno, (gate.loop.end_lineno or 0) + 1)
        texts = {n: linecache.getline(gate.code.co_filename, n).rstrip() for n in numbers}
        self.site.source.definition, self.site.source.lines = definition, texts
        try:
            if not self.site.gates:
                gate.close("a generator expression in it sees variables that change")
        except SourceError as error:
            gate.close(str(error))

    def _definition(self, stored: set[str], free: tuple[str, ...]) -> ast.FunctionDef:
        gate = self._gate
        loop = self._loop = copy.deepcopy(gate.loop)
        loop.body.insert(0, self._marker)
        if isinstance(loop, ast.For):
            loop.iter = located(ast.Tuple([], ast.Load()), loop.iter)
        kept = sorted(stored & self.names & _read_later(gate))
        mention = ast.Expr(ast.Tuple([load(name) for name in kept], ast.Load()))
        outside = stored - self.names
        body: list[ast.stmt] = [
            kind(sorted(names))
            for kind, names in ((ast.Nonlocal, outside & {*free}), (ast.Global, outside - {*free}))
            if names
        ]
        body.append(ast.Try([loop], [], [], [mention]))
        made = located(define("<loop>", plain_parameters(sorted(self.names)), body), loop)
        mangle_private_names(made, class_of(gate.code))
        return made

    def takeover(
        self,
        namespace: dict[str, Any],
        variables: dict[str, Any],
        iterator: Any,
        cells: FunctionType | None,
    ) -> Takeover | None:
        if self._busy or not self._gate.open:  # A recursion would use up the stack too soon.
            return None
        function = FunctionType(self._code, namespace, None, None, closure_for(self._code, cells))
        given = {name: variables[name] for name in self.names if name in variables}
        if iterator is not None:
            given[iterator_name(self._loop)] = iterator
        takeover, supervisor = Takeover(self, function, given), self._gate.session.supervisor
        return supervisor(self, takeover) if supervisor else takeover

    @property
    def start(self) -> Position:
        """Where a trip begins, once the loop's variable is set."""
        return self.site.source.syntax.starts[self._marker]

    def run(self, takeover: Takeover) -> bool:
        from hotloop.dispatch.driver import Call

        site, function, call = self.site, takeover.function, Call(self._runtime, self)
        syntax, began = site.source.syntax, time.perf_counter()
        result = Jump(self.start, takeover.variables)
        # Python finishes this trip, because code that starts at the loop's head is the better.
        trip = None if site.options.at_first_sight else site.continuation(self.start, ())
        self._busy = True
        try:
            with Watched(self._runtime, site, overdue=True):
                if trip:
                    site.set_gate(syntax.heads[self._loop], opened=True)
                    result = call.bind(site, function, trip)(takeover.variables, ())
                if type(result) is Jump:
                    takeover.variables = result.variables
                    result = call.resume(site, function, result)
        finally:
            self._busy = False
            if not call.worked and not site.options.at_first_sight:
                self._weigh(time.perf_counter() - began)
        takeover.result = result
        return type(result) is not Jump

    def _weigh(self, seconds: float) -> None:
        """After a run in which no native code has worked."""
        runs, regions = self._runs_in_python, self.site.later_regions()
        runs.append(seconds)
        if len(runs) == _WEIGHED_RUNS and statistics.median(runs) < _LEAST_SECONDS:
            self._gate.close("each run of it is too short to gain by itself")
        elif regions and all(region.refusal and not region.variants for region in regions):
            self._gate.close(str(regions[0].refusal))


class Takeover:
    """The rest of one run of a loop."""

    def __init__(
        self, outlined: Outlined, function: FunctionType, variables: dict[str, Any]
    ) -> None:
        self._outlined, self.function, self.variables = outlined, function, variables
        self.runner: Callable[[Takeover], bool] = outlined.run
        self.result: Any = None

    def run(self) -> bool:
        """Whether the loop has come to a `return`."""
        return self.runner(self)

    def run_in(self, namespace: dict[str, Any]) -> None:
        """For a loop at the top level of a module."""
        names = self._outlined.names
        try:
            self.run()
        except UnboundLocalError as error:
            unset = [name for name in names if f"local variable {name!r}" in str(error)]
            last = error.__traceback__
            while last and last.tb_next:
                last = last.tb_next
            if not (unset and last and last.tb_frame.f_code.co_name == "<module>"):
                raise
            missing = NameError(f"name {unset[0]!r} is not defined", name=unset[0])
            missing.__traceback__ = error.__traceback__
        else:
            return
        finally:
            namespace.update({k: v for k, v in self.variables.items() if k in names})
        raise missing


def _visible(gate: LoopGate, namespace: dict[str, Any]) -> set[str]:
    """The globals that some function can see. In a notebook it may come from any cell."""
    assert isinstance(gate.scope, ast.Module)
    names = scopes.shared_globals(gate.scope, gate.code)
    if not gate.session.is_program(gate.code):
        for holder in gc.get_referrers(namespace):
            if type(holder) is FunctionType and holder.__code__.co_name != "<module>":
                names |= scopes.globals_of(holder.__code__)
    return names


def _read_later(gate: LoopGate) -> set[str]:
    """The variables whose last values may be wanted. The others need never be stored."""
    inside = Counter(loaded_names(gate.loop))
    everywhere = Counter(loaded_names(gate.scope))
    if isinstance(gate.scope, ast.Module):
        hands_out = {"globals", "vars", "locals", "dir", "eval", "exec"} & everywhere.keys()
        if hands_out or not gate.session.is_program(gate.code) or _names_main(gate.scope):
            return scopes.assigned([gate.loop])
    return set(everywhere if gate.depth else everywhere - inside)


def _names_main(module: ast.Module) -> bool:
    """Whether a script seems to look at itself from outside, as `timeit` and debuggers do."""
    compared = {id(c) for n in ast.walk(module) if isinstance(n, ast.Compare) for c in ast.walk(n)}
    for node in ast.walk(module):
        texts = [getattr(node, field, None) for field in ("value", "name", "module", "id")]
        if id(node) not in compared and any(
            isinstance(text, str) and ("__main__" in text or text == "__name__") for text in texts
        ):
            return True
    return scopes.reads_stack(module)


def _compiled(definition: ast.FunctionDef, host: CodeType, free: tuple[str, ...]) -> CodeType:
    factory = located(define("<factory>", plain_parameters(free), [definition]), definition)
    flags = host.co_flags & __future__.annotations.compiler_flag
    with quietly(host.co_filename):
        code: CodeType = compile(ast.Module([factory], []), host.co_filename, "exec", flags, True)
    for _ in range(2):
        code = next(item for item in code.co_consts if isinstance(item, CodeType))
    return code.replace(co_name=host.co_name, co_qualname=host.co_qualname)

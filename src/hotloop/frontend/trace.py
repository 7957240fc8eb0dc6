"""Traces one call into a graph: the front end's entry point."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from hotloop.frontend import (
    arrays,
    builtins,
    calls,
    copying,
    iterators,
    objects,
    protocols,
    reflection,
    statements,
)
from hotloop.frontend.binding import bind, code_of
from hotloop.frontend.errors import (
    CompileError,
    PathEnded,
    RestartError,
    RetraceError,
    TooLargeError,
    UnsupportedError,
)
from hotloop.frontend.findings import Findings
from hotloop.frontend.names import is_iterator_name
from hotloop.frontend.snapshots import Exit
from hotloop.frontend.syntax import Position, Syntax
from hotloop.frontend.tracer import Evaluator, Frame, TraceOptions, Tracer
from hotloop.frontend.values import UNBOUND, Cursor, Static, Symbolic
from hotloop.ir.direct import is_direct
from hotloop.ir.graph import OBJECT, ArrayType, Block, Graph, Location, Node, View
from hotloop.ir.ops import Form
from hotloop.ir.rewrite import change_exprs, remove_dead
from hotloop.ir.sizes import ZERO, Expr
from hotloop.ir.verifier import verify

RULES = (
    arrays,
    builtins,
    copying,
    reflection,
)  # Importing these fills the table of library functions.
_EVALUATOR = Evaluator(
    calls.call,
    calls.inline,
    objects.get_attribute,
    objects.set_attribute,
    protocols.truth_of,
    statements.run_function,
)
_BOOKKEEPING = frozenset(["call", "check", "exit", "unbox", "unbox_array", "dim", "stride", "if"])


@dataclass(frozen=True)
class Trace:
    graph: Graph
    constants: Sequence[Any]  # what the graph's `Ref`s stand for
    exits: Sequence[Exit]
    notes: Mapping[Location, tuple[str, str]]
    worked: bool  # generated code runs on the way to a plain return

    @property
    def only_exits(self) -> bool:
        """Whether the graph would hand back to Python without having done anything."""
        last = self.graph.body.nodes[-1].attrs["id"]
        return (
            last >= 0
            and bool(self.exits[last].frames)
            and not any(node.op not in ("check", "exit") for node in self.graph.body.nodes)
        )


class TraceFaultError(Exception):
    """The front end has failed. The cause says how, and `location` at which line of the user's."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.location = location


def trace(
    function: FunctionType,
    syntax: Syntax,
    args: Sequence[Any],
    keywords: Sequence[str],
    options: TraceOptions,
    start: Position | None = None,
) -> Trace:
    """Trace a call, whose last arguments have these keywords.

    With `start`, trace from there on; the keywords are then the names of the live variables.
    Raises UnsupportedError or TooLargeError if nothing can be compiled.
    """
    found = Findings()
    while True:
        with contextlib.suppress(RestartError):
            t = Tracer(options, found, _EVALUATOR)
            return _attempt(t, function, syntax, args, keywords, start)


def _attempt(
    t: Tracer,
    function: FunctionType,
    syntax: Syntax,
    args: Sequence[Any],
    keywords: Sequence[str],
    start: Position | None,
) -> Trace:
    position = start or syntax.entry
    t.builder.location = Location(syntax.code.co_filename, position.line)
    try:
        callee = Static(function, t.builder.param(OBJECT), pinned=False)
        variables = _variables(t, callee, args, keywords, resuming=start is not None)
        while True:
            t.epoch += 1
            t.statements, t.guesses.outdated, t.frozen_at_change, t.notes = 0, False, {}, {}
            known = variables | {name: written.first for name, written in t.written.items()}
            t.frames[:] = [Frame(syntax, callee, known, position, returns_directly=True)]
            t.frame.arguments = variables
            with contextlib.suppress(RetraceError):
                with t.builder.block() as body, contextlib.suppress(PathEnded):
                    t.renew()
                    statements.run_function(t)
                if not _is_outdated(t):
                    return _finish(t, body)
    except RecursionError:
        raise TooLargeError("it is nested too deeply") from None
    except (UnsupportedError, TooLargeError, CompileError, RestartError):
        raise
    except Exception as error:
        raise TraceFaultError(t.builder.location) from error
    finally:
        t.close()


def _is_outdated(t: Tracer) -> bool:
    """Whether code has been traced without knowing something that it should have."""
    changed = t.frozen_at_change.items()
    return t.guesses.outdated or any(len(t.inputs.frozen(cls)) > count for cls, count in changed)


def _is_opaque(node: Node) -> bool:
    return node.op == "call" and not is_direct(node)


def _variables(
    t: Tracer, callee: Static, args: Sequence[Any], keywords: Sequence[str], *, resuming: bool
) -> dict[str, Symbolic]:
    sources = [t.builder.param(OBJECT) for _ in args]
    values: list[Symbolic] = [
        UNBOUND
        if value is UNBOUND and t.inputs.same(source, t.inputs.ref(value), True)
        else t.inputs.admit(value, source)
        for value, source in zip(args, sources, strict=True)
    ]
    count = len(args) - len(keywords)
    variables = dict(zip(keywords, values[count:], strict=True))
    if not resuming:
        return bind(t, callee, values[:count], variables)
    code_of(t, callee)
    for name, value in zip(keywords, args[count:], strict=True):
        if is_iterator_name(name) and type(value) in iterators.REMAINDERS:
            variables[name] = Cursor(variables[name], ZERO)
    return variables


def _finish(t: Tracer, body: Block) -> Trace:
    graph = Graph(t.builder.scopes[0].block, body)
    change_exprs(body, t.facts.resolve)
    t.inputs.separate(graph)
    remove_dead(graph)
    worked = _mark_work(t, body, worked=False)
    graph.estimates = _estimates(t, graph)
    graph.next_id = t.builder.next_id
    verify(graph, Form.ARRAY, after="tracing")
    is_calling = any(map(_is_opaque, body.walk()))
    return Trace(graph, t.inputs.constants, t.exits, t.notes, worked or not is_calling)


def _mark_work(t: Tracer, block: Block, worked: bool) -> bool:
    """Tell each exit whether generated code has run before it."""
    for node in block.nodes:
        worked = worked or node.op not in _BOOKKEEPING or is_direct(node)
        if node.op in ("check", "exit") and (number := node.attrs["id"]) >= 0:
            done = t.exits[number].result is not None and not any(map(_is_opaque, block.walk()))
            t.exits[number] = replace(t.exits[number], worked=worked or done)
        worked = any([worked, *(_mark_work(t, inner, worked) for inner in node.blocks)])
    return worked


def _estimates(t: Tracer, graph: Graph) -> dict[Expr, int]:
    """Each size in the graph, to the nearest power of two, so that similar calls share code."""
    found: dict[Expr, None] = {}
    for node in graph.body.walk():
        for item in (*node.operands, *(result.type for result in node.results)):
            if isinstance(item, View | ArrayType):
                found.update(dict.fromkeys(item.shape))
            if isinstance(item, View):
                found.update(dict.fromkeys(item.base.array.shape))
        if node.op == "loop":
            found[node.expr(0)] = None
    rough = {size: t.assumptions.estimate(size) for size in found if size.constant is None}
    return {
        size: 1 << (max(n, 1) * 3 // 2).bit_length() - 1
        for size, n in rough.items()
        if n is not None
    }

"""Recursion on scalars, as a native function that calls itself.

The numbers among the arguments are its parameters; any other argument has to be passed on
unchanged. Written attributes go in and out with them. The body has no effects, so if a check in it
fails, or it goes nearly as deep as Python may, the whole recursion fails and Python repeats it.

Neither the parameters' types nor the result's are known at first, so the body is traced until they
hold still. Until some path has given a result, a path that recurses ends there.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import CodeType

from hotloop.frontend import control, heap, loading
from hotloop.frontend.errors import UnsupportedError
from hotloop.frontend.forms import Form, Same, identical
from hotloop.frontend.joins import Joiner
from hotloop.frontend.snapshots import Snapshot
from hotloop.frontend.tracer import Frame, Tracer
from hotloop.frontend.values import Items, Scalar, Static, Symbolic, Union, reachable
from hotloop.ir import sizes
from hotloop.ir.dtypes import BOOL, DType
from hotloop.ir.graph import Block, Node, Value
from hotloop.ir.primitives import PRIMITIVES

Variables = Mapping[str, Symbolic]
_ALLOWED = frozenset(["if", "loop", "check", "exit", "read", "recursion", "recurse"])
_DEEPEST = 4000  # levels, for which any thread's stack has room
_SPARE = 64  # of Python's frames, that the callers may have used


@dataclass
class Recursion:
    first: Frame  # of the call that has been found to recurse
    base: int  # how many frames are outside
    joiner: Joiner
    forms: dict[str, Form]  # of the arguments, and of the written attributes
    result: Form | None = None
    frames: int = 1  # that Python would use for each level
    settled: bool = True


def _is_numeric(value: Symbolic) -> bool:
    return all(
        isinstance(part, Scalar | Union | tuple)
        or (isinstance(part, Static) and part.pinned)
        or (isinstance(part, Items) and part.cls is not list)
        for part in reachable(value)
    )


def _is_same(t: Tracer, a: Symbolic | None, b: Symbolic) -> bool:
    """One object may have been reached in two ways, as `self` is through a bound method."""
    if isinstance(a, Static) and isinstance(b, Static) and not identical(a, b):
        return t.inputs.same(t.inputs.source(a), t.inputs.source(b), a.value is b.value)
    return a is not None and identical(a, b)


def _continues(t: Tracer, earlier: Frame, frame: Frame) -> bool:
    """Whether a call differs from an earlier one in nothing but numbers. If so, make that plain."""
    old, new = earlier.arguments, frame.arguments
    others = [name for name, value in new.items() if not _is_numeric(value)]
    pairs = [(earlier.function, frame.function), *((old.get(name), new[name]) for name in others)]
    if alike := all(_is_same(t, *pair) for pair in pairs):
        frame.arguments = {**new, **{name: old[name] for name in others}}
    return alike


def call(t: Tracer, frame: Frame, run: Callable[[Variables], Symbolic]) -> Symbolic | None:
    """The result of a call that is recursive; None for any other. `run` inlines the function."""
    code: CodeType = frame.syntax.code
    current = t.recursions[-1] if t.recursions else None
    if current and current.first.syntax.code is code and _continues(t, current.first, frame):
        return _recurse(t, current, frame)
    for earlier in t.frames[current.base if current else 0 :]:
        # A region that starts in mid-call knows nothing of its arguments.
        if earlier.syntax.code is code and t.has_heap and _continues(t, earlier, frame):
            return _recursion(t, frame, run)
    return None


def _inputs(t: Tracer, frame: Frame) -> dict[str, Symbolic]:
    return {**frame.arguments, **t.attribute_values()}


def _outputs(t: Tracer, result: Symbolic) -> Symbolic:
    assert isinstance(result, tuple)
    value, *written = result
    t.frame.variables |= dict(zip(t.written, written, strict=True))
    return value


def _recurse(t: Tracer, recursion: Recursion, frame: Frame) -> Symbolic:
    given, joiner = _inputs(t, frame), recursion.joiner
    wider = {name: joiner.widen(form, given[name]) for name, form in recursion.forms.items()}
    recursion.frames = max(recursion.frames, len(t.frames) - recursion.base)
    if wider != recursion.forms or recursion.result is None:
        recursion.forms, recursion.settled = wider, False
        t.emit_exit(t.snapshot, None)
        t.end_path()
    operands = [o for name, form in wider.items() for o in joiner.flatten(form, given[name])]
    results: list[Value] = []
    result = joiner.rebuild(recursion.result, control.making(t, results))
    t.builder.add(Node("recurse", tuple(operands), tuple(results)))
    return _outputs(t, result)


def _recursion(t: Tracer, frame: Frame, run: Callable[[Variables], Symbolic]) -> Symbolic:
    given, joiner = _inputs(t, frame), Joiner(t)
    forms = {n: joiner.form(v) if isinstance(v, Scalar) else Same(v) for n, v in given.items()}
    recursion = Recursion(frame, len(t.frames), joiner, forms)
    t.recursions.append(recursion)
    try:
        with t.seal():
            while (block := _body(t, recursion, run)) is None:
                pass
    finally:
        t.recursions.pop()
    forms, results = recursion.forms, [t.builder.value(BOOL)]
    operands = [o for name, form in forms.items() for o in joiner.flatten(form, given[name])]
    depth = sizes.integer(_DEEPEST) if t.recursions else _levels(t, recursion.frames)
    assert recursion.result is not None
    result = joiner.rebuild(recursion.result, control.making(t, results))
    if not _is_scalar_code(t, block, results):
        raise UnsupportedError(f"{frame.syntax.code.co_name} is recursive, on more than scalars")
    t.builder.add(Node("recursion", (depth, *operands), tuple(results), blocks=(block,)))
    t.check(results[0])
    return _outputs(t, result)


def _body(t: Tracer, recursion: Recursion, run: Callable[[Variables], Symbolic]) -> Block | None:
    """Trace the function once. None if it has to be traced again."""
    joiner, before = recursion.joiner, (recursion.forms, recursion.result)
    recursion.settled = True
    with control.nested(t) as side:
        t.snapshot = Snapshot((), t.builder.next_id)  # An exit only says that it has failed.
        params = {n: joiner.rebuild(form, t.builder.param) for n, form in recursion.forms.items()}
        t.frame.variables |= {name: params.pop(name) for name in t.written}
        outputs = (run(params), *t.attribute_values().values())
        if recursion.result is None:
            first = zip(outputs[1:], map(recursion.forms.get, t.written), strict=True)
            recursion.result = (joiner.form(outputs[0]), *(f or Same(v) for v, f in first))
        recursion.result = joiner.widen(recursion.result, outputs)
        side.block.yields = tuple(joiner.flatten(recursion.result, outputs))
    if (recursion.forms, recursion.result) != before:
        return None
    if not recursion.settled or side.variables is None:
        name = recursion.first.syntax.code.co_name
        raise UnsupportedError(f"{name} is recursive, and no compiled path leaves it")
    return side.block


def _is_scalar_code(t: Tracer, block: Block, results: list[Value]) -> bool:
    nodes = list(block.walk())
    values = [*results, *block.params, *(result for node in nodes for result in node.results)]
    exits = (t.exits[node.attrs["id"]] for node in nodes if node.op in ("exit", "check"))
    return (
        all(node.op in _ALLOWED or node.op in PRIMITIVES for node in nodes)
        and all(isinstance(value.type, DType) for value in values)
        and not any(node.op == "loop" and node.blocks[0].exits for node in nodes)
        and not any(exit_.blocker for exit_ in exits)
    )


def _levels(t: Tracer, frames: int) -> sizes.Expr:
    """How deep native code may go. Beyond that, Python decides whether it is too deep."""
    _, limit = loading.integer(t, heap.build(t, "apply", Static(sys.getrecursionlimit)))
    usable = t.builder.index(limit.operand) - _SPARE
    levels = t.builder.arithmetic("floor_divide", usable, sizes.integer(frames))
    return t.builder.arithmetic("minimum", levels, sizes.integer(_DEEPEST))

"""Compiles a module with gates in it. Its functions stay plain functions, on their own lines.

A gate is a constant of the code object, so a closed one costs a load and a jump, and no name is
added to any namespace. The templates below show what is put in. The user's tree is left as it is.
"""

from __future__ import annotations

import ast
import copy
import dis
import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from types import CodeType
from typing import Any

from hotloop.auto import scopes
from hotloop.auto.gates import Scope
from hotloop.auto.looks import NUMERICAL_MODULES, Looks
from hotloop.auto.plans import Plan, key_of
from hotloop.frontend.names import iterator_name, marking_shared
from hotloop.frontend.source_check import nested_code, quietly

_ENTRY = """
if {G}.open and (
    HIDDEN_call := {G}.callee if {G}.globals() is {G}.namespace else {G}.choose([{names}], {cells})
):
    try:
        return HIDDEN_call({arguments})
    except:
        {G}.tidy()
        raise
"""
_TRIP_IN_FUNCTION = """
if {G}.open and (HIDDEN_rest := {G}.begin({G}.locals(), {iterator}, {cells})):
    try:
        if HIDDEN_rest.run():
            return HIDDEN_rest.result
    except:
        {G}.tidy()
        raise
    finally:
        {restore}
        HIDDEN_rest = None
    break
"""
_RESTORE = "if {0!r} in HIDDEN_rest.variables: {0} = HIDDEN_rest.variables[{0!r}]\n        "
_TRIP_AT_TOP_LEVEL = """
if {G}.open:
    try:
        if {G}.finish({G}.locals()):
            break
    except:
        {G}.tidy()
        raise
"""
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_READ_BYTECODE = frozenset(["numba", "triton", "taichi", "warp", "cython", "pythran"])
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")


def instrument(
    tree: ast.Module,
    plain: CodeType,
    compiler: Callable[[ast.Module], CodeType],
    *,
    everywhere: bool,
) -> Plan:
    """What `compiler` makes of a tree, which is `plain`, but with places for gates."""
    try:
        writer = _Writer(tree, plain, everywhere)
        gated = ast.Module(writer.scope(tree, plain), tree.type_ignores)
        if writer.gates and not writer.imported & _READ_BYTECODE:
            with quietly(plain.co_filename):
                return writer.plan._replace(code=compiler(gated))
    except (SyntaxError, RecursionError):  # It was nested almost as deeply as Python allows.
        pass
    return Plan(None, {}, {}, {})


def _template(text: str, at: ast.AST, **holes: str) -> list[ast.stmt]:
    """Statements on a node's first line, with no columns. Hidden names start with a dot."""
    body = ast.parse(text.format(**holes)).body
    place = {"lineno": at.lineno, "col_offset": -1}  # type: ignore[attr-defined]
    place |= {f"end_{name}": value for name, value in place.items()}
    for node in scopes.nodes_in(body):
        if node._attributes:
            vars(node).update(place)
        if isinstance(node, ast.Name):
            node.id = node.id.replace("HIDDEN_", ".").replace("_DOT_", ".")
    return body


def _cells(names: Collection[str]) -> str:
    """An expression for a function whose closure has these variables."""
    return f"lambda: [{', '.join(sorted(names))}]" if names else "None"


def _call(gate: ast.expr, method: str, argument: ast.expr) -> ast.expr:
    call = ast.Call(ast.Attribute(gate, method, ast.Load()), [argument], [])
    return ast.fix_missing_locations(ast.copy_location(call, argument))


def _shared(gate: ast.expr, node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Starred):
        return ast.copy_location(
            ast.Starred(_call(gate, "each_shared", node.value), node.ctx), node
        )
    return _call(gate, "shared", node)


class _Writer:
    def __init__(self, tree: ast.Module, plain: CodeType, everywhere: bool) -> None:
        self._everywhere = everywhere
        self._codes = {key_of(code): code for code in nested_code(plain)}
        self.plan, self.gates = Plan(None, {}, {}, {}), 0
        self.imported: set[str] = set()
        self._looks = Looks()
        self._note_imports(tree.body)

    def _note_imports(self, block: Sequence[Any]) -> None:
        for node in block:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    package = (getattr(node, "module", None) or alias.name).partition(".")[0]
                    self.imported.add(package)
                    if package in NUMERICAL_MODULES:
                        self._looks.aliases.add(alias.asname or alias.name.partition(".")[0])
            for name in _BLOCKS:
                self._note_imports(getattr(node, name, ()))

    def _stand_in(self) -> str:
        self.gates += 1
        return f"\0hotloop gate {self.gates}"

    def _is_wanted(self, body: Sequence[ast.stmt], *, loop: bool) -> bool:
        return self._everywhere or self._looks.is_numerical(body, loop=loop)

    def scope(self, node: Scope, code: CodeType) -> list[ast.stmt]:
        """The new body of a module or a function."""
        self.plan.loops[key_of(code)] = []
        if isinstance(node, ast.Module):
            return self._block(node.body, _Around(node, code), 0)
        if code.co_flags & _SUSPENDS or (
            not (wanted := self._is_wanted(node.body, loop=False)) and not _has_loop(node)
        ):
            return self._block(node.body, None, 0)
        if scopes.may_read_stack(code) and scopes.reads_stack(node):
            return self._block(node.body, None, 0)
        body = self._block(node.body, _Around(node, code), 0)
        if wanted:
            at = int(ast.get_docstring(node, clean=False) is not None)
            body[at:at] = self._entry(node, code)
        return body

    def _entry(self, node: ast.FunctionDef, code: CodeType) -> list[ast.stmt]:
        self.plan.entries[key_of(code)] = (text := self._stand_in()), node.lineno
        given = node.args
        positional = [arg.arg for arg in given.posonlyargs + given.args]
        named = [arg.arg for arg in given.kwonlyargs]
        mangled = code.co_varnames[len(positional) :]
        arguments = positional + [f"*{arg.arg}" for arg in [given.vararg] if arg]
        arguments += [f"{keyword}={name}" for keyword, name in zip(mangled, named)]
        arguments += [f"**{arg.arg}" for arg in [given.kwarg] if arg]
        return _template(
            _ENTRY,
            node,
            G=repr(text),
            names=", ".join(positional + named),
            arguments=", ".join(arguments),
            cells=_cells(code.co_freevars),
        )

    def _block(self, block: Sequence[Any], around: _Around | None, depth: int) -> list[Any]:
        return [self._statement(node, around, depth) for node in block]

    def _statement(self, node: Any, around: _Around | None, depth: int) -> Any:
        if not hasattr(node, "body") and not isinstance(node, ast.Match):
            return node
        made = copy.copy(node)
        if isinstance(node, ast.FunctionDef):
            line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if code := self._codes.get((node.name, line)):  # Dead code has none.
                made.body = self.scope(node, code)
            return made
        if isinstance(node, ast.ClassDef | ast.AsyncFunctionDef):
            around = None
        is_loop = isinstance(node, ast.For | ast.While)
        gate = self._loop_gate(node, around, depth) if around and is_loop else None
        for name in _BLOCKS:
            if hasattr(node, name):
                setattr(made, name, self._block(getattr(node, name), around, depth + is_loop))
        return self._gated_loop(made, node, gate, around) if gate and around else made

    def _loop_gate(self, loop: ast.For | ast.While, around: _Around, depth: int) -> str | None:
        key, lines, gate = key_of(around.code), (loop.lineno, loop.end_lineno or loop.lineno), None
        if not self._is_wanted(loop.body, loop=True):
            self.plan.dull.setdefault(key, []).append(lines)
        elif scopes.can_move(loop, around.scope):
            reads_stack = around.may_read_stack and scopes.reads_stack(loop)
            gate = None if reads_stack else self._stand_in()
        self.plan.loops[key].append((lines, gate, loop.col_offset, depth))
        return gate

    def _gated_loop(
        self, loop: ast.For | ast.While, plain: ast.stmt, text: str, around: _Around
    ) -> ast.stmt:
        at_top = isinstance(around.scope, ast.Module)
        hidden = iterator_name(loop).replace(".", "_DOT_")
        holder = f"{text!r}.iterator" if at_top else hidden
        if at_top:
            trip = _template(_TRIP_AT_TOP_LEVEL, loop, G=repr(text))
        else:
            restored = sorted(scopes.assigned([plain]) & around.own)
            trip = _template(
                _TRIP_IN_FUNCTION,
                loop,
                G=repr(text),
                iterator=hidden if isinstance(loop, ast.For) else "None",
                cells=_cells(around.shared),
                restore="".join(map(_RESTORE.format, restored)),
            )
        loop.body = trip + loop.body
        if isinstance(loop, ast.While):
            return loop
        constant = ast.Constant(text)
        source = marking_shared(loop.iter, functools.partial(_shared, constant))
        items = _call(constant, "start" if at_top else "iter", source)
        if _marks_whole_loop():
            ast.copy_location(items, loop)
        if not at_top:
            target = ast.Name(iterator_name(loop), ast.Store())
            items = ast.copy_location(ast.NamedExpr(target, items), loop.iter)
        loop.iter = ast.fix_missing_locations(items)
        release = _template(f"{holder} = None", loop)  # That closes a generator, as Python would.
        return ast.copy_location(ast.Try([loop], [], [], release), loop)


@functools.cache
def _marks_whole_loop() -> bool:
    """Whether this Python blames the `for` statement, and not its iterable, if that is none."""
    steps = dis.get_instructions(compile("for x in y: pass", "", "exec"))
    return any(s.opname == "GET_ITER" and s.positions and not s.positions.col_offset for s in steps)


def _has_loop(node: ast.AST) -> bool:
    inner = (child for name in _BLOCKS for child in getattr(node, name, ()))
    return isinstance(node, ast.For | ast.While) or any(map(_has_loop, inner))


class _Around:
    """The function or module that statements are in."""

    def __init__(self, scope: Scope, code: CodeType) -> None:
        self.scope, self.code = scope, code

    @functools.cached_property
    def shared(self) -> set[str]:
        assert isinstance(self.scope, ast.FunctionDef)
        return scopes.shared_cells(self.scope, self.code)

    @functools.cached_property
    def own(self) -> set[str]:
        return {*self.code.co_varnames, *self.code.co_cellvars} - self.shared

    @functools.cached_property
    def may_read_stack(self) -> bool:
        """A function that does has no gates at all."""
        return isinstance(self.scope, ast.Module) and scopes.may_read_stack(self.code)

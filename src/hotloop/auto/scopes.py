"""Which variables a loop can take with it when it leaves its frame."""

from __future__ import annotations

import ast
import dis
from collections.abc import Container, Iterable, Iterator
from types import CodeType
from typing import Any

from hotloop.auto.gates import Scope
from hotloop.frontend.names import CONSUMERS, frame_reader, loaded_names, stored_names
from hotloop.frontend.source_check import nested_code
from hotloop.frontend.trees import SCOPES

_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_LEAVES = (ast.Name, ast.Constant)
_BINDERS = frozenset(
    [ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.alias, ast.ExceptHandler]
) | {ast.MatchAs, ast.MatchStar, ast.MatchMapping}
_ABOUT_FRAMES = frozenset(
    "eval exec breakpoint _getframe currentframe set_trace locals vars dir evaluate query".split()
)
_TIED_TO_FRAME = {
    *(ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor, ast.AsyncWith, ast.TryStar),
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom),
    *(ast.Global, ast.Nonlocal),
}


def nodes_in(roots: Iterable[ast.AST], stop: Container[type] = ()) -> list[Any]:
    """Like `ast.walk`, in half the time, and not below a node of a class in `stop`."""
    nodes = list(roots)
    for node in nodes:
        if type(node) not in stop and type(node) not in _LEAVES:
            for child in vars(node).values():
                if type(child) is list:
                    nodes += [item for item in child if isinstance(item, ast.AST)]
                elif isinstance(child, ast.AST):
                    nodes.append(child)
    return nodes


def may_read_stack(code: CodeType) -> bool:
    """A quick test that comes before `reads_stack`."""
    keywords = (
        item for inner in nested_code(code) for item in inner.co_consts if type(item) is tuple
    )
    names = (inner.co_names for inner in nested_code(code))
    return not all(map(_ABOUT_FRAMES.isdisjoint, names)) or any("stacklevel" in k for k in keywords)


def reads_stack(node: ast.AST) -> bool:
    """Whether code looks at its frame or at its callers, and so has to run where it stands."""
    keywords = (inner.arg for inner in ast.walk(node) if isinstance(inner, ast.keyword))
    return "stacklevel" in keywords or frame_reader(node) is not None


def can_move(loop: ast.For | ast.While, scope: Scope) -> bool:
    """Whether a loop would do the same in a function of its own, if it does not read the stack."""
    for node in nodes_in([loop]):
        if type(node) is ast.Name:
            private = node.id.startswith("__") and not node.id.endswith("__")
            if private or type(node.ctx) is ast.Del or node.id in ("super", "globals"):
                return False
        elif type(node) in _TIED_TO_FRAME or getattr(node, "is_async", False):
            return False
        elif type(node) is ast.AnnAssign and type(scope) is ast.Module:
            return False  # A module keeps annotations, and a function does not.
    return not loop.orelse


def assigned(statements: Iterable[ast.AST]) -> set[str]:
    """The names that statements bind, leaving out the variables of comprehensions."""
    nodes = nodes_in(statements, stop=SCOPES)
    inner = {id(n) for c in nodes if type(c) is ast.comprehension for n in nodes_in([c.target])}
    plain = [n for n in nodes if type(n) is ast.Name and type(n.ctx) is not ast.Load]
    others = [n for n in nodes if type(n) in _BINDERS]
    names = {node.id for node in plain if id(node) not in inner}
    return names.union(*(stored_names([node])[:1] for node in others if _binds(node)))


def _binds(node: ast.AST) -> bool:
    return bool(getattr(node, "name", None) or getattr(node, "rest", None))


def _functions_in(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _functions_in(inner) if inner.co_name in _COMPREHENSIONS else [inner]


def _in_lazy_generators(scope: Scope) -> set[str]:
    nodes = nodes_in(scope.body, stop=SCOPES)
    calls = [node for node in nodes if isinstance(node, ast.Call) and node.args]
    consumed = [call.args[0] for call in calls if getattr(call.func, "id", "") in CONSUMERS]
    lazy = [node for node in nodes if isinstance(node, ast.GeneratorExp) and node not in consumed]
    return {name for node in lazy for name in loaded_names(node)}


def shared_cells(scope: ast.FunctionDef, code: CodeType) -> set[str]:
    """A function's variables that other functions can see."""
    if not code.co_cellvars:
        return set(code.co_freevars)
    captured = {name for inner in _functions_in(code) for name in inner.co_freevars}
    return (captured | _in_lazy_generators(scope)) & set(code.co_cellvars) | set(code.co_freevars)


def globals_of(code: CodeType) -> set[str]:
    """The global names that a function, or one inside it, reads or sets."""
    steps = dis.get_instructions(code)
    names = {step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME"))}
    return names.union(*(globals_of(c) for c in code.co_consts if isinstance(c, CodeType)))


def shared_globals(scope: ast.Module, code: CodeType) -> set[str]:
    """A module's variables that its functions can see."""
    return _in_lazy_generators(scope).union(*map(globals_of, _functions_in(code)))


def own_variables(scope: ast.FunctionDef, code: CodeType) -> set[str]:
    """A function's variables that nothing else can see."""
    parameters = {node.arg for node in ast.walk(scope.args) if isinstance(node, ast.arg)}
    local = set(code.co_varnames + code.co_cellvars)
    return (parameters | assigned(scope.body)) & local - shared_cells(scope, code)

"""Generated Python as code objects that stand in for the user's function."""

from __future__ import annotations
import __future__

import ast
import sys
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import CellType, CodeType, FunctionType
from typing import Any

from hotloop.frontend.syntax import Position, Syntax
from hotloop.frontend.trees import located

_SCOPE_NAMES: dict[type, str] = {
    ast.ListComp: "<listcomp>",
    ast.DictComp: "<dictcomp>",
    ast.SetComp: "<setcomp>",
    ast.GeneratorExp: "<genexpr>",
}


@dataclass(slots=True)
class Jump:
    """What a generated function returns when it stops at a gate."""

    position: Position
    variables: dict[str, Any]


# Finishes an island from a gate. Gives back the jump, which then has the loop's last variables,
# or else the value that the function has returned.
Detour = Callable[[Jump], Any]


@dataclass(frozen=True)
class Continuation:
    code: CodeType
    cells: Mapping[str, CellType]

    def bind(self, function: FunctionType, detour: Detour | None = None) -> FunctionType:
        """The continuation as a function, with the globals and closure of the original."""
        closure, places = self._closure
        if places:
            cells = dict(
                zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            )
            cells[".detour"], filled = CellType(detour), list(closure)
            for place, name in places:
                filled[place] = cells[name]
            closure = tuple(filled)
        return FunctionType(self.code, function.__globals__, function.__name__, None, closure)

    @cached_property
    def _closure(self) -> tuple[tuple[Any, ...], list[tuple[int, str]]]:
        """The cells that are the same in every call, and the places of the others."""
        names = self.code.co_freevars
        others = [(place, name) for place, name in enumerate(names) if name not in self.cells]
        return tuple(map(self.cells.get, names)), others


def plain_parameters(names: Collection[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def build(
    syntax: Syntax, parameters: ast.arguments, body: list[ast.stmt], cells: Mapping[str, CellType]
) -> Continuation:
    """Compile a function that has the original's name, file and declarations."""
    code = syntax.code
    inner = define(".resumed", parameters, [*syntax.declarations, *body])
    factory = define(".factory", plain_parameters([*code.co_freevars, *cells, ".detour"]), [inner])
    module = ast.Module([located(factory, syntax.definition)], [])
    flags = code.co_flags & __future__.annotations.compiler_flag
    made = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(2):
        made = next(item for item in made.co_consts if isinstance(item, CodeType))
    # Nested functions and classes keep their own code, and so their names and compiled variants.
    nested = {_identity(item): item for item in code.co_consts if isinstance(item, CodeType)}
    constants = tuple(
        nested.get(_identity(item), item) if isinstance(item, CodeType) else item
        for item in made.co_consts
    )
    made = made.replace(co_name=code.co_name, co_qualname=code.co_qualname, co_consts=constants)
    return Continuation(made, cells)


def compile_definition(
    around: CodeType, parameters: ast.arguments, body: list[ast.stmt], at: ast.AST
) -> CodeType:
    """A function made of a part of another. It has no source, so its last constant is its AST."""
    inlined = sys.version_info >= (3, 12) and not isinstance(at, ast.GeneratorExp)
    name = around.co_name if inlined else _SCOPE_NAMES[type(at)]  # as a traceback would show it
    definition = located(define(name, parameters, body), at)
    module = compile(ast.Module([definition], []), around.co_filename, "exec", dont_inherit=True)
    made = next(item for item in module.co_consts if isinstance(item, CodeType))
    return made.replace(co_qualname=around.co_qualname, co_consts=(*made.co_consts, definition))


def _identity(code: CodeType) -> Hashable:
    return code.co_name, code.co_firstlineno, code.co_freevars, frozenset(code.co_positions())


def define(name: str, parameters: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    extra: dict[str, Any] = {"type_params": []} if "type_params" in ast.FunctionDef._fields else {}
    return ast.FunctionDef(name=name, args=parameters, body=body, decorator_list=[], **extra)

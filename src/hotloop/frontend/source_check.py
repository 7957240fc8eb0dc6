"""Decide whether a parsed definition is the source of a code object, by compiling it.

The same text compiles differently in different surroundings, so the definition is compiled inside
a scaffold that has all that matters of them:

- the classes and functions named in `co_qualname`, for private names and `super()`;
- a binding for each free variable, without which it would be read as a global;
- the names imported at the top of the compilation unit, since CPython compiles `np.f(x)` as a
  method call unless `np` is one of them;
- `from __future__ import annotations`.

A wrong guess at the scaffold can only reject good text. It cannot make other text pass.
"""

import __future__

import ast
import copy
import enum
import marshal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from opcode import opmap
from types import CodeType
from typing import Any, cast

Definition = ast.FunctionDef | ast.Lambda

_FILE_NAME = "<hotloop source check>"
_CO_PLACE = 0x10 | 0x8000000  # the flags that say that it is nested or, from Python 3.14, a method
_NOWHERE: dict[str, Any] = {"lineno": 1, "col_offset": 0}


@dataclass(frozen=True)
class Candidate:
    """A definition, the innermost class around it, and the names that its unit imported."""

    node: Definition
    class_name: str | None
    imports: frozenset[str]


class Match(enum.Enum):
    """How closely a candidate reproduces a code object."""

    DIFFERENT = enum.auto()
    OTHER_COLUMNS = enum.auto()  # Such as a twin `lambda` on the same line.
    EXACT = enum.auto()


def parse(text: str) -> ast.Module | None:
    """Parse `text`, or return None if it is not Python."""
    return cast("ast.Module | None", _compile(text, ast.PyCF_ONLY_AST))


def compare(candidate: Candidate, code: CodeType) -> Match:
    """Compile `candidate` in the surroundings of `code`, and compare the two."""
    module, depth = _scaffold(candidate, code)
    compiled = _compile(module, code.co_flags & __future__.annotations.compiler_flag)
    if not isinstance(compiled, CodeType):
        return Match.DIFFERENT
    for _ in range(depth):
        compiled = [item for item in compiled.co_consts if isinstance(item, CodeType)][-1]
    try:
        if _fingerprint(compiled) != _fingerprint(code):
            return Match.DIFFERENT
    except ValueError:  # A tool put a constant in `code` that no source can spell.
        return Match.DIFFERENT
    if compiled.co_linetable == code.co_linetable:
        return Match.EXACT
    same_lines = all(
        ours[0] == theirs[0]
        for ours, theirs in zip(compiled.co_positions(), code.co_positions(), strict=False)
    )
    return Match.OTHER_COLUMNS if same_lines else Match.DIFFERENT


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and every code object inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def class_of(code: CodeType) -> str | None:
    """Return the innermost class in the qualified name of `code`."""
    return next((name for name, is_class in reversed(_scopes(code)) if is_class), None)


def imports_implied_by(code: CodeType) -> frozenset[str]:
    """Guess the unit's imports: globals whose attributes `code` loads, but never as methods."""
    load_global, load_attribute = opmap["LOAD_GLOBAL"], opmap["LOAD_ATTR"]
    load_method = opmap.get("LOAD_METHOD", 256)
    method_bit = load_method > 255  # From 3.12, a method load is a LOAD_ATTR with its low bit set.
    plain, receivers = set(), set()
    for inner in nested_code(code):
        words = zip(inner.co_code[::2], inner.co_code[1::2], strict=True)
        instructions = [word for word in words if word[0]]  # Opcode 0 is an inline cache.
        for (first, index), (second, argument) in pairwise(instructions):
            if first != load_global:
                continue
            if second == load_method or (second == load_attribute and argument & method_bit):
                receivers.add(inner.co_names[index >> 1])
            elif second == load_attribute:
                plain.add(inner.co_names[index >> 1])
    return frozenset(plain - receivers)


@contextmanager
def quietly(file: str) -> Iterator[None]:
    """For compiling a file again: the user has already seen any SyntaxWarning.

    `catch_warnings` would silence other threads too, and make Python repeat the warnings that it
    shows only once.
    """
    filters = cast("list[object]", warnings.filters)
    silence = "ignore", None, Warning, file.removesuffix(".py"), 0  # A string matches exactly.
    filters.insert(0, silence)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(silence)


def _compile(source: str | ast.Module, flags: int) -> object:
    try:
        with quietly(_FILE_NAME):
            return compile(source, _FILE_NAME, "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _constant(item: Any) -> object:
    # `==` holds between 1, 1.0 and True, and between 0.0 and -0.0, and fails for NaN. Version 2 of
    # marshal writes type and bits, and nothing about interning or sharing.
    match item:
        case CodeType():
            return _fingerprint(item)
        case tuple():
            return list(map(_constant, item))
        case slice():  # A constant since Python 3.14, which that version of marshal cannot write.
            return "slice", _constant((item.start, item.stop, item.step))
    return marshal.dumps(item, 2)


def _fingerprint(code: CodeType) -> tuple[object, ...]:
    constants = _constant(code.co_consts)
    return (
        (code.co_name, code.co_firstlineno, code.co_flags & ~_CO_PLACE),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        (code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars),
        (code.co_code, code.co_exceptiontable, constants),
    )


def _scopes(code: CodeType) -> list[tuple[str, bool]]:
    """Return each scope around `code`, outermost first, as its name and whether it is a class."""
    return [
        (name, following != "<locals>" and name.isidentifier())
        for name, following in pairwise(code.co_qualname.split("."))
        if name != "<locals>"
    ]


def _scaffold(candidate: Candidate, code: CodeType) -> tuple[ast.Module, int]:
    """Build a module around the candidate, and say how many code objects deep that lies."""
    node = copy.copy(candidate.node)
    # What is evaluated outside the function may need more context (`await`), and changes nothing.
    node.args = copy.copy(node.args)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    statement: ast.stmt
    if isinstance(node, ast.Lambda):
        statement = ast.Expr(node, **_NOWHERE)
    else:
        decorators = node.decorator_list[:1]  # The first one sets `co_firstlineno`.
        node.decorator_list = [ast.copy_location(ast.Constant(None), item) for item in decorators]
        statement = node

    scopes, unbound = _scopes(code), code.co_freevars
    for name, is_class in reversed(scopes):
        if is_class:
            statement = _class(name, statement)
        else:
            statement, unbound = _function(name, unbound, [statement]), ()
    # `global` keeps the scopes outside it out of the qualified name, which a nested class records.
    outermost = scopes[0][0] if scopes else code.co_name
    declaration = [] if outermost in unbound else [ast.Global([outermost], **_NOWHERE)]
    statement = _function("<scaffold>", unbound, [*declaration, statement])
    if candidate.class_name:
        statement = _class(candidate.class_name, statement)

    imports = [ast.Import([ast.alias(name, **_NOWHERE)], **_NOWHERE) for name in candidate.imports]
    is_generic = bool(getattr(node, "type_params", None))
    depth = bool(candidate.class_name) + 1 + len(scopes) + is_generic + 1
    return ast.Module([*imports, statement], []), depth


def _class(name: str, statement: ast.stmt) -> ast.stmt:
    fields: dict[str, Any] = {"decorator_list": [], "type_params": [], **_NOWHERE}
    return ast.ClassDef(name=name, bases=[], keywords=[], body=[statement], **fields)


def _function(name: str, parameters: tuple[str, ...], body: list[ast.stmt]) -> ast.stmt:
    names = [ast.arg(parameter, **_NOWHERE) for parameter in parameters]
    arguments = ast.arguments([], names, None, [], [], None, [])
    fields: dict[str, Any] = {"decorator_list": [], "type_params": [], **_NOWHERE}
    return ast.FunctionDef(name=name, args=arguments, body=body, **fields)

"""A module's code with the places of its gates, as plain data, and the file that keeps it.

The file lies beside Python's own bytecode, under another name, and follows the same settings.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import marshal
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import TYPE_CHECKING, NamedTuple

from hotloop.auto.gates import EntryGate, Layout, LoopGate, Scope, WatchedGate
from hotloop.frontend.source_check import nested_code
from hotloop.frontend.trees import children

if TYPE_CHECKING:
    from hotloop.auto.session import Session

Key = tuple[str, int]  # a code object's name and first line
Lines = tuple[int, int]
_MAKERS = ("instrument.py", "looks.py", "plans.py", "scopes.py", "../frontend/names.py")


class Plan(NamedTuple):
    """A gate goes by the text that stands for it among the constants."""

    code: CodeType | None  # if there are any gates
    entries: dict[Key, tuple[str, int]]  # with the line of the `def`
    loops: dict[Key, list[tuple[Lines, str | None, int, int]]]  # with the column and the depth
    dull: dict[Key, list[Lines]]


def key_of(code: CodeType) -> Key:
    return code.co_name, code.co_firstlineno


def fitted(
    session: Session, plan: Plan, plain: CodeType, tree: Callable[[], ast.Module]
) -> CodeType:
    """The plan's code, with new gates in place of the text that stood for them."""
    if plan.code is None:
        return plain
    gates, layouts = dict[str, WatchedGate](), dict[Key, Layout]()
    for code in nested_code(plain):
        layout = layouts[key := key_of(code)] = Layout(code)
        layout.dull = plan.dull.get(key, [])
        if key in plan.entries:
            text, line = plan.entries[key]
            gates[text] = layout.entry = EntryGate(session, code, line)
        for lines, name, column, depth in plan.loops.get(key, ()):
            gate = None
            if name:
                find = functools.partial(_find, tree, (lines[0], column))
                gate = gates[name] = LoopGate(session, code, find, depth)
            layout.loops.append((*lines, gate))

    def filled(code: CodeType) -> CodeType:
        constants = [
            filled(item)
            if isinstance(item, CodeType)
            else (gates.get(item, item) if isinstance(item, str) else item)
            for item in code.co_consts
        ]
        if all(new is old for new, old in zip(constants, code.co_consts)):
            return code
        layout = layouts.get(key_of(code)) if key_of(code) in plan.loops else None
        return code.replace(co_consts=(*constants, layout) if layout else tuple(constants))

    return filled(plan.code)


def _find(
    tree: Callable[[], ast.Module], start: tuple[int, int]
) -> tuple[Scope, ast.For | ast.While]:
    """The loop that starts at a line and column, and the function or module that it is in."""
    pending: list[tuple[Scope, ast.AST]] = [(tree(), tree())]
    while True:
        scope, node = pending.pop()
        if isinstance(node, ast.For | ast.While) and (node.lineno, node.col_offset) == start:
            return scope, node
        inner = node if isinstance(node, ast.FunctionDef) else scope
        pending += [(inner, child) for child in children(node) if not isinstance(child, ast.expr)]


@functools.cache
def _version() -> bytes:
    """Changes with Python's bytecode, and with the code that makes plans."""
    files = (os.stat(os.path.join(os.path.dirname(__file__), name)) for name in _MAKERS)
    marks = [(file.st_mtime_ns, file.st_size) for file in files]
    return importlib.util.MAGIC_NUMBER + repr((marks, sys.flags.optimize)).encode()


def kept(loader: SourceFileLoader, source: bytes, mode: str, make: Callable[[], Plan]) -> Plan:
    """The plan that an earlier run made of this very source, or else a new one."""
    try:
        path = importlib.util.cache_from_source(loader.path).removesuffix("pyc") + "hotloop"
        stamp = _version() + os.fsencode(f"{mode} {loader.path}\0") + source
    except (OSError, NotImplementedError):
        return make()
    try:
        data = loader.get_data(path)
    except OSError:
        data = b""
    seal, content = data[:8], data[8:]  # The seal also tells a damaged file.
    if seal == importlib.util.source_hash(stamp + content):
        return Plan(*marshal.loads(content))
    plan = make()
    if not sys.dont_write_bytecode:
        content = marshal.dumps(tuple(plan))
        seal = importlib.util.source_hash(stamp + content)
        loader.set_data(path, seal + content, _mode=os.stat(loader.path).st_mode | 0o200)
    return plan

"""Guesses, without the compiler, whether code is numerical.

Loading the compiler costs more than a program with nothing to compile can spare. So code that is
plainly about text or containers gets no gates, and hot code is judged again by its variables.
A wrong guess costs time, and never changes a result.
"""

from __future__ import annotations

import ast
import dis
import functools
import gc
import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, ModuleType
from typing import Any

NUMERICAL_MODULES = frozenset(["numpy", "scipy", "math", "cmath"])
_TEXT_CALLS = frozenset(
    """add count decode dumps encode endswith find findall format get hexdigest isalpha isdigit
    items join keys loads lower match popleft readline replace search setdefault split splitlines
    startswith strip sub title update upper write bytes chr dict frozenset hash open ord repr set
    sorted str heappush heappop Counter Decimal Fraction""".split()
)
_AMBIGUOUS = frozenset(["add", "get", "items", "keys", "update"])  # Models have such methods too.
_LIBRARY_NAMES = frozenset(
    """linalg fft sort argsort unique dot matmul svd eig eigh eigvals solve inv lstsq load loadtxt
    save savetxt sleep wait input read recv process_time thread_time""".split()
)
_ASIDE = (ast.Raise, ast.Assert, ast.FunctionDef, ast.ClassDef)
_WITH_CODE = (ast.expr, ast.keyword, ast.comprehension, ast.withitem, ast.match_case)
_SIGNS: dict[type, str] = dict.fromkeys([ast.JoinedStr, ast.Set, ast.DictComp, ast.SetComp], "text")
_SIGNS |= dict.fromkeys([ast.For, ast.While, ast.comprehension], "loop")
_NOT_NUMBERS = (ast.JoinedStr, ast.List, ast.Tuple)
_LARGE_ARRAY = 4096  # elements, from which a library call's own work outweighs calling it
_LONG_TEXT = 32  # characters, from which a string is data and not an option
_LEAST_ARITHMETIC = 3
_FEW = 16  # items of a container that are looked at


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, _NOT_NUMBERS) or isinstance(getattr(node, "value", 0), str | bytes)


def _is_progress(node: ast.If) -> bool:
    match node:
        case ast.If(ast.Compare(ast.BinOp(op=ast.Mod())), [ast.Expr() | ast.With(), *_], []):
            return True
    return False


class Looks:
    """Of one module."""

    def __init__(self) -> None:
        self.aliases = {"np"}  # the names that it has imported from numerical libraries
        self._signs: dict[ast.AST, list[str]] = {}

    def is_numerical(self, body: Sequence[ast.stmt], *, loop: bool) -> bool:
        found = Counter(sign for statement in body for sign in self._signs_of(statement))
        work, text = found["arithmetic"] + found["array"], found["text"]
        if found["array"]:
            return text <= work
        if text or (found["ambiguous"] and work):
            return work > 3 * text + 2 * found["ambiguous"]
        repeats = loop or found["loop"]
        return work > 1 or bool(repeats and (work or found["call"] or found["ambiguous"]))

    def _signs_of(self, statement: ast.AST) -> list[str]:
        """What reports an error or progress does not count, nor does another function's code."""
        if statement in self._signs:
            return self._signs[statement]
        signs = self._signs[statement] = []
        if type(statement) in _ASIDE or (type(statement) is ast.If and _is_progress(statement)):
            return signs
        nodes = [statement]
        for node in nodes:
            if (sign := self._sign(node)) == "print":
                continue
            signs += [sign] if sign else []
            for child in () if type(node) is ast.Name else vars(node).values():
                for item in child if type(child) is list else (child,):
                    if isinstance(item, ast.stmt):
                        signs += self._signs_of(item)
                    elif isinstance(item, _WITH_CODE):
                        nodes.append(item)
        return signs

    def _sign(self, node: Any) -> str | None:
        cls = type(node)
        if cls is ast.Name:
            return "array" if node.id in self.aliases else None
        if cls is ast.BinOp or cls is ast.AugAssign:
            sides = (node.left, node.right) if cls is ast.BinOp else (node.value,)
            return "text" if any(map(_is_text, sides)) else "arithmetic"
        if cls is ast.Subscript:
            return "array" if type(node.slice) is ast.Tuple else None
        if cls is not ast.Call:
            return _SIGNS.get(cls)
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if getattr(getattr(node.func, "value", None), "id", None) in self.aliases:
            return None
        if name in _TEXT_CALLS:
            return "ambiguous" if name in _AMBIGUOUS else "text"
        return "print" if name == "print" else "call"


@functools.lru_cache(maxsize=1024)
def calls_library(code: CodeType, line: int) -> bool:
    """Whether a line's time is likely to be spent in a routine that compiling cannot improve."""
    return any(
        step.argrepr in ("@", "@=")
        or (step.opcode in dis.hasname and step.argval in _LIBRARY_NAMES)
        for step in dis.get_instructions(code)
        if step.positions and step.positions.lineno == line
    )


def _near(values: Iterable[Any], depth: int) -> Iterator[Any]:
    """The values, and some of what they hold. None of the user's code runs."""
    for value in values:
        yield value
        if depth and not issubclass(type(value), ModuleType | type) and not callable(value):
            items = value.values() if type(value) is dict else value
            held = items if type(value) in (list, tuple, dict) else gc.get_referents(value)
            yield from _near(list(itertools.islice(held, _FEW)), depth - 1)


def _is_foreign(value: Any) -> bool:
    cls = type(value)
    if cls is str:
        return len(value) > _LONG_TEXT
    if cls is int:
        return bool(value.bit_length() > 64)
    if cls in (list, tuple):
        return bool(value) and (type(value[0]) is str or _is_foreign(value[0]))
    if cls is dict:
        return len(value) > 4 * _FEW
    modules = ("collections", "decimal", "fractions", "_io", "re", "pandas", "torch", "jax")
    return cls in (set, frozenset, bytes, bytearray) or (
        str(cls.__module__).partition(".")[0] in modules
    )


def doubt(
    code: CodeType, values: Sequence[Any], uses_numpy: bool, library_share: float
) -> str | None:
    """Why hot code with these variables is unlikely to gain, if it is."""
    ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)
    sizes = [value.size for value in _near(values, 3) if type(value) is ndarray]
    if library_share > 0.7 and max(sizes, default=_LARGE_ARRAY) >= _LARGE_ARRAY:
        return "its time goes to library calls"
    if not sizes and not uses_numpy and any(map(_is_foreign, values)):
        return "it works on text or containers, and on no arrays"
    # Since Python 3.14 a subscript is a BINARY_OP too.
    steps = Counter(step.opname for step in dis.get_instructions(code) if step.argrepr != "[]")
    repeats = any("JUMP_BACKWARD" in name for name in steps)
    if not (sizes or uses_numpy or repeats) and steps["BINARY_OP"] < _LEAST_ARITHMETIC:
        return "it has little arithmetic, no loop and no arrays"
    return None

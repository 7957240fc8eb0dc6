"""Reading and setting names: locals, closure cells and globals."""

from __future__ import annotations

import ast
from types import CodeType

from hotloop.frontend import attributes, iterables, lists
from hotloop.frontend.control import each_type
from hotloop.frontend.errors import UnsupportedError, WillRaiseError
from hotloop.frontend.source import SourceError
from hotloop.frontend.syntax import Position
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import DEAD, UNBOUND, Closure, Missing, Static, Symbolic, Union
from hotloop.ir import sizes
from hotloop.ir.objects import read_global


def _is_local(t: Tracer, name: str) -> bool:
    return name in t.frame.syntax.locals or name in t.frame.own


def is_set(t: Tracer, name: str) -> bool:
    """Whether a local may have a value here."""
    return not _is_local(t, name) or not isinstance(t.frame.variables.get(name, DEAD), Missing)


def _cell(t: Tracer, name: str) -> Static:
    home = t.frame.home
    cells, index = t.inputs.part(home, "__closure__"), home.value.__code__.co_freevars.index(name)
    found = t.inputs.read("get_item", cells, index, cells.value[index])
    assert isinstance(found, Static)
    return found


def _is_filled(cell: Static) -> bool:
    try:
        cell.value.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def load(t: Tracer, name: str) -> Symbolic:
    frame, home = t.frame, t.frame.home
    if _is_local(t, name):
        return _load_local(t, name)
    is_free = name in frame.syntax.code.co_freevars
    if is_free and isinstance(frame.function, Closure) and name in frame.function.captured:
        return frame.function.captured[name]
    if is_free and isinstance(frame.function, Closure) and name == frame.function.name:
        return frame.function
    if attributes.is_written(t, key := "cell_contents" if is_free else name):
        owner = _cell(t, name) if is_free else t.inputs.part(home, "__globals__")
        if variable := attributes.variable_of(t, owner, key):
            return frame.variables[variable]
    try:
        if is_free:
            index = home.value.__code__.co_freevars.index(name)
            content = home.value.__closure__[index].cell_contents
            return t.inputs.read("get_cell", home, index, content)
        return t.inputs.read("get_global", home, name, read_global(home.value, name))
    except (KeyError, ValueError):
        t.ask(home, lambda function: name in function.__globals__)
        raise WillRaiseError(f"{name} is not defined") from None


def _load_local(t: Tracer, name: str) -> Symbolic:
    value = t.frame.variables.get(name, UNBOUND)
    if isinstance(value, Missing):
        raise WillRaiseError(f"{name} is read before it is set")
    if isinstance(value, Union) and any(option is UNBOUND for option in value.options):
        value = t.frame.variables[name] = _bound(t, value)
    return value


def _bound(t: Tracer, value: Union) -> Symbolic:
    """The value, past a check that it has one."""
    at = next(k for k, option in enumerate(value.options) if option is UNBOUND)
    t.check(t.assumptions.compare("not_equal", value.tag, sizes.integer(at)))
    options = value.options[:at] + value.options[at + 1 :]
    if len(options) == 1:
        return options[0]
    later = t.builder.test("greater", value.tag, sizes.integer(at))
    return Union(t.builder.index(t.builder.select(later, value.tag - 1, value.tag)), options)


def place(t: Tracer, name: str) -> str:
    """The variable to set for a name: a hidden one for a global or a nonlocal that has a value."""
    if _is_local(t, name):
        return name
    if name not in t.frame.syntax.code.co_freevars:
        namespace = t.inputs.part(t.frame.home, "__globals__")
        if type(namespace.value) is dict and name in namespace.value:
            return attributes.declare_entry(t, namespace, name)
    elif isinstance(t.frame.function, Static) and _is_filled(cell := _cell(t, name)):
        return attributes.declare(t, cell, "cell_contents")
    raise UnsupportedError(f"setting the global or nonlocal {name} is not compiled here")


def store(t: Tracer, name: str, value: Symbolic) -> None:
    t.frame.variables[place(t, name)] = value


def delete(t: Tracer, name: str) -> None:
    if not _is_local(t, name):
        raise UnsupportedError(f"deleting the global or nonlocal {name} is not compiled")
    t.frame.variables[name] = UNBOUND


def unpack(t: Tracer, target: ast.expr, value: Symbolic) -> None:
    """Assign to a name, or to a tuple of them."""
    if isinstance(target, ast.Name):
        store(t, target.id, value)
        return
    if not isinstance(target, ast.Tuple | ast.List):
        raise UnsupportedError("this kind of assignment is not compiled")
    if isinstance(value, Union):
        each_type(t, lambda typed: unpack(t, target, typed), value)
        return
    stars = [k for k, item in enumerate(target.elts) if isinstance(item, ast.Starred)]
    items = iterables.unrolled(t, value, None if stars else len(target.elts))
    if stars:
        start, stop = stars[0], len(items) - (len(target.elts) - stars[0] - 1)
        if stop < start:
            raise WillRaiseError("not enough values to unpack")
        items = (*items[:start], lists.new(t, items[start:stop]), *items[stop:])
    for part, item in zip(target.elts, items, strict=True):
        unpack(t, part.value if isinstance(part, ast.Starred) else part, item)


def keep_live(t: Tracer, position: Position | None) -> None:
    """Mark the variables that nothing reads from a position on, so that joins skip them."""
    frame = t.frame
    live = frame.syntax.live(position)
    for name in frame.variables:
        if name not in live and name in frame.syntax.locals:
            frame.variables[name] = DEAD


def closure(
    t: Tracer,
    node: ast.Lambda | ast.FunctionDef,
    defaults: tuple[Symbolic, ...],
    keywords: dict[str, Symbolic],
) -> Closure:
    if not t.frame.syntax.captures_by_value or t.frame.own:
        raise UnsupportedError("a nested function whose variables change after it is made")
    code = _nested_code(t, node)
    if any(isinstance(inner, ast.Nonlocal) for inner in ast.walk(node)):
        raise UnsupportedError("a nested function that sets a nonlocal variable")
    outer = t.frame.function
    around = {*outer.captured, outer.name} if isinstance(outer, Closure) else set()
    own = node.name if isinstance(node, ast.FunctionDef) and _is_local(t, node.name) else None
    free = (name for name in code.co_freevars if _is_local(t, name) or name in around)
    captured = {name: load(t, name) for name in free if name != own}
    return Closure(code, t.frame.home, captured, defaults, keywords, own)


def _nested_code(t: Tracer, node: ast.Lambda | ast.FunctionDef) -> CodeType:
    wanted = getattr(node, "name", "<lambda>"), node.lineno
    for code in t.frame.syntax.code.co_consts:
        if isinstance(code, CodeType) and (code.co_name, code.co_firstlineno) == wanted:
            try:
                found = t.options.syntax_of(code, t.frame.home.value.__globals__).definition
            except SourceError:
                continue
            if (found.lineno, found.col_offset) == (node.lineno, node.col_offset):
                return code
    raise UnsupportedError("this nested function is not compiled")

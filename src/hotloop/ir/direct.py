"""The direct calls: what native code does to real lists, dicts and objects.

Each is a `call` node whose `direct` attribute names a function here. That function is its meaning,
which the interpreter runs and the CPU back end prints as calls of the C API. It gives a tuple of
results or, having changed nothing, None. None of them runs the user's code.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hotloop.ir.flags import is_writeable
from hotloop.ir.graph import Layout, Node
from hotloop.ir.objects import has_plain_elements

Results = tuple[Any, ...] | None
ANY_LENGTH = -1


def is_direct(node: Node) -> bool:
    return "direct" in node.attrs


def _attempt(action: Callable[..., Any], results: int, *args: Any) -> Results:
    try:
        return (action(*args),)[:results]
    except Exception:
        return None


def _giving(action: Callable[..., Any]) -> Callable[..., Results]:
    return functools.partial(_attempt, action, 1)


def _doing(action: Callable[..., Any]) -> Callable[..., Results]:
    return functools.partial(_attempt, action, 0)


def _testing(test: Callable[..., Any]) -> Callable[..., Results]:
    return lambda *args: () if test(*args) else None


def _is_array(value: Any, cls: Any, number: int, writeable: int, layout: int, *axes: int) -> bool:
    """`axes` has each axis and then its length, from the slowest to the fastest."""
    if type(value) is not cls or not has_plain_elements(value):
        return False
    if (value.dtype.num, is_writeable(value), value.ndim) != (number, writeable, len(axes) // 2):
        return False
    span, fits = value.itemsize, True
    for k, (axis, wanted) in enumerate(zip(axes[-2::-2], axes[::-2], strict=True)):
        length, stride = value.shape[axis], value.strides[axis]
        if wanted not in (length, ANY_LENGTH):
            return False
        dense = layout == Layout.DENSE or (layout == Layout.ROWS and k == 0)
        fits &= length == 1 or (stride == span if dense else stride != 0 or not writeable)
        span *= length
    return fits or span == 0


def _integer(value: Any) -> Results:
    return (value,) if type(value) is int and -(1 << 63) <= value < 1 << 63 else None


def _entry(mapping: dict[Any, Any], key: Any) -> Results:
    return (dict.__getitem__(mapping, key),) if dict.__contains__(mapping, key) else None


def _is_method(owner: Any, name: str, function: Any) -> bool:
    found = object.__getattribute__(owner, name)
    return getattr(found, "__func__", None) is function and found.__self__ is owner


DIRECT: dict[str, Callable[..., Results]] = {
    "apply": _giving(lambda function, *args: function(*args)),
    "box": _giving(lambda value: value),
    "tuple": _giving(lambda *items: items),
    "list": _giving(lambda *items: list(items)),
    "length": _giving(len),
    "list_length": _giving(len),
    "item": _giving(lambda sequence, index: sequence[index]),
    "list_item": _giving(list.__getitem__),
    "tuple_item": _giving(tuple.__getitem__),
    "set_list_item": _doing(lambda items, index, value, _: items.__setitem__(index, value)),
    "append": _doing(list.append),
    "entry": _entry,
    "set_entry": _doing(lambda mapping, key, value: mapping.__setitem__(key, value)),
    "attribute": _giving(object.__getattribute__),
    "set_attribute": _doing(lambda owner, name, value, *_: object.__setattr__(owner, name, value)),
    "integer": _integer,
    "is_array": _testing(_is_array),
    "is_private": _testing(lambda array: False),  # only native code has references to its memory
    "is_method": _testing(_is_method),
    "equal": _testing(lambda a, b: a is b or a == b),
}

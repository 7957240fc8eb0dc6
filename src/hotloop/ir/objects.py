"""What the operations on Python objects mean, for whatever runs a prologue in Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from hotloop.ir.dtypes import from_numpy
from hotloop.ir.flags import is_writeable
from hotloop.ir.graph import Node, dtype_of


class GuardMissError(Exception):
    """The inputs are not those that a variant was compiled for."""


def read_global(function: Any, name: str) -> Any:
    namespace = function.__globals__
    return namespace[name] if name in namespace else function.__builtins__[name]


def has_plain_elements(array: Any) -> bool:
    """Whether an array's elements can be reached by typed, aligned loads."""
    return (
        from_numpy(array.dtype) is not None
        and getattr(array.flags, "aligned", True)
        and all(stride % array.itemsize == 0 for stride in array.strides)
    )


def accepts_array(node: Node, array: Any) -> bool:
    """Whether `unbox_array` takes this array."""
    return (
        has_plain_elements(array)
        and from_numpy(array.dtype) is dtype_of(node.results[0])
        and array.ndim == node.attrs["rank"]
        and is_writeable(array) == node.attrs["writeable"]
    )


def _reader(read: Callable[..., Any]) -> Callable[..., Sequence[Any]]:
    def run(node: Node, *operands: Any) -> Sequence[Any]:
        try:
            return [read(node, *operands)]
        except (AttributeError, LookupError, ValueError, OverflowError):
            raise GuardMissError from None

    return run


def _guard(_: Node, condition: Any) -> Sequence[Any]:
    if not condition:
        raise GuardMissError
    return ()


# Each takes the node and its operands' values, and returns the results.
READERS: dict[str, Callable[..., Sequence[Any]]] = {
    "get_attr": _reader(lambda _, owner, name: getattr(owner, name)),
    "get_item": _reader(lambda _, owner, key: owner[key]),
    "get_global": _reader(lambda _, function, name: read_global(function, name)),
    "get_cell": _reader(lambda node, f: f.__closure__[node.attrs["index"]].cell_contents),
    "is": _reader(lambda _, a, b: a is b),
    "type_is": _reader(lambda _, value, cls: type(value) is cls),
    "equals": _reader(lambda _, a, b: bool(a == b)),
    "length": _reader(lambda _, value: len(value)),
    "unbox": _reader(lambda node, value: dtype_of(node.results[0]).numpy.type(value)),
    "guard": _guard,
}

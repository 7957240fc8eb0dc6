"""The host's side of a launch, as far as it is the same on every kind of GPU."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Sequence

from hotloop.backends.gpu_common.host_values import listed, text_of
from hotloop.backends.gpu_common.text import Lines
from hotloop.ir.dtypes import DType
from hotloop.ir.graph import Graph, Node, Value, array_of, dtype_of
from hotloop.lowering.buffers import Storage

Exits = Sequence[tuple[Node, Sequence[Value]]]
Leave = Callable[[Node], None]  # prints an exit


class BaseLauncher(abc.ABC):
    """Prints the host's side of the work that a device does."""

    _words: str  # the mailbox, as the host program names it

    def __init__(self, out: Lines, graph: Graph) -> None:
        self._out = out
        self._private = {
            node.results[0].id
            for node in graph.body.walk()
            if node.op == "empty" and node.attrs["storage"] is not Storage.OBJECT
        }

    @abc.abstractmethod
    def kernel(self, node: Node) -> None: ...

    @abc.abstractmethod
    def fold(self, node: Node) -> None:
        """Also brings the result to the host."""

    @abc.abstractmethod
    def sequence(self, nodes: Sequence[Node], results: Sequence[Value], leave: Leave) -> None:
        """Brings `results` to the host, or has `leave` print the exit that the device took."""

    @abc.abstractmethod
    def multiply(self, node: Node) -> None: ...

    @abc.abstractmethod
    def _layout(self, dtype: DType) -> str:
        """Of a scalar in the mailbox, as `struct` writes it."""

    def _mark_stale(self, written: Iterable[int]) -> None:
        for number in written:
            if number not in self._private:
                self._out.add(f"if b{number} and b{number}.mirrored: stale.add(b{number})")

    def _read_back(self, exits: Exits, results: Sequence[Value], leave: Leave) -> None:
        if exits:
            with self._out.under(f"if taken := unpack_from('q', {self._words}, 8)[0]:"):
                for number, (node, values) in enumerate(exits, 1):
                    with self._out.under(f"if taken == {number}:"):
                        self._receive(values)
                        leave(node)
        self._receive(results)

    def _receive(self, values: Sequence[Value]) -> None:
        """An array comes as its address, its place among the `held` buffers, and its strides."""
        names, layout, then = [], "", []
        for value in values:
            number, dtype = value.id, dtype_of(value)
            if array_of(value):
                strides = [f"s{number}_{k}" for k in range(len(value.array.shape))]
                names += [f"v{number}", f"b{number}", *strides]
                layout += "q" * (2 + len(strides))
                buffer = f"held[b{number}] if b{number} >= 0 else None"
                then += [f"b{number} = {buffer}", f"s{number} = {listed(strides)}"]
                continue
            names += [f"v{number}", f"im{number}"][: 1 + (dtype.kind == "c")]
            layout += self._layout(dtype)
            then += [f"v{number} = complex(v{number}, im{number})"] * (dtype.kind == "c")
        if values:
            unpacked = f"unpack_from('<{layout}', {self._words}, 16)"
            self._out.add(f"{', '.join(names)}, = {unpacked}", *then)


def arguments(params: Iterable[Value]) -> list[str]:
    """A complex scalar goes as its two parts."""
    args = []
    for value in params:
        name, is_pair = text_of(value), not array_of(value) and dtype_of(value).kind == "c"
        args += [f"{name}.real", f"{name}.imag"] if is_pair else [name]
    return args

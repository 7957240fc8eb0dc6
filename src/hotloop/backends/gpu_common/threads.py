"""What the printers of a GPU thread's code share: its control flow, and how it reports an exit."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence

from hotloop.backends.gpu_common.text import Lines
from hotloop.ir.graph import Node, Operand, Value, ids_in


class ThreadPrinter(Lines, abc.ABC):
    """`inner` has the values that the device makes, which the host does not know."""

    _leave: str  # the statement that ends the thread

    def __init__(self, values: Mapping[int, Value], inner: set[int]) -> None:
        super().__init__()
        self._values, self._inner = values, inner
        self.exits: list[tuple[Node, list[Value]]] = []  # each with the values that it reports

    def node(self, node: Node) -> None:
        match node.op:
            case "if":
                self._if(node)
            case "loop":
                self._loop(node)
            case "check":
                with self.under(f"if (!{self._text(node.operands[0])}) {{"):
                    self._exit(node)
            case "exit":
                self._exit(node)
            case "free":
                pass
            case _:
                self._operation(node)

    def _exit(self, node: Node) -> None:
        """Tell the host which exit to take, and the values that it needs for that."""
        live = {n for operand in node.operands[node.op == "check" :] for n in ids_in(operand)}
        self.exits.append((node, [self._values[number] for number in sorted(live & self._inner)]))
        self.report(len(self.exits), self.exits[-1][1])
        self.add(self._leave)

    @abc.abstractmethod
    def _text(self, operand: Operand) -> str: ...

    @abc.abstractmethod
    def _if(self, node: Node) -> None: ...

    @abc.abstractmethod
    def _loop(self, node: Node) -> None: ...

    @abc.abstractmethod
    def _operation(self, node: Node) -> None:
        """Any other node."""

    @abc.abstractmethod
    def report(self, exit_number: int, values: Sequence[Value]) -> None:
        """Put a number in the mailbox's second word, and then these values."""

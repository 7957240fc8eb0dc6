"""The state of one trace: the graph so far, the inlined frames, and the way back to Python.

Native code never raises. It exits to the last snapshot, and Python repeats the work since then,
which is safe because a new snapshot follows every effect that Python could see. A write to an
array made after the snapshot is no such effect: repeating the work makes the array again.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any, NoReturn, TypeVar

import numpy as np

from hotloop.frontend import findings
from hotloop.frontend.assumptions import LARGEST_SIZE, Assumptions
from hotloop.frontend.errors import CompileError, PathEnded, UnsupportedError, WillRaiseError
from hotloop.frontend.inputs import Inputs
from hotloop.frontend.kinds import Guesses
from hotloop.frontend.snapshots import Deferred, Exit, FrameState, Packer, Snapshot, Store
from hotloop.frontend.syntax import Position, Syntax
from hotloop.frontend.values import DEAD, Closure, Record, Static, Symbolic, reachable
from hotloop.ir import sizes
from hotloop.ir.builder import PROLOGUE, Builder, Scope
from hotloop.ir.dtypes import INT64
from hotloop.ir.graph import OBJECT, Location, Node, Operand, Ref, Value
from hotloop.ir.ops import Box
from hotloop.ir.places import Place
from hotloop.ir.sizes import Expr

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class TraceOptions:
    syntax_of: Callable[[CodeType, dict[str, Any]], Syntax] = Syntax
    strict: bool = False
    array_types: tuple[type, ...] = (np.ndarray,)
    lessons: Mapping[Hashable, Any] = field(default_factory=dict)  # from exits of earlier variants
    has_draws: Callable[[], bool] = lambda: False  # whether the back end can run `draw`
    heap: bool = False  # the back end can make direct calls
    shifts_as_slices: bool = False  # `pad` and `roll` are never gathers, so their reach shows


@dataclass(frozen=True)
class Evaluator:
    """The ways back to the top of the front end, for the parts below that run the user's code."""

    call: Callable[[Tracer, Symbolic, Sequence[Symbolic], Mapping[str, Symbolic]], Symbolic]
    inline: Callable[[Tracer, Static, Sequence[Symbolic], Mapping[str, Symbolic]], Symbolic]
    get_attribute: Callable[[Tracer, Symbolic, str], Symbolic]
    set_attribute: Callable[[Tracer, Symbolic, str, Symbolic], None]
    truth_of: Callable[[Tracer, Symbolic], Operand]
    run_function: Callable[[Tracer], Symbolic]


@dataclass(eq=False)
class Frame:
    syntax: Syntax
    function: Static | Closure
    variables: dict[str, Symbolic]
    position: Position
    returns_directly: bool = False  # a `return` leaves the graph
    done: list[tuple[ast.AST, Symbolic | Deferred]] = field(default_factory=list)
    calling: ast.AST | None = None
    arguments: Mapping[str, Symbolic] = field(default_factory=dict)  # as it was called
    own: frozenset[str] = frozenset()  # the variables of open comprehensions

    @property
    def home(self) -> Static:
        """The function whose globals and closure cells the frame reads."""
        return self.function.home if isinstance(self.function, Closure) else self.function


@dataclass(frozen=True)
class Written:
    """An attribute, or a dict's entry, that the traced code sets, with its value on entry."""

    owner: Static
    name: Any
    first: Symbolic


@dataclass(frozen=True)
class _Question:
    """A function in the form of a lookup, which is all that the prologue can do."""

    answer: Callable[[Any], Any]

    def __getitem__(self, subject: Any) -> Any:
        return self.answer(subject)


class Tracer:
    def __init__(
        self, options: TraceOptions, found: findings.Findings, evaluator: Evaluator
    ) -> None:
        self.options, self.findings, self.guesses = options, found, Guesses()
        self.evaluator, self.heap = evaluator, options.heap
        self.builder = Builder()
        self.facts = self.builder.facts
        self.assumptions = Assumptions(self.builder)
        self.inputs = Inputs(self.builder, self.assumptions, options.array_types, self.guesses)
        self.inputs.real = found.real if options.heap else None
        self.frames: list[Frame] = []
        self.exits: list[Exit] = []
        self.notes: dict[Location, tuple[str, str]] = {}  # per line: where it runs, and why
        self.snapshot = Snapshot((), 0)
        self.stale = False  # an effect has come since the snapshot
        self._seals: list[Hashable] = []  # the open constructs that Python cannot resume
        self.effects = 0
        self.epoch = 0  # changes whenever an array's content may have
        self.contents: dict[Hashable, int] = {}  # per epoch: the first array with equal elements
        self.node: ast.AST | None = None  # the innermost operation being traced
        self.statements = 0  # traced so far, with repeats
        self.changes = 0  # to lists, dicts and objects
        self.owned: dict[Record, tuple[Scope, Snapshot]] = {}  # where each one was made
        self.made: dict[Value | Ref, Snapshot] = {}  # and each real one
        self.frozen_at_change: dict[type, int] = {}  # by class: how many inputs were fixed by then
        self.fields: dict[Hashable, set[str]] = {}  # by class and name: how an attribute is used
        self.recursions: list[Any] = []  # that are being traced; see `recursion`
        self.places: dict[Hashable, Place | None] = {}  # and where instances keep it
        self.naming = False  # a dict's key is being made, so strings had better be constant
        self.written: dict[str, Written] = {}  # by the hidden variable that stands for each
        # Set by transforms: how to call a function that has no source, or one that would be
        # opaque, and a list that takes the targets of effects in place of the snapshots.
        self.without_source: Callable[..., Symbolic] | None = None
        self.without_opaque: Callable[..., Symbolic | None] | None = None
        self.isolated: list[Value | None] | None = None
        self._raised: list[Exception] = []
        self._plans: dict[Snapshot, tuple[Packer, Exit]] = {}

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def sealed(self) -> int:
        return len(self._seals)

    @property
    def has_heap(self) -> bool:
        """Whether real objects can be used here. Transforms know nothing of them."""
        return self.heap and self.isolated is None

    @property
    def site(self) -> Hashable:
        """Names the present operation, in the same way in every trace of the function."""
        nodes = [frame.calling for frame in self.frames[:-1]] + [self.node]
        places = ("lineno", "col_offset", "end_col_offset")
        return tuple(getattr(node, place, 0) for node in nodes for place in places)

    def note(self, where: str, reason: str = "") -> None:
        """Record for `explain` where the present line runs."""
        old = self.notes.get(self.builder.location)
        if old is None or (reason and old[0] != "python"):
            self.notes[self.builder.location] = where, reason

    def refuse(self, reason: str, location: Location | None = None) -> None:
        """Under `strict`, stop at a line: by default the present one."""
        if self.options.strict:
            raise CompileError(reason, *(location or self.builder.location))

    def ask(self, subject: Static, answer: Callable[[Any], Any]) -> Symbolic:
        """Have the prologue put a harmless question to an input, and guard the answer."""
        result = self.builder.value(OBJECT, PROLOGUE)
        operands = self.inputs.ref(_Question(answer)), self.inputs.source(subject)
        self.builder.add(Node("get_item", operands, (result,)), PROLOGUE)
        return self.inputs.admit(answer(subject.value), result)

    # Lists, dicts and objects that exist only while tracing.

    def own(self, record: R) -> R:
        self.owned[record] = self.builder.scopes[-1], self.snapshot
        return record

    def alter(self, record: Record, *added: Symbolic) -> bool:
        """Announce a change, if it can be made here: in the record's block it happens once."""
        scope, snapshot = self.owned.get(record, (None, None))
        if scope is not self.builder.scopes[-1] or any(x is record for x in reachable(*added)):
            return False
        if snapshot is not self.snapshot:  # Python would not make it again.
            self.effect()
        self.changes += 1
        return True

    def make_real(self, *values: Symbolic) -> None:
        """Start over with these records as real objects, if that is possible."""
        if self.has_heap:
            records = (value for value in values if isinstance(value, Record))
            findings.add(self.findings.real, (site for r in records for site in r.sites))

    # Snapshots.

    def capture(self) -> Snapshot:
        states = []
        for frame in self.frames:
            live = sorted(frame.syntax.live(frame.position))
            variables = {name: frame.variables.get(name, DEAD) for name in live}
            calling = None if frame is self.frame else frame.calling
            holes = tuple(frame.done)
            states.append(
                FrameState(frame.syntax, frame.function, frame.position, variables, holes, calling)
            )
        return Snapshot(tuple(states), self.builder.next_id, self.stores())

    def attribute_values(self) -> dict[str, Symbolic]:
        """The hidden variables of written attributes, which a call takes in and hands back."""
        return {name: self.frame.variables[name] for name in self.written}

    def complete(self, variables: dict[str, Symbolic]) -> dict[str, Symbolic]:
        """Add the hidden variables that have been declared since these were put aside."""
        for name, written in self.written.items():
            variables.setdefault(name, written.first)
        return variables

    def stores(self) -> tuple[Store, ...]:
        """The attributes that may have changed since the start."""
        values = ((self.written[name], value) for name, value in self.attribute_values().items())
        return tuple((w.owner, w.name, value) for w, value in values if value is not w.first)

    def renew(self) -> None:
        """Take a snapshot here, if Python can resume here."""
        if not self.sealed:
            self.snapshot, self.stale = self.capture(), False

    def settle(self) -> None:
        if self.stale:
            self.renew()

    @contextmanager
    def seal(self, site: Hashable = None) -> Iterator[None]:
        """Take no snapshot. A comprehension gives its site, as it could do without a seal."""
        self._seals.append(site)
        try:
            yield
        finally:
            self._seals.pop()

    def allow_effect(self) -> None:
        if self._seals and self.isolated is None:
            if None not in self._seals:
                findings.add(self.findings.unsealed, self._seals)
            raise UnsupportedError(
                "a write or a draw in a recursive function, an operator or a key function"
            )

    def effect(self, target: Value | None = None) -> None:
        """Announce a write to an array, or some other effect. No check may follow it."""
        if self.isolated is not None:
            self.isolated.append(target)
        elif target is None or not self._is_new(target):
            self.allow_effect()
            self.stale = True
        self.effects += 1
        self.epoch += 1

    def _is_new(self, array: Value) -> bool:
        node = self.builder.definitions.get(array.id)
        if node and node.op == "restride":
            return self._is_new(node.view(0).base)
        made_here = node and not node.blocks and node.op != "unbox_array"
        return bool(made_here) and array.id >= self.snapshot.watermark

    # Exits.

    def add_exit(self, exit_: Exit) -> int:
        self.exits.append(exit_)
        return len(self.exits) - 1

    def emit_exit(
        self,
        snapshot: Snapshot,
        condition: Operand | None,
        witness: Value | None = None,
        **about: Any,
    ) -> None:
        if snapshot not in self._plans:
            packer = Packer()
            plan = Exit(packer.frames(snapshot), store=packer.stores(snapshot.stores))
            self._plans[snapshot] = packer, plan
        packer, plan = self._plans[snapshot]
        number = self.add_exit(replace(plan, **about))
        operands = packer.operands if condition is None else [condition, *packer.operands]
        op, more = "exit" if condition is None else "check", [witness] if witness else []
        boxes = (*packer.boxes, *(Box.OBJECT for _ in more))
        self.builder.emit(op, [*operands, *more], id=number, boxes=boxes)

    def leave(self, error: UnsupportedError, snapshot: Snapshot | None = None) -> NoReturn:
        """End the open block with an exit, so that Python runs the present statement."""
        if self.stale and snapshot is None:
            raise error  # An enclosing block has to be given up as a whole.
        frame = self.frame
        self.builder.location = Location(frame.syntax.code.co_filename, frame.position.line)
        blocker = None
        if not isinstance(error, WillRaiseError):
            self.refuse(str(error), error.location)
            blocker = frame.syntax, frame.position
        self.note("python" if blocker else "raises", str(error))
        self.emit_exit(snapshot or self.snapshot, None, blocker=blocker)
        self.end_path(error)

    def end_path(self, *causes: Exception) -> NoReturn:
        """Unwind from a block that has got its exit."""
        self._raised += [*causes, PathEnded()]
        raise self._raised[-1]

    def close(self) -> None:
        """Break the cycles that would keep the call's objects alive until they are collected."""
        for error in self._raised:
            error.__traceback__ = None
        for name in list(vars(self)):
            delattr(self, name)

    def hand_back(self, until: Position) -> NoReturn:
        """Exit before the present statement, for Python to run what stands at a position."""
        self.emit_exit(self.capture(), None, blocker=(self.frame.syntax, until))
        self.end_path()

    def check(self, condition: Operand, lesson: Hashable | None = None) -> None:
        """Carry on only if a condition holds."""
        if self.assumptions.assume(condition):
            return
        if self.assumptions.holds(condition) is False and lesson is None:
            raise WillRaiseError("this raises, or needs integers beyond 64 bits")
        assert not self.stale, "a check follows an effect"
        self.emit_exit(self.snapshot, condition, lesson=lesson)
        self.assumptions.learn(condition, True)

    def require(self, a: Expr, b: Expr) -> None:
        """Carry on only if `a <= b`."""
        if not self.assumptions.at_most(a, b):
            self.check(self.builder.test("less_equal", a, b))

    def require_equal(self, a: Expr, b: Expr, lesson: Hashable | None = None) -> None:
        if not self.assumptions.equal(a, b):
            self.check(self.builder.test("equal", a, b), lesson)

    def narrow(self, expr: Expr) -> Expr:
        """The same integer, known from here on to be no larger than a size can be."""
        low, high = self.facts.interval(expr)
        if max(-low, high) <= LARGEST_SIZE * 16:
            return expr
        self.require(sizes.integer(-LARGEST_SIZE), expr)
        self.require(expr, sizes.integer(LARGEST_SIZE))
        if self.assumptions.example(expr) is not None and expr.as_symbol is None:
            return expr  # A product of sizes: guarded, and more useful as it is.
        floor = self.builder.depth
        if (example := self.assumptions.example(expr)) is not None and abs(example) <= LARGEST_SIZE:
            floor = 0
        narrowed = self.builder.index(self.builder.pure("positive", [expr], INT64, floor))
        self.facts.limit(narrowed, -LARGEST_SIZE, LARGEST_SIZE)
        self.facts.add(narrowed - expr, always=True)
        self.facts.add(expr - narrowed, always=True)
        return narrowed

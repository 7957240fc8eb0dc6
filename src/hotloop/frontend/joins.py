"""Merges the values that a variable has on different paths.

The values are widened to one form (see `forms`), flattened into the results of an `if` or a `loop`,
and rebuilt from those. Values of different types merge into a tagged union.

A list, dict or instance that exists only while tracing travels as its parts, and arrives as a copy.
Nothing can tell, unless something else refers to it too. Then it has to be a real object.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from hotloop.frontend.assumptions import LARGEST_SIZE
from hotloop.frontend.errors import UnsupportedError
from hotloop.frontend.forms import (
    ArrayForm,
    Form,
    ObjectForm,
    RecordForm,
    Same,
    ScalarForm,
    UnionForm,
    can_be_object,
    is_alike,
    keys_of,
    pieces_of,
    types_of,
)
from hotloop.frontend.kinds import Contents
from hotloop.frontend.layouts import layout_of
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    DEAD,
    UNBOUND,
    Array,
    Foreign,
    Instance,
    Items,
    Keywords,
    Method,
    Range,
    Record,
    Scalar,
    Slice,
    Static,
    Symbolic,
    Union,
    class_of,
    describe,
    parts_of,
    reachable,
)
from hotloop.ir import sizes
from hotloop.ir.dtypes import INT64
from hotloop.ir.graph import (
    OBJECT,
    ArrayType,
    Block,
    Operand,
    Type,
    Undefined,
    Value,
    View,
    use,
)
from hotloop.ir.memory import inverse, memory_order
from hotloop.ir.sizes import Expr

_SMALL = 16
MOST_OPTIONS = 6
_NO_SITES: frozenset[Hashable] = frozenset()


class Joiner:
    """Joins values at the builder's present depth."""

    def __init__(self, t: Tracer) -> None:
        self._t, self._builder, self._depth = t, t.builder, t.builder.depth
        self._copied: list[Symbolic] = []  # the records that have been flattened

    def _refuse(self, *values: Symbolic) -> NoReturn:
        self._t.make_real(*values)
        held = describe(values[0])
        raise UnsupportedError(f"a variable that holds {held} changes in a loop or branch")

    def require_unshared(self, variables: Mapping[str, Symbolic]) -> None:
        """Check what has been flattened from the variables of the innermost frame."""
        copied, self._copied = self._copied, []
        if copied:
            frames, roots = self._t.frames, list(variables.values())
            for frame in frames[:-1]:
                roots += [frame.variables.get(n, DEAD) for n in frame.syntax.live(frame.position)]
            for frame in frames:
                roots += [frame.function, *(value for _, value in frame.done)]  # type: ignore[list-item]
            counts = Counter(id(value) for value in reachable(*roots))
            if shared := [record for record in copied if counts[id(record)] > 1]:
                self._refuse(*shared)

    def _outside(self, operand: Operand) -> bool:
        return self._builder.depth_of([operand]) <= self._depth

    def form(self, value: Symbolic) -> Form:
        """The narrowest form that can carry a value, and others like it."""
        match value:
            case Scalar():
                return ScalarForm(value.dtype, value.python)
            case Array(view):
                order = tuple(memory_order([view], len(view.shape)))
                shape = tuple(size if self._outside(size) else None for size in view.shape)
                layout = layout_of(self._builder, view.transpose(order))
                rough = tuple(map(self._t.assumptions.estimate, view.shape))
                flags = value.writeable, value.derived
                return ArrayForm(view.dtype, shape, order, layout, *flags, rough)
            case tuple():
                return tuple(map(self.form, value))
            case Union():
                return UnionForm(tuple(map(self.form, value.options)))
            case Static():
                return Same(value)
            case Foreign():
                return ObjectForm(value.cls, value.contents)
            case Record() | Range() | Slice() | Method():
                parts, sites = self.form(pieces_of(value)), getattr(value, "sites", _NO_SITES)
                assert isinstance(parts, tuple)
                return RecordForm(class_of(value) or Method, keys_of(value), parts, sites)
        if value is UNBOUND or value is DEAD:
            return Same(value)
        self._refuse(value)

    def widen(self, form: Form, value: Symbolic) -> Form:
        """A form that can carry all that `form` can, and this value too."""
        if value is DEAD or form == Same(value):
            return form
        if isinstance(form, Same):
            if form.value is DEAD:
                return self.form(value)
            form = self.form(form.value)
        options: list[Form] = list(form.options) if isinstance(form, UnionForm) else [form]
        for option in value.options if isinstance(value, Union) else [value]:
            if isinstance(option, Items | Keywords | Instance) and _is_chain(option):
                self._refuse(option)
            at = self._place(options, option)
            if at is None:
                options.append(self.form(option))
            else:
                options[at] = self._widen_alike(options[at], option)
        options = self._as_objects(options)
        lists = [option for option in options if getattr(option, "cls", None) in (list, dict)]
        if len(lists) > 1 and any(isinstance(option, RecordForm) for option in lists):
            records = (option for option in lists if isinstance(option, RecordForm))
            self._t.make_real(*(Items(list, (), sites=record.sites) for record in records))
        if len(options) > MOST_OPTIONS:
            raise UnsupportedError("a variable takes too many different types")
        return options[0] if len(options) == 1 else UnionForm(tuple(options))

    def _as_objects(self, options: list[Form]) -> list[Form]:
        """Let inputs travel as real objects, beside others of their class or if there are many."""
        classes = Counter(class_of(o.value) for o in options if isinstance(o, Same))
        classes.update(o.cls for o in options if isinstance(o, ObjectForm) for _ in range(3))
        kept: list[Form] = []
        for option in options:
            value = option.value if isinstance(option, Same) else DEAD
            if self._t.has_heap and can_be_object(value) and classes[class_of(value)] > 3:
                assert isinstance(value, Static)
                option = self.form(self._t.inputs.as_real(value.value, self._source(value)))
            if isinstance(option, ObjectForm) and option in kept:
                first = kept[kept.index(option)]
                assert isinstance(first, ObjectForm)
                self._mingle(first, option.contents)
            else:
                kept.append(option)
        return kept

    def _source(self, value: Static | Foreign) -> Any:
        return self._t.inputs.source(value) if isinstance(value, Static) else value.source

    def _mingle(self, form: ObjectForm, contents: Contents | None) -> None:
        if form.contents or contents:
            unknown = self._t.guesses.shared(form.cls)
            self._t.guesses.unify(form.contents or unknown, contents or unknown)

    def _place(self, options: list[Form], value: Symbolic) -> int | None:
        return next((k for k, option in enumerate(options) if is_alike(option, value)), None)

    def _widen_alike(self, form: Form, value: Symbolic) -> Form:
        if isinstance(form, tuple) and isinstance(value, tuple):
            return tuple(map(self.widen, form, value))
        if isinstance(form, RecordForm):
            parts = tuple(map(self.widen, form.parts, pieces_of(value)))
            return replace(form, parts=parts, sites=form.sites.union(getattr(value, "sites", ())))
        if isinstance(form, ObjectForm) and isinstance(value, Static):
            value = self._t.inputs.as_real(value.value, self._source(value))
        if isinstance(form, ObjectForm) and isinstance(value, Foreign):
            self._mingle(form, value.contents)
        if isinstance(form, ArrayForm) and isinstance(value, Array):
            shape = tuple(map(self._common_size, form.shape, value.shape))
            rough = zip(form.typical, map(self._t.assumptions.estimate, value.shape), strict=True)
            form = replace(form, typical=tuple(a if a == b else None for a, b in rough))
            layout = layout_of(self._builder, value.view.transpose(form.order))
            derived = form.derived and value.derived
            return replace(form, shape=shape, layout=max(form.layout, layout), derived=derived)
        return form

    def _common_size(self, a: Expr | None, b: Expr) -> Expr | None:
        """Small sizes that agree in this call are guarded to, so that a state keeps its shape."""
        known = self._t.assumptions
        if a is None or self._builder.facts.resolve(a - b) == sizes.ZERO:
            return a
        small = known.example(a) in range(2, _SMALL + 1) and known.example(b) == known.example(a)
        return a if small and known.equal(a, b) else None

    def flatten(self, form: Form, value: Symbolic) -> list[Operand]:
        """The operands that carry a value in a form."""
        if isinstance(form, Same):
            return []
        if value is DEAD:
            return [Undefined(type_) for type_ in types_of(form)]
        match form, value:
            case ScalarForm(), Scalar():
                return [value.operand]
            case ObjectForm(), Foreign() | Static():
                return [self._source(value)]
            case RecordForm(), _:
                mutable = isinstance(value, Record) and not issubclass(form.cls, tuple)
                self._copied += [value] * mutable
                return self.flatten(form.parts, pieces_of(value))
            case ArrayForm(), Array():
                lengths = [b for a, b in zip(form.shape, value.shape, strict=True) if a is None]
                return [*lengths, value.view.transpose(form.order)]
            case tuple(), tuple():
                return [o for pair in zip(form, value, strict=True) for o in self.flatten(*pair)]
            case ObjectForm(), Union():
                return [self._selected(value, [0] * len(value.options), 0).source]
        assert isinstance(form, UnionForm), f"{value} does not fit {form}"
        given = value.options if isinstance(value, Union) else (value,)
        places = [self._place(list(form.options), option) or 0 for option in given]
        tag: Operand = sizes.integer(places[0])
        if isinstance(value, Union):
            for k, place in enumerate(places[1:], 1):
                chosen = self._builder.test("equal", value.tag, sizes.integer(k))
                tag = self._builder.select(chosen, sizes.integer(place), tag)
        held = dict(zip(places, given, strict=True))
        if len(held) < len(given):
            held |= {k: self._selected(value, places, k) for k in held if places.count(k) > 1}
        parts = (self.flatten(option, held.get(k, DEAD)) for k, option in enumerate(form.options))
        return [tag, *(operand for part in parts for operand in part)]

    def _selected(self, union: Symbolic, places: list[int], place: int) -> Foreign:
        """Whichever a union holds of its options that travel as one object."""
        assert isinstance(union, Union)
        cases = [(k, union.options[k]) for k, at in enumerate(places) if at == place]
        chosen: Any = None
        for k, option in cases:
            assert isinstance(option, Static | Foreign)
            blocks = Block(yields=(self._source(option),)), Block(yields=(chosen,))
            test = self._builder.test("equal", union.tag, sizes.integer(k))
            chosen = (
                self._builder.emit("if", [test], [OBJECT], blocks)[0]
                if chosen
                else self._source(option)
            )
        return Foreign(chosen, class_of(option))

    def rebuild(self, form: Form, make: Callable[[Type], Value]) -> Symbolic:
        """The value that arrives in a form, with `make` giving each result or parameter."""
        match form:
            case Same():
                return form.value
            case ScalarForm():
                return Scalar(use(make(form.dtype)), form.python)
            case ObjectForm():
                return Foreign(make(OBJECT), form.cls, form.contents)
            case RecordForm():
                return self._record(form, tuple(self.rebuild(part, make) for part in form.parts))
            case tuple():
                return tuple(self.rebuild(item, make) for item in form)
            case UnionForm():
                tag = self._integer(make, len(form.options) - 1)
                return Union(tag, tuple(self.rebuild(option, make) for option in form.options))
        shape = [self._integer(make, LARGEST_SIZE) if n is None else n for n in form.shape]
        for known, size, rough in zip(form.shape, shape, form.typical, strict=True):
            if known is None and rough is not None:
                self._t.assumptions.typical[min(size.symbols)] = rough
        base = make(ArrayType(form.dtype, tuple(shape[k] for k in form.order), form.layout))
        view = View.whole(base).transpose(inverse(form.order))
        return Array(view, form.writeable, derived=form.derived, joined=True)

    def _record(self, form: RecordForm, parts: tuple[Any, ...]) -> Symbolic:
        entries = dict(zip(form.keys, parts, strict=True))
        if form.cls is range:
            ends = [self._builder.index(part.operand) for part in parts]
            for end in ends:
                self._builder.facts.limit(end, -16 * LARGEST_SIZE, 16 * LARGEST_SIZE)
            return Range(*ends)
        if form.cls is Method:
            return Method(parts[0], *form.keys[0])
        if form.cls is slice:
            return Slice(*parts)
        if form.cls is dict:
            return self._t.own(Keywords(entries, sites=form.sites))
        if issubclass(form.cls, list | tuple):
            return self._t.own(Items(form.cls, parts, sites=form.sites))
        return self._t.own(Instance(form.cls, entries, sites=form.sites))

    def _integer(self, make: Callable[[Type], Value], most: int) -> Expr:
        expr = sizes.symbol(make(INT64).id)
        self._builder.facts.limit(expr, 0, most)
        return expr


def _is_chain(record: Items | Keywords | Instance) -> bool:
    """Whether it holds another that was made in the same place, and so may have no end."""
    inner = (part for part in reachable(*parts_of(record)) if isinstance(part, Record))
    return any(not part.sites.isdisjoint(record.sites) for part in inner)

"""Dicts and sets.

With constant keys, a dict that the traced code makes exists only while tracing, and an input is
read in the prologue; an entry of it that is set again is a hidden variable (see `attributes`).
A key that depends on the data, or a new key in an input, makes the dict real (see `heap`).
"""

from __future__ import annotations

import enum
import operator
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

from hotloop.frontend import attributes, heap, loading
from hotloop.frontend.coerce import evaluated
from hotloop.frontend.control import branch, each_type
from hotloop.frontend.errors import UnsupportedError, WillRaiseError
from hotloop.frontend.inputs import LONGEST_SEQUENCE
from hotloop.frontend.kinds import ITEMS, KEYS, Contents, Slot, are_alike
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    UNKNOWN,
    Foreign,
    Items,
    Keywords,
    Scalar,
    Static,
    Symbolic,
    Union,
    class_of,
    concrete,
    describe,
    literal,
    parts_of,
    python_bool,
)
from hotloop.ir.builder import FALSE, TRUE
from hotloop.ir.graph import OBJECT, Operand
from hotloop.ir.sizes import Expr

DICTS = (dict, OrderedDict, defaultdict, Counter)
_LONGEST_UNROLLED = 16  # of a dict whose values are alike


def is_dict(value: Symbolic) -> bool:
    return class_of(value) in DICTS


def new(t: Tracer, entries: Mapping[Any, Symbolic], *, real: bool = False) -> Keywords | Foreign:
    site = dict, t.site
    if not (t.has_heap and (real or site in t.findings.real)):
        return t.own(Keywords(dict(entries), sites=frozenset([site])))
    made = empty(t, dict)
    for key, value in entries.items():
        set_item(t, made, literal(key), value)
    return made


def empty(t: Tracer, cls: type, *args: Symbolic) -> Foreign:
    source = heap.build(t, "apply", Static(cls), *args)
    return heap.made(t, source, cls, t.guesses.shared((cls, t.site)))


def require_key(t: Tracer, key: Symbolic) -> None:
    """Comparing it must run none of the user's code. A NaN is found by an identity that is lost."""
    cls = class_of(key)
    if isinstance(key, Scalar):
        if key.dtype.is_inexact:
            t.check(t.builder.negate(t.builder.test("isnan", key.operand)))
    elif isinstance(key, Union):
        each_type(t, lambda typed: require_key(t, typed), key)
    elif isinstance(key, tuple) or (isinstance(key, Items) and cls is not list):
        for part in parts_of(key):
            require_key(t, part)
    elif isinstance(key, Static | Foreign) and cls in (str, tuple, type(None)):
        pass
    elif not isinstance(key, Static | Foreign) or cls.__eq__ not in (object.__eq__, int.__eq__):
        raise UnsupportedError(f"{describe(key)} as a key is not compiled")


def constant_key(t: Tracer, mapping: Symbolic, key: Symbolic) -> Any:
    """The key, if it is constant or had better be made so by a guard; else UNKNOWN."""
    if isinstance(key, Scalar) and isinstance(key.operand, Expr):
        held = mapping.value if isinstance(mapping, Static) else None
        mixed = held is not None and not (t.has_heap and are_alike(held.values()))
        number = t.facts.resolve(key.operand).constant
        if number is None and (mixed or isinstance(mapping, Keywords)):
            number = t.assumptions.fix(key.operand)
        return UNKNOWN if number is None else key.cls(number)
    evaluated(hash, known := concrete(key))
    return known


def current(t: Tracer, mapping: Symbolic) -> Foreign:
    """A dict as a real object, none of whose values is waiting in a hidden variable."""
    target = heap.real(t, mapping)
    if target.source not in t.made:
        written: dict[Any, Any] = {
            t.inputs.source(w.owner): w.owner.value for w in t.written.values()
        }
        dicts: dict[Any, Any] = {s: held for s, held in written.items() if type(held) is target.cls}
        heap.require_other(t, target, {s: d for s, d in dicts.items() if "__builtins__" not in d})
    return target


def _real(t: Tracer, mapping: Symbolic, key: Symbolic) -> tuple[Foreign, Slot]:
    require_key(t, key)
    target = current(t, mapping)
    name: Hashable = constant_key(t, target, key)
    if name is UNKNOWN:
        t.guesses.mix(heap.contents_of(t, target))
    return target, heap.slot_of(t, target, name)


def _known(t: Tracer, mapping: Keywords | Static, name: Any) -> Symbolic | None:
    """An entry, or None, under a guard, if there is none."""
    if isinstance(mapping, Keywords):
        return mapping.items.get(name)
    if name not in mapping.value:
        t.inputs.freeze(mapping)
        t.ask(mapping, lambda subject: name in subject)
        return None
    if variable := attributes.variable_of(t, mapping, name):
        return t.frame.variables[variable]
    if hasattr(mapping.value, "__missing__"):  # Reading a missing entry would not fail.
        t.ask(mapping, lambda subject: name in subject)
    return t.inputs.read("get_item", mapping, name, mapping.value[name])


def lookup(t: Tracer, mapping: Symbolic, key: Symbolic, missing: Any = None) -> Symbolic:
    """An entry. For one that is not there, call `missing`; without that, Python raises."""
    name = constant_key(t, mapping, key)
    if isinstance(mapping, Keywords | Static) and name is not UNKNOWN:
        found = _known(t, mapping, name)
        if found is None and not missing:
            raise WillRaiseError("the dict has no such key")
        return missing() if found is None else found
    target, slot = _real(t, mapping, key)
    if not missing:
        return loading.take(t, slot, "entry", target, key)
    ok, entry = heap.direct(t, "entry", [target, key], OBJECT, brief=loading.is_brief(t, slot))
    return branch(t, ok, lambda: loading.load(t, entry, slot), missing)


def get_item(t: Tracer, mapping: Symbolic, key: Symbolic) -> Symbolic:
    if class_of(mapping) is Counter:
        return lookup(t, mapping, key, lambda: literal(0))
    if class_of(mapping) is not defaultdict:
        return lookup(t, mapping, key)

    def default() -> Symbolic:
        target = heap.real(t, mapping)
        slot = t.guesses.slot(t.guesses.shared(defaultdict), "default_factory")
        for example in heap.contents_of(t, target).examples.values():
            t.guesses.observe(slot, example.default_factory)
        with t.seal():
            factory = loading.take(
                t, slot, "attribute", target, Static("default_factory"), path=(0,)
            )
            value = t.evaluator.call(t, factory, (), {})
        set_item(t, target, key, value)
        return value

    return lookup(t, mapping, key, default)


def set_item(t: Tracer, mapping: Symbolic, key: Symbolic, value: Symbolic) -> None:
    name = constant_key(t, mapping, key)
    if isinstance(mapping, Keywords) and name is not UNKNOWN and t.alter(mapping, value):
        mapping.items = mapping.items | {name: value}
    elif isinstance(mapping, Static) and name is not UNKNOWN and name in mapping.value:
        _require_ordinary(t, mapping)
        t.frame.variables[attributes.declare_entry(t, mapping, name)] = value
    else:
        target = expect_entry(t, changeable(t, mapping), key, value)
        heap.change(t, target, "set_entry", target, key, value)


def expect_entry(t: Tracer, mapping: Foreign, key: Symbolic, value: Symbolic) -> Foreign:
    """Note that a real dict is about to get an entry."""
    target, slot = _real(t, mapping, key)
    heap.expect(t, slot, value)
    heap.expect(t, heap.slot_of(t, target, KEYS), key)
    return target


def _require_ordinary(t: Tracer, mapping: Static) -> None:
    """The trace has its own ways to what is in an object's or a module's dict."""
    node = t.builder.definition(t.inputs.source(mapping))
    if node and node.op == "get_attr" and node.operands[1] == t.inputs.ref("__dict__"):
        raise UnsupportedError("writing to `__dict__` is not compiled")


def changeable(t: Tracer, mapping: Symbolic) -> Foreign:
    if isinstance(mapping, Static):
        _require_ordinary(t, mapping)
    return heap.real(t, mapping)


def delete_item(t: Tracer, mapping: Symbolic, key: Symbolic) -> None:
    name = constant_key(t, mapping, key)
    if isinstance(mapping, Keywords) and name in mapping.items and t.alter(mapping):
        mapping.items = {other: value for other, value in mapping.items.items() if other != name}
    else:
        target, _ = _real(t, changeable(t, mapping), key)
        heap.change(t, target, "apply", Static(operator.delitem), target, key)


def contains(t: Tracer, mapping: Symbolic, key: Symbolic) -> Operand:
    def test(typed: Symbolic) -> Symbolic:
        name = constant_key(t, mapping, typed)
        if isinstance(mapping, Keywords | Static) and name is not UNKNOWN:
            return python_bool(FALSE if _known(t, mapping, name) is None else TRUE)
        require_key(t, typed)
        args = [heap.real(t, mapping), typed]
        return python_bool(heap.direct(t, "entry", args, OBJECT, brief=True)[0])

    found = each_type(t, test, key)
    assert isinstance(found, Scalar)
    return found.operand


def fixed_keys(t: Tracer, mapping: Symbolic) -> tuple[Any, ...] | None:
    """The keys in order, if they are few and the same on every call."""
    if isinstance(mapping, Keywords):
        return tuple(mapping.items)
    if not isinstance(mapping, Static):
        return None
    keys, held = tuple(mapping.value), mapping.value
    longest = _LONGEST_UNROLLED if t.has_heap and are_alike(held.values()) else LONGEST_SEQUENCE
    classes = tuple(map(type, keys))
    if len(keys) > longest or not all(c in (str, int) or issubclass(c, enum.Enum) for c in classes):
        return None
    t.inputs.freeze(mapping)
    t.ask(mapping, lambda d: tuple(map(type, d)) == classes and tuple(d) == keys)
    return keys


def keys_of(t: Tracer, mapping: Symbolic) -> Symbolic:
    """The keys that a dict has now, as a tuple."""
    if (keys := fixed_keys(t, mapping)) is not None:
        return literal(keys)
    target = heap.real(t, mapping)
    contents = Contents({ITEMS: heap.slot_of(t, target, KEYS)})
    return Foreign(heap.apply(t, tuple, target), tuple, contents)


def entries_of(t: Tracer, mapping: Symbolic) -> dict[Any, Symbolic] | None:
    keys = fixed_keys(t, mapping) if is_dict(mapping) else None
    return None if keys is None else {key: lookup(t, mapping, literal(key)) for key in keys}

"""Instances of the user's classes that guards do not fix: made here, or taken from a real list.

One that the traced code makes exists only while tracing, as long as it changes only in the block
that made it. Any other is real, and its attributes are got and set by direct calls.

The prologue reads an input's attributes early, and hidden variables write them late. A real object
may be that same input, so an attribute that is used in both ways, and written in either, is got
and set in place on all instances of its class.
"""

from __future__ import annotations

import ast
import contextlib
import types
from collections.abc import Mapping, Sequence
from typing import Any

from hotloop.frontend import binding, findings, heap, loading
from hotloop.frontend.errors import UnsupportedError, WillRaiseError
from hotloop.frontend.kinds import is_named_tuple
from hotloop.frontend.table import rule
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    NONE,
    Foreign,
    Instance,
    Items,
    Method,
    Static,
    Symbolic,
    class_of,
    concrete,
    describe,
)
from hotloop.ir.places import Place, place_of

ABSENT = object()
_HEAP_TYPE = 1 << 9


def in_class(cls: type, name: str) -> Any:
    """What a class or a base of it has under a name; else ABSENT."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), ABSENT)


def is_method(found: Any) -> bool:
    return isinstance(found, types.FunctionType) or hasattr(type(found), "__hotloop__")


def is_plain_class(cls: Any) -> bool:
    """Whether an instance is nothing but its attributes."""
    if cls is types.SimpleNamespace:
        return True
    own = isinstance(cls, type) and all(base.__flags__ & _HEAP_TYPE for base in cls.__mro__[:-1])
    return own and cls.__getattribute__ is object.__getattribute__ and cls is not object


def special(t: Tracer, owner: Symbolic, name: str) -> Method | None:
    """A method that Python would look up in the class, if the user has written it."""
    cls = class_of(owner)
    if not isinstance(owner, Static | Foreign | Instance | Items) or not is_method(
        in_class(cls, name)
    ):
        return None
    return _bound(t, owner, cls, name)


def _bound(t: Tracer, owner: Symbolic, cls: type, name: str) -> Method:
    function = t.inputs.attribute(Static(cls), name)
    assert isinstance(function, Static)
    return Method(owner, name, function)


def accessor(t: Tracer, cls: type, name: str, which: str) -> Symbolic:
    descriptor = t.inputs.attribute(Static(cls), name)
    assert isinstance(descriptor, Static)
    return t.inputs.attribute(descriptor, which)


def call_getter(t: Tracer, cls: type, name: str, owner: Symbolic) -> Symbolic:
    """Python can resume in it only if its result is that of the expression being traced."""
    getter = accessor(t, cls, name, "fget")
    resumable = isinstance(t.node, ast.Attribute) and not hasattr(class_of(owner), "__getattr__")
    with contextlib.nullcontext() if resumable else t.seal():
        return t.evaluator.call(t, getter, [owner], {})


def call_setter(t: Tracer, setter: Symbolic, *args: Symbolic) -> None:
    t.node = t.frame.position.statement  # Nothing else of it is left to do.
    t.evaluator.call(t, setter, args, {})


def use(t: Tracer, owner: Static | Foreign, name: str, *, writing: bool) -> None:
    """Note how an attribute is used, and start over if the ways disagree."""
    if isinstance(owner, Foreign) and owner.source in t.made:
        return
    field, way = (class_of(owner), name), "real" if isinstance(owner, Foreign) else "fixed"
    ways = t.fields.setdefault(field, set())
    ways.update([way, *["written"] * writing])
    if len(ways) == 3:
        findings.add(t.findings.fields, [field])


def as_real(t: Tracer, owner: Static, name: str) -> Foreign | None:
    """An input as a real object, if this attribute of it has to be got and set in place."""
    return heap.real(t, owner) if (class_of(owner), name) in t.findings.fields else None


def _guard_class(t: Tracer, cls: type, name: str) -> None:
    """Guard that the class has not got a property of this name since."""
    if (cls, name) in t.places:
        return
    t.places[cls, name] = place_of(cls, name)
    if hasattr(cls, name):
        t.inputs.attribute(Static(cls), name)
    else:
        t.ask(Static(cls), lambda subject: hasattr(subject, name))


def _place(t: Tracer, cls: type, name: str) -> Place | None:
    _guard_class(t, cls, name)
    return t.places[cls, name]


def get_attribute(t: Tracer, owner: Foreign | Instance | Items, name: str) -> Symbolic:
    cls, found = owner.cls, in_class(owner.cls, name)
    if name == "__class__":
        return Static(cls)
    if not is_plain_class(cls) and not is_named_tuple(cls):
        raise UnsupportedError(f"the attribute {name!r} of {describe(owner)} is not compiled")
    if type(found) is property:
        return call_getter(t, cls, name, owner)
    if isinstance(owner, Instance) and name in owner.items:
        return owner.items[name]
    if is_method(found):
        method = _bound(t, owner, cls, name)
        if isinstance(owner, Foreign) and cls.__dictoffset__ and method.function:
            args: list[Symbolic] = [
                owner,
                Static(name),
                method.function,
            ]  # It may have one of its own.
            t.check(heap.direct(t, "is_method", args)[0])
        return method
    if isinstance(found, staticmethod | classmethod):
        return t.inputs.attribute(Static(cls), name)
    slot = isinstance(found, types.MemberDescriptorType)
    if hasattr(type(found), "__get__") and not slot:
        raise UnsupportedError(f"the attribute {name!r} of {describe(owner)} is not compiled")
    if isinstance(owner, Foreign):
        use(t, owner, name, writing=False)
        held = heap.slot_of(t, owner, name)
        return loading.take(t, held, "attribute", owner, Static(name), place=_place(t, cls, name))
    if found is ABSENT or slot:
        error = UnsupportedError if hasattr(cls, "__getattr__") else WillRaiseError
        raise error(f"{describe(owner)} has no attribute {name!r}")
    return t.evaluator.get_attribute(t, Static(cls), name)


def inherited(t: Tracer, after: type, instance: Symbolic, name: str) -> Symbolic:
    """An attribute of `super(after, instance)`."""
    order = class_of(instance).__mro__
    base = next((cls for cls in order[order.index(after) + 1 :] if name in vars(cls)), None)
    found = base and vars(base)[name]
    if base is object and name == "__init__":
        return Static(_nothing)
    if base and type(found) is property:
        return call_getter(t, base, name, instance)
    if base and isinstance(found, staticmethod):
        return t.inputs.attribute(Static(base), name)
    if base and isinstance(found, classmethod):
        return Method(Static(order[0]), name, Static(found.__func__))
    if not base or not is_method(found):
        raise UnsupportedError(f"`super().{name}` is not a method written in Python")
    return _bound(t, instance, base, name)


def _nothing() -> None:
    pass


def set_attribute(t: Tracer, owner: Foreign | Instance, name: str, value: Symbolic) -> None:
    """What `object.__setattr__` does."""
    found = in_class(owner.cls, name)
    slot = isinstance(found, types.MemberDescriptorType)
    plain = (
        not hasattr(type(found), "__set__") and not is_method(found) and owner.cls.__dictoffset__
    )
    if not is_plain_class(owner.cls) or not (slot or plain):
        raise UnsupportedError(
            f"setting the attribute {name!r} of {describe(owner)} is not compiled"
        )
    _guard_class(t, owner.cls, name)
    if isinstance(owner, Instance) and t.alter(owner, value):
        owner.items = owner.items | {name: value}
        return
    target = heap.real(t, owner)
    use(t, target, name, writing=True)
    heap.expect(t, heap.slot_of(t, target, name), value)
    args = target, Static(name), *heap.stored(value)
    heap.change(t, target, "set_attribute", *args, place=_place(t, owner.cls, name))


@rule(object.__setattr__)
def _set_plainly(t: Tracer, owner: Symbolic, name: Symbolic, value: Symbolic, /) -> Symbolic:
    if not isinstance(text := concrete(name), str) or not isinstance(owner, Foreign | Instance):
        raise UnsupportedError(f"`object.__setattr__` on {describe(owner)} is not compiled")
    set_attribute(t, owner, text, value)
    return NONE


def blank(t: Tracer, cls: Any) -> Foreign | Instance:
    """A new instance, without attributes."""
    site = cls, t.site
    if site not in t.findings.real or not t.has_heap:
        return t.own(Instance(cls, {}, sites=frozenset([site])))
    source = heap.build(t, "apply", Static(cls.__new__), Static(cls))
    return heap.made(t, source, cls, t.guesses.shared(cls))


def _initialized(instance: Any, initializer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Inlined, so that Python can finish a call of a class in which native code has exited."""
    result = initializer(instance, *args, **kwargs)
    if result is not None:
        raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
    return instance


def construct(
    t: Tracer, cls: Any, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Symbolic:
    """Call a class."""
    if cls is types.SimpleNamespace and not args:
        made = blank(t, cls)
        for name, value in kwargs.items():
            set_attribute(t, made, name, value)
        return made
    ordinary = type(cls).__call__ is type.__call__ and in_class(cls, "__del__") is ABSENT
    maker, initializer = (t.inputs.attribute(Static(cls), name) for name in ("__new__", "__init__"))
    assert isinstance(maker, Static) and isinstance(initializer, Static)
    if (
        ordinary
        and is_named_tuple(cls)
        and is_generated(cls.__new__)
        and cls.__init__ is object.__init__
    ):
        bound = binding.bind(t, maker, [Static(cls), *args], kwargs)
        return Items(cls, tuple(bound[name] for name in cls._fields))
    if not (ordinary and is_plain_class(cls) and cls.__new__ is object.__new__):
        raise UnsupportedError(f"calling {cls.__qualname__} is not compiled")
    if getattr(cls, "__abstractmethods__", None):
        raise WillRaiseError(f"{cls.__qualname__} is abstract")
    if cls.__init__ is object.__init__:
        if args or kwargs:
            raise WillRaiseError(f"{cls.__qualname__} takes no arguments")
        return blank(t, cls)
    return t.evaluator.inline(t, Static(_initialized), [blank(t, cls), initializer, *args], kwargs)


def is_generated(function: Any) -> bool:
    """Whether `dataclass` or `namedtuple` may have written a function."""
    return isinstance(function, types.FunctionType) and function.__code__.co_filename == "<string>"

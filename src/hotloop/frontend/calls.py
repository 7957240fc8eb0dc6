"""Calls: a library function goes by the table or becomes opaque, and the user's own is inlined."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import operator
import sys
import sysconfig
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hotloop.frontend import (
    conversions,
    generated,
    instances,
    lists,
    objects,
    opaque,
    recursion,
    subscripts,
)
from hotloop.frontend.arrays.ufuncs import call_ufunc
from hotloop.frontend.binding import bind, code_of
from hotloop.frontend.callees import is_random
from hotloop.frontend.coerce import as_dtype, evaluated, fixed, items_of, mapping_of, wrong_type
from hotloop.frontend.control import branch, each_inner_type, each_type
from hotloop.frontend.errors import DoubtError, NoLoweringError, UnsupportedError
from hotloop.frontend.inputs import library_of, name_of
from hotloop.frontend.source import SourceError
from hotloop.frontend.table import (
    FUNCTIONS,
    METHODS,
    UFUNC_METHODS,
    Rule,
    apply_rule,
    function_rule,
    method_rule,
)
from hotloop.frontend.tracer import Frame, Tracer
from hotloop.frontend.values import (
    Array,
    Closure,
    Foreign,
    Instance,
    Method,
    Scalar,
    Static,
    Symbolic,
    Union,
    describe,
    is_none,
    is_static,
    literal,
)

DEEPEST_INLINING = 24
Arguments = Sequence[Symbolic]
Named = Mapping[str, Symbolic]


def call(t: Tracer, target: Symbolic, args: Arguments, kwargs: Named) -> Symbolic:
    if isinstance(target, Union):
        return each_type(t, lambda option: call(t, option, args, kwargs), target)
    if isinstance(target, Closure):
        return inline(t, target, args, kwargs)
    if isinstance(target, Method) and target.function:
        return call(t, target.function, [target.owner, *args], kwargs)
    if isinstance(target, Foreign | Instance) and (
        method := instances.special(t, target, "__call__")
    ):
        return call(t, method, args, kwargs)
    if isinstance(target, Method) or (isinstance(target, Static) and _is_library(t, target)):
        return _library_call(t, target, args, kwargs)
    if not isinstance(target, Static):
        raise wrong_type(target, "a function")
    held, attribute = target.value, functools.partial(t.inputs.attribute, target)
    if instances.is_generated(held) and (done := generated.call(t, target, args, kwargs)):
        return done
    if isinstance(held, enum.EnumType) and not kwargs and len(args) == 1:
        return Static(
            evaluated(held._value2member_map_.__getitem__, fixed(t, args[0], "the value"))
        )
    if type(held) in (operator.itemgetter, operator.attrgetter) and len(args) == 1 and not kwargs:
        keys = t.inputs.pin(target).__reduce__()[1]
        if len(keys) == 1 and type(held) is operator.itemgetter:
            with t.seal():
                return each_type(
                    t, lambda one: subscripts.get_item(t, one, literal(keys[0])), *args
                )
        if len(keys) == 1 and "." not in keys[0]:
            return each_type(t, lambda one: objects.get_attribute(t, one, keys[0]), *args)
    if isinstance(held, types.FunctionType):
        return inline(t, target, args, kwargs)
    if traced := getattr(type(held), "__hotloop_trace__", None):
        result: Symbolic = traced(t, target, args, kwargs)  # A transform traces its own calls.
        return result
    if isinstance(held, type):
        return instances.construct(t, held, args, kwargs)
    if hasattr(type(held), "__hotloop__"):
        return call(t, attribute("__wrapped__"), args, kwargs)
    if type(held) is types.MethodType:
        return call(t, attribute("__func__"), [attribute("__self__"), *args], kwargs)
    if type(held) is functools.partial:
        first, named = items_of(t, attribute("args")), mapping_of(t, attribute("keywords"))
        if first is not None and named is not None:
            return call(t, attribute("func"), [*first, *args], {**named, **kwargs})
    elif isinstance(inspect.getattr_static(type(held), "__call__", None), types.FunctionType):
        return call(t, t.inputs.attribute(Static(type(held)), "__call__"), [target, *args], kwargs)
    name = getattr(held, "__qualname__", describe(target)) if callable(held) else describe(target)
    raise UnsupportedError(f"calling {name} is not compiled")


def _is_library(t: Tracer, target: Static) -> bool:
    held = target.value
    if id(held) in FUNCTIONS:
        return t.inputs.pin(target) is held
    return (target.pinned and library_of(held) is not None) or is_random(held)


def _rule_for(t: Tracer, target: Method | Static) -> tuple[Rule | None, list[Any]]:
    """The rule, and the arguments that go before the call's own."""
    match target:
        case Method(Array() | Scalar() as owner, name):
            return method_rule(METHODS, name), [owner]
        case Method(owner, name) if found := objects.builtin_method(owner, name):
            return found, [owner]
        case Method(Static(np.ufunc() as ufunc), name):
            return method_rule(UFUNC_METHODS, name), [ufunc]
        case Static(np.ufunc() as ufunc) if not function_rule(ufunc):
            return call_ufunc, [ufunc]
        case Static(held):
            return function_rule(held), []
    return None, []


def _on_real_list(t: Tracer, target: Symbolic, args: Arguments, kwargs: Named) -> Symbolic | None:
    """What a NumPy function gives that takes the items of a real list one by one."""
    if not args or not lists.is_real(source := args[0]) or not isinstance(target, Static):
        return None
    if any(is_static(target, function) for function in conversions.JOINING):
        rest = [fixed(t, value, "an argument") for value in args[1:]]
        named = {name: fixed(t, value, name) for name, value in kwargs.items()}
        return conversions.joined(t, target.value, source, rest, named)
    plain = len(args) + len(kwargs) <= 2 and kwargs.keys() <= {"dtype"}
    if plain and any(is_static(target, function) for function in (np.array, np.asarray)):
        dtype = [as_dtype(t, x) for x in (*args[1:], *kwargs.values()) if not is_none(x)]
        return conversions.to_any_array(t, source, *dtype)
    return None


def _library_call(t: Tracer, target: Method | Static, args: Arguments, kwargs: Named) -> Symbolic:
    rule, leading = _rule_for(t, target)
    values = [*args, *kwargs.values()]

    def attempt(*typed: Symbolic) -> Symbolic:
        positional, named = typed[: len(args)], dict(zip(kwargs, typed[len(args) :], strict=True))
        name = target.name if isinstance(target, Method) else name_of(target.value)
        problem, doubt = NoLoweringError(f"calling {name} is not compiled"), None
        if rule:
            try:
                made = _on_real_list(t, target, positional, named)
                return made or apply_rule(t, rule, [*leading, *positional], named)
            except NoLoweringError as error:
                problem = NoLoweringError(f"{name}: {error}")
                doubt = (error.condition, error.result) if isinstance(error, DoubtError) else None
        if callee := opaque.identify(t, target):
            library = functools.partial(opaque.call, t, callee, target, positional, named)
            return branch(t, doubt[0], lambda: doubt[1], library) if doubt else library()
        raise problem

    # A ufunc takes a value of several types itself, and so is traced once for all that agree.
    numeric = not kwargs and all(isinstance(arg, Scalar | Array | Union) for arg in args)
    one_union = sum(isinstance(arg, Union) for arg in args) == 1
    if rule is call_ufunc and numeric and one_union and len(args) == leading[0].nin:
        with contextlib.suppress(NoLoweringError):
            return call_ufunc(t, leading[0], *args)
    of_numpy = isinstance(target, Static) and (library_of(target.value) or "").startswith("numpy")
    return (each_inner_type if of_numpy else each_type)(t, attempt, *values)


def inline(t: Tracer, function: Static | Closure, args: Arguments, kwargs: Named) -> Symbolic:
    code = code_of(t, function)
    if module := _standard_module(function):
        raise UnsupportedError(f"calling {module}.{code.co_qualname} is not compiled")
    home = function.home if isinstance(function, Closure) else function
    try:
        syntax = t.options.syntax_of(code, home.value.__globals__)
    except SourceError as error:
        if t.without_source and isinstance(function, Static):
            return t.without_source(t, function, args, kwargs)
        raise UnsupportedError(f"{code.co_name} cannot be inlined: {error}") from None
    arguments = bind(t, function, args, kwargs)

    def run(variables: Named) -> Symbolic:
        frame = Frame(syntax, function, {**variables, **t.attribute_values()}, syntax.entry)
        frame.arguments = variables
        t.frame.calling, location, node = t.node, t.builder.location, t.node
        t.frames.append(frame)
        try:
            result = t.evaluator.run_function(t)
            written = t.attribute_values()
        finally:
            t.frames.pop()
            t.node = node
        t.builder.location = location  # After a fault it stays at the helper's line.
        t.frame.variables |= written
        return result

    called = Frame(syntax, function, {}, syntax.entry, arguments=arguments)
    if (result := recursion.call(t, called, run)) is not None:
        return result
    if _repeats(t, called) > 1 or len(t.frames) > DEEPEST_INLINING:
        raise UnsupportedError(f"{code.co_name} is recursive, or is called too deeply")
    return run(arguments)


def _repeats(t: Tracer, called: Frame) -> int:
    """How deep a recursion is. One that goes down a nest of objects ends, and does not count."""

    def subject(frame: Frame) -> object:
        first = next(iter(frame.arguments.values()), None)
        if isinstance(first, Static):
            return None if first.pinned else first.value
        return (
            first if isinstance(first, Instance) or getattr(first, "source", 0) in t.made else None
        )

    return sum(f.syntax is called.syntax and subject(f) is subject(called) for f in t.frames)


def _standard_module(function: Static | Closure) -> str | None:
    """Python's own library is never inlined: it does no numerical work, and reads the stack."""
    if isinstance(function, Closure):
        return None
    module = str(function.value.__globals__.get("__name__")).partition(".")[0]
    if module not in sys.stdlib_module_names:
        return None
    places = sysconfig.get_path("stdlib"), "<frozen "
    return module if function.value.__code__.co_filename.startswith(places) else None

"""Which code a function runs, and which value each of its parameters gets."""

from __future__ import annotations

import inspect
import types
from collections.abc import Mapping, Sequence

from hotloop.frontend.errors import WillRaiseError
from hotloop.frontend.origins import plain_code
from hotloop.frontend.tracer import Tracer
from hotloop.frontend.values import (
    Closure,
    Keywords,
    Static,
    Symbolic,
    is_none,
)


def code_of(t: Tracer, function: Static | Closure) -> types.CodeType:
    if isinstance(function, Closure):
        return function.code
    t.inputs.attribute(function, "__code__")
    return plain_code(function.value.__code__)


def bind(
    t: Tracer, function: Static | Closure, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> dict[str, Symbolic]:
    """Match arguments to parameters, as Python does."""
    code = code_of(t, function)
    count, names = code.co_argcount, code.co_varnames
    keyword_only = names[count : count + code.co_kwonlyargcount]
    extra = iter(names[count + len(keyword_only) :])
    bound: dict[str, Symbolic] = dict(zip(names[:count], args, strict=False))
    if code.co_flags & inspect.CO_VARARGS:
        bound[next(extra)] = tuple(args[count:])
    elif len(args) > count:
        raise WillRaiseError(f"too many arguments for {code.co_name}")
    others = {}
    for name, value in kwargs.items():
        if name in names[code.co_posonlyargcount : count] + keyword_only:
            if name in bound:
                raise WillRaiseError(f"two values for {name}")
            bound[name] = value
        else:
            others[name] = value
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[next(extra)] = Keywords(others)
    elif others:
        raise WillRaiseError(f"an unexpected keyword for {code.co_name}")
    for k, name in enumerate(names[:count] + keyword_only):
        if name not in bound:
            bound[name] = _default(t, function, name if k >= count else k - count)
    return bound


def _default(t: Tracer, function: Static | Closure, key: int | str) -> Symbolic:
    """A keyword-only parameter's default, or a positional one's, counted from the end."""
    positional = isinstance(key, int)
    holder: Symbolic
    if isinstance(function, Closure):
        holder = function.defaults if positional else Keywords(function.keyword_defaults)
    else:
        holder = t.inputs.attribute(function, "__defaults__" if positional else "__kwdefaults__")
    try:
        match holder:
            case Static(held) if not is_none(holder):
                return t.inputs.read("get_item", holder, key, held[key])
            case Keywords(entries):
                return entries[key]
            case tuple() if isinstance(key, int):
                return holder[key]
    except LookupError:
        pass
    raise WillRaiseError("a missing argument")

"""Compare two object graphs: types, dtypes and integers exactly, and floats to a tolerance."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np

DIGITS = 0.5
"""The share of a float's digits that must agree, measured against the largest in its array."""


def differences(want: Any, got: Any, path: str, *, same_types: bool) -> Iterator[str]:
    """Say where `got` is not `want`. Without `same_types`, any number may stand for another."""
    numeric = np.ndarray | np.number | float | complex | int
    if type(want) is not type(got) and (same_types or not isinstance(want, numeric | list)):
        yield f"{path} is {type(got).__name__}, not {type(want).__name__}"
    elif isinstance(want, numeric) and not isinstance(want, Enum):
        want, got = np.asarray(want), np.asarray(got)
        if want.shape != got.shape or (same_types and want.dtype != got.dtype):
            yield f"{path} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        elif not _is_close(want, got):
            yield f"{path} differs"
    elif isinstance(want, list | tuple):
        if len(want) != len(got):
            yield f"{path} has {len(got)} items, not {len(want)}"
        for index, pair in enumerate(zip(want, got)):
            yield from differences(*pair, f"{path}[{index}]", same_types=same_types)
    elif isinstance(want, dict):
        if list(want) != list(got):
            yield f"{path} has the keys {list(got)}, not {list(want)}"
        for key in want.keys() & got.keys():
            yield from differences(want[key], got[key], f"{path}[{key!r}]", same_types=same_types)
    elif want is not got and (state := _state(want)) is not None:
        yield from differences(state, _state(got), f"vars({path})", same_types=same_types)
    elif want != got:
        yield f"{path} is {got!r:.40}, not {want!r:.40}"


def _state(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return value.get_state()
    if hasattr(value, "__dict__"):
        return vars(value)
    return value.__getstate__() if hasattr(value, "__slots__") else None


def _is_close(want: np.ndarray, got: np.ndarray) -> bool:
    if want.dtype.kind not in "fc":
        return np.array_equal(want, got)
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    error = largest * np.finfo(want.dtype).eps ** DIGITS
    return np.allclose(want, got, rtol=0, atol=error, equal_nan=True)

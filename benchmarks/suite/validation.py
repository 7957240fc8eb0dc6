"""Compare what a call returned and wrote with what NumPy's did, at NPBench's tolerances."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.kernels import Kernel


@dataclass(frozen=True)
class Outcome:
    """A call's results, and its array arguments afterwards, all on the host."""

    results: list[Any]
    arrays: dict[str, np.ndarray]


def close(expected: Any, actual: Any, kernel: Kernel) -> bool:
    """Whether values agree element by element or, failing that, in norm."""
    expected, actual = np.atleast_1d(expected, actual)  # DaCe returns scalars as arrays.
    if expected.shape != actual.shape:
        return False
    rtol, atol = kernel.info.get("rtol", 1e-5), kernel.info.get("atol", 1e-8)
    if np.array_equal(expected, actual) or np.allclose(expected, actual, rtol, atol, True):
        return True
    error = np.linalg.norm(expected * 1.0 - actual)
    return bool(error < kernel.info.get("norm_error", 1e-5) * np.linalg.norm(expected))


def difference(expected: Outcome, actual: Outcome, kernel: Kernel, style: str) -> str | None:
    """Say what is wrong with `actual`, if anything.

    Unchanged source must match in every result, dtype and argument. A port that returns results
    may use as scratch the arguments that NPBench does not list as outputs. A pure port cannot
    write, so it returns some of the arrays in an order of its own; each must equal one of NumPy's.
    """
    if style == "port" and not actual.results and kernel.info["output_args"]:
        expected = Outcome([], expected.arrays)  # NumPy's source also returns what it has written.
    extra = actual.results[len(expected.results) :]
    if len(actual.results) < len(expected.results) or (extra and style == "unchanged"):
        return f"{len(actual.results)} results, not {len(expected.results)}"
    for index, (want, got) in enumerate(zip(expected.results, actual.results)):
        if style == "unchanged" and np.result_type(want) != np.result_type(got):
            return f"result {index} is {np.result_type(got)}, not {np.result_type(want)}"
        if not close(want, got, kernel):
            return f"result {index} differs"
    if style == "pure port":
        for index, got in enumerate(extra, len(expected.results)):
            if not any(close(want, got, kernel) for want in expected.arrays.values()):
                return f"result {index} differs"
        return None if actual.results else "no result"
    listed = kernel.info["output_args"] if style == "port" and expected.results else expected.arrays
    for name in listed:
        if not close(expected.arrays[name], actual.arrays[name], kernel):
            return f"argument {name} differs"
    return None

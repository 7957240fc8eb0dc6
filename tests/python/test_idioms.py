"""Ways of writing that are common in public NumPy projects."""

import enum
import itertools
from collections import Counter, OrderedDict

import numpy as np
import pytest

from python.alike import alike, outcome
from support import native


class Edge(enum.Enum):
    WRAP = 1
    STOP = 2


@alike(strict=True)
def test_match_on_options(jit):
    @jit
    def f(a, option):
        other = "unset"
        for i in range(len(a)):
            match option:
                case "add" | Edge.WRAP if i > 1:
                    a[i] += 1
                case None:
                    continue
                case other if a[i] > 2:
                    break
                case _:
                    match i % 3:
                        case 0 | -1:
                            a[i] = -1
        return a, other

    for option in ("add", Edge.WRAP, None, Edge.STOP):
        yield f(np.arange(5.0), option)


@alike(strict=True)
def test_update_with_several_entries(jit):
    @jit
    def f(a, log):
        best = {"gain": -1, "at": None}
        for i in range(len(a)):
            if a[i] > best["gain"]:
                best.update(gain=a[i], at=i)
        log.update({"low": log["high"], "new": a[:2]}, high=log["low"])
        return best

    for log in ({"low": 1, "high": 2.0}, OrderedDict(low=1, high=2.0, new=0)):
        yield f(np.array([1.0, 3, 2]), log), log


@alike(strict=True)
def test_votes_are_counted(jit):
    @jit
    def f(labels, k):
        winners = [Counter(labels[i : i + k]).most_common(1)[0][0] for i in range(len(labels))]
        signs = Counter(int(label) % 2 for label in labels)
        signs[5] += 1
        return winners, signs.most_common(), signs[7]

    yield f(np.array([1, 2, 2, 3, 1, 1, 4, 4, 0, 2]), 3)


@alike
def test_a_nan_is_counted_by_its_identity(jit):
    @jit
    def f(a, x):
        a += 1
        return len(Counter([x, x, 1.0])), len(Counter(a))

    yield f(np.array([np.nan, np.nan, 1]), float("nan")), f(np.ones(3), 2.0)


@alike(strict=True)
def test_permutations_and_combinations(jit):
    @jit
    def f(d, items):
        best, total = (np.inf, None), 0.0
        for i, j, k in itertools.permutations(range(len(d)), 3):
            if d[i, j] + d[j, k] < best[0]:
                best = d[i, j] + d[j, k], (i, j, k)
        for order in itertools.permutations(items[:3]):
            items[0] += order[0] - order[2] / 2
        for i, j in itertools.combinations_with_replacement(range(len(d)), 2):
            total += d[i, j + len(items) - 3]
        return best, total, [sum(three) for three in itertools.combinations(items, 3)]

    d = np.sin(np.arange(16.0)).reshape(4, 4)
    for count in (3, 4):  # The second raises in the middle of a loop.
        yield outcome(f, d, items := np.arange(1.0, count + 1)), items


@alike
def test_a_search_that_stops_early_lists_no_permutations(jit):
    @jit
    def f(a):
        a += 1
        for order in itertools.permutations(range(len(a))):
            if order[-1] < order[-2]:
                return order

    yield f(np.zeros(20))


def test_scipys_small_matrices_are_inline_and_keep_its_errors():
    linalg = pytest.importorskip("scipy.linalg")

    def f(a, b):
        factors = linalg.cholesky(a), linalg.cholesky(a, lower=True)
        return linalg.inv(a), linalg.solve(a, b), linalg.solve(a, a.T), linalg.det(a), *factors

    jitted, a, b = native(f, strict=True), np.array([[4.0, 1], [2, 3]]), np.array([1.0, 2])
    for got, want in zip(jitted(a, b), f(a, b), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-14, strict=True)
        assert type(got) is type(want) and got.strides == want.strides
    assert jitted.stats().native_calls == 1
    for bad in ((a, b * np.inf), (a * np.nan, b), (-a, b), (np.ones((2, 2)), b)):
        assert outcome(jitted, *bad) == outcome(f, *bad)
        assert outcome(f, *bad)[0] == "raised"
    with pytest.warns(linalg.LinAlgWarning):
        jitted(np.diag([1, 1e-20]), b)


class Still:
    def __init__(self):
        self.x = 1.0

    def step(self, reading):
        self.x *= 0.5


class Moving(Still):
    def step(self, reading):
        if reading is not None and reading <= self.x:
            self.x += reading


@alike(strict=True)
def test_long_lists_of_mixed_things_and_a_range_as_an_array(jit):
    @jit
    def f(agents, readings, times):
        for agent, reading in zip(agents, readings):
            agent.step(reading)
        return np.array([agent.x for agent in agents]) * np.array(times, dtype=float)

    agents = [Moving() if k % 3 else Still() for k in range(100)]
    yield f(agents, [k / 70 if k % 4 else None for k in range(100)], range(200, 0, -2))


@alike(strict=True)
def test_ordering_against_none_only_raises(jit):
    @jit
    def f(a, limit):
        a += 1
        return a[0] > 1 and a[1] <= limit

    yield f(np.zeros(2), None), outcome(f, np.ones(2), None)


def test_the_function_resize_is_a_library_call():
    f = native(lambda a: np.resize(a + 1, 3) * 2)
    assert f(np.arange(2)).tolist() == [2, 4, 2] and f.stats().native_calls == 1
    assert "numpy.resize is called as it is" in f.explain()

"""Every schedule that the search can reach gives NumPy's answer."""

import random

import numpy as np
import pytest

from hotloop.backends.cpu.target import host_target
from hotloop.lowering.pipeline import lower
from hotloop.lowering.schedule import Lanes, Schedule, default_schedule
from hotloop.tuning.space import Space
from hotloop.tuning.specialize import specialize
from hotloop.tuning.survey import survey
from tuning.tiering import check_generated, frozen, specializing, traced

VECTOR_BYTES = host_target().vector_bytes


def spaces(graph):
    return [Space(nest, VECTOR_BYTES, threads=4) for nest in survey(lower(graph))[0]]


def default(space):
    return default_schedule(space.nest.node, VECTOR_BYTES)


def walk(space, rng, steps):
    schedule = default(space)
    for _ in range(steps):
        schedule = rng.choice(space.neighbours(schedule) or [schedule])
    return schedule


def whole(*shape, dtype=float):
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(dtype)


def stencil(a, b):
    b[1:-1, 1:-1] += a[2:, 1:-1] - a[1:-1, :-2] * a[::-1].T[1:-1, 1:-1]
    return b


def columns(a):
    return (a * 2).max(axis=0) + 1


def rows(a, x):
    return (a * x).sum(axis=(0, 2))


def total(a):
    return (a[:, 1:] * a[:, :-1]).sum()


def running(a):
    return np.cumsum(a, axis=1)


def narrow(a):
    return np.where(a[:, :3] > 0, np.exp(a[:, 1:4] * 0), 2)


def product(a, b):
    return a @ b


def apply(a, x, y):
    y += a @ x
    return y


CASES = {
    apply: lambda: (whole(19, 301), whole(301), whole(19)),
    stencil: lambda: (whole(70, 70), whole(70, 70)),
    columns: lambda: (whole(37, 75, dtype=np.int32),),
    rows: lambda: (whole(5, 19, 37, dtype=np.float32), whole(37, dtype=np.float32)),
    total: lambda: (whole(67, 70),),
    running: lambda: (whole(6, 9, 7),),
    narrow: lambda: (whole(21, 5),),
    product: lambda: (whole(5, 6, dtype=complex) * 1j, whole(6, 3, dtype=complex) + 1j),
}


@pytest.mark.parametrize("fn", CASES, ids=lambda fn: fn.__name__)
def test_every_candidate_gives_numpys_answer(fn):
    make, rng = CASES[fn], random.Random(0)
    expected, chosen = fn(*make()), {}
    jitted = specializing(fn, lambda graph: chosen)
    (space,) = spaces(specialize(traced(fn, *make()).graph, frozen(*make())))
    candidates = [*space.neighbours(default(space)), *(walk(space, rng, 4) for _ in range(3))]
    assert len(candidates) > 3
    for chosen[space.nest.number] in candidates:
        assert np.array_equal(jitted(*make()), expected), chosen
    assert jitted.stats().native_calls == len(candidates)


def test_generated_programs_match_numpy_under_random_schedules():
    rng, used = random.Random(0), []

    def schedules(graph):
        used.append({s.nest.number: walk(s, rng, rng.randint(1, 4)) for s in spaces(graph)})
        return used[-1]

    check_generated("space", 10, lambda fn: specializing(fn, schedules))
    assert any(used)


@pytest.mark.parametrize(
    ("fn", "schedule"),
    [
        (total, Schedule(Lanes.AXIS, 4)),
        (total, Schedule(Lanes.FOLD, 3)),
        (stencil, Schedule(Lanes.FOLD, 4)),
        (stencil, Schedule(Lanes.TILE, 4)),
        (stencil, Schedule(order=(0, 0))),
        (stencil, Schedule(split=2)),
        (stencil, Schedule(width=0)),
        (rows, Schedule(Lanes.TILE, 4)),
        (narrow, Schedule(width=3)),
        (total, Schedule(Lanes.FOLD, 4, jam=2)),
    ],
)
def test_schedules_that_cannot_be_printed_are_not_legal(fn, schedule):
    (space,) = spaces(traced(fn, *CASES[fn]()).graph)
    assert space.is_legal(default(space))
    assert not space.is_legal(schedule)

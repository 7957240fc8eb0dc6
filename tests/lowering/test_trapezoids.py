"""Tiles of rows go through many time steps at once, and every element keeps its bits."""

import functools
import os
import random
import signal
import threading
import tracemalloc

import numpy as np
import pytest

import support
from hotloop.backends.cpu import compiler
from hotloop.lowering import thresholds
from hotloop.lowering.pipeline import lower
from lowering import nest_programs
from lowering.test_loops import SMALL, at_random
from tables import check, check_same

INNER, UP, DOWN = "[1:-1, 1:-1]", "[:-2, 1:-1]", "[2:, 1:-1]"
THERE_AND_BACK = f"b{INNER} = (a{UP} + a{DOWN}) / 3; a{INNER} = (b{UP} - b{DOWN}) / 3"


def inputs(n, steps, dtype="f8"):
    return nest_programs.inputs(n, dtype) | {"steps": steps}


def is_tiled(jitted):
    graphs = (lower(variant.trace.graph) for variant in jitted._site.entry.variants)
    return any(node.op == "threads" for graph in graphs for node in graph.body.walk())


@pytest.mark.parametrize(
    ("body", "tiled"),
    [
        (THERE_AND_BACK, True),
        (f"a{INNER} += (a{UP} - a{DOWN}) / 3", True),
        (f"{THERE_AND_BACK}; a[0] = a[1]; a[-1] = v[t]; a[:, 0] = 0", True),
        (f"{THERE_AND_BACK}; a[9, 9] += t; u[t] = a[150, 5]", True),
        (f"{THERE_AND_BACK}; c[t] = a[9]", True),
        (f"{THERE_AND_BACK}; a[0] = a[-2]", False),
        (f"{THERE_AND_BACK}; a[t] = 0", False),
        (f"{THERE_AND_BACK}; u[t] = a.max()", False),
        (f"{THERE_AND_BACK}; b += a.T", False),
    ],
)
def test_which_time_loops_are_tiled(body, tiled):
    jitted = check(f"for t in range(steps): {body}", functools.partial(inputs, 301, 70))
    assert is_tiled(jitted) == tiled


def test_a_tiled_loop_serves_any_size_and_any_number_of_steps():
    source = f"for t in range(steps): {THERE_AND_BACK}; a[0] = a[1]"
    jitted = check(source, functools.partial(inputs, 301, 70))
    others = (301, 0), (301, -3), (301, 1), (301, 129), (40, 9), (5, 200), (4, 2)
    check_same(
        source, *(functools.partial(inputs, *pair) for pair in others), engine=lambda _: jitted
    )
    assert is_tiled(jitted)
    assert jitted.stats().native_calls == jitted.stats().calls


def relax(a, b, steps):
    for _ in range(steps):
        b[1:-1] = (a[:-2] + a[2:]) / 2
        a[1:-1] = (b[:-2] + b[2:]) / 2


def test_arguments_that_turn_out_to_overlap():
    jitted, expected, actual = (
        support.native(relax, strict=True),
        *np.random.default_rng(0).random((2, 40_000)),
    )
    jitted(expected, actual, 50)
    assert is_tiled(jitted)
    actual[:] = expected
    relax(expected[700:], expected[:-700], 50)
    jitted(actual[700:], actual[:-700], 50)
    assert np.array_equal(actual, expected)
    assert jitted.stats().native_calls == 2


def test_ctrl_c_stops_a_tiled_loop():
    jitted, a, b = support.native(relax, strict=True), np.ones(40_000), np.ones(40_000)
    jitted(a, b, 50)
    assert is_tiled(jitted)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        jitted(a, b, 1 << 40)


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1] += (u[:-2] - u[2:]) / 8


def test_a_stencil_in_place_needs_one_more_array_at_most():
    jitted, u = support.native(diffuse, strict=True), np.ones((1024, 256))
    jitted(u[:512], 50)
    assert is_tiled(jitted)
    tracemalloc.start()
    jitted(u, 50)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.1 * u.nbytes


@pytest.mark.parametrize("shard", range(2))
def test_generated_time_loops_match_numpy(shard, monkeypatch):
    """FUZZ_PROGRAMS and FUZZ_SEED in the environment make a longer run."""
    eager = {"LEAST_STEP_WORK": 1, "LEAST_STEPS": 1, "LEAST_STEP_TILES": 1, "SPLIT_STEP_BYTES": 0}
    for name, value in (SMALL | eager | {"MOST_STEP_ARRAYS": 5}).items():
        monkeypatch.setattr(thresholds, name, value)
    count, tiled = int(os.environ.get("FUZZ_PROGRAMS", 32)) // 2, 0
    for number in range(count):
        rng = random.Random(seed := f"{os.environ.get('FUZZ_SEED', 0)}/{shard}/{number}")
        source, dtype = nest_programs.time_loop(seed), rng.choice(["i8", "i4"])
        runs = (rng.randint(60, 130), rng.randint(5, 12)), (rng.randint(6, 30), rng.randint(0, 9))
        with monkeypatch.context() as patch:
            patch.setattr(thresholds, "MOST_STEPS", rng.choice([2, 3, 64]))
            patch.setattr(thresholds, "STEP_TILES_A_THREAD", rng.choice([1, 2, 4]))
            patch.setattr(compiler, "print_module", at_random(rng))
            try:
                first, second = (functools.partial(inputs, *run, dtype) for run in runs)
                jitted = check(source, first)
                check_same(source, second, engine=lambda _: jitted)
            except Exception as error:
                raise AssertionError(f"{seed}, {dtype}, {runs}:\n{source}") from error
            tiled += is_tiled(jitted)
    assert tiled >= count // 3

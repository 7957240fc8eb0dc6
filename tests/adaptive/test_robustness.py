"""The runtime beside threads, recursion, exceptions, odd inputs and damaged records."""

import functools
import gc
import importlib
import logging
import sys
import threading
import time
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hotloop
from hotloop import adaptive
from hotloop.adaptive import DataCharacteristics, JitConfig, RuntimeOptimizer, budget, tier2
from hotloop.adaptive.alarms import Alarms
from hotloop.adaptive.lookalikes import Lookalike
from support import fresh, native, repeat, warmed

pytestmark = pytest.mark.usefixtures("live")
X = np.arange(12.0).reshape(3, 4)


def shifted(x):
    return x * 0.5 + x.sum(axis=0)


def count(n):
    total = 0
    for i in range(n):
        total += i & 1
    return total


LONG = 200_000_000  # trips, which Python alone would take many seconds over


@pytest.fixture
def over_budget(monkeypatch, live):
    """Every hot call is postponed."""
    assert live.compiler
    monkeypatch.setattr(budget, "_TRACING_CREDIT", -1e3)


@pytest.mark.parametrize("brief_calls", [1, 1000])
def test_a_long_call_switches_although_earlier_ones_were_brief(brief_calls, monkeypatch):
    f = hotloop.jit(fresh(count))
    with monkeypatch.context() as patch:
        assert adaptive.runtime().compiler
        patch.setattr(budget, "_TRACING_CREDIT", -1e3)
        repeat(brief_calls, f, 4)
    assert f(LONG) == LONG // 2
    assert (f.stats().calls, f.stats().native_calls) == (brief_calls + 1, 1)


def test_a_long_loop_in_a_helper_switches():
    inner = fresh(count)

    def between(n):
        return inner(n) + inner(n)

    def outer(n):
        return between(n) + 1

    f = hotloop.jit(fresh(outer))
    assert f(LONG) == LONG + 1
    assert f.stats().native_calls == 1


def test_a_long_loop_in_a_jitted_helper_switches():
    inner = hotloop.jit(fresh(count))
    assert hotloop.jit(fresh(lambda n: inner(n) + 1))(LONG) == LONG // 2 + 1
    assert inner.stats().native_calls == 1


def test_a_long_loop_inside_try_switches():
    def guarded(n, log):
        total = 0
        try:
            for i in range(n):
                total += i & 1
        finally:
            log.append(total)
        return total

    f, log = hotloop.jit(fresh(guarded)), []
    assert (f(LONG, log), log, f.stats().native_calls) == (LONG // 2, [LONG // 2], 1)


def test_wait_compiles_each_kind_of_call_that_is_hot(over_budget):
    f, kinds = hotloop.jit(fresh(shifted)), [X, X.astype(np.float32), X[0]]
    for x in kinds:
        repeat(15, f, x)
    f(X.astype(complex))
    hotloop.wait()
    for x in kinds:
        np.testing.assert_allclose(f(x), shifted(x))
    assert (f.stats().compilations, f.stats().native_calls) == (3, 3)


class Model:
    def __init__(self):
        self.weights = np.ones(4)


def test_a_postponed_call_keeps_no_argument_alive(over_budget):
    f = hotloop.jit(fresh(lambda model, pair: pair[0] * model.weights + pair[1]))
    model, x = Model(), X.copy()
    refs = [weakref.ref(item) for item in (model, model.weights, x)]
    repeat(12, f, model, (x, 1.0))
    del model, x
    assert [ref() for ref in refs] == [None] * 3
    hotloop.wait()
    assert f(Model(), (X, 2.0)).tolist() == (X + 2).tolist()
    assert f.stats().native_calls == 1


def test_a_lookalike_has_the_same_layouts_and_aliasing():
    x, cycle = np.ones((6, 8), np.float32), []
    cycle.append(cycle)
    args = [x, x, x[::-2, 1:].T, np.broadcast_to(np.ones(2), (3, 2)), np.ones((0, 2)), cycle]
    made = Lookalike(args).arguments()
    for old, new in zip(args[:5], made, strict=False):
        assert (new.shape, new.strides, new.dtype) == (old.shape, old.strides, old.dtype)
        assert new.flags.writeable == old.flags.writeable
    assert made[0] is made[1]
    assert [np.shares_memory(made[0], other) for other in (made[2], made[3], x)] == [1, 0, 0]


@pytest.mark.parametrize("mode", ["adaptive", "sync"])
def test_threads_share_one_compilation_and_lose_no_count(mode, request):
    request.addfinalizer(functools.partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-5)
    adaptive.configure(JitConfig(enable_adaptive_optimization=False, enable_deoptimization=False))
    plain = fresh(shifted)
    f, barrier = hotloop.jit(plain, mode=mode), threading.Barrier(6)

    def work(_):
        barrier.wait()
        for _ in range(2):
            for _ in range(100):
                assert f(X).tolist() == shifted(X).tolist()
                hotloop.jit(plain, mode=mode).stats()
            hotloop.wait()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    stats = f.stats()
    assert (stats.calls, stats.compilations, stats.variants) == (1200, 1, 1)
    assert stats.native_calls >= (1200 if mode == "sync" else 600)


@pytest.mark.parametrize("mode", ["adaptive", "sync"])
def test_recursion_goes_deep(mode):
    @hotloop.jit(mode=mode)
    def depth(n):
        return 0 if n == 0 else depth(n - 1) + 1

    most = 600 if sys.version_info >= (3, 13) else 220  # Before, C's frames are limited too.
    for _ in range(3):
        assert depth(most) == most
        hotloop.wait()


def test_generators_and_functions_that_always_raise():
    def halves(n):
        for i in range(n):
            yield i / 2

    def fails(x):
        x += 1
        raise KeyError(7)

    generate, fail, x = hotloop.jit(fresh(halves)), hotloop.jit(fresh(fails)), np.zeros(2)
    for _ in range(2):
        for _ in range(30):
            assert list(generate(3)) == [0, 0.5, 1]
            with pytest.raises(KeyError, match="7"):
                fail(x)
        hotloop.wait()
    assert (x.tolist(), generate.stats().calls, fail.stats().calls) == ([60, 60], 60, 60)


def test_arguments_that_resist_description_do_no_harm():
    importlib.import_module("hotloop.backends.webgpu.arrays")  # So that homes are looked for.

    class Odd:
        nnz = 3

        @property
        def __class__(self):
            raise RuntimeError

    f, odd = hotloop.jit(fresh(lambda a, b: 1)), Odd()
    assert repeat(5, f, odd, 10**5000) == 1


@pytest.fixture
def on_trial(monkeypatch, live):
    monkeypatch.setattr("hotloop.adaptive.optimizer._ASKED_BUDGET", 0.0)
    monkeypatch.setattr(tier2, "wins", lambda *_: True)
    adaptive.configure(JitConfig(enable_adaptive_optimization=False, enable_deoptimization=False))
    f = warmed(shifted, X)
    assert live.optimizer.optimize(live.cache) == 1
    return f


@pytest.mark.parametrize("first", [0, 1])
def test_a_trial_ends_when_inputs_alternate(on_trial, first):
    for k in range(first, 200):
        on_trial(X[: 2 + k % 2])
    assert "(tier 2) is kept" in on_trial.explain()


def test_a_trial_ends_when_its_inputs_never_return(on_trial):
    repeat(1100, on_trial, X[:2])
    assert "rare" in on_trial.explain()
    assert on_trial.stats().variants == 1


def test_a_path_is_cold_from_its_last_call_and_not_from_the_last_look(live):
    idle, busy = native(fresh(shifted)), native(fresh(shifted))
    repeat(500, idle, X), repeat(500, busy, X)
    looked = threading.Event()
    live.state.alarms.after(0.5, looked.set)
    looked.wait()
    start = time.monotonic()
    busy(X)
    cold = live.cache.cold_paths(idle_seconds=time.monotonic() - start + 0.2)
    assert [path.operation_id for path in cold] == [idle.operation_id]


def test_alarms_outlive_a_callback_that_raises(faults):
    alarms, rung = Alarms(), threading.Event()
    alarms.after(0, lambda: 1 / 0)
    alarms.after(0, rung.set)
    assert rung.wait(60)
    assert "ZeroDivisionError" in faults.pop()


@pytest.mark.parametrize(
    "record",
    [
        {"python_seconds": "slow", "from_start": [], "profiles": 3},
        {"python_seconds": None, "profiles": [1, {}, {"characteristics": {"arguments": [{}]}}]},
    ],
)
def test_malformed_records_are_passed_over(record, live, monkeypatch):
    monkeypatch.setattr("hotloop.adaptive.optimizer._ASKED_BUDGET", 0.0)
    tuning = {"budget": "much", "kept": 2, "schedules": {"first": 1, "0": 5}}
    monkeypatch.setattr(
        live.state.store, "get_record", lambda kind, _: record if kind == "profile" else tuning
    )
    assert live.compiler.register(uuid.uuid4().hex, only=np.sum)(X) == X.sum()
    f = warmed(shifted, X)
    assert live.optimizer.optimize(live.cache) == 1
    assert f.stats().compilations == 2


def test_a_request_that_fails_leaves_the_function_alone(caplog):
    f = hotloop.jit(fresh(shifted))
    limits = adaptive.RuntimeOptimizerConfig(compilation_timeout=1e-6)
    with caplog.at_level(logging.ERROR, "hotloop"):
        for data in (DataCharacteristics.of(X, X, X), DataCharacteristics.of(X)):
            RuntimeOptimizer(limits).get_optimized_variant(f.operation_id, data)
    repeat(10, f, X)
    hotloop.wait()
    f(X)
    assert f.stats().native_calls == 1


def test_an_operation_is_known_while_any_of_its_functions_lives():
    plain = fresh(shifted)
    f = hotloop.jit(plain)
    hotloop.jit(type(plain)(plain.__code__, globals()))
    gc.collect()
    assert RuntimeOptimizer().profiles(f.operation_id) == []


def test_arguments_go_by_the_documented_names():
    optimizer = RuntimeOptimizer(config=adaptive.RuntimeOptimizerConfig(max_variants=np.int64(3)))
    name = uuid.uuid4().hex
    operation = optimizer.register(operation_id=name, builtin=sum, array=np.sum)
    assert repeat(3, operation, [1.0] * 50) == 50
    data = DataCharacteristics.of([1.0] * 50)
    assert optimizer.predict_performance(operation_id=name, characteristics=data) > 0
    for cls in (adaptive.JitCache, adaptive.HotPathDetector, adaptive.AdaptiveOptimizer):
        with pytest.raises(TypeError, match="JitConfig"):
            cls(10)

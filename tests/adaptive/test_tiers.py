"""How a function moves between Python, generic code and specialised code."""

import gc
import io
import time
import weakref

import numpy as np
import pytest

import hotloop
from hotloop import adaptive
from hotloop.adaptive import AdaptiveOptimizer, JitConfig, RuntimeOptimizerConfig, tier2
from hotloop.adaptive.profiles import Sample, stable_inputs
from hotloop.dispatch import driver
from support import fresh, native, repeat, warmed

pytestmark = pytest.mark.usefixtures("live")
X = np.arange(12.0).reshape(3, 4)


def smooth(x, steps=3):
    for _ in range(steps):
        x = x * 0.5 + x.sum(axis=0)
    return x


def variants(f):
    return f._site.entry.variants


def manual(**settings):
    adaptive.configure(JitConfig(enable_adaptive_optimization=False, **settings))
    return adaptive.runtime()


@pytest.fixture
def challenger_wins(monkeypatch):
    """Takes the clock out of a trial."""
    monkeypatch.setattr(tier2, "wins", lambda *_: True)


@pytest.fixture(autouse=True)
def no_tuning(monkeypatch):
    monkeypatch.setattr("hotloop.adaptive.optimizer._ASKED_BUDGET", 0.0)


def specialised(live, *inputs):
    f = warmed(smooth, inputs[0])
    for _ in range(40):
        for x in inputs:
            f(x)
    assert live.optimizer.optimize(live.cache) > 0
    for _ in range(70):
        for x in inputs:
            np.testing.assert_allclose(f(x), smooth(x))
    return f


@pytest.mark.parametrize("threshold", [3, 25])
def test_a_function_compiles_at_the_threshold_and_not_before(threshold):
    manual(hot_path_threshold=threshold)
    f = hotloop.jit(fresh(smooth))
    repeat(threshold - 1, f, X)
    hotloop.wait()
    assert f.stats().compilations == 0
    f(X)
    hotloop.wait()
    np.testing.assert_allclose(f(X), smooth(X))
    assert (f.stats().compilations, f.stats().native_calls) == (1, 1)


def test_one_long_call_makes_a_function_hot():
    def slow(x, pause):
        time.sleep(pause)
        return x + 1

    f = hotloop.jit(fresh(slow))
    f(X, 0.06)
    hotloop.wait()
    assert f.stats().compilations == 1


def test_a_long_call_switches_to_native_code_in_mid_call():
    def spin(flag, counts):
        total = 0
        for i, weight in enumerate(counts):
            while flag[0] == 0:  # Python alone would take a minute.
                total += 1
                if total % 1_000_000_000 == 0:
                    break
            counts[i] = weight + 1
            flag[0] = 1
        return total

    f, counts = hotloop.jit(fresh(spin)), np.arange(3)
    assert f(np.zeros(1), counts) == 1_000_000_000
    assert counts.tolist() == [1, 2, 3]
    assert f.stats().native_calls == 1


def test_a_call_that_native_code_has_handed_back_can_switch_again():
    def spin(x, trips):
        x += 1

        class Marker:  # Native code stops here.
            pass

        total = 0
        while total < trips:  # Python alone would take a minute.
            total += 1
        return total

    f = hotloop.jit(spin)
    repeat(10, f, np.zeros(3), 1)
    hotloop.wait()
    assert f.stats().variants == 1
    assert f(np.zeros(3), 1_000_000_000) == 1_000_000_000
    assert f.stats().variants > 1


def test_a_plan_changes_nothing_and_optimize_applies_it(challenger_wins):
    live = manual()
    f = warmed(smooth, X)
    plan = live.optimizer.analyze_and_recommend(live.cache)
    (advice,) = plan.recompile
    assert (advice.operation_id, plan.deoptimize) == (f.operation_id, ())
    assert "hot" in advice.reason
    assert live.optimizer.analyze_and_recommend(live.cache) == plan
    assert f.stats().compilations == 1
    assert live.optimizer.optimize(live.cache) == 1
    assert f.stats().compilations == 2
    np.testing.assert_allclose(repeat(100, f, X), smooth(X))
    special, generic = variants(f)
    assert (special.tier, special.on_trial) == (2, False)
    before = special.calls, generic.calls
    np.testing.assert_allclose(f(X[:2]), smooth(X[:2]))
    np.testing.assert_allclose(f(X), smooth(X))
    assert (special.calls, generic.calls) == (before[0] + 1, before[1] + 1)
    assert live.optimizer.optimize(live.cache) == 0


def test_a_recompile_that_loses_counts_and_is_dropped(monkeypatch):
    monkeypatch.setattr(tier2, "wins", lambda *_: False)
    live = manual()
    f = specialised(live, X)
    assert [variant.tier for variant in variants(f)] == [1]
    assert "dropped" in f.explain()
    assert live.optimizer.optimize(live.cache) == 0


def test_a_win_has_to_clear_both_the_margin_and_the_noise():
    steady, noisy = [1.0, 1.01, 0.99, 1.0, 1.02], [0.5, 1.6, 0.6, 1.5, 0.9]
    assert tier2.wins([t * 0.8 for t in steady], steady, 0.1)
    assert not tier2.wins([t * 0.95 for t in steady], steady, 0.1)
    assert not tier2.wins(noisy, steady, 0.03)


@pytest.mark.parametrize("enabled", [True, False])
def test_tier_two_comes_unasked_only_if_enabled(enabled, monkeypatch, challenger_wins):
    monkeypatch.setattr("hotloop.adaptive.optimizer.FIRST_ROUND_SECONDS", 1e-4)
    adaptive.configure(JitConfig(enable_adaptive_optimization=enabled))
    f = warmed(smooth, X)
    repeat(2000, f, X)
    hotloop.wait()
    assert max(variant.tier for variant in variants(f)) == 1 + enabled


def test_sync_mode_never_changes_its_code(monkeypatch):
    monkeypatch.setattr("hotloop.adaptive.optimizer.FIRST_ROUND_SECONDS", 1e-4)
    f = native(fresh(smooth))
    repeat(2000, f, X)
    hotloop.wait()
    assert (f.stats().compilations, f.stats().native_calls) == (1, 2000)


@pytest.mark.parametrize("most", [0, 2, 5])
def test_max_specializations(most, challenger_wins):
    live = manual(max_specializations=most, deoptimization_threshold=0.9)
    f = warmed(smooth, X)
    variants(f)[0].profile.samples.extend(
        Sample(1e-6, (((rows, 4), X.dtype.num),)) for rows in (3, 5, 7, 3, 5) * 20
    )
    assert len(live.optimizer.analyze_and_recommend(live.cache).recompile) == min(most, 3)


def test_without_specialization_tier_two_takes_any_size(challenger_wins):
    f = specialised(manual(enable_specialization=False), X)
    before = variants(f)[0].calls
    np.testing.assert_allclose(f(X[:2]), smooth(X[:2]))
    assert (variants(f)[0].tier, variants(f)[0].calls) == (2, before + 1)


def test_each_tier_has_its_optimization_level(challenger_wins):
    f = specialised(manual(initial_optimization_level=0, hot_path_optimization_level=1), X)
    assert [(v.tier, v.settings.level) for v in variants(f)] == [(2, 1), (1, 0)]


def test_thousands_of_shapes_settle_on_generic_code(monkeypatch, live):
    monkeypatch.setattr("hotloop.adaptive.optimizer.FIRST_ROUND_SECONDS", 1.0)
    f = warmed(smooth, X)
    for rows in range(2, 3000):
        f(np.ones((rows, 2)))
    assert live.optimizer.optimize(live.cache) == 0
    assert (f.stats().variants, f.stats().compilations) == (1, 1)


def test_the_window_forgets_old_inputs():
    live = manual(profiling_window=6)
    f = warmed(smooth, X)
    repeat(3000, f, X[:2])
    assert len(variants(f)[0].profile.samples) == 6
    (advice,) = live.optimizer.analyze_and_recommend(live.cache).recompile
    assert advice.frozen[0][1][0] == (2, 4)


def test_scalars_that_vary_are_not_frozen():
    samples = [
        Sample(1.0, (((5,), 12), step, 0.5, 0.0 if step % 2 else -0.0)) for step in range(20)
    ]
    assert stable_inputs(samples, 5) == [(((0, ((5,), 12)), (2, 0.5)), 1.0)]


@pytest.mark.parametrize(
    ("settings", "dropped"),
    [
        ({"deoptimization_threshold": 0.1}, True),
        ({"deoptimization_threshold": 0.95}, False),
        ({"deoptimization_threshold": 0.1, "enable_deoptimization": False}, False),
    ],
)
def test_a_variant_whose_guards_keep_failing_is_dropped(settings, dropped, challenger_wins):
    live = manual(**settings)
    f = specialised(live, X)
    for _ in range(70):
        f(X), f(X[:2]), f(X[:2])
    plan = live.optimizer.analyze_and_recommend(live.cache)
    assert any("guards failed" in advice.reason for advice in plan.deoptimize) == dropped
    if dropped:
        live.optimizer.optimize(live.cache)
        assert not any(v.specialization and v.calls for v in variants(f))


@pytest.mark.parametrize("enabled", [True, False])
def test_code_that_is_slower_than_python_is_dropped_and_not_made_again_at_once(enabled):
    manual(enable_deoptimization=enabled)
    f = hotloop.jit(fresh(smooth))
    big = np.ones((300, 300))
    repeat(10, f, big)
    hotloop.wait()
    python = f._site.entry.profile.samples
    python.extend([python[-1]._replace(seconds=1e-7)] * 100)
    np.testing.assert_allclose(repeat(60, f, big), smooth(big))
    hotloop.wait()
    assert (f.stats().variants, f.stats().compilations) == (int(not enabled), 1)
    assert ("slower than tier 0" in f.explain()) == enabled


def test_the_cost_of_sampling_does_not_make_a_quick_function_look_slow():
    live = manual()
    f = warmed(smooth, X)
    python, own = f._site.entry.profile.samples, variants(f)[0].profile.samples
    python.extend([python[-1]._replace(seconds=2e-6)] * 100)
    own.extend([own[-1]._replace(seconds=8e-6)] * 100)
    assert live.optimizer.analyze_and_recommend(live.cache).deoptimize == ()


def test_the_cache_drops_the_least_recently_used_and_frees_its_code():
    live = manual(cache_size=2)
    first, second, third = (native(fresh(smooth)) for _ in range(3))
    repeat(50, first, X), repeat(50, second, X), first(X)
    library = weakref.ref(variants(second)[0].executable.record[-1])
    third(X)
    assert [f.stats().variants for f in (first, second, third)] == [1, 0, 1]
    gc.collect()
    assert library() is None
    assert (len(live.cache), live.cache.stats().evictions > 0) == (2, True)
    np.testing.assert_allclose(second(X), smooth(X))
    assert second.stats().native_calls == 51


def test_hot_and_cold_paths(live):
    busy, heavy, rare = (native(fresh(smooth)) for _ in range(3))
    repeat(30, busy, X), repeat(12, heavy, np.ones((1000, 1000))), rare(X)
    ranked = live.optimizer.hot_path_detector.rank(live.cache)
    assert [(path.operation_id, path.calls) for path in ranked] == [
        (heavy.operation_id, 12),
        (busy.operation_id, 30),
    ]
    assert live.cache.cold_paths() == []
    variants(rare)[0].last_used -= 100
    assert [path.operation_id for path in live.cache.cold_paths()] == [rare.operation_id]
    stats = live.cache.stats()
    assert (stats.entries, stats.hot_paths, stats.cold_paths) == (3, 2, 1)
    live.cache.clear()
    assert (live.cache.stats().entries, busy.stats().variants) == (0, 0)


def test_another_optimizer_judges_by_its_own_settings():
    live = manual()
    f = warmed(smooth, X)
    patient = AdaptiveOptimizer(JitConfig(hot_path_threshold=1000))
    assert patient.analyze_and_recommend(live.cache).recompile == ()
    (advice,) = AdaptiveOptimizer(JitConfig()).analyze_and_recommend(live.cache).recompile
    assert advice.operation_id == f.operation_id


def test_enable_jit_turns_all_compiling_off():
    adaptive.configure(RuntimeOptimizerConfig(enable_jit=False))
    f = native(fresh(smooth))
    np.testing.assert_allclose(repeat(20, f, X), smooth(X))
    assert (f.stats().calls, f.stats().compilations) == (20, 0)


def test_max_variants_leaves_further_types_to_python():
    adaptive.configure(RuntimeOptimizerConfig(max_variants=2))
    f = native(fresh(smooth))
    for dtype in ("f8", "f4", "c16", "c8"):
        np.testing.assert_allclose(f(X.astype(dtype)), smooth(X.astype(dtype)), rtol=1e-5)
    assert (f.stats().variants, f.stats().native_calls) == (2, 2)


@pytest.mark.parametrize(
    ("cls", "name", "value"),
    [
        (JitConfig, "cache_size", 0),
        (JitConfig, "hot_path_threshold", 2.5),
        (JitConfig, "deoptimization_threshold", float("nan")),
        (JitConfig, "hot_path_optimization_level", 4),
        (JitConfig, "enable_specialization", "no"),
        (RuntimeOptimizerConfig, "compilation_timeout", -1),
        (RuntimeOptimizerConfig, "min_improvement", 2),
        (adaptive.OptimizationStrategy, "preferred_layout", "Z"),
    ],
)
def test_an_invalid_setting_is_named(cls, name, value):
    with pytest.raises(ValueError, match=name):
        cls(**{name: value})


@pytest.mark.parametrize(("stops", "kept"), [(0, True), (40, False)])
def test_a_quick_region_stays_only_if_it_spares_python_much(stops, kept, monkeypatch):
    def f(a, log):
        for i in range(3):
            log.write("x")
            for k in range(len(a)):
                a[k] += i
                if a[k] < 0:
                    log.write("y")

    monkeypatch.setattr(driver, "_WORTHWHILE_SECONDS", 1.0)
    jitted, a = hotloop.jit(fresh(f)), np.ones(4000)
    a[:stops] = -1
    for _ in range(12):
        repeat(12, jitted, a * 1e6, io.StringIO())
        hotloop.wait()
    assert jitted.stats().compilations > 1
    assert any("too soon" in event for event in jitted._site.events) != kept


def test_a_slower_function_loses_the_code_that_follows_its_python_statements_too():
    def f(a, log):
        for i in range(3):
            log.write("x")
            for k in range(len(a)):
                a[k] += i

    jitted = hotloop.jit(fresh(f))
    for _ in range(12):  # The function has to turn hot, and then its loop.
        repeat(12, jitted, np.ones(4000), io.StringIO())
        hotloop.wait()
    site, live = jitted._site, adaptive.runtime()
    assert any(region.variants for region in site.later_regions())
    yardstick = site.entry.profile.samples
    yardstick.extend([yardstick[-1]._replace(seconds=1e-9)] * yardstick.maxlen)
    for _ in range(12):
        jitted(np.ones(4000), io.StringIO())
        time.sleep(0.002)  # A call after a pause is sampled.
    live.optimizer.optimize(live.cache)
    assert jitted.stats().variants == 0
    assert not any(gate.cell_contents for gate in site.gates.values())


class Untrained:
    def __init__(self):
        self.weights = None

    def fit(self, x):
        self.weights = x.sum(axis=0) * 0.5 + 1


@pytest.mark.parametrize("waits", [False, True])
def test_a_method_that_changes_each_new_object_is_traced_as_calls_find_it(waits):
    adaptive.configure(JitConfig(enable_adaptive_optimization=False))
    fit = hotloop.jit(fresh(Untrained.fit))
    for _ in range(3):
        for _ in range(adaptive.runtime().config.hot_path_threshold + 1):
            fit(model := Untrained(), X)
            if waits:
                hotloop.wait()
        hotloop.wait()
    before = fit.stats().native_calls
    fit(model := Untrained(), X)
    assert fit.stats().native_calls == before + 1 and fit.stats().variants <= 2, fit.explain()
    assert model.weights.tolist() == [7, 8.5, 10, 11.5]

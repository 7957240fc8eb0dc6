import itertools

import numpy as np
import pytest

import hotloop
from hotloop.backends.base import Settings
from hotloop.lowering.pipeline import lower
from hotloop.tuning.search import tune
from product_programs import PROGRAMS, arguments
from support import fresh, native

pytestmark = pytest.mark.usefixtures("wide_blas")


def work_of(jitted):
    graph = lower(jitted._site.entry.variants[0].trace.graph)
    return [node.op for node in graph.body.walk() if node.op in ("product", "gemm", "kernel")]


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_is_fused_and_its_values(name):
    function, shapes, work = PROGRAMS[name]
    ours, theirs, jitted = arguments(shapes), arguments(shapes), native(fresh(function))
    results = jitted(*ours), function(*theirs)
    got, wanted = ([] if r is None else r if isinstance(r, tuple) else [r] for r in results)
    for a, b in zip([*got, *ours], [*wanted, *theirs], strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)
    assert jitted.stats().native_calls == 1
    assert work_of(jitted) == work


def test_one_variant_serves_any_sizes():
    jitted = native(fresh(PROGRAMS["in_place"][0]))
    for m, k, n in [(70, 30, 50), (2, 2, 2), (301, 513, 263), (7, 256, 128), (49, 257, 17)]:
        x, w, b = arguments([(m, k), (k, n), (n,)], np.float64)
        np.testing.assert_allclose(jitted(x, w, b), np.maximum(x @ w + b, 0), atol=1e-12)
    assert (jitted.stats().variants, jitted.stats().native_calls) == (1, 5)


def test_the_projections_gradient_is_three_products():
    def loss(x, weight, mask, cotangent):
        return (hotloop.ops.relu_lowrank(x, weight, 0.1, mask) * cotangent).sum()

    gradient = hotloop.grad(loss, argnums=(0, 1))
    jitted = native(lambda *args: gradient(*args))
    jitted(*arguments([(2, 1, 30, 20), (1, 3, 20, 40), (40,), (2, 3, 30, 40)]))
    assert work_of(jitted) == ["product"] * 3


def test_blas_gets_no_factor_of_zero():
    def scaled(alpha, beta, a, b, c):
        c[:] = alpha * a @ b + beta * c

    jitted = native(scaled)
    for alpha, beta in [(2.0, 0.5), (0.0, 0.5), (2.0, 0.0)]:
        a, b, c = arguments([(300, 400), (400, 300), (300, 300)])
        a[3, 4] = c[5, 6] = np.nan
        wanted = alpha * a @ b + beta * c
        jitted(alpha, beta, a, b, c)
        np.testing.assert_allclose(c, wanted, atol=1e-4)
    graph = lower(jitted._site.entry.variants[0].trace.graph)
    assert [node.attrs["linear"] for node in graph.body.walk() if node.op == "product"] == [True]
    assert jitted.stats().native_calls == 3


def test_the_tuner_tries_other_tiles():
    function, shapes, _ = PROGRAMS["in_place"]
    jitted = native(fresh(function))
    jitted(*arguments(shapes))
    ticks = itertools.count()
    graph = jitted._site.entry.variants[0].trace.graph
    trials = tune(graph, Settings(), 0.45, clock=lambda: next(ticks) * 1e-3).trials
    assert trials and all(trial.correct for trial in trials)

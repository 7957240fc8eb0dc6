"""The projection, its routes and the general rule, on each kind of GPU that there is."""

import dataclasses
import functools
import os
import threading

import numpy as np
import pytest

import hotloop
from hotloop import ops
from hotloop.adaptive import tiles
from hotloop.adaptive.live import runtime
from lowrank_reference import SHIFT, SIZES, assert_close, expected, operands
from product_programs import PROGRAMS, arguments
from support import fresh


class Gpu:
    def __init__(self, kind):
        self.backend = runtime().state.backend(kind)
        self.jit = functools.partial(hotloop.jit, device=kind, mode="sync")
        self.name = "wgpu" if kind == "webgpu" else kind

    def put(self, *arrays):
        return [self.backend.device.asarray(array) for array in arrays]

    def get(self, *arrays):
        assert all(type(array) is self.backend.device.array_type for array in arrays)
        return [self.backend.device.to_numpy(array) for array in arrays]

    def assert_routes(self, fallbacks=0, **routes):
        named = {f"{self.name}_{route}": count for route, count in routes.items()}
        attempts = sum(routes.values()) + fallbacks
        wanted = ops.LowrankForwardRouteProfileSnapshot(attempts, **named)
        assert ops.lowrank_forward_route_profile_snapshot() == wanted
        assert sum(ops.lowrank_fallback_reasons().values()) == fallbacks


@pytest.fixture(params=["webgpu", "cuda"])
def gpu(request):
    try:
        made = Gpu(request.param)
    except RuntimeError as error:
        if os.environ.get(f"HOTLOOP_REQUIRE_{request.param.upper()}"):
            raise
        pytest.skip(str(error))
    ops.lowrank_forward_route_profile_reset()
    return made


def project(x, weight, mask):
    return ops.relu_lowrank(x, weight, SHIFT, mask)


def plain(x, weight, mask):
    return np.maximum(x @ weight - SHIFT, 0) * mask


def test_direct_runtime(gpu):
    x, weight, mask, cotangent = operands(SIZES[0])
    y = ops.relu_lowrank(*gpu.put(x, weight), SHIFT, *gpu.put(mask.reshape(1, 1, 1, -1)))
    assert_close(gpu.get(y), expected(x, weight, SHIFT, mask, cotangent)[:1])
    gpu.assert_routes(direct_runtime=1)


@pytest.mark.parametrize("size", [SIZES[1], (40, 1, 400, 3, 2, 5)])
def test_direct_autodiff(gpu, size):
    x, weight, mask, cotangent = operands(size)
    y, pullback = ops.relu_lowrank_vjp(*gpu.put(x, weight), SHIFT, *gpu.put(mask))
    results = gpu.get(y, *pullback(*gpu.put(cotangent)))
    assert_close(results, expected(x, weight, SHIFT, mask, cotangent))
    gpu.assert_routes(direct_autodiff=1)


@pytest.mark.parametrize("function", [project, plain])
def test_fusion_runtime(gpu, function):
    x, weight, mask, cotangent = operands(SIZES[0])
    x[0, 0, 3, 2], x[1, 0, 36, 18] = np.nan, np.inf
    jitted = gpu.jit(fresh(function))
    with np.errstate(invalid="ignore"):
        wanted = expected(x, weight, SHIFT, mask, cotangent)[:1]
    assert_close([jitted(x, weight, mask)], wanted)
    assert_close(gpu.get(jitted(*gpu.put(x, weight, mask))), wanted)
    gpu.assert_routes(fusion_runtime=2)


@pytest.mark.parametrize(
    ("function", "size"), [(project, (40, 1, 40, 19, 3, 45)), (plain, SIZES[0])]
)
def test_fusion_autodiff(gpu, function, size):
    def loss(x, weight, mask, cotangent):
        return (function(x, weight, mask) * cotangent).sum()

    x, weight, mask, cotangent = operands(size)
    gradients = hotloop.grad(gpu.jit(loss), argnums=(0, 1))(x, weight, mask, cotangent)
    assert_close(gradients, expected(x, weight, SHIFT, mask, cotangent)[1:])
    gpu.assert_routes(fusion_autodiff=1)


def test_vjp_on_device_arrays_is_one_attempt(gpu):
    x, weight, mask, cotangent = operands(SIZES[0])
    (scale,) = gpu.put(mask)
    y, pullback = hotloop.vjp(lambda x, w: project(x, w, scale), *gpu.put(x, weight))
    results = gpu.get(y, *pullback(*gpu.put(cotangent)))
    assert_close(results, expected(x, weight, SHIFT, mask, cotangent))
    gpu.assert_routes(fusion_autodiff=1)


def test_each_trip_of_a_loop_is_an_attempt(gpu):
    def layers(x, weight, count):
        for _ in range(count):
            x = ops.relu_lowrank(x, weight)
        return x

    x, weight, _, _ = operands((2, 2, 9, 8, 2, 8))
    np.testing.assert_allclose(gpu.jit(layers)(x, weight, 5), layers(x, weight, 5), 1e-5, 1e-5)
    gpu.assert_routes(fusion_runtime=5)


def test_fallbacks(gpu):
    x, weight, mask, cotangent = operands(SIZES[0], np.complex64)
    rectify = gpu.jit(lambda x, weight: np.maximum(x @ weight, 0))
    np.testing.assert_allclose(rectify(x, weight), np.maximum(x @ weight, 0))
    x, weight, _, _ = operands((0, 1, 3, 4, 2, 5))
    assert ops.relu_lowrank(*gpu.put(x, weight)).shape == (0, 2, 3, 5)
    gpu.assert_routes(fallbacks=2)
    reasons = {"no fused kernel for complex64": 1, "the output is empty": 1}
    assert ops.lowrank_fallback_reasons() == reasons


@pytest.mark.parametrize(
    ("size", "fused"), [((5, 1, 1, 19, 3, 45), 1), ((1, 1, 1, 5, 1, 9), 0), ((2, 2, 9, 5, 2, 1), 0)]
)
def test_the_plain_spelling_of_one_row_or_column_is_an_attempt(gpu, size, fused):
    x, weight, mask, cotangent = operands(size)
    y = hotloop.jit(fresh(plain))(*gpu.put(x, weight, mask))
    assert_close(gpu.get(y), expected(x, weight, SHIFT, mask, cotangent)[:1])
    gpu.assert_routes(fallbacks=1 - fused, fusion_runtime=fused)


def test_one_row_under_grad(gpu):
    x, weight, mask, cotangent = operands((5, 1, 1, 19, 3, 45))
    loss = gpu.jit(lambda x, weight: (plain(x, weight, mask) * cotangent).sum())
    gradients = hotloop.grad(loss, argnums=(0, 1))(x, weight)
    assert_close(gradients, expected(x, weight, SHIFT, mask, cotangent)[1:])
    gpu.assert_routes(fusion_autodiff=1)


@pytest.mark.parametrize("threshold", [np.float64(SHIFT), np.array(SHIFT, np.float32)])
def test_any_one_number_is_a_threshold(gpu, threshold):
    x, weight, mask, cotangent = operands(SIZES[0])
    y = gpu.jit(lambda x, w, by: np.maximum(x @ w - by, 0) * mask)(x, weight, threshold)
    assert y.dtype == threshold.dtype
    assert_close([y], expected(x, weight, SHIFT, mask, cotangent)[:1])
    gpu.assert_routes(fusion_runtime=1)


@pytest.mark.parametrize("latent", [3, 300])
def test_a_list_as_mask(gpu, latent):
    x, weight, mask, cotangent = operands((2, 1, 9, 5, 2, latent))
    given, wanted = (
        [*gpu.put(x, weight), mask.tolist()],
        expected(x, weight, SHIFT, mask, cotangent),
    )
    for function in project, gpu.jit(fresh(project)):
        assert_close(gpu.get(function(*given)), wanted[:1])
    gpu.assert_routes(direct_runtime=1, fusion_runtime=1)
    by_x = hotloop.grad(lambda x, d: (project(x, *given[1:]) * d).sum())(given[0], cotangent)
    assert_close(gpu.get(by_x), wanted[1:2])
    with pytest.raises(ValueError, match="real numbers"):
        project(*given[:2], ["1"] * latent)


def test_a_pullback_may_cross_between_eager_and_compiled_code(gpu):
    def record(x, weight, mask):
        return ops.relu_lowrank_vjp(x, weight, SHIFT, mask)

    arrays = operands(SIZES[1])
    *given, cotangent = gpu.put(*arrays)
    compiled, eager = gpu.jit(record)(*given)[1], record(*given)[1]
    for array in given:
        array[...] = 0
    for gradients in compiled(cotangent), gpu.jit(lambda d: eager(d))(cotangent):
        assert_close(gpu.get(*gradients), expected(*arrays[:2], SHIFT, *arrays[2:])[1:])


def test_a_webgpu_call_in_python_is_a_fallback(gpu):
    x, weight, mask, cotangent = operands(SIZES[0])
    with np.errstate(all="raise"):
        y = ops.relu_lowrank(*gpu.put(x, weight), SHIFT, *gpu.put(mask))
    assert_close(gpu.get(y), expected(x, weight, SHIFT, mask, cotangent)[:1])
    gpu.assert_routes(**{"fallbacks" if gpu.name == "wgpu" else "direct_runtime": 1})


def test_an_empty_sum(gpu):
    x, weight, _, _ = operands((2, 1, 3, 0, 2, 5))
    (y,) = gpu.get(ops.relu_lowrank(*gpu.put(x, weight), -0.5))
    np.testing.assert_array_equal(y, np.full((2, 2, 3, 5), 0.5))


def test_operands_on_two_devices(gpu):
    x, weight, _, _ = operands(SIZES[0])
    with pytest.raises(ValueError, match=r"x \(.* on (cuda:0|webgpu)\) and weight \(.* on cpu\)"):
        ops.relu_lowrank(*gpu.put(x), weight)
    with pytest.raises(ValueError, match="must be on one device"):
        hotloop.jit(fresh(project))(*gpu.put(x), weight, None)
    gpu.assert_routes()


def test_counts_are_exact_under_threads(gpu):
    x, weight, mask = gpu.put(*operands(SIZES[0])[:3])
    snapshots = []

    def work():
        for _ in range(25):
            ops.relu_lowrank(x, weight, SHIFT, mask)
            snapshots.append(ops.lowrank_forward_route_profile_snapshot())

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(each.attempts == each.successes() for each in snapshots)
    gpu.assert_routes(direct_runtime=100)


def test_a_hot_product_is_tuned_and_trials_do_not_count(gpu, monkeypatch):
    monkeypatch.setattr(tiles, "HOT_SECONDS", 0)
    store = runtime().state.store
    before = len(store.records("tiles"))
    x, weight, mask, cotangent = operands((2, 1, 300, 70, 3, 150))
    given = *gpu.put(x, weight), SHIFT, *gpu.put(mask)
    for _ in range(5):
        y = ops.relu_lowrank(*given)
        hotloop.wait()
        assert_close(gpu.get(y), expected(x, weight, SHIFT, mask, cotangent)[:1])
    assert len(store.records("tiles")) == before + 1
    gpu.assert_routes(direct_runtime=5)


@pytest.mark.parametrize(
    "name",
    [
        "gelu_of_a_stack",
        "scaled_into_an_argument",
        "transposed",
        "two_results",
        "multiplied_and_summed",
    ],
)
def test_the_general_rule(gpu, name, monkeypatch):
    products = gpu.backend.products
    if gpu.name == "cuda":
        monkeypatch.setattr(products, "rules", dataclasses.replace(products.rules, least_work=1))
    launches, run = [], products.run
    monkeypatch.setattr(products, "run", lambda *args: (launches.append(args), run(*args)))
    function, shapes, _ = PROGRAMS[name]
    ours, theirs = arguments(shapes), arguments(shapes)
    results = gpu.jit(fresh(function))(*ours), function(*theirs)
    got, wanted = ([] if r is None else r if isinstance(r, tuple) else [r] for r in results)
    for a, b in zip([*got, *ours], [*wanted, *theirs], strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)
    assert len(launches) == 1
    gpu.assert_routes()

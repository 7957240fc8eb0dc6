"""The projection on the CPU."""

import dataclasses
import tracemalloc

import numpy as np
import pytest

import hotloop
from hotloop import ops
from hotloop.backends.cpu.pool import thread_count
from lowrank_reference import SHIFT, SIZES, assert_close, expected, operands
from support import fresh, interpreted, native


def project(x, weight, threshold, mask):
    return ops.relu_lowrank(x, weight, threshold=threshold, mask=mask)


def loss(x, weight, threshold, mask, cotangent):
    return (ops.relu_lowrank(x, weight, threshold, mask) * cotangent).sum()


def plain(x, weight, threshold, mask):
    return np.maximum(x @ weight - threshold, 0) * mask


@pytest.mark.parametrize(
    ("size", "dtype"), [(SIZES[0], np.float32), (SIZES[1], np.float64), (SIZES[3], np.float32)]
)
def test_eager_values_and_gradients(size, dtype):
    x, weight, mask, cotangent = operands(size, dtype)
    y, pullback = ops.relu_lowrank_vjp(x, weight, SHIFT, mask)
    results = y, *pullback(cotangent)
    assert_close(results, expected(x, weight, SHIFT, mask, cotangent))
    assert all(result.dtype == dtype for result in results)
    np.testing.assert_array_equal(ops.relu_lowrank(x, weight, SHIFT, mask), y)


def test_a_weight_of_three_axes_strided_operands_and_other_masks():
    x, weight, mask, cotangent = operands(SIZES[0])
    x, weight = x[:, :, ::-1], np.asfortranarray(weight[0])
    y, pullback = ops.relu_lowrank_vjp(x, weight)
    assert_close([y, *pullback(cotangent)], expected(x, weight, 0, None, cotangent))
    chosen = (mask > 0).reshape(1, 1, 1, -1)
    assert_close([ops.relu_lowrank(x, weight, np.float64(0), chosen)], [y * chosen])


def test_the_pullback_is_not_changed_by_later_writes():
    x, weight, mask, cotangent = operands(SIZES[0])
    wanted = expected(x, weight, SHIFT, mask, cotangent)
    y, pullback = ops.relu_lowrank_vjp(x, weight, SHIFT, mask)
    for array in (x, weight, mask, y):
        array[...] = 0
    assert_close(pullback(cotangent), wanted[1:])


@pytest.mark.parametrize("size", [(0, 1, 3, 4, 2, 5), (2, 1, 3, 0, 2, 5), (2, 1, 3, 4, 2, 0)])
def test_empty_axes(size):
    x, weight, mask, cotangent = operands(size)
    y, pullback = ops.relu_lowrank_vjp(x, weight, -0.5, mask)
    assert_close([y, *pullback(cotangent)], expected(x, weight, -0.5, mask, cotangent))


def test_grad_and_vjp():
    x, weight, mask, cotangent = operands(SIZES[1])
    wanted = expected(x, weight, SHIFT, mask, cotangent)
    gradient = hotloop.grad(loss, argnums=(0, 1))
    assert_close(gradient(x, weight, SHIFT, mask, cotangent), wanted[1:])
    y, pullback = hotloop.vjp(lambda x, w: ops.relu_lowrank(x, w, SHIFT, mask), x, weight)
    assert_close([y, *pullback(cotangent)], wanted)


def test_a_tie_has_no_gradient():
    x, weight, mask, cotangent = operands(SIZES[0])
    by_x = hotloop.grad(loss, argnums=(0, 1))(x * 0, weight, 0.0, mask, cotangent)[0]
    assert not by_x.any()
    assert not ops.relu_lowrank_vjp(x * 0, weight, 0.0, mask)[1](cotangent)[0].any()


@pytest.mark.parametrize("engine", [native, interpreted])
def test_both_functions_compile_in_a_jitted_one(engine):
    def step(x, weight, mask, cotangent):
        y, pullback = ops.relu_lowrank_vjp(x, weight, SHIFT, mask)
        by_x, by_weight = pullback(cotangent)
        return y + ops.relu_lowrank(x, weight, 1e9), by_x, by_weight

    x, weight, mask, cotangent = operands(SIZES[0])
    jitted = engine(step)
    assert_close(jitted(x, weight, mask, cotangent), expected(x, weight, SHIFT, mask, cotangent))
    assert jitted.stats().native_calls == 1


@pytest.mark.parametrize(("position", "name"), [(2, "threshold"), (3, "mask")])
def test_threshold_and_mask_have_no_gradient(position, name):
    x, weight, mask, cotangent = operands(SIZES[0])
    with pytest.raises(TypeError, match=f"no derivative by its {name}"):
        hotloop.grad(loss, argnums=position)(x, weight, SHIFT, mask, cotangent)
    with pytest.raises(TypeError, match="no derivative by its"):
        hotloop.vjp(ops.relu_lowrank, x, weight, SHIFT, mask)


def test_nan_and_infinity_go_where_numpy_puts_them():
    x, weight, mask, _ = operands(SIZES[0])
    x[0, 0, 3, 2], x[1, 0, 36, 18], weight[0, 1, 4, 44] = np.nan, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        wanted = plain(x, weight, SHIFT, mask)
    np.testing.assert_array_equal(ops.relu_lowrank(x, weight, SHIFT, mask), wanted)


def test_there_is_no_intermediate():
    call = ops.relu_lowrank
    x, weight, mask, _ = operands((2, 1, 128, 64, 2, 512))
    call(x, weight, SHIFT, mask)
    tracemalloc.start()
    y = call(x, weight, SHIFT, mask)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y.nbytes <= peak < 1.1 * y.nbytes + 16384 * thread_count()  # Each has a panel.


def _zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


X, WEIGHT = _zeros(2, 1, 3, 4), _zeros(1, 2, 4, 5)
BAD = [
    ((_zeros(2, 1, 3, 6), WEIGHT, 0.0, None), r"x \(.*\[2, 1, 3, 6\].*weight \(.*\[1, 2, 4, 5\]"),
    ((_zeros(2, 3, 3, 4), WEIGHT, 0.0, None), "x .* and weight .* 3 streams for 2 heads"),
    ((X[0], WEIGHT, 0.0, None), "x .* and weight .* shape of x"),
    ((X, _zeros(2, 2, 4, 5), 0.0, None), "x .* and weight .* shape of weight"),
    ((X, WEIGHT.astype(float), 0.0, None), "x .*float32.* and weight .*float64"),
    ((X.astype(int), WEIGHT.astype(int), 0.0, None), "x .*int64.* and weight .*float32 or float64"),
    ((X.astype(np.float16), WEIGHT.astype(np.float16), 0.0, None), "float16.* on cpu"),
    ((X, WEIGHT, 0.0, _zeros(4)), "weight .* and mask .* 5 elements"),
    ((X, WEIGHT, 0.0, _zeros(5, dtype=float)), "x .*float32.* and mask .*float64"),
    ((X, WEIGHT, _zeros(5), None), "threshold must be one real number"),
    ((X, WEIGHT, 1j, None), "threshold must be one real number"),
    ((X, None, 0.0, None), "weight must be .* not NoneType"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD)
def test_bad_operands_are_named(arguments, message):
    for call in (ops.relu_lowrank, ops.relu_lowrank_vjp, interpreted(fresh(project))):
        with pytest.raises((TypeError, ValueError), match=message):
            call(*arguments)


def test_a_bad_cotangent_is_named():
    y, pullback = ops.relu_lowrank_vjp(X, WEIGHT)
    for cotangent in (y[0], y.astype(float)):
        with pytest.raises(ValueError, match=r"cotangent .* and the output"):
            pullback(cotangent)


def test_the_snapshot():
    kind = ops.LowrankForwardRouteProfileSnapshot
    routes = [
        f"{device}_{form}_{phase}"
        for device in ("wgpu", "cuda")
        for phase in ("autodiff", "runtime")
        for form in ("fusion", "direct")
    ]
    assert list(dataclasses.asdict(kind()).items()) == [(n, 0) for n in ("attempts", *routes)]
    assert (kind(40, *range(1, 9)).successes(), kind(40, *range(1, 9)).fallbacks()) == (36, 4)
    assert kind(1, 2).fallbacks() == 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        kind().attempts = 1


def test_a_cpu_call_is_no_attempt():
    ops.lowrank_forward_route_profile_reset()
    ops.relu_lowrank(X, WEIGHT)
    assert ops.lowrank_forward_route_profile_snapshot() == ops.LowrankForwardRouteProfileSnapshot()
    assert ops.lowrank_fallback_reasons() == {}


def test_a_long_list_as_mask_is_read_on_each_call():
    x, weight, mask, cotangent = operands((2, 1, 9, 5, 2, 300))
    listed = mask.tolist()
    by_x = hotloop.grad(lambda x: (ops.relu_lowrank(x, weight, SHIFT, listed) * cotangent).sum())
    for _ in range(2):
        assert_close([by_x(x)], expected(x, weight, SHIFT, listed, cotangent)[1:2])
        listed.reverse()

"""Jitted functions on Dask arrays, against the plain function on NumPy's."""

import dask
import dask.array as da
import numpy as np
import pytest

import hotloop
from support import fresh, native

X, Y = np.random.default_rng(0).random((2, 23, 14))
SCALE = 2.0


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def laplace(u, y):
    return (
        u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1] * y[1:-1, 1:-1]
    )


def diffuse(u, y, steps=2):
    for _ in range(steps):
        v = u.copy()
        v[1:-1, 1:-1] += 0.1 * laplace(u, y)
        v[0], v[-1] = v[1], 0
        u = v
    return u


def statistics(x, y):
    d = x - y
    return np.sqrt((d * d).mean()), x.max(axis=0), (d > 0.9).any(axis=1), (x > y).sum(), x * 2


def roughness(x, y):
    return np.abs(x[1:] - y[:-1]).mean(axis=0) * 3 + 1


def softmax(x, y):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return (e / e.sum(axis=1, keepdims=True)).T


def product(x, y):
    return x.T @ y


def padded(x, y):
    out = np.zeros((x.shape[0] + 3, x.shape[1]))
    out[1:-2] = x
    return out[::, ::-1], y.shape[1] * 0 + np.float64(7)


def windowed(x, y, k=3):
    wide, total = np.pad(x, ((1, k - 2), (0, 0)), constant_values=5), np.zeros(x.shape)
    for j in range(k):
        total += wide[j : len(x) + j]
    return total, np.pad(x, 2, "reflect")[1:-3], np.pad(y, (3, 1), "edge")


def check(fn, *arrays, fused=True, chunks=(6, 5), **kwargs):
    f = native(fresh(fn))
    lazy = f(*(da.from_array(x, chunks) for x in arrays), **kwargs)
    assert f.stats().native_calls == 0
    want = fn(*arrays, **kwargs)
    lazy, want = (x if type(x) is tuple else (x,) for x in (lazy, want))
    for ours, got, expected in zip(lazy, dask.compute(*lazy), want, strict=True):
        assert isinstance(ours, da.Array)
        np.testing.assert_allclose(got, expected, 1e-12, strict=True)
        if fused:
            da.utils.assert_eq(ours, expected, scheduler="synchronous")
    assert ("one fused task a block" in f.explain()) == fused, f.explain()
    assert (f.stats().variants > 0) == fused
    return f


@pytest.mark.parametrize(
    "fn", [laplace, diffuse, statistics, roughness, softmax, product, padded, windowed]
)
def test_results(fn):
    check(fn, X, Y)


def test_the_halo_follows_the_arguments():
    assert "halo [(0, 2), (0, 2)]" in check(laplace, X, Y, chunks=(11, 1)).explain()
    assert "halo [(4, 4)]" in check(diffuse, X, Y, chunks=(2, -1), steps=4).explain()


def test_one_task_for_each_block():
    def chain(x, row, k):
        return np.sin(x) * row + np.cos(x) ** k

    lazy = (f := hotloop.jit(fresh(chain)))(da.ones((40, 14), chunks=(10, 14)), X[0], k=2)
    assert "one fused task a block" in f.explain().splitlines()[0]
    names = [dask.utils.key_split(key) for key in lazy.__dask_graph__()]
    assert sum(name.startswith("hotloop-chain") for name in names) == 4
    assert not any("sin" in name for name in names)
    np.testing.assert_allclose(lazy.compute(), chain(np.ones((40, 14)), X[0], 2))


@pytest.mark.parametrize("chunks", [(5, -1), (5, 5)])
def test_a_halo_costs_two_tasks_a_block_and_the_rest_fuses(chunks):
    def count(array):
        (optimized,) = dask.optimize(array.sum())
        return len(dict(optimized.__dask_graph__()))

    u = da.ones((30, 20), chunks=chunks)
    lazy = hotloop.jit(fresh(diffuse))(u, u)
    # The input's own task no longer fuses with the sum, and one task holds the function.
    assert count(lazy) <= count(u) + 3 * u.npartitions + 1


def test_operands_with_other_chunks():
    f = native(fresh(laplace))
    got = f(da.from_array(X, (5, 14)), da.from_array(Y, (9, 4))), f(X, da.from_array(Y, 7))
    for lazy in got:
        assert np.array_equal(lazy.compute(), laplace(X, Y))


def test_an_array_too_large_for_any_machine_stays_lazy():
    huge = da.ones((10**7, 10**6), chunks=(10**6, 10**5))
    f = native(fresh(laplace))
    assert f(huge, huge).shape == (10**7 - 2, 10**6 - 2) and "fused" in f.explain()


def scaled(x):
    return x * SCALE


def test_globals_are_read_by_the_call(monkeypatch):
    f, results = hotloop.jit(scaled), []
    for scale in 3.0, 4.0:
        monkeypatch.setitem(globals(), "SCALE", scale)
        results.append(f(da.from_array(X, 12)))
    for lazy, scale in zip(results, (3, 4)):
        assert np.array_equal(lazy.compute(), X * scale)


class Settings:
    scale = 2.0


def test_data_on_a_class_is_read_by_the_call(monkeypatch):
    lazy = native(lambda x: x * Settings.scale * np.pi)(da.from_array(X, 12))
    monkeypatch.setattr(Settings, "scale", 3.0)
    assert np.array_equal(lazy.compute(), X * 2 * np.pi)


def test_gradients():
    gradient = hotloop.grad(lambda x: (np.sin(x) * x).sum())
    lazy = gradient(da.from_array(X, (12, 14)))
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(lazy.compute(), np.cos(X) * X + np.sin(X))
    with pytest.raises(
        hotloop.CompileError, match=r"on Dask arrays it cannot be split: .*reduction"
    ):
        hotloop.grad(lambda x: x.var())(da.from_array(X, (12, 14)))


def test_a_gradient_under_strict_error_settings():
    gradient = hotloop.grad(lambda x: np.log(x).sum())
    good, bad = (gradient(da.from_array(x, (12, 14))) for x in (X, -X))
    with np.errstate(all="raise"):
        np.testing.assert_allclose(good.compute(), 1 / X)
        with pytest.raises(FloatingPointError):
            bad.compute()


def test_blocks_that_arrive_unaligned_run_in_native_code():
    def shifted(block):
        return np.frombuffer(b" " + block.tobytes(), offset=1).reshape(block.shape)

    x = da.from_array(X, (12, 14)).map_blocks(shifted, meta=X[:0, :0])
    doubled = hotloop.jit(fresh(lambda x: x * 2))
    assert np.array_equal(doubled(x).compute(), X * 2)
    assert sum(variant.calls for variant in doubled._site.entry.variants) == 2
    np.testing.assert_allclose(hotloop.grad(lambda x: (x**2).sum())(x).compute(), X * 2)


def in_place(x):
    x[1:] += 1
    return x


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x: x - x.mean(), "depends on a reduction"),
        (lambda x: x.cumsum(axis=0), "accumulates"),
        (lambda x: x[::-1] + x, "reverses"),
        (lambda x: x[::2] * 2, "strides"),
        (lambda x: np.roll(x, 1, 0), "one end of the axis depends on the other"),
        (lambda x: x / len(x), "the length"),
        (lambda x: x * np.arange(len(x))[:, None], "positions"),
        (lambda x: x + x[0], "an end"),
        (lambda x: x @ x.T, "pairs each position"),
        (lambda x: x.max() - x.min(), "goes on from a reduction"),
        (lambda x: x.argmax(axis=0), "joined"),
        (lambda x: x.var(), "reduction"),
        (lambda x: x * 2 if len(x) > 20 else x, "branch"),
        (lambda x: np.fft.fft(x, axis=1), "Python"),
    ],
)
def test_what_cannot_be_split_runs_as_the_plain_function(fn, reason):
    assert reason in check(fn, X, fused=False, chunks=(6, -1)).explain()


def test_a_write_to_an_argument_is_left_to_dask():
    x, f = da.zeros(9, chunks=4), native(in_place)
    assert f(x) is x and x.sum().compute() == 8 and "writes to an input" in f.explain()


def test_errors_are_dasks_own():
    with pytest.raises(ValueError, match="broadcast"):
        native(fresh(statistics))(da.ones((4, 4), chunks=2), da.ones((5, 5), chunks=2))

"""CuPy arguments stay on the device, and so do the results."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import support
from hotloop.backends.cuda.device import CudaDevice
from hotloop.backends.gpu_common.device import PREFETCH


def test_nothing_is_copied(on_gpu, cupy, monkeypatch):
    def f(a, b):
        a[1:] += b[:-1]
        return np.exp(a) / a.sum(), a, a[::-2]

    monkeypatch.setattr(CudaDevice, "upload", None)
    monkeypatch.setattr(CudaDevice, "download", None)
    a, b, jitted = cupy.arange(9.0), cupy.ones(18)[::2], on_gpu(f)
    expected = f(a.get(), b.get())
    new, same, view = jitted(a, b)
    assert type(new) is cupy.ndarray and same is a and view.data.mem is a.data.mem
    np.testing.assert_allclose(new.get(), expected[0], rtol=1e-15)
    assert view.get().tolist() == expected[2].tolist()
    assert jitted.stats().native_calls == 1


def test_overlapping_and_mixed_arguments(on_gpu, cupy):
    def f(a, b, c):
        a += b
        c[:] = a
        return c * 2

    whole, plain, c, jitted = cupy.arange(5000.0), np.arange(5000.0), np.zeros(4999), on_gpu(f)
    result = jitted(whole[1:], whole[:-1], c)
    assert result.get().tolist() == f(plain[1:], plain[:-1], np.zeros(4999)).tolist()
    assert whole.get().tolist() == plain.tolist() and c.tolist() == plain[1:].tolist()
    assert jitted.stats().native_calls == 1


def test_opaque_calls(on_gpu, cupy):
    def f(a):
        a[1:].sort()
        x = np.linalg.solve(a * 2, a)
        x += a
        x.sort()
        return x, x + 1, np.linalg.qr(a)[1]

    host, jitted = np.random.default_rng(0).random((4, 4)), on_gpu(f)
    for _ in range(2):
        a, plain = cupy.array(host), host.copy()
        for got, want in zip((*jitted(a), a), (*f(plain), plain)):
            np.testing.assert_allclose(got.get(), want)
    assert jitted.stats().native_calls == 2


def test_work_goes_to_the_current_stream(on_gpu, cupy):
    jitted = on_gpu(lambda a: (a * 2).sum())
    with cupy.cuda.Stream(non_blocking=True):
        for k in range(5):
            assert jitted(cupy.full(1 << 25, k, "i8")) == k << 26
    assert jitted.stats().native_calls == 5


def test_the_call_after_running_out_of_memory_works(on_gpu, cupy):
    jitted = on_gpu(lambda a, n: np.ones((n, 1000)) * a)
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(1 << 20)
    with cupy.cuda.using_allocator(pool.malloc):
        with pytest.raises(MemoryError, match="80,000,000 bytes"):
            jitted(cupy.ones(1000), 10_000)
        assert jitted(cupy.ones(1000), 2).sum() == 2000


@pytest.mark.parametrize("with_nest", [False, True])
def test_ctrl_c_stops_a_loop_on_the_device(on_gpu, cupy, with_nest):
    def f(a, end):
        while a[0] != end:
            a[0] += 1
            if with_nest:
                a[1:] += 1
        return a[0]

    jitted = on_gpu(support.fresh(f))
    assert jitted(cupy.zeros(9), 3.0) == 3
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        jitted(cupy.zeros(9), -1.0)
    assert jitted(cupy.zeros(9), 10_000.0) == 10_000
    assert jitted.stats().variants == 1


def test_ctrl_c_stops_a_loop_inside_a_kernel(on_gpu, cupy):
    def f(a, end):
        for k in range(len(a)):
            x = a[k]
            while x != end:
                x += 1
            a[k] = x

    jitted, a = on_gpu(f), cupy.zeros(5000)
    jitted(a, 3.0)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        jitted(cupy.zeros(5000), -1.0)
    jitted(a, 200_000.0)
    assert a.min() == 200_000 and jitted.stats().variants == 1


def test_inverse_real_transforms_take_any_spectrum(on_gpu, cupy, monkeypatch):
    def f(z):
        return np.fft.irfft(z), np.fft.irfft(z, 7, axis=0), np.fft.irfft2(z), np.fft.irfftn(z)

    z, jitted = np.random.default_rng(0).random((4, 2 * 8193), "f4").view("c8"), on_gpu(f)
    for _ in range(5):
        jitted(cupy.array(z))
    with monkeypatch.context() as patch:
        patch.setattr(CudaDevice, "download", None)
        for got, want in zip(jitted(cupy.array(z)), f(z), strict=True):
            np.testing.assert_allclose(got.get(), want, atol=2e-6)


def test_large_library_calls_stay_on_the_device(on_gpu, cupy, monkeypatch):
    def f(a):
        return np.sort(a * 2, axis=0), np.fft.ifft(np.fft.rfft(a)) + 1, np.linalg.solve(a, a.T)

    a, jitted = np.random.default_rng(0).random((200, 200)), on_gpu(f)
    for _ in range(4):
        jitted(cupy.array(a))
    with monkeypatch.context() as patch:
        patch.setattr(CudaDevice, "download", None)
        for got, want in zip(jitted(cupy.array(a)), f(a), strict=True):
            np.testing.assert_allclose(got.get(), want, atol=1e-9)
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        jitted(cupy.zeros((200, 200)))


def test_an_index_out_of_bounds_raises_although_cupy_would_wrap_it(on_gpu, cupy):
    def one_by_one(a, where):
        for k in range(len(where)):
            a[where[k]] += 1

    def scatter(a, where):
        a[1:][where] = 5

    for f in one_by_one, scatter, lambda a, i: (a * 2)[i], lambda a, i: np.take(a, i):
        a, plain, where = cupy.zeros(4), np.zeros(4), np.array([1, 2, 9, 0])
        for function, args in (f, (plain, where)), (on_gpu(f), (a, cupy.array(where))):
            with pytest.raises(IndexError, match="index 9 is out of bounds"):
                function(*args)
        assert a.tolist() == plain.tolist()


def test_python_goes_on_inside_a_loop_over_a_device_array(on_gpu, cupy):
    def f(rows, seen):
        for row in rows:
            row *= 2
            seen[len(seen)] = row

    rows, seen = cupy.ones((3, 2)), {}
    on_gpu(f)(rows, seen)
    assert [row.tolist() for row in seen.values()] == [[2, 2]] * 3


def test_running_out_of_memory_leaves_numpy_inputs_alone(on_gpu, cupy):
    def f(a, n):
        a += 1
        return np.ones((n, 1000)) * a[0]

    a, jitted, pool = np.zeros((1000, 1000)), on_gpu(f), cupy.cuda.MemoryPool()
    pool.set_limit(12 << 20)
    with cupy.cuda.using_allocator(pool.malloc):
        with pytest.raises(MemoryError, match=r"80,000,000 bytes .* free") as kept:
            jitted(a, 10_000)
        assert not a.any()
        assert jitted(a, 2).sum() == 2000 and kept.traceback


@pytest.mark.parametrize("prefetch", [True, False])
def test_large_numpy_arrays_go_through_pinned_memory(on_gpu, prefetch):
    def f(a, b):
        a += 1
        return a * b

    a, b, jitted = np.arange(9_000_001.0), np.arange(9_000_001, dtype="i4"), on_gpu(f)
    device, token = jitted._site.backend.device, PREFETCH.set(prefetch)
    before, expected = device.staged_bytes, (a + 1) * b
    try:
        np.testing.assert_array_equal(jitted(a, b), expected)
    finally:
        PREFETCH.reset(token)
    np.testing.assert_array_equal(a, b + 1)
    assert device.staged_bytes - before == (3 * a.nbytes + b.nbytes) * prefetch


def test_threads_on_their_own_streams(on_gpu, cupy):
    def f(a):
        for _ in range(20):
            a[1:] += a[:-1].min() + 1
        return a.sum()

    def work(k):
        with cupy.cuda.Stream(non_blocking=True):
            return [jitted(cupy.zeros(300_000 + k, "i8")) for _ in range(10)]

    jitted = on_gpu(f)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [[20 * (299_999 + k)] * 10 for k in range(4)]

"""NumPy and SciPy functions that native code calls as they are."""

import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.special

from python.alike import alike, outcome
from support import native


@alike(strict=True)
def test_calls_that_strict_expects(jit):
    @jit
    def f(m, rng):
        m = m + np.eye(len(m))
        x = np.linalg.pinv(m) @ np.eye(len(m))[rng.integers(2)]
        q, r = np.linalg.qr(m)
        m.sort(axis=0)
        print(np.argsort(x))
        return np.fft.fft(x) * 2, np.sort(x), q + r, m

    yield f(np.arange(9.0).reshape(3, 3), np.random.default_rng(0))


@alike
def test_call_raises_after_earlier_writes(jit):
    @jit
    def f(m):
        for _ in range(3):
            m[0, 0] -= 1
            m[1, 1] += scipy.linalg.inv(m)[0, 0]

    for corner in (9.0, 2.0):
        m = np.diag([corner, 1.0])
        yield outcome(f, m), m


@alike
def test_call_warns_once_at_the_users_line(jit):
    @jit
    def f(a, n):
        middle = np.nanmedian(a * 2)
        return middle, n * n

    with warnings.catch_warnings(record=True, action="always") as seen:
        for n in (2, 2**62):
            yield f(np.full(3, np.nan), n)
    yield [(str(item.message), item.filename, item.lineno) for item in seen]


@alike
def test_call_writes_to_its_arguments(jit):
    @jit
    def f(a, b, outs):
        before = a * 2, outs[0] + 1
        np.put(a, [0], 7.0)
        np.add.at(a, [1, 1], 1)
        np.convolve(a, b)
        scipy.special.erf(a, b)
        scipy.special.expit(a, out=outs)
        a.partition(1)
        np.nancumsum(b, 0, None, a)
        return before, a + b, outs[0] + 1

    for _ in range(2):
        yield f(np.arange(3.0), np.ones(3), (np.zeros(3),))


@alike
def test_result_is_a_view_of_an_argument(jit):
    @jit
    def f(a):
        old = a + 0
        left, right = np.array_split(a, 2)
        left += 1
        same = np.real_if_close(a)
        same[-1] = 50
        return old, a * 1, right * 1, np.trim_zeros(a) * 1

    for _ in range(2):
        a = np.arange(4.0)
        yield f(a), a


@alike
def test_result_changes_its_type_between_calls(jit):
    @jit
    def f(m):
        total = 0
        for k in range(3):
            m[0, 1] -= k
            total = total + np.linalg.eigvals(m) * 2
        return total, np.unique(m) + 1

    for corner in (9.0, 2.0, 9.0, -1.0):
        yield f(np.array([[0.0, corner], [1.0, 0.0]]))


@alike
def test_call_that_runs_the_users_function(jit):
    class Model:
        calls = 0

        def row(self, x):
            self.calls += 1
            return x.sum()

    @jit
    def f(model, m):
        m += 1
        model.calls += 1
        return np.apply_along_axis(model.row, 1, m + 1) + model.calls

    yield f(Model(), np.ones((3, 2)))


@alike
def test_results_that_are_not_numbers(jit):
    @jit
    def f(a):
        a = a + 1
        return (
            np.array2string(a),
            a.tolist(),
            np.result_type(a),
            a.tobytes(),
            np.ma.masked_less(a, 2),
        )

    for size in (3, 3, 4, 30):
        yield f(np.arange(size))


def test_tracing_touches_no_file_and_draws_nothing(tmp_path):
    @native
    def f(a, path):
        a += 1
        if a[0] > 5:
            np.save(path, a)
        if a[0] > 6:
            a.tofile(path)
        if a[0] > 7:
            np.random.seed(5)
        if a[0] > 8:
            a += np.random.rand()

    np.random.seed(0)
    f(np.zeros(2), str(tmp_path / "saved"))
    assert f.stats().native_calls == 1
    assert not list(tmp_path.iterdir())
    assert np.random.rand() == np.random.RandomState(0).rand()


@pytest.mark.parametrize(
    "make",
    [
        lambda shape: np.random.rand(400, 400, 100),
        lambda shape: np.random.normal(size=shape),
        lambda shape: np.indices(shape),
        lambda shape: np.kaiser(2e7, 1),
    ],
)
def test_tracing_makes_nothing_large(make):
    @native
    def f(a, shape):
        a += 1
        return make(shape) if a[0] > 5 else None

    tracemalloc.start()
    try:
        assert f(np.zeros(2), (4000, 4000)) is None
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert f.stats().native_calls == 1


@alike
def test_raw_lapack_and_blas_routines(jit):
    @jit
    def f(below, diagonal, rows, total):
        for row in rows:
            *_, solution, info = scipy.linalg.lapack.dgtsv(below, diagonal + row, below, -row)
            before = total * 2
            same = scipy.linalg.blas.daxpy(solution, total)
            same += before + info
        return total + 1

    for first in (4.0, np.nan):
        total = np.zeros(5)
        yield f(np.ones(4), np.full(5, first), np.arange(15.0).reshape(3, 5), total), total
    yield outcome(f, np.ones(2), np.ones(5), np.ones((2, 5)), total)


@alike
def test_a_routine_that_works_in_place_returns_its_argument(jit):
    @jit
    def f(x, y, m):
        view, turned, factored = y[1:], m.copy(order="F"), m.copy(order="F")
        added = scipy.linalg.blas.daxpy(x, view)
        product = scipy.linalg.blas.dgemm(1.0, m, m, 1.0, turned, overwrite_c=1)
        factors, _ = scipy.linalg.lu_factor(factored, overwrite_a=True)
        return added is view, product is turned, factors is factored, y + 1

    for _ in range(3):
        yield f(np.ones(3), np.zeros(4), np.eye(2) + 1)


def test_a_raw_routine_leaves_its_function_whole():
    def f(a):
        return scipy.linalg.blas.dnrm2(a + 1) * 2

    jitted = native(f)
    assert [jitted(np.full(4, 2.0)) for _ in range(40)] == [12.0] * 40
    assert "scipy.linalg.blas.dnrm2 is called as it is" in str(jitted.explain())

"""Programs give NumPy's results on WebGPU."""

import os

import numpy as np
import pytest

import hotloop
import programs
import support
import tables

BATCH = 4


@tables.table("""
    m * p + 0.1, h * h + np.float32(0.1), q // 3, u * u, np.sqrt(abs(m)) / 3, mask ^ (m > 0)
    m.sum(), t.max(1), g.sum(0), q.argmax(1), mask.any(), z.sum(), np.cumsum(u, 1)
    g[1:] = g[:-1] + f[1:]; u[::2, 1::3] += 7; mask[1] = True; z *= 2
    v[rows] = v[columns] * 2; v[v > 0], m[rows] @ sq
""")
def test_operations_on_each_dtype_and_layout(engine, source):
    tables.check(source, engine=engine)


def passes_without_a_back_end(case):
    """What the IR interpreter also gets wrong is for `tests/test_programs.py` to report."""
    try:
        programs.check(case, support.interpreted, strict_warnings=False)
    except programs.Mismatch:
        return False
    return True


@pytest.mark.parametrize("start", range(0, int(os.environ.get("FUZZ_PROGRAMS", 8)), BATCH))
def test_generated_programs_match_numpy(engine, start):
    native_calls = 0
    for number in range(start, start + BATCH):
        case = programs.generate(f"webgpu/{os.environ.get('FUZZ_SEED', 0)}/{number}")
        try:
            native_calls += programs.check(case, engine).stats().native_calls
        except programs.Mismatch as mismatch:
            if passes_without_a_back_end(case):
                pytest.fail(f"{mismatch}\n\n{case.script()}", pytrace=False)
    assert native_calls, "every program ran in Python"


SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.1, -7.5, 3.0, 1e22, -1e-9])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("source", "ulps"),
    [
        ("a - a, a / a, a + -a, a * 0, a + 0, a * b + 0.1, (a + 1e7) - 1e7, ~(a < b), a != a", 0),
        ("a % b, a // b, np.rint(a), np.ceil(a), np.nextafter(a, b), np.ldexp(a, 3), a / 3", 0),
        ("np.exp(a), np.log(a), np.sin(a), np.tanh(a), a**b, np.arctan2(a, b)", 4),
    ],
)
def test_the_driver_keeps_to_numpys_arithmetic(engine, dtype, source, ulps):
    def make():
        return {"a": SPECIAL.astype(dtype)[:, None], "b": SPECIAL.astype(dtype)[:-1]}

    tables.check(source, make, ulps=ulps, signed_zeros=True, engine=engine)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_ties_are_rounded_to_even(engine, dtype):
    ties = np.append(np.arange(-6, 7), 2.0 ** np.finfo(dtype).nmant - np.array([1, 2])) + 0.5
    a = ties.astype(dtype)
    a = np.concatenate([a, np.nextafter(a, 0), np.nextafter(a, a * 2)])
    tables.check("np.rint(a)", lambda: {"a": a}, signed_zeros=True, engine=engine)


@pytest.mark.parametrize("dtype", ["i1", "u4", "i8"])
def test_integers_wrap_and_widen(engine, dtype):
    info = np.iinfo(dtype)
    x = np.array([info.min, info.min + 1, 0, 1, 3, 12, info.max], dtype)
    source = """(a * b, -a, a // b, a % b, a << b, a >> b, abs(a), a ** (b & 7), np.gcd(a, b),
        a.astype('i8'), a.astype('u8'), a.astype('f4'), np.bitwise_count(a), b[-1])"""
    tables.check(source, lambda: {"a": x[:, None], "b": x}, engine=engine)


def test_long_sums_are_as_accurate_as_pairwise_ones(engine):
    x = np.full(600_000, 0.1, "f4")
    total, rows = engine(lambda a: (a.sum(), a.reshape(2, -1).sum(1)))(x)
    np.testing.assert_allclose([total, 2 * rows[0]], float(x[0]) * x.size, rtol=2e-7)


def test_a_primitive_with_no_wgsl_form_is_explained(engine):
    def f(z):
        return np.arctan(z + 1) * 2

    jitted, z = engine(f), np.arange(5) * 1j
    np.testing.assert_allclose(jitted(z), f(z))
    assert "arctan of complex128 has no WGSL form" in jitted.explain()


@pytest.mark.parametrize("device_name", ["cpu", "webgpu"])
def test_a_read_only_argument_comes_through_a_loop_as_itself(device, device_name):
    def f(a, b, count):
        for _ in range(count):
            a = np.broadcast_to(b, a.shape)
        return a

    jitted = hotloop.jit(f, device=device_name, mode="sync")
    a, b = np.broadcast_to(np.arange(3.0), (2, 3)), np.ones((2, 3))
    assert jitted(a, b, 0) is a
    view = jitted(a, b, 2)
    assert np.shares_memory(view, b) and not view.flags.writeable
    assert jitted.stats().native_calls == 2

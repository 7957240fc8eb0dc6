"""The quick forms of library functions agree with NumPy, for usual operands and for the rest."""

import itertools

import numpy as np
import pytest

import support
from tables import check


def operands(dtype, count=20_000):
    """Ordinary pairs, near multiples, any bit patterns, and every pair of edge cases."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0, 0.1, 1, 3, 2.0**info.nmant, info.max, info.tiny, info.smallest_subnormal, np.inf]
    edges = [*edges, *(-np.array(edges)), np.nan]
    units = rng.normal(size=count).astype(dtype)
    multiples = units * np.rint(2 ** rng.uniform(0, info.nmant + 2, count)).astype(dtype)
    parts = [
        rng.normal(size=(2, count)) * [[30], [1]],
        rng.integers(-50, 50, (2, count)) * float(info.smallest_subnormal),
        *([np.nextafter(multiples, dtype(way)), units] for way in (-np.inf, np.inf)),
        [multiples, units],
        np.frombuffer(rng.bytes(2 * count * info.bits // 8), dtype).reshape(2, -1),
        np.transpose(list(itertools.product(edges, repeat=2))),
    ]
    return np.concatenate(parts, axis=1, dtype=dtype)


def divisions(a, b):
    return np.fmod(a, b), a % b, a // b


def divisions_in_turn(a, b):
    out, last = np.empty((3, len(a)), a.dtype), 0
    for i in range(len(a)):
        out[0, last], out[1, last], out[2, last] = np.fmod(a[i], b[i]), a[i] % b[i], a[i] // b[i]
        last = last % len(a) + 1
    return out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("function", "fastmath"), [(divisions, False), (divisions, True), (divisions_in_turn, False)]
)
def test_remainders_are_exact(function, fastmath, dtype):
    with np.errstate(all="ignore"):
        a, b = operands(dtype)
        expected = np.array(divisions(a, b))
    jitted = support.native(function, strict=True, fastmath=fastmath)
    actual = np.array(jitted(a, b))
    assert jitted.stats().native_calls == 1
    assert np.array_equal(actual, expected, equal_nan=True)
    assert np.array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logaddexp_is_within_four_units(dtype):
    with np.errstate(all="ignore"):
        a, b = operands(dtype)
    p = np.linspace(0.001, 0.999, len(a), dtype=dtype)
    source = "np.logaddexp(a, b), np.logaddexp(0, a), np.logaddexp(x, y)"  # The last cancels.
    check(source, lambda: {"a": a, "b": b, "x": np.log(p), "y": np.log1p(-p)}, ulps=4)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "i8", "u8"])
def test_integer_powers_wrap_and_bits_are_counted(dtype):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    a = np.append(
        rng.integers(info.min, info.max, 997, dtype), np.array([info.min, info.max, 0], dtype)
    )
    b = (
        rng.integers(0, info.max, 1000, dtype, endpoint=True)
        >> np.arange(1000).astype(dtype) % info.bits
    )
    b[-2:] = info.max, 0
    check(
        "a**b, 2**b, a[0] ** b[0], np.bitwise_count(a), np.bitwise_count(a[-3])",
        lambda: {"a": a, "b": b},
    )

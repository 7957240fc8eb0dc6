import numpy as np
import pytest

import support
from hotloop.backends.cpu import compiler
from hotloop.backends.cpu.target import Target, host_target


def select(mask, b, i, f, z):
    return b[mask], i[mask], (f * 2)[::-1][mask[::-1]], z[mask], np.sin(f)[mask], mask.nonzero()[-1]


@pytest.mark.parametrize("plain", [False, True] if host_target().is_x86 else [False])
@pytest.mark.parametrize("rows", [(), (3,)])
def test_a_selection_is_right_at_every_length_and_density(plain, rows, monkeypatch):
    if plain:
        support.native(lambda a: a + 1)(np.ones(2))  # The runtime is the host's own.
        target = Target(host_target().triple, "x86-64", "+sse2")
        monkeypatch.setattr(compiler, "host_target", lambda: target)
    jitted, rng = support.native(support.fresh(select)), np.random.default_rng(0)
    for length in (*range(2, 40), 1000):
        for density in (0, 0.02, 0.5, 0.97, 1):
            f = rng.random((*rows, length)) * 100
            arrays = f > 50, f.astype(np.int16), f.astype(np.float32), f + 1j / f
            mask = rng.random(f.shape) < density
            for got, expected in zip(jitted(mask, *arrays), select(mask, *arrays), strict=True):
                assert got.dtype == expected.dtype
                np.testing.assert_allclose(got, expected, rtol=5e-7)
    assert jitted.stats().native_calls == jitted.stats().calls


def test_a_selection_is_made_by_vectors():
    jitted = support.native(lambda a, mask: a[mask])
    jitted(np.ones(50), np.ones(50, bool))
    assert "llvm.ctpop" in jitted.explain(code=True)

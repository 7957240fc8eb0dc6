import pytest
from numpy._core._multiarray_umath import __cpu_features__

from hotloop.lowering.products import library
from support import run_script

PRODUCTS = """
    import numpy as np
    import hotloop

    def plain(a, b): return a @ b
    def turned(a, b): return np.dot(b.T, a.T)
    def scaled(a, b): return 2 * a @ b
    def symmetric(a, b): return a.T @ a
    def thin(a, b): return np.matmul(a, b)
    def one_task(a, b): return a.dot(b)

    for function, (m, k, n) in [
        (plain, (70, 300, 50)), (turned, (70, 300, 50)), (scaled, (400, 300, 400)),
        (symmetric, (300, 70, 2)), (thin, (3000, 300, 5)), (one_task, (30, 9000, 30)),
    ]:
        jitted = hotloop.jit(mode="sync", strict=True)(function)
        for dtype in (np.float32, np.float64):
            a, b = (np.random.default_rng(0).random(s).astype(dtype) for s in [(m, k), (k, n)])
            a[3, 4] = np.nan
            np.testing.assert_allclose(jitted(a, b), function(a, b), rtol=1e-5)
        assert jitted.stats().native_calls == 2
        print("BLAS" if "goes to BLAS" in str(jitted.explain()) else "kernel")
"""


@pytest.mark.skipif(not (library.kernels() and __cpu_features__.get("AVX2")), reason="needs AVX2")
def test_generated_code_takes_the_products_that_suit_it(tmp_path):
    done = run_script(tmp_path, PRODUCTS, OPENBLAS_CORETYPE="Sandybridge")
    assert done.stdout.split() == ["kernel"] * 3 + ["BLAS"] * 3


@pytest.mark.parametrize(
    ("kernels", "features", "is_narrow"),
    [
        ("Haswell", ["AVX2"], False),
        ("Haswell", ["AVX2", "AVX512_SKX"], True),
        ("SkylakeX", ["AVX2", "AVX512_SKX"], False),
        ("Nehalem", ["AVX2"], True),
        ("Nehalem", [], False),
        ("neoversev1", [], False),
        (None, ["AVX2", "AVX512_SKX"], False),
    ],
)
def test_which_kernels_are_narrow(monkeypatch, kernels, features, is_narrow):
    monkeypatch.setattr(library, "kernels", lambda: kernels)
    monkeypatch.setattr(library._multiarray_umath, "__cpu_features__", dict.fromkeys(features, 1))
    assert library.is_narrow() is is_narrow

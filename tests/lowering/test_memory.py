"""A call takes no more memory for arrays than NumPy's does, kept scratch included."""

import numpy as np
import pytest

from hotloop.lowering.buffers import Storage
from hotloop.lowering.pipeline import lower
from support import native, run_script

PROGRAM = """
import tracemalloc
import numpy as np
import hotloop
from hotloop.backends.cpu.backend import CpuBackend

def scaled_product(a, x):
    return np.cov(a)

def chained_products(a, x):
    return a @ a @ a @ a

def histograms(a, x):
    edges = np.linspace(0.1, 0.9, 12)
    return np.histogram(x, 50)[0][:11] + np.histogram(x, edges, weights=x)[0]

def shrinking(a, x):
    p, q = x + 1, x + 2
    for k in range(len(a) // 100):
        kept = p > 1 + k / 1000
        p = p[kept]
        q = q[kept]
    return p.sum() + q.sum()

def peak(function):
    result = function(a, x)
    found = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, found

def load(*arguments, load=CpuBackend.load):
    executable = load(*arguments)
    tracemalloc.start()
    return executable

CpuBackend.load, rng = load, np.random.default_rng(0)
a, x = rng.random((600, 600)), rng.random(600_001)
got, ours = peak(hotloop.jit(NAME, mode="sync", strict=True))
tracemalloc.start()
expected, numpy = peak(NAME)
np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-12)
print(ours - numpy)
"""


@pytest.mark.parametrize("name", ["scaled_product", "chained_products", "histograms", "shrinking"])
def test_a_call_needs_no_more_than_numpy_and_a_megabyte(tmp_path, name):
    done = run_script(tmp_path, PROGRAM.replace("NAME", name), HOTLOOP_NUM_THREADS="1")
    assert int(done.stdout) < 1 << 20


def test_a_failed_check_takes_its_arrays_out_of_scratch_memory():
    def f(a, picks):
        sums = np.cumsum(a)
        tail = sums[5:]
        tail[picks[0]] = -1
        return sums.sum()

    a, jitted = np.arange(100_000.0), native(f)
    assert jitted(a, np.array([2])) == f(a, np.array([2]))
    graph = lower(jitted._site.entry.variants[0].trace.graph)
    storages = [node.attrs["storage"] for node in graph.body.walk() if node.op == "empty"]
    assert storages == [Storage.SCRATCH]
    with pytest.raises(IndexError) as caught:
        jitted(a, np.array([len(a)]))
    assert jitted(a * 0, np.array([2])) == -1  # which overwrites the scratch memory
    held = caught.traceback[-1].locals
    assert held["sums"].flags.owndata and held["tail"].base is held["sums"]
    np.testing.assert_array_equal(held["sums"], np.cumsum(a))
    assert jitted.stats().native_calls == 3

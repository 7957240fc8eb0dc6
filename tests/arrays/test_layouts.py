"""One function meets many layouts, sizes and overlaps in turn, and each gets a right answer."""

import gc
import os
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import support
from tables import check, check_same, load, whole

LAYOUTS = [
    lambda a: a[:6, :9].copy(),
    lambda a: np.asfortranarray(a[:6, :9]),
    lambda a: a[:6, :9],
    lambda a: a[:12:2, 17::-2],
    lambda a: a[:1, :9],
    lambda a: a[:0, :9],
    lambda a: np.broadcast_to(a[0, :9], (6, 9)),
    lambda a: np.lib.stride_tricks.sliding_window_view(a[0, :14], 9),
    lambda a: a[:6, :9].astype(">f8"),
]


@pytest.mark.parametrize("source", ["a * 2, a.sum(axis=0), a.reshape(-1)", "a[:, 1:] += a[:, :-1]"])
def test_layouts_in_turn(source):
    check_same(source, *(lambda view=view: {"a": view(whole((20, 20)))} for view in LAYOUTS))


@pytest.mark.parametrize(
    "source",
    ["a += b * 2", "y = b + 1; a[:] = 0; y", "for i in range(len(a)):\n    a[i] = b[i] + 1"],
)
def test_arguments_that_come_to_overlap(source):
    def pair(first, second):
        memory = whole(200)
        return {"a": memory[first], "b": memory[second]}

    s = np.s_
    places = [(s[:70], s[100:170]), (s[1:71], s[:70]), (s[:70], s[1:71]), (s[:70], s[69::-1])]
    check_same(source, *(lambda place=place: pair(*place) for place in places))


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
def test_no_length_writes_outside_its_array(dtype):
    def make(length):
        return lambda: {"a": whole(length + 2, dtype)[1:-1], "b": whole(length, dtype, 1)}

    source = "a[:] = b[::-1] + b; a += b; a.sum()"
    check_same(source, *map(make, [300, *range(2, 70), 127, 128, 129, 257]))


def test_sizes_that_threads_share():
    source = """(
        a * b + 1, a.sum(), a.sum(axis=0), a.max(axis=1), a.argmin(), a.cumsum(axis=1), a.T + b.T,
        a @ b[0], a[a > 0].sum(), a[1:, 1:] - a[:-1, :-1], np.add(a, b, out=b),
    )"""
    check(source, lambda: {"a": whole((701, 1003)), "b": whole((701, 1003), seed=1)})


THREADED = """
import hashlib, hotloop, numpy as np

@hotloop.jit(mode="sync", strict=True)
def f(a):
    for _ in range(20):
        a[1:-1] = (a[2:] + a[:-2]) * 0.5
    return a.sum(), np.exp(a).sum(axis=0), a.var(axis=1), a[:, 0] @ a, np.sin(a)

results = f(np.random.default_rng(0).normal(size=(701, 1003)).astype(np.float32))
print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
"""


def test_results_do_not_depend_on_the_thread_count():
    def digest(threads):
        environment = os.environ | {"HOTLOOP_NUM_THREADS": str(threads)}
        return subprocess.check_output([sys.executable, "-c", THREADED], env=environment)

    assert digest(1) == digest(3)


@pytest.mark.parametrize(
    "source",
    [
        "a, a[1:], a + 1, (a * 2).T, a.sum()",
        "y = a\nfor i in range(3):\n    y = y + 1 if y[0] > 0 else y[::-1]\ny",
        "y = np.sort(a + 1); y[int(a[0]) + 10**6]",
    ],
)
def test_calls_leak_nothing(source):
    jitted, a = support.native(load(source, ["a"])[0]), whole(10_000)

    def call(times):
        for _ in range(times):
            try:
                jitted(a)
            except IndexError:
                pass
        gc.collect()
        return sys.getrefcount(a), sys.getrefcount(a.dtype)

    references = call(40)
    tracemalloc.start()
    try:
        assert call(40) == references
        assert tracemalloc.get_traced_memory()[0] < a.nbytes
    finally:
        tracemalloc.stop()
    assert jitted.stats().native_calls


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize(
    "source",
    [
        "s = 0.0\nwhile s < n:\n    s += a[0]\ns",
        "for i in range(n):\n    a[i % 9] += 1",
        "for i in range(n):\n    a[i * (len(a) - 99)] += 1",
        "for i in range(n):\n    a = a * 0.5 + a.mean()\na",
    ],
)
def test_a_signal_handler_can_stop_a_long_loop(source):
    jitted = support.native(load(source, ["a", "n"])[0], strict=True)
    jitted(np.ones(99), 2)
    with pytest.raises(KeyboardInterrupt):
        before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.5)
        try:
            jitted(np.ones(99), 1 << 46)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, before)


def test_fastmath_keeps_nans_and_stays_close():
    def make():
        return {"a": np.linspace(1, 2, 99), "b": np.array([np.nan, np.inf, 1] * 33)}

    def fast(function):
        return support.native(function, strict=True, fastmath=True)

    check("a * a + a / 3, np.isnan(b * a), b.max(), a.sum(), np.exp(a)", make, ulps=8, engine=fast)


def test_a_reshape_that_copied_is_a_view_for_sizes_that_allow_one():
    def f(a, rows):
        a.reshape(rows, -1)[0, 0] = 5

    jitted = support.native(f)
    for shape, rows in [((7, 12), 2), ((2, 19), 2), ((3, 6), 2), ((4, 5), 4)]:
        ours, theirs = np.zeros((2, *shape))
        jitted(ours[:, 1:-1], rows)
        f(theirs[:, 1:-1], rows)
        np.testing.assert_array_equal(ours, theirs)
    assert jitted.stats().native_calls == 4

"""A schedule changes how a nest runs, and not what it gives."""

import dataclasses

import numpy as np
import pytest

import support
from hotloop.backends.cpu import compiler
from hotloop.backends.cpu.folds import is_search
from hotloop.lowering import thresholds
from hotloop.lowering.pipeline import lower
from tables import check, load, whole

ROWS = "a @ a[0], (a * 2).sum(axis=1) + a[:, 0], (a - a[:, :1]).max(axis=1)"


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_rows_that_share_a_loop(dtype):
    check(ROWS, lambda: {"a": whole((2 * thresholds.JAM + 3, 1031), dtype)})


def test_sharing_a_loop_changes_no_bit(monkeypatch):
    a, default, jams = (
        np.random.default_rng(0).normal(size=(17, 1031)),
        compiler.default_schedule,
        [],
    )

    def one_row_at_a_time(node, vector_bytes):
        jams.append((schedule := default(node, vector_bytes)).jam)
        return dataclasses.replace(schedule, jam=1)

    shared = support.native(load(ROWS, ["a"])[0], strict=True)(a)
    monkeypatch.setattr(compiler, "default_schedule", one_row_at_a_time)
    # One more result, so that the code is not found in the cache.
    alone = support.native(load(f"{ROWS}, a[0, 0]", ["a"])[0], strict=True)(a)
    assert max(jams) > 1
    assert all(map(np.array_equal, shared, alone))


@pytest.mark.parametrize(
    "hits", [[], [0], [511, 512], [70_001, 9], [299_999], range(0, 300_000, 7)]
)
def test_a_search_that_stops_early_finds_the_first(hits):
    a = np.zeros(300_000)
    a[list(hits)] = 1
    source = (
        "m = a.reshape(-1, 5000); a.any(), (a < 1).all(), a.argmax(), (a > 0).argmax(), "
        "m.any(1), m.argmax(1), m[:, 1:].any(), m.T.argmax(), (m < 1).all(1) | m.any(1)"
    )
    check(source, lambda: {"a": a})


def test_which_folds_are_searches():
    source = "(v > 0).any(), (v < 9).all(), v.argmax(), np.where(v > 0, v, 9).min(), v.sum()"
    (variant,) = check(source)._site.entry.variants
    folds = [node for node in lower(variant.trace.graph).body.walk() if node.op == "fold"]
    assert list(map(is_search, folds)) == [True, True, False, True, False, False]


@pytest.mark.parametrize(
    "source",
    [
        "a[0].T.copy()",
        "a[0, :259, :259] - a[1, :259, :259].T",
        "b = a.reshape(21, 37, -1); b.transpose(2, 0, 1).copy(), b.T.copy()",
    ],
)
def test_large_transpositions(source):
    assert "8 rows at once" in check(source, lambda: {"a": whole((3, 259, 301), "f4")}).explain()

"""Which of the user's loops run in parallel, and that reordering changes no answer."""

import functools
import os
import random
import signal
import threading
from dataclasses import replace

import numpy as np
import pytest

import support
from hotloop.backends.cpu import compiler
from hotloop.lowering import thresholds
from hotloop.lowering.pipeline import lower
from hotloop.lowering.schedule import default_schedule
from hotloop.tuning.space import Space
from hotloop.tuning.survey import survey
from lowering import nest_programs
from tables import check, check_same, whole

square = functools.partial(nest_programs.inputs, 130)


def outline(block):
    """The nests of a block, with what is inside each in brackets."""
    parts = []
    for node in block.nodes:
        inside = " ".join(filter(None, map(outline, node.blocks)))
        if node.op in ("loop", "kernel", "fold"):
            name = "task" if node.attrs.get("parallel") else node.op
            inside = f"{name}({inside})" if inside else name
        parts += [inside] if inside else []
    return " ".join(parts)


def outline_of(source, make=square, **options):
    (variant,) = check(source, make)._site.entry.variants
    return outline(lower(variant.trace.graph, **options).body)


ROWS, COLUMNS = "for i in range(1, n):\n    ", "for j in range(1, n):\n        "


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (f"{ROWS}u[i] = v[i - 1] + v[i]", "kernel"),
        (f"{ROWS}u[i] = u[i - 1] + v[i]", "loop"),
        (f"{ROWS}{COLUMNS}a[i, j] = b[i - 1, j] * b[i, j - 1]", "kernel"),
        (f"{ROWS}{COLUMNS}a[i, j] = a[i - 1, j - 1] + 1", "loop(kernel)"),
        (f"{ROWS}{COLUMNS}a[i, j] = a[j, i] + 1", "loop(loop)"),
        (f"{ROWS}for j in range(i):\n        a[i, j] += b[j, i]", "task(kernel)"),
        (f"{ROWS}a[:, i] = a[:, i - 1] + b[:, i]", "kernel(loop)"),
        (f"{ROWS}{COLUMNS}if b[i, j] > 0:\n            a[i, j] += b[j, i]", "task(loop)"),
        (f"{ROWS}{COLUMNS}a[i, j] += b[i + 1:, i] @ a[i + 1:, j]", "loop(kernel(fold))"),
        (f"{ROWS}u += v[i] * b[i]", "kernel(loop)"),
        (f"{ROWS}u += (np.exp(v[i]) > 2) * b[i]", "loop(kernel)"),
        (f"{ROWS}u[i] = v[i // 2]", "kernel"),
        (f"{ROWS}u[i // 2] = v[i]", "loop"),
    ],
)
def test_what_a_loop_becomes(source, expected):
    assert outline_of(source) == expected


def test_on_a_gpu_trips_may_take_different_branches():
    source = f"{ROWS}{COLUMNS}if b[i, j] > 0:\n            a[i, j] += b[j, i]"
    assert outline_of(source, gpu=True) == "kernel"


def test_only_the_stretched_operands_of_a_write_are_copied():
    source = "for k in range(n):\n    a[:] = np.minimum(a, np.add.outer(a[:, k], a[k]))"
    (variant,) = check(source, square)._site.entry.variants
    arrays = [n.results[0].array for n in lower(variant.trace.graph).body.walk() if n.op == "empty"]
    assert [sum(size.constant != 1 for size in array.shape) for array in arrays] == [1, 1]


def endless_task(x, out):
    for i in range(len(x)):
        y = x[i]
        while y > 0:
            y = y * 0.5 + 1.0
        out[i] = y


def long_kernel(x, out):
    for i in range(len(x)):
        y = x[i]
        for _ in range(int(out.size) ** 3 if x[0] > 0 else 100):
            y = y * 0.5 + 1.0
        out[i] = y


def wide_kernel(x, out):
    out[:] = np.sin(x[:, None] * x).sum(axis=1)


@pytest.mark.parametrize(
    ("fn", "size"), [(endless_task, 4096), (long_kernel, 1 << 16), (wide_kernel, 1 << 18)]
)
def test_ctrl_c_stops_every_thread(fn, size):
    jitted, out, expected = support.native(fn, strict=True), np.empty(4096), np.empty(4096)
    x = -np.linspace(1, 2, 4096)
    jitted(x, out)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        jitted(np.linspace(1, 2, size), np.empty(size))
    fn(x, expected)
    jitted(x, out)
    assert np.allclose(out, expected)
    assert jitted.stats().compilations == 1


# Under these, every pass takes small arrays for large ones.
SMALL = {"PARALLEL_WORK": 200, "TASK_WORK": 1, "TILED_BYTES": 1, "TILED_TRAFFIC": 1}
SMALL |= {"ROWS_PER_OVERLAP": 1, "LEAST_TILES": 1, "COLUMN_PARTS": 3}
SMALL |= {"ALIGNED_VECTORS": 1, "STREAMED_BYTES": 4096, "LARGE_BYTES": 0}


def at_random(rng):
    """Prints a graph under schedules that are some steps away from the default."""

    def print_module(lowered, target, settings, original=compiler.print_module):
        schedules = {}
        for nest in survey(lowered)[0]:
            space = Space(nest, target.vector_bytes, threads=4)
            schedule = default_schedule(nest.node, target.vector_bytes)
            for _ in range(rng.choice([0, 0, 1, 2, 4])):
                schedule = rng.choice(space.neighbours(schedule) or [schedule])
            schedules[nest.number] = replace(schedule, grain=rng.choice([50, schedule.grain]))
        return original(lowered, target, replace(settings, schedules=schedules))

    return print_module


@pytest.mark.parametrize("shard", range(4))
def test_generated_nests_match_numpy(shard, monkeypatch):
    """FUZZ_PROGRAMS and FUZZ_SEED in the environment make a longer run."""
    for name, value in SMALL.items():
        monkeypatch.setattr(thresholds, name, value)
    for number in range(int(os.environ.get("FUZZ_PROGRAMS", 48)) // 4):
        rng = random.Random(seed := f"{os.environ.get('FUZZ_SEED', 0)}/{shard}/{number}")
        source, dtype = nest_programs.generate(seed), rng.choice(["i8", "i8", "i4", "i2"])
        lengths = rng.randint(17, 40), rng.randint(4, 9)
        makers = [functools.partial(nest_programs.inputs, n, dtype) for n in lengths]
        with monkeypatch.context() as patch:
            patch.setattr(thresholds, "BAND_BYTES", rng.choice([100, 3000, 8000]))
            patch.setattr(compiler, "print_module", at_random(rng))
            try:
                check_same(source, *makers)
            except Exception as error:
                raise AssertionError(f"{seed}, {dtype}, n in {lengths}:\n{source}") from error


def test_a_loop_that_carries_an_array_and_adds_to_an_element():
    check(f"{ROWS}u[1] += v[i]\n    a, b = b, a\nu, a + 1", square)


@pytest.mark.parametrize(
    ("head", "unused"),
    [("if k > 0", -1), ("if k < 1000", 1 << 44), ("if k > i", -1), ("for _ in range(r)", 1 << 44)],
)
def test_a_task_needs_no_memory_for_an_array_that_it_never_makes(head, unused):
    source = f"{ROWS}{head}:\n        u[i] += np.cumsum(np.full(k, v[i])).sum()"
    first, later = ({"k": 400, "r": 2}, {"k": unused, "r": 0})
    jitted = check(source, lambda: square() | first)
    (variant,) = jitted._site.entry.variants
    assert outline(lower(variant.trace.graph).body).startswith("task")
    check_same(source, lambda: square() | later, engine=lambda _: jitted)
    assert jitted.stats().native_calls == 3


def test_jammed_rows_with_stores_that_bypass_the_cache(monkeypatch):
    """Such a store faults unless it is aligned, and rows of an odd length cannot all be."""

    def print_module(lowered, target, settings, original=compiler.print_module):
        (nest,) = survey(lowered)[0]
        schedule = replace(default_schedule(nest.node, target.vector_bytes), jam=2, stream=True)
        assert Space(nest, target.vector_bytes, threads=2).is_legal(schedule)
        return original(lowered, target, replace(settings, schedules={nest.number: schedule}))

    monkeypatch.setattr(compiler, "print_module", print_module)
    check("b[:, 1:] = a[:, 1:] + a[:, :-1]", functools.partial(nest_programs.inputs, 601))


def test_tiles_within_a_row_do_not_depend_on_the_row(monkeypatch):
    for name, value in (SMALL | {"BAND_BYTES": 100}).items():
        monkeypatch.setattr(thresholds, name, value)
    source = (
        "t = np.cumsum(a[:20], 2)\nfor i in range(20):\n    t[i, i] += 1\n"
        "b[:20, :, 2:] = t[:, :, 2:] + t[:, :, :-2]"
    )
    shape = 20, 40, 9
    assert outline_of(source, lambda: {"a": whole(shape), "b": whole(shape)}).startswith("task")

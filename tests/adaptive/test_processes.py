"""Whole programs against the store and the helper, when things go well and when they do not."""

import concurrent.futures
import sqlite3
import textwrap

import pytest

from support import run_script

PROGRAM = """
import logging, os, signal, sys, time
import numpy as np
import hotloop
from hotloop import adaptive

logging.basicConfig(format="%(levelname)s %(message)s")
# On a busy machine the helper would be given up, and its faults would go untested.
adaptive.runtime().state.helper._starved_after = float("inf")

def helper(x):
    return x * GAIN

@hotloop.jit
def f(x):
    return helper(x) + 1

def call(times):
    for _ in range(times):
        assert f(np.ones(3)).tolist() == [GAIN + 1] * 3

def report():
    print(f.stats().compilations, f.stats().native_calls > 0)
"""
WARM_UP = "call(12); hotloop.wait(); call(12); report()"


def run(folder, steps=WARM_UP, gain=2, **options):
    source = PROGRAM.replace("GAIN", f"{gain}.0") + textwrap.dedent(steps)
    done = run_script(folder, source, **options)
    return done.stdout.strip(), done.stderr.splitlines()


def test_a_second_process_compiles_nothing_and_an_edit_to_a_helper_does(tmp_path):
    assert run(tmp_path) == ("1 True", [])
    steps = """
        print(len(adaptive.runtime().compiler.profiles(f.operation_id)) > 0, end=" ")
        call(2); report()
    """
    assert run(tmp_path, steps) == ("True 0 True", [])
    assert run(tmp_path, gain=3) == ("1 True", [])


def test_a_second_process_takes_tier_two_from_the_store(tmp_path):
    steps = """
        from hotloop.adaptive import tier2
        tier2.wins = lambda *_: True
        live = adaptive.runtime()
        call(12); hotloop.wait(); call(20)
        live.optimizer.optimize(live.cache)
        call(100); hotloop.wait()
        print([path.tier for path in live.cache.paths()], f.stats().compilations)
    """
    assert run(tmp_path, steps) == ("[1, 2] 2", [])
    assert run(tmp_path, steps) == ("[1, 2] 0", [])


def test_eight_processes_store_different_functions_of_one_name(tmp_path):
    steps = "f = hotloop.jit(f, mode='sync'); call(1); report()"
    for compilations in (1, 0):
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda gain: run(tmp_path, steps, gain), range(8)))
        assert results == [(f"{compilations} True", [])] * 8


def corrupt(path):
    path.write_bytes(b"not a database" * 1000)


def from_a_newer_version(path):
    with sqlite3.connect(path) as database:
        database.execute("PRAGMA user_version = 999")


def with_damaged_code(path):
    data = path.read_bytes()
    assert b"\x7fELF" in data
    path.write_bytes(data.replace(b"\x7fELF", b"\x7fELG"))


def writable_by_others(path):
    path.parent.chmod(0o777)


@pytest.mark.parametrize(
    "harm", [corrupt, from_a_newer_version, with_damaged_code, writable_by_others]
)
def test_a_bad_store_costs_one_warning_and_a_compilation(tmp_path, harm):
    steps = "f = hotloop.jit(f, mode='sync'); call(3); report()"
    run(tmp_path, steps)
    harm(tmp_path / "store" / "store.sqlite")
    output, warnings = run(tmp_path, steps)
    assert (output, len(warnings) <= 1) == ("1 True", True), warnings


def test_a_store_that_cannot_be_made_costs_one_warning(tmp_path):
    (tmp_path / "file").touch()
    output, warnings = run(tmp_path, store=tmp_path / "file" / "store")
    assert (output, len(warnings)) == ("1 True", 1), warnings


def test_a_helper_that_overruns_its_timeout_leaves_the_function_in_python(tmp_path):
    steps = "adaptive.configure(adaptive.RuntimeOptimizerConfig(compilation_timeout=1e-4))\n"
    output, warnings = run(tmp_path, steps + WARM_UP)
    assert (output, len(warnings)) == ("0 False", 1), warnings


def test_a_helper_that_dies_is_replaced_after_a_rest(tmp_path):
    steps = """
        from hotloop.backends.cpu.backend import CpuBackend
        real = CpuBackend.compiler
        class Fatal:
            def __reduce__(self):
                return os._exit, (1,)
        CpuBackend.compiler = lambda self: Fatal()
        call(12); hotloop.wait(); call(12); report()
        CpuBackend.compiler = real
        while not f.stats().native_calls:
            call(12); hotloop.wait(); time.sleep(0.1)
        report()
    """
    output, warnings = run(tmp_path, steps)
    assert (output, len(warnings)) == ("0 False\n1 True", 1), warnings


START_COMPILING = """
adaptive.runtime().compiler
while not f._site.entry.pending:
    call(1)
"""


def test_exit_in_mid_compile_is_silent(tmp_path):
    assert run(tmp_path, START_COMPILING + "print('done')") == ("done", [])


def test_parent_and_child_both_compile_after_a_fork_in_mid_compile(tmp_path):
    steps = f"""
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
child = os.fork()
if child:
    assert os.waitpid(child, 0)[1] == 0
{WARM_UP.replace("; report()", "")}
print(f.stats().native_calls > 0)
"""
    assert run(tmp_path, START_COMPILING + steps) == ("True\nTrue", [])


def test_a_second_process_compiles_nothing_for_a_single_long_call(tmp_path):
    steps = """
        @hotloop.jit
        def f(n):
            total = 0
            for i in range(n):
                total += i & 1
            return total
        assert f(10**9) == 10**9 // 2
        report()
    """
    assert run(tmp_path, steps) == ("1 True", [])
    assert run(tmp_path, steps) == ("0 True", [])


def test_what_is_learned_just_before_exit_is_stored(tmp_path):
    steps = """
        optimizer = adaptive.RuntimeOptimizer()
        total = optimizer.register("total", builtin=sum, array=np.sum)
        print(len(optimizer.profiles("total")))
        total(np.ones(9))
    """
    assert [run(tmp_path, steps) for _ in range(2)] == [("0", []), ("2", [])]


def test_the_compiler_is_loaded_only_once_there_is_a_second_call(tmp_path):
    steps = """
        @hotloop.jit
        def f(x):
            time.sleep(adaptive.budget._PROMISING_SECONDS + 0.1)
            return x * 2 + 1
        for _ in range(2):
            f(np.ones(3))
            print(adaptive.runtime().is_warm, end=" ")
    """
    assert run(tmp_path, steps) == ("False True", [])


@pytest.mark.parametrize(("enough", "loaded"), [(100, False), (0.001, True)])
def test_a_long_call_loads_the_compiler_only_if_enough_is_left(tmp_path, enough, loaded):
    steps = f"""
        from hotloop.adaptive import budget
        budget._PROMISING_SECONDS, budget._WORTH_LEFT_SECONDS = 1000, {enough}

        @hotloop.jit
        def slow(x):
            for k in range(80):
                x = x + 1
                time.sleep(0.01)
            return x

        print(slow(0), adaptive.runtime().is_warm)
    """
    assert run(tmp_path, steps) == (f"80 {loaded}", [])

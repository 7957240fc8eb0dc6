"""Instrumented code does what the plain code does, also once native code has taken over."""

import inspect
import pickle
import textwrap
import traceback
from importlib.machinery import SourceFileLoader

import numpy as np
import pytest

import hotloop
from hotloop.auto import loops
from hotloop.auto.gates import LoopGate, layout_of
from hotloop.auto.instrument import instrument
from hotloop.auto.session import Session
from hotloop.frontend.source_check import nested_code


def gates_of(code):
    layouts = [layout for each in nested_code(code) if (layout := layout_of(each))]
    inner = [gate for layout in layouts for *_, gate in layout.loops]
    return [gate for gate in (*(layout.entry for layout in layouts), *inner) if gate]


def outcome(code):
    names = {"__name__": "program", "np": np}
    try:
        exec(code, names)
    except Exception as error:
        names["raised"] = "".join(traceback.format_exception(error))
    plain = (int, float, str, list, tuple, np.ndarray, np.generic)
    return {name: repr(value) for name, value in names.items() if isinstance(value, plain)}, names


@pytest.fixture
def compiled(tmp_path):
    def compile_(text, mode="sync"):
        text, path = textwrap.dedent(text), tmp_path / "program.py"
        path.write_text(text)
        session, plain = Session(mode), compile(text, str(path), "exec")
        gated = session.with_gates(text, plain)
        session.watcher.stop()
        return plain, gated

    return compile_


def native_calls(code):
    sites = [gate.outlined.site for gate in gates_of(code) if getattr(gate, "outlined", None)]
    sites += [gate.entry.jitted._site for gate in gates_of(code) if getattr(gate, "entry", None)]
    return sum(v.calls for site in sites for region in site.all_regions() for v in region.variants)


PROGRAMS = {
    "top-level loop": """
        u, total = np.arange(8.0), 0
        for i in range(30):
            if i % 4 == 0:
                continue
            step = u[1:] - u[:-1]
            u[1:] += 0.25 * step
            total += i
            if total > 300:
                break
        """,
    "a helper reads and sets what the loop sets": """
        def bump():
            global calls
            calls += t
        calls, t, a = 0, 0, np.zeros(3)
        while t < 5:
            t += 1
            bump()
            for k in range(3):
                a[k] += calls * k
        """,
    "an error leaves the variables as they were then": """
        def fill(a):
            s = 0.0
            try:
                for i in range(20):
                    s += a[i]
            except IndexError:
                return s, i
        a = np.ones(7)
        result = fill(a)
        for k in range(20):
            seen = k * 2
            a[k] = k
        """,
    "a name that is not yet set": """
        for i in range(9):
            if i == 5:
                y = x + 1
            elif i == 7:
                x = 1
        """,
    "return, closures, keywords and private names": """
        class Box:
            def __init__(self):
                self.__v = np.arange(5.0)
            def find(self, *rest, __least=2, **more):
                "The docstring."
                for i, v in enumerate(self.__v):
                    if v * len(rest) > __least:
                        return i
                return -1
        def counter():
            n, scale = 0, 2
            def add(k):
                nonlocal n
                for j in range(k):
                    n += j * scale
                return n
            return add
        one, two = counter(), counter()
        result = Box().find(1, 2), Box().find(), Box.find.__doc__, one(5), two(3), one(4)
        """,
    "an iterator that is shared": """
        def pairs():
            items, s = iter(range(10)), 0
            for a in items:
                s += a * next(items)
                if a == 4:
                    break
            return s, list(items)
        result, rest = pairs(), iter(range(9))
        for i, x in zip(range(4), rest):
            y = i * x
        left = list(rest)
        """,
    "a generator is closed by a break": """
        log = []
        def source():
            try:
                yield from range(9)
            finally:
                log.append("closed")
        def first():
            for x in source():
                if x * 2 > 6:
                    break
            log.append("after")
        first()
        for x in source():
            if x * 2 > 6:
                break
        log.append("end")
        """,
    "an error in a helper of a helper": """
        def inner(a, i):
            return a[i] + 1
        def outer(a):
            with np.printoptions():
                for i in range(9):
                    a[0] += inner(a, i)
        for n in (9, 10, 4):
            outer(np.ones(n))
        """,
    "comprehensions and builtins that the loop hides": """
        def sums(n):
            s = 0
            for i in range(n):
                s += sum(i * k for k in range(3)) + len([j + i for j in range(2)])
            return s + j
        j, result = 100, []
        for i in range(4):
            result.append(sums(i) + min(i, 2))
            if i == 3:
                min = 7
        """,
}


@pytest.mark.parametrize("through", ["every gate", "the loops' gates"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_native_code_takes_over(name, through, compiled):
    plain, gated = compiled(PROGRAMS[name])
    for gate in gates_of(gated):
        gate.open = through == "every gate" or isinstance(gate, LoopGate)
    assert outcome(gated)[0] == outcome(plain)[0]
    assert native_calls(gated)


@pytest.mark.parametrize("name", PROGRAMS)
def test_closed_gates_change_nothing(name, compiled):
    plain, gated = compiled(PROGRAMS[name])
    for gate in gates_of(gated):
        gate.open = False
    (ours, names), (expected, plain_names) = outcome(gated), outcome(plain)
    assert ours == expected
    assert list(names) == list(plain_names)


def test_recursion_goes_as_deep_as_in_python(compiled):
    plain, gated = compiled(
        """
        def depth(n, log):
            for _ in range(1):
                log.add(n)
                below = depth(n - 1, log) if n else 0
            return below + 1
        result = depth(700, set())
        """
    )
    assert outcome(gated)[0]["result"] == "701"


def test_functions_stay_functions(compiled):
    _, gated = compiled("def f(a, /, b=2, *c, d=4):\n    'Doc.'\n    return a * b + d\n")
    f = outcome(gated)[1]["f"]
    assert (f(1), f(np.ones(2), d=1).tolist()) == (6, [3, 3])
    assert inspect.isfunction(f)
    assert (str(inspect.signature(f)), f.__doc__) == ("(a, /, b=2, *c, d=4)", "Doc.")
    assert not pickle.loads(pickle.dumps(layout_of(f.__code__).entry)).open


def test_the_decorator_and_derivatives_take_a_function_with_gates(compiled):
    _, gated = compiled("def f(x):\n    for i in range(3):\n        x = x * 2\n    return x\n")
    f = outcome(gated)[1]["f"]
    assert hotloop.grad(f)(1.0) == 8
    jitted = hotloop.jit(f, mode="sync")
    assert (jitted(1.0), jitted.stats().native_calls) == (8, 1)


@pytest.mark.parametrize(
    ("body", "gates"),
    [
        ("for w in text.split():\n    counts[w] = counts.get(w, 0) + 1", 0),
        ("for i in range(n):\n    out.append(f'{i}:{i * 2}'.upper())", 0),
        ("for i in range(n):\n    s += i * x", 1),
        ("for i in range(n):\n    model.step()", 1),
        ("for i in range(n):\n    u = u * 2\n    if i % 9 == 0:\n        print(f'{i}')", 1),
        ("def f(x):\n    return x.name", 0),
        ("def f(x):\n    return np.sin(x) * 2", 1),
        ("def f(x):\n    warn('old', stacklevel=2)\n    return np.sin(x) * 2", 0),
        ("import numba\ndef f(x):\n    return np.sin(x) * 2", 0),
    ],
)
def test_only_what_looks_numerical_gets_gates(body, gates, compiled):
    plain, gated = compiled(body, "adaptive")
    assert len(gates_of(gated)) == gates
    assert (gated is plain) == (not gates)


def test_a_loop_whose_runs_are_short_is_not_moved_for_long(compiled, monkeypatch):
    monkeypatch.setattr(loops, "_LEAST_SECONDS", 1e9)
    text = "def f(x):\n    for i in range(2):\n        x = x * 2 + 1\n    return x\n"
    _, gated = compiled(text, "adaptive")
    _, gate = gates_of(gated)
    gate.open = gate.session.is_patient = True
    f = outcome(gated)[1]["f"]
    assert [f(1) for _ in range(12)] == [7] * 12
    assert gate.outlined and not gate.open


def test_a_module_gets_its_gates_from_an_earlier_run_unless_anything_has_changed(
    tmp_path, monkeypatch
):
    made, path = [], tmp_path / "program.py"
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    monkeypatch.setattr("sys.pycache_prefix", None)
    monkeypatch.setattr(
        "hotloop.auto.session.instrument", lambda *a, **k: made.append(1) or instrument(*a, **k)
    )

    def load(step, mode="sync"):
        path.write_text(f"s = 0\nif True:\n    for i in range(9):\n        s += i * {step}\n")
        session, source = Session(mode), path.read_bytes()
        loader = SourceFileLoader("program", str(path))
        code = session.with_gates(source, compile(source, str(path), "exec"), loader)
        session.watcher.stop()
        return code

    load(1)
    code = load(1)
    assert len(made) == 1 and outcome(code)[1]["s"] == 36 and native_calls(code)
    load(2)
    load(2, "adaptive")
    (kept,) = (tmp_path / "__pycache__").iterdir()
    kept.write_bytes(kept.read_bytes()[:-9])
    assert outcome(load(2, "adaptive"))[1]["s"] == 72 and len(made) == 4

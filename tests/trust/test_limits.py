"""Past a limit, a function runs in Python with the reason, in little memory and time."""

import sys

import numpy as np
import pytest

import hotloop
import support
from hotloop import adaptive
from programs import Case

CAPPED = """
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    import linecache, numpy as np, hotloop

    def load(source):
        name = f"<{hash(source)}>"
        linecache.cache[name] = len(source), None, source.splitlines(True), name
        exec(compile(source, name, "exec"), names := {"np": np})
        return names["f"]
"""
needs_rlimit = pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")


def run_capped(folder, body):
    support.run_script(folder, CAPPED + body, OPENBLAS_NUM_THREADS="1", HOTLOOP_NUM_THREADS="2")


def nested(count, header, body):
    lines = [header.format(k=k) for k in range(count)] + [body]
    return "".join(f"{' ' * (k + 1)}{line}\n" for k, line in enumerate(lines))


OVERSIZED = {
    "too long": " a = a + 1\n" * 30_000,
    "nested too deeply": nested(16, "for i{k} in range(1):", "a = a + 1"),
    "loops unrolled": nested(4, "for i{k} in (0, 0.0, 'a', None) * 3:", "pass"),
    "items in tuples": " t = a, a\n" + " t = t, t\n" * 40 + " a = a + len(t)\n",
    "very large constant": " if a[0] < 0:\n  return 'ab' * 10**10, 7 ** 10**10\n",
}


@needs_rlimit
def test_oversized_functions(tmp_path):
    run_capped(
        tmp_path,
        f"""
    for reason, body in {OVERSIZED!r}.items():
        plain = load(f"def f(a):\\n{{body}} return a\\n")
        jitted = hotloop.jit(plain, mode="sync")
        assert np.array_equal(jitted(np.ones(2)), plain(np.ones(2)))
        assert reason in jitted.explain(), jitted.explain()[:2000]
        try:
            hotloop.jit(plain, strict=True)(np.ones(2))
        except hotloop.CompileError as error:
            assert reason in str(error), error
        else:
            raise AssertionError(reason)
    """,
    )


@needs_rlimit
def test_an_allocation_that_is_too_large(tmp_path):
    run_capped(
        tmp_path,
        """
    for last in ("b", "b[::-1].sum(0)"):  # An array for the caller, and a temporary one.
        body = "a += 1; b = np.ones((n, n)); b[1:] += b[:-1]; b[0, 0] = a[0]"
        plain = load(f"def f(a, n):\\n {body}\\n return {last}\\n")
        jitted, a = hotloop.jit(plain, mode="sync"), np.zeros(1)
        for n in (3, 40_000, 2**29):
            try:
                jitted(a, n)
            except MemoryError:
                assert n > 3
            else:
                assert n == 3
        assert a[0] == 3 and np.array_equal(jitted(a.copy(), 3), plain(a, 3))
    """,
    )


@pytest.fixture
def limited():
    before = adaptive.runtime().limits
    yield lambda **limits: adaptive.configure(adaptive.RuntimeOptimizerConfig(**limits))
    adaptive.configure(before)


def test_too_many_variants(limited):
    limited(max_variants=2)
    lenient, strict = (support.native(lambda a: a + 1, strict=strict) for strict in (False, True))
    for dtype in ("f4", "f8"):
        assert lenient(np.ones(2, dtype))[0] == strict(np.ones(2, dtype))[0] == 2
    assert lenient(np.ones(2, "i1")).dtype == "i1"
    assert lenient.stats().native_calls == 2 and "2 variants already" in lenient.explain()
    with pytest.raises(hotloop.CompileError, match="new variant, and there are 2"):
        strict(np.ones(2, "i1"))
    assert strict(np.ones(2))[0] == 2


def test_a_compilation_that_takes_too_long(limited):
    limited(compilation_timeout=0.01)
    body = "".join(f" a[{k % 5 + 1}:] += a[:-{k % 5 + 1}] * a.sum()\n" for k in range(160))
    plain = Case(f"def program(a):\n{body} return a\n", (), False).load()
    jitted = support.native(plain)
    for _ in range(2):
        assert not jitted(np.zeros(8)).any()
    assert "within 0.01 s" in jitted.explain() and not jitted.stats().native_calls
    with pytest.raises(hotloop.CompileError, match="compilation_timeout"):
        support.native(plain, strict=True)(np.zeros(8))

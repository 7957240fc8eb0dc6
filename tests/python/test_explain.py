"""`explain()`: where each line runs, and why."""

import io
import re

import numpy as np
import pytest

import hotloop
from support import fresh, native, warmed


def marks(jitted):
    """Each line's text, with its mark."""
    rows = re.findall(r"^ *\d+ (\w*) *\| +(.+)$", jitted.explain(), re.MULTILINE)
    return {text: mark for mark, text in rows}


def test_each_line_has_its_place():
    def helper(a):
        return np.fft.fft(a).real

    @native
    def f(a, log):
        if a[0] < 0:
            raise ValueError("negative")
        b = helper(a) + 1
        log.write(str(len(b)))
        return b * 2

    f(np.ones(4), io.StringIO())
    found, text = marks(f), f.explain()
    assert found["if a[0] < 0:"] == found["b = helper(a) + 1"] == "compiled"
    assert found['raise ValueError("negative")'] == "raises"
    assert found["return np.fft.fft(a).real"] == "library"
    assert found["log.write(str(len(b)))"] == "python"
    assert found["return b * 2"] == "compiled"
    line = f.__wrapped__.__code__.co_firstlineno + 5
    assert re.search(rf"\^ line {line}: .*write.* is not compiled", text)
    assert f"from line {line + 1} of f, 1 call\n" in text
    assert text.splitlines()[0].endswith("f: 2 compiled variants")
    assert repr(text) == text


def test_loop_inside_with_is_compiled():
    @native
    def f(a):
        with np.printoptions(precision=2):
            for i in range(len(a)):
                a[i] += i

    f(np.ones(20))
    found = marks(f)
    assert found["with np.printoptions(precision=2):"] == "python"
    assert found["for i in range(len(a)):"] == found["a[i] += i"] == "compiled"


def test_line_that_raised_for_one_call_is_compiled_for_another():
    @native
    def f(a, i):
        return a[i]

    f(np.ones(3), 1)
    with pytest.raises(IndexError):
        f(np.ones(3), 1.5)
    assert marks(f)["return a[i]"] == "compiled"


def test_nothing_is_marked_before_it_is_compiled():
    def f(a):
        return a + 1

    jitted = hotloop.jit(f)
    assert "has no compiled code" in jitted.explain()
    assert marks(jitted) == {"def f(a):": "", "return a + 1": ""}
    assert "because the mode is off" in hotloop.jit(f, mode="off").explain()


def test_refused_function_says_why():
    @native
    def f(a):
        return locals()

    f(1)
    assert "runs in Python: it uses locals()" in f.explain().splitlines()[0]


def test_function_without_source_says_what_to_do():
    assert "define it in a file" in native(eval("lambda a: a")).explain()


def test_variants_have_guards_schedules_and_causes():
    @native
    def f(a, settings):
        return (a * settings["gain"] + 1).sum()

    f(np.ones(900), {"gain": 2.0})
    f(np.ones((9, 1), "f"), {"gain": 2})
    text, line = f.explain(), f.__wrapped__.__code__.co_firstlineno + 2
    assert "a: float64[:] contiguous" in text
    assert "settings['gain']: float" in text
    assert re.search(rf"schedule +reduction of line {line}: vectors of \d", text)
    assert "a was float64[:] contiguous, and is float32[:, 1] contiguous" in text
    assert "settings['gain'] was float, and is int" in text
    assert "unbox_array" not in text
    assert "unbox_array" in f.explain(ir=True)
    assert "fmul" in f.explain(code=True)


def test_speed_up_is_measured_against_python():
    def f(a):
        return (a * 2 + 1).sum()

    (variant,) = warmed(f, np.ones(100)).explain().facts.variants
    assert variant.speed_up == variant.python_seconds / variant.native_seconds


def test_notebook_form_keeps_markup_as_text():
    @native
    def f(a):
        return a + len("<img src=x>&amp;")

    f(np.ones(2))
    page = f.explain()._repr_html_()
    assert "&lt;img src=x&gt;&amp;amp;" in page
    assert "<img" not in page


def test_a_line_in_python_comes_with_advice():
    @native
    def f(a, log):
        log.write("called")
        return a + 1

    f(np.ones(2), io.StringIO())
    assert re.search(r"not compiled\n +to change that: \w", f.explain())


@pytest.mark.parametrize(("size", "mark"), [(4, "compiled"), (300, "library")])
def test_only_a_large_product_is_a_library_call(size, mark):
    def f(a):
        return a @ a

    jitted = native(fresh(f))
    jitted(np.ones((size, size)))
    assert marks(jitted)["return a @ a"] == mark


def test_a_refused_transform_is_a_line_that_raises():
    slope = hotloop.grad(lambda v: v * 2)  # whose result is not a number

    def f(x):
        return slope(x) if x[0] > 5 else x + 1

    (jitted := native(f))(np.ones(3))
    assert "raises" in marks(jitted).values()

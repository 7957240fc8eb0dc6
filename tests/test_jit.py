"""The decorator, and the object that it returns."""

import copy
import functools
import inspect
import pickle
import warnings

import numpy as np
import pytest

import hotloop
from support import fresh, native, run_script


def scale(x, factor=2.0, *, offset=1):
    """Scale and shift."""
    return x * factor + offset


@hotloop.jit(mode="sync")
def decorated(x):
    return x - 1


@pytest.mark.parametrize(
    ("options", "names"),
    [({"device": "tpu"}, ["cpu", "cuda", "webgpu", "auto"]), ({"mode": "fast"}, ["sync", "off"])],
)
def test_a_bad_option_names_the_valid_ones(options, names):
    with pytest.raises(ValueError, match="must be one of") as raised:
        hotloop.jit(scale, **options)
    assert all(repr(name) in str(raised.value) for name in names)


def test_an_option_in_place_of_the_function_is_refused():
    with pytest.raises(TypeError, match="keywords"):
        hotloop.jit("cuda")


def test_it_looks_like_the_function():
    f = hotloop.jit(scale)
    assert (f.__name__, f.__doc__, f.__wrapped__) == ("scale", "Scale and shift.", scale)
    assert f.__annotations__ == scale.__annotations__
    assert inspect.signature(f) == inspect.signature(scale)
    assert copy.deepcopy(f) is f


def test_it_pickles_by_name_or_by_its_function():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    restored = pickle.loads(pickle.dumps(native(scale)))
    assert restored(np.ones(3)).tolist() == [3, 3, 3]
    assert restored.stats().native_calls == 1


def test_stats_count_every_call_and_no_new_length_recompiles():
    f = native(fresh(scale))
    for n in range(2, 502):
        assert f(np.ones(n))[0] == 3
    stats = f.stats()
    assert (stats.calls, stats.native_calls, stats.compilations, stats.variants) == (500, 500, 1, 1)


def test_each_way_of_passing_arguments_runs_natively():
    f, x = native(fresh(scale)), np.arange(3.0)
    calls = [((x,), {}), ((x, 3.0), {}), ((), {"offset": 5, "x": x}), ((x,), {"factor": 4.0})]
    for args, kwargs in calls * 20:
        assert f(*args, **kwargs).tolist() == scale(*args, **kwargs).tolist()
    assert f.stats().native_calls == 80
    with pytest.raises(TypeError, match="unexpected keyword"):
        f(x, gain=1)


def test_off_never_compiles(monkeypatch):
    monkeypatch.setenv("HOTLOOP_MODE", "off")
    f = hotloop.jit(fresh(scale), mode="sync")
    for _ in range(30):
        assert f(np.ones(2)).tolist() == [3, 3]
    assert (f.stats().calls, f.stats().compilations) == (30, 0)


def test_methods_of_every_kind_and_other_callables():
    class Shift:
        by = 2.0

        @native
        def method(self, x):
            return x + self.by

        @native
        @classmethod
        def of_class(cls, x):
            return x + cls.by

        @native
        @staticmethod
        def static(x):
            return x + 2.0

        def __call__(self, x):
            return x + self.by

    shift = Shift()
    others = native(shift), native(functools.partial(scale, factor=1.0, offset=2))
    for f in (shift.method, Shift.of_class, shift.static, *others):
        assert f(np.zeros(2)).tolist() == [2, 2]
        assert f.stats().native_calls == 1


def test_a_fresh_closure_reuses_the_variant():
    def make(gain):
        return native(lambda x: x * gain)

    functions = [make(gain) for gain in (2.0, 3.0)]
    assert [f(np.ones(2))[0] for f in functions] == [2, 3]
    assert (functions[1].stats().native_calls, functions[1].stats().compilations) == (1, 0)


def test_new_code_on_the_function_is_followed():
    plain = fresh(scale)
    f = native(plain)
    for _ in range(20):
        assert f(np.ones(2))[0] == 3

    def edited(x, factor=2.0):
        return x * factor - 1

    plain.__code__ = edited.__code__
    assert f(np.ones(2))[0] == 1


def test_error_state_and_warning_filters_are_honoured_on_a_warm_function():
    f, zeros = native(lambda x: 1 / x), np.zeros(3)
    for _ in range(100):
        f(zeros)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        f(zeros)
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        f(zeros)
    with np.errstate(all="ignore"):
        assert np.isinf(f(zeros)).all()
    assert f.stats().native_calls == 101


def test_importing_and_decorating_load_neither_llvm_nor_the_front_end(tmp_path):
    script = """
        import sys, hotloop
        print(hotloop.jit(lambda x: x + 1)(1))
        print(sorted({"llvmlite.binding", "hotloop.frontend.trace"} & set(sys.modules)))
    """
    assert run_script(tmp_path, script).stdout.split() == ["2", "[]"]

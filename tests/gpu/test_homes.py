"""A function that was given no device follows its arrays to theirs."""

import math

import numpy as np
import pytest

import hotloop
from hotloop import ops
from hotloop.adaptive.live import runtime
from hotloop.dispatch.homes import is_array_code
from support import fresh

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(4, 6)


@pytest.fixture(params=["webgpu", "cuda"])
def device(request):
    try:
        return runtime().state.backend(request.param).device
    except RuntimeError as error:
        pytest.skip(str(error))


def scaled(x, by=2.0):
    return np.abs(x) * by + 1


def test_each_call_runs_where_its_arrays_are(device):
    function, there = hotloop.jit(fresh(scaled)), device.asarray(X)
    for result in function(there), function(x=there), function.compile(there)(there):
        assert type(result) is device.array_type
        np.testing.assert_array_equal(device.to_numpy(result), scaled(X))
    assert type(function(X)) is np.ndarray
    assert (function.stats().calls, function.stats().native_calls) == (3, 2)


def test_arrays_in_containers_and_after_native_calls_on_the_cpu(device):
    function = hotloop.jit(lambda given: scaled(given["x"][0]), mode="sync")
    function({"x": [X]})
    result = function({"x": [device.asarray(X)]})
    np.testing.assert_array_equal(device.to_numpy(result), scaled(X))
    assert function.stats().native_calls == 2


def test_off_stays_in_python(device):
    function = hotloop.jit(fresh(scaled), mode="off")
    function(device.asarray(X))
    assert function.stats().native_calls == 0


def test_which_functions_cannot_tell_a_tensor_from_an_array():
    width, stranger = 4, object()

    def imports(x):
        import torch

        return torch.relu(x)

    assert is_array_code(lambda a, b: a @ b.T / math.sqrt(width))
    assert is_array_code(lambda x: scaled(x).sum(axis=0) + np.linalg.norm(x))
    assert is_array_code(lambda x, w: [ops.relu_lowrank(x, w) for _ in range(width)])
    assert not is_array_code(lambda x: x.std() / np.sqrt(width))
    assert not is_array_code(lambda x: [row.max(0) for row in x])
    assert not is_array_code(lambda x: x.sum())
    assert not is_array_code(lambda x: x + stranger)
    assert not is_array_code(lambda x: isinstance(x, float))
    assert not is_array_code(lambda x: imports(x))
    assert not is_array_code(lambda x, y: x + y, [stranger])


def test_tensors_on_cuda():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("there is no NVIDIA GPU")
    x, function = torch.from_numpy(X).cuda(), hotloop.jit(fresh(scaled))
    np.testing.assert_array_equal(function(x).cpu(), scaled(X))
    assert function.stats().native_calls == 1
    for plain in (lambda x: x.std(), lambda x: torch.relu(x)):
        assert torch.equal(hotloop.jit(plain)(x), plain(x))
    square = hotloop.jit(lambda x: x * x)
    assert square(x.int()).dtype == torch.int32 and square(x.requires_grad_()).requires_grad
    assert square.stats().native_calls == 0

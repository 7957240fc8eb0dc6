"""torch's tensors, on the CPU and on CUDA."""

import numpy as np
import pytest

from hotloop import ops
from hotloop.adaptive.live import runtime
from lowrank_reference import SHIFT, SIZES, assert_close, expected, operands

torch = pytest.importorskip("torch")
on_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no NVIDIA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=on_cuda)]
TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-6, "float64": 1e-12}


@pytest.fixture(autouse=True)
def counts():
    ops.lowrank_forward_route_profile_reset()
    return ops.lowrank_forward_route_profile_snapshot


def tensors(arrays, device, dtype="float32"):
    return [torch.from_numpy(array).to(device, getattr(torch, dtype)) for array in arrays]


def values(*found):
    return [tensor.detach().double().cpu().numpy() for tensor in found]


def check(arrays, device, dtype):
    x, weight, mask, cotangent = tensors(arrays, device, dtype)
    y = ops.relu_lowrank(x.requires_grad_(), weight.requires_grad_(), SHIFT, mask)
    y.backward(cotangent)
    assert y.dtype == x.dtype
    wanted = expected(*arrays[:2], SHIFT, *arrays[2:])
    assert_close(values(y, x.grad, weight.grad), wanted, TOLERANCES[dtype])


def test_autograd_on_the_cpu(counts):
    check(operands(SIZES[0]), "cpu", "float32")
    assert counts().attempts == 0


@on_cuda
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("size", SIZES[:2])
def test_autograd_on_cuda(size, dtype, counts):
    check(operands(size), "cuda", dtype)
    assert counts() == ops.LowrankForwardRouteProfileSnapshot(1, cuda_direct_autodiff=1)


@on_cuda
def test_a_large_ragged_size_on_tensor_cores():
    arrays = operands((9, 1, 1003, 200, 3, 1672))
    x, weight, mask, cotangent = tensors(arrays, "cuda", "bfloat16")
    y, pullback = ops.relu_lowrank_vjp(x, weight, SHIFT, mask)
    wide = [tensor.double().requires_grad_() for tensor in (x, weight)]
    wanted = torch.relu(wide[0] @ wide[1] - SHIFT) * mask
    wanted = wanted, *torch.autograd.grad(wanted, wide, cotangent.double())
    through = ops.relu_lowrank(x.requires_grad_(), weight.requires_grad_(), SHIFT, mask)
    through = through, *torch.autograd.grad(through, (x, weight), cotangent)
    for found in ((y, *pullback(cotangent)), through):
        for ours, theirs in zip(found, wanted, strict=True):
            torch.testing.assert_close(ours.double(), theirs, rtol=8e-3, atol=8e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_it_trains_a_model_as_the_plain_spelling_does(device):
    def gradients(project):
        torch.manual_seed(0)
        embed, weight = torch.nn.Linear(5, 19, device=device), torch.randn(3, 19, 45, device=device)
        x = embed(torch.randn(2, 1, 37, 5, device=device))
        loss = project(x, weight.requires_grad_()).sum()
        return values(*torch.autograd.grad(loss, [embed.weight, weight]))

    assert_close(gradients(ops.relu_lowrank), gradients(lambda x, w: torch.relu(x @ w)), 1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_second_derivatives(device):
    x, weight, mask, _ = tensors(operands((2, 1, 3, 4, 2, 5)), device, "float64")
    given = x.requires_grad_(), weight.requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x, w: ops.relu_lowrank(x, w, SHIFT, mask), given)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [SIZES[0], (2, 2, 600, 7, 2, 5)])
def test_a_pullback_keeps_copies_of_operands_that_lie_anyhow(device, size):
    arrays = operands(size)
    x, weight, _, cotangent = tensors(arrays, device)
    x = torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)
    weight, cotangent = (each.mT.contiguous().mT for each in (weight, cotangent))
    y, pullback = ops.relu_lowrank_vjp(x, weight, SHIFT, arrays[2].tolist())
    found = values(y)
    for each in x, weight, y:
        each.zero_()
    assert_close(found + values(*pullback(cotangent)), expected(*arrays[:2], SHIFT, *arrays[2:]))
    with pytest.raises(ValueError, match=r"the cotangent .* and the output"):
        pullback(cotangent[1:])


@on_cuda
def test_repeated_steps_run_as_graphs_and_see_new_values(monkeypatch, counts):
    products, started = runtime().state.backend("cuda").products, []
    start = products.start_graph
    monkeypatch.setattr(products, "start_graph", lambda *args: started.append(start(*args)))
    arrays = operands((3, 1, 400, 6, 2, 5))
    x, weight, mask, cotangent = tensors(arrays, "cuda", "bfloat16")
    for step in range(60):
        threshold, rolled = SHIFT + step // 57, np.roll(arrays[0], step)
        x.copy_(torch.from_numpy(rolled))
        y, pullback = ops.relu_lowrank_vjp(x, weight, threshold, mask)
        wanted = expected(rolled, arrays[1], threshold, *arrays[2:])
        assert_close(values(y, *pullback(cotangent)), wanted, TOLERANCES["bfloat16"])
    assert started
    assert counts() == ops.LowrankForwardRouteProfileSnapshot(60, cuda_direct_autodiff=60)


def test_torch_compile_leaves_it_alone():
    x, weight, _, _ = tensors(operands(SIZES[0]), "cpu")
    model = torch.compile(lambda x: ops.relu_lowrank(x + 0, weight) * 2, backend="eager")
    assert torch.equal(model(x), ops.relu_lowrank(x, weight) * 2)


def test_bad_tensors():
    arrays = operands(SIZES[0])
    x, weight, mask, _ = tensors(arrays, "cpu")
    with pytest.raises(ValueError, match="no derivative by its mask"):
        ops.relu_lowrank(x, weight, 0.0, mask.clone().requires_grad_())
    with pytest.raises(ValueError, match="no derivative by its threshold"):
        ops.relu_lowrank(x, weight, torch.tensor(0.0, requires_grad=True))
    with pytest.raises(ValueError, match=r"x \(torch .* and weight \(NumPy .* one library"):
        ops.relu_lowrank(x, arrays[1])


@on_cuda
def test_autocast(counts):
    x, weight, mask, _ = tensors(operands(SIZES[0]), "cuda")
    with torch.autocast("cuda", torch.bfloat16):
        assert ops.relu_lowrank(x.bfloat16(), weight, SHIFT, mask).dtype == torch.bfloat16
    assert counts().cuda_direct_runtime == 1


@on_cuda
def test_tf32_only_when_asked_for(monkeypatch):
    x, weight = torch.randn(2, 1, 64, 64, device="cuda"), torch.randn(2, 64, 64, device="cuda")
    exact = torch.relu(x.double() @ weight.double())
    assert (ops.relu_lowrank(x, weight) - exact).abs().max() < 1e-4
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert 1e-4 < (ops.relu_lowrank(x, weight) - exact).abs().max() < 0.1


@on_cuda
def test_replays_of_a_graph_count_and_its_capture_does_not(counts):
    arrays = operands(SIZES[0])
    x, weight, mask, _ = tensors(arrays, "cuda", "bfloat16")
    ops.relu_lowrank(x, weight, SHIFT, mask)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ops.relu_lowrank(x, weight, SHIFT, mask)
    assert counts().attempts == 1
    ops.lowrank_forward_route_profile_reset()
    for _ in range(3):
        graph.replay()
    assert counts() == ops.LowrankForwardRouteProfileSnapshot(3, cuda_direct_runtime=3)
    assert_close(values(y), expected(*arrays[:2], SHIFT, *arrays[2:])[:1], TOLERANCES["bfloat16"])


@on_cuda
@pytest.mark.parametrize("shape", [(33, 1, 2048, 16, 4, 8192), (1, 1, 66000, 15, 1, 33001)])
def test_outputs_past_two_to_the_31(shape):
    batch, streams, length, width, heads, latent = shape
    made = {"device": "cuda", "dtype": torch.bfloat16, "requires_grad": True}
    x = torch.randn(batch, streams, length, width, **made)
    weight = torch.randn(heads, width, latent, **made)
    y = ops.relu_lowrank(x, weight)
    assert y.numel() > 2**31
    (by_x,) = torch.autograd.grad(y, x, y.detach())
    last = x[-1:, :, -9:].detach().double()
    wanted = torch.relu(last @ weight.double())
    np.testing.assert_allclose(*values(y[-1:, :, -9:], wanted), rtol=1e-2, atol=1e-2)
    pulled = (wanted @ weight.double().mT).sum(1, keepdim=True)
    assert (by_x[-1:, :, -9:] - pulled).norm() < 1e-2 * pulled.norm()

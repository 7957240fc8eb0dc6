"""Times the low-rank projection beside its peers: python benchmarks/lowrank.py cuda|webgpu|cpu

A time is the median over several batches of calls made back to back, each batch ending in a wait
for the device. So it is the host's time or the device's, whichever is longer. Every contender's
output is checked.
"""

from __future__ import annotations

import argparse
import functools
import statistics
import time
import tracemalloc

import numpy as np

import hotloop
from hotloop import ops

THRESHOLD = 0.1
# (B, T, E, H, L)
SIZES = {
    "cuda": [
        (32, 512, 256, 4, 8192),
        (24, 512, 256, 4, 256),
        (64, 256, 192, 4, 192),
        (12, 256, 256, 4, 16384),
        (6, 512, 512, 8, 128),
        (8, 256, 96, 4, 768),
    ],
    "webgpu": [(8, 512, 256, 4, 2048), (24, 512, 256, 4, 256), (8, 256, 96, 4, 768)],
    "cpu": [(2, 512, 256, 4, 4096), (6, 512, 512, 8, 128), (8, 256, 96, 4, 768)],
}
PEERS = ("hotloop", "hotloop vjp", "hotloop+graphs", "eager", "jax", "compile", "compile+graphs")


def milliseconds(call, wait=lambda result: None, batches=7):
    def batch(count):
        start = time.perf_counter()
        for _ in range(count):
            result = None  # so that two outputs are never held at once
            result = call()
        wait(result)
        return (time.perf_counter() - start) / count

    for _ in range(3):
        batch(1)
    count = min(int(0.015 / batch(2)) + 1, 200)
    return 1e3 * statistics.median(batch(count) for _ in range(batches))


def plain(x, weight, mask):
    return np.maximum(x @ weight - THRESHOLD, 0) * mask


def numpy_operands(size):
    batch, length, width, heads, latent = size
    random = np.random.default_rng(0)
    x = random.standard_normal((batch, 1, length, width), np.float32)
    weight = random.standard_normal((1, heads, width, latent), np.float32) / np.float32(width**0.5)
    return x, weight, (random.random(latent) < 0.8).astype(np.float32)


def report(size, name, *columns):
    print(f"{size!s:26} {name:16}", *columns, sep="  ", flush=True)


# CUDA.


def torch_calls(peer, x, weight, mask, cotangent):
    import torch

    def project(x, weight, mask):
        return torch.relu(x @ weight - THRESHOLD) * mask

    def fused(x, weight, mask):
        return ops.relu_lowrank(x, weight, THRESHOLD, mask)

    if peer.startswith("compile"):
        mode = "max-autotune" + "-no-cudagraphs" * (peer == "compile")
        project = torch.compile(project, mode=mode, dynamic=False)
    project = fused if peer.startswith("hotloop") else project
    leaves = [tensor.detach().requires_grad_() for tensor in (x, weight)]

    def both():
        y = project(*leaves, mask)
        return y, *torch.autograd.grad(y, leaves, cotangent)

    def by_pullback():
        y, pullback = ops.relu_lowrank_vjp(x, weight, THRESHOLD, mask)
        return y, *pullback(cotangent)

    def captured(call):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            call()
        with torch.cuda.graph(graph, stream=stream):
            results = call()
        return lambda: graph.replay() or results

    calls = lambda: (project(x, weight, mask),), by_pullback if peer == "hotloop vjp" else both
    return [*map(captured, calls)] if peer == "hotloop+graphs" else calls


def jax_calls(*tensors):
    import jax

    x, weight, mask, cotangent = map(jax.dlpack.from_dlpack, tensors)

    def project(x, weight, mask):
        return (jax.nn.relu(x @ weight - THRESHOLD) * mask,)

    def both(x, weight, mask, cotangent):
        y, pullback = jax.vjp(lambda x, weight: project(x, weight, mask)[0], x, weight)
        return y, *pullback(cotangent)

    forward = functools.partial(jax.jit(project), x, weight, mask)
    return forward, functools.partial(jax.jit(both), x, weight, mask, cotangent)


def tune(calls):
    """Make the products hot, and let their tiles be raced, as the other compilers' have been."""
    for _ in range(2):
        for call in calls:
            start = time.perf_counter()
            for _ in range(1200):
                call()
                if time.perf_counter() - start > 1:
                    break
        hotloop.wait()


def cuda_contenders(size, peers):
    """Each peer's two calls, compiled and checked."""
    import torch

    batch, length, _, heads, latent = size
    operands = [torch.from_numpy(a).to("cuda", torch.bfloat16) for a in numpy_operands(size)]
    torch.manual_seed(0)
    operands.append(torch.randn(batch, heads, length, latent, device="cuda", dtype=torch.bfloat16))
    torch.compiler.reset()

    def corners(results):
        tensors = (r.detach() if torch.is_tensor(r) else torch.from_dlpack(r) for r in results)
        return [tensor[-1, -1].float() for tensor in tensors]

    wanted = corners(torch_calls("eager", *operands)[1]())
    for peer in peers:
        calls = jax_calls(*operands) if peer == "jax" else torch_calls(peer, *operands)
        for call in calls:
            for ours, theirs in zip(corners(call()), wanted, strict=False):
                assert (ours - theirs).norm() < 0.1 * theirs.norm(), f"{peer} is wrong"
        if peer in ("hotloop", "hotloop vjp"):
            tune(calls)
        yield peer, calls


def time_on_cuda(size, peer, calls):
    import torch

    def wait(results):
        for result in results:
            getattr(result, "block_until_ready", torch.cuda.synchronize)()

    columns = []
    for name, call in zip(("forward", "both"), calls, strict=True):
        torch.cuda.synchronize()
        time.sleep(0.5)  # so that no contender starts on a GPU that other work has slowed
        taken = milliseconds(call, wait)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        peak = (torch.cuda.max_memory_allocated() - before) / 2**20
        measurable = peer != "jax" and "graphs" not in peer  # These have pools of their own.
        columns.append(f"{name} {taken:7.4f} ms" + f" {peak:6.0f} MiB" * measurable)
    report(size, peer, *columns)


def on_cuda(size, options):
    for peer, calls in cuda_contenders(size, options.peers):
        time_on_cuda(size, peer, calls)


# WebGPU.

NAIVE = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> weight: array<f32>;
@group(0) @binding(2) var<storage, read> mask: array<f32>;
@group(0) @binding(3) var<storage, read_write> y: array<f32>;
@group(0) @binding(4) var<uniform> size: vec4<u32>;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) at: vec3<u32>) {
    let T = size.x; let E = size.y; let H = size.z; let L = size.w;
    if at.x >= L || at.y >= T { return; }
    var total = 0.0;
    for (var e = 0u; e < E; e++) {
        total += x[(at.z / H * T + at.y) * E + e] * weight[(at.z % H * E + e) * L + at.x];
    }
    y[(at.z * T + at.y) * L + at.x] = max(total - THRESHOLD, 0.0) * mask[at.x];
}
""".replace("THRESHOLD", str(THRESHOLD))


def naive_shader(gpu, size, operands):
    """One thread for each output. Gives the call, and the buffer that it fills."""
    batch, length, _, heads, latent = size
    buffers = [gpu.create_buffer_with_data(data=array, usage="STORAGE") for array in operands]
    y = gpu.create_buffer(size=4 * batch * heads * length * latent, usage="STORAGE|COPY_SRC")
    buffers += [y, gpu.create_buffer_with_data(data=np.uint32(size[1:]), usage="UNIFORM")]
    stage = {"module": gpu.create_shader_module(code=NAIVE), "entry_point": "main"}
    pipeline = gpu.create_compute_pipeline(layout="auto", compute=stage)
    entries = [{"binding": k, "resource": {"buffer": b}} for k, b in enumerate(buffers)]
    group = gpu.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def call():
        encoder = gpu.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        compute.dispatch_workgroups(-(-latent // 16), -(-length // 16), batch * heads)
        compute.end()
        gpu.queue.submit([encoder.finish()])

    return call, y


def on_webgpu(size, options):
    from hotloop.adaptive.state import shared_state

    device, operands = shared_state().backend("webgpu").device, numpy_operands(size)
    x, weight, mask = map(device.asarray, operands)
    naive, buffer = naive_shader(device.gpu, size, operands)
    fused = functools.partial(ops.relu_lowrank, x, weight, THRESHOLD, mask)
    naive()
    wanted = np.frombuffer(device.gpu.queue.read_buffer(buffer, 0, 1 << 16), np.float32)
    np.testing.assert_allclose(np.asarray(fused()[0, 0]).ravel()[: wanted.size], wanted, atol=1e-4)
    ours, theirs = (milliseconds(call, lambda _: device.wait()) for call in (fused, naive))
    report(
        size, device.info().name, f"hotloop {ours:.3f} ms", f"one thread per output {theirs:.3f} ms"
    )


# The CPU.


def on_cpu(size, options):
    x, weight, mask = numpy_operands(size)
    calls = {
        "hotloop": functools.partial(ops.relu_lowrank, x, weight, THRESHOLD, mask),
        "plain, jitted": functools.partial(hotloop.jit(plain, mode="sync"), x, weight, mask),
        "NumPy": functools.partial(plain, x, weight, mask),
    }
    wanted = plain(x, weight, mask)
    for name, call in calls.items():
        np.testing.assert_allclose(call()[-1], wanted[-1], atol=1e-4)
        time.sleep(0.2)  # until the threads of BLAS have stopped spinning
        taken = milliseconds(call)
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        report(size, name, f"{taken:8.2f} ms", f"{peak:5.0f} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=SIZES)
    parser.add_argument("--sizes", type=int, nargs="+", help="by their places in the list")
    parser.add_argument("--size", type=int, nargs=5, metavar=tuple("BTEHL"))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="on CUDA")
    options = parser.parse_args()
    listed = SIZES[options.device]
    sizes = [listed[k] for k in options.sizes or range(len(listed))]
    for size in [tuple(options.size)] if options.size else sizes:
        {"cuda": on_cuda, "webgpu": on_webgpu, "cpu": on_cpu}[options.device](size, options)


if __name__ == "__main__":
    main()

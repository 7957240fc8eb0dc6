"""How each framework turns a kernel's source into something to call."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from suite.kernels import Kernel


@dataclass(frozen=True)
class Memory:
    """Where an implementation keeps its arrays."""

    place: Callable[[np.ndarray], Any] = np.copy
    """Return a new copy of a host array, ready for use."""
    fetch: Callable[[Any], Any] = lambda value: value
    finish: Callable[[Any], Any] = lambda result: result
    """Block until the call that returned this result is done."""


@dataclass(frozen=True)
class Implementation:
    function: Callable[..., Any]
    memory: Memory


def cupy_memory() -> Memory:
    import cupy

    def finish(result: Any) -> Any:
        cupy.cuda.Device().synchronize()
        return result

    return Memory(
        place=lambda array: finish(cupy.array(array)),
        fetch=lambda value: value.get() if isinstance(value, cupy.ndarray) else value,
        finish=finish,
    )


def plain(kernel: Kernel, port: str, preset: str, device: str) -> Implementation:
    """A source that carries its own decorators, if it needs any."""
    function = getattr(kernel.load(port), kernel.function_name)
    return Implementation(function, cupy_memory() if device == "cuda" else Memory())


def with_hotloop(**options: Any) -> Callable[..., Implementation]:
    def prepare(kernel: Kernel, port: str, preset: str, device: str) -> Implementation:
        import hotloop

        source = plain(kernel, port, preset, device)
        return Implementation(hotloop.jit(source.function, device=device, **options), source.memory)

    return prepare


def with_numba(kernel: Kernel, port: str, preset: str, device: str) -> Implementation:
    """Numba needs a decorator on every helper too."""
    import numba

    module = kernel.load(port)
    for name, function in inspect.getmembers(module, inspect.isfunction):
        if function.__module__ == module.__name__:
            setattr(module, name, numba.njit(function, cache=True))
    return Implementation(getattr(module, kernel.function_name), Memory())


def numba_port(kernel: Kernel, port: str, preset: str, device: str) -> Implementation:
    source = plain(kernel, port, preset, device)
    if hasattr(source.function, "enable_caching"):
        source.function.enable_caching()
    return source


def with_jax(kernel: Kernel, port: str, preset: str, device: str) -> Implementation:
    import jax

    jax.config.update("jax_platforms", device)
    jax.config.update("jax_enable_x64", True)
    memory = Memory(
        place=lambda array: jax.block_until_ready(jax.numpy.array(array)),
        fetch=np.asarray,
        finish=jax.block_until_ready,
    )
    return Implementation(getattr(kernel.load(port), kernel.function_name), memory)


def with_dace(kernel: Kernel, port: str, preset: str, device: str) -> Implementation:
    """Compile with DaCe's automatic optimiser. The program takes its sizes as named symbols."""
    import dace
    from dace.sdfg.utils import load_precompiled_sdfg
    from dace.transformation.auto.auto_optimize import auto_optimize

    if built := next(
        Path(dace.Config.get("default_build_folder")).glob("*/build/libnpbench*.so"), None
    ):
        compiled = load_precompiled_sdfg(str(built.parents[1]))
    else:
        graph = getattr(kernel.load(port), kernel.function_name).to_sdfg(simplify=True)
        compiled = auto_optimize(graph, dace.DeviceType.CPU).compile()
    names, sizes = kernel.info["input_args"], kernel.parameters(preset)
    return Implementation(lambda *values: compiled(**sizes | dict(zip(names, values))), Memory())


@dataclass(frozen=True)
class Framework:
    """One column of the report."""

    title: str
    package: str
    """What must be installed."""
    devices: tuple[str, ...]
    ports: tuple[str, ...]
    """The sources to try; the fastest right one counts."""
    prepare: Callable[[Kernel, str, str, str], Implementation]
    style: Literal["unchanged", "port", "pure port"]
    """What the source promises, and so what `validation` can ask of it."""


CPU, CUDA = ("cpu",), ("cuda",)
NUMPY = ("numpy",)
NUMBA_PORTS = tuple(f"numba_{flavour}" for flavour in ("n", "np", "npr", "o", "op", "opr"))

STRICT = "strict"
"""Not a contestant: hotloop again, untimed, to see whether all of a kernel compiles."""

FRAMEWORKS = {
    "hotloop": Framework("hotloop", "hotloop", CPU + CUDA, NUMPY, with_hotloop(), "unchanged"),
    STRICT: Framework(
        "strict", "hotloop", CPU + CUDA, NUMPY, with_hotloop(strict=True, mode="sync"), "unchanged"
    ),
    "fastmath": Framework("fastmath", "hotloop", CPU, NUMPY, with_hotloop(fastmath=True), "port"),
    "numba": Framework("Numba", "numba", CPU, NUMPY, with_numba, "port"),
    "numba-port": Framework("Numba port", "numba", CPU, NUMBA_PORTS, numba_port, "port"),
    "cupy": Framework("CuPy port", "cupy", CUDA, ("cupy",), plain, "port"),
    "jax": Framework("JAX port", "jax", CPU + CUDA, ("jax", "jax_lib"), with_jax, "pure port"),
    "dace": Framework("DaCe port", "dace", CPU, ("dace",), with_dace, "port"),
}

"""`hotloop doctor`: what this machine offers hotloop, and what is missing."""

from __future__ import annotations

import argparse
import json
import logging
import os
import platform
from collections.abc import Callable, Iterator
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import hotloop
from hotloop.adaptive.state import shared_state
from hotloop.backends.platforms import unrecognised
from hotloop.cli import cache
from hotloop.lowering.products import library

EXAMPLES = "  hotloop doctor\n  hotloop doctor --json"
_FEATURES = "sse4.2 avx avx2 fma avx512f avx512bw avx512vl avx512dq neon sve sve2".split()
_SETTINGS = ("HOTLOOP_MODE", "HOTLOOP_NUM_THREADS", "HOTLOOP_CACHE_DIR", "HOTLOOP_LOG")
_EXTRAS = {"distributed": ("Dask clusters", "dask")}
Json = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    """The status is 1 if something keeps code from being compiled for the CPU."""
    logging.getLogger("hotloop").addFilter(lambda record: False)  # All of it is in the findings.
    found = examine()
    print(json.dumps(found, indent=2) if arguments.json else "\n".join(_lines(found)))
    return int(bool(found["problems"]))


def examine() -> Json:
    problems: list[str] = []

    def attempt(question: Callable[[], Any]) -> Any:
        try:
            return question()
        except Exception as error:
            if str(error) not in problems:
                problems.append(str(error))
            return None

    gpus, store = {name: _gpu(name) for name in ("cuda", "webgpu")}, shared_state().store.info()
    missing = [f"{name}: {gpu['reason']}" for name, gpu in gpus.items() if not gpu["available"]]
    missing += [
        f"{use}: pip install 'hotloop[{extra}]'"
        for package, (use, extra) in _EXTRAS.items()
        if not _version(package)
    ]
    return {
        "versions": {"hotloop": hotloop.__version__, "python": platform.python_version()}
        | {name: _version(name) for name in ("numpy", "llvmlite")},
        "platform": platform.platform(),
        "cpu": attempt(_cpu),
        "threads": attempt(_threads),
        "blas": attempt(_blas),
        "compiles": bool(attempt(_compiles)),
        "gpus": gpus,
        "store": cache.as_json(store) | {"problem": store.problem or _unwritable(store.path)},
        "environment": {name: os.environ[name] for name in _SETTINGS if name in os.environ},
        "missing": missing,
        "problems": problems,
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _cpu() -> Json:
    from hotloop.backends.cpu.target import host_target

    target = host_target()
    features = [name for name in _FEATURES if target.has(name)]
    return {"name": target.cpu, "features": features, "vector_bits": target.vector_bytes * 8}


def _threads() -> Json:
    from hotloop.backends.cpu.pool import thread_count

    return {"used": thread_count(), "cores": os.cpu_count()}


def _blas() -> Json:
    build = np.show_config("dicts").get("Build Dependencies", {}).get("blas", {})
    return {
        "name": build.get("name") if build.get("found") else None,
        "version": build.get("version"),
        "kernels": library.kernels(),
        "is_narrow": library.is_narrow(),
    }


def _probe(x: Any) -> Any:
    return (x * 2 + 1).sum()


def _compiles() -> bool:
    if reason := unrecognised():
        raise RuntimeError(f"everything runs in Python: {reason}")
    if os.environ.get("HOTLOOP_MODE") == "off":
        return False
    jitted = hotloop.jit(_probe, mode="sync", strict=True)
    if jitted(np.arange(100.0)) != 10_000 or not jitted.stats().native_calls:
        raise RuntimeError("a small function did not compile, or gave a wrong result")
    return True


def _gpu(name: str) -> Json:
    try:
        device = shared_state().backend(name).device  # type: ignore[attr-defined]
        return {"available": True, **asdict(device.info())}
    except Exception as error:
        return {"available": False, "reason": str(error)}


def _unwritable(path: Path) -> str | None:
    nearest = next(item for item in (path, *path.parents) if os.path.exists(item))
    if nearest != path and not nearest.is_dir():
        return f"{nearest} is not a folder"
    return None if os.access(nearest, os.W_OK) else f"{nearest} cannot be written to"


def _lines(found: Json) -> Iterator[str]:
    cpu, threads, blas, store = (found[name] for name in ("cpu", "threads", "blas", "store"))
    used = cache.size(store["code_bytes"] + store["record_bytes"])
    rows: dict[str, list[str]] = {
        "Versions": [", ".join(f"{name} {v}" for name, v in found["versions"].items())],
        "Platform": [found["platform"]],
        "CPU": [
            f"{cpu['name']}, {cpu['vector_bits']}-bit vectors: {' '.join(cpu['features'])}"
            if cpu
            else "unknown"
        ],
        "Threads": [f"{threads['used']}, of {threads['cores']} cores" if threads else "unknown"],
        "BLAS": list(_blas_lines(blas)),
        "Compiler": ["works" if found["compiles"] else "is not in use"],
        "GPUs": [_gpu_line(name, gpu) for name, gpu in found["gpus"].items() if gpu["available"]]
        or ["none"],
        "Store": [f"{store['path']}, {used} of {cache.size(store['max_bytes'])}"]
        + [store["problem"]] * bool(store["problem"]),
        "Settings": [f"{name}={value}" for name, value in found["environment"].items()],
        "Missing": found["missing"] or ["nothing"],
        "Problems": found["problems"],
    }
    for label, items in rows.items():
        for k, item in enumerate(items):
            yield f"{'' if k else label:<10}{item}"


def _blas_lines(blas: Json | None) -> Iterator[str]:
    if not blas or not blas["name"]:
        yield "none, so large matrix products are slow"
        return
    yield f"{blas['name']} {blas['version']}"
    if blas["is_narrow"]:
        yield f"its {blas['kernels']} kernels are for an older processor; is OPENBLAS_CORETYPE set?"


def _gpu_line(name: str, gpu: Json) -> str:
    words = [f"{name}: {gpu['name']}"]
    words += [f"{gpu['memory'] / 2**30:.0f} GiB"] * bool(gpu["memory"])
    words += ["runs on the CPU"] * gpu["is_software"]
    words += [f"lacks {' and '.join(gpu['lacks'])}"] * bool(gpu["lacks"])
    return ", ".join(words)

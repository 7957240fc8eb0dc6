"""One run in a process of its own. Imports and decorators come before the clock starts."""

import inspect
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from cold import programs
from suite import frameworks
from suite.kernels import Kernel


def spawn(task: str, cache: Path, timeout: float, **job: Any) -> Any:
    """The task's result, or None if the process fails or overruns."""
    search_path = [str(Path(__file__).parents[1]), *map(os.path.abspath, sys.path)]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(search_path),
        "HOTLOOP_CACHE_DIR": str(cache / "hotloop"),
        "NUMBA_CACHE_DIR": str(cache / "numba"),
    }
    command = [sys.executable, "-m", "cold.worker", task, json.dumps(job)]
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return None
    return json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else None


def decorated(function: Any, framework: str) -> Any:
    if framework == "hotloop":
        import hotloop

        return hotloop.jit(function)
    if framework == "numba":
        import numba

        return numba.njit(function, cache=True)
    return function


def load(name: str, framework: str, checkout: str) -> tuple[Any, Any]:
    """A function that makes one call and returns its time, and the function that it calls."""
    if name in programs.NO_GAIN:
        function, supply = programs.NO_GAIN[name]
        function, calls, memory = decorated(function, framework), supply(), frameworks.Memory()
    else:
        kernel = Kernel.read(Path(checkout), name)
        if framework == "jax":
            port = frameworks.with_jax(kernel, "jax", "S", "cpu")
            function, memory = port.function, port.memory
        else:
            module, memory = kernel.load("numpy"), frameworks.Memory()
            for key, own in inspect.getmembers(module, inspect.isfunction):
                if own.__module__ == module.__name__ and (
                    framework == "numba" or key == kernel.function_name
                ):
                    setattr(module, key, decorated(own, framework))
            function = getattr(module, kernel.function_name)
        inputs = kernel.inputs("S")
        written = set(kernel.info["array_args"] if kernel.info["output_args"] else ())
        placed = {k: memory.place(v) if isinstance(v, np.ndarray) else v for k, v in inputs.items()}
        calls = iter(
            lambda: [memory.place(inputs[k]) if k in written else v for k, v in placed.items()],
            None,
        )

    def call() -> float:
        arguments = next(calls)
        start = time.perf_counter()
        memory.finish(function(*arguments))
        return time.perf_counter() - start

    return call, function


def first_call(name: str, framework: str, checkout: str) -> float:
    return load(name, framework, checkout)[0]()


def pace(name: str, checkout: str, durations: list[float], cap: float) -> list[tuple[int, float]]:
    """How many calls plain NumPy makes in each duration, and the time that they take."""
    call, found, calls, total = load(name, "numpy", checkout)[0], [], 0, 0.0
    for duration in durations:
        while total < min(duration, cap):
            calls, total = calls + 1, total + call()
        scale = max(duration / total, 1)
        found.append((round(calls * scale), total * scale))
    return found


def totals(name: str, framework: str, checkout: str, counts: list[int], cap: float) -> list[float]:
    """The time up to each count of calls. Past the cap, calls are taken to keep their pace."""
    call, found, times = load(name, framework, checkout)[0], [], []
    total, deadline = 0.0, None
    for count in counts:
        while len(times) < count and (len(times) < 5 or time.perf_counter() < deadline):
            times.append(call())
            total, deadline = total + times[-1], deadline or time.perf_counter() + cap
        recent = times[-max(len(times) // 4, 1) :]
        found.append(total + (count - len(times)) * sum(recent) / len(recent))
    return found


def in_turns(name: str, durations: list[float], cap: float) -> list[float]:
    """The plain time over the jitted time, up to each duration. One call in five is a plain one."""
    plain, jitted = (load(name, framework, "")[0] for framework in ("numpy", "hotloop"))
    plain()  # Neither pays for starting NumPy's libraries.
    found, turns, total = [], [], 0.0
    for duration in durations:
        while total < min(duration, cap):
            times = [call() for call in (jitted, jitted, plain, jitted, jitted)]
            turns.append((4 * times[2], sum(times) - times[2]))
            total += 4 * times[2]
        recent = [sum(side) for side in zip(*turns[-max(len(turns) // 8, 1) :])]
        rest = max(duration - total, 0)
        found.append((total + rest) / (sum(t for _, t in turns) + rest * recent[1] / recent[0]))
    return found


def until_native(name: str, checkout: str, framework: str) -> tuple[float, int]:
    """Seconds from the first call until compiled code has run, and hotloop's compilations."""
    call, function = load(name, framework, checkout)
    total = call()
    if framework != "hotloop":
        return total, 0
    import hotloop

    while not function.stats().native_calls and total < 3:
        total += call()
    compilations = function.stats().compilations
    call()
    hotloop.wait()
    return total, compilations


def long_call(framework: str, limit: int) -> tuple[float, int]:
    function = decorated(programs.collatz_steps, framework)
    start = time.perf_counter()
    result = function(limit)
    return time.perf_counter() - start, result


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))

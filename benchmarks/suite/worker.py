"""Check and time one implementation of one kernel, in a process of its own.

A crash or a hang then costs one cell of the table, and no framework's threads, caches or memory
disturb another's. NumPy is timed in hotloop's process, in turns with it.
"""

import dataclasses
import importlib.util
import json
import logging
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from suite import frameworks, timing, validation
from suite.kernels import Kernel

READY = "ready"
"""The file by which a process says that it waits to be timed."""
WARM_UP_SECONDS = 2.0
"""Calls that stay in Python for this long, waits for the compiler aside, are taken to stay so."""
SETTLING_CALLS, SETTLING_SECONDS = 20, 0.2
"""Once native code runs, the runtime gets this much to decide whether to keep it."""


@dataclass(frozen=True)
class Job:
    checkout: str
    kernel: str
    preset: str
    device: str
    framework: str
    port: str
    budget: float
    builds: str | None = None
    """Where Numba and DaCe keep what they compile, if it is to outlast the job."""
    times_numpy: bool = True

    def result(self, **fields: Any) -> "Result":
        return Result(**{"port": self.port, **fields})


@dataclass(frozen=True)
class Result:
    status: Literal["ok", "wrong", "fault", "error", "crash", "timeout", "no port"]
    detail: str = ""
    port: str | None = None
    seconds: float | None = None
    baseline_seconds: float | None = None
    first_call_seconds: float | None = None
    first_call_processor_seconds: float | None = None
    """With compiling, which other processes' work does not stretch as it does the clock."""
    native: bool | None = None
    """For hotloop, whether generated code ran in the timed calls."""


class Caller:
    """Calls an implementation, always on the kernel's original input values."""

    def __init__(self, implementation: frameworks.Implementation, inputs: dict[str, Any]):
        self.function, self.memory = implementation.function, implementation.memory
        self.originals = {k: v for k, v in inputs.items() if isinstance(v, np.ndarray)}
        self.arguments = dict(inputs)
        self.stale = list(self.originals)

    def call(self) -> tuple[Any, float]:
        """Copy afresh the arrays that a call writes, then time one call."""
        self.arguments |= {name: self.memory.place(self.originals[name]) for name in self.stale}
        function, arguments, finish = self.function, [*self.arguments.values()], self.memory.finish
        start = time.perf_counter()
        result = finish(function(*arguments))
        return result, time.perf_counter() - start

    def sample(self) -> float:
        # A result that stayed alive would pin the heap, and spare the rival some page faults.
        return self.call()[1]

    def observe(self) -> tuple[validation.Outcome, float]:
        """Make a call, fetch what it produced, and note which arrays it wrote."""
        result, seconds = self.call()
        arrays = {name: self.memory.fetch(self.arguments[name]) for name in self.originals}
        self.stale = [k for k, v in arrays.items() if not np.array_equal(v, self.originals[k])]
        results = result if isinstance(result, tuple | list) else [result]
        fetched = [self.memory.fetch(each) for each in results if each is not None]
        return validation.Outcome(fetched, arrays), seconds

    def share_inputs(self, other: "Caller") -> None:
        """Read the host arrays that `other` reads, so that their placement favours neither."""
        for name, array in other.arguments.items():
            if isinstance(array, np.ndarray) and name not in other.stale:
                self.arguments[name] = array


class Faults(logging.Handler):
    """Collects the compiler faults that hotloop logs before it goes on in Python."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def warm_up(caller: Caller) -> None:
    """Call a jitted function as a user's program would, until the runtime has made up its mind."""
    import hotloop

    hotloop.wait()
    calls, spent = 0, 0.0
    while not caller.function.stats().native_calls and (spent < WARM_UP_SECONDS or calls < 3):
        calls, spent = calls + 1, spent + caller.sample()
        hotloop.wait()
    calls, spent = 0, 0.0
    while calls < SETTLING_CALLS and spent < SETTLING_SECONDS:
        calls, spent = calls + 1, spent + caller.sample()
        hotloop.wait()


def wait_for_turn() -> None:
    """Say that all is compiled, and stand still until the other processes do too."""
    Path(READY).touch()
    sys.stdin.read()


def processor_seconds() -> float:
    """Of this process and of the compilers that it has run."""
    return sum(os.times()[:4])


def measure(job: Job) -> Result:
    kernel = Kernel.read(Path(job.checkout), job.kernel)
    framework = frameworks.FRAMEWORKS[job.framework]
    inputs = kernel.inputs(job.preset)
    if importlib.util.find_spec(framework.package):
        importlib.import_module(framework.package)
    start = processor_seconds()
    caller = Caller(framework.prepare(kernel, job.port, job.preset, job.device), inputs)
    first, seconds = caller.observe()
    result = Result("ok", port=job.port, first_call_seconds=seconds)
    result = dataclasses.replace(result, first_call_processor_seconds=processor_seconds() - start)
    numpy = Caller(frameworks.plain(kernel, "numpy", job.preset, "cpu"), inputs)
    expected, _ = numpy.observe()
    if problem := validation.difference(expected, first, kernel, framework.style):
        return Result("wrong", f"first call: {problem}", job.port)
    if job.framework == frameworks.STRICT:
        return dataclasses.replace(result, native=caller.function.stats().native_calls > 0)

    wait_for_turn()
    numpy.share_inputs(caller)
    samplers = [caller.sample] + [numpy.sample] * (job.times_numpy and job.device == "cpu")
    if framework.package == "hotloop":
        import hotloop

        warm_up(caller)
        before = caller.function.stats()
        seconds, *baseline = timing.medians(samplers, job.budget, between_turns=hotloop.wait)
        after = caller.function.stats()
        share = (after.native_calls - before.native_calls) / (after.calls - before.calls)
        result = dataclasses.replace(result, native=share > 0.5)
        # Its first call ran in Python.
        if problem := validation.difference(expected, caller.observe()[0], kernel, framework.style):
            return Result("wrong", f"warm call: {problem}", job.port, None, *baseline)
    else:
        seconds, *baseline = timing.medians(samplers, job.budget)
    return dataclasses.replace(result, seconds=seconds, baseline_seconds=next(iter(baseline), None))


def main(job_text: str, answer: str) -> None:
    job, faults = Job(**json.loads(job_text)), Faults()
    logging.getLogger("hotloop").addHandler(faults)
    try:
        result = measure(job)
    except Exception as error:
        result = Result("error", f"{type(error).__name__}: {error}", job.port)
    if faults.messages and result.status == "ok":
        result = Result("fault", faults.messages[0], job.port)
    Path(answer).write_text(json.dumps(vars(result)), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Check and time one case under one compiler, in a process of its own."""

import contextlib
import copy
import importlib
import io
import json
import logging
import os
import random
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from real.cases import CASES
from real.comparing import differences
from real.loading import Checkout, WindowClosed
from suite import timing
from suite.worker import Faults, wait_for_turn

WARM_UP_SECONDS, WARM_UP_CALLS = 1.0, 12
"""hotloop is called for this long, waits for its compiler aside, and at least this often."""


@dataclass(frozen=True)
class Job:
    folder: str
    case: str
    framework: str
    budget: float  # seconds of timing. With none, hotloop compiles at first sight and explains.
    compile_limit: float  # seconds for a peer's first two calls
    builds: str | None = None

    def result(self, **fields: Any) -> "Result":
        return Result(**fields)


@dataclass(frozen=True)
class Result:
    status: str  # ok, wrong, fault, error, crash or timeout
    detail: str = ""
    seconds: float | None = None
    python_seconds: float | None = None
    losses: dict[str, float] = field(default_factory=dict)

    @property
    def speed_up(self) -> float | None:
        return self.python_seconds / self.seconds if self.seconds and self.python_seconds else None


class OutOfTime(BaseException):
    """Not an `Exception`, which a compiler would catch to try another way."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise OutOfTime

    previous = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds, 0.5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@dataclass
class Caller:
    """Calls a function, always on a fresh copy of the arguments and from the same random state."""

    function: Callable[..., Any]
    arguments: list[Any]
    checkout: Checkout
    rebound: list[tuple[dict[str, Any], str, Any]] = field(default_factory=list)
    """Globals that are set for the time of a call."""

    def call(self) -> tuple[dict[str, Any], float]:
        arguments, output = copy.deepcopy(self.arguments), io.StringIO()
        np.random.seed(1)
        random.seed(1)
        self.checkout.window.reopen()
        before = [(names, name, names[name]) for names, name, _ in self.rebound]
        try:
            for names, name, value in self.rebound:
                names[name] = value
            with contextlib.redirect_stdout(output), np.errstate(all=None):
                result, seconds = self.timed(arguments)
        finally:
            for names, name, value in before:
                names[name] = value
        effects = {
            "result": result,
            "arguments": arguments,
            "random state": (np.random.get_state(), random.getstate()),
            "output": output.getvalue(),
            "plots": self.checkout.window.shown,
        }
        return effects, seconds

    def timed(self, arguments: list[Any]) -> tuple[Any, float]:
        start = time.perf_counter()
        try:
            result = self.function(*arguments)
        except WindowClosed:
            result = None
        return result, time.perf_counter() - start

    def sample(self) -> float:
        return self.call()[1]

    def difference(self, expected: dict[str, Any], *, same_types: bool) -> str | None:
        effects = self.call()[0]
        found = (differences(expected[k], effects[k], k, same_types=same_types) for k in expected)
        return next((problem for problems in found for problem in problems), None)


def under_numba(plain: Caller) -> tuple[Caller, str]:
    """With `njit` on it and on each function of its project or, failing that, in object mode."""
    import numba

    def compiled(value: Any) -> Any:
        return numba.njit(value) if isinstance(value, FunctionType) else value

    modules = plain.checkout.modules()
    names = {module.__name__ for module in modules}
    helpers = [
        (vars(module), name, compiled(value))
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, FunctionType) and value.__module__ in names
    ]
    arguments = list(map(compiled, plain.arguments))
    caller = Caller(compiled(plain.function), arguments, plain.checkout, helpers)
    try:
        caller.call()
    except Exception:  # Some of its refusals are plain assertions.
        return replace(plain, function=numba.jit(plain.function, forceobj=True)), "object mode"
    return caller, ""


def under_torch(plain: Caller) -> tuple[Caller, str]:
    import torch

    return replace(plain, function=torch.compile(plain.function)), ""


def import_peer(name: str) -> None:
    """Ahead of the time limit, and of the stand-ins for packages that it may look for."""
    # Each process has one core, and torch need not try out the processor's instructions anew.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
    importlib.import_module("torch._inductor.compile_fx" if name == "torch" else name)


def warm_up(caller: Caller, expected: dict[str, Any], job: Job) -> str | None:
    """Call until all is compiled. Says what is wrong, if a call is."""
    ours, calls, spent = job.framework == "hotloop", 0, 0.0
    while calls < 2 or (ours and job.budget and (calls < WARM_UP_CALLS or spent < WARM_UP_SECONDS)):
        start = time.perf_counter()
        if wrong := caller.difference(expected, same_types=ours):
            return f"call {calls + 1}: {wrong}"
        calls, spent = calls + 1, spent + time.perf_counter() - start
        if ours:
            sys.modules["hotloop"].wait()
    return None


def measure(job: Job) -> Result:
    case, ours, detail = CASES[job.case], job.framework == "hotloop", ""
    if not ours:
        import_peer(job.framework)
    checkout = Checkout(Path(job.folder, case.project))
    np.random.seed(0)
    function, *arguments = case.prepare(checkout, np.random.default_rng(0))
    plain = Caller(function, arguments, checkout)
    expected = plain.call()[0]
    if ours:
        import hotloop

        mode = "adaptive" if job.budget else "sync"
        caller = replace(plain, function=hotloop.jit(function, mode=mode))
        wrong = warm_up(caller, expected, job)
    else:
        with time_limit(job.compile_limit):
            caller, detail = {"numba": under_numba, "torch": under_torch}[job.framework](plain)
            expected["arguments"] = [
                new if isinstance(old, FunctionType) else old
                for old, new in zip(expected["arguments"], caller.arguments)
            ]
            wrong = warm_up(caller, expected, job)
    if wrong:
        return Result("wrong", wrong)
    wait_for_turn()
    if not job.budget:
        return Result("ok", caller.function.explain() if ours else detail)
    between = hotloop.wait if ours else lambda: None
    seconds, python_seconds = timing.medians([caller.sample, plain.sample], job.budget, between)
    if wrong := caller.difference(expected, same_types=ours):
        return Result("wrong", f"warm call: {wrong}")
    result = Result("ok", detail, seconds, python_seconds)
    if ours:
        from real.losses import profile

        shares = profile(caller.function, caller.sample, checkout.folder, job.budget / 2)
        result = replace(result, losses=shares)
    return result


def main(job_text: str, answer: str) -> None:
    job, faults = Job(**json.loads(job_text)), Faults()
    logging.getLogger("hotloop").addHandler(faults)
    try:
        result = measure(job)
    except OutOfTime:
        result = Result("timeout", f"not compiled in {job.compile_limit:g} s")
    except Exception as error:
        result = Result("error", f"{type(error).__name__}: {error}"[:300])
    if faults.messages and result.status == "ok":
        result = Result("fault", faults.messages[0])
    Path(answer).write_text(json.dumps(vars(result)), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])

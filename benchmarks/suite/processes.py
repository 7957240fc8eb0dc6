"""Run jobs in processes of their own. They may compile side by side, but each is timed alone."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from suite.worker import READY


class Job(Protocol):
    """A dataclass. Its module is run as a script, given the job as JSON and a file to answer in."""

    framework: str
    builds: str | None  # a folder in which peers keep what they compile

    def result(self, **fields: Any) -> Any: ...


@contextlib.contextmanager
def started(job: Job, python: str | None) -> Iterator[tuple[subprocess.Popen, Path]]:
    """A job's process, and the empty folder that it has for its caches."""
    with tempfile.TemporaryDirectory(prefix="hotloop-benchmark-") as name:
        folder = Path(name)
        search_path = [Path(__file__).parents[1], *([] if python else sys.path)]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, search_path)),
            "HOTLOOP_CACHE_DIR": str(folder / "cache"),
            "NUMBA_CACHE_DIR": job.builds or str(folder / "builds"),
            "DACE_default_build_folder": job.builds or str(folder / "builds"),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        worker = type(job).__module__
        command = [python or sys.executable, "-m", worker, json.dumps(vars(job)), "result"]
        with (folder / "log").open("wb") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
            process = subprocess.Popen(
                command, cwd=folder, env=environment, process_group=0, **streams
            )
        with process:
            try:
                yield process, folder
            finally:
                stop(process)


def stop(process: subprocess.Popen) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)  # With the compilers that it started.
    process.wait()


def finish(job: Job, process: subprocess.Popen, folder: Path, timeout: float) -> Any:
    process.stdin.close()
    try:
        status = process.wait(timeout)
    except subprocess.TimeoutExpired:
        stop(process)
        return job.result(status="timeout", detail=f"over {timeout:g} s")
    if status != 0 or not (folder / "result").exists():
        last_lines = (folder / "log").read_text(encoding="utf-8", errors="replace").splitlines()
        detail = " ".join([f"exit status {status}", *last_lines[-3:]])
        return job.result(status="crash", detail=detail)
    return job.result(**json.loads((folder / "result").read_text(encoding="utf-8")))


def run_together(jobs: Sequence[Job], timeout: float, pythons: Mapping[str, str]) -> list[Any]:
    """`pythons` names the interpreter of each framework that needs its own."""
    with contextlib.ExitStack() as stack:
        running = [stack.enter_context(started(job, pythons.get(job.framework))) for job in jobs]
        deadline, late = time.monotonic() + timeout, running
        while late and time.monotonic() < deadline:
            time.sleep(0.05)
            late = [
                (p, folder)
                for p, folder in late
                if p.poll() is None and not (folder / READY).exists()
            ]
        for process, _ in late:
            stop(process)
        return [
            job.result(status="timeout", detail=f"over {timeout:g} s")
            if each in late
            else finish(job, *each, timeout)
            for job, each in zip(jobs, running)
        ]


def run_isolated(job: Job, timeout: float) -> Any:
    return run_together([job], timeout, {})[0]

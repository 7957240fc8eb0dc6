import concurrent.futures
import importlib
import math
import operator
import os
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest

from hotloop.adaptive.helper import Helper, HelperDied, JobError, JobTimeout

sys.path.insert(0, str(Path(__file__).parent))
jobs = importlib.import_module("helper_jobs")


@pytest.fixture
def helper():
    # On a busy machine the defaults would run jobs in process, and some of these jobs crash.
    helper = Helper(niceness=0, starved_after=math.inf)
    yield helper
    helper.close()


def run(helper, function, *args, timeout=60):
    return helper.submit(function, *args, timeout=timeout).result(60)


PRELUDE = """
import math, os, signal, sys, time
import helper_jobs as jobs
from hotloop.adaptive.helper import Helper
helper, folder = Helper(niceness=0, starved_after=math.inf), sys.argv[1]
def run(function, *args): return helper.submit(function, *args, timeout=60).result(60)
"""


def run_program(folder, body, status=0):
    script = folder / "program.py"
    script.write_text(PRELUDE + textwrap.dedent(body))
    done = subprocess.run(
        [sys.executable, "-X", "dev", "-W", "ignore::DeprecationWarning", script, folder],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        input="typed",
        capture_output=True,
        text=True,
        timeout=50,
        process_group=0,
    )
    assert (done.stderr, done.returncode) == ("", status)
    return done.stdout.split()


def test_jobs_share_one_other_process_and_may_be_large(helper):
    assert run(helper, os.getpid) == run(helper, os.getpid) != os.getpid()
    data = os.urandom(1 << 20)
    assert run(helper, operator.mul, data, 2) == data * 2


def test_the_process_is_set_up_to_stay_out_of_the_way():
    helper = Helper(niceness=1 + os.getpriority(os.PRIO_PROCESS, 0), starved_after=math.inf)
    helper.start(["colorsys", "no_such_module"])
    seen = run(helper, jobs.describe)
    helper.close()
    assert seen["path"] == sys.path
    assert "colorsys" in seen["modules"]
    assert "pytest" not in seen["modules"]
    assert seen["niceness"] == min(19, 1 + os.getpriority(os.PRIO_PROCESS, 0))
    assert seen["blas_threads"] == "1"


def test_order_urgency_and_cancellation(helper, tmp_path):
    helper.submit(jobs.hold, tmp_path, timeout=60)
    jobs.started(tmp_path)
    order = []
    for name in "aBcD":
        future = helper.submit(str, name, timeout=60, urgent=name.isupper())
        future.add_done_callback(lambda done: order.append(done.result()))
    unwanted = helper.submit(os.mkdir, tmp_path / "unwanted", timeout=60)
    assert unwanted.cancel()
    (tmp_path / "go").touch()
    helper.wait()
    assert order == ["B", "D", "a", "c"]
    assert not (tmp_path / "unwanted").exists()
    assert concurrent.futures.wait([unwanted], 0).done


def test_wait_covers_callbacks_and_the_jobs_that_they_submit(helper, tmp_path):
    seen = []

    def follow_up(_):
        helper.wait()
        seen.append(threading.current_thread().name)
        seen.append(helper.submit(abs, -2, timeout=60))

    helper.submit(jobs.hold, tmp_path, timeout=60).add_done_callback(follow_up)
    (tmp_path / "go").touch()
    helper.wait()
    assert seen[0] == "hotloop-helper"
    assert seen[1].result(0) == 2


@pytest.mark.parametrize(
    ("function", "args", "text"),
    [
        (jobs.fail, (), r"(?s)in fail.*ValueError: bad graph"),
        (sys.exit, (3,), "SystemExit"),
        (threading.Lock, (), "pickle"),
        (str, (threading.Lock(),), "pickle"),
    ],
)
def test_a_job_that_fails_leaves_the_process_running(helper, function, args, text):
    pid = run(helper, os.getpid)
    with pytest.raises(JobError, match=text):
        run(helper, function, *args)
    assert run(helper, os.getpid) == pid


def test_an_overrun_kills_the_process(helper, tmp_path):
    pid = run(helper, os.getpid)
    with pytest.raises(JobTimeout, match=r"0\.05 s"):
        run(helper, jobs.hold, tmp_path, timeout=0.05)
    jobs.wait_until(lambda: jobs.has_ended(pid))
    assert run(helper, os.getpid) not in (pid, os.getpid())


def test_a_timeout_holds_while_the_process_reads_nothing(helper):
    os.kill(run(helper, os.getpid), signal.SIGSTOP)
    with pytest.raises(JobTimeout):
        run(helper, len, bytes(1 << 20), timeout=0.05)


def test_a_dead_process_is_replaced(helper, caplog):
    helper.start(["colorsys"])
    for _ in range(3):
        with pytest.raises(HelperDied, match="signal 9"):
            run(helper, jobs.crash)
    pid = run(helper, os.getpid)
    os.kill(pid, signal.SIGKILL)
    jobs.wait_until(lambda: jobs.has_ended(pid))
    assert run(helper, os.getpid) not in (pid, os.getpid())
    assert "colorsys" in run(helper, jobs.describe)["modules"]
    assert caplog.records == []


@pytest.mark.parametrize("fault", ["missing", "frozen", "dies"])
def test_without_a_process_jobs_run_here_with_one_warning(
    helper, fault, tmp_path, monkeypatch, caplog
):
    if fault == "missing":
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    elif fault == "frozen":
        monkeypatch.setattr(sys, "frozen", True, raising=False)
    else:
        (tmp_path / "deadly.py").write_text("import os; os._exit(1)")
        monkeypatch.syspath_prepend(tmp_path)
        helper.start(["deadly"])
    assert run(helper, os.getpid) == run(helper, os.getpid) == os.getpid()
    with pytest.raises(JobError, match="bad graph"):
        run(helper, jobs.fail)
    assert [(record.name, record.levelname) for record in caplog.records] == [
        ("hotloop", "WARNING")
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="starvation is read from /proc")
def test_a_starved_process_is_given_up(caplog):
    caplog.set_level("INFO", "hotloop")
    helper, cores = Helper(starved_after=0.5), os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # Threads and processes started from here inherit it.
    try:
        future = helper.submit(jobs.spin_unless_in, os.getpid(), timeout=30)
        while not future.done():
            pass
    finally:
        os.sched_setaffinity(0, cores)
        helper.close()
    assert future.result() == os.getpid()
    assert ["too busy" in message for message in caplog.messages] == [True]


def test_close_cancels_everything_and_ends_the_process(helper, tmp_path):
    futures = [helper.submit(jobs.hold, tmp_path, timeout=60) for _ in range(2)]
    pid = jobs.started(tmp_path)
    helper.close()
    assert all(future.cancelled() for future in futures)
    jobs.wait_until(lambda: jobs.has_ended(pid))
    assert run(helper, os.getpid) not in (pid, os.getpid())


def test_the_users_streams_main_module_and_ctrl_c_are_left_alone(tmp_path):
    program = """
        print("main", repr(run(jobs.chatter)), sys.stdin.read())
        pid = run(os.getpid)
        try:
            os.killpg(0, signal.SIGINT)
            time.sleep(60)
        except KeyboardInterrupt:
            print(run(os.getpid) == pid)
        """
    assert run_program(tmp_path, program) == ["main", "''", "typed", "True"]


def test_a_closed_standard_input_stays_closed(tmp_path):
    program = """
        os.close(0)
        print(run(os.getpid) != os.getpid(), os.open(os.devnull, os.O_RDONLY))
        """
    assert run_program(tmp_path, program) == ["True", "0"]


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("jobs.crash()", -signal.SIGKILL)])
def test_the_process_ends_with_its_parent_in_mid_job(tmp_path, ending, status):
    program = f"""
        helper.submit(jobs.hold, folder, timeout=60).add_done_callback(print)
        jobs.started(folder)
        {ending}
        """
    assert run_program(tmp_path, program, status) == []
    jobs.wait_until(lambda: jobs.has_ended(jobs.started(tmp_path)))


def test_exit_straight_after_submit_is_silent(tmp_path):
    assert run_program(tmp_path, "helper.submit(time.sleep, 60, timeout=60)") == []


def test_exit_and_fork_wait_for_a_job_that_runs_in_process(tmp_path):
    program = """
        import logging
        logging.disable()
        sys.executable = ""
        for name in ("fork", "exit"):
            os.mkdir(place := os.path.join(folder, name))
            helper.submit(jobs.finish_slowly, place, timeout=60)
            jobs.wait_until(lambda: os.listdir(place))
            if name == "fork":
                if os.fork() == 0:
                    os._exit("finished" in os.listdir(place))
                print(os.waitstatus_to_exitcode(os.wait()[1]))
        """
    assert run_program(tmp_path, program) == ["1"]
    assert (tmp_path / "exit" / "finished").exists()


def test_a_forked_child_starts_clean_and_leaves_the_parents_process_alone(tmp_path):
    program = """
        open_files = len(os.listdir("/dev/fd"))
        futures = [helper.submit(jobs.hold, folder, timeout=60) for _ in range(2)]
        pid = jobs.started(folder)
        if (child := os.fork()) == 0:
            helper.wait()
            print(all(future.cancelled() for future in futures))
            print(len(os.listdir("/dev/fd")) == open_files)
            print(run(os.getpid) not in (pid, os.getpid()))
            sys.exit()
        os.waitpid(child, 0)
        open(os.path.join(folder, "go"), "w").close()
        print([future.result(60) for future in futures] == [pid, pid])
        """
    assert run_program(tmp_path, program) == ["True"] * 4


def test_callbacks_get_quick_turns_and_the_switch_interval_comes_back(helper):
    before, seen = sys.getswitchinterval(), []
    with helper._working:  # The job cannot finish until its callback is there.
        future = helper.submit(abs, -1, timeout=60)
        future.add_done_callback(lambda _: seen.append(sys.getswitchinterval()))
    helper.wait()
    assert seen[0] < before
    assert sys.getswitchinterval() == pytest.approx(before)

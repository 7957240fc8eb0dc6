"""The summary, the report, and the commands that look into hotloop."""

import json
import os
import re
import shutil
import subprocess

import pytest

from commands import Folder
from hotloop.cli import COMMANDS, main

MARKUP = "<img src=x onerror=alert(1)>"
PROGRAM = """
    import io, time
    import numpy as np
    def smooth(u):
        "</code></table><script>document.body.remove()</script>"
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
    def noisy(u, log):
        log.write("".join(sorted(str(u) * 200)))
        u *= 2.0
    u = np.arange(9000.0)
    smooth(u)
    for i in range(50):
        u[i] = i * 0.5
    end = time.process_time() + 0.3
    while time.process_time() < end:
        noisy(np.zeros(300), io.StringIO())
    raise SystemExit(4)
"""


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("report"))
    script = folder.write("a <b>é.py", PROGRAM)
    words = "run", "--mode", "sync", "--summary", "--report", "out.html", script, MARKUP
    return folder.hotloop(*words), folder.path / "out.html"


def test_summary(reported):
    finished, _ = reported
    assert (finished.returncode, finished.stdout) == (4, "")
    gained, left = finished.stderr.split("Still in Python:")
    assert "smooth (a <b>é.py:4)" in gained
    assert "the loop at line 12 of the top level" in gained
    assert re.search(r"noisy \(a <b>é.py:8\): .* not compiled", left)


def test_report_in_a_browser(reported, tmp_path):
    _, page = reported
    if not (browser := shutil.which("chromium")):
        assert not os.environ.get("HOTLOOP_REQUIRE_CHROMIUM"), "chromium is not on PATH"
        pytest.skip("chromium is not on PATH")
    options = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"
    command = [browser, *options.split(), f"--user-data-dir={tmp_path}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=200).stdout
    for heading in ("Time per function and tier", "GPU routes and fallbacks", "smooth"):
        assert f"<h2>{heading}</h2>" in dom
    assert "&lt;script&gt;document.body.remove()&lt;/script&gt;" in dom
    assert "a &lt;b&gt;é.py" in dom
    assert "&lt;img src=x" in dom
    assert 'class="call tier1"' in dom
    assert 'class="work"' in dom
    elements = set(re.findall(r"<(\w+)", re.sub(r'"[^"<]*"|aria-label="[^"]*"', "", dom)))
    assert not elements & {"script", "img", "b", "link", "iframe"}


def test_summary_as_json_for_a_program_with_nothing_to_compile(folder):
    finished = folder.hotloop("run", "--json", folder.write("a.py", "print('out')"))
    assert (finished.stdout, json.loads(finished.stderr)["functions"]) == ("out\n", [])


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["run", "--report", "nowhere/out.html", "a.py"], "there is no folder"),
        (["run", "--report", "a.py", "b.py"], "would overwrite a.py"),
        (["tune", "--budget", "nan", "a.py"], "0.3 seconds or more"),
        (["check", "--calls", "0", "a.py"], "1 or more"),
        (["cache", "purge"], "clear"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(words, hint, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert hint in capsys.readouterr().err


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"examples:\n  hotloop {name}" in capsys.readouterr().out


def test_check_finds_the_line_that_differs(folder):
    script = folder.write(
        "a.py",
        """
        import numpy as np, hotloop
        @hotloop.jit(fastmath=True)
        def cancel(x, big):
            a = x * 2
            b = (a + big) - big
            return b + 1
        class Spring:
            def step(self):
                global steps
                steps += 1
                self.x += np.sin(self.x)
                self.history.append(self.x.sum())
        def main(spring):
            spring.x, spring.history = np.ones(3), []
            for i in range(3):
                print(i)
                spring.step()
        steps, spring, u = 0, Spring(), np.arange(9.0)
        main(spring)
        for k in range(20):
            u[1:] += 0.5 * u[:-1]
        print(steps, len(spring.history), spring.x, u, k, cancel(np.arange(4.0), 1e17))
        """,
    )
    finished = folder.hotloop("check", "--json", script)
    assert finished.stderr == folder.python(script, HOTLOOP_MODE="off").stdout
    assert finished.returncode == 1
    found = {each["name"]: each for each in json.loads(finished.stdout)["functions"]}
    assert found.pop("cancel")["difference"]["line"] == 6
    assert not any(each["difference"] for each in found.values())
    assert found["Spring.step"]["compared"] == 3
    assert found["the loop at line 21 of the top level"]["compared"] == 1
    assert "print" in found["main"]["skipped"]


def test_tune_stores_what_a_later_run_uses_and_cache_clears_it(folder):
    script = folder.write(
        "a.py",
        """
        import numpy as np, hotloop
        @hotloop.jit
        def f(a):
            return (a * 2 + 1).sum()
        for _ in range(12):
            f(np.ones(5000))
        print(f.stats().compilations, f.stats().native_calls > 0)
        """,
    )
    store = {"HOTLOOP_CACHE_DIR": str(folder.path / "store")}
    tuned = folder.hotloop("tune", "--budget", "0.3", "--json", script, **store)
    searches = {each["name"]: each["searches"] for each in json.loads(tuned.stdout)["functions"]}
    assert [(each["inputs"], each["stored"]) for each in searches["f"]] == [(["(5000,)"], True)]
    assert "━" in tuned.stderr
    assert folder.python(script, **store).stdout == "0 True\n"
    cleared = json.loads(folder.hotloop("cache", "clear", "--json", **store).stdout)
    assert cleared["removed"] > 2
    assert "Code:     0 entries" in folder.hotloop("cache", "info", **store).stdout


def test_doctor(folder):
    finished = folder.hotloop("doctor", "--json", HOTLOOP_NUM_THREADS="3")
    found = json.loads(finished.stdout)
    assert (finished.returncode, found["compiles"], found["threads"]["used"]) == (0, True, 3)
    assert found["cpu"]["vector_bits"] >= 128
    assert found["store"]["path"].startswith(os.environ["HOTLOOP_CACHE_DIR"])
    for name, gpu in found["gpus"].items():
        assert gpu["available"] != any(item.startswith(name) for item in found["missing"])
    broken = folder.hotloop("doctor", HOTLOOP_NUM_THREADS="many")
    assert broken.returncode == 1
    assert re.search(r"Problems +HOTLOOP_NUM_THREADS must be", broken.stdout)
    assert "a fault in hotloop" not in broken.stdout


def test_time_in_python_goes_to_the_function_that_took_it(folder):
    text = """
        import io, time
        import numpy as np, hotloop
        @hotloop.jit(mode="sync")
        def slow(u, log):
            log.write("".join(sorted(str(u) * 200)))
        @hotloop.jit(mode="sync")
        def outer(u, log, big):
            big[:] = np.sin(big)
            slow(u, log)
        outer(np.zeros(300), io.StringIO(), np.ones(1 << 20))
        end = time.process_time() + 0.3
        while time.process_time() < end:
            slow(np.zeros(300), io.StringIO())
    """
    finished = folder.hotloop("run", "--json", folder.write("main.py", text))
    rows = json.loads(finished.stderr)["functions"]
    seconds = {row["facts"]["name"]: row["python_seconds"] for row in rows}
    assert seconds["slow"] > seconds["outer"]

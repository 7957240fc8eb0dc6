"""`hotloop run` beside `python`."""

import multiprocessing

import pytest

SURROUNDINGS = """
    import os, sys, threading
    print(sys.argv, sys.path[0], __name__, __file__, __spec__ and __spec__.name, __package__)
    print(sorted(globals()), sys.modules["__main__"].__dict__ is globals(), "numpy" in sys.modules)
    for i in range(3):
        x = i * 2 + 1
    print(input().upper(), threading.active_count(), file=sys.stderr)
    sys.exit(3)
"""


@pytest.mark.parametrize(
    "words",
    [
        ["app/__main__.py", "--summary", "-m", "--", "-h", ""],
        ["-m", "app", "--include", "--", "x"],
        ["./app"],
    ],
)
def test_arguments_streams_and_status(folder, words):
    folder.write("app/__main__.py", SURROUNDINGS)
    assert folder.assert_as_python(*words, stdin="typed\n").returncode == 3


@pytest.mark.parametrize(
    "text",
    [
        b"x = (1,\n",
        b"# \xff\xfe\nprint(1)\n",
        b"import broken\n",
        b"import absent_module\n",
        b"for x in 5:\n    y = x * 2\n",
        b"raise KeyboardInterrupt\n",
        b"import sys\nsys.excepthook = lambda *a: print(a[2].tb_lineno, a[2].tb_next)\n1 / 0\n",
        b"x = 1 is 1\nfor i in range(3):\n    x = x * i + 1\n",
    ],
)
def test_errors_are_pythons_own(folder, text):
    folder.write("broken.py", "def f(:\n")
    folder.assert_as_python(folder.write("bad.py", text))


@pytest.mark.parametrize("words", [["missing.py"], ["-m", "missing"]])
def test_a_missing_program(folder, words):
    assert folder.assert_as_python(*words).returncode


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ([], "give a script"),
        (["--include", "nowhere", "a.py"], "--include nowhere"),
        (["--include", "numpy", "a.py"], "runs on numpy"),
    ],
)
def test_a_bad_command_line(folder, words, hint):
    finished = folder.hotloop("run", *words)
    assert finished.returncode == 2
    assert hint in finished.stderr


def test_any_way_of_saving_a_file_compiles(folder):
    text = "def f(n):\n\ts = 0 # café\n\tfor é in range(n):\n\t\ts += é\n\treturn s\n"
    folder.write("bom.py", text.replace("\n", "\r\n").encode("utf-8-sig"))
    folder.write("latin.py", f"# coding: latin-1\n{text}".encode("latin-1"))
    main = f"import bom, latin\n{text}print(f(9), bom.f(9), latin.f(9))\n"
    script = folder.write("main.py", main.replace("\n", "\r\n").encode("utf-8-sig"))
    finished = folder.hotloop("run", "--mode", "sync", script, HOTLOOP_LOG="info")
    assert finished.stdout == "36 36 36\n"
    assert finished.stderr.count("compiled in") + finished.stderr.count("from the store") == 3


def test_what_is_hot_is_found(folder):
    """Each part goes on until native code has run it, however busy the machine is."""
    folder.write(
        "site-packages/installed.py",
        """
        class Spring:
            def step(self, x):
                for i in range(len(x)):
                    x[i] = x[i] * 0.5 + 1
        """,
    )
    script = folder.write(
        "main.py",
        """
        import sys
        sys.path.append("site-packages")
        import numpy as np
        from installed import Spring

        def ran(name):
            live = sys.modules.get("hotloop.adaptive.live")
            paths = live.runtime().cache.paths() if live else []
            return any(p.calls and p.operation_id.startswith(name) for p in paths)

        def long_call(x):
            while not ran("long_call"):
                for i in range(20000):
                    x[i % 8] += 0.5 * i
            return "returned"

        x, spring = np.zeros(300), Spring()
        print(long_call(x))
        while not ran("<module>"):
            for k in range(20000):
                x[k % 8] = 0.5 * k
        all(ran("Spring.step") is False and not spring.step(x) for _ in iter(int, 1))
        print(k, ran("Spring.step"))
        """,
    )
    folder.write("installed/.keep", "")  # The name has to be known before the script adds its path.
    finished = folder.hotloop("run", "--include", "installed", script)
    assert (finished.stdout, finished.returncode) == ("returned\n19999 True\n", 0)


def test_a_program_about_text_never_loads_the_compiler(folder):
    script = folder.write(
        "main.py",
        """
        import sys, time
        def weigh(words):
            total = 0
            for w in words:
                total += len(w) * 2
            return total
        words = "some words to go through".split() * 100
        end = time.monotonic() + 0.5
        while time.monotonic() < end:
            weigh(words)
        print("numpy" in sys.modules)
        """,
    )
    folder.assert_as_python(script)


def test_multiprocessing_and_the_end_of_the_program(folder):
    script = folder.write(
        "main.py",
        """
        import atexit, multiprocessing
        def work(n):
            s = 0
            for i in range(n):
                s += i * i
            return s
        if __name__ == "__main__":
            atexit.register(print, "at exit")
            print(work(9))
            for method in multiprocessing.get_all_start_methods()[:2]:
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(work, [3, 4]))
            never_closed = open("out.txt", "w")
            never_closed.write("kept")
        """,
    )
    folder.assert_as_python(script, options=["--mode", "sync"])
    assert (folder.path / "out.txt").read_text() == "kept"


def test_load_ext(folder):
    pytest.importorskip("IPython")
    script = folder.write(
        "drive.py",
        r"""
        from IPython.core.interactiveshell import InteractiveShell
        from hotloop import adaptive
        shell = InteractiveShell.instance()
        for cell in (
            "def scaled(): return s * 2",
            "%load_ext hotloop",
            "import numpy as np\ndef f(a):\n    return (a * 2 + 1).sum()",
            "%%time\ns = 0\nfor i in range(9):\n    s += i\n    t = scaled() + f(np.ones(2))",
            "print(s, t, i, f(np.ones(3)))",
            "%unload_ext hotloop",
            "for j in range(9):\n    s += j * j",
        ):
            shell.run_cell(cell).raise_error()
        print(sorted({p.operation_id.split("-")[0] for p in adaptive.runtime().cache.paths()}))
        """,
    )
    finished = folder.python(script, HOTLOOP_MODE="sync", IPYTHONDIR=str(folder.path))
    assert finished.stderr == ""
    assert finished.stdout.splitlines()[-2:] == ["36 78.0 8 9.0", "['<module>', 'f']"]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_that_are_new_interpreters_compile_too(folder, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"there is no {method} here")
    script = folder.write(
        "main.py",
        """
        import multiprocessing, sys
        def work(n):
            s = 0
            for i in range(n):
                s += i * i
            return s
        def job(n):
            total, adaptive = work(n), eval("sys.modules.get('hotloop.adaptive')")
            return total, bool(adaptive and adaptive.runtime().cache.stats().hits)
        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                print(pool.map(job, [4]))
        """,
    )
    done = folder.hotloop("run", "--mode", "sync", script, method)
    assert (done.stdout, done.stderr) == ("[(14, True)]\n", "")


def test_a_top_level_loop_leaves_its_annotations(folder):
    text = """
        import sys
        total = 0.0
        for i in range(3):
            x: float = i * 0.5
            for j in range(50):
                total += x * j
        print(total, sys.modules[__name__].__annotations__)
    """
    script = folder.write("main.py", text)
    assert "float" in folder.assert_as_python(script, options=["--mode", "sync"]).stdout
    assert (
        "compiled in"
        in folder.hotloop(
            "run", "--mode", "sync", script, HOTLOOP_LOG="info", HOTLOOP_CACHE_DIR=str(folder.path)
        ).stderr
    )

import os
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from hotloop.adaptive import store as store_module
from hotloop.adaptive import store_format
from hotloop.adaptive.store import Store


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "_warned", False)
    return Store(tmp_path / "caché ?#%")


@pytest.fixture
def filled(store):
    store.put_code("k", b"machine code")
    store.put_record("profile", "f", {"calls": 3})
    return store


def sql(store, statement):
    with closing(sqlite3.connect(store.path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def use_everything(store):
    store.get_code("k")
    store.put_code("new", b"x")
    store.get_record("profile", "f")
    store.put_record("profile", "new", 1)
    store.records("profile")
    store.info()
    store.close()


def assert_one_warning(caplog, text):
    assert [(record.name, record.levelname) for record in caplog.records] == [
        ("hotloop", "WARNING")
    ]
    assert text in caplog.text


def start(store, body, *arguments):
    prelude = "import os, sys\nfrom hotloop.adaptive.store import Store\nstore = Store()\n"
    environment = {
        **os.environ,
        "HOTLOOP_CACHE_DIR": str(store.path.parent),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-Wignore", "-c", prelude + textwrap.dedent(body), *arguments]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, env=environment, text=True, **pipes)


def test_entries_outlive_the_object(filled, caplog):
    values = {"a%": None, "a%é": [1.5, "\udcff"], "a%\udcff": 2**70, "ab": True}
    for key, value in values.items():
        filled.put_record("tuning", key, value)
    filled.put_code("k", b"")
    filled.close()
    again = Store(filled.path.parent)
    assert (again.get_code("k"), again.get_code("other")) == (b"", None)
    assert again.get_record("profile", "f") == {"calls": 3}
    assert again.get_record("tuning", "f") is None
    assert again.records("tuning") == values
    assert list(again.records("tuning", "a%")) == list(values)[:3]
    info = again.info()
    assert (info.code_entries, info.code_bytes, info.record_entries) == (1, 1, 5)
    assert (info.problem, caplog.records) == (None, [])


def test_bad_input(store):
    with pytest.raises(TypeError, match="JSON"):
        store.put_record("profile", "f", {1, 2})
    with pytest.raises(ValueError, match="max_bytes"):
        Store(max_bytes=-1)


def test_reading_an_absent_store_creates_and_imports_nothing(store):
    program = """
        print(store.get_code("k"), store.get_record("a", "b"), store.records("a"))
        store.clear()
        print(store.info().code_entries, "sqlite3" in sys.modules)
        """
    assert start(store, program).communicate() == ("None None {}\n0 False\n", "")
    assert not store.path.parent.exists()


def test_a_python_without_sqlite(filled):
    program = """
        sys.modules["_sqlite3"] = None
        store.put_code("k", b"x")
        store.put_record("profile", "f", 1)
        store.clear()
        print(store.get_code("k"), store.records("profile"), store.info().code_entries)
        """
    output, errors = start(filled, program).communicate()
    assert (output, errors.count("\n")) == ("None {} 0\n", 1)
    assert "without SQLite" in errors


def test_the_default_folder(monkeypatch):
    platformdirs = pytest.importorskip("platformdirs")
    monkeypatch.delenv("HOTLOOP_CACHE_DIR", raising=False)
    assert Store().path.parent == platformdirs.user_cache_path("hotloop")


def test_the_least_recently_used_code_goes_first_and_records_last(store):
    store.max_bytes = 35_000
    store.put_record("r", "old", "x" * 1000)
    for key in "abc":
        store.put_code(key, bytes(10_000))
    store.get_code("a")
    store.put_code("d", bytes(10_000))
    store.put_code("huge", bytes(40_000))
    assert [key for key in [*"abcd", "huge"] if store.get_code(key)] == ["a", "c", "d"]
    store.put_record("r", "big", "x" * 30_000)
    assert (store.info().code_entries, set(store.records("r"))) == (0, {"old", "big"})
    store.get_record("r", "old")
    store.put_record("r", "new", "x" * 10_000)
    assert set(store.records("r")) == {"old", "new"}


def test_clear_gives_the_space_back(filled):
    filled.put_code("big", bytes(1 << 20))
    filled.clear()
    assert (filled.get_code("k"), filled.records("profile")) == (None, {})
    assert filled.path.stat().st_size < 1 << 16


@pytest.mark.parametrize("change", ["value = x'00'", "value = 'text'", "key = CAST('j' AS BLOB)"])
def test_the_checksum_covers_value_and_key(filled, change):
    sql(filled, f"UPDATE code SET {change}")
    assert filled.get_code("k") is filled.get_code("j") is None


def test_the_folder_is_private_whatever_the_umask(store):
    umask = os.umask(0)
    try:
        store.put_code("k", b"x")
    finally:
        os.umask(umask)
    assert store.path.parent.stat().st_mode & 0o777 == 0o700
    assert store.path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("opening", ["group", "others", "file", "owner"])
def test_code_that_others_could_write_is_not_loaded(filled, opening, monkeypatch, caplog):
    if opening == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    elif opening == "file":
        filled.path.chmod(0o666)
    else:
        filled.path.parent.chmod(0o770 if opening == "group" else 0o1707)
    use_everything(filled)
    assert filled.get_code("k") is None
    assert filled.get_record("profile", "f") == {"calls": 3}
    assert "chmod" in filled.info().problem
    assert_one_warning(caplog, "not trusted")


def test_a_newer_format_is_left_untouched(filled, caplog):
    sql(filled, "PRAGMA user_version = 999")
    before = filled.path.read_bytes()
    use_everything(filled)
    filled.clear()
    assert filled.get_code("k") is None
    assert filled.path.read_bytes() == before
    assert os.listdir(filled.path.parent) == [filled.path.name]
    assert_one_warning(caplog, "newer hotloop")


def test_an_older_format_is_migrated(filled, monkeypatch):
    steps = [*store_format.MIGRATIONS, ["CREATE TABLE later (x)"]]
    monkeypatch.setattr(store_format, "MIGRATIONS", steps)
    assert filled.get_code("k") == b"machine code"
    assert (sql(filled, "PRAGMA user_version"), sql(filled, "SELECT * FROM later")) == ([(2,)], [])


def test_a_file_of_garbage_is_set_aside(filled, caplog):
    filled.path.write_bytes(b"garbage" * 1000)
    use_everything(filled)
    assert filled.get_code("new") == b"x"
    aside = filled.path.with_name("store.sqlite.corrupt")
    assert aside.read_bytes() == b"garbage" * 1000
    assert_one_warning(caplog, "set aside")
    filled.clear()
    assert not aside.exists()


@pytest.mark.parametrize("damage", ["page", "truncation"])
def test_intact_entries_are_salvaged(filled, damage, caplog):
    expected = {f"{n:03}": f"value {n} " * 40 for n in range(100)}
    for key, value in expected.items():
        filled.put_record("r", key, value)
    data = bytearray(filled.path.read_bytes())
    if damage == "page":
        page = data.index(b"value 50 ") // 4096 * 4096
        data[page : page + 4096] = bytes(4096)
    else:
        del data[-4096:]
    filled.path.write_bytes(data)
    kept = filled.records("r")
    assert 80 <= len(kept) < 100
    assert kept.items() <= expected.items()
    assert filled.get_code("k") == b"machine code"
    assert sql(filled, "PRAGMA integrity_check") == [("ok",)]
    assert_one_warning(caplog, "corrupt")


def test_salvage_does_not_make_untrusted_code_trusted(filled):
    sql(filled, "DROP TABLE records")
    filled.path.chmod(0o666)
    filled.put_record("r", "a", 1)
    assert (filled.get_record("r", "a"), filled.get_code("k")) == (1, None)


def test_random_damage_never_raises_or_gives_a_wrong_value(filled, caplog):
    filled.max_bytes = 20_000
    original, generator = filled.path.read_bytes(), random.Random(0)
    places = [index for index, byte in enumerate(original) if byte]
    for _ in range(150):
        data = bytearray(original)
        for index in generator.sample(places, 3):
            data[index] = generator.randrange(256)
        filled.path.write_bytes(data)
        assert filled.get_code("k") in (None, b"machine code")
        assert filled.records("profile") in ({}, {"f": {"calls": 3}})
        use_everything(filled)
    assert len(caplog.records) == 1


def test_a_read_only_store_is_still_read(store):
    # Permissions don't bind root, so root runs this as `nobody`, in a folder that it can reach.
    program = """
        store.put_code("k", b"code")
        if os.geteuid() == 0:
            os.chown(store.path.parent, 65534, 65534)
            os.chown(store.path, 65534, 65534)
            os.setuid(65534)
        store.path.chmod(0o400)
        store.path.parent.chmod(0o500)
        store.put_code("new", b"x")
        store.put_record("r", "a", 1)
        store.clear()
        print(store.get_code("k"), store.get_code("new"))
        """
    with tempfile.TemporaryDirectory() as folder:
        output, errors = start(Store(Path(folder)), program).communicate()
    assert output == "b'code' None\n"
    assert errors.count("\n") == 1
    assert "readonly" in errors


def test_a_full_disk_keeps_what_was_committed(filled):
    program = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        for key in "ab":
            store.put_code(key, bytes(200_000))
        print(store.get_code("k"), store.get_code("a"))
        """
    output, errors = start(filled, program).communicate()
    assert (output, errors.count("\n")) == ("b'machine code' None\n", 1)
    assert filled.get_record("profile", "f") == {"calls": 3}
    assert os.listdir(filled.path.parent) == [filled.path.name]


@pytest.mark.parametrize("obstacle", ["file for folder", "folder for file"])
def test_an_impossible_place(store, obstacle, caplog):
    if obstacle == "file for folder":
        store.path.parent.touch(0o600)
    else:
        store.path.mkdir(parents=True)
    use_everything(store)
    assert store.get_code("new") is None
    assert_one_warning(caplog, str(store.path))


def test_a_lock_is_waited_for_only_once(filled, caplog, monkeypatch):
    with closing(sqlite3.connect(filled.path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert filled.get_code("k") is None
        monkeypatch.setattr(store_module.time, "sleep", lambda _: pytest.fail("waited again"))
        use_everything(filled)
    assert filled.get_code("k") == b"machine code"
    assert_one_warning(caplog, "locked")


def test_an_interrupted_read_keeps_no_lock(filled, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    filled.put_record("profile", "g", 1)
    monkeypatch.setattr(store_format, "_is_intact", interrupt)
    with pytest.raises(KeyboardInterrupt) as kept:  # A notebook keeps the last traceback too.
        filled.records("profile")
    with closing(sqlite3.connect(filled.path, timeout=0)) as other:
        other.execute("BEGIN EXCLUSIVE")
    assert kept.traceback


def test_threads(store):
    def put_and_get(n):
        store.put_record("r", str(n), n)
        return store.get_record("r", str(n))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(put_and_get, range(60))) == list(range(60))


def test_forks_while_a_thread_writes(store):
    program = """
        import threading
        def write():
            while not done.wait(0.001):
                store.put_code("busy", bytes(100_000))
        done = threading.Event()
        threading.Thread(target=write).start()
        for n in range(10):
            if os.fork() == 0:
                store.put_record("child", str(n), n)
                os._exit(0)
            os.wait()
        done.set()
        """
    assert start(store, program).communicate(timeout=60) == ("", "")
    assert len(store.records("child")) == 10


def test_eight_processes_fill_one_store(store):
    program = """
        print(flush=True)
        sys.stdin.read()
        for n in range(25):
            key = f"{sys.argv[1]}-{n}"
            store.put_code(key, key.encode() * 1000)
            store.put_record("r", key, n)
            store.get_code(key)
        """
    processes = [start(store, program, str(number)) for number in range(8)]
    for process in processes:
        process.stdout.readline()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(subprocess.Popen.communicate, processes)) == [("", "")] * 8
    expected = {f"{number}-{n}": n for number in range(8) for n in range(25)}
    assert store.records("r") == expected
    assert all(store.get_code(key) == key.encode() * 1000 for key in expected)


def test_a_kill_in_mid_write(filled, caplog):
    # The entry is larger than SQLite's page cache, so part of it has reached the file by the kill.
    program = """
        from hotloop.adaptive import store_format
        store_format.evict = lambda *_: os.kill(os.getpid(), 9)
        store.put_code("k", bytes(8_000_000))
        """
    process = start(filled, program)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert filled.path.stat().st_size > 1_000_000
    assert filled.get_code("k") == b"machine code"
    assert filled.get_record("profile", "f") == {"calls": 3}
    assert (sql(filled, "PRAGMA integrity_check"), caplog.records) == ([("ok",)], [])

import ast
import importlib.util
import linecache
import os
import subprocess
import sys
import textwrap
import warnings
import zipfile
import zipimport

import pytest

from hotloop.frontend import source
from hotloop.frontend.source import SourceError, find_definition, source_lines
from hotloop.frontend.source_check import nested_code


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "user_module.py"
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        spec = importlib.util.spec_from_file_location("user_module", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load


def last_statement(function):
    node = find_definition(function.__code__, function.__globals__)
    return ast.unparse(node.body if isinstance(node, ast.Lambda) else node.body[-1])


def run_python(*arguments, stdin=""):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True)
    assert done.stderr == ""
    return done.stdout


COMMON = """\
import math as m
from os import environ
table = {}
def first(x): return m.sqrt(x) + m.pi, environ.get("x"), table.get(x), table.keys, first(x)

@first
@first(
    1,
)
def decorated(a, b=lambda: 1, /, *c, d: int = 2, **e) -> list[int]:
    '''Text.'''
# A comment at the margin.
    total = m.fsum(
        [a * i for i in c],
)
    return total
    dead = "code"

def outer(n):
    def inner(x):
        nonlocal n
        n += 1
        def innermost(): return inner(x) + outer(n)
        class Local:
            def method(self): return Local, n
        return innermost
    return inner, (lambda q: m.cos(q) * n)

class Model(dict):
    scale = staticmethod(lambda x: (x * 2))
    def step(self, x):
        return super().get(x), Model, __class__
    class Part:
        @property
        def size(self): return lambda: self

if m:
    try:
        def guarded(): return -0.0, 1e999 - 1e999, 3 in {1, 2, "é"}
    finally: pass
twins = ["é", lambda x: x + 1, lambda x: x + 1, lambda x: lambda y: x, lambda: (
    1 +
    m.e), lambda: 7]
"""
AWKWARD = """\
early = lambda: 1, lambda: 2
import math
def shadows(math): return math.sqrt(2)
def margin():
    return '''
text at the margin'''
class Owner:
    def define(self):
        global escaped
        def escaped(x): return x.hidden
async def waits():
    def inner(x=await waits()): return x
"""
GENERIC = """\
def same[T](x: T) -> T: return T, x
class Box[T]:
    def get[U](self): return T, U
"""


@pytest.mark.parametrize("future", ["", "from __future__ import annotations\n"])
@pytest.mark.parametrize("text", [COMMON, AWKWARD, GENERIC], ids=["common", "awkward", "generic"])
def test_every_function_gets_the_tree_that_parsing_its_file_gives(tmp_path, text, future):
    if text is GENERIC and sys.version_info < (3, 12):
        pytest.skip("type parameters came with Python 3.12")
    path = tmp_path / "program.py"
    path.write_text(future + text, encoding="utf-8")
    expected = [
        ast.dump(node, include_attributes=True)
        for node in ast.walk(ast.parse(future + text))
        if isinstance(node, ast.FunctionDef | ast.Lambda)
    ]
    names = {"<lambda>"} | {getattr(node, "name", "") for node in ast.walk(ast.parse(text))}
    found = [
        ast.dump(find_definition(code), include_attributes=True)
        for code in nested_code(compile(future + text, str(path), "exec"))
        if code.co_name in names - {"waits"} and not code.co_name[0].isupper()
    ]
    assert sorted(found) == sorted(expected)


def test_common_functions_are_found_from_their_own_lines(tmp_path, monkeypatch):
    path = tmp_path / "program.py"
    path.write_text(COMMON, encoding="utf-8")
    monkeypatch.setattr(source, "_in_whole_text", lambda code, lines: pytest.fail(code.co_qualname))
    for code in nested_code(compile(COMMON, str(path), "exec")):
        written = code.co_name.isidentifier() and code.co_name != "__annotate__"  # 3.14 makes those
        if code.co_name == "<lambda>" or (code.co_name.islower() and written):
            assert getattr(find_definition(code), "name", "<lambda>") == code.co_name


def test_each_lambda_on_a_line_is_told_apart(load):
    module = load("\nfs = [lambda x: x + 1, lambda x: x + 1.0, lambda x: x + 1, lambda x: -x]\n")
    assert [last_statement(f) for f in module.fs] == ["x + 1", "x + 1.0", "x + 1", "-x"]
    assert [find_definition(f.__code__).col_offset for f in module.fs] == [6, 23, 42, 59]


def test_the_tree_is_fresh(load):
    module = load("def f(x):\n    return x\n")
    find_definition(module.f.__code__).body.clear()
    assert last_statement(module.f) == "return x"


def test_mangled_tree_compiles_outside_its_class_to_the_same_names(load):
    module = load("""
        class _Model:
            def __step(self, __a, *__rest):
                global __counter
                import __plain, os.path as __alias
                def __inner(): return __a, self.__dunder__
                class __Nested(__Base):
                    def method(self): return self.__own
                try: __inner(__keyword=self.__x)
                except __Error as __error: pass
                match __a:
                    case [__head, *__tail] | {1: __head, **__tail}: __counter = 1
        """)
    code = module._Model._Model__step.__code__
    tree = find_definition(code)
    assert tree.name == "__step"
    _, again, *inner = nested_code(compile(ast.Module([tree], []), "<test>", "exec"))
    assert (again.co_code, again.co_names) == (code.co_code, code.co_names)
    assert (again.co_varnames, again.co_cellvars) == (code.co_varnames, code.co_cellvars)
    assert inner[-1].co_names == ("_Nested__own",)
    assert "__keyword=self._Model__x" in ast.unparse(tree)
    assert "_Model__keyword" not in ast.unparse(tree)


def test_names_are_mangled_only_within_a_class(load):
    module = load("""
        def plain(x): return x.__a
        class ___:
            def method(self): return self.__a
        class C:
            def method(self):
                global escaped
                def escaped(x): return x.__a
                return lambda: self.__a
        """)
    assert last_statement(module.plain) == "return x.__a"
    assert last_statement(module.___.method) == "return self.__a"
    assert last_statement(module.C().method()) == "self._C__a"
    assert last_statement(module.escaped) == "return x._C__a"


@pytest.mark.parametrize(
    "data",
    [
        "if 1:\r\n  def f(x):\r\n    return 'é' + x\r\n".encode(),
        "\ufeffif 1:\n  def f(x):\n    return 'é' + x".encode(),
        "if 1:\n\tdef f(x):\n\t\treturn 'é' + x\n".encode(),
        "# coding: latin-1\ndef f(x):\n    return 'é' + x\n".encode("latin-1"),
        "\f\ndef f(x):\n    return 'é' + x # \u2028\n".encode(),
    ],
    ids=["crlf", "bom", "tabs", "coding", "odd-breaks"],
)
def test_file_encodings(load, data):
    function = load(data).f
    assert last_statement(function) == "return 'é' + x"
    lines = source_lines(function.__code__, None)
    assert list(lines) == [2, 3]
    assert lines[2].lstrip() == "def f(x):"


def test_source_lines_cover_the_decorators_and_nothing_after(load):
    module = load("x = 1\n@staticmethod\ndef f():\n\n    return 1\n\n    # Comment.\ny = 2\n")
    expected = {2: "@staticmethod", 3: "def f():", 4: "", 5: "    return 1"}
    assert source_lines(module.f.__func__.__code__, vars(module)) == expected


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x + 1", "x + 2"),
        ("x + 1", "x - 1"),
        ("x * 100", "x * 1e2"),
        ("x * +0.0", "x * -0.0"),
        ("x[1   , 2]", "x[True, 2]"),
        ("x.real", "x.imag"),
        ("lambda: 1", "lambda: 2"),
        ("(x)", "(x("),
    ],
)
def test_an_edit_that_keeps_size_and_time_is_not_believed(load, before, after):
    module = load(f"def f(x):\n    return {before}\n")
    status = os.stat(module.__file__)
    with open(module.__file__, "w") as file:
        file.write(f"def f(x):\n    return {after}\n")
    os.utime(module.__file__, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(SourceError, match=r"edited after it was imported.*reload"):
        find_definition(module.f.__code__)


def test_old_and_new_versions_are_each_found(load, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    old = load("def f(x):\n    return x + 1\n")
    linecache.getlines(old.__file__)
    new = load("def f(x):\n    return x + 2\n")
    assert last_statement(new.f) == "return x + 2"
    assert last_statement(old.f) == "return x + 1"


def test_an_edit_of_spacing_alone_is_accepted(load):
    module = load("def f(x):\n    return x+1\n")
    with open(module.__file__, "w") as file:
        file.write("def f(x):\n    return x + 1  # Tidied.\n")
    assert last_statement(module.f) == "return x + 1"


def test_a_deleted_file_is_named(load):
    module = load("def f(x):\n    return x\n")
    os.remove(module.__file__)
    with pytest.raises(SourceError, match=r"cannot be read from .*user_module\.py"):
        find_definition(module.f.__code__, vars(module))


def test_a_zipped_module(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("zipped.py", "def f(x):\n    return x + 1\n")
    spec = zipimport.zipimporter(str(tmp_path / "all.zip")).find_spec("zipped")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert last_statement(module.f) == "return x + 1"


def test_a_cell_compiled_statement_by_statement(monkeypatch):
    cell = "import math\nawait job\ndef f(x):\n    return math.sqrt(x), '''\nmargin'''\n"
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, cell.splitlines(True), "<cell>"))
    names = {}
    exec(compile(ast.Module(ast.parse(cell).body[-1:], []), "<cell>", "exec"), names)
    assert last_statement(names["f"]) == "return (math.sqrt(x), '\\nmargin')"


def test_an_ipython_cell(tmp_path, monkeypatch):
    pytest.importorskip("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cell = (
        "import asyncio, math\n%xmode Plain\nawait asyncio.sleep(0)\ndef f(x): return math.exp(x)"
    )
    output = run_python(
        "-c",
        "from IPython import InteractiveShell\n"
        "from hotloop.frontend.source import source_lines\n"
        f"shell = InteractiveShell.instance(); shell.run_cell({cell!r})\n"
        "print(source_lines(shell.user_ns['f'].__code__, shell.user_ns))",
    )
    assert output.endswith("{4: 'def f(x): return math.exp(x)'}\n")


PROGRAM = """import math
from hotloop.frontend.source import SourceError, source_lines
def f(x): return math.exp(x)
try: print(source_lines(f.__code__, globals()))
except SourceError as error: print(error)
"""


@pytest.mark.parametrize("arguments", [["-c", PROGRAM, "-c", "x"], ["-Bc" + PROGRAM]])
def test_python_dash_c(arguments):
    assert run_python(*arguments) == "{3: 'def f(x): return math.exp(x)'}\n"


def test_standard_input_and_bare_exec_say_what_to_do():
    assert "define it in a file" in run_python(stdin=PROGRAM)
    names = {}
    exec("def f(x): return x", names)
    with pytest.raises(SourceError, match="define it in a file"):
        find_definition(names["f"].__code__, names)


def test_functions_of_a_module_that_pytest_rewrote():
    def without(x):
        return os.getpid() + x

    def with_assert(x):
        assert x

    assert last_statement(without) == "return os.getpid() + x"
    with pytest.raises(SourceError, match="pytest rewrote"):
        find_definition(with_assert.__code__)


def test_what_is_not_a_plain_function():
    async def coroutine():
        pass

    with pytest.raises(SourceError, match="async def"):
        find_definition(coroutine.__code__)
    with pytest.raises(SourceError, match="not a `def`"):
        find_definition((x for x in ()).gi_code)


@pytest.mark.parametrize("action", ["error", "always"])
def test_syntax_warnings_are_not_repeated(load, action):
    with warnings.catch_warnings(action="ignore"):
        module = load("def f(x):\n    return x is 1, '\\d'\n")
    with warnings.catch_warnings(record=True, action=action) as caught:
        filters = list(warnings.filters)
        assert find_definition(module.f.__code__).name == "f"
        assert warnings.filters == filters
    assert caught == []

"""The native code that all programs share, and the loading of a program beside it."""

from __future__ import annotations

import builtins
import ctypes
import re
import sys
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined, unused-ignore]

from hotloop.backends.base import Artifact
from hotloop.backends.cpu import blas, llvm, pool
from hotloop.backends.cpu.entry import ENTRY, FIELDS_OFFSET, MISS
from hotloop.backends.cpu.target import host_target
from hotloop.backends.cpu.ufunc_loops import find_loop
from hotloop.backends.environment import ERROR_STATE
from hotloop.backends.platforms import numpy_api
from hotloop.lowering import thresholds

# Places in the table of NumPy's C API, which stay fixed across versions.
_NUMPY_API = {
    "PyArray_DescrFromType": 45,
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_SetBaseObject": 282,
}
_FASTCALL = 0x80
_SOURCES = "runtime.ll", "launch.ll", "dispatch.ll", "draws/locks.ll"


def _text() -> str:
    here = Path(__file__).parent
    parts = ((here / name).read_text(encoding="utf-8") for name in _SOURCES)
    words = ctypes.cast(id(_text), ctypes.POINTER(ctypes.c_size_t))[
        : types.FunctionType.__basicsize__ // 8
    ]
    return Template("\n".join(parts)).substitute(
        header=object.__basicsize__,
        tuple_items=tuple.__basicsize__,
        function_builtins=8 * words.index(id(vars(builtins))),
        foreign_order=ord(">" if sys.byteorder == "little" else "<"),
        fields_offset=FIELDS_OFFSET,
        miss=MISS,
        most_locks=thresholds.MOST_LOCKS,
        scratch_slots=thresholds.SCRATCH_SLOTS,
        scratch_kept=thresholds.SCRATCH_KEPT_BYTES,
        huge_bytes=thresholds.HUGE_PAGE_BYTES,
        reused_bytes=thresholds.REUSED_BYTES,
        release_work=thresholds.RELEASE_GIL_WORK,
        look_work=thresholds.LOOK_WORK,
        long=f"i{8 * ctypes.sizeof(ctypes.c_long)}",
    )


def compile_runtime() -> Artifact:
    """The object code of the thread pool, followed by that of the rest."""
    target = host_target()
    workers, rest = (
        llvm.compile_object(text, target, 1) for text in (pool.pool_text(target), _text())
    )
    return Artifact(workers + rest, {"target": repr(target), "pool": len(workers)})


class _Method(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


class Runtime:
    """Made once per process, and never collected, because threads and callables point into it."""

    def __init__(self, artifact: Artifact) -> None:
        cut = artifact.facts["pool"]
        workers = llvm.load(artifact.code[:cut], pool.EXPORTS, {})
        self.pool = pool.Pool(workers)
        table = numpy_api()
        imports = {name: table[index] for name, index in _NUMPY_API.items()}
        imports |= {name: workers[name] for name in pool.EXPORTS} | {"PyArray_Type": id(np.ndarray)}
        exports = re.findall(
            r"^(?:define \S+ )?@(hotloop_\w+)(?:\(| = global)", _text(), re.MULTILINE
        )
        self._library = llvm.load(artifact.code[cut:], exports, imports)
        self._symbols = {name: self._library[name] for name in exports}
        self._symbols["hotloop_pool_threads"] = workers["hotloop_pool_threads"]
        self._data: dict[str, ctypes.c_void_p] = {}
        self.vectorcall = self._symbols["hotloop_vectorcall"]
        self._method = _Method(b"run", self._symbols["hotloop_run"], _FASTCALL)
        make = _api(
            "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p
        )
        self.run: Callable[..., tuple[int, Any] | None] = make(
            ctypes.addressof(self._method), None, None
        )
        self._watch: Any = (ctypes.py_object * 7).from_address(self._symbols["hotloop_watch"])
        watched: list[Any] = [ERROR_STATE, None, vars(warnings), "filters", (), "_call", "_exit"]
        self._watch[:] = watched
        methods = (ctypes.py_object * 2).from_address(self._symbols["hotloop_lock_methods"])
        methods[:] = self._lock_methods = list[Any](["acquire", "release"])
        if sys.platform == "linux" and _multiarray_umath._get_madvise_hugepage():
            madvise = ctypes.cast(ctypes.CDLL(None).madvise, ctypes.c_void_p).value
            ctypes.c_void_p.from_address(self._symbols["hotloop_madvise"]).value = madvise
        _api("Py_IncRef", None, ctypes.py_object)(self)

    def trust(self, state: object, filters: tuple[Any, ...]) -> None:
        """Let native code run, without asking Python, while these are in force."""
        self._watch[1], self._watch[4] = state, filters

    def _loop_symbols(self, key: str) -> dict[str, int]:
        name, inputs, output = key.split(".")
        found = find_loop(name, f"{inputs}->{output}".replace("_", "?"))
        if found is None:
            raise LookupError(f"NumPy has no inner loop for {key}")
        data = self._data.setdefault(key, ctypes.c_void_p(found[1]))
        return {f"numpy.loop.{key}": found[0], f"numpy.data.{key}": ctypes.addressof(data)}

    def load(self, code: bytes, loops: Sequence[str], others: Mapping[str, int]) -> llvm.Library:
        imports = {**self._symbols, **others, **blas.addresses()}
        for key in loops:
            imports |= self._loop_symbols(key)
        return llvm.load(code, [ENTRY], imports)

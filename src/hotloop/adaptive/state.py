"""What every optimizer in a process works on: the functions, the back ends, the store."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from hotloop.adaptive.alarms import Alarms
from hotloop.adaptive.forking import ForkLock
from hotloop.adaptive.sites import Options, Site, Source
from hotloop.adaptive.store import Store
from hotloop.backends.base import Backend
from hotloop.backends.registry import make_backend
from hotloop.frontend.origins import plain_code

if TYPE_CHECKING:
    from hotloop.adaptive.helper import Helper
    from hotloop.adaptive.steering import Controls
    from hotloop.frontend.syntax import Syntax


_NICENESS = 5  # On a full machine the helper then gets a quarter of a core.


class _Thread(threading.local):
    promoting_seconds = 0.0  # in which it has worked for the compiler, not for the program


class State:
    def __init__(self) -> None:
        self.store, self.alarms = Store(), Alarms()
        self._helper: Helper | None = None
        self.tracing = ForkLock(rank=5)  # held from the decision to compile until it is ordered
        self.reviewing = ForkLock(rank=6)  # held while profiles are judged and acted on
        self.lock = ForkLock(rank=10, in_child=self._after_fork)
        self.clock = ctypes.c_int64(0)
        self.started = time.monotonic()
        self.busy_since = math.inf  # when the first call of a jitted function began
        self.has_prepared = False  # the helper process, for compiling that is soon to come
        self.tracing_seconds = 0.0  # taken from the user's threads
        self.thread = _Thread()
        self.backends: dict[str, Backend] = {}
        self.controls: dict[tuple[str, str], Controls] = {}  # by kind of device, and function
        self.steered: weakref.WeakSet[Site] = weakref.WeakSet()  # on the CPU, with no controls
        # A site lives for as long as a decorated function, or a variant in the cache, needs it.
        self._sources: weakref.WeakValueDictionary[int, Source] = weakref.WeakValueDictionary()
        self._sites: weakref.WeakValueDictionary[tuple[int, Options], Site] = (
            weakref.WeakValueDictionary()
        )

    @property
    def helper(self) -> Helper:
        from hotloop.adaptive.helper import Helper

        with self.lock:
            self._helper = self._helper or Helper(niceness=_NICENESS)
        return self._helper

    def _after_fork(self) -> None:
        for site in self.sites():
            site.running = []  # Other threads' calls will never end here.

    def backend(self, device: str) -> Backend:
        device = "cpu" if device == "auto" else device  # which is where its calls start
        if device not in self.backends:
            made = make_backend(device)
            if products := getattr(made, "products", None):
                from hotloop.adaptive.tiles import TileTuner

                products.tuner = TileTuner(self)
            self.backends.setdefault(device, made)
        return self.backends[device]

    def source(self, code: CodeType, module_globals: dict[str, Any]) -> Source:
        return self._sources.get(id(code)) or self._sources.setdefault(
            id(code), Source(code, module_globals)
        )

    def site(self, function: FunctionType, options: Options, window: int) -> Site:
        options = replace(options, device="cpu") if options.device == "auto" else options
        code = plain_code(function.__code__)
        key = id(code), options
        if (site := self._sites.get(key)) is None:
            source = self.source(code, function.__globals__)
            site = self._sites.setdefault(
                key, Site(source, options, self.backend(options.device), window)
            )
        return site

    def sites(self) -> list[Site]:
        return [site for ref in self._sites.valuerefs() if (site := ref())]

    def syntax_for(self, site: Site, code: CodeType, module_globals: dict[str, Any]) -> Syntax:
        """The syntax of a function that a site inlines, and so has to keep."""
        source = site.inlined[id(code)] = self.source(code, module_globals)
        return source.syntax

    @functools.cached_property
    def build(self) -> str:
        """Changes with whatever generated code rests on, besides the graph and the device."""
        import hashlib

        from hotloop.lowering.products import library

        infos = ((os.path.basename(path), os.stat(path)) for path in _own_files())
        stamps = [(name, info.st_size, info.st_mtime_ns) for name, info in infos]
        parts = sys.version, np.__version__, library.is_narrow(), stamps
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    @functools.cached_property
    def release(self) -> str:
        """The same wherever these very files are installed. It is slower to find than `build`."""
        import hashlib

        return hashlib.sha256(b"".join(Path(p).read_bytes() for p in _own_files())).hexdigest()


def _own_files() -> Iterator[str]:
    for folder, below, names in os.walk(os.path.dirname(os.path.dirname(__file__))):
        below[:] = sorted(name for name in below if name != "__pycache__")
        sources = (name for name in names if name.endswith((".py", ".ll", ".cuh", ".wgsl")))
        yield from (os.path.join(folder, name) for name in sorted(sources))


_making = ForkLock(rank=8)
_made: list[State] = []


def shared_state() -> State:
    if not _made:
        with _making:
            _made[:] = _made or [State()]
    return _made[0]

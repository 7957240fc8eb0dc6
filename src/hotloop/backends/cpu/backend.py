"""The CPU back end. LLVM is loaded only when there is something to compile or to load."""

from __future__ import annotations

import functools
import importlib
import platform
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import llvmlite
from numpy._core import _multiarray_umath  # type: ignore[attr-defined, unused-ignore]

from hotloop.backends.base import Artifact, Backend, Executable, Settings, Signature
from hotloop.backends.cpu.draws import layout
from hotloop.backends.cpu.entry import ENTRY, Header
from hotloop.backends.cpu.target import host_target

if TYPE_CHECKING:
    from hotloop.backends.cpu.runtime import Runtime
    from hotloop.ir.graph import Graph


def compile_graph(graph: Graph, settings: Settings) -> Artifact:
    from hotloop.backends.cpu import compiler

    return compiler.compile_graph(graph, settings)


@functools.cache  # The helper process may be asked ahead of need.
def compile_runtime() -> Artifact:
    from hotloop.backends.cpu import runtime

    return runtime.compile_runtime()


class CpuBackend(Backend):
    runtime: Runtime | None = None

    def identity(self) -> str:
        features = sorted(
            name for name, present in _multiarray_umath.__cpu_features__.items() if present
        )
        return f"cpu {platform.machine()} {features} llvmlite {llvmlite.__version__}"

    def compiler(self) -> Callable[[Graph, Settings], Artifact]:
        return compile_graph

    def listing(self, graph: Graph, settings: Settings) -> str:
        from hotloop.backends.cpu.compiler import lower_for_llvm, print_module

        return print_module(lower_for_llvm(graph), host_target(), settings).text()

    def accepts(self, artifact: Artifact) -> bool:
        return bool(artifact.facts["target"] == repr(host_target()))

    def has_draws(self) -> bool:
        return bool(layout.layouts())

    def support(self) -> Callable[[], Artifact] | None:
        return None if self.runtime else compile_runtime

    def prepare(self) -> None:
        importlib.import_module("hotloop.backends.cpu.runtime")

    def start(self, artifact: Artifact) -> None:
        from hotloop.backends.cpu.runtime import Runtime

        if self.runtime is None:
            self.runtime = Runtime(artifact)
            self.runtime.trust(*self.trusted)
            self.vectorcall = self.runtime.vectorcall

    def trust(self, state: object, filters: tuple[Any, ...]) -> None:
        super().trust(state, filters)
        if self.runtime:
            self.runtime.trust(state, filters)

    def load(
        self, artifact: Artifact, graph: Graph, signature: Signature, owner: object
    ) -> Executable:
        assert self.runtime is not None
        library = self.runtime.load(
            artifact.code, artifact.facts["loops"], layout.addresses(artifact.facts["draws"])
        )
        Header.from_buffer(signature.header).entry = library[ENTRY]
        # The record holds the library, so code stays loaded for as long as a call can reach it.
        record = (signature.header, signature.keywords, owner, *signature.constants, library)
        return Executable(functools.partial(self.runtime.run, record), record)

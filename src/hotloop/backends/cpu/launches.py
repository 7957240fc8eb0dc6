"""How the host program starts kernels, tasks and library calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from hotloop.backends.cpu import memory
from hotloop.backends.cpu.arithmetic import loop_symbols
from hotloop.backends.cpu.blas import scaled_gemm
from hotloop.backends.cpu.blocking import blocking, task_counts
from hotloop.backends.cpu.folds import Total
from hotloop.backends.cpu.kernels import print_kernel
from hotloop.backends.cpu.objects import ObjectCode
from hotloop.backends.cpu.polling import Budget, polls_within
from hotloop.backends.cpu.products import print_product
from hotloop.backends.cpu.tasks import Task
from hotloop.backends.cpu.writer import Reg, Variable
from hotloop.ir import sizes
from hotloop.ir.aliases import Aliases
from hotloop.ir.graph import Node, dtype_of
from hotloop.lowering import thresholds
from hotloop.lowering.schedule import Lanes, Schedule, chunk_multiple, is_brief, total_work

_NEVER = 1 << 62  # a grain
_THREADS = "hotloop_pool_threads"


@dataclass(frozen=True)
class _Job:
    name: str
    passed: list[str]
    results: str
    extent: str
    grain: int
    inlined: bool = False


@dataclass(frozen=True)
class _Cut:
    """The arguments of `hotloop_launch` that say how to share out an axis."""

    threads: str
    multiple: int = 1
    most: object = thresholds.MOST_CHUNKS
    private: str = "0"


class Launcher:
    def __init__(
        self, host: ObjectCode, aliases: Aliases, schedules: Mapping[Node, Schedule]
    ) -> None:
        self._host, self._f, self._aliases, self._schedules = host, host.f, aliases, schedules
        self.loops = 0  # around the node that is being printed
        self._launches = 0  # that have a direct call as well
        self._partials = host.f.slot(f"[{thresholds.MOST_CHUNKS * 16} x i8]", 16)
        self.budget = Budget(host.f, thresholds.RELEASE_GIL_WORK, self._poll)

    def _poll(self) -> str:
        self._host.make_way()
        return self._host.runtime("i1", "poll")

    def spend(self, amount: str) -> None:
        """Pay for work that is about to be done. If it is long, let other threads run and draw."""
        host = self._host
        self.budget.charge(amount)
        with self._when_long(amount):
            if host.locks:
                host.make_way()
            host.runtime("void", "release")

    def _when_long(self, amount: str) -> AbstractContextManager[None]:
        return self._f.when(self._f.let(f"icmp uge i64 {amount}, {thresholds.RELEASE_GIL_WORK}"))

    def threads(self) -> str:
        if not self._f.module.threads:
            return "1"
        self._f.module.symbols[_THREADS] = f"@{_THREADS} = external global i64"
        return self._f.let(f"load atomic i64, ptr @{_THREADS} unordered, align 8")

    def _start(self, node: Node, job: _Job, cut: Callable[[], _Cut]) -> None:
        """Launch a function. Where that would show, call it directly if it has little to do."""
        host, f, amount = self._host, self._f, self._host.index(total_work(node))
        totals = [Variable(f, dtype_of(result)) for result in node.results]
        if self.loops:
            self.budget.charge(f.let(f"add i64 {amount}, 200"))
        with ExitStack() as stack:
            if job.inlined or (self.loops and self._launches < thresholds.MOST_DIRECT_CALLS):
                self._launches += 1
                limit = min(job.grain, thresholds.RELEASE_GIL_WORK)
                with f.when(small := f.let(f"icmp ult i64 {amount}, {limit}")):
                    self._call(node, job, totals)
                stack.enter_context(f.when(f.let(f"xor i1 {small}, true")))
            if host.locks:
                with self._when_long(amount):
                    host.make_way()
            how, pointers = cut(), (f"@{job.name}", f.pack(job.passed, reuse=True), job.results)
            numbers = job.extent, amount, job.grain, how.multiple, how.most, how.threads
            typed = [
                *(f"ptr {p}" for p in pointers),
                *(f"i64 {n}" for n in (*numbers, how.private)),
            ]
            count = host.runtime("i64", "launch", *typed, f"i1 {len(totals)}")
            f.unless(f.let(f"icmp ne i64 {count}, 0"), "done")
            for total in totals:
                total.set(self._combine(node, job.results, count))
        host.regs.update((result.id, total.get()) for result, total in zip(node.results, totals))

    def _call(self, node: Node, job: _Job, totals: list[Variable]) -> None:
        f = self._f
        results = f.slot("[16 x i8]", 16) if totals else job.results
        inputs = f.pack(job.passed, reuse=not job.inlined)
        f.call("void", job.name, f"ptr {inputs}", "i64 0", f"i64 {job.extent}", f"ptr {results}")
        if polls_within(node):
            cancelled = self._host.field("i64", self._host.state, 16)
            f.unless(f.let(f"icmp eq i64 {cancelled}, 0"), "done")
        for total in totals:
            total.set(memory.load(f, dtype_of(node.results[0]), memory.Place((results,))))

    def _combine(self, fold: Node, partials: str, count: str) -> Reg:
        f, total = self._f, Total(self._host, fold)
        with f.counting(f.counter("0"), count) as chunk:
            place = memory.Place((f.item("[16 x i8]", partials, chunk),))
            total.add(memory.load(f, dtype_of(fold.results[0]), place))
        return total.result()

    def launch(self, node: Node) -> None:
        host, schedule = self._host, self._schedules[node]
        # Threads need the function in any case, so inlining it compiles it twice.
        tiny = math.prod(node.attrs["typical"]) <= thresholds.INLINED_ELEMENTS
        inline = is_brief(node) and (tiny or (self.loops > 0 and node.op == "fold"))
        inline = inline and self._launches < thresholds.MOST_DIRECT_CALLS
        name, passed = print_kernel(host, node, schedule, self._aliases, inline=inline)

        def cut() -> _Cut:
            threads, innermost = self.threads(), schedule.split == len(node.operands) - 1
            by_vectors = innermost and (node.op == "fold" or schedule.lanes is not Lanes.FOLD)
            # A fold's chunks decide its rounding, so their number depends on the sizes alone.
            most = threads if innermost and schedule.lanes is Lanes.TILE else thresholds.MOST_CHUNKS
            return _Cut(threads, chunk_multiple(node, schedule) if by_vectors else 1, most)

        extent = host.index(node.expr(schedule.split))
        job = _Job(name, passed, self._partials, extent, schedule.grain or _NEVER, inline)
        self._start(node, job, cut)

    def share(self, loop: Node, scratch: Callable[[str], str]) -> None:
        """Run a parallel loop. `scratch` gives so many bytes."""
        host, f, count = self._host, self._f, self._host.index(loop.expr(0))
        with f.when(f.let(f"icmp sgt i64 {count}, 0")):
            task = Task(host, loop, self._aliases, self._schedules)
            private, threads = "null", f.least(self.threads(), count)
            if task.private_bytes != "0":
                private = scratch(f.let(f"mul i64 {threads}, {task.private_bytes}"))
            job = _Job(task.finish(), task.passed, private, count, thresholds.PARALLEL_WORK)
            self._start(loop, job, lambda: _Cut(threads, private=task.private_bytes))

    def product(self, node: Node) -> None:
        host, f, schedule = self._host, self._f, self._schedules[node]
        cut, count = blocking(node, schedule), "1"
        for places in task_counts(host, node, cut):
            count = f.let(f"mul i64 {count}, {places}")
        views = (node.view(k) for k in range(len(node.attrs["recipe"].arrays)))
        starts = [host.window(view).data for view in views]
        if library := node.attrs["linear"] and scaled_gemm(host, node, starts):
            able, call = library
            with f.when(able):
                self.budget.charge(host.index(total_work(node)))
                host.runtime("void", "release")
                call()
            count = f.let(f"select i1 {able}, i64 0, i64 {count}")
        with f.when(f.let(f"icmp sgt i64 {count}, 0")):
            name, passed = print_product(host, node, cut)
            job = _Job(name, passed, self._partials, count, schedule.grain or _NEVER)

            def few() -> _Cut:  # Each chunk starts by filling a panel.
                threads = self.threads()
                return _Cut(threads, most=f.let(f"mul i64 {threads}, {thresholds.PRODUCT_CHUNKS}"))

            self._start(node, job, few)

    def multiply(self, node: Node) -> None:
        """Call the inner loop of `np.matmul`, which picks the BLAS routine as NumPy does."""
        host, f = self._host, self._f
        out, a, b = (node.view(k) for k in range(3))
        dtype, windows = out.dtype, [host.window(view) for view in (a, b, out)]
        lengths = [a.shape[0], a.shape[1], b.shape[1]]
        self.spend(host.index(sizes.product(lengths) + 2000))
        steps = [
            f.let(f"mul i64 {stride}, {dtype.itemsize}") for w in windows for stride in w.strides
        ]
        arguments = (
            f.pack([f"ptr {window.data}" for window in windows]),
            f.pack([f"i64 {size}" for size in (1, *map(host.index, lengths))]),
            f.pack([f"i64 {step}" for step in (0, 0, 0, *steps)]),
        )
        symbol, data = loop_symbols(f, "matmul", [dtype, dtype], dtype)
        f.call("void", symbol, *(f"ptr {argument}" for argument in (*arguments, data)))

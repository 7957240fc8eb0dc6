"""Present a run as a table, a plot and JSON."""

import json
import os
import platform
import statistics
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from suite.frameworks import FRAMEWORKS, STRICT
from suite.worker import Result


@dataclass(frozen=True)
class Run:
    """Results by kernel, then by framework."""

    preset: str
    device: str
    frameworks: list[str]
    results: dict[str, dict[str, Result]]

    @property
    def baseline(self) -> str:
        return "NumPy" if self.device == "cpu" else "the CuPy port"

    @property
    def timed(self) -> list[str]:
        return [name for name in self.frameworks if name != STRICT]

    def speed_up(self, kernel: str, framework: str) -> float | None:
        """The speed-up over the baseline: 1 for a failure, None where the baseline failed."""
        result = self.results[kernel][framework]
        if result.status != "ok" and self.device == "cpu":
            return 1.0
        row = self.results[kernel]
        times = [r.baseline_seconds for r in row.values()]
        baseline = row["cupy"].seconds if self.device == "cuda" else next(filter(None, times), None)
        return baseline and (baseline / result.seconds if result.status == "ok" else 1.0)

    @property
    def peers(self) -> list[str]:
        return [name for name in self.frameworks if FRAMEWORKS[name].package != "hotloop"]

    def against_best_peer(self) -> dict[str, Any]:
        """How hotloop compares with whichever peer is fastest on each kernel."""
        if not self.peers or "hotloop" not in self.frameworks:
            return {}
        best = {k: max(self.speed_up(k, peer) or 1 for peer in self.peers) for k in self.results}
        shares = {k: (self.speed_up(k, "hotloop") or 1) / ratio for k, ratio in best.items()}
        behind = {kernel: round(share, 2) for kernel, share in shares.items() if share < 0.9}
        return {"geometric mean": statistics.geometric_mean(best.values()), "behind": behind}

    def first_calls(self) -> dict[str, float]:
        """Processor seconds for hotloop and Numba to compile and run once, where both do."""
        rows = ([row.get(STRICT), row.get("numba")] for row in self.results.values())
        both = [row for row in rows if all(r and r.status == "ok" for r in row)]
        pairs = [[r.first_call_processor_seconds for r in row] for row in both]
        if not pairs:
            return {}
        ours, numba = map(statistics.median, zip(*pairs))
        ratio = statistics.median(a / b for a, b in pairs)
        return {"kernels": len(pairs), "hotloop": ours, "Numba": numba, "ratio": ratio}

    def summary(self, framework: str) -> dict[str, float | None]:
        results = [row[framework] for row in self.results.values()]
        if framework == STRICT:
            return {"right": sum(r.status == "ok" and r.native for r in results)}
        ratios = [r for kernel in self.results if (r := self.speed_up(kernel, framework))]
        return {
            "right": sum(r.status == "ok" for r in results),
            "geometric mean": statistics.geometric_mean(ratios) if ratios else None,
            "minimum": min(ratios, default=None),
        }


def cell(run: Run, kernel: str, framework: str) -> Text:
    result = run.results[kernel][framework]
    if result.status != "ok":
        return Text(result.status, "red" if FRAMEWORKS[framework].package == "hotloop" else "dim")
    if framework == STRICT:
        return Text("yes" if result.native else "no kernel")
    ratio = run.speed_up(kernel, framework)
    text = f"{result.seconds * 1e3:.3f} ms" + (f" {ratio:7.2f}×" if ratio else "")
    return Text(text + ("*" if result.native is False else ""))


def print_table(run: Run, console: Console) -> None:
    table = Table(
        title=f"NPBench, preset {run.preset}: median warm time and speed-up over {run.baseline}",
        caption="A failure counts 1×. * marks calls that hotloop left in Python.",
        box=None,
    )
    on_cpu = run.device == "cpu"
    table.add_column("kernel")
    for title in ["NumPy"] * on_cpu + [FRAMEWORKS[name].title for name in run.frameworks]:
        table.add_column(title, justify="right", no_wrap=True)
    for kernel, row in run.results.items():
        times = [f"{r.baseline_seconds * 1e3:.3f} ms" for r in row.values() if r.baseline_seconds]
        cells = [cell(run, kernel, name) for name in run.frameworks]
        table.add_row(kernel, *(times[:1] or [""]) * on_cpu, *cells)
    table.add_row()
    summaries = [run.summary(name) for name in run.frameworks]
    counts = [f"{summary['right']} of {len(run.results)}" for summary in summaries]
    table.add_row("right", *[""] * on_cpu, *counts, style="bold")
    for figure in ("geometric mean", "minimum"):
        ratios = [f"{s[figure]:.2f}×" if s.get(figure) else "" for s in summaries]
        table.add_row(figure, *[""] * on_cpu, *ratios, style="bold")
    console.print(table)
    if best := run.against_best_peer():
        console.print(f"The best peer of each kernel: {best['geometric mean']:.2f}×.")
        console.print(f"hotloop has under 0.9 of its speed on: {best['behind'] or 'none'}")
    if first := run.first_calls():
        text = ", ".join(f"{name} {value:.3g}" for name, value in first.items())
        console.print(f"Medians of the first call's processor seconds, unless cached: {text}")
    for kernel, row in run.results.items():
        for name, result in row.items():
            if FRAMEWORKS[name].package == "hotloop" and result.status != "ok":
                console.print(Text(f"{kernel}, {name}: {result.detail}"), soft_wrap=True)


def write_json(run: Run, path: Path) -> None:
    packages = {"numpy", "llvmlite", *(FRAMEWORKS[name].package for name in run.frameworks)}
    installed = metadata.packages_distributions()
    document = {
        "preset": run.preset,
        "device": run.device,
        "machine": {"platform": platform.platform(), "cpus": os.cpu_count()},
        "versions": {"python": platform.python_version()}
        | {p: metadata.version(installed[p][0]) for p in sorted(packages & installed.keys())},
        "summary": {name: run.summary(name) for name in run.frameworks},
        "best peer": run.against_best_peer(),
        "first calls": run.first_calls(),
        "kernels": {
            kernel: {
                name: vars(result)
                | ({} if name == STRICT else {"speed_up": run.speed_up(kernel, name)})
                for name, result in row.items()
            }
            for kernel, row in run.results.items()
        },
    }
    path.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def write_plot(run: Run, path: Path) -> None:
    """One row a kernel on a logarithmic axis: a bar for the first framework, marks for the rest."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    first, *peers = run.timed
    kernels = sorted(run.results, key=lambda kernel: run.speed_up(kernel, first) or 0)
    figure = Figure(figsize=(8, 1.8 + 0.19 * len(kernels)), layout="constrained")
    axes = figure.subplots()
    for index, name in enumerate(run.timed):
        points = {
            row: ratio
            for row, kernel in enumerate(kernels)
            if run.results[kernel][name].status == "ok" and (ratio := run.speed_up(kernel, name))
        }
        label = f"{FRAMEWORKS[name].title} ({run.summary(name)['geometric mean'] or 1:.1f}×)"
        rows, ratios, style = list(points), list(points.values()), {"color": f"C{index}"}
        if name in peers:
            axes.scatter(
                ratios, rows, 16, marker="os^Dv"[index - 1], label=label, zorder=3, **style
            )
        else:
            axes.barh(rows, [r - 1 for r in ratios], 0.7, left=1, alpha=0.6, label=label, **style)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter("")
    axes.set_yticks(range(len(kernels)), kernels, fontsize=8)
    axes.set_ylim(-0.7, len(kernels) - 0.3)
    axes.set_xlabel(f"Speed-up over {run.baseline}; failures are not drawn")
    axes.set_title(f"NPBench, preset {run.preset}")
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, title="Geometric mean", frameon=False)
    figure.savefig(path, dpi=150)

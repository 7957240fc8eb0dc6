"""Time what `hotloop run` costs programs that have nothing to compile.

    python benchmarks/run_overhead.py
    python benchmarks/run_overhead.py --seconds 20

A machine's speed drifts by more than the cost, so each program takes turns with a copy of itself
that it has made by `exec`, and that has no gates. Start-up is given last.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

PROGRAMS = {
    "word counts": """
        def work():
            counts = {}
            for word in TEXT.split():
                counts[word] = counts.get(word, 0) + 1
        """,
    "JSON and patterns": """
        import json, re
        def work():
            for record in json.loads(json.dumps([{"n": i, "s": str(i)} for i in range(500)])):
                re.sub(r"\\d", "x", record["s"])
        """,
    "sums over strings": """
        WORDS = TEXT.split()
        def work():
            total = 0
            for word in WORDS:
                total += len(word) * 2 + 1
            return total
        """,
    "small methods": """
        from collections import deque
        class Node:
            def __init__(self, depth):
                self.depth = depth
            def children(self):
                return [Node(self.depth + 1), Node(self.depth + 1)] if self.depth < 10 else []
        def work():
            queue = deque([Node(0)])
            while queue:
                queue.extend(queue.popleft().children())
        """,
    "big integers": """
        def work():
            a, b = 1, 1
            for _ in range(20000):
                a, b = b, a + b
        """,
    "matrix products": """
        import numpy as np
        A = np.ones((400, 400))
        def work():
            for _ in range(3):
                A @ A
        """,
}
_TIMING = """
import sys, time
exec(SOURCE, plain := {})
times = {work: 0.0, plain["work"]: 0.0}
while times[work] < float(sys.argv[1]):
    for function in times:
        start = time.perf_counter()
        function()
        times[function] += time.perf_counter() - start
print(times[work] / times[plain["work"]])
"""
_TEXT = 'TEXT = "the quick brown fox jumps over the lazy dog " * 500\n'
PLAIN, OURS = [sys.executable], [sys.executable, "-m", "hotloop", "run"]


def run(command: list[str], script: Path, seconds: float) -> tuple[bytes, float]:
    """What the program prints, and the time of its process."""
    start, environment = time.perf_counter(), os.environ | {"HOTLOOP_CACHE_DIR": f"{script}.store"}
    output = subprocess.check_output([*command, script, str(seconds)], env=environment)
    return output, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=1.5, help="of each program (1.5)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "program.py")
        for name, text in PROGRAMS.items():
            source = _TEXT + textwrap.dedent(text)
            script.write_text(f"{source}\nSOURCE = {source!r}{_TIMING}", encoding="utf-8")
            ratio = float(run(OURS, script, arguments.seconds)[0])
            print(f"{name:20} {ratio - 1:+7.1%}", flush=True)
        script.write_text("for k in range(9):\n    k += 1\n", encoding="utf-8")
        plain, ours = (min(run(c, script, 0)[1] for _ in range(5)) for c in (PLAIN, OURS))
        print(f"{'start-up':20} {plain * 1e3:6.0f} ms {(ours - plain) * 1e3:+5.0f} ms")


if __name__ == "__main__":
    main()

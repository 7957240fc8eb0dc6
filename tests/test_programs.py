"""Generated programs behave under each engine as they do under plain NumPy.

    FUZZ_PROGRAMS=5000 pytest tests/test_programs.py -n auto    # longer, with a new seed
    FUZZ_PROGRAMS=5000 FUZZ_SEED=7 pytest tests/test_programs.py -n auto

A failure prints a reduced script. If the process dies instead, the script that it was running is
`running.py` in the test's temporary folder.
"""

import os
import random

import hypothesis
import pytest
from hypothesis import HealthCheck, Phase

import programs
import support
from hotloop.lowering import thresholds

SHARDS = 4
PROGRAMS = {"interpreted": 64, "native": 28}
MIN_COMPILED_SHARE = 0.6


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("engine", PROGRAMS)
def test_programs_match_numpy(engine, shard, tmp_path, monkeypatch):
    if shard % 2:  # Small arrays are then overwritten and let go as large ones are.
        monkeypatch.setattr(thresholds, "LARGE_BYTES", 0)
        monkeypatch.setattr(thresholds, "PAGED_BYTES", 0)
    count = int(os.environ.get("FUZZ_PROGRAMS", PROGRAMS[engine]))
    default_seed = random.SystemRandom().randrange(10**6) if "FUZZ_PROGRAMS" in os.environ else 0
    seed = os.environ.get("FUZZ_SEED", default_seed)
    compiled, failures = [], []

    def check(case):
        (tmp_path / "running.py").write_text(case.script(engine), encoding="utf-8")
        return programs.check(case, getattr(support, engine), strict_warnings=engine == "native")

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=max(count // SHARDS, 1),
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @hypothesis.given(programs.cases(salt=f"{seed}/{shard}"))
    def search(case):
        try:
            compiled.append(check(case).stats().native_calls > 0)
        except programs.Mismatch as mismatch:
            failures.append((case, mismatch))
            raise

    try:
        search()
    except Exception:
        if not failures:
            raise
    if failures:
        case, mismatch = programs.reduce(*failures[0], check)
        (script := tmp_path / "failure.py").write_text(case.script(engine), encoding="utf-8")
        report = f"FUZZ_SEED={seed}: {mismatch}\n\n# {script}\n{case.script(engine)}"
        pytest.fail(report, pytrace=False)
    assert sum(compiled) >= MIN_COMPILED_SHARE * len(compiled), "too many programs ran in Python"

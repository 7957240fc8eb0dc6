"""Time rivals fairly on a noisy machine.

Rivals take turns, so a drift in the machine's speed falls on all alike, and the median drops
outliers. A turn is a run of calls rather than one, and starts only when the process is quiet:
OpenBLAS and OpenMP threads spin for up to 100 ms after a call, on the cores that the next rival's
threads need.
"""

import statistics
import time
from collections.abc import Callable, Sequence

Sampler = Callable[[], float]
"""Makes one call and returns the seconds that it took, preparation left out."""

TURNS = 4
"""How many turns each rival gets in one budget, if its calls are short."""
MIN_SAMPLES = 5
FEWER_SAMPLES = {2: 3, 5: 1}
"""Once the calls have taken so many budgets, so many samples will do."""
MAX_SAMPLES_A_TURN = 50
CLOSE_RATIO = 1.3
"""Rivals within this factor of the first get more time, because noise could decide the verdict."""
CLOSE_EXTENSIONS = 2


def wait_until_quiet(limit: float = 0.4, interval: float = 0.01) -> None:
    """Sleep until no thread of this process uses the processor, for at most `limit` seconds."""
    deadline = time.perf_counter() + limit
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(interval)
        if time.process_time() - used < interval / 10:
            return


def medians(
    samplers: Sequence[Sampler], budget: float, between_turns: Callable[[], None] = lambda: None
) -> list[float]:
    """Return each sampler's median time, having spent about `budget` seconds on all together."""
    samples: list[list[float]] = [[] for _ in samplers]
    turn = budget / (TURNS * len(samplers))
    for _ in range(1 + CLOSE_EXTENSIONS):
        deadline = time.perf_counter() + budget
        while time.perf_counter() < deadline or not _are_enough(samples, budget):
            for sampler, taken in zip(samplers, samples):
                between_turns()
                wait_until_quiet()
                taken.extend(take_turn(sampler, turn))
        first, *others = result = [statistics.median(taken) for taken in samples]
        if not any(1 / CLOSE_RATIO < other / first < CLOSE_RATIO for other in others):
            break
    return result


def _are_enough(samples: list[list[float]], budget: float) -> bool:
    spent, count = sum(map(sum, samples)), min(map(len, samples))
    allowed = [least for k, least in FEWER_SAMPLES.items() if budget and spent >= k * budget]
    return count >= min(allowed, default=MIN_SAMPLES)


def take_turn(sampler: Sampler, seconds: float) -> list[float]:
    """Sample for about `seconds`. The first call wakes threads, so it counts only if alone."""
    deadline = time.perf_counter() + seconds
    taken = [sampler()]
    while time.perf_counter() < deadline and len(taken) <= MAX_SAMPLES_A_TURN:
        taken.append(sampler())
    return taken[1:] or taken

"""How close a registered operation comes to its best algorithm, on sizes that it has not seen."""

import statistics
import time

import numpy as np

TRAINING = (8, 32, 128, 512, 2048, 8192)
UNSEEN = (12, 50, 200, 800, 3000, 6000)
SIGNAL = 30_000


def direct(signal, taps):
    return np.convolve(signal, taps)


def by_fft(signal, taps):
    length = len(signal) + len(taps) - 1
    size = 1 << length.bit_length()
    return np.fft.irfft(np.fft.rfft(signal, size) * np.fft.rfft(taps, size), size)[:length]


def ratios() -> dict[int, float]:
    """For each unseen number of taps, the operation's median time over the best algorithm's."""
    from hotloop.adaptive import RuntimeOptimizer

    operation = RuntimeOptimizer().register("convolve", direct=direct, fft=by_fft)
    rng = np.random.default_rng(0)
    signal = rng.random(SIGNAL)
    for size in TRAINING:
        for _ in range(6):
            operation(signal, rng.random(size))
    found = {}
    for size in UNSEEN:
        taps, times = rng.random(size), {operation: [], direct: [], by_fft: []}
        for _ in range(12):
            for function, taken in times.items():
                # A turn is several calls, as the first finds the caches filled by the last rival.
                for _ in range(5):
                    start = time.perf_counter()
                    function(signal, taps)
                    taken.append(time.perf_counter() - start)
        own, *others = map(statistics.median, times.values())
        found[size] = own / min(others)
    return found

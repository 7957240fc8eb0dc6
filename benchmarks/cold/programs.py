"""Programs of our own: three that no compiler can speed up, and one of scalar loops."""

import itertools

import numpy as np


def product(a, b):
    return a @ b


def word_counts(text):
    counts = {}
    for word in text.lower().split():
        counts[word] = counts.get(word, 0) + 1
    return ",".join(sorted(counts))


def ordered(x):
    return np.sort(x)


def collatz_steps(limit):
    total = 0
    for start in range(1, limit):
        n = start
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            total += 1
    return total


def _matrices():
    return itertools.repeat(tuple(np.random.default_rng(0).random((2, 700, 700))))


def _texts():
    return itertools.repeat((" ".join(f"Word{k % 37}" for k in range(300)),))


def _shapes():
    values = np.random.default_rng(0).random(30_000)
    return ((values[: 10_000 + k * 7919 % 20_000],) for k in itertools.count())


# Each function, and what makes an endless supply of its arguments.
NO_GAIN = {
    "one large product": (product, _matrices),
    "string handling": (word_counts, _texts),
    "a new shape each call": (ordered, _shapes),
}

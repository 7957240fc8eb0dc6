"""Short kernels of the kinds that turn up in analysis scripts."""

import numpy as np


def normal(*shapes):
    return lambda: tuple(np.random.default_rng(k).normal(size=s) for k, s in enumerate(shapes))


def standardize(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def layer_norm(x, gain):
    centred = x - x.mean(axis=1, keepdims=True)
    return gain * centred / np.sqrt((centred**2).mean(axis=1, keepdims=True) + 1e-5)


def nearest(points, centres):
    return ((points[:, None] - centres) ** 2).sum(axis=-1).argmin(axis=1)


def forces(position):
    offset = position[:, None] - position
    return (offset * ((offset**2).sum(axis=-1) + 0.01)[..., None] ** -1.5).sum(axis=1)


def smooth_in_place(u):
    for _ in range(10):
        u[1:-1, 1:-1] += 0.1 * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )


def edges(image):
    grey = image[..., 0] * 0.3 + image[..., 1] * 0.6 + image[..., 2] * 0.1
    return np.hypot(grey[2:, 1:-1] - grey[:-2, 1:-1], grey[1:-1, 2:] - grey[1:-1, :-2])


def fit_line(x, y):
    slope = ((x - x.mean()) * (y - y.mean())).sum() / ((x - x.mean()) ** 2).sum()
    return slope, y.mean() - slope * x.mean()


def spectrum(times, signal, frequencies):
    return np.abs((signal * np.exp(-1j * frequencies[:, None] * times)).sum(axis=1))


def drawdown(returns):
    value = np.exp(np.cumsum(returns * 0.01, axis=1))
    return (1 - value / np.maximum.accumulate(value, axis=1)).max(axis=1)


def wrap_into_box(position, velocity):
    moved = (position + 0.01 * velocity) % 3.0
    return moved, moved // 0.3


def despeckle(image):
    rows, columns = image.shape[0] - 2, image.shape[1] - 2
    windows = [image[i : i + rows, j : j + columns] for i in range(3) for j in range(3)]
    return np.median(np.stack(windows), axis=0)


def symmetrize(a):
    return 0.5 * (a + a.T)


def product_by_hand(a, b):
    out = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                out[i, j] += a[i, k] * b[k, j]
    return out


PROGRAMS = {
    standardize: normal((4000, 250)),
    layer_norm: normal((2000, 512), 512),
    nearest: normal((20_000, 3), (16, 3)),
    forces: normal((500, 3)),
    smooth_in_place: normal((1024, 1024)),
    edges: normal((720, 1280, 3)),
    fit_line: normal(1_000_000, 1_000_000),
    spectrum: normal(1000, 1000, 500),
    drawdown: normal((1000, 1000)),
    wrap_into_box: normal((200_000, 3), (200_000, 3)),
    despeckle: normal((480, 640)),
    symmetrize: normal((1024, 1024)),
    product_by_hand: normal((64, 64), (64, 64)),
}

import numpy as np
import pytest

from tables import check, table


@table("""
    m[1], m[-1, k], m[:, n], m[..., 0], m[None, :, None], m[()], m[...], t[1, ..., ::2],
        m[np.int8(1)]
    v[n:], v[:k], v[k:n], v[::k], v[n::n], v[40:], v[-40:40], v[40:-40:-3], v[n:k:-1], v[5:5]
    point[()], point[...], point[None], g[1:, ::-1][::2], f[1:-1, 1:-1], empty[:, 1], one[0]
    v[q[0, 0] :], v[: q[0, 1]], v[q[0, 2]], v[q[1, 0] : q[1, 1] : -1], v[:: u[0, 0] + 1]
    m[rows], m[:, columns], m[rows, columns], m[rows[:, None], columns], m[rows, 1], m[[0, k]]
    t[:, rows, columns], t[0, :, columns], t[rows % 3, :, columns], t[..., columns], v[q],
        m[rows[:0]]
    m[np.array(1)], m[np.array(1), np.array(2)], m[None, rows, None], m[(0, 1), (2, 3)], m[[]]
    m[mask], f[mask], m[c > 0], m[:, r > 0], t[:, mask], m[c > 0, 1], m[m > 9], m[mask.nonzero()]
    m[mask] * p[mask], m[mask][1:], len(v[v > 0]), v[v > 0][::-1] + v[v > 0], empty[empty > 0]
    m[1] = 0; m[:, k] = c; m[0, 0] = x; m[2:, ::2] = p[2:, ::2]; m[..., 1] = n; point[()] = 1
    m[0] = one; m[1, :3] = [1, 2, n]; q[0] = r / 2; q[1, 1] = x; mask[0] = r; z[0] = r; empty[:] = 1
    v[1:] = v[:-1]; w[:-1] = w[1:]; r[::-1] = r; sq[...] = sq.T; m[0], m[1] = m[1], m[0]
    m[rows] = 1; p[rows, columns] = [1, 2, 3, 4]; f[:, columns] = c[:, None]; t[1, rows] = r
    m[rows] += 1; v[columns] *= w[:4]; r[columns] = r[:4]; rows[rows % 4] = rows[::-1]
    m[mask] = 0; p[mask] = f[mask] * 2; g[g < 0] *= -1; f[c > 0] = r; t[:, mask] = x; q[q > 2] += n
    m[mask] = np.arange(mask.sum()); mask[mask] = False; v[v > 0] = v[v > 0][::-1]
    y = m[mask]; m += 1; p[mask] = y; y.sum()
    y = m[mask]; mask[0] = ~mask[0]; y * 2, y.sum(), m[mask]
    y = m[1]; y += 1; m.T[2] = 0; m.fill(x); np.copyto(p, r); np.copyto(f, 0, where=mask); y
    np.take(v, q), np.take(m, rows, axis=0), m.take(columns, 1), np.take(m, 9), v.take([0, k])
    np.take(m, 1, axis=1), np.take(r, columns, out=v[:4]), np.take_along_axis(m, u, axis=1)
    np.diag(r), np.diag(c, k), np.diag(q[0], 1), np.diag(m), np.diag(m, n), np.diag(m, k)
    m.diagonal(9), np.diagonal(t, 1, 2, 0), np.fill_diagonal(p, x)
""")
def test_indexing(source):
    if np.__version__ == "2.0.0" and "r[columns] = r[:4]" in source:
        pytest.skip("NumPy 2.0.0 overwrites a value that overlaps the target before it reads it")
    check(source)


@table("""
    m.T, t.transpose(1, 0, 2), np.transpose(t, (2, 0, 1)), t.swapaxes(0, -1), np.moveaxis(t, 0, 2)
    m.reshape(7, 5), m.reshape(-1), t.reshape((n, -1)), np.reshape(t, (15, 7)), m.reshape(5, 1, 7)
    f.reshape(-1), f.reshape(7, 5), g.reshape(35), t[:, :, ::2].reshape(15, 4),
        t[:, 1:].reshape(3, -1)
    empty.reshape(7, 0), empty.reshape(-1), point.reshape(1, 1), one[:, :1].reshape(()),
        v[:18].reshape(2, 3, 3)
    m.reshape(7, 5, order="F"), f.reshape(-1, order="F"), f.ravel("F"), m.flatten("F")
    m.ravel(), f.ravel(), v[::2].ravel(), m.flatten(), np.ravel(x), m[:1, ::2].ravel(), m.view()
    m.reshape(-1)[3] = 9; f.reshape(-1)[3] = 9; p.ravel()[::2] = 0; g.flatten()[0] = 9
    one.squeeze(), np.squeeze(m[None], 0), np.expand_dims(m, (0, -1)), np.atleast_2d(v),
        np.atleast_1d(x)
    np.flip(m), np.flip(t, 1), np.flipud(m), np.fliplr(f), np.broadcast_to(r, (n, 7)), t.mT
    m.shape, t.ndim, g.size, len(m), h.itemsize, h.nbytes, np.shape(x), np.size(t, 1),
        m[0, 0].item()
    np.asarray(m), np.asarray(h, float), np.array(m), m.astype(float, copy=False), np.copy(f), m
    np.ascontiguousarray(m), np.ascontiguousarray(f), np.ascontiguousarray(m[:, 1:]),
        np.asfortranarray(f)
    np.ascontiguousarray(m[: q[0, 0]]), np.ascontiguousarray(m[1:, : u[0, 0] + 7]),
        np.asfortranarray(m)
""")
def test_views_and_copies(source):
    check(source)


def test_a_write_to_a_slice_of_an_axis_of_length_one():
    check("j = int(mask.any()); one[:j, 0] = v[:j] * 2")


def test_a_view_of_everything_stays_a_view_across_a_branch():
    check("y = m[:] if m[0, 0] > -9 else p[:]; y")

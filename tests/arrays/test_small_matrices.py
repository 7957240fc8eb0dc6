"""Small matrices: solved inline, with NumPy's errors."""

import numpy as np
import pytest

from support import interpreted, native
from tables import check, check_same, formula_engine, samples, table


def matrices():
    rng = np.random.default_rng(0)
    found = {f"a{n}": rng.normal(size=(n, n)) for n in (1, 2, 3, 5, 8, 9)}
    found |= {"stack": rng.normal(size=(6, 2, 3, 3)), "none": np.zeros((0, 2, 2))}
    return samples() | found | {"c3": rng.normal(size=(3, 3)) + 1j * rng.normal(size=(3, 3))}


@table("""
    L = np.linalg; L.inv(a1), L.inv(a2.T), L.inv(a3), L.inv(h[:2, :2]), L.inv([[0, 1], [2, 3]])
    L = np.linalg; L.inv(a8), L.inv(c3[:2, :2]), L.inv(stack), L.inv(none)
    L = np.linalg; L.solve(a5, c), L.solve(a5, m), L.solve(a2, [1, 2]), L.solve(a3, c3[:, :2])
    L = np.linalg; L.solve(stack, a3), L.solve(stack, v[:3]), L.solve(a3, stack), L.solve(a1, [x])
    L = np.linalg; L.det(a1), L.det(a5), L.det(c3), L.det(stack), L.det(q[:2, :2]), L.det(h[:3, :3])
    s = np.linalg.slogdet(a3); s, s.sign, np.linalg.slogdet(c3), np.linalg.slogdet(stack)[1]
    L = np.linalg; L.cholesky(a5 @ a5.T), L.cholesky(stack @ stack.mT), L.cholesky([[4, 9], [1, 3]])
    s = c3 @ c3.conj().T; np.linalg.cholesky(s), np.linalg.cholesky(s, upper=True)
    L = np.linalg; L.matrix_power(a3, 5), L.matrix_power(a2, -2), L.matrix_power(q[:, :5], 0)
    np.linalg.multi_dot([v[:3], a3, a3.T, c3]), np.linalg.matrix_power(a3, 1)
""")
def test_inline(source):
    jitted = check(source, matrices, ulps=2000, overall=True, engine=formula_engine)
    assert "called as it is" not in str(jitted.explain())


@pytest.mark.parametrize(
    "call", ["inv(a)", "solve(a, a[0])", "cholesky(a)", "det(a)", "slogdet(a)"]
)
def test_singular_and_doubtful_matrices_get_numpys_answer(call):
    cases = [
        [[4, 1, 0], [1, 3, 0], [0, 0, 1]],
        [[1, 2, 3], [2, 4, 6], [3, 6, 1]],
        np.arange(1, 10).reshape(3, 3),
        np.arange(1, 10).reshape(3, 3) / 10,
        np.zeros((3, 3)),
        np.diag([1, np.nan, 1]),
        np.diag([1, np.inf, 1]),
        np.diag([1e200, 1e200, 1e-300]),
        -np.eye(3),
        np.ones((3, 4)),
        np.ones(3),
    ]
    makers = [lambda a=a: {"a": np.array(a, float)} for a in cases]
    errors = check_same(f"np.linalg.{call}", *makers, ulps=2000, engine=interpreted)
    assert isinstance(errors[4], np.linalg.LinAlgError) != ("det" in call)


@table("""
    stack[4, 1, 2] = 0; v[0] = 9; np.linalg.inv(stack)
    np.linalg.solve(a3, c)
    np.linalg.inv(a9), np.linalg.det(np.zeros((0, 0)))
    np.linalg.matrix_power(a3, 1.5)
    np.cross(v[:4], w[:4])
""")
def test_left_to_numpy(source):
    check_same(source, matrices, engine=interpreted)


def test_only_the_doubtful_matrices_of_a_loop_go_to_numpy(monkeypatch):
    def total(stack):
        result = 0.0
        for a in stack:
            result += np.linalg.det(a) + np.linalg.slogdet(a).sign
        return result

    stack = np.random.default_rng(0).normal(size=(50, 2, 2))
    stack[::10] = 1
    expected, jitted, calls = total(stack), native(total, strict=True), []
    for _ in range(4):
        assert jitted(stack) == pytest.approx(expected, 1e-12)
    real = np.linalg._linalg._assert_stacked_square
    monkeypatch.setattr(
        np.linalg._linalg, "_assert_stacked_square", lambda a: calls.append(real(a))
    )
    assert jitted(stack) == pytest.approx(expected, 1e-12)
    assert len(calls) == 10


def test_an_order_that_no_guard_can_fix():
    source = """
total = 0.0
for k in range(n):
    total += np.linalg.det(a8[rows[k] + 1 : rows[k] + 3, k : k + 2] + 1) + np.median(v[k : k + n])
total
"""
    check_same(source, matrices, ulps=2000, engine=interpreted)


@table("""
    np.sort(m), np.sort(nans, axis=0), np.sort(t, 1), np.sort(f, -1), np.sort(g, 0), np.sort(one, 0)
    np.sort(u, 0), np.sort(mask), np.sort(h[:, :2]), np.sort(empty, 1), np.sort(t.T, 1)
    np.median(m, 0), np.median(nans, 1), np.median(nans[:4], axis=0), np.median(t, -2)
    np.median(one, 0)
    np.median(q[:, :6], 1), np.median(h, 0), np.median(mask[:2], 0), np.median([v, w, v * w], 0)
    np.median(np.stack([sq[i : i + 5, j : j + 5] for i in range(3) for j in range(3)]), axis=0)
""")
def test_a_short_axis_is_sorted_by_a_network(source):
    graph = check(source)._site.entry.variants[0].trace.graph
    assert not any(node.op == "call" for node in graph.body.walk())


@table("""
    np.median(empty, 0), np.sort(empty, 0), np.sort(v[:, None] * w), np.sort(z, 0)
    np.median(t, (0, 1)), np.median(m, 0, keepdims=True), np.median(m), np.sort(m, None)
    np.sort(m, 2)
    np.median(point, 0)
""")
def test_other_sorts_are_left_to_numpy(source):
    check_same(source)


def test_a_median_of_negative_zeros_is_positive():
    check("np.median(-abs(m) * 0, 0), np.median(-abs(h[:4]) * 0, 0)", signed_zeros=True)

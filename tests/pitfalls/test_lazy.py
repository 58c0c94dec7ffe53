"""Lazy operators that are not what a shortcut takes them for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st
from symop.lazy import Dense, Diag, Interpolated, Toeplitz

KEY = so.random.key(0)


def test_samples_with_unequal_sides_have_the_operator_s_covariance(function):
    d = st.vector("d")
    a = Interpolated(np.eye(3)) @ Diag(d)
    samples = function([d], a.sample(KEY, 4000, degree=32))(np.full(3, 100.0))
    assert_allclose(samples.var(0), 100, rtol=0.1)


@pytest.mark.parametrize(
    "build",
    [
        lambda a, d: Diag(d) @ a @ Diag(d),
        lambda a, d: Diag(d**0) @ a * 7,
        lambda a, d: a[1:, 1:],
        lambda a, d: Interpolated(a, [[0], [2]], [[2.0], [2.0]], [[0], [2]], [[3.0], [3.0]]),
    ],
)
def test_other_sides(build):
    a = build(Interpolated(Toeplitz([2, 1, 0.5])), st.constant([1.0, 2, 3]))
    samples, matrix = so.function([], [a.sample(KEY, 8000, degree=32), a.to_dense()], target="numpy")()
    assert_allclose(np.cov(samples.T), matrix, atol=0.05 * matrix.max())


@pytest.mark.parametrize("build", [lambda a: a @ Diag([1, 2, 3]), lambda a: a[1:, :2], lambda a: a[::-1]])
def test_sides_that_make_it_lopsided_are_refused(build):
    with pytest.raises(so.InvalidValueError, match="not symmetric"):
        build(Interpolated(Toeplitz([2, 1, 0.5]))).sample(KEY, 2, degree=32).eval()


def test_conjugate_gradients_refuse_a_lopsided_matrix(target):
    """They would converge on this one, and then give the gradient for its transpose."""
    m, b = st.matrix("m"), st.vector("b")
    a = Toeplitz([4, 1, 0.5]) + Dense(m)
    f = so.function([m, b], so.grad(a.solve(b)[0], b), target=target)
    assert_allclose(f(np.eye(3), [1, 2, 3]), np.linalg.inv(a.to_dense().eval({m: np.eye(3)}))[0], 1e-7)
    with pytest.raises(so.linalg.LinAlgError, match="the matrix is not symmetric"):
        f(0.2 * np.eye(3, k=1), [1, 2, 3])


@pytest.mark.parametrize("error", [so.linalg.LinAlgError, so.InvalidValueError])
def test_a_lopsided_dense_matrix_raises_what_other_operators_do(target, error):
    m = st.matrix("m")
    with pytest.raises(error, match="m must be symmetric"):
        so.function([m], Dense(m).solve(np.ones(2)), target=target)([[2, 1], [0, 2]])


@pytest.mark.parametrize(("dtype", "jitter"), [("float32", 1e-4), ("float64", 1e-12)])
def test_a_small_diagonal_beside_a_root_cancels_nothing(target, dtype, jitter):
    """`y` is `u @ weights`, so the form is about `weights @ weights`, and `u.T @ solution` is `weights`."""
    t, weights = np.linspace(0, 1, 1000), np.array([10, 20, 30], dtype)
    u, y, scale = st.matrix("u", dtype=dtype), st.vector("y", dtype=dtype), st.scalar("scale", dtype=dtype)
    k = so.lazy.Root(u) * scale + Diag(np.full(1000, jitter, dtype))
    form = k.inv_quad_logdet(y)[0]
    forms = [form, 2 * (k * 2).inv_quad_logdet(y)[0], y @ k.solve(y), -so.grad(form, scale)]
    solutions = [k.solve(y), so.grad(form, y) / 2, so.grad(y @ k.solve(so.stop_gradient(y)), y)]
    basis = np.stack([t**0, t, t * t], 1).astype(dtype)
    f = so.function([u, y, scale], [st.stack(forms), st.stack(solutions) @ u], target=target)
    forms, projections = f(basis, basis @ weights, 1)
    assert_allclose(forms, 1400, rtol=1e-4)
    assert_allclose(projections, [weights] * 3, rtol=1e-4)

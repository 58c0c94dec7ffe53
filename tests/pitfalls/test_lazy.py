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

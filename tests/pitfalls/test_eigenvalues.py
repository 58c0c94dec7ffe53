"""Derivatives of eigh where eigenvalues are equal: each is right or NaN, and finite where it can be."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st
from symop.linalg import eigh, norm

ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]


def with_eigenvalues(*values):
    return (ROTATION * values) @ ROTATION.T


def applied(function, a):
    w, v = eigh(a)
    return (v * function(w)[..., None, :]) @ v.mT


def assert_right_or_nan(found, wanted, tolerance=1e-6):
    assert_allclose(np.where(np.isnan(found), wanted, found), wanted, 0, tolerance)


def test_functions_of_a_matrix_at_the_identity(function):
    a = st.matrix("a")
    slopes = [so.jvp(applied(f, a), a, st.ones_like(a)) for f in (st.sqrt, st.log)]
    f = function([a], [*slopes, so.grad(applied(st.log, a)[1, 0], a)])
    for gap in (0, 2e-16, 1e-14, 1e-12, 1e-10, 1e-8):
        of_root, of_logarithm, gradient = f([[1 + gap, 0], [gap, 1]])
        assert_right_or_nan(of_root, np.full((2, 2), 0.5))
        assert_right_or_nan(of_logarithm, np.ones((2, 2)))
        assert_right_or_nan(gradient, [[0, 0], [1, 0]])
    assert np.isfinite([of_root, of_logarithm, gradient]).all()


def test_what_does_not_need_the_equal_ones_stays_finite():
    a, h = st.matrix("a"), st.matrix("h")
    w, v = eigh(a)
    outputs = [st.log(w).sum(), v[0, -1], w[-1], so.jvp(w[-1], a, h), norm(a, 2)]
    slopes = [*(so.jvp(y, a, h) for y in outputs), *((so.grad(y, a) * h).sum() for y in outputs)]
    values, f = (so.function([a, h], ys, target="numpy") for ys in (outputs, slopes))
    direction = np.array([[1, 2, 0.5], [2, -1, 3], [0.5, 3, 2]])
    for point in (np.diag([1.0, 1, 3]), with_eigenvalues(1, 1, 3)):
        above, below = (np.array(values(point + step * direction, direction)) for step in (1e-6, -1e-6))
        assert_allclose(f(point, direction), [*(above - below) / 2e-6] * 2, 1e-6, 1e-8)


def test_equal_eigenvalues_share_their_gradient():
    a = st.matrix("a")
    assert_allclose(
        so.grad(eigh(a).eigenvalues[0], a).eval({a: np.diag([1.0, 1, 3])}), np.diag([0.5, 0.5, 0])
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_second_derivatives(dtype):
    """The slopes of this cost are zero at the identity, which must not pass for a lack of curvature."""
    t = st.scalar("t", dtype=dtype)
    a = st.eye(2, dtype=dtype) + t * np.array([[0, 1], [1, 0]], dtype)
    f = so.function([t], so.hessian(((eigh(a).eigenvalues - 1) ** 2).sum(), t), target="numpy")
    assert_right_or_nan(np.array([f(0), f(1e-7)]), [4, 4], 1e-5)
    assert_allclose(f(0.1), 4, 1e-5)


def test_each_matrix_of_a_batch_and_each_step_of_a_loop_is_judged_alone():
    stack = st.tensor3("stack")
    looped = so.scan(lambda c, a: (c, eigh(a).eigenvectors), 0.0, stack)[1]
    mapped = so.vmap(lambda a: eigh(a).eigenvectors)(stack)
    gradients = [so.grad(v[:, 0, -1].sum(), stack) for v in (eigh(stack).eigenvectors, looped, mapped)]
    point = [with_eigenvalues(1, 1, 3), with_eigenvalues(1, 3, 3)]
    for found in so.function([stack], gradients, target="numpy")(point):
        assert np.isfinite(found[0]).all() and np.isnan(found[1, 0, 0])

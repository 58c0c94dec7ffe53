"""Results that fit their dtype, or have bounds of their own, although a step on the way to them does not."""

import math

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st
from symop.linalg import det, eigh, norm, slogdet

A = np.array([[1.0, -0.5], [0.125, 0.75]])
SCALES = {"float32": [1e20, 1e-25, 1e38, 1e-36], "float64": [1e160, 1e-170, 9e307, 1e-305]}
# Each f has f(c * a) = c * f(a), so its gradient is the same at every scale.
HOMOGENEOUS = [
    *(lambda a, order=order: norm(a, order) for order in (None, 2, -2, "nuc", 1, -np.inf)),
    *(lambda a, order=order: norm(a, order, 1)[0] for order in (2, 3, 50, -1, -2, -50)),
    lambda a: st.std(a),
    lambda a: st.std(a, 0, ddof=1)[1],
    lambda a: st.mean(st.tile(abs(a), 4)),
    lambda a: st.average(abs(a), weights=abs(a)),
    lambda a: st.hypot(a[0, 0], a[0, 1]),
    lambda a: eigh(a).eigenvalues[1],
    lambda a: st.linspace(-2 * a[1, 1], a[0, 0] * 2.5**0.5, 5)[1],
]


def test_norms_and_spreads_at_the_ends_of_the_range(function):
    a = st.matrix("a", shape=(2, 2), dtype="float32")
    values = st.stack([f(a) for f in HOMOGENEOUS])
    check_scaling(function([a], [values, so.grad(values[:2].sum() + values[12], a)]), "float32")
    assert_allclose(function([a], norm(a, 2))(np.full((2, 2), 1e20, "float32")), 2e20, 1e-6)


@pytest.mark.parametrize("dtype", SCALES)
def test_each_with_its_gradient(dtype):
    a = st.matrix("a", dtype=dtype)
    values = [f(a) for f in HOMOGENEOUS]
    outputs = [st.stack(values), st.stack([so.grad(y, a) for y in values])]
    check_scaling(so.function([a], outputs, target="numpy"), dtype)


def check_scaling(f, dtype):
    (values, slopes), tolerance = f(A.astype(dtype)), 200 * np.finfo(dtype).eps
    for scale in SCALES[dtype]:
        found = f((scale * A).astype(dtype))
        assert_allclose(found[0] / np.float64(scale), values, tolerance, err_msg=f"at {scale}")
        assert_allclose(found[1], slopes, tolerance, tolerance, err_msg=f"at {scale}")


def test_variances_steps_and_determinants(function):
    x, a = st.vector("x", dtype="float32"), st.matrix("a")
    outputs = [x.var(), so.grad(x.var(), x)[0], st.linspace(0, a[0, 1], 31)[20], slogdet(a)[1]]
    f = function([x, a], [*outputs, so.grad(det(a), a)[0, 0]])
    found = f(np.resize(np.float32([1e19, -1e19]), 100), [[1e200, 1.5e-323], [0, 1e200]])
    assert_allclose(found, [1e38, 2e17, 1e-323, 400 * math.log(10), 1e200], 1e-6)


def test_cosines(function):
    a, b = st.matrix("a", dtype="float32"), st.matrix("b", dtype="float32")
    cosine = so.nn.cosine_similarity(a, b, eps=0)
    f = function([a, b], [cosine, so.nn.cosine_distance(a, b), so.grad(cosine.sum(), a)])
    v = np.float32([[1, 1, 4], *np.random.default_rng(0).normal(size=(200, 3))])
    for sign in (1, -1):
        cosine, distance, slope = f(v, sign * v)
        assert abs(cosine).max() == 1 and distance.min() >= 0 and distance.max() <= 2
    # Rounding takes some of these past 1, and their gradients are not zero.
    w = v + np.float32([2e-4, 0, 0])
    x, y = (np.float64(u) / np.linalg.norm(np.float64(u), axis=1, keepdims=True) for u in (v, w))
    wanted = (y - x * np.sum(x * y, 1, keepdims=True)) / np.linalg.norm(v, axis=1, keepdims=True)
    for scale in np.float32([1, 2**80, 2**-80]):
        cosine, _, slope = f(v * scale, w / scale)
        assert_allclose(cosine, np.sum(x * y, 1), 1e-6)
        assert_allclose(slope * scale, wanted, 1e-3, 2e-6)


def test_bounded_functions_keep_their_bounds(function):
    inputs = [st.vector("x", dtype=dtype) for dtype in SCALES]
    outputs = []
    for x in inputs:
        pairs = st.stack([x, 0 * x], -1)
        signed = [st.tanh(x), st.erf(x), st.sin(x), st.cos(x), st.erfc(x) - 1]
        unsigned = [st.sigmoid(x), st.softmax(pairs, -1)[:, 0], st.exp(st.log_softmax(pairs, -1)[:, 0])]
        outputs += [*map(abs, signed), *unsigned, st.var(st.stack([x, x, x]), 0)]
    peaks = np.arange(1, 300)[:, None] * np.pi / 2 + np.geomspace(1e-9, 1e-3, 30)
    points = np.concatenate([np.linspace(0, 45, 20_000), peaks.ravel()])
    for sign in (1, -1):
        found = np.array(function(inputs, outputs)(np.float32(sign * points), sign * points))
        assert found.min() >= 0 and found.max() <= 1


def test_tails_that_need_no_rule(function):
    x, s = st.vector("x"), st.scalar("s", dtype="float32")
    outputs = [
        st.logsumexp(x),
        st.logsumexp(x, b=[1, 2]),
        st.log_softmax(x)[0],
        so.grad(st.log_softmax(x)[0], x)[0],
    ]
    outputs += [
        so.grad(so.grad(f(s), s), s)
        for f in (st.log1mexp, lambda s: st.softplus(s + 10), lambda s: st.sigmoid(s + 10))
    ]
    found, small = function([x, s], outputs)([0, -40], -90), math.exp(-40)
    assert_allclose(found[:4], [small, 2 * small, -small, small], 1e-14)
    assert_allclose(found[4:], [-math.exp(-90), math.exp(-80), math.exp(-80)], 1e-4)


def test_tails_that_rules_find(function):
    """A gradient is stabilised whether or not the function is."""
    s, t = st.scalar("s"), st.scalar("t")
    outputs = [st.log(st.erfc(s - 10)), st.log(0.5 * st.erfc(s / math.sqrt(2)))]
    outputs += [
        st.log(st.sigmoid(s) - st.sigmoid(s - 1)),
        st.xlog1py(1.0, -st.sigmoid(s)),
        st.xlogy(2.0, st.exp(-20 * s)),
    ]
    outputs += [
        st.log(det(t * st.eye(200))),
        st.log(abs(det(-t * st.eye(201)))),
        st.log(st.prod(st.full(200, -t))),
    ]
    slopes = [so.grad(y, [s, t], disconnected="zero") for y in outputs]
    f = function([s, t], [st.stack(outputs), st.stack([a + b for a, b in slopes])], include=STABILIZING)
    values, slopes = f(40, 0.01)
    normal = [math.log(scipy.special.erfcx(30)) - 900, scipy.special.log_ndtr(-40)]
    assert_allclose(
        values, [*normal, math.log(math.e - 1) - 40, -40, -1600, *np.log(0.01) * np.array([200, 201, 200])]
    )
    hazards = [-2 / scipy.special.erfcx(30), -math.sqrt(2) / scipy.special.erfcx(40 / math.sqrt(2))]
    assert_allclose(slopes, [*np.divide(hazards, math.sqrt(math.pi)), -1, -1, -40, 2e4, 2.01e4, 2e4])


STABILIZING = ["log_of_exponentials", "log_of_product", "log_of_one_minus"]


def test_the_logarithm_of_a_determinant_that_is_not_positive():
    a = st.tensor3("a")
    y = st.log(2 * det(a))
    values, slopes = so.function([a], [y, so.grad(y.sum(), a)], target="numpy")([A, A[::-1], np.ones((2, 2))])
    assert_allclose(values, [math.log(1.625), np.nan, -np.inf])
    assert_allclose(slopes[0], np.linalg.inv(A).T)
    assert not np.isfinite(slopes[2]).any()

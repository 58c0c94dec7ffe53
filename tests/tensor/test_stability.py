"""Values and gradients at the points where the obvious formula overflows, divides by zero or gives NaN."""

import math

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.tensor.harness import SYMOP, each_target

INF, LOG2, SHARE = math.inf, math.log(2), 1 / (1 + math.exp(-1))

# An expression of the vector x, a point, the sum of its value there, and the gradient of that sum.
CASES = [
    ("logsumexp(x)", [-1000, -1001], -1000 - math.log(SHARE), [SHARE, 1 - SHARE]),
    ("logsumexp(x)", [800, -INF, 800], 800 + LOG2, [0.5, 0, 0.5]),
    ("logsumexp(x, b=[0, 1, 0])", [INF, 2, 900], 2, [0, 1, 0]),
    ("logsumexp(np.array([1.0, 0]), b=x)", [0, 1], 0, [math.e, 1]),
    ("log_softmax(x)[1]", [900, -900], -1800, [-1, 1]),
    ("softmax(x)[0]", [1e30, 1e30, -INF], 0.5, [0.25, -0.25, 0]),
    ("softmax(x) + log_softmax(x)", [], 0, []),
    ("logaddexp(x[0], x[1])", [-1000, -1000], -1000 + LOG2, [0.5, 0.5]),
    ("logaddexp(x[0], x[1])", [-INF, -INF], -INF, [0.5, 0.5]),
    ("softplus(x)", [800, -800], 800, [1, 0]),
    ("log_sigmoid(x)", [800, -800], -800, [0, 1]),
    ("sigmoid(x)", [50, -800], 1, [math.exp(-50), 0]),
    ("tanh(x)", [400, -400], 0, [0, 0]),
    ("log1mexp(x)", [-1e-20, -800], math.log(1e-20), [-1e20, 0]),
    ("xlogy(x[0], x[1])", [0, 0], 0, [0, 0]),
    ("xlogy(x[0], x[1])", [0, 2], 0, [LOG2, 0]),
    ("x ** 0 + x ** 2", [0, -3], 11, [0, -6]),
    ("arctan2(x[0], x[1])", [1e200, 1e200], math.pi / 4, [5e-201, -5e-201]),
    ("cumprod(x)", [2, 0, 3], 2, [1, 8, 0]),
    ("prod(x)", [2, 0, 3], 0, [0, 6, 0]),
    ("prod(x)", [0, 0, 3], 0, [0, 0, 0]),
    ("max(x)", [3, 1, 3], 3, [0.5, 0, 0.5]),
    ("maximum(x, 1)", [0, 1, 2], 4, [0, 0.5, 1]),
    ("where(x > 0, x, sqrt(-x))", [4, -4], 6, [1, -0.25]),
    ("x[[1, 1, 0]] @ np.array([1, 2, 4])", [1, 2, 3], 10, [4, 3, 0]),
    ("zeros(2).at[[0, 1, 0]].set(x)", [1, 2, 3], 5, [0, 1, 1]),
    ("sort(x) * arange(3)", [5, 5, 1], 15, [1, 2, 0]),
]


@each_target
@pytest.mark.parametrize("optimize", [False, True])
def test_values_and_gradients(target, optimize):
    inputs = [st.vector("x") for _ in CASES]
    values = [eval(case[0], SYMOP | {"x": x}).sum() for case, x in zip(CASES, inputs, strict=True)]
    grads = [so.grad(y, x, stabilize=optimize) for y, x in zip(values, inputs, strict=True)]
    results = so.function(inputs, values + grads, target=target, optimize=optimize)(
        *(case[1] for case in CASES)
    )
    for n, (expression, point, value, gradient) in enumerate(CASES):
        found = [results[n], *results[len(CASES) + n]]
        np.testing.assert_allclose(found, [value, *gradient], 1e-13, err_msg=f"{expression} at {point}")


@each_target
def test_long_float32_sums_do_not_drift(target):
    x = st.matrix("x", dtype="float32")
    columns, mean = so.function([x], [x.sum(0), x.mean()], target=target)(
        np.full((10**6, 2), 0.1, np.float32)
    )
    np.testing.assert_allclose([*columns, mean], [1e5, 1e5, 0.1], 1e-6)

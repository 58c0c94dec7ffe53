"""One value has one set of bits, and a difference of equal products is zero."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symop as so
import symop.tensor as st

UNARY = """exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arctanh
cbrt erf erfc erfinv gammaln digamma sigmoid softplus"""
FUNCTIONS = {
    **{name: getattr(st, name) for name in UNARY.split()},
    "arccosh": lambda x: st.arccosh(x + 1),
    "log1mexp": lambda x: st.log1mexp(-x),
    "polygamma": lambda x: st.polygamma(1, x),
    **{name: partial(getattr(st, name), 0.3) for name in ("power", "hypot", "arctan2", "logaddexp")},
}


def test_an_element_equals_the_maximum_that_it_is(function):
    x = st.vector("x")
    y = st.tanh(x)
    f = function([x], y[0] == y.max())
    assert all(f(np.linspace(top, -1, 64)) for top in np.linspace(0.01, 2, 50))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_function_has_the_same_bits_at_every_width(dtype):
    """As a scalar, in rows too short for a whole register, and in a long loop."""
    inputs = [st.tensor(shape=shape, dtype=dtype) for shape in [(), (2,), (3,), (7,), (None,)]]
    f = so.function(inputs, [function(x) for x in inputs for function in FUNCTIONS.values()])
    for value in np.random.default_rng(0).uniform(0, 1, 200).astype(dtype):
        results = f(*(np.full(shape, value) for shape in [(), 2, 3, 7, 19]))
        for k, name in enumerate(FUNCTIONS):
            assert len({*np.hstack(results[k :: len(FUNCTIONS)])}) == 1, (name, value)


def test_a_loop_has_the_bits_of_the_whole_array(function):
    x = st.vector("x")
    _, steps = so.scan(lambda c, e: (c, st.exp(c + e)), x[0] * 0, x)
    looped, whole = function([x], [steps, st.exp(x)])(np.linspace(-3, 3, 100))
    assert_array_equal(looped, whole)


def test_a_constant_has_the_bits_of_an_argument(function):
    values, x = np.linspace(0.1, 3, 100), st.vector("x")
    outputs = [f(x) - f(st.constant(values)) for f in (st.tanh, st.exp, st.gammaln)]
    assert_array_equal(function([x], outputs)(values), 0)


def test_equal_products_cancel(function):
    a, b, c = st.vector("a"), st.vector("b"), st.vector("c")
    p, q = st.scalar("p"), st.scalar("q")
    outputs = [
        st.sqrt(a * a - b * b),
        st.sqrt(a * b - c),
        st.sqrt(c - a * b),
        (a * a + 1) - (a * b + 1),
        st.sqrt(p * p - q * q) + 0 * a,
        so.scan(lambda s, e: (s + (e * e - p * q), s), p - q, p + 0 * a)[1],
    ]
    values = np.linspace(0.1, 0.9, 37)
    results = function([a, b, c, p, q], outputs)(values, values, values * values, 0.1, 0.1)
    assert_array_equal(results, 0)


def test_equal_products_cancel_in_a_short_sum(function):
    static, unknown, signs = st.matrix(shape=(None, 2)), st.matrix(), np.array([1.0, -1.0])
    outputs = [st.sqrt((x * signs * x).sum(axis=1)) for x in (static, unknown)]
    rays = np.linspace(0.1, 0.9, 37)[:, None] * [1, 1]
    assert_array_equal(function([static, unknown], outputs)(rays, rays), 0)


def test_a_product_and_a_sum_round_as_in_numpy(function):
    x, y = st.vector("x", dtype="float32"), st.vector("y", dtype="float32")
    a, b = np.random.default_rng(0).normal(size=(2, 101)).astype("float32")
    results = function([x, y], [x * y + x, 1 - x * y, st.floor(x * 10 + 0.5)])(a, b)
    assert_array_equal(results, [a * b + a, 1 - a * b, np.floor(a * 10 + 0.5)])

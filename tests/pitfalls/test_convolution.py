"""Convolutions whose outputs differ in size by far more than an FFT's rounding allows."""

import numpy as np
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st
from symop.linalg import convolve

BINOMIAL = scipy.stats.binom.pmf(np.arange(2001), 2000, 0.5)


def uneven_pairs():
    rng = np.random.default_rng(0)
    noise, decay = rng.normal(size=5000), np.exp(-np.arange(700) / 10)
    spike = np.where(np.arange(5000) == 4000, 1e12, noise)
    gaps = np.where(np.arange(5000) % 2, 0, abs(noise))
    yield BINOMIAL, BINOMIAL
    yield spike, noise[:700]
    yield gaps, gaps[:700]
    yield np.where(np.arange(5000) % 1500, 0, noise), decay
    yield np.pad(noise[:900], 1000), np.pad(noise[:300], 200)
    yield np.zeros(900), noise[:700]
    yield np.append(np.inf, BINOMIAL), decay


def assert_as_summed_directly(found, a, v, mode, tolerance):
    """Each output is right to within some roundings of the sum of its terms' sizes."""
    a, v = np.float64(a), np.float64(v)
    wanted, sizes = np.convolve(a, v, mode), np.convolve(abs(a), abs(v), mode)
    finite = np.isfinite(sizes)
    np.testing.assert_array_equal(found[~finite], wanted[~finite])
    errors = abs(found[finite] - wanted[finite]) - len(v) * float(np.finfo(found.dtype).tiny)
    assert (errors <= tolerance * sizes[finite]).all(), np.max(errors / np.maximum(sizes[finite], 1e-300))


def test_outputs_that_the_transform_would_swamp(function):
    a, v = st.vector("a"), st.vector("v")
    single = [x.astype("float32") for x in (a, v)]
    f = function([a, v], [convolve(a, v), convolve(v, a, "valid"), convolve(*single, "same")])
    for x, y in uneven_pairs():
        full, valid, same = f(x, y)
        assert_as_summed_directly(full, x, y, "full", 1e-11)
        assert_as_summed_directly(valid, x, y, "valid", 1e-11)
        assert_as_summed_directly(same, np.float32(x), np.float32(y), "same", 1e-3)
    full = f(BINOMIAL, BINOMIAL)[0]
    assert_allclose(full[1500], scipy.stats.binom.pmf(1500, 4000, 0.5), 1e-10)
    assert (full >= 0).all()


def test_gradients_and_toeplitz_products(function):
    p, q = st.vector("p"), st.vector("q")
    slope = so.grad(st.log(convolve(p, q)[1500]), p)
    slope, product = function([p, q], [slope, so.lazy.Toeplitz(p[1000:]) @ q[:1001]])(BINOMIAL, BINOMIAL)
    wanted = np.append(BINOMIAL[1500::-1], np.zeros(500)) / np.convolve(BINOMIAL, BINOMIAL)[1500]
    assert_allclose(slope, wanted, 1e-10, 1e-300)
    assert_allclose(product, scipy.linalg.toeplitz(BINOMIAL[1000:]) @ BINOMIAL[:1001], 1e-10, 1e-300)

"""Logarithms of tails, and of their differences, stay finite where the probabilities underflow."""

import math

import numpy as np
import pytest
from mpmath import mp
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st
from tests.tensor.harness import EXHAUSTIVE

# tests/tensor/test_special_functions.py compiles the logarithms that these rules lead to.
pytestmark = pytest.mark.parametrize("target", ["numpy", *["c"] * EXHAUSTIVE])


def upper_gamma(x):
    return mp.gammainc(3, x, regularized=True)


def test_logarithms_of_far_tails_and_intervals(target):
    t = st.scalar("t")
    cases = [
        (st.log(1 - st.ndtr(50 * t)), lambda t: mp.ncdf(-50 * t)),
        (st.log(st.ndtr(51 * t) - st.ndtr(50 * t)), lambda t: mp.ncdf(-50 * t) - mp.ncdf(-51 * t)),
        (st.log1p(-st.gammainc(3, 1e12 * t)), lambda t: upper_gamma(1e12 * t)),
        (
            st.log(st.gammainc(3, 901 * t) - st.gammainc(3, 900 * t)),
            lambda t: upper_gamma(900 * t) - upper_gamma(901 * t),
        ),
        (st.log(st.betainc(2000, 1, t / 2)), lambda t: (t / 2) ** 2000),
        (st.log(st.i0(900 * t)), lambda t: mp.besseli(0, 900 * t)),
    ]
    outputs = [st.stack([y, so.grad(y, t)]) for y, _ in cases]
    found = so.function([t], outputs, target=target)(1.0)
    with mp.workdps(30):
        expected = [
            [mp.log(exact(mp.one)), mp.diff(exact, 1, h=1e-22, addprec=100) / exact(mp.one)]
            for _, exact in cases
        ]
    assert_allclose(found, np.array(expected, float), 1e-9)


def test_an_interval_that_ends_at_an_edge_has_a_finite_gradient_for_its_shape(target):
    a, low, high = st.vector("a"), st.vector("low"), st.vector("high")
    y = st.log(st.gammainc(a, high) - st.gammainc(a, low))
    f = so.function([a, low, high], [y, so.grad(y.sum(), a)], target=target)
    values, slopes = f([2, 2, 2], [0, 1, 0], [1, math.inf, math.inf])
    exact = [
        lambda a, ends=ends: mp.log(mp.gammainc(a, *ends, regularized=True)) for ends in ((0, 1), (1, mp.inf))
    ]
    assert_allclose(values, [*(float(each(2)) for each in exact), 0], 1e-12)
    assert_allclose(slopes, [*(float(mp.diff(each, 2)) for each in exact), 0], 1e-10)

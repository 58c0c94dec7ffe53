"""Sliding windows take no memory, and their gradient no more than their size."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st


@pytest.mark.parametrize("static", [False, True], ids=["unknown", "static"])
def test_a_moving_mean_and_maximum_copy_no_window(static):
    n, width = 100_000, 200
    x, w = st.vector("x", shape=(n if static else None,)), st.vector("w", shape=(width if static else None,))
    windows = st.sliding_window_view(x, w.shape)
    f = so.function([x, w], [windows.mean(-1), windows.max(-1)])
    gradient = so.function([x, w], so.grad((windows * w).sum(), x))
    a, weights = np.random.default_rng(0).normal(size=n), np.linspace(0, 1, width)
    view = np.lib.stride_tricks.sliding_window_view(a, width)
    expected = [view.mean(-1), view.max(-1), np.convolve(np.ones(len(view)), weights)]
    for found, wanted in zip([*f(a, weights), gradient(a, weights)], expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-12, atol=1e-14)
    forward, backward = (sum(map(len, g._main.program._native._workspaces)) for g in (f, gradient))
    assert forward < a.nbytes and backward < view.nbytes

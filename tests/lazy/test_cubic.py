"""Cubic interpolation weights on regular grids."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from symop.lazy import cubic_interpolation
from tests.helpers import TARGETS


@pytest.fixture(scope="module", params=TARGETS)
def weights(request):
    grid, x = st.vector("grid"), st.vector("x")
    return so.function([grid, x], cubic_interpolation(grid, x), target=request.param)


@pytest.mark.parametrize("size", [4, 11])
def test_parabolas_are_exact_up_to_the_ends(weights, size):
    grid, x = np.linspace(-1, 2, size), np.linspace(-1, 2, 37)
    indices, values = weights(grid, x)
    assert (indices.min(), indices.max()) == (0, size - 1)
    for power in range(3):
        assert_allclose(np.sum(values * grid[indices] ** power, -1), x**power, atol=1e-13)


def test_the_weights_are_those_of_keys(weights):
    indices, values = weights(np.arange(8.0), [3.5, 2.0])
    assert_array_equal(indices, [[2, 3, 4, 5], [1, 2, 3, 4]])
    assert_allclose(values, [[-1 / 16, 9 / 16, 9 / 16, -1 / 16], [0, 1, 0, 0]])
    assert weights(np.arange(8.0), [])[1].shape == (0, 4)


@pytest.mark.parametrize(
    ("grid", "point", "error", "message"),
    [
        ([0, 1, 2, 3], -0.001, so.InvalidValueError, "a point lies outside the grid"),
        ([0, 1, 2, 3], 3.001, so.InvalidValueError, "a point lies outside the grid"),
        ([0, 1, 2, 3], np.nan, so.InvalidValueError, "or is NaN"),
        ([0, 1, 2.1, 3], 1, so.InvalidValueError, "must increase in equal steps"),
        ([3, 2, 1, 0], 1, so.InvalidValueError, "must increase in equal steps"),
        ([0, 1, 2], 1, so.ShapeError, "needs 4 nodes, but the grid has 3"),
    ],
)
def test_mistakes_are_named(weights, grid, point, error, message):
    with pytest.raises(error, match=message):
        weights(grid, [1, point])


def test_a_point_outside_stops_the_indices_alone_too():
    with pytest.raises(so.InvalidValueError, match="outside grid 1"):
        cubic_interpolation([np.arange(4), np.arange(5)], [[1, 4.5]])[0].eval()


def test_several_grids_index_a_kronecker_product():
    first, second = np.linspace(0, 1, 5), np.linspace(-2, 2, 7)
    x = np.random.default_rng(0).uniform([0, -2], [1, 2], (2, 9, 2))
    indices, values = cubic_interpolation([first, second], x)
    base = so.lazy.Kronecker(first[:, None] ** 2, second[:, None] + 3)
    found = so.lazy.Interpolated(base, indices, values) @ np.ones(1)
    assert_allclose(found.eval(), x[..., 0] ** 2 * (x[..., 1] + 3))
    with pytest.raises(so.ShapeError, match=r"2 coordinate\(s\), but there are 3 grid\(s\)"):
        cubic_interpolation([first] * 3, x)


def test_gradient_for_the_points():
    grids = [np.linspace(0, 1, 6), np.linspace(0, 2, 4)]
    x = np.array([[0.05, 1.9], [0.5, 0.3], [0.93, 1.0]])
    so.testing.verify_grad(lambda x: cubic_interpolation(grids, x)[1], [x], order=2)


def test_float32_stays_float32():
    grid = np.linspace(100, 101, 500, dtype="float32")
    indices, values = cubic_interpolation(grid, grid[[0, 17, -1]])
    assert values.dtype == "float32"
    assert_allclose(st.sum(values * st.take(grid, indices), -1).eval(), grid[[0, 17, -1]], rtol=1e-6)


def test_float32_points_reach_the_ends_of_a_float64_grid():
    grid = np.linspace(-0.1, 1.1, 9)
    ends = grid[[0, -1]].astype("float32")
    indices, values = cubic_interpolation(grid, ends)
    assert_allclose(st.sum(values * st.take(grid, indices), -1).eval(), ends, rtol=1e-12)
    with pytest.raises(so.InvalidValueError, match="outside the grid"):
        cubic_interpolation(grid, ends + np.float32(1e-6))[1].eval()

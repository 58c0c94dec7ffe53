"""The tests of tests/linalg for `on_error="nan"` and the decompositions, on a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symop as so
import symop.tensor as st
from tests.linalg import test_decompositions, test_structure
from tests.tensor.harness import EXHAUSTIVE

pytestmark = pytest.mark.usefixtures("device")
only_exhaustive = pytest.mark.skipif(not EXHAUSTIVE, reason="takes long to compile")


def test_a_factor_of_nan():
    a = st.tensor("a", shape=(None, 2, 2))
    f = so.function([a], so.linalg.cholesky(a, on_error="nan"), target="cuda")
    assert_array_equal(f([4 * np.eye(2), np.ones((2, 2))]), [2 * np.eye(2), np.full((2, 2), np.nan)])


@only_exhaustive
@pytest.mark.parametrize("name", test_structure.LENIENT)
def test_a_bad_matrix_spoils_only_its_own_results(name):
    test_structure.test_a_bad_matrix_spoils_only_its_own_results(name, "cuda")


@only_exhaustive
def test_rectangular_matrices():
    test_decompositions.test_rectangular_matrices_of_every_rank_and_scale("float64", "cuda")


@only_exhaustive
def test_square_matrices():
    test_decompositions.test_square_matrices_against_scipy("cuda")


@only_exhaustive
def test_a_cholesky_factor_is_reused():
    test_structure.test_a_cholesky_factor_is_reused_only_for_a_symmetric_matrix("cuda")

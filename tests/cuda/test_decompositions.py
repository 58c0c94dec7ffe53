"""The tests of tests/linalg for `on_error="nan"` and the decompositions, on a GPU."""

import pytest

from tests.linalg import test_decompositions, test_structure
from tests.tensor.harness import EXHAUSTIVE

pytestmark = pytest.mark.usefixtures("device")
only_exhaustive = pytest.mark.skipif(not EXHAUSTIVE, reason="takes long to compile")


@pytest.mark.parametrize("name", test_structure.LENIENT if EXHAUSTIVE else ["cholesky"])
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

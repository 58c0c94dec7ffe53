"""Sparse operators and the samplers of statistical models on a GPU."""

import pytest

import symop as so
from tests.cuda.test_routines import on_device
from tests.lazy.test_sparse import assert_right, symbolic
from tests.random.test_statistical import KEY, assert_agree, draw
from tests.tensor.harness import EXHAUSTIVE

pytestmark = pytest.mark.usefixtures("device")


def test_samples_are_those_of_numpy():
    key = KEY.type("key")
    rates = so.random.gamma(so.random.fold_in(key, 0), 0.7, 20, shape=300)
    outputs = {"rates": rates, "counts": so.random.poisson(key, rates)}
    assert_agree(on_device([key], outputs)(KEY), so.function([key], outputs, target="numpy")(KEY))
    if EXHAUSTIVE:
        assert_agree(draw(100, "cuda"), draw(100, "numpy"))


def test_a_sparse_operator():
    assert_right(symbolic("cuda"))

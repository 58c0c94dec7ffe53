"""norm, against NumPy's."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.linalg import norm
from tests.helpers import TARGETS

X = np.random.default_rng(2).normal(size=(2, 4, 3))
VECTOR_ORDERS = [None, 2, 1, 0, -1, 3, 0.5, np.inf, -np.inf]
MATRIX_ORDERS = [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]
CALLS = [
    {},
    {"keepdims": True},
    *({"ord": order, "axis": 1} for order in VECTOR_ORDERS),
    *({"ord": order, "axis": (2, 1), "keepdims": True} for order in MATRIX_ORDERS),
]


@pytest.mark.parametrize("target", TARGETS)
def test_values(target):
    x = st.tensor3("x")
    results = so.function([x], [norm(x, **call) for call in CALLS], target=target)(X)
    for call, result in zip(CALLS, results, strict=True):
        np.testing.assert_allclose(
            result, np.linalg.norm(X, **call), rtol=1e-13, strict=True, err_msg=str(call)
        )


@pytest.mark.parametrize("call", [call for call in CALLS if call.get("ord") != 0], ids=str)
def test_gradients(call):
    so.testing.verify_grad(lambda x: norm(x, **call), [X[:1, :3, :2]], order=2)


@pytest.mark.parametrize("order", [None, 1, 2, 3, np.inf])
def test_zero_and_empty_vectors(order):
    x = st.vector("x")
    f = so.function([x], [norm(x, order), so.grad(norm(x, order), x)], target="numpy")
    for length in (0, 3):
        value, gradient = f(np.zeros(length))
        assert value == 0
        np.testing.assert_array_equal(gradient, np.zeros(length))
    assert np.isnan(f([1, np.nan])[0])


def test_mistakes():
    with pytest.raises(so.InvalidValueError, match="vector norm"):
        norm(X[0, 0], "fro")
    with pytest.raises(so.InvalidValueError, match="matrix norm"):
        norm(X[0], 3)
    with pytest.raises(so.ShapeError, match="one axis or two"):
        norm(X, 2)

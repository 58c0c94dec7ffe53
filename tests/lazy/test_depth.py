"""Operators that a Python loop has nested deeply."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st
from symop.lazy import BlockDiag, Dense, Diag, Interpolated, Kronecker, Toeplitz
from tests.tensor.harness import EXHAUSTIVE

X, M = np.array([1.0, 0.5, 0.25]), np.array([[0.9, 0.1, 0], [0, 0.8, 0.2], [0.1, 0, 0.7]])
x, m = st.vector("x", shape=(3,)), st.matrix("m", shape=(3, 3))
TOEPLITZ, ORDER = X[abs(np.arange(3) - np.arange(3)[:, None])], np.array([[1], [2], [0]])
# One round on an operator, and on its matrix.
ROUNDS = {
    "average": (lambda a: 0.9 * a + Diag(x), lambda a: 0.9 * a + np.diag(X)),
    "transposed": (lambda a: (a.mT + Diag(x)) / 1.1, lambda a: (a.T + np.diag(X)) / 1.1),
    "multiple": (lambda a: a * 0.999, lambda a: a * 0.999),
    "sum": (lambda a: a + Diag(x), lambda a: a + np.diag(X)),
    "filter": (lambda a: Dense(m) @ a @ Dense(m).mT + Diag(x), lambda a: M @ a @ M.T + np.diag(X)),
    "diagonal": (lambda a: Diag(x**0.01) @ a @ Diag(x**0.01), lambda a: np.outer(X, X) ** 0.01 * a),
    "shuffled": (lambda a: Interpolated(a, ORDER, None, ORDER), lambda a: a[ORDER, ORDER.T]),
    "kronecker": (lambda a: Kronecker(a, np.ones((1, 1))), lambda a: a),
    "blocks": (lambda a: BlockDiag(Diag(x[None] ** 0) @ a), lambda a: a),
}


def nested(name, rounds):
    operator, matrix = Toeplitz(x), TOEPLITZ
    for _ in range(rounds):
        operator, matrix = ROUNDS[name][0](operator), ROUNDS[name][1](matrix)
    return operator, matrix


def assert_all_close(pairs):
    found = so.function([x, m], [output for output, _ in pairs], target="numpy", optimize=False)(X, M)
    for result, (_, wanted) in zip(found, pairs, strict=True):
        assert_allclose(result, wanted, 1e-4 if result.dtype == "float32" else 1e-7)


@pytest.mark.parametrize("name", ROUNDS if EXHAUSTIVE else ["average"])
def test_every_operation(name):
    a, matrix = nested(name, 200)
    pairs = [
        (a @ x, matrix @ X),
        (x @ a, X @ matrix),
        (a[0, 1], matrix[0, 1]),
        (a.diagonal(), matrix.diagonal()),
    ]
    pairs += [(a.astype("float32").to_dense(), matrix), (a.expand((2,))[1, 1:].sum(), matrix[1:].sum())]
    assert_all_close([*pairs, (a.solve(x), np.linalg.solve(matrix, X))])
    key = so.random.key(0)
    assert [y.ndim for y in (a.sample(key, 2), a.logdet(key), a.approx_diagonal())] == [2, 0, 1]


@pytest.mark.parametrize("name", ROUNDS)
def test_entries_take_no_exponential_work(name):
    a, matrix = nested(name, 70)
    assert_all_close([(a[[0, 2], 1], matrix[[0, 2], 1])])


def test_the_gradient_of_entries_found_by_products():
    def entries(m):
        return (Dense(m) @ Dense(m) @ Dense(m) @ Dense(m) @ Dense(m))[..., [0, 2], 1]

    batch = np.stack([M, M.T])
    assert_allclose(entries(st.constant(batch)).eval(), np.linalg.matrix_power(batch, 5)[..., [0, 2], 1])
    so.testing.verify_grad(entries, [batch])


def test_two_thousand_rounds():
    a, matrix = nested("average", 2000)
    assert_all_close([(a @ x, matrix @ X)])


def test_an_error_deep_inside_names_the_line():
    class Refusing(Dense):
        def matmul(self, x):
            return x + np.ones((2, 2))

    a = Refusing(m)
    for _ in range(100):
        a = a * 2
    with pytest.raises(so.ShapeError, match="test_depth.py"):
        a @ x

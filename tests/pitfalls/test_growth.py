"""Programs whose memory, code or graph must grow with the work and no faster."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from symop.graph.traversal import toposort
from tests.sparse import peak_bytes

draw = np.random.default_rng(0).normal


def test_of_folded_constants_only_the_last_is_kept():
    values, x = draw(size=1_000_000), st.scalar("x")
    tracemalloc.start()
    try:
        c = st.constant(values)
        for _ in range(10):
            c = c * 1.01 + st.sin(c)
        f = so.function([x], c * x)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 6 * values.nbytes
    for _ in range(10):
        values = values * 1.01 + np.sin(values)
    assert_allclose(f(1), values, 1e-11)


def test_a_constant_basis_is_computed_once():
    times, b, weights = draw(size=1000), st.vector("b"), draw(size=40)
    f = so.function([b], st.sin(st.constant(times)[:, None] * st.arange(40.0)) @ b)
    assert "sin" not in " ".join(str(node.op) for node in f.graph.nodes)
    assert_allclose(f(weights), np.sin(times[:, None] * np.arange(40)) @ weights, 1e-11)


def test_einsum_orders_its_products_by_the_lengths_of_the_call():
    a, b, c = (st.matrix(name) for name in "abc")
    product, tall, wide = st.einsum("ij,jk,kl->il", a, b, c), draw(size=(3000, 2)), draw(size=(2, 3000))
    for values in (tall, wide, tall), (wide, tall, wide):
        f = so.function([a, b, c], product)
        assert peak_bytes(f, *values) < 10**6
        assert_allclose(f(*values), np.linalg.multi_dot(values), 1e-9, 1e-9)


@pytest.mark.parametrize(
    "use", [lambda A, x: A @ x, lambda A, x: A.diagonal(), lambda A, x: A[0, 1], lambda A, x: A.to_dense()]
)
def test_shared_parts_of_an_operator_stay_shared(use):
    column, m, x = st.vector("column"), st.matrix("m"), st.vector("x")

    def after(rounds):
        A = so.lazy.Dense(m) + so.lazy.Toeplitz(column)
        for _ in range(rounds):
            A = (A + A.mT) / 2
        return use(A, x)

    assert len(toposort([after(12)])) < 4 * len(toposort([after(4)]))
    f = so.function([column, m, x], [after(1), after(12)], target="numpy")
    assert_allclose(*f(draw(size=5), draw(size=(5, 5)), draw(size=5)), 1e-12)


def test_the_text_for_many_unknown_lengths_is_linear(function):
    def built(count):
        parts = [st.vector() for _ in range(count)]
        return parts, so.grad(st.sum(st.cumsum(st.concatenate(parts)) ** 2), parts)

    assert len(so.function(*built(60)).source) < 4 * len(so.function(*built(20)).source)
    values = [draw(size=k % 4) for k in range(20)]
    expected = 2 * np.cumsum(np.cumsum(np.concatenate(values))[::-1])[::-1]
    assert_allclose(np.concatenate(function(*built(20))(*values)), expected, 1e-11)


@pytest.mark.parametrize("shape", [(300, 200), (3, 100, 200)])
def test_an_argument_in_fortran_order_is_not_copied(shape):
    x, v = st.tensor("x", shape=(None,) * len(shape)), st.vector("v")
    f, values, weights = so.function([x, v], [x @ v, x.sum(-2)]), draw(size=shape), draw(size=200)
    for _ in range(2):
        for layout in np.asfortranarray(values), values:
            found = f(layout, weights)
            assert all(y.flags.c_contiguous for y in found)
            assert_allclose(found[0], values @ weights, 1e-10)
            assert_allclose(found[1], values.sum(-2), 1e-10)
    assert peak_bytes(f, np.asfortranarray(values), weights) < values.nbytes / 4


def test_an_argument_in_fortran_order_updates_the_same_shared_variable():
    x, values = st.matrix("x"), np.asfortranarray(draw(size=(300, 200)))
    total, before = so.shared(np.zeros(values.shape)), values.copy()
    f = so.function([x], [], updates={total: total + x})
    for layout in values, before, values, values:
        f(layout)
    assert_allclose(total.get_value(), 4 * before, 1e-15)
    assert_array_equal(values, before)


def test_branches_that_lengths_choose_between(function):
    a, b, c = (st.matrix(name) for name in "abc")
    product = st.einsum("ij,jk,kl->il", a, b, c)
    f, tall, wide = (
        function([a, b, c], [product, so.grad(product.sum(), b)]),
        draw(size=(70, 2)),
        draw(size=(2, 70)),
    )
    for A, B, C in (tall, wide, tall), (wide, tall, wide), (tall, wide, tall):
        found, gradient = f(A, B, C)
        assert_allclose(found, A @ B @ C, 1e-9, 1e-9)
        assert_allclose(gradient, np.outer(A.sum(0), C.sum(1)), 1e-9, 1e-9)

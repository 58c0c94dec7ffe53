"""Jacobians and Hessians, against formulas and differences."""

import numpy as np
import pytest
import scipy.optimize

import symop as so
import symop.tensor as st
from symop.graph.traversal import toposort
from tests.helpers import TARGETS, Double
from tests.sparse import peak_bytes

each_target = pytest.mark.parametrize("target", TARGETS)
RNG = np.random.default_rng(0)


def differences(f, x, step=1e-6):
    moves = np.eye(x.size).reshape(x.size, *x.shape) * step
    columns = np.stack([(f(x + move) - f(x - move)) / (2 * step) for move in moves], -1)
    return columns.reshape(*columns.shape[:-1], *x.shape)


FUNCTIONS = [
    lambda x: st.sum(x**3),
    lambda x: st.softmax(x, 1)[:, 0],
    lambda x: st.sin(x[:, :, None] * x.T[::-1]),
    lambda x: st.cumprod(st.sort(x, None))[np.array([0, 5, 5, 2, 1, 3, 4])],
    lambda x: Double()(x @ x.T),
    lambda x: so.scan(lambda c, row: (st.tanh(c * row), st.outer(c, row)), x[0], x)[1],
    lambda x: so.cond(x.sum() > 0, lambda: st.exp(x), lambda: x * x.max()),
    lambda x: st.tile(so.while_loop(lambda v: v.sum() < 40, lambda v: v * v + 1, x, max_steps=9), 2) / 1000,
]


@pytest.mark.parametrize(("shape", "target"), [((2, 3), "numpy"), ((None, None), "numpy"), ((2, 3), "c")])
def test_jacobians_match_differences(shape, target):
    x, value = st.matrix("x", shape=shape), RNG.normal(size=(2, 3))
    outputs = [fn(x) for fn in FUNCTIONS]
    values = so.function([x], outputs, target="numpy")
    for number, found in enumerate(
        so.function([x], [so.jacobian(y, x) for y in outputs], target=target)(value)
    ):
        expected = differences(lambda v, number=number: values(v)[number], value)
        np.testing.assert_allclose(found, expected, 1e-6, 1e-8, strict=True, err_msg=f"function {number}")


@pytest.mark.parametrize(("rows", "columns"), [(500, 2), (2, 500), (None, 2), (2, None)])
def test_the_cheaper_mode_is_taken(rows, columns):
    a, x = st.matrix("a", shape=(rows, columns)), st.vector("x", shape=(columns,))
    result = so.jacobian(st.tanh(a @ st.sin(x)), x)
    shapes = [y.type.shape for node in toposort([result]) for y in node.outputs]
    assert max(sum(n not in (1, 2) for n in shape) for shape in shapes) == 1


@pytest.mark.parametrize("copies", [1, 3], ids=["reverse", "forward"])
def test_an_infinite_entry_spoils_no_other(copies):
    x = st.vector("x", shape=(3,))
    found = so.jacobian(st.stack([st.sqrt(x)] * copies), x).eval({x: [0, 4, 16]})
    np.testing.assert_array_equal(found, [np.diag([np.inf, 0.25, 0.125])] * copies)


@pytest.mark.parametrize("length", [1, 9], ids=["reverse", "forward"])
def test_several_variables(length):
    s, v, unused = st.scalar("s", dtype="float32"), so.shared(np.array([1.0, 2]), "v"), st.scalar("unused")
    y = st.arange(length) * s + v @ v
    with pytest.raises(so.DisconnectedError):
        so.jacobian(y, [s, unused])
    blocks = so.jacobian(y, {"s": s, "v": v, "unused": unused}, disconnected="zero")
    found = so.function([s, unused], blocks, target="numpy")(2, 0)
    np.testing.assert_array_equal(found["s"], np.arange(length, dtype="float32"), strict=True)
    np.testing.assert_array_equal(found["v"], np.tile([2.0, 4], (length, 1)), strict=True)
    np.testing.assert_array_equal(found["unused"], np.zeros(length), strict=True)


@each_target
def test_hessian_of_rosenbrock(target):
    x = st.vector("x")
    cost = st.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
    f = so.function([x], so.hessian(cost, x), target=target)
    for value in (RNG.normal(size=n) for n in (2, 7, 40)):
        np.testing.assert_allclose(f(value), scipy.optimize.rosen_hess(value), 1e-12)
    assert f([]).shape == (0, 0)


def test_blocks_of_a_hessian():
    w, b, linear = st.matrix("w"), st.vector("b"), st.scalar("linear")
    (ww, wb, _), (bw, bb, bl), (*_, ll) = so.hessian(st.sum((w @ b) ** 2) / 2 + 3 * linear, (w, b, linear))
    m, v = RNG.normal(size=(2, 3)), RNG.normal(size=3)
    mixed = np.einsum("j,ik->ijk", v, m) + np.einsum("i,jk->ijk", m @ v, np.eye(3))
    expected = [
        np.einsum("ik,j,l->ijkl", np.eye(2), v, v),
        mixed,
        mixed.transpose(2, 0, 1),
        m.T @ m,
        np.zeros(3),
        0.0,
    ]
    found = so.function([w, b, linear], [ww, wb, bw, bb, bl, ll], target="numpy")(m, v, 1)
    for block, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(block, wanted, 1e-12, strict=True)


def test_third_derivatives_and_batches_of_hessians():
    x = st.vector("x")
    third = so.jacobian(so.hessian(st.prod(x), x), x).eval({x: [2, 3, 5]})
    assert third.sum() == 6 and third[0, 1, 2] == third[2, 0, 1] == 1
    points = RNG.normal(size=(4, 3))
    found = so.vmap(lambda p: so.hessian(st.sum(p**3), p))(points).eval()
    np.testing.assert_allclose(found, [np.diag(6 * p) for p in points])


def test_refusals():
    x = st.vector("x")
    with pytest.raises(so.GradientError, match="is bool"):
        so.jacobian(x > 0, x)
    with pytest.raises(so.ShapeError, match="must be a scalar"):
        so.hessian(x * x, x)
    with pytest.raises(so.ArgumentError, match="taken for variables"):
        so.jacobian(x, np.ones(3))


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_every_mode_for_tall_and_wide(mode):
    x, t = st.vector("x"), st.vector("t")
    f = so.function([x, t], so.jacobian(st.exp(x[0] * t) * x[1] + x[2], x, mode=mode))
    for columns, rows in (3, 50), (50, 3), (7, 7), (4, 0):
        at, times = np.linspace(0.5, 1, columns), np.linspace(0, 1, rows)
        expected = np.zeros((rows, columns))
        expected[:, :3] = np.transpose([times * (e := np.exp(at[0] * times)) * at[1], e, 1 + 0 * e])
        np.testing.assert_allclose(f(at, times), expected, 1e-13)


def test_a_call_takes_the_cheaper_direction():
    x, t = st.vector("x"), st.vector("t")
    y, few, many = st.cumsum(st.exp(st.cumsum(x)[-1] * t)), np.ones(3) / 9, np.ones(2000) / 2000

    def peaks(mode):
        return [
            peak_bytes(so.function([x, t], so.jacobian(y, x, mode=mode)), *a)
            for a in [(few, many), (many, few)]
        ]

    assert max(peaks("auto")) < 10**6 < min(peaks("reverse")[0], peaks("forward")[1])
    with pytest.raises(so.ArgumentError, match='"forward" or "reverse"'):
        so.jacobian(y, x, mode="both")

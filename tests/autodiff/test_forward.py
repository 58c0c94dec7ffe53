"""jvp, against differences of NumPy and through the masks of where."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.graph.region import RegionOp
from tests.helpers import TARGETS, Double
from tests.sparse import peak_bytes
from tests.tensor import array_cases, elementwise_cases
from tests.tensor.harness import STEP, build, declare, draw, mismatch, reference

each_target = pytest.mark.parametrize("target", TARGETS)


@pytest.mark.parametrize("table", [elementwise_cases.SMOOTH, *array_cases.DIFFERENTIABLE], ids=str)
def test_the_tables_of_functions(table):
    variables, arrays = declare(table, table.sizes[0], False), draw(table, table.sizes[0])
    rng = np.random.default_rng(1)
    moves = {name: rng.normal(size=x.shape) for name, x in arrays.items() if x.dtype == np.float64}
    labels, tangents, expected = [], [], []
    # The step between the points of a linspace of one is NaN, which has no differences.
    for expression in (text for text in table.expressions if "1, retstep" not in text):
        outputs = build(expression, variables)
        found = so.jvp(outputs, {name: variables[name] for name in moves}, moves, disconnected="zero")
        ahead, behind = (
            reference(expression, arrays | {name: arrays[name] + h * moves[name] for name in moves})
            for h in (STEP, -STEP)
        )
        labels, tangents = labels + [expression] * len(found), tangents + found
        expected += [
            np.asarray((a - b) / (2 * STEP)) if a.dtype.kind == "f" else np.zeros_like(a)
            for a, b in zip(ahead, behind, strict=True)
        ]
    results = so.function(list(variables.values()), tangents, target="numpy", optimize=False)(**arrays)
    wrong = [(label, mismatch(a, b, 1e-5)) for label, a, b in zip(labels, results, expected, strict=True)]
    assert [pair for pair in wrong if pair[1]] == []


@each_target
@pytest.mark.parametrize("optimize", [True, False])
def test_what_where_leaves_out_gives_no_nan(target, optimize):
    x, t = st.vector("x"), st.vector("t")
    outputs = [
        st.where(x > 0, x, st.sqrt(-x)),
        st.where(x[::-1] > 0, st.log(x)[::-1] / x[::-1], 0),
        st.where(x > 0, (st.sqrt(x)[:, None] @ np.ones((1, 2))).sum(1), 7),
        # Here the derivative is infinite, and zero times it would be NaN.
        st.sqrt(x - 4)[::2],
        st.log(1 + st.exp(200 * x)),
    ]
    f = so.function([x, t], so.jvp(outputs, x, t), target=target, optimize=optimize)
    expected = [[2, -0.75], [0, (1 - np.log(4)) / 8], [1, 0], [np.inf], [400, 0]]
    for found, pattern in zip(f(np.tile([4.0, -4], 19), np.tile([2.0, 3], 19)), expected, strict=True):
        np.testing.assert_allclose(found, np.tile(pattern, 19), 1e-14)


def test_forms_and_dtypes():
    x, s = st.vector("x", dtype="float32"), so.shared(2.0, "s")
    found = so.jvp({"y": x * x, "z": Double()(x * s), "s": s}, (x, s), ([1, 2], 0.5))
    values = so.function([x], found, target="numpy")([3, 4])
    np.testing.assert_array_equal(values["y"], np.float32([6, 16]), strict=True)
    np.testing.assert_array_equal(values["z"], np.float64([7, 12]), strict=True)
    assert values["s"] == 0.5


def test_higher_orders_and_computed_variables():
    x = st.scalar("x")
    y = x * x
    first = so.jvp(y**3, y, x)
    orders = [first, so.jvp(first, x, 1), so.grad(first, x), so.jvp(so.grad(x**4, x), x, x)]
    assert so.function([x], orders, target="numpy")(2) == [96, 240, 240, 96]


@each_target
def test_through_loops_branches_and_custom_gradients(target):
    x, a = st.scalar("x"), st.scalar("a")
    straight_through = so.OpFromGraph([a], st.round(a), grad=lambda inputs, grads: [5 * grads[0]])
    outputs = [
        so.scan(lambda c, _: (c * c, None), x, length=3)[0],
        so.while_loop(lambda c: c < 100, lambda c: c * x, x, max_steps=20),
        so.cond(x > 0, lambda: st.log(x), lambda: st.sqrt(-x)),
        straight_through(x),
    ]
    assert so.function([x], so.jvp(outputs, x, 3), target=target)(2) == [3 * 8 * 2**7, 3 * 7 * 2**6, 1.5, 15]


def test_refusals():
    x, y, n = st.vector("x", shape=(2,)), st.vector("y"), st.scalar("n", dtype="int64")
    for error, message, wrt, tangents in [
        (so.ArgumentError, "one tangent for each of its 2", [x, n], [x]),
        (so.ArgumentError, "a dict of tangents", {"x": x}, {"y": x}),
        (so.ShapeError, "its tangent has rank 2", x, np.eye(2)),
        (so.ShapeError, "has length 3", x, np.ones(3)),
        (so.DisconnectedError, "does not depend on y", y, y),
        (so.GradientError, "not a float", n, 1),
    ]:
        with pytest.raises(error, match=message):
            so.jvp(x * n, wrt, tangents)


def regions(f):
    return [str(node.op).partition("{")[0] for node in f.graph.toposort() if isinstance(node.op, RegionOp)]


def simulated(kind, x, p, steps):
    def step(c):
        return c + 0.001 * st.sin(c) * p

    if kind == "scan":
        return so.scan(lambda c, _: (step(c), None), x, length=steps)[0]
    return so.while_loop(lambda c: c[0] < steps, lambda c: (c[0] + 1, step(c[1])), (0, x))[1]


@pytest.mark.parametrize("kind", ["scan", "while_loop"])
def test_tangents_travel_in_the_loop_of_their_values(kind):
    x, p = st.vector("x"), st.scalar("p")
    y = simulated(kind, x, p, 5000)
    f, start = so.function([x, p], [y, so.jvp(y, p, 1)]), np.linspace(-3, 3, 1000)
    assert regions(f) == [kind]
    assert peak_bytes(f, start, 1) < 20 * start.nbytes
    differences = (f(start, 1 + 1e-6)[0] - f(start, 1 - 1e-6)[0]) / 2e-6
    np.testing.assert_allclose(f(start, 1)[1], differences, 1e-5, 1e-7)


def test_both_derivatives_of_an_unbounded_loop_and_of_each_other():
    x = st.scalar("x")
    y = so.while_loop(lambda c: c < 100, lambda c: c * x, x)
    forward, reverse = so.jvp(y, x, 1), so.grad(y, x)
    second = [so.jvp(forward, x, 1), so.grad(forward, x), so.jvp(reverse, x, 1), so.grad(reverse, x)]
    assert so.function([x], [forward, reverse, *second])(2) == [7 * 2**6] * 2 + [42 * 2**5] * 4

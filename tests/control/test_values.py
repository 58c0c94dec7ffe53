"""Loops and branches give what Python's give, and their gradients what differences of those give."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from symop.graph.trees import flatten
from tests.control.cases import GROUPS, PYTHON, SYMOP, arguments, inputs

SIZES = [(7, 6), (0, 3), (1, 1), (5, 70), (3, 2)]
FLOATS = "axmvw"


def results(group, k, given):
    return flatten([case(k, given) for case in GROUPS[group]])[0]


def cost(k, values):
    return sum(
        k.np.sin(y + n).sum() for n, y in enumerate(map(np.asarray if k is PYTHON else st.as_tensor, values))
    )


@pytest.mark.parametrize("group", GROUPS)
def test_values(function, group):
    given = inputs()
    f = function(list(vars(given).values()), results(group, SYMOP, given))
    for seed, size in enumerate(SIZES):
        values = arguments(*size, seed)
        for n, pair in enumerate(zip(f(**vars(values)), results(group, PYTHON, values), strict=True)):
            assert_allclose(*pair, rtol=1e-9, atol=1e-12, strict=True, err_msg=f"result {n} for {size}")


@pytest.mark.parametrize("options", [{}, {"target": "numpy", "optimize": False}], ids=["c", "numpy"])
@pytest.mark.parametrize("group", GROUPS)
def test_gradients(group, options):
    given = inputs()
    wrt = {name: getattr(given, name) for name in FLOATS}
    gradients = so.grad(cost(SYMOP, results(group, SYMOP, given)), wrt, disconnected="zero")
    f = so.function(list(vars(given).values()), gradients, **options)
    for seed, size in enumerate(SIZES[:3]):
        values, direction = vars(arguments(*size, seed)), vars(arguments(*size, 9))
        for name, gradient in f(**values).items():
            moved = [
                SimpleNamespace(**values | {name: values[name] + h * direction[name]}) for h in (1e-6, -1e-6)
            ]
            ahead, behind = (cost(PYTHON, results(group, PYTHON, point)) for point in moved)
            assert_allclose(
                (gradient * direction[name]).sum(), (ahead - behind) / 2e-6, 1e-6, 1e-6, err_msg=name
            )


def test_a_number_takes_the_dtype_that_the_step_gives_it():
    x, y = st.vector("x", dtype="float32"), st.vector("y")
    (a, b), _ = so.scan(lambda c, e: ((c[1], c[0] + e), None), (0, 0.0), x)
    assert (a.dtype, b.dtype) == ("float32", "float32")
    wide, products = so.scan(lambda c, e: (c + e[1], c * e[0]), 0.0, (x, y))
    assert (wide.dtype, products.dtype) == ("float64", "float64")
    assert so.while_loop(lambda c: c < 2, lambda c: c + 0.75, 0).eval() == 2.25


def test_lengths_that_turn_out_to_be_one(function):
    v, m, b = st.vector("v"), st.matrix("m"), st.vector("b")
    last, _ = so.scan(lambda c, x: (so.cond(c[0] > 0, lambda: c + x * b, lambda: c - b), None), v, m)
    f = function([v, m, b], [last, *so.grad(last.sum(), [m, b])])
    for width, own in [(3, 3), (1, 3), (3, 1)]:
        found = f(np.ones(3), np.full((2, width), 2.0), np.full(own, 5.0))
        expected = np.full(3, 21.0), np.full((2, width), 15 / width), np.full(own, 12 / own)
        for pair in zip(found, expected, strict=True):
            assert_array_equal(*pair, strict=True)


def test_shared_variables(function):
    w, total, x = so.shared(np.arange(80.0), "w"), so.shared(1.0, "total"), st.vector("x")
    new, seen = so.scan(lambda c, e: (c[::-1] * total + e, c[0]), w, x)
    added, _ = so.scan(lambda c, e: (c + e * w[1], None), total, x)
    f = function([x], seen, updates={w: new, total: added})
    assert_array_equal(f([1, 2]), [0, 80])
    assert_array_equal(f([0]), [3])
    assert_array_equal(w.get_value(), (np.arange(80.0)[::-1] + 3) * 4)
    assert total.get_value() == 4


def test_givens_and_graph_replace(function):
    a, x, z = st.scalar("a"), st.vector("x"), st.vector("z")
    last, ys = so.scan(lambda c, e: (so.while_loop(lambda d: d < 9, lambda d: d * a, c) + e, c), 1.0, x)
    replaced = so.graph_replace(ys, {x: st.constant([-7.0, 1.0, 0.0]), a: z[0]})
    found = function([z], [last, replaced], givens={x: z[z < 0], a: 2.0})([3, -10, 4, -1])
    assert found[0] == 11
    assert_array_equal(found[1], [1, 2, 19])

"""A constant that the user holds is seen by grad, jvp, givens and graph_replace, wherever it is used."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st


def repeated(step, init, times=3):
    return so.scan(lambda s, _: (step(s), None), init, length=times)[0]


def test_a_constant_in_a_loop(function):
    c, v = st.constant(2.0), st.scalar("v")
    y = repeated(lambda s: s * c, c)
    slope = so.grad(y, c)
    outputs = [y, slope, so.jvp(y, c, 1.0), so.grad(slope, c), so.graph_replace(y, {c: 3.0})]
    assert_array_equal(function([], outputs)(), [16, 32, 32, 48, 81])
    assert_array_equal(function([v], [y, slope], givens={c: v})(3), [81, 108])


def inner_op(c):
    a = st.scalar("a")
    return so.OpFromGraph([a], a * c * c)


def made_inside(x, c):
    """As a cache would, the body makes a constant that is also known outside it."""
    made = []
    y = repeated(lambda s: s * (made or made.append(st.constant(2.0)) or made)[0], x)
    return so.graph_replace(y, {made[0]: c})


KEY = so.random.key(0)
FLOAT_USES = {
    "scan": lambda x, c: repeated(lambda s: st.sin(s * c), x),
    "output of a scan": lambda x, c: so.scan(lambda s, _: (s, c), x, length=2)[1].sum() * x,
    "new carry": lambda x, c: repeated(lambda s: c, x) * x,
    "while": lambda x, c: so.while_loop(lambda s: s < 20 * c, lambda s: s * c, x, max_steps=9),
    "cond": lambda x, c: so.cond(x > 0, lambda: x * c**2, lambda: c),
    "nested": lambda x, c: repeated(
        lambda s: so.cond(s > 0, lambda: repeated(lambda t: t + c * s, s), lambda: s), x
    ),
    "made inside": made_inside,
    "op": lambda x, c: inner_op(c)(x) if c.owner is None and c.name is None else x * c * c,
    "op in a loop": lambda x, c: repeated(inner_op(c) if c.name is None else lambda s: s * c * c, x),
    "vmap": lambda x, c: so.vmap(lambda e: repeated(lambda s: s * c, e))(st.stack([x, 2 * x])).sum(),
    "vmap of an op": lambda x, c: so.vmap(inner_op(c) if c.name is None else lambda e: e * c * c)(x[None])[0],
    "one plus": lambda x, c: st.log(c + st.exp(x)),
    "factor": lambda x, c: st.log(st.exp(2 * x) + c * st.exp(x)),
    "minus one": lambda x, c: st.log(st.exp(x) - c),
    "ratio": lambda x, c: 1 / (c + st.exp(x)),
    "equal constants": lambda x, c: st.exp(c * x) / (1 + st.exp(st.constant(1.0) * x)),
    "exponent": lambda x, c: x ** (c - 1) + x**c,
    "cotangent": lambda x, c: so.vjp(repeated(st.sin, x), x, c - 1) + so.vjp(repeated(st.cos, x), x, c),
    "location": lambda x, c: so.random.normal(KEY, (), loc=c, scale=c) * x,
    "narrowed location": lambda x, c: so.random.normal(KEY, (), "float32", loc=c) * x,
    "interval": lambda x, c: so.random.uniform(KEY, (), low=0.0, high=c) * x,
    "linspace": lambda x, c: st.linspace(c, x, 4).prod(),
}


@pytest.mark.parametrize("name", FLOAT_USES)
def test_a_constant_is_like_an_input(name):
    """The value 1 is the one that tempts most shortcuts."""
    x, c, v, use = st.scalar("x"), st.constant(1.0), st.scalar("v"), FLOAT_USES[name]

    def derivatives(c):
        y = use(x, c)
        for_x = so.grad(y, x, disconnected="zero")
        return [y, for_x, so.grad(y, c), so.jvp(y, c, 1.0), so.grad(for_x, c, disconnected="zero")]

    expected, found = so.function([x, v], derivatives(v), target="numpy"), derivatives(c)
    assert_allclose(so.function([x], found, target="numpy")(1.5), expected(1.5, 1), rtol=1e-12)
    assert_allclose(
        so.function([x], found, givens={c: 2.0}, target="numpy")(1.5), expected(1.5, 2), rtol=1e-12
    )


def test_a_zero_constant_is_no_excuse():
    x, c = st.scalar("x"), st.constant(0.0)
    through_loop = so.vjp(repeated(lambda s: 2 * s, x), x, c)
    assert so.grad(through_loop, c).eval({x: 1}) == 8
    assert so.graph_replace(through_loop, {c: 1.0}).eval({x: 1}) == 8
    assert so.grad(so.grad(x**c, x), c).eval({x: 2}) == 0.5


def test_zeros_for_a_cotangent_or_a_tangent_stay_in_the_graph():
    x = st.vector("x")
    zeros, y = st.zeros_like(x), repeated(lambda s: 2 * s, x)
    for linear in (so.vjp(y, x, zeros), so.jvp(y, x, zeros), so.vjp(so.OpFromGraph([x], y)(x), x, zeros)):
        assert so.grad(linear.sum() + zeros.sum(), zeros).eval({x: [1]}) == 9


def test_a_length_is_replaced_by_any_number_that_it_could_be():
    x, y, k = st.vector("x"), st.vector("y"), st.scalar("k", dtype="int64")
    n = x.shape[0]
    f = so.function([x, y, k], [x[:n], y[n:]], givens={n: k}, target="numpy")
    assert_array_equal(f([1, 2], [3, 4], 1), [[1], [4]])
    with pytest.raises(so.InvalidValueError, match="cannot be negative"):
        f([1, 2], [3, 4], -1)


def test_constants_are_folded_into_bodies_and_leave_their_gradients_stable():
    x, one, weights = st.vector("x", shape=(2,)), st.constant(1.0), st.constant([0.25, 0.75])
    y = repeated(lambda s: st.log(st.sum(weights * st.exp(s * one))) + s, x, 1).sum()
    f = so.function([x], [y, so.grad(y, x)], target="numpy")
    assert_allclose(f([1000, 1000])[1], [1.5, 2.5])
    scans = [node for node in f.graph.toposort() if str(node.op).startswith("scan")]
    assert scans and not any(x.name is None and x.owner is None and x.ndim for x in scans[0].inputs[1:])


INTEGER_USES = {
    "index": lambda x, c: x[c],
    "index in a loop": lambda x, c: repeated(lambda s: s + x[c], 0.0),
    "index of an update": lambda x, c: x.at[c].add(1),
    "start": lambda x, c: x[c:],
    "stop": lambda x, c: x[:c],
    "whole stop": lambda x, c: x[: c + 3],
    "whole start": lambda x, c: x[c - 2 :],
    "backwards": lambda x, c: x[c::-2],
    "exponent": lambda x, c: st.arange(3) ** abs(c),
    "range": lambda x, c: st.arange(c, 7, 2),
    "repeat": lambda x, c: st.repeat(x, c + 3),
    "roll": lambda x, c: st.roll(x, c),
    "zeros": lambda x, c: st.zeros(c + 3),
    "steps": lambda x, c: so.scan(lambda s, _: (s * 2, None), 1.0, length=c + 3)[0],
    "most steps": lambda x, c: so.while_loop(lambda s: s > 0, lambda s: s * 2, 1.0, max_steps=c + 3),
    "seed": lambda x, c: so.random.bits(so.random.fold_in(so.random.key(c), c)),
}


@pytest.mark.parametrize("shape", [(5,), (None,)])
@pytest.mark.parametrize("name", INTEGER_USES)
def test_an_integer_constant_can_be_replaced(name, shape):
    x, c, k, data = st.vector("x", shape=shape), st.constant(2), st.scalar("k", dtype="int64"), np.arange(5.0)
    y = INTEGER_USES[name](x, c)
    for value in (2, 1, -2):
        expected = INTEGER_USES[name](x, st.as_tensor(value)).eval({x: data})
        assert_array_equal(so.graph_replace(y, {c: value}).eval({x: data}), expected)
        assert_array_equal(so.graph_replace(y, {c: k}).eval({x: data, k: value}), expected)


def test_constant_indices_can_be_replaced():
    x, index = st.vector("x", shape=(3,)), st.constant([0, 1])
    assert_array_equal(so.graph_replace(x[index], {index: [2, -3]}).eval({x: [5, 6, 7]}), [7, 5])
    with pytest.raises(so.IndexingError):
        so.graph_replace(x[index], {index: [2, 3]}).eval({x: [5, 6, 7]})


@pytest.mark.parametrize(
    ("old", "new", "use"),
    [
        ([True, False, True], [False, True, True], lambda x, c: x[c]),
        ([1, 0, 2], [0, 2, 1], lambda x, c: st.nonzero(c)[0]),
        ([1, 0, 2], [0, 2, 1], lambda x, c: st.repeat(x, c)),
        ([1, 3], [3, 1], lambda x, c: x.reshape(c)),
        ([1], [2], lambda x, c: st.split(x, c)[0]),
        (1, 2, lambda x, c: st.pad(x, c + 1)),
        (1, 2, lambda x, c: x[::c]),
        (3, 1, lambda x, c: st.reshape(x, c)),
        (3.0, 4.0, lambda x, c: st.arange(c)),
        (2, 4, lambda x, c: st.ones(c).mean()),
        (2, 4, lambda x, c: repeated(lambda s: s + x[:c].mean(), 0.0)),
        (2, 4, lambda x, c: repeated(lambda s: s / s.shape[0], st.ones(c))),
    ],
)
def test_what_a_graph_was_built_for_cannot_be_replaced(old, new, use):
    c = st.constant(old)
    y = use(st.vector("x", shape=(3,)), c)
    with pytest.raises(ValueError, match="was built for"):
        so.graph_replace(y, {c: new})


def test_a_custom_gradient_does_not_cover_a_constant():
    a, c = st.scalar("a"), st.constant(2.0)
    y = so.OpFromGraph([a], a * c, lambda inputs, grads: [grads[0] * c])(a)
    assert so.graph_replace(so.grad(y, a), {c: 3.0}).eval({a: 1}) == 3
    with pytest.raises(so.GradientError, match="make the constant one of them"):
        so.grad(y, c)


def test_a_constant_nan_keeps_its_sign():
    x = st.scalar("x")
    assert so.function([x], [st.copysign(x, -np.nan), st.copysign(x, np.nan)])(1) == [-1, 1]

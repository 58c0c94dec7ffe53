"""A derivative reads the variables that the user holds, whatever formula it was taken of in their place."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st
from symop.graph.traversal import toposort

A, B, C = np.exp(-1), 1 / (1 + np.exp(-1)), np.log(1 + np.e)


def values(outputs, point):
    return so.function(list(point), outputs, target="numpy", optimize=False)(*point.values())


def test_second_derivatives_for_intermediates(function):
    s = st.scalar("s")
    h = 2 * s
    z = 3 * h
    _, for_z = so.grad(z**3, [h, z])
    found = [
        *(entry for row in so.hessian(z**3, [h, z]) for entry in row),
        so.grad(z**3 + so.grad(z**3, h), z),
        so.grad(for_z, z),
        so.jvp(for_z, z, 1.0),
        so.grad(so.grad(so.grad(z**3, h), z), z),
        so.graph_replace(so.grad(z**3, h), {z: 1.0}),
    ]
    assert_allclose(function([s], found)(1), [324, 108, 108, 36, 216, 36, 36, 18, 9])


@pytest.mark.parametrize("s", [st.scalar("s"), st.constant(1.0)])
@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda s: 1 / (1 + st.exp(-s)), [3 * A * B**4 * (4 * A * B - 1), 9 * A * B**3, 6 * A * B**3, 6 * B]),
        (lambda s: st.log(1 + st.exp(s)), [6 * C * B**2 + 3 * C**2 * A * B**2, 6 * C * B, 6 * C * B, 6 * C]),
    ],
)
def test_an_intermediate_that_is_stabilised(s, formula, expected):
    """The derivative of a quotient is written in terms of that quotient, so the first is not symmetric."""
    p = formula(s)
    point = {} if isinstance(s, st.variable.TensorConstant) else {s: 1}
    assert_allclose(values(st.as_tensor(so.hessian(p**3, [s, p])).ravel(), point), expected, rtol=1e-12)


def test_blocks_of_a_hessian_for_vectors():
    w = st.vector("w")
    a = st.tanh(np.arange(6.0).reshape(3, 2) @ w)
    z = 2 * a
    found = values([block for row in so.hessian((z**2).sum(), [a, z]) for block in row], {w: [0.1, 0.2]})
    assert_allclose(found, [c * np.eye(3) for c in (8, 4, 4, 2)])


def mixture(pi, mu):
    return st.log(pi * st.exp(-(mu**2)) + (1 - pi) * st.exp(-((mu - 3) ** 2)))


def test_a_replacement_reaches_the_gradient(function):
    a, mu, q = st.scalar("a"), st.scalar("mu"), st.scalar("q")
    pi, s = st.sigmoid(a), st.exp(a)
    g = so.grad(mixture(pi, mu), mu)
    assert_allclose(function([a, mu], g, givens={pi: st.constant(0.9)})(0, 1.5), -2.4)
    assert_allclose(function([q, mu], so.graph_replace(g, {pi: q}))(0.9, 1.5), -2.4)
    assert_allclose(function([a, pi, mu], g)(0, 0.9, 1.5), -2.4)
    assert_allclose(function([pi, mu], g)(0.9, 1.5), -2.4)
    assert_allclose(function([mu], so.OpFromGraph([pi, mu], g)(0.9, mu))(1.5), -2.4)
    assert_allclose(function([a, mu], so.grad(mixture(pi, mu) + g, pi))(0, 1.5), -6)
    assert_allclose(function([mu], so.grad(mu / (1 + s), mu), givens={s: 3.0})(1), 0.25)
    pi, mu, g = pickle.loads(pickle.dumps([pi, mu, g]))
    assert_allclose(function([pi, mu], g)(0.9, 1.5), -2.4)


def formulas(x, w):
    """Costs, each written with `name` around every value that the user might hold."""
    return {
        "softplus": lambda name: name(name(st.log(name(1 + name(st.exp(name(x * w)))))) ** 2).sum(),
        "softmax": lambda name: st.log(name(name(st.exp(x)) / name(st.exp(x).sum())) * name(w * w))[0],
        "shifted": lambda name: name((e := name(st.exp(name(x - name(x.max()))))) / name(e.sum()))[0] * w[0],
        "cone": lambda name: name(name(name(so.linalg.norm(name(x - w))) / 2) ** 2),
        "heat": lambda name: st.logsumexp(name(name(w * w) / name(x[0] * 2))),
        "mask": lambda name: st.where(name((p := name(1 / (1 + st.exp(x)))) > 0.4), p, p * p).sum(),
        "constant": lambda name: st.log(name(st.constant(2.0)) + st.exp(x)).sum(),
        "loop": lambda name: so.scan(lambda c, u: (c * u, None), w[0], name(st.log(name(1 + st.exp(x)))))[0],
    }


DERIVATIVES = {
    "grad": so.grad,
    "jvp": lambda y, x, **options: so.jvp(y, x, x, **options),
    "jacobian": lambda y, x, **options: so.jacobian(y * x, x, **options),
    "hessian": so.hessian,
}


@pytest.mark.parametrize("mode", DERIVATIVES)
@pytest.mark.parametrize("name", formulas(None, None))
def test_every_intermediate_can_be_replaced_and_differentiated_for(name, mode):
    """The results are those of `stabilize=False`, and agree with each other."""
    x, w, step = st.vector("x", shape=(2,)), st.vector("w", shape=(2,)), st.scalar("step")
    formula, derivative, held = formulas(x, w)[name], DERIVATIVES[mode], []
    found = derivative(formula(lambda v: held.append(v) or v), x)
    point = {x: [0.3, 0.8], w: [1.5, -0.7], step: 0.0}
    for k, v in enumerate(held):
        count = iter(range(len(held)))
        if v.dtype == "bool":
            expected = derivative(formula(lambda u, k=k, count=count: ~u if next(count) == k else u), x)
            assert_allclose(*values([so.graph_replace(found, {v: ~v}), expected], point))
            continue
        moved = so.graph_replace(found, {v: v + step})
        slope = (so.grad(found.sum(), v, disconnected="zero")).sum()
        f = so.function(list(point), [moved.sum(), slope], target="numpy", optimize=False)
        (low, _), (_, slope), (high, _) = (f(point[x], point[w], h) for h in (-1e-6, 0, 1e-6))
        if name != "shifted":
            assert_allclose(slope, (high - low) / 2e-6, rtol=1e-6, atol=1e-8)
        again = []
        plain = derivative(formula(lambda u, again=again: again.append(u) or u), x, stabilize=False)
        expected = so.graph_replace(plain, {again[k]: again[k] + step})
        assert_allclose(*values([moved, expected], point | {step: 0.25}), rtol=1e-12, atol=1e-14)


COPIES = {
    "vmap": lambda slope, mu: so.vmap(slope)(mu[None])[0],
    "scan": lambda slope, mu: so.scan(lambda c, m: (c + slope(m), None), 0.0, mu[None])[0],
    "cond": lambda slope, mu: so.cond(mu > 0, lambda: slope(mu), lambda: mu),
    "graph_replace": lambda slope, mu: so.graph_replace(slope(m := st.scalar()), {m: mu}),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copied_gradient_refuses_only_what_it_bypasses(name):
    a, b, mu = st.scalar("a"), st.scalar("b"), st.scalar("mu")
    pi, centre = st.sigmoid(a), 2 * b
    g = COPIES[name](lambda m: so.grad(mixture(pi, m - centre), m), mu)
    for derived in (g, so.grad(g, mu)):
        for use in (lambda y: so.graph_replace(y, {pi: 0.9}), lambda y: so.grad(y + pi, pi)):
            with pytest.raises(so.GradientError, match="before that derivative is taken"):
                use(derived)
    point = {a: 1, b: 0.25, mu: 2}
    found = [so.graph_replace(g, {centre: 1.0}), 2 * so.grad(g, centre), so.graph_replace(pi + 1, {pi: 0.9})]
    assert_allclose(values(found, point), values([so.graph_replace(g, {b: 0.5}), so.grad(g, b), 1.9], point))


def test_the_rest_of_a_gradient_stays_stable():
    x, b = st.scalar("x"), st.scalar("b")
    shift = 2 * b
    g = so.grad(st.log(1 + st.exp(x + shift)) ** 2, x)
    assert values(so.graph_replace(g, {shift: 1.0}), {x: 799}) == 1600


def test_a_constant_may_change_its_sign():
    x, c = st.scalar("x"), st.constant(2.0)
    g = so.grad(st.log(c + st.exp(x)), x)
    assert_allclose(values(so.graph_replace(g, {c: -0.5}), {x: 0}), 2)
    assert values(so.graph_replace(g, {c: 3.0}), {x: 800}) == 1


def test_a_chain_of_gradients_is_built_again_only_once():
    a, x = st.scalar("a"), st.scalar("x")
    rate, y = st.exp(a), x
    for _ in range(12):
        y = y - so.grad(st.log(1 + rate * st.exp(y)), y)
    replaced = so.graph_replace(y, {rate: 1.0})
    assert len(toposort([replaced])) < 12 * len(toposort([y]))
    assert_allclose(values(replaced, {x: 1}), values(y, {a: 0, x: 1}))

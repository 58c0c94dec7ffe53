"""An op made of a graph behaves as that graph written out, but for its custom gradient."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st
from tests.helpers import TARGETS, Double

on_every_target = pytest.mark.parametrize("target", TARGETS)


def test_it_fuses_with_its_neighbours():
    a, x = st.vector("a"), st.vector("x")
    y = st.sin(so.OpFromGraph([a], st.exp(a) + 1, name="inner")(x * 2))
    assert str(y.owner.inputs[0].owner.op) == "inner"
    f = so.function([x], y)
    assert len(f.graph.toposort()) == 1
    assert_allclose(f([0, 1]), np.sin(np.exp([0, 2]) + 1), rtol=1e-14)


@on_every_target
def test_nested_with_shared_variables_at_other_lengths(target):
    a, b, w = st.matrix("a"), st.vector("b"), so.shared(np.array([0.5, -1.0]), "w")

    def inner(a, b):
        return [st.tanh(a @ w + b), a[1:].sum()]

    def outer(first, a):
        y, total = first(a, a[:, 0])
        return y * total + first(a[::-1], w[:1])[0]

    op = so.OpFromGraph([a], outer(so.OpFromGraph([a, b], inner(a, b)), a))

    def compiled(y):
        first = so.grad((y**2).sum(), [a, w])
        return so.function([a], [y, *first, so.grad(first[0].sum(), w)], target=target)

    f, written_out = compiled(op(a * 2)), compiled(outer(inner, a * 2))
    assert [x.name for x in f.shared] == ["w"]
    for rows in (3, 5):
        value = np.linspace(-1, 0.5, 2 * rows).reshape(rows, 2)
        for found, expected in zip(f(value), written_out(value), strict=True):
            assert_allclose(found, expected, rtol=1e-12)
        w.set_value([0.25, 0.125])


def test_one_variable_as_two_inputs_and_an_input_that_is_computed():
    a, b = st.scalar("a"), st.scalar("b")
    middle = st.exp(a)
    op = so.OpFromGraph([middle, b], middle * b**2)
    assert so.grad(op(a, a), a).eval({a: 2}) == 12
    assert op(2, 3).eval({}) == 18


def test_givens_reach_a_shared_variable_inside():
    a, w = st.scalar("a"), so.shared(2.0)
    f = so.function([a], so.OpFromGraph([a], a * w)(a), givens={w: a}, target="numpy")
    assert (f(5), f.shared) == (25, [])


def test_a_custom_gradient_to_any_order():
    a, x = st.scalar("a"), st.scalar("x")
    op = so.OpFromGraph([a], st.exp(a), lambda inputs, grads: [3 * grads[0] * op(*inputs)])
    derivatives = [op(x)]
    for _ in range(3):
        derivatives.append(so.grad(derivatives[-1], x))
    derivatives.append(so.grad(so.OpFromGraph([a], op(2 * a))(x), x))
    assert_allclose(so.function([x], derivatives, target="numpy")(0), [1, 3, 9, 27, 6], rtol=1e-15)


def test_gradients_that_do_not_exist_raise_only_when_needed():
    class Opaque(Double):
        grad = so.Op.grad

    a, b, w = st.scalar("a"), st.scalar("b"), so.shared(2.0, "w")
    y = so.OpFromGraph([a, b], a * Opaque()(b))(a, b)
    assert so.grad(y, a).eval({a: 1, b: 4}) == 8
    with pytest.raises(so.GradientError, match="Opaque has none"):
        so.grad(y, b)
    z = so.OpFromGraph([a], a * w, lambda inputs, grads: grads)(a)
    assert so.grad(z, a).eval({a: 5}) == 1
    with pytest.raises(so.GradientError, match="make the shared variable one of them"):
        so.grad(z, w)


def test_an_unused_output_does_not_spoil_the_gradient():
    a = st.vector("a")
    doubled, _ = so.OpFromGraph([a], [2 * a, st.sqrt(a)])(a)
    assert so.grad(doubled.sum(), a).eval({a: [0, -1]}).tolist() == [2, 2]


@on_every_target
def test_inner_checks_stay(target):
    a, b = st.vector("a", shape=("n",)), st.vector("b", shape=("n",))
    checked = st.check(b, b > 0, "b must be positive")
    x, y = st.vector("x"), st.vector("y")
    first = so.OpFromGraph([a, b], [2 * a, checked], lambda inputs, grads: grads)(x, y)[0]
    for output, expected in [(first, [2]), (so.grad(first.sum(), x), [1])]:
        f = so.function([x, y], output, target=target)
        assert f([1], [1]).tolist() == expected
        with pytest.raises(so.InvalidValueError, match=r"b must be positive\n.*checked = st.check"):
            f([1], [-1])
        with pytest.raises(so.ShapeError):
            f([1, 2], [1])


@on_every_target
def test_lengths_that_depend_on_data(target):
    a, x = st.vector("a"), st.vector("x")
    kept = a[a > 0]
    op = so.OpFromGraph([a], [kept, st.concatenate([kept, a]), kept.shape[0]])
    y, joined, count = op(x)
    f = so.function([x], [joined, st.ones(count) * y, so.grad((y**2).sum(), x)], target=target)
    assert [r.tolist() for r in f([1, -2, 3])] == [[1, 3, 1, -2, 3], [1, 3], [2, 0, 6]]
    assert [r.tolist() for r in op.perform(y.owner, [np.array([-1.0, 4])])] == [[4], [4, -1, 4], 1]


def test_mistakes_are_explained():
    a, b = st.vector("a", shape=(2,)), st.vector("b")
    op = so.OpFromGraph([a], a + 1, lambda inputs, grads: grads[0], name="plus")
    for mistake, error, message in [
        (lambda: so.OpFromGraph([a], a + b), so.MissingInputError, "b is needed"),
        (lambda: so.OpFromGraph(a, a), so.ArgumentError, "list of variables"),
        (lambda: so.OpFromGraph([a, a], a), so.ArgumentError, "twice"),
        (lambda: so.OpFromGraph([a], []), so.ArgumentError, "at least one output"),
        (lambda: so.OpFromGraph([a], a, grad=[a]), so.ArgumentError, "grad must be a function"),
        (lambda: op(a, b), so.ArgumentError, r"plus takes 1 input\(s\), but got 2"),
        (lambda: op(b.astype("float32")), so.DTypeError, "a is float64, but its value in plus is float32"),
        (lambda: op(np.zeros(3)), so.ShapeError, "not 2"),
        (lambda: so.grad(op(b).sum(), b), so.OpError, "the grad of plus must return a list"),
    ]:
        with pytest.raises(error, match=message):
            mistake()

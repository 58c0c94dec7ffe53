"""graph_replace and givens."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.helpers import formula

x, y, z = st.vector("x"), st.vector("y"), st.vector("z")


def test_replacements_are_made_at_once():
    difference = x - st.exp(y)
    assert formula(so.graph_replace(difference, {x: y, y: x})) == "subtract(y, exp(x))"
    assert formula(so.graph_replace(difference, [(x, x * x)])) == "subtract(multiply(x, x), exp(y))"
    assert formula(difference) == "subtract(x, exp(y))"


def test_containers_keep_their_form():
    assert so.graph_replace({"a": x}, {x: y})["a"] is y
    assert type(so.graph_replace((x,), {x: y})) is tuple
    assert type(so.graph_replace([x], {x: y})) is list


def test_an_intermediate_value_and_the_lengths_that_follow_from_it():
    hidden = x * 2
    replaced = so.graph_replace(hidden[1:].mean() + hidden.shape[0], {hidden: z})
    assert replaced.eval({z: [1, 2, 4]}) == 6


def test_named_lengths_stay_tied():
    a, b = st.vector("a", shape=("n",)), st.vector("b", shape=("n",))
    gradient = so.graph_replace(so.grad((a * b).sum(), a), {a: x})
    assert gradient.eval({x: [1, 2], b: [3, 4]}).tolist() == [3, 4]
    with pytest.raises(so.ShapeError):
        gradient.eval({x: [1], b: [3, 4]})


@pytest.mark.parametrize(
    "new, error",
    [(y.astype("float32"), so.DTypeError), (y[None], so.ShapeError), (np.ones(2), so.ShapeError)],
)
def test_a_replacement_must_fit(new, error):
    old = st.vector("old", shape=(3,))
    with pytest.raises(error):
        so.graph_replace(old * 2, {old: new})


def test_givens_reach_outputs_and_updates():
    data, total, scale = so.shared(np.arange(6.0)), so.shared(0.0), st.scalar("scale")
    start = st.scalar("start", dtype="int64")
    givens = {x: data[start : start + 2], scale: 10}
    f = so.function([start], x * scale, updates={total: total + x.sum()}, givens=givens, target="numpy")
    assert [f(k).tolist() for k in (0, 5)] == [[0, 10], [50]]
    assert total.get_value() == 6


def test_a_computed_input_cuts_the_graph():
    hidden = st.exp(x)
    assert so.function([hidden], hidden + 1, target="numpy")([1, 2]).tolist() == [2, 3]
    assert so.function([x, hidden], hidden + x, target="numpy")([5, 5], [1, 2]).tolist() == [6, 7]

"""vmap's arguments, results and errors, and the ops of users."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.batching.looping import assert_batches, has_loop
from tests.helpers import TARGETS, Double

each_target = pytest.mark.parametrize("target", TARGETS)
RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 4, 3))
T = RNG.normal(size=(2, 3, 4))


def test_axes():
    def pair(x, y):
        return x * y, st.sum(x)

    product, total = so.vmap(pair, (-1, 1), out_axes=(1, -1))(A, B)
    np.testing.assert_allclose(product.eval(), A * B, strict=True)
    np.testing.assert_allclose(total.eval(), A.sum(0), strict=True)
    np.testing.assert_array_equal(so.vmap(lambda x: x.T, 1, -2)(T).eval(), T.T, strict=True)


def test_structures():
    Result = namedtuple("Result", "values rest")

    def fn(record, power, nothing, *, shift):
        assert (type(power), nothing) == (int, None)
        first, second = record["pair"]
        return Result({"sum": first + second * record["scale"] ** power + shift, "same": second}, [None, 2.5])

    axes = ({"pair": (0, None), "scale": 0}, None, 0)
    record = {"scale": A[:, 0], "pair": (A, st.constant(B[0]))}
    result = so.vmap(fn, axes, Result({"same": None, "sum": 0}, 0))(record, 2, None, shift=B)
    assert type(result) is Result and list(result.values) == ["sum", "same"] and result.rest[0] is None
    np.testing.assert_allclose(result.values["sum"].eval(), A + B[0] * A[:, :1] ** 2 + B)
    np.testing.assert_array_equal(result.values["same"].eval(), B[0], strict=True)
    assert result.rest[1].eval().tolist() == [2.5] * 4


@each_target
def test_nesting_closures_and_any_batch_length(target):
    x, y, w = st.matrix("x"), st.matrix("y"), so.shared(np.array([1.0, 2, 3]), "w")

    def distance(a, b):
        return st.sum(w * (a - b) ** 2)

    distances = so.vmap(lambda a: so.vmap(lambda b: distance(a, b))(y))(x)
    per_example = so.vmap(lambda a: so.grad(distance(a, y[0]), w))(x)
    # Inside, x is the whole matrix, although it is also the argument.
    centred = so.vmap(lambda a: (a - x.sum(0)) / a.shape[0])(x)
    f = so.function([x, y], [distances, per_example, centred, so.grad(distances.sum(), w)], target=target)
    for a, b in [(A, B[:2]), (A[:1], B), (A[:0], B)]:
        squares = (a[:, None] - b) ** 2
        expected = [squares @ [1, 2, 3], squares[:, 0], (a - a.sum(0)) / 3, squares.sum((0, 1))]
        for found, wanted in zip(f(a, b), expected, strict=True):
            np.testing.assert_allclose(found, wanted, strict=True)


def test_lengths_still_broadcast_inside_an_entry():
    assert_batches(lambda x, y: [x * y, so.grad(st.sum(st.sin(x * y)), x)], [A[:, :1], B], (0, 0), "numpy")


def test_a_batch_length_that_depends_on_data():
    x = st.matrix("x")
    found = so.vmap(lambda row: row / st.max(row))(x[x[:, 0] > 0]).eval({x: A})
    np.testing.assert_allclose(found, [row / row.max() for row in A if row[0] > 0])


def test_where_masks_the_gradient_through_a_batch():
    x = st.vector("x")
    cost = so.vmap(lambda a: st.where(a > 0, a, st.sqrt(-a)))(x).sum()
    assert so.grad(cost, x).eval({x: [4, -4]}).tolist() == [1, -0.25]


@pytest.mark.parametrize("fn", [lambda a, b: a + b, lambda a, b: a], ids=["used", "unused"])
def test_batch_lengths_must_be_equal(fn):
    x, y = st.vector("x"), st.matrix("y")
    f = so.function([x, y], so.vmap(fn, (0, 1))(x, y), target="numpy")
    with pytest.raises(so.ShapeError, match=r"(?s)x has length 1 on axis 0, but y has 3 on axis 1.*so\.vmap"):
        f([1], A)
    with pytest.raises(so.ShapeError, match="has length 4 on axis 0, but .* has 3 on axis 1"):
        so.vmap(fn, (0, 1))(A, B)


@dataclass(frozen=True)
class Positives(so.Op):
    def make_node(self, x):
        return so.Apply(self, [x], [st.vector()])

    def perform(self, node, inputs):
        return [inputs[0][inputs[0] > 0]]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x[x > 0],
        lambda x: x[: st.argmax(x)],
        lambda x: st.arange(st.argmax(x)),
        lambda x: st.zeros(st.argmax(x)),
        lambda x: so.scan(lambda c, _: (c, c), x, length=st.argmax(x))[1],
        lambda x: Positives()(x),
    ],
)
def test_a_length_that_would_differ_is_refused(fn):
    with pytest.raises(so.ShapeError, match=r"(?s)would differ across the batch.*lambda x: "):
        so.vmap(fn)(st.matrix("x"))


@pytest.mark.parametrize(
    ("options", "arguments", "error", "message"),
    [
        ({"in_axes": None}, [A], so.ArgumentError, "at least one argument to map"),
        ({"in_axes": (0, 0)}, [A], so.ArgumentError, r"in_axes has \(0, 0\) for 1 item"),
        ({"in_axes": ({"b": 0},)}, [{"a": A}], so.ArgumentError, "for a dict with the keys"),
        ({"in_axes": 0.5}, [A], so.ArgumentError, "an int or None"),
        ({"in_axes": 2}, [A], so.AxisError, "axis 2 is out of range"),
        ({}, [1.0], so.AxisError, "a scalar"),
        ({"out_axes": 2}, [A], so.AxisError, "axis 2 is out of range"),
        ({"out_axes": (0, 0)}, [A], so.ArgumentError, "out_axes must give a tensor"),
        ({"out_axes": None}, [A], so.ArgumentError, "varies over the batch"),
    ],
)
def test_bad_axes(options, arguments, error, message):
    with pytest.raises(error, match=message):
        so.vmap(lambda x: x, **options)(*arguments)


@each_target
def test_an_op_without_a_rule_runs_in_a_loop(target):
    def fn(x, w):
        y = Double()(x * w)
        return [y, so.grad(st.sum(st.sin(y)), w)]

    f = assert_batches(fn, [A, B[0]], (0, None), target, scans=True)
    assert [y.shape for y in f(A[:0], B[0])] == [(0, 3)] * 2


@dataclass(frozen=True)
class Hooked(Double):
    broken: bool = False

    def batch(self, node, inputs, mapped):
        assert mapped == [True]
        return [inputs[0][0] if self.broken else self(inputs[0])]


def test_the_batch_hook():
    result = so.vmap(so.vmap(Hooked()))(T)
    assert not has_loop([result])
    np.testing.assert_array_equal(result.eval(), 2 * T)
    with pytest.raises(so.OpError, match=r"batch must return .*float64 of rank 3"):
        so.vmap(Hooked(broken=True))(T)

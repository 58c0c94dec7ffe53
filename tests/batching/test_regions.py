"""vmap of loops, branches and ops made of graphs."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.control.sequence import Scan
from symop.graph.traversal import toposort
from tests.batching.looping import assert_batches
from tests.helpers import TARGETS

each_target = pytest.mark.parametrize("target", TARGETS)
RNG = np.random.default_rng(0)


def assert_gradients_batch(cost, arrays, axes, target):
    """The gradient of a batch's total cost is the stack, or the sum, of its entries' gradients."""
    variables = [st.tensor(shape=[None] * x.ndim) for x in arrays]
    outer = so.grad(so.vmap(cost, axes)(*variables).sum(), variables)
    found = so.function(variables, outer, target=target)(*arrays)
    one = [
        st.tensor(shape=x.shape if axis is None else x.shape[1:])
        for x, axis in zip(arrays, axes, strict=True)
    ]
    single = so.function(one, so.grad(cost(*one), one), target="numpy")
    entries = [
        single(*(x if axis is None else x[i] for x, axis in zip(arrays, axes, strict=True)))
        for i in range(len(arrays[axes.index(0)]))
    ]
    for gradient, each, axis in zip(found, zip(*entries, strict=True), axes, strict=True):
        np.testing.assert_allclose(
            gradient, np.sum(each, 0) if axis is None else each, 1e-11, equal_nan=False
        )


def recurrence(h, xs, w):
    def step(carry, x):
        h, delayed, count = carry
        return (st.tanh(w @ h + x), h, count + 1), (delayed.sum(), count)

    (h, delayed, count), (sums, counts) = so.scan(step, (h, st.zeros_like(h), 0), xs, reverse=True)
    return [h, delayed, count, sums, counts, so.grad(st.sum(h) + st.sum(sums**2), w)]


@pytest.mark.parametrize(
    ("axes", "target"),
    [((0, None, None), "numpy"), ((None, None, 0), "numpy"), *(((None, 0, None), t) for t in TARGETS)],
)
def test_scan(axes, target):
    shapes = [(3,), (5, 3), (3, 3)]
    arrays = [RNG.normal(size=(4,) * (axis == 0) + shape) for shape, axis in zip(shapes, axes, strict=True)]
    assert_batches(recurrence, arrays, axes, target, scans=True)


def test_a_scan_takes_the_whole_batch_in_each_step():
    h, xs, w = st.vector("h", shape=(3,)), st.tensor3("xs", shape=(4, 5, 3)), st.matrix("w", shape=(3, 3))
    finals = so.vmap(lambda x: recurrence(h, x, w)[:3])(xs)
    (node,) = (node for node in toposort(finals) if isinstance(node.op, Scan))
    assert [y.type.shape for y in node.outputs[:3]] == [(4, 3), (4, 3), ()]
    assert node.inputs[0].type.value == 5


def roots(x, w, most=None):
    """One more step would take the root of a negative number, inside a product."""
    return so.while_loop(lambda v: v.sum() > 0, lambda v: st.sqrt(v * v.sum()) @ w - 1, x, max_steps=most)


STARTS, MIXING = np.array([[9.0, 8], [-1, -2], [0.5, 0.7], [300, 200]]), np.array([[0.2, 0.1], [0.1, 0.2]])


@each_target
def test_entries_leave_a_while_loop_on_their_own(target):
    def fn(x, w):
        in_step = so.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] @ w + x), (0, w.sum(0)))
        return [roots(x, w), roots(x, w, 2), *in_step]

    f = assert_batches(fn, [STARTS, MIXING], (0, None), target, static=True)
    assert not np.array_equal(*f(STARTS, MIXING)[:2])
    assert_gradients_batch(lambda x, w: st.sum(roots(x, w, 50) ** 2), [STARTS, MIXING], (0, None), target)


@each_target
def test_per_entry_gradients_of_a_while_loop(target):
    def fn(x, w):
        return so.grad(st.sum(roots(x, w, 50) ** 2), [x, w])

    assert_batches(fn, [STARTS, MIXING], (0, None), target, scans=True)


@each_target
def test_a_finished_entry_does_not_index_out_of_range(target):
    def fn(x, n):
        total = so.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] + x[c[0] + 4 - n]), (0, 0.0))[1]
        return [total, so.while_loop(lambda v: v < 100, lambda v: v * 2, 1.0, max_steps=n)]

    f = assert_batches(fn, [RNG.normal(size=(3, 4)), [1, 4, 0]], (0, 0), target, scans=True)
    with pytest.raises(so.IndexingError):
        f(np.ones((2, 4)), [1, 9])


@each_target
def test_cond_with_a_shared_predicate(target):
    def fn(x, w, flag):
        return list(so.cond(flag, lambda: (w * 2, x * w, w), lambda: (x + w, w, -w)))

    for flag in (True, False):
        assert_batches(fn, [STARTS, MIXING[0], flag], (0, None, None), target, static=True)


@each_target
def test_an_untaken_branch_does_not_raise(target):
    def fn(i, table, allowed):
        inside = so.cond(
            i < table.shape[0], lambda: table[i], lambda: st.check(-table[0], allowed, "not allowed")
        )
        return [inside]

    f = assert_batches(fn, [[0, 7, 3, 4], STARTS, True], (0, None, None), target)
    np.testing.assert_array_equal(f([3, 1], STARTS, False), [STARTS[[3, 1]]])
    np.testing.assert_array_equal(f([8, 9], STARTS, True), [-STARTS[[0, 0]]])
    assert f(np.zeros(0, int), STARTS, False)[0].shape == (0, 2)
    with pytest.raises(so.InvalidValueError, match="not allowed"):
        f([3, 4], STARTS, False)
    with pytest.raises(so.IndexingError):
        f([-5, 4], STARTS, True)


def guarded(x, w):
    return so.cond(x[0] > 0, lambda: st.sum(st.log(x) @ w), lambda: st.sum(st.sqrt(-x) @ st.sqrt(w)))


@each_target
def test_an_untaken_branch_leaks_no_nan(target):
    assert_gradients_batch(guarded, [STARTS, MIXING], (0, None), target)
    assert_batches(lambda x, w: so.grad(guarded(x, w), [x, w]), [STARTS, MIXING], (0, None), target)


def test_a_branch_that_no_entry_takes_leaks_no_nan():
    assert_gradients_batch(guarded, [abs(STARTS), -MIXING], (0, None), "numpy")


def test_a_branch_whose_result_has_a_length_of_its_own():
    def fn(x):
        return [so.cond(x.sum() > 0, lambda: st.tile(x, 2), lambda: st.repeat(x, 2))]

    assert_batches(fn, [STARTS], (0,), "numpy", scans=True)


def test_nested_regions_in_nested_batches():
    def fn(xs, w):
        return so.scan(lambda c, x: (c + guarded(x, w) + roots(x, w).sum(), c), 0.0, xs)[1]

    xs = np.abs(RNG.normal(size=(2, 3, 4, 2))) * RNG.choice([-1, 5], (2, 3, 4, 1))
    found = so.vmap(so.vmap(fn, (0, None)), (0, None))(xs, st.constant(MIXING)).eval()
    expected = [[fn(x, st.constant(MIXING)).eval() for x in row] for row in xs]
    np.testing.assert_allclose(found, expected, 1e-12, equal_nan=False)


@each_target
def test_op_from_graph_keeps_its_custom_gradient(target):
    a, b, scale = st.vector("a"), st.vector("b"), so.shared(3.0, "scale")
    rounded = so.OpFromGraph([a, b], st.round(a) * b, grad=lambda xs, gs: [gs[0] * xs[1], gs[0] * xs[0]])
    outer = so.OpFromGraph([a, b], [rounded(a, b) * scale, st.sqrt(a - a)])

    def cost(x, w):
        return st.sum(st.sin(outer(x, w)[0]))

    assert_batches(
        lambda x, w: [cost(x, w), *so.grad(cost(x, w), [x, scale])], [STARTS, MIXING[0]], (0, None), target
    )
    assert_gradients_batch(cost, [STARTS, MIXING[0]], (0, None), target)

"""Ties, zeros and values that are not finite, in top_k, sliding windows, indexed updates and pooling."""

import numpy as np
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st


def test_top_k_orders_the_ends_of_every_range(function):
    pools = [
        [nan, inf, -inf, 0.0, -0.0, 1],
        np.array([-(2**63), 2**63 - 1, 0]),
        np.array([0, 2**64 - 1], "u8"),
    ]
    pools = [*map(np.asarray, pools), np.array([False, True])]
    xs = [st.matrix(dtype=pool.dtype) for pool in pools]
    # The greater k goes by blocks.
    f = function(xs, [y for x in xs for k in (0, 2, 9) for y in st.top_k(x, k)])
    rng = np.random.default_rng(0)
    for n in (9, 17, 500):
        # Few elements of the first rows are above the least value, which the padding has too.
        rare = rng.random((4, n)) < np.array([[0], [0.01], [0.1], [1]])
        arrays = [np.where(rare, rng.choice(pool, (4, n)), np.nanmin(pool)) for pool in pools]
        found = iter(f(*arrays))
        for a in arrays:
            order = [
                sorted(range(n), key=lambda i, r=r: (1, 0) if r[i] != r[i] else (0, r[i]), reverse=True)
                for r in a.tolist()
            ]
            for k in (0, 2, 9):
                indices = np.array(order)[:, :k]
                assert next(found).tobytes() == np.take_along_axis(a, indices, 1).tobytes()
                assert_array_equal(next(found), indices, strict=True)


def test_top_k_gives_the_gradient_to_what_it_takes(function):
    x, k = st.vector("x"), st.scalar("k", dtype="int64")
    f = function([x, k], so.grad(st.top_k(st.sqrt(x), k)[0].sum(), x))
    assert [f([0, 1, 4, 1], k).tolist() for k in (0, 2)] == [[0, 0, 0, 0], [0, 0.5, 0.25, 0]]


def test_windows_that_are_not_read_give_no_gradient(function):
    x = st.matrix("x")
    windows = st.sliding_window_view(st.sqrt(x), 2, 1)
    costs = [windows[:1, 1:].sum(), st.where([[False], [True]], windows[:1], 0).sum(), windows[0, :, 1].sum()]
    found = function([x], [so.grad(cost, x) for cost in costs])([[0, 1, 4], [-1, 0, nan]])
    assert_array_equal(found, [[[0, 0.5, 0.25], [0, 0, 0]]] * 3)


def test_overlapping_windows_are_never_overwritten(function):
    w = so.shared(np.arange(200.0))
    windows = st.sliding_window_view(w, 3)
    f = function([], windows.at[0, 1].set(-1), updates={w: w.at[2:].set(windows.sum(1))})
    expected = np.arange(198.0)[:, None] + np.arange(3)
    totals, expected[0, 1] = expected.sum(1), -1
    assert_array_equal(f(), expected)
    assert_array_equal(w.get_value(), [0, 1, *totals])


def test_tied_updates_share_the_gradient(function):
    x, v, i = st.vector("x"), st.vector("v"), st.vector("i", dtype="int64")
    ys = [x.at[i].max(v), -(-x).at[i].min(-v)]
    f = function([x, v, i], [z for y in ys for z in (y, *so.grad(6 * y.sum(), [x, v]))])
    found = f([2, 0, -inf, nan, 1], [2, 1, 2, 5, 5, -inf, nan], [0, 0, 0, 1, 1, 2, 4])
    expected = [[2, 5, -inf, nan, nan], [2, 0, 3, 6, 0], [2, 0, 2, 3, 3, 3, 6]]
    for result, wanted in zip(found, expected * 2, strict=True):
        assert_array_equal(result, wanted)


def test_an_update_compares_wider_integers_before_it_narrows_them(function):
    x, v = st.vector("x", dtype="int8"), st.vector("v", dtype="int64")
    found = function([x, v], [x.at[[0, 0]].min(v), x.at[:].max(-v)])([5, 7], [200, 255])
    assert_array_equal(found, np.array([[5, 7], [5, 7]], "int8"), strict=True)


def test_the_gradient_of_indexed_factors_never_divides(function):
    x, v, i = st.vector("x"), st.vector("v"), st.vector("i", dtype="int64")
    f = function([x, v, i], so.grad(x.at[i].multiply(v).sum(), [x, v]))
    runs = [[0, 3, 5], [inf, 2], [0, 0, 7], [nan, 4], [1e-200, 1e-200], [1e200, 1e200], [3]]
    others = [[15, 0, 0], [2, inf], [0, 0, 0], [4, nan], [1e-200, 1e-200], [1e200, 1e200], [1]]
    places = np.repeat(np.arange(len(runs)), list(map(len, runs)))
    order = np.random.default_rng(0).permutation(len(places))
    for_x, for_v = f(np.full(8, 2.0), np.concatenate(runs)[order], places[order])
    assert_array_equal(for_x, [0, inf, 0, nan, 0, inf, 3, 1])
    assert_array_equal(for_v, 2 * np.concatenate(others)[order])
    assert [g.tolist() for g in f([2.0], [], [])] == [[1], []]


def test_long_runs_of_indexed_factors_keep_apart(function):
    x, v, i = st.matrix("x"), st.matrix("v"), st.vector("i", dtype="int64")
    f = function([x, v, i], so.grad(x.at[i].multiply(v).sum(), v))
    rng = np.random.default_rng(0)
    for count, width in [(15_000, 1), (700, 33)]:
        factors, places = np.exp(rng.normal(size=(count, width)) / 50), rng.integers(0, 5, count)
        factors[places == 2] = inf
        expected = np.array([factors[places == k].prod(0) for k in range(5)])[places] / np.minimum(factors, 9)
        assert_allclose(f(np.ones((5, width)), factors, places), expected, rtol=1e-12)


def test_edits_in_a_loop_have_the_tangents_of_its_unrolling(function):
    x, vs = st.vector("x", shape=(100,)), st.matrix("vs", shape=(3, 4))

    def step(c, v):
        c = st.where(v[0] > 0, c.at[[7, 3, 7, 9]].multiply(v), c).at[[1, 3, 3, 7]].max(v * c[7])
        return c, st.top_k(st.sliding_window_view(c[:12], 3).sum(-1), 2)[0]

    def total(c, ys):
        y = st.sin(c).sum() + st.sin(st.as_tensor(ys)).sum()
        return [y, so.jvp(y, [x, vs], [st.cos(x), st.cos(vs)]), *so.grad(y, [x, vs])]

    c, ys = x, [None] * 3
    for t in range(3):
        c, ys[t] = step(c, vs[t])
    rng = np.random.default_rng(0)
    at, factors = rng.normal(size=100), np.array([[2, 0, -1, 3], [-1, 2, 3, 4], [1, 2, 0.5, -2]])
    looped = function([x, vs], total(*so.scan(step, x, vs)))(at, factors)
    unrolled = so.function([x, vs], total(c, ys), target="numpy", optimize=False)(at, factors)
    for found, expected in zip(looped, unrolled, strict=True):
        assert_allclose(found, expected, rtol=1e-12, atol=1e-13)
    assert_allclose(looped[1], looped[2] @ np.cos(at) + np.vdot(looped[3], np.cos(factors)), rtol=1e-12)


def test_indexed_factors_have_higher_derivatives_at_zeros(function):
    v = st.vector("v")
    first = so.grad(st.ones(2).at[[1, 0, 1, 1]].multiply(v).sum(), v)
    second = so.grad(first[0], v)
    f = function([v], [second, so.grad(second[2], v)])
    assert_array_equal(f([0, 9, 0, 5]), [[0, 0, 5, 0], [0, 0, 0, 1]])
    assert_array_equal(f([0, 9, 0, 0]), [[0, 0, 0, 0], [0, 0, 0, 1]])


def test_updates_that_are_not_read_give_no_gradient(function):
    x, v = st.vector("x"), st.vector("v")
    at, values = st.sqrt(x).at[[0, 1, 1, 0]], st.sqrt(v)
    f = function([x, v], [g for y in (at.multiply(values), at.max(values)) for g in so.grad(y[0], [x, v])])
    found = f([1, -1], [4, 0, -1, 1])
    assert [g.tolist() for g in found] == [[1, 0], [0.25, 0, 0, 1], [0, 0], [0.25, 0, 0, 0]]


def test_the_padding_of_a_max_pool_takes_no_share(function):
    x = st.tensor3("x")
    ys = [so.nn.max_pool(x, 3, stride=stride, padding=1) for stride in (2, 3)]
    found = function([x], [z for y in ys for z in (y, so.grad(y.sum(), x))])([[[-inf]] * 4 + [[1]]])
    expected = [[-inf, -inf, 1], [1 / 2, 5 / 6, 1 / 3, 1 / 3, 1], [-inf, 1], [1 / 2, 1 / 2, 0, 0, 1]]
    for result, wanted in zip(found, expected, strict=True):
        assert_allclose(result.ravel(), wanted, rtol=1e-15)

"""Many small terms are summed among themselves, and only then added to a large value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from symop.codegen.fuse.crowding import SpreadRows
from tests.tensor.harness import EXHAUSTIVE

#: Less than half of the gap between 1 and the next float32, even if a GEMM sums 256 of them.
TINY = np.float32(2.0**-34)
COUNT = 2**11
TOTAL = COUNT * TINY
LONG = 2**15


def ones(*shape):
    return so.shared(np.ones(shape, "float32"))


def test_sparse_descent_trains(function):
    w, j = ones(1000, 16), st.vector("j", dtype="int64")
    step = function([j], updates=so.optim.sgd(w[j].mean(), w, 1e-3))
    calls = 1000 if EXHAUSTIVE else 10
    for _ in range(calls):
        step(np.arange(4096) % 4)
    assert_allclose(1 - w.get_value()[:4], calls * 1e-3 / 64, rtol=2e-3)
    assert_array_equal(w.get_value()[4:], 1)


def descent(w, loss, rate=TINY):
    return w - rate * so.grad(loss, w)


def test_every_lookup_takes_one_step(function):
    j, rate = st.vector("j", dtype="int64"), st.scalar("rate", dtype="float32")
    steps = {
        "a bag": lambda w: descent(w, so.nn.embedding_bag(w, j, j.shape[0][None]).sum()),
        # Each of these is itself too small to count.
        "several lookups": lambda w: descent(w, sum(w[j[k::4]].sum() for k in range(4))),
        "two index arrays": lambda w: descent(w, w[j[:, None], np.arange(2)].sum()),
        "some columns": lambda w: w.at[:, :2].add(st.zeros((100, 2), w.dtype).at[j].add(-TINY)),
        "a loop": lambda w: so.scan(lambda v, i: (descent(v, v[i].sum(), rate), None), w, j[None])[0],
    }
    if EXHAUSTIVE:
        steps |= {
            "an edit afterwards": lambda w: descent(w, w[j].sum(), rate).at[9].set(0),
            "a dense term": lambda w: descent(w, w[j].sum()) * st.minimum(w, 1),
            "a branch": lambda w: so.cond(rate > 0, lambda: descent(w, w[j].sum()), lambda: w),
            "a batch": lambda w: so.vmap(lambda v: descent(v, v[j].sum()), 1, 1)(w),
        }
    tables = {name: ones(100, 3) for name in steps}
    function([j, rate], updates={w: steps[name](w) for name, w in tables.items()})(np.full(COUNT, 7), TINY)
    for name, w in tables.items():
        assert_array_equal(w.get_value()[6:9, :2], [[1, 1], [1 - TOTAL] * 2, [1, 1]], name)


def test_a_scatter_into_zeros_is_as_accurate_as_a_sum(function):
    j, v = st.vector("j", dtype="int64"), st.vector("v", dtype="float32")
    wide = st.matrix("wide", dtype="float32", shape=(None, 9))
    lengths = np.r_[LONG - 600, np.ones(600, int)]
    fixed = st.specify_shape(j, [LONG])
    results = [
        st.zeros(3, "float32").at[j].add(v)[1],
        st.zeros((3, 3), "float32").at[j, j].add(v)[1, 1],
        so.vjp(wide[j], wide, v[:, None] * st.ones(9, "float32"))[1, 8],
        so.grad(sum((wide[j[k::2]].sum(1) * v[k::2]).sum() for k in range(2)), wide)[1, 0],
        so.nn.embedding_bag(v[:, None], fixed, lengths).sum(),
    ]
    found = function([j, v, wide], results)(
        np.ones(LONG, int), np.full(LONG, 0.1, "float32"), np.zeros((3, 9), "float32")
    )
    # One term at a time, the error would be 3e-4.
    assert_allclose(found, LONG * 0.1, rtol=4e-6)


def test_a_million_repeats(target):
    j, w = st.vector("j", dtype="int64"), ones(1000, 16)
    f = so.function([j], [so.grad(w[j].mean(), w), so.nn.embedding_bag(w * 0.1, j, [10**6])], target=target)
    gradient, bag = f(np.full(10**6, 3))
    assert_allclose(gradient[3], 1 / 16, rtol=4e-6)
    assert_allclose(bag, 1e5, rtol=1e-6)


@pytest.mark.parametrize("period", [1, 2, 16, 48])
def test_crowded_rows_are_found_whatever_their_pattern(period):
    j = st.vector("j", dtype="int64")
    spread = SpreadRows()(j, 5000)
    native, reference = (so.function([j], spread, target=target) for target in ("c", "numpy"))
    for offset in range(period):
        indices = np.arange(1024 * period) % 4999
        indices[offset::period] = 4999
        for found, expected in zip(native(indices), reference(indices), strict=True):
            assert_array_equal(found, expected)
        assert np.bincount(native(indices)[0]).max() == 256


def test_a_deep_product_is_added_once(function):
    a, b = (st.matrix(name, dtype="float32") for name in "ab")
    w, start = ones(8, 20), ones(8, 20)
    results = [start + a.T @ b, a[:, :8].T @ b - start[0]]
    f = function([a, b], results, updates={w: w - 2 * (a.T @ b[::-1])})
    added, biased = f(np.full((COUNT, 8), TINY), np.ones((COUNT, 20), "float32"))
    assert_array_equal(added, 1 + TOTAL)
    assert_array_equal(biased, TOTAL - 1)
    assert_array_equal(w.get_value(), 1 - 2 * TOTAL)


def test_block_products_are_added_once(function):
    h, y = (st.tensor3(name, dtype="float32") for name in "hy")
    i, o = (st.matrix(name, dtype="int64") for name in "io")
    alone, tied, bias = ones(2, 2, 18, 3), ones(2, 2, 18, 3), ones(1, 1, 3)

    def loss(W, part=slice(None)):
        return so.nn.sparse_block_gemv(0 * y[part], W, h[part], i[part], o[part]).sum()

    long_row = so.nn.sparse_block_gemv(
        st.zeros_like(bias), np.ones((2, 2, 18, 3), "float32"), TINY * h.swapaxes(0, 1), i.T, o[:1]
    )
    updates = {
        alone: descent(alone, loss(alone)),
        tied: descent(tied, loss(tied, slice(512)) + loss(tied, slice(512, 1024))),
        bias: bias + long_row,
    }
    count, first = COUNT, np.zeros((COUNT, 1), int)
    function([h, y, i, o], updates=updates)(
        np.ones((count, 1, 18), "float32"), np.ones((count, 1, 3), "float32"), first, first
    )
    assert_array_equal(alone.get_value()[0, 0], 1 - count * TINY)
    assert_array_equal(tied.get_value()[0, 0], 1 - 1024 * TINY)
    assert_array_equal(bias.get_value(), 1 + 18 * count * TINY)


def test_fused_adagrad_sums_a_repeated_row_first(function):
    j, grad = st.vector("j", shape=(COUNT,), dtype="int64"), st.matrix("grad", dtype="float32")
    new = so.nn.fused_adagrad(ones(COUNT, 2), ones(COUNT, 2), j, [COUNT], grad, 0.1)
    moment = function([j, grad], new.moment)(np.zeros(COUNT, int), [[0.1, 0.1]])
    assert_allclose(moment[0], 1 + (COUNT * 0.1) ** 2, rtol=2e-6)

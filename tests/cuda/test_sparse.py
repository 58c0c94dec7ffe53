"""The sparse operators on a GPU, against the plain loops that the other targets are held to."""

from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from symop.nn.blocks import TRANSPOSE
from symop.tensor.segments import GroupByRow, SegmentIds, SegmentStarts
from tests.cuda.resources import resource_usage
from tests.nn import block_loops, test_adagrad, test_bags, test_hierarchy
from tests.nn.test_adagrad import check_any_rank
from tests.sparse import assert_close, assert_in_place, draw_bags
from tests.tensor.harness import EXHAUSTIVE

pytestmark = pytest.mark.usefixtures("device")
exhaustive = pytest.mark.skipif(not EXHAUSTIVE, reason="needs SYMOP_EXHAUSTIVE_TESTS=1")


def function(*arguments, **options):
    f = so.function(*arguments, target="cuda", **options)
    assert "on the host" not in f.explain(full=True)
    return f


def assert_all_equal(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert_array_equal(a, b)


@cache
def grouping():
    indices, size, cut = st.vector("indices", dtype="int64"), *(st.scalar(dtype="int64") for _ in range(2))
    count = indices.shape[0]
    # Adagrad groups one source alone.
    outputs = [*GroupByRow()(indices, size, cut, 0, count - cut)]
    outputs += GroupByRow()(indices, size, count) if EXHAUSTIVE else []
    return [make([indices, size, cut], outputs) for make in (function, partial(so.function, target="numpy"))]


@pytest.mark.parametrize(
    ("count", "size"),
    [(0, 0), (1, 1), (33, 2), (700, 2**40), (4096, 256), (4097, 257), (9000, 70_000)]
    + [(600_000, 2**17)] * EXHAUSTIVE,
)
def test_grouping_by_row(order, count, size):
    rng = np.random.default_rng(0)
    indices = rng.integers(max(size, 1), size=count)
    indices[rng.random(count) < 0.4] = size - 1
    assert_all_equal(*(f(indices, size, count // 3) for f in grouping()))


@cache
def segments(dtype):
    lengths, total = st.vector("lengths", dtype=dtype), st.scalar("total", dtype="int64")
    starts = SegmentStarts("lengths")(lengths, total)
    return function([lengths, total], [starts, SegmentIds()(starts, total)])


@pytest.mark.parametrize("count", [0, 1, 1025, 6200])
def test_segment_starts_and_ids(order, count):
    lengths = np.random.default_rng(0).choice(np.int8([0, 0, 0, 1, 2, 127]), count, p=[0.199] * 5 + [0.005])
    expected = np.cumsum([0, *lengths], dtype="int64"), np.repeat(np.arange(count), lengths)
    assert_all_equal(segments("int8")(lengths, expected[0][-1]), expected)


@pytest.mark.parametrize("count", [9, 6200])
def test_bad_lengths_have_the_errors_of_the_other_targets(order, count):
    lengths, middle = np.ones(count, "int8"), count // 2
    with pytest.raises(so.InvalidValueError, match=f"indices, 3, but add up to {count}"):
        segments("int8")(lengths, 3)
    lengths[[middle, middle + 1, -1]] = -3, -1, -2
    with pytest.raises(so.InvalidValueError, match=rf"lengths\[{middle}\] is -3"):
        segments("int8")(lengths, count - 9)
    wrapping = np.zeros(count, "uint64")
    wrapping[[0, middle, -2, -1]] = 2**62, 2**62, 2**63, 3
    with pytest.raises(so.InvalidValueError, match=r"more than 2\*\*62"):
        segments("uint64")(wrapping, 3)


@cache
def block_products(dtype):
    W, h, y, in_idx, out_idx = v = block_loops.variables(dtype)
    bias = st.matrix("bias", dtype=dtype)
    outputs = [
        so.nn.sparse_block_dot(W, h, in_idx, bias, out_idx),
        so.nn.sparse_block_gemv(2 * h, W.dimshuffle(TRANSPOSE), y, out_idx, in_idx),
        so.nn.sparse_block_outer(W[::-1], *v[1:], -2),
        so.nn.sparse_block_outer(st.zeros_like(W), *v[1:]),
    ]
    return function([*v, bias], outputs)


@pytest.mark.parametrize(
    "sizes",
    [
        {},
        {"m": 8, "n": 12},
        {"m": 68, "n": 36, "B": 2},
        {"m": 1, "n": 1, "B": 50},
        {"m": 6, "n": 8, "B": 70, "blocks": (1, 2)},
        {"m": 2, "n": 2, "B": 70, "P": 9, "Q": 7, "blocks": (20, 30)},
        *({length: 0} for length in "mnBPQ"),
        {"blocks": (0, 0), "B": 0},
        *[{"m": 16, "n": 128, "B": 1500}, {"m": 300, "n": 4, "B": 1, "P": 1, "Q": 1}] * EXHAUSTIVE,
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["float32", "float64"][: 1 + EXHAUSTIVE])
def test_block_products(order, sizes, dtype):
    W, h, y, in_idx, out_idx = a = block_loops.arrays(**sizes, dtype=dtype)
    bias = W.sum((0, 2))
    expected = [
        block_loops.gemv(bias[out_idx], W, h, in_idx, out_idx),
        block_loops.gemv(2 * h, W.transpose(TRANSPOSE), y, out_idx, in_idx),
        block_loops.outer(W[::-1], *a[1:], -2),
        block_loops.outer(0 * W, *a[1:]),
    ]
    assert_all_equal(block_products(dtype)(*a, bias), expected)


@exhaustive
def test_block_products_with_other_strides():
    W, h, y, in_idx, out_idx = a = block_loops.arrays(m=8, n=12)
    v = block_loops.variables()
    outputs = [so.nn.sparse_block_gemv(v.y[::-1], v.W[..., ::-1], v.h, *v[3:]), so.nn.sparse_block_outer(*v)]
    expected = [block_loops.gemv(y[::-1], W[..., ::-1], h, in_idx, out_idx), block_loops.outer(*a)]
    assert_all_equal(function(list(v), outputs)(*a), expected)


def test_a_block_step_is_in_place_and_a_bad_index_changes_nothing():
    a, v = block_loops.arrays((37, 2), 4, 8, 40), block_loops.variables()
    W = so.shared(a.W, "W")
    out = so.nn.sparse_block_gemv(st.zeros_like(v.y), W, v.h, v.in_idx, v.out_idx)
    f = function(list(v[1:]), updates=so.optim.sgd(st.sum(out * v.y), [W], 0.5))
    assert_in_place(f, 37)
    with pytest.raises(so.IndexingError, match="37.*W"):
        f(a.h, a.y, np.where(a.in_idx == a.in_idx[-1, -1], 37, a.in_idx), a.out_idx)
    assert_array_equal(W.get_value(), a.W)
    f(*a[1:])
    assert_array_equal(W.get_value(), block_loops.outer(*a, -0.5))


def test_hierarchical_softmax():
    given, x, target = test_hierarchy.parameters(), st.matrix("x"), st.vector("target", dtype="int8")
    rows, words = np.random.default_rng(1).normal(size=(57, 5)), np.arange(57) ** 2 % 57

    def trained(make):
        shared = [so.shared(value, name) for name, value in given.items()]
        outputs = [so.nn.hierarchical_softmax(x, *shared, each) for each in (None, target)]
        f = make([x, target], outputs, updates=so.optim.sgd(-outputs[1].sum(), shared, 0.1))
        with pytest.raises(IndexError, match="57.*words of w2"):
            f(rows[:2], [0, 57])
        assert f(rows[:0], words[:0])[0].shape == (0, 57)
        return [*f(rows, words), *(each.get_value() for each in shared)]

    found, expected = trained(function), test_hierarchy.by_loops(rows, **given)
    assert_allclose(found[0], expected, atol=1e-12)
    assert_allclose(found[1], expected[np.arange(57), words], atol=1e-12)
    for a, b in zip(found, trained(partial(so.function, target="numpy", optimize=False)), strict=True):
        assert_close(a, b)


@exhaustive
def test_embedding_bags_and_their_gradients(order):
    f, rng = test_bags.differentiated(function, "float32", "mean", True), np.random.default_rng(0)
    for rows, width, bags in [(50, 19, 12), (9, 0, 4), (9, 3, 0), (0, 3, 2), (300, 70, 100)]:
        indices, lengths = draw_bags(rng, max(rows, 1), bags)
        table, cotangent = (rng.standard_normal((n, width), "float32") for n in (rows, bags))
        weights = rng.standard_normal(len(indices), "float32")
        expected = test_bags.by_loop(table, indices, lengths, "mean", weights, cotangent)
        for found, wanted in zip(f(table, indices, lengths, weights, cotangent), expected, strict=True):
            assert_close(found, wanted)


@pytest.mark.parametrize(
    ("duplicates", "dtype", "width", "rowwise", "weighted", "approx", "mode", "decay", "bags"),
    [
        ("sum", "float32", 8, False, False, False, "sum", 0.0, 1500),
        ("sequential", "float64", 67, False, False, False, "sum", 0.0, 1500),
        ("sequential", "float32", 150, True, True, True, "mean", 0.1, 100),
        ("sequential", "float32", 3, False, True, True, "sum", 0.1, 100),
        ("sum", "float64", 37, True, True, False, "mean", 0.1, 300),
    ][: None if EXHAUSTIVE else 3],
)
def test_fused_adagrad(order, duplicates, dtype, width, rowwise, weighted, approx, mode, decay, bags):
    options = {"mode": mode, "weight_decay": decay, "duplicates": duplicates, "approx": approx}
    step = test_adagrad.Step(function, width, dtype, rowwise, weighted, **options)
    assert_in_place(step.f, test_adagrad.ROWS)
    for count in (9, 0, 2, bags):
        step.check(count)
    before = step.state()
    for indices, lengths, error in [([0, 1, 211], [1, 2], IndexError), ([0, 1, 2], [4, -1], ValueError)]:
        with pytest.raises(error):
            step.f(indices, lengths, np.ones((2, width), dtype), 0.1, np.ones(3, dtype))
    assert_all_equal(step.state(), before)


@exhaustive
def test_sequential_adagrad_on_arguments():
    test_adagrad.test_arguments_that_are_not_shared_are_left_alone(function, "sequential")


def test_an_optimiser_touches_only_the_rows_of_several_lookups(order):
    indices, lengths, others = (st.vector(dtype="int32") for _ in range(3))

    def trained(make):
        rng = np.random.default_rng(0)
        table = so.shared(rng.normal(size=(2011, 5)), "table")
        loss = st.sum(st.sin(so.nn.embedding_bag(table, indices, lengths))) + st.sum(table[others] ** 2)
        updates = so.optim.adagrad(loss, [table], 0.1, eps=0.01)
        f = make([indices, lengths, others], loss, updates=updates)
        losses = [f(*draw_bags(rng, 2011, n), rng.integers(-3, 3, n)) for n in (7, 0, 1200)]
        return f, [*losses, *(x.get_value() for x in updates)]

    f, found = trained(function)
    assert_in_place(f, 2011)
    for a, b in zip(found, trained(partial(so.function, target="numpy", exclude=["sparse"]))[1], strict=True):
        assert_close(a, b)


@exhaustive
def test_inside_a_loop(order):
    W, h, y, in_idx, out_idx = a = block_loops.arrays(m=4, n=4, B=20, Q=2)
    v = block_loops.variables()

    def step(W, _):
        return so.nn.sparse_block_outer(W, v.h, so.nn.sparse_block_gemv(v.y, W, v.h, *v[3:]), *v[3:]), None

    f = function(list(v), so.scan(step, v.W, st.arange(2))[0])
    for _ in range(2):
        W = block_loops.outer(W, h, block_loops.gemv(y, W, h, in_idx, out_idx), in_idx, out_idx)
    assert_array_equal(f(*a), W)


@exhaustive
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("architecture", [80, 90])
def test_the_templates_do_not_spill(dtype, architecture):
    step = partial(test_adagrad.Step, function, dtype=dtype, weighted=True, duplicates="sequential")
    steps = [step(64), step(200, approx=True, weight_decay=0.1), step(200, rowwise=True, approx=True)]
    for f in [block_products(dtype), *(each.f for each in steps)]:
        assert {usage.spills for usage in resource_usage(f.source, architecture).values()} == {0}


@pytest.mark.parametrize("duplicates", ["sum", "sequential"])
def test_tables_of_any_rank(duplicates):
    check_any_rank(partial(so.function, target="cuda"), duplicates)

"""Embedding bags, against plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symop as so
import symop.tensor as st
from symop.nn import bag_positions, embedding_bag
from tests.helpers import TARGETS
from tests.sparse import assert_close, bag_of_each, draw_bags, every_way, peak_bytes

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def by_loop(table, indices, lengths, mode, weights, cotangent):
    """The pooled rows, and the gradients of their product with `cotangent` for the table and the weights."""
    pooled, for_table, for_weights = np.zeros(cotangent.shape), np.zeros(table.shape), np.zeros(len(indices))
    for j, (row, bag) in enumerate(zip(indices, bag_of_each(lengths), strict=True)):
        share = 1 / int(lengths[bag]) if mode == "mean" else 1.0
        pooled[bag] += share * float(weights[j]) * table[row].astype(np.float64)
        for_table[row] += share * float(weights[j]) * cotangent[bag].astype(np.float64)
        for_weights[j] = share * (cotangent[bag].astype(np.float64) @ table[row])
    return pooled, for_table, for_weights


def differentiated(function, dtype, mode, weighted, width=None):
    table, cotangent = st.matrix("table", shape=(None, width), dtype=dtype), st.matrix("g", dtype=dtype)
    indices, lengths = st.vector("indices", dtype="int64"), st.vector("lengths", dtype="int64")
    weights = st.vector("weights", dtype=dtype)
    pooled = embedding_bag(table, indices, lengths, mode, weights if weighted else None)
    gradients = so.grad(st.sum(pooled * cotangent), [table, weights][: 1 + weighted])
    return function([table, indices, lengths, weights, cotangent], [pooled, *gradients])


@every_way
@pytest.mark.parametrize(
    ("dtype", "mode", "weighted"),
    [
        ("float32", "sum", False),
        ("float64", "mean", False),
        ("float64", "sum", True),
        ("float32", "mean", True),
    ],
)
def test_values_and_gradients(function, dtype, mode, weighted):
    f, rng = differentiated(function, dtype, mode, weighted), np.random.default_rng(0)
    for rows, width, bags in [(50, 19, 12), (2, 2, 5), (9, 0, 4), (9, 3, 0), (0, 3, 2), (300, 70, 500)]:
        indices, lengths = draw_bags(rng, max(rows, 1), bags)
        table, cotangent = (rng.standard_normal((n, width), dtype) for n in (rows, bags))
        weights = rng.standard_normal(len(indices), dtype) if weighted else np.ones(len(indices), dtype)
        expected = by_loop(table, indices, lengths, mode, weights, cotangent)
        for found, wanted in zip(f(table, indices, lengths, weights, cotangent), expected, strict=False):
            assert found.dtype == dtype
            assert_close(found, wanted)


@pytest.mark.parametrize("target", TARGETS)
def test_every_integer_dtype(target):
    # The lengths add up to more than the narrowest dtypes hold, and so do the table's offsets.
    table, lengths = np.arange(300.0 * 4).reshape(300, 4), np.array([120, 0, 127, 90])
    indices = np.random.default_rng(0).integers(128, size=lengths.sum())
    pairs = [(st.vector(dtype=dtype), st.vector(dtype=dtype)) for dtype in INTEGERS]
    outputs = [y for i, n in pairs for y in (embedding_bag(table, i, n, "mean"), bag_positions(n))]
    results = so.function([x for pair in pairs for x in pair], outputs, target=target)(
        *[indices, lengths] * 8
    )
    expected = by_loop(table, indices, lengths, "mean", np.ones(len(indices)), np.zeros((4, 4)))[0]
    for pooled, positions in zip(results[::2], results[1::2], strict=True):
        assert_close(pooled, expected)
        assert_array_equal(positions, [k for n in lengths for k in range(n)])


@every_way
def test_static_shapes_with_nothing_or_one_in_them(function):
    table = st.matrix("table", shape=(2, 3))
    cases = [([], []), ([], [0]), ([], [0, 0]), ([1], [1]), ([1], [0, 1]), ([1, 1, 0], [3])]
    pooled = [embedding_bag(table, *case) for case in cases]
    value = np.arange(6.0).reshape(2, 3)
    results = function([table], [*pooled, *(so.grad(y.sum(), table) for y in pooled)])(value)
    for k, (indices, lengths) in enumerate(cases):
        expected = by_loop(value, indices, lengths, "sum", np.ones(3), np.ones((len(lengths), 3)))
        assert_close(results[k], expected[0])
        assert_close(results[len(cases) + k], expected[1])


@every_way
def test_positional_weights(function):
    table, by_position = st.matrix("table"), st.vector("by_position")
    indices, lengths = st.vector("indices", dtype="int64"), st.vector("lengths", dtype="int32")
    pooled = embedding_bag(table, indices, lengths, weights=by_position[bag_positions(lengths)])
    f = function([table, by_position, indices, lengths], [pooled, so.grad(pooled.sum(), by_position)])
    rng = np.random.default_rng(0)
    values, weights, (rows, counts) = rng.standard_normal((9, 5)), rng.random(6), draw_bags(rng, 9, 20)
    positions = [k for n in counts for k in range(n)]
    expected, _, for_weights = by_loop(values, rows, counts, "sum", weights[positions], np.ones((20, 5)))
    found, gradient = f(values, weights, rows, counts)
    assert_close(found, expected)
    assert_close(gradient, np.bincount(positions, for_weights, 6))
    with pytest.raises(ValueError, match=r"lengths\[1\] is -5"):
        f(values, weights, [0], [6, -5])
    with pytest.raises(ValueError, match="2"):
        f(values, weights, [0], [1, 1])


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_gradients_to_second_order(mode):
    rng = np.random.default_rng(0)
    indices, lengths = draw_bags(rng, 6, 6)
    point = [rng.standard_normal((6, 3)), rng.standard_normal(len(indices))]

    def pooled(table, weights):
        return st.tanh(embedding_bag(table, indices, lengths, mode, weights))

    def slopes(table, weights):
        return st.concatenate([g.ravel() for g in so.grad(pooled(table, weights).sum(), [table, weights])])

    so.testing.verify_grad(pooled, point)
    so.testing.verify_grad(slopes, point)


@pytest.mark.parametrize("width", [64, None])
@pytest.mark.parametrize(("mode", "weighted"), [("sum", False), ("sum", True), ("mean", True)])
def test_the_gathered_rows_are_never_stored(mode, weighted, width):
    f, count = differentiated(so.function, "float64", mode, weighted, width), 20_000
    arguments = (
        np.ones((10, 64)),
        np.arange(count) % 10,
        [count // 10] * 10,
        np.ones(count),
        np.ones((10, 64)),
    )
    assert count < peak_bytes(f, *arguments) < count * 64 * 8 / 4


def test_a_table_of_more_elements_than_int32_counts():
    # Zeros that nothing has written take no memory.
    rows = 2**31 // 64 + 2**20
    table = np.zeros((rows, 64), np.float32)
    table[[rows - 1, 2**25, 5]] = [[1], [10], [100]]
    x, indices = st.matrix(shape=(None, 64), dtype="float32"), st.vector(dtype="int32")
    f = so.function([x, indices], embedding_bag(x, indices, [2, 1, 1]))
    assert_array_equal(f(table, [rows - 1, 2**25, 5, 2**25 + 5]), np.repeat([[11], [100], [0]], 64, 1))


@every_way
def test_bad_indices_and_lengths(function):
    table, indices = st.matrix("table"), st.vector("indices", dtype="int64")
    lengths = st.vector("counts", dtype="int64")
    f = function([table, indices, lengths], embedding_bag(table, indices, lengths))
    for batch, error, message in [
        (([0, 7], [2]), IndexError, "7.*table.*5"),
        (([0, -1], [2]), IndexError, "-1.*table.*5"),
        (([0, 1], [3, -1]), ValueError, r"counts\[1\] is -1"),
        (([0, 1], [1]), ValueError, "counts must add up to the number of indices, 2, but add up to 1"),
        (([0, 1], []), ValueError, "but add up to 0"),
        (([0, 1], [2**62] * 4 + [2]), ValueError, r"more than 2\*\*62"),
    ]:
        with pytest.raises(error, match=message):
            f(np.ones((5, 2)), *batch)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"table": 1.0}, so.ShapeError, "table must have rows"),
        ({"table": np.ones((5, 2), int)}, TypeError, "table must be float"),
        ({"indices": [0.0, 1.0]}, TypeError, "indices must be integers"),
        ({"indices": [0, 5]}, IndexError, "5"),
        ({"lengths": [[2]]}, so.ShapeError, "lengths must be a vector"),
        ({"weights": [1.0]}, so.ShapeError, "1"),
        ({"mode": "max"}, ValueError, "'max'"),
    ],
)
def test_mistakes_are_found_while_building(change, error, message):
    with pytest.raises(error, match=message):
        embedding_bag(**{"table": np.ones((5, 2)), "indices": [0, 1], "lengths": [2]} | change)

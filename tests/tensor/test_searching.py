"""The native sort, search and nonzero on the data that strain them."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st

LENGTHS = [*range(45), 255, 256, 2047, 2049, 40_000]


def _hard_vectors(rng, n, dtype):
    bits = rng.integers(0, 256, n * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    steps = np.arange(n).astype(dtype)
    yield from (bits, np.sort(bits), np.sort(bits)[::-1], steps, steps[::-1], np.zeros(n, dtype))
    yield rng.choice(bits[:3], n) if n else bits
    # Clusters at every scale make the radix sort go as deep as it can.
    unsigned = np.dtype(f"u{bits.itemsize}")
    yield (bits.view(unsigned) >> rng.integers(0, 8 * bits.itemsize, n).astype(unsigned)).view(dtype)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64", "float32", "float64"])
def test_sorting_and_searching(dtype):
    x, rng = st.vector("x", dtype=dtype), np.random.default_rng(0)
    ordered = st.sort(x)
    f = so.function([x], [st.argsort(x), st.searchsorted(ordered, x), st.searchsorted(ordered, x, "right")])
    for n in LENGTHS:
        for array in _hard_vectors(rng, n, dtype):
            order = np.argsort(array, stable=True)
            expected = [order, *(np.searchsorted(array[order], array, side) for side in ("left", "right"))]
            np.testing.assert_array_equal(f(array), expected)


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float32", "float64"])
def test_sorting_rows_side_by_side(dtype):
    x, rng = st.matrix("x", dtype=dtype), np.random.default_rng(0)
    f = so.function([x], st.sort(x))
    assert "so_argsort" not in f.source
    for n in [*LENGTHS[:-1], 8193]:
        rows = [*_hard_vectors(rng, n, dtype), *rng.integers(-99, 99, (4, n)).astype(dtype)]
        rows.append(rng.choice([-0.0, 0.0, 1.0], n).astype(dtype))
        for array in (np.array(rows), np.array(rows[-2:]), np.array(rows)[:0]):
            # By bytes, which tell apart the two zeros and the kinds of NaN.
            assert (
                f(array).tobytes() == np.take_along_axis(array, np.argsort(array, stable=True), 1).tobytes()
            )


def test_nonzero_at_every_density():
    mask, rng = st.vector("mask", dtype="bool"), np.random.default_rng(0)
    f = so.function([mask], st.flatnonzero(mask))
    for n in LENGTHS:
        for density in (0, 0.02, 0.5, 1):
            array = rng.random(n) < density
            np.testing.assert_array_equal(f(array), np.flatnonzero(array))


def test_any_non_zero_byte_is_true():
    mask, array = st.vector("mask", dtype="bool"), np.array([0, 2, 255, 0, 1, 128] * 13, np.uint8)
    np.testing.assert_array_equal(
        so.function([mask], st.flatnonzero(mask))(array.view(bool)), array.nonzero()[0]
    )

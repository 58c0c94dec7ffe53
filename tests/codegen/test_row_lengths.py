"""One program, compiled for unknown lengths, at every way in which a row can end inside a vector."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st

SHAPES = [(70, n) for n in (*range(1, 19), 31, 32, 33, 64, 65, 71)] + [(1, 2100), (3, 4200), (1100, 3)]


def _same_as_numpy(formulas, dtype, arrays):
    x = st.matrix("x", dtype=dtype)
    f = so.function([x], formulas(st, x))
    for array in arrays:
        for found, expected in zip(f(array), formulas(np, array), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


def test_sums_and_copies():
    def formulas(xp, x):
        return [x.sum(0), x.sum(1), x.max(0), x > 0, x[:, ::-1] * 2, xp.concatenate([x, -x]), (x > 7).any(1)]

    rng = np.random.default_rng(0)
    # Whole numbers, so that sums are exact in any order.
    _same_as_numpy(formulas, "float32", (rng.integers(-9, 9, shape).astype("float32") for shape in SHAPES))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_search_finds_the_first_of_several(dtype):
    def formulas(xp, x):
        # With no match the fallback stands, and one below the last position is a plain minimum.
        length = x.shape[1]
        firsts = [xp.where(x == 0, xp.arange(length), last).min(1) for last in (length + 2, length - 2)]
        return [x.argmax(1), x.argmin(), *firsts]

    def arrays():
        rng = np.random.default_rng(0)
        for shape in SHAPES:
            array = rng.integers(0, min(shape[1], 100) + 1, shape).astype(dtype)
            yield from (array, array + 1, np.ones(shape, dtype))
            if dtype == "float32":
                yield np.where(rng.random(shape) < 1 / shape[1], np.nan, array)

    _same_as_numpy(formulas, dtype, arrays())


def test_outputs_too_large_for_the_caches():
    def formulas(xp, x):
        return [x + x[0], x.ravel()[1:] * 2]

    flat = np.arange(2**22 + 2**12, dtype="float64")
    _same_as_numpy(formulas, "float64", (flat[: len(flat) // n * n].reshape(-1, n) for n in (16, 1001)))

"""convolve, by the direct sum and by FFT, against NumPy's and SciPy's."""

import functools

import numpy as np
import pytest
import scipy.signal

import symop as so
import symop.tensor as st
from symop.linalg import convolve
from tests.helpers import TARGETS

every_target = pytest.mark.parametrize("target", TARGETS)
MODES = ("full", "same", "valid")
rng = np.random.default_rng(3)


@functools.cache
def in_every_mode(target, dtype="float64"):
    a, v = st.vector("a", dtype=dtype), st.vector("v", dtype=dtype)
    return so.function([a, v], [convolve(a, v, mode) for mode in MODES], target=target)


def assert_close(got, wanted):
    tolerance = 1e-14 if got.dtype == float else 2e-6
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * max(abs(wanted).max(initial=0), 30))


@every_target
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_lengths_on_both_sides_of_every_choice(target, dtype):
    lengths = [1, 2, 3, 8, 32, 33, 64, 129, 256, 257, 513, 1024, 1500, 5000]
    for n in lengths:
        for m in lengths:
            a, v = rng.normal(size=n).astype(dtype), rng.normal(size=m).astype(dtype)
            for mode, got in zip(MODES, in_every_mode(target, dtype)(a, v), strict=True):
                assert got.dtype == dtype
                assert_close(got, np.convolve(a.astype(float), v.astype(float), mode))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("n", "m"), [(200_001, 300), (70_000, 61_000), (30_000, 20_000), (300_000, 250_000)])
def test_long_signals(n, m, dtype):
    a, v = rng.normal(size=n).astype(dtype), rng.normal(size=m).astype(dtype)
    full, _, valid = in_every_mode("c", dtype)(a, v)
    wanted = scipy.signal.fftconvolve(a.astype(float), v.astype(float))
    assert_close(full, wanted)
    assert_close(valid, wanted[m - 1 : n])


@every_target
def test_batches_and_views(target):
    a, columns = st.tensor3("a", shape=(None, 1, None)), st.matrix("columns")
    f = so.function([a, columns], convolve(a[..., ::-1], columns.T, "valid"), target=target)
    for rows, n, m, k in [
        (2, 9, 4, 3),
        (1, 1999, 1000, 7),
        (5, 4000, 200, 1),
        (3, 300, 900, 2),
        (0, 90, 50, 2),
    ]:
        x, y = rng.normal(size=(rows, 1, n)), rng.normal(size=(m, k))
        wanted = [[np.convolve(row[0, ::-1], column, "valid") for column in y.T] for row in x]
        assert_close(f(x, y), np.reshape(wanted, (rows, k, abs(n - m) + 1)))


@every_target
@pytest.mark.parametrize(("n", "m"), [(50, 5), (20_000, 600), (3000, 2000)])
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_nan_and_inf_reach_only_what_they_would_in_a_direct_sum(target, n, m, special):
    for position in range(2):
        operands = [rng.uniform(1, 2, size=n), rng.uniform(1, 2, size=m)]
        operands[position][m // 2] = special
        for mode, got in zip(MODES, in_every_mode(target)(*operands), strict=True):
            np.testing.assert_allclose(got, np.convolve(*operands, mode), rtol=1e-10)


@every_target
def test_an_overflow_inside_the_transform_does_not_show(target):
    a, v = np.full(2000, 1e306), np.full(1000, 1e-10)
    np.testing.assert_allclose(in_every_mode(target)(a, v)[0], np.convolve(a, v), rtol=1e-12)


@every_target
@pytest.mark.parametrize("dtype", ["int64", "uint8", "bool"])
def test_integers_are_exact(target, dtype):
    for n, m in [(7, 3), (3000, 700)]:
        a, v = ((rng.integers(-(2**40), 2**40, k) * (rng.random(k) < 0.1)).astype(dtype) for k in (n, m))
        for mode, got in zip(MODES, in_every_mode(target, dtype)(a, v), strict=True):
            np.testing.assert_array_equal(got, np.convolve(a, v, mode), strict=True)


def test_check_accepts_the_transform_s_rounding_where_the_result_is_zero():
    a, v = st.vector("a"), st.vector("v")
    values = np.append(rng.normal(size=3000), np.zeros(3000)), rng.normal(size=300)
    assert_close(so.function([a, v], convolve(a, v), check=True)(*values), np.convolve(*values))


def test_promotion_and_static_shapes():
    a = st.matrix("a", shape=(3, 10), dtype="float32")
    assert convolve(a, np.ones(4, "int8"), "valid").type == st.TensorType("float32", (3, 7))
    assert convolve(a, [1, 2]).type == st.TensorType("float64", (3, 11))
    np.testing.assert_array_equal(convolve(2, [1, 2]).eval(), [2, 4])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("n", "m"), [(6, 3), (2, 5), (4, 4)])
def test_gradients_to_third_order(mode, n, m):
    point = [rng.normal(size=(2, n)), rng.normal(size=m)]
    so.testing.verify_grad(lambda a, v: convolve(a, v, mode) ** 2, point, n_tests=1, order=3)


def test_native_gradients_of_long_signals():
    a, v = st.vector("a"), st.vector("v")
    gradients = so.grad(st.sum(convolve(a, v, "same") ** 2), [a, v])
    native, reference = (so.function([a, v], gradients, target=target) for target in ("c", "numpy"))
    for n, m in [(9000, 3), (9000, 70), (9000, 1000), (500, 3000)]:
        values = rng.normal(size=n), rng.normal(size=m)
        for got, wanted in zip(native(*values), reference(*values), strict=True):
            assert_close(got, wanted)


@every_target
def test_mistakes(target):
    with pytest.raises(so.ShapeError, match="v is empty along its last axis"):
        in_every_mode(target)(np.ones(3), np.ones(0))
    with pytest.raises(so.InvalidValueError, match="mode must be"):
        convolve([1], [1], "wrap")
    with pytest.raises(so.ShapeError, match="cannot convolve"):
        convolve(np.ones((2, 4)), np.ones((3, 4)))

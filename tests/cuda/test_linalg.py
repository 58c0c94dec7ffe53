"""Convolution, factorisations and the lazy operators on a GPU, against NumPy and SciPy."""

from functools import cache

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from symop import lazy, linalg
from symop.linalg import convolution_cuda
from tests.cuda.test_routines import draw, dtypes, emulator_only, on_device  # noqa: F401
from tests.tensor.harness import EXHAUSTIVE

pytestmark = pytest.mark.usefixtures("device")


def assert_near(found, expected, roundings):
    """Within so many roundings of the largest element of each entry of the batch."""
    assert found.shape == expected.shape
    scale = np.abs(expected).max(tuple(range(1, expected.ndim)), initial=0, keepdims=True)
    assert (np.abs(found - expected) <= roundings * np.finfo(found.dtype).eps * scale).all()


def way(entries, n, m, start, count):
    plan = convolution_cuda._plan(32, entries, n, m, start, count, 0, 0)
    if plan.fft_blocks:
        return f"{2 * plan.passes + 1} rounds" + ", segments" * (plan.step < count)
    return "sliding" if plan.sliding_blocks else "parts" if plan.parts > 1 else "direct"


@cache
def convolution(dtype):
    """Any window, of a batch of signals with a batch of others, which may be one for all."""
    a, v = st.matrix("a", dtype=dtype), st.matrix("v", dtype=dtype)
    start, count = (st.scalar(name, dtype="int64") for name in ("start", "count"))
    return on_device([a, v, start, count], linalg.convolution.Convolve()(a[:, ::-1], v, start, count))


WINDOWS = [
    ("direct", 0, 5, 3, 0, 7),
    ("direct", 2, 1, 1, 0, 1),
    ("direct", 3, 4, 300, 1, 300),
    ("direct", 5, 700, 690, 689, 11),
    ("parts", 1, 20_000, 19_999, 19_998, 2),
    ("sliding", 2, 66_000, 9, 0, 66_008),
    ("1 rounds", 3, 400, 300, 0, 699),
    ("1 rounds", 2, 1999, 1000, 999, 1000),
    ("1 rounds, segments", 2, 300, 9000, 149, 9000),
    ("3 rounds", 2, 4000, 4000, 0, 7999),
    ("3 rounds, segments", 1, 40_000, 3000, 2999, 37_001),
]
WINDOWS += [
    ("3 rounds", 1, 500_000, 500_000, 0, 999_999),
    ("5 rounds", 1, 10**6, 10**6, 0, 1_999_999),
] * EXHAUSTIVE


@dtypes("float32", "float64")
@pytest.mark.parametrize(("expected_way", "entries", "n", "m", "start", "count"), WINDOWS)
def test_convolution(order, dtype, expected_way, entries, n, m, start, count):
    assert way(entries, n, m, start, count) == expected_way
    # An entry's rounding must not reach its neighbour.
    a, v = (
        draw((entries, n), dtype) * np.float32(1e6) ** np.arange(entries, dtype=dtype)[:, None],
        draw((entries, m), dtype, 1),
    )
    rows = [
        scipy.signal.fftconvolve(np.longdouble(x[::-1]), np.longdouble(y)) for x, y in zip(a, v, strict=True)
    ]
    expected = np.reshape(rows, (entries, n + m - 1))[:, start : start + count]
    assert_near(convolution(dtype)(a, v, start, count), expected, 16)


@pytest.mark.parametrize(("n", "m"), [(40, 5), (132_000, 3), (700, 400), (4000, 200)])
def test_convolution_keeps_nan_and_inf_in_their_places(n, m):
    for in_taps in (False, True):
        a, v = draw((1, n), "float32"), draw((1, m), "float32", 1)
        a[0, [n // 8, n - 1]] = [np.nan, np.inf]
        v[0, 1] = -np.inf if in_taps else 1
        expected = np.convolve(np.float64(a[0, ::-1]), v[0])
        assert_allclose(convolution("float32")(a, v, 0, n + m - 1)[0], expected, rtol=0, atol=1e-4)


@pytest.mark.skipif(not EXHAUSTIVE, reason="exhaustive")
@pytest.mark.parametrize(("n", "m"), [(50, 40), (132_000, 260), (20_000, 19_999)])
def test_convolution_of_integers_wraps_around(n, m):
    a, v = draw((1, n), "int16"), draw((1, m), "int16", 1)
    expected = np.convolve(a[0, ::-1], v[0], "valid")
    assert_array_equal(convolution("int16")(a, v, m - 1, n - m + 1)[0], expected)


def definite(count, n, dtype="float64"):
    x = draw((count, n, n))
    return (x @ x.mT / max(n, 1) + np.eye(n)).astype(dtype)


def needing_pivots(count, n, dtype="float64"):
    return definite(count, n, dtype)[:, np.random.default_rng(0).permutation(n)]


SYSTEMS = [
    (0, 3, 2),
    (2, 0, 2),
    (2, 3, 0),
    (1, 1, 1),
    (70, 3, 2),
    (3, 9, 5),
    (1, 64, 1),
    (2, 65, 3),
    (1, 131, 66),
]


@cache
def triangles(dtype):
    a, b = st.tensor("a", shape=(None,) * 3, dtype=dtype), st.matrix("b", dtype=dtype)
    factor = linalg.cholesky(a.mT)
    return on_device([a, b], [factor, linalg.cho_solve(factor, b[::-1], lower=True)])


@dtypes("float32", "float64")
@pytest.mark.parametrize(("count", "n", "k"), SYSTEMS)
def test_cholesky_and_triangular_solves(order, dtype, count, n, k):
    a, b = definite(count, n, dtype), draw((n, k), dtype)
    factor, solution = triangles(dtype)(np.where(np.tri(n, k=-1), np.nan, a), b)
    assert_array_equal(np.triu(factor, 1), 0)
    assert_near(factor, np.linalg.cholesky(np.float64(a)), 16)
    assert_near(solution, np.linalg.solve(np.float64(a), b[::-1]), 32)


@pytest.mark.parametrize(("count", "n", "row"), [(3, 2, 1), (300, 3, 2), (3, 70, 66)])
def test_the_first_indefinite_matrix_is_named(order, count, n, row):
    a = definite(count, n, "float32")
    a[0, 0, 0], a[1, row, row], a[2:, 0, 0] = np.nan, -1, 0
    with pytest.raises(np.linalg.LinAlgError, match=f"batch entry 1, is not .* order {row + 1} "):
        triangles("float32")(a, np.ones((n, 1), "float32"))
    factor, _ = triangles("float32")(a[:1], np.ones((n, 1), "float32"))
    assert_array_equal(factor[0], np.where(np.tri(n), np.nan, 0))


@cache
def systems(dtype):
    a, b = (st.tensor(name, shape=(None,) * 3, dtype=dtype) for name in "ab")
    solution = linalg.solve(a, b)
    return on_device([a, b], [solution, so.grad((solution * b).sum(), b), *linalg.slogdet(a)])


@dtypes("float64", "float32")
@pytest.mark.parametrize(("count", "n", "k"), SYSTEMS)
def test_solve_its_transpose_and_slogdet(order, dtype, count, n, k):
    a, b = needing_pivots(count, n, dtype), draw((count, n, k), dtype)
    solution, gradient, sign, logarithm = systems(dtype)(a, b)
    a = np.float64(a)
    assert_near(solution, np.linalg.solve(a, b), 64)
    assert_near(gradient, np.linalg.solve(a, b) + np.linalg.solve(a.mT, b), 128)
    assert_array_equal(sign, np.linalg.slogdet(a).sign)
    assert_allclose(logarithm, np.linalg.slogdet(a).logabsdet, rtol=0, atol=8 * n * np.finfo(dtype).eps)


@pytest.mark.parametrize(("n", "k"), [(3, 0), (70, 2)])
def test_the_first_singular_matrix_is_named(order, n, k):
    a = needing_pivots(3, n)
    a[1, :, n - 2] = a[2, :, 0] = 0
    with pytest.raises(np.linalg.LinAlgError, match=f"batch entry 1, is singular \\(column {n - 2} "):
        systems("float64")(a, np.ones((3, n, k)))


@cache
def determinants():
    a = st.tensor("a", shape=(None,) * 3)
    return on_device([a], [linalg.det(a), so.grad(linalg.det(a).sum(), a)])


@pytest.mark.parametrize("n", [1, 4, 66])
def test_determinants_and_their_gradients_even_if_singular(order, n):
    a = needing_pivots(3, n)
    a[1, :, n // 2] = a[2, :, 0] = a[2, :, -1] = 0
    value, gradient = determinants()(a)
    assert_allclose(value, np.linalg.det(a), rtol=1e-13)
    u, sizes, vt = np.linalg.svd(a)
    others = np.where(np.eye(n), 1, sizes[:, None]).prod(-1)
    cofactors = np.linalg.det(u @ vt)[:, None, None] * (u * others[:, None]) @ vt
    assert_allclose(gradient, cofactors, rtol=0, atol=1e-12 * np.abs(cofactors).max())


@cache
def eigenvalues(n):
    a = st.tensor("a", shape=(None, n, n))
    return on_device([a], list(linalg.eigh(a))), so.function([a], list(linalg.eigh(a)), target="numpy")


@pytest.mark.parametrize("n", [5] + [1, 2, 16, 49] * EXHAUSTIVE)
def test_eigh(order, n):
    a = draw((9, n, n)) * np.array([1e-300, 1e300, *[1] * 7])[:, None, None]
    a[2, -1, 0], a[3], a[4], a[5] = np.inf, 0, 1, np.eye(n) + 1e-17
    (values, vectors), expected = (f(a) for f in eigenvalues(n))
    assert np.isnan(values[2]).all() and np.isnan(vectors[2]).all()
    finite, distinct = np.arange(9) != 2, [0, 1, 6, 7, 8]
    assert_near(values[finite], expected[0][finite], 16 * n)
    assert_allclose(vectors[distinct], expected[1][distinct], rtol=0, atol=1e-11)
    assert_near((vectors.mT @ vectors)[finite], np.broadcast_to(np.eye(n), (8, n, n)), 16 * n)
    assert_near(np.tril(vectors * values[:, None] @ vectors.mT)[finite], np.tril(a[finite]), 32 * n)


def test_routines_in_a_loop_of_one_block(order):
    matrices, start = definite(8, 3).reshape(4, 2, 3, 3), draw(3)
    f, reference = filter_steps()
    assert "one kernel of one block" in f.explain(full=True)
    assert_allclose(f(matrices, start), reference(matrices, start), rtol=1e-13)
    matrices[2, 1, 2, 2] = -1
    with pytest.raises(np.linalg.LinAlgError, match=r"batch entry 1, is not .* order 3 "):
        f(matrices, start)


@cache
def filter_steps():
    def step(x, a):
        y = linalg.solve_triangular(linalg.cholesky(a + st.diag(x * x) / 100), x, lower=True)
        return linalg.convolve(st.cumsum(st.sort(y[0])), y[1], "same"), None

    inputs = [st.tensor("matrices", shape=(4, 2, 3, 3)), st.vector("start", shape=(3,))]
    last, _ = so.scan(step, *inputs[::-1])
    return on_device(inputs, last), so.function(inputs, last, target="numpy")


def test_large_eigenproblems_are_left_to_the_host():
    a = st.matrix("a")
    assert "on the host" in so.function([a], linalg.eigh(a)[0], target="cuda").explain(full=True)


def test_a_lazy_solve_and_logdet():
    n = 300
    column, b = np.exp(-np.arange(n) / 3), draw(n)
    dense = scipy.linalg.toeplitz(column) + np.eye(n)
    c, v = st.vector("c", shape=(n,)), st.vector("v", shape=(n,))
    operator = lazy.Toeplitz(c) + lazy.Diag(st.ones(n))
    outputs = list(operator.inv_quad_logdet(v, so.random.key(0), probes=2, rank=4, tol=1e-6))
    quadratic, logdet = on_device([c, v], outputs)(column, b)
    assert_allclose(quadratic, b @ np.linalg.solve(dense, b), rtol=1e-6)
    assert_allclose(logdet, so.function([c, v], outputs[1], target="numpy")(column, b), rtol=1e-6)
    assert_allclose(logdet, np.linalg.slogdet(dense).logabsdet, rtol=0.2)

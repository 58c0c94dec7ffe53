"""The GPU's checks, products, running sums, sorts and searches, against NumPy."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from symop.tensor.cumulative import CumSum, Recurrence
from tests.tensor.harness import EXHAUSTIVE

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture(autouse=True)
def emulator_only(monkeypatch):
    """NVRTC takes longer than the rest together, and test_routine_builds.py gives it each routine once."""
    if not EXHAUSTIVE:
        monkeypatch.setenv("SYMOP_EMULATOR_NVRTC", "0")


def on_device(*arguments, **options):
    f = so.function(*arguments, target="cuda", **options)
    assert "on the host" not in f.explain(full=True)
    return f


def dtypes(usual, others):
    return pytest.mark.parametrize("dtype", usual.split() + others.split() * EXHAUSTIVE)


def draw(shape, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.normal(size=shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@cache
def checks():
    x, signed, unsigned = st.vector("x"), st.vector("i", dtype="int16"), st.vector("u", dtype="uint64")
    return on_device([x, signed, unsigned], [st.check(x, x >= 0, "x is negative")[signed], x[unsigned]])


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_good_indices(order, count):
    x, i = np.arange(3000.0), draw(count, "int16") % 6000 - 3000
    found = checks()(x, i, np.uint64(i % 3000))
    assert_array_equal(found, [x[i], x[i]])


@pytest.mark.parametrize("first", [0, 255, 1300, 4999])
def test_the_first_bad_index_is_named(order, first):
    i = np.zeros(5000, "int16")
    i[first::3], i[first] = 77, -11
    with pytest.raises(IndexError, match=r"index -11 .* 10"):
        checks()(np.ones(10), i, np.uint64([]))


def test_other_failed_checks(order):
    with pytest.raises(IndexError, match=f"index {2**64 - 1} "):
        checks()(np.ones(10), np.int16([]), np.uint64([3, 2**64 - 1]))
    with pytest.raises(ValueError, match="x is negative"):
        checks()(np.arange(5000.0)[::-1] - 1, np.int16([0]), np.uint64([]))
    assert checks()(np.ones(0), np.int16([]), np.uint64([]))[0].shape == (0,)


@cache
def products(dtype):
    """Neither axis of a factor has a stride of 1, which cuBLAS needs."""
    a, b, c = (
        st.tensor(name, shape=(None,) * rank, dtype=dtype) for name, rank in (("a", 4), ("b", 3), ("c", 1))
    )
    scale = st.scalar("scale", dtype=dtype)
    product = a[..., ::-2] @ b[..., ::2].mT
    return on_device([a, b, c, scale], [scale * product - 2 * c, a[..., ::2] @ b[..., ::2].mT])


@dtypes("float32", "float64")
@pytest.mark.parametrize(
    "lengths",
    [
        (2, 3, 5, 17, 7),
        (1, 1, 130, 33, 65),
        (1, 2, 3, 1700, 4),
        (1, 1, 1, 1, 1),
        (1, 2, 4, 0, 3),
        (0, 2, 4, 5, 3),
    ],
)
def test_products(order, dtype, lengths):
    p, q, m, k, n = lengths
    a, b, c = draw((p, q, m, 2 * k), dtype), draw((q, n, 2 * k), dtype, 1), draw(n, dtype)
    right, tolerance = np.float64(b[..., ::2]).mT, 8 * np.finfo(dtype).eps * (k + 4) ** 0.5 * 8
    scaled, plain = products(dtype)(a, b, c, 3)
    assert_allclose(scaled, 3 * (a[..., ::-2] @ right) - 2 * c, rtol=0, atol=3 * tolerance)
    assert_allclose(plain, a[..., ::2] @ right, rtol=0, atol=tolerance)


def test_products_in_place_and_in_a_loop():
    start, xs = draw((20, 40)) / 8, draw((3, 40, 12), seed=1) / 8
    w, sequence = so.shared(start), st.tensor("xs", shape=(3, 40, 12))
    last, _ = so.scan(lambda h, x: (st.tanh(h @ x @ x.mT + h), None), w, sequence)
    f = on_device(
        [sequence], last, updates={w: w - 0.5 * last[:, ::2] @ st.tile(last[:, ::2], (1, 4))[:, ::2]}
    )
    assert "gemm{inplace}" in f.explain(full=True)
    h = start
    for x in xs:
        h = np.tanh(h @ x @ x.T + h)
    assert_allclose(f(xs), h, atol=1e-13)
    assert_allclose(w.get_value(), start - 0.5 * h[:, ::2] @ np.tile(h[:, ::2], (1, 4))[:, ::2], atol=1e-13)


SWEEPS = [
    (0, 3, 2),
    (2, 0, 3),
    (1, 1, 1),
    (300, 3, 1),
    (5, 30, 1),
    (2, 1900, 1),
    (1, 15_000, 1),
    (2, 700, 33),
    (3, 9, 3),
]


@cache
def sweeps(dtype):
    x, factors = (st.tensor(name, shape=(None,) * 3, dtype=dtype) for name in ("x", "factors"))
    outputs = [CumSum(1)(x), CumSum(1, reverse=True)(x), st.cumprod(factors, 1, dtype)]
    outputs += [Recurrence(1, reverse)(factors[:, 1:], x) for reverse in (False, True)]
    return on_device([x, factors], outputs), so.function([x, factors], outputs, target="numpy")


@dtypes("float64", "int8 uint16 int32 int64")
@pytest.mark.parametrize("shape", SWEEPS)
def test_running_sums_products_and_recurrences(order, dtype, shape):
    x, factors = draw(shape, dtype), draw(shape, dtype, 1)
    if dtype == "float64":
        x, factors = np.exp(x), np.exp(factors / 50)
    for found, expected in zip(
        *(f(x, factors | 1 if dtype != "float64" else factors) for f in sweeps(dtype)), strict=True
    ):
        if dtype == "float64":
            assert_allclose(found, expected, rtol=1e-12)
        else:
            assert_array_equal(found, expected)


def test_a_piece_of_a_line_does_not_overflow_by_itself():
    ones = np.ones((3, 40, 1))
    factors = ones.copy()
    factors[:, [1, 20, 21], 0] = [[0, 1e300, 1e300], [1e-300, 1e300, 1e300], [1e300, 1e-300, 1e-300]]
    assert_allclose(sweeps("float64")[0](ones, factors)[2], np.cumprod(factors, 1), rtol=1e-14)
    factors = ones.copy()
    factors[:, [1, 7, 30], 0] = np.where(np.eye(3), np.inf, 1)
    for found, expected in zip(*(f(ones, factors) for f in sweeps("float64")), strict=True):
        assert_array_equal(found, expected)


@cache
def masks():
    x = st.vector("x", dtype="float32")
    return on_device([x], [st.flatnonzero(x), st.cumsum(x)])


@pytest.mark.parametrize(("count", "share"), [(0, 1), (1, 1), (300, 0), (1793, 1), (20_000, 0.3)])
def test_nonzero_and_the_accuracy_of_float32_sums(order, count, share):
    x = np.float32(0.1) * (np.random.default_rng(0).random(count) < share)
    positions, sums = masks()(x)
    assert_array_equal(positions, np.flatnonzero(x))
    assert_allclose(sums, np.cumsum(x, dtype="float64"), rtol=2**-24)


@cache
def sorts(dtype):
    x = st.matrix("x", dtype=dtype)
    table = st.vector("table", dtype=dtype)
    return on_device(
        [x, table], [st.argsort(x), *(st.searchsorted(table, x, side) for side in ("left", "right"))]
    )


@dtypes("float32 int64", "float64 int8 uint8 int16 uint16 int32 uint32 uint64")
@pytest.mark.parametrize(
    "shape", [(0, 3), (3, 0), (2, 1), (200, 7), (3, 300), (1, 2048), (2, 2049), (1, 9000)]
)
def test_sorting_and_searching(order, dtype, shape):
    values = draw(60, dtype)
    if dtype[0] == "f":
        values[:7] = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, np.finfo(dtype).smallest_subnormal]
    else:
        values[:3] = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0]
    rng = np.random.default_rng(0)
    x = np.where(rng.random(shape) < 0.5, rng.choice(values, shape), draw(shape, dtype, 1))
    table = np.sort(np.tile(values, 2)[: shape[1] - 1])
    positions, left, right = sorts(dtype)(x, table)
    assert_array_equal(positions, np.argsort(x, kind="stable"))
    assert_array_equal(left, np.searchsorted(table, x, "left"))
    assert_array_equal(right, np.searchsorted(table, x, "right"))

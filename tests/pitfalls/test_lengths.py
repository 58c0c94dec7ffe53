"""An unknown length behaves as the Python int that a static one is, and an empty axis as any other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st

LARGEST = 2**63 - 1


def of_length(n):
    """An array with that length on axis 1, which takes no memory."""
    return np.empty((0, n))


def test_a_length_limits_a_narrow_integer_only_where_it_can(function):
    i, t = st.vector("i", dtype="int16"), st.matrix("t")
    n = t.shape[1]
    f = function(
        [i, t], [st.clip(i, 0, n - 1), st.clip(i, -n, None), i < n, st.take(st.arange(n), i, mode="clip")]
    )
    for size in (50, 50_000):
        index = np.array([10, 100, 30000], "int16")
        expected = [np.clip(index, 0, size - 1), index, index < size, np.clip(index, 0, size - 1).astype(int)]
        for found, wanted in zip(f(index, of_length(size)), expected, strict=True):
            assert_array_equal(found, wanted, strict=True)


MEETINGS = {
    "+": lambda i, n: i + n,
    "%": lambda i, n: i % n,
    "negative": lambda i, n: i.astype("uint32") + (120 - n),
    "minimum": lambda i, n: st.minimum(i, n),
    "where": lambda i, n: st.where(i > 0, n, i),
    "set": lambda i, n: i.at[0].set(n),
    "full_like": lambda i, n: st.full_like(i, n),
    "as_tensor": lambda i, n: st.as_tensor(n, "int8"),
    "lower limit": lambda i, n: st.clip(i, n, None),
    "no formula": lambda i, n: i + abs(n),
    "carry": lambda i, n: so.scan(lambda c, e: (c + e, None), n, i)[0],
    "in a loop": lambda i, n: so.scan(lambda c, e: (c, e + n), 0, i)[1],
    "counter": lambda i, n: so.scan(lambda c, _: (c + 1, i + c), 0, length=n)[1],
    "under vmap": lambda i, n: so.vmap(lambda e: e + n)(i),
    "branch": lambda i, n: so.cond(i[0] > 0, lambda: n, lambda: i[0]),
}


@pytest.mark.parametrize("name", MEETINGS)
def test_a_length_has_to_fit_the_dtype_that_it_meets(name):
    i, t = st.vector("i", dtype="int8"), st.matrix("t")
    f = so.function([i, t], MEETINGS[name](i, t.shape[1]), target="numpy")
    assert_array_equal(f([1, 2], of_length(100)), MEETINGS[name](i, 100).eval({i: [1, 2]}), strict=True)
    with pytest.raises(so.SymopError, match="does not fit u?int"):
        f([1, 2], of_length(200))


def test_lengths_that_do_not_fit_are_refused_natively(function):
    i, x, t = st.vector("i", dtype="int8"), st.vector("x"), st.matrix("t")
    n, kept = t.shape[1], x[x > 0].shape[0]
    f = function([i, x, t], [i + kept, 6 * x.sum() / (n**3 - n)])
    assert_allclose(np.hstack(f([1], np.ones(127), of_length(10**6))), [-128, 762 / (10**18 - 10**6)])
    with pytest.raises(OverflowError, match="does not fit int8"):
        f([1], np.ones(128), of_length(2))
    with pytest.raises(OverflowError, match="too large for int64"):
        f([1], np.ones(1), of_length(3 * 10**6))


FORMULAS = [
    lambda n: n * n * n * n // 7,
    lambda n: -(n**3),
    lambda n: n**9,
    lambda n: 2**n,
    lambda n: n**n,
    lambda n: 1 << n,
    lambda n: 8 >> (n - 1),
    lambda n: abs(n) * 2**40 * 2**10,
    lambda n: n * 2**62 + n * 2**62,
    lambda n: n + LARGEST,
    lambda n: (n & 0xFFFFFF) ** 3,
    lambda n: n // n,
    lambda n: 5 % n,
    lambda n: divmod(7, abs(n))[0],
    lambda n: (n * 1.0) ** 3,
    lambda n: st.zeros((n, n, n)).size,
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_arithmetic_on_a_length_is_exact_or_an_error(formula):
    t = st.matrix("t")
    f = so.function([t], formula(t.shape[1]), target="numpy")
    for n in (0, 3, 70, 3 * 10**6):
        try:
            expected = formula(n if n < 100 or formula not in FORMULAS[3:6] else 100)
        except (ZeroDivisionError, ValueError):
            expected = None
        if expected is not None and (isinstance(expected, float) or abs(expected) <= 2**62):
            assert f(of_length(n)) == expected
        elif expected is not None and abs(expected) <= LARGEST:
            continue
        else:
            with pytest.raises(so.SymopError, match=r"too large|by zero|negative count"):
                f(of_length(n))


def test_integers_that_are_not_lengths_still_wrap(function):
    t = st.matrix("t")
    n = t.shape[1].astype("int64")
    state = so.scan(lambda c, _: (c * 6364136223846793005 + 1, None), 1, length=3)[0]
    expected = [np.int64(3 * 10**6), np.int64(1)]
    with np.errstate(over="ignore"):
        expected[0] = expected[0] * expected[0] * expected[0]
        for _ in range(3):
            expected[1] = expected[1] * 6364136223846793005 + 1
    assert_array_equal(function([t], [n * n * n, state])(of_length(3 * 10**6)), expected)


def test_the_checks_on_lengths_are_saved(tmp_path):
    i, t = st.vector("i", dtype="int8"), st.matrix("t")
    so.function([i, t], i + t.shape[1] ** 2, target="numpy").save(tmp_path / "f")
    f = so.load(tmp_path / "f", target="numpy")
    assert f([1], of_length(11)) == 122
    with pytest.raises(so.SymopError, match="does not fit int8"):
        f([1], of_length(12))


def test_a_range_that_spans_more_than_int64(function):
    a, b, step = (st.scalar(name, dtype="int64") for name in "abs")
    f = function([a, b, step], [st.arange(a, b, step), st.arange(a, b, 2**62), st.arange(b, a, -(2**62))])
    for start, stop, by in [
        (-LARGEST, LARGEST, 2**62),
        (LARGEST, -LARGEST - 1, -LARGEST - 1),
        (LARGEST, -LARGEST, 1),
        (0, LARGEST, LARGEST),
        (LARGEST - 3, LARGEST, 2),
        (7, -3, -4),
        (5, 5, 3),
    ]:
        expected = [range(start, stop, by), range(start, stop, 2**62), range(stop, start, -(2**62))]
        assert [y.tolist() for y in f(start, stop, by)] == list(map(list, expected))
    with pytest.raises(so.SymopError, match="too many elements"):
        f(-LARGEST, LARGEST, 1)


def test_other_ranges_that_span_more_than_int64():
    a, t = st.scalar("a", dtype="int64"), st.matrix("t")
    ranges = [st.arange(-a, a, 2.0**62), st.arange(t.shape[1], LARGEST, 2**62), st.arange(0, a, 2**62)]
    ranges += [st.arange(-LARGEST, LARGEST, 2**62), st.arange(0, -a - 1, -(2**62))]
    found = so.function([a, t], ranges, target="numpy")(LARGEST, of_length(0))
    assert list(map(len, found)) == [4, 2, 2, 4, 2]


def test_a_huge_length_from_data_is_right_or_an_error(function):
    k = st.scalar("k", dtype="int64")
    f = function([k], [st.arange(k).shape[0], st.zeros(k).size, st.ones(k)[1:].size + 1])
    assert_array_equal(f(2**50), [2**50] * 3)
    try:
        found = f(2**58)
    except MemoryError:
        found = [2**58] * 3
    assert_array_equal(found, [2**58] * 3)


ON_BOOLS = [
    lambda n: (n > 0) + (n > 1) + (n > 2),
    lambda n: (n > 0) - (n > 5) - True - True,
    lambda n: -(n > 0) + abs(n > 0) * +(n > 1),
    lambda n: ((n > 0) & (n > 1)) + ((n > 0) | False) + ((n > 0) ^ (n > 5)),
    lambda n: ((n > 0) << (n > 1)) // (n > 2) + 2 ** (n > 0) + ((n > 0) & 3),
    lambda n: (n > 0) * 0.5 * st.ones(2, "float32"),
    lambda n: (n > 0) / (n > 1) * st.ones(2, "float32"),
    lambda n: (n > 0) + 1 + st.ones(2, "int8"),
    lambda n: (n > 0) + st.ones(2, "bool"),
    lambda n: (n > 0) * st.ones(2, "uint8"),
    lambda n: (n / 2 > 1) + (n == 3),
    lambda n: st.where(n > 0, n > 1, False),
    lambda n: st.add(n > 0, n > 1),
    lambda n: 2**-n,
    lambda n: n ** (-n - 1) * st.ones(2, "float32"),
]


def test_comparisons_of_a_length_count_as_python_s_bools(function):
    x = st.vector("x")
    found = function([x], [st.as_tensor(formula(x.shape[0])) for formula in ON_BOOLS])(np.ones(3))
    for formula, result in zip(ON_BOOLS, found, strict=True):
        np.testing.assert_array_equal(result, st.as_tensor(formula(3)).eval(), strict=True)
    assert (~(x.shape[0] > 5)).eval({x: [1]}).item() is True

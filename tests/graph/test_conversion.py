"""Arguments are converted when nothing is lost, and refused by name otherwise."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.graph.conversion import convert_argument


@pytest.mark.parametrize(
    "dtype, value, expected",
    [
        ("float32", [0.1, 2], [np.float32(0.1), 2]),
        ("float32", [np.nan, -np.inf], [np.nan, -np.inf]),
        ("float32", np.array([3], "int64"), [3]),
        ("float64", np.array([0.5], "float16"), [0.5]),
        ("float64", np.array([1.5], ">f8"), [1.5]),
        ("float64", np.arange(6.0)[::-2], [5, 3, 1]),
        ("float64", np.frombuffer(bytes(17), "float64", offset=1), [0, 0]),
        ("float64", [2**70, 0.5], [2.0**70, 0.5]),
        ("float64", range(2), [0, 1]),
        ("int8", [-128, 127.0], [-128, 127]),
        ("int64", [], []),
        ("int64", [2**53 + 1, 1.0], [2**53 + 1, 1]),
        ("uint64", [2**64 - 1], [2**64 - 1]),
        ("uint64", [2**64 - 1, 1], [2**64 - 1, 1]),
        ("bool", [0, 1], [False, True]),
    ],
)
def test_what_is_converted(dtype, value, expected):
    array = convert_argument(value, st.vector("x", dtype=dtype))
    np.testing.assert_array_equal(array, np.array(expected, dtype), strict=True)
    assert array.flags.c_contiguous and array.flags.aligned


@pytest.mark.parametrize(
    "dtype, value",
    [
        ("float32", np.zeros(2)),
        ("float32", [1e300]),
        ("float32", [2**24 + 1]),
        ("float64", np.array([2**53 + 1])),
        ("float64", np.array([2**63 - 1])),
        ("float64", [2**53 + 1, 0.5]),
        ("float64", [2**70 + 1]),
        ("float64", [10**400]),
        ("float64", [1j]),
        ("float64", ["1"]),
        ("float64", [None]),
        ("float64", np.ma.masked_array([1.0], [True])),
        ("int8", [128]),
        ("int64", [0.5]),
        ("int64", [np.nan]),
        ("int64", [2**63]),
        ("int64", np.zeros(2)),
        ("uint64", [-1]),
        ("bool", [2]),
    ],
)
def test_what_would_lose_something(dtype, value):
    with pytest.raises(TypeError, match="weights") as caught:
        convert_argument(value, st.vector("weights", dtype=dtype))
    assert isinstance(caught.value, so.SymopError)


@pytest.mark.parametrize("value", [1.0, [[1.0]], [[1], [1, 2]]])
def test_a_wrong_rank(value):
    with pytest.raises(so.ShapeError, match="weights"):
        convert_argument(value, st.vector("weights"))


def test_a_fitting_array_is_not_copied():
    array = np.zeros(3)
    assert convert_argument(array, st.vector()) is array

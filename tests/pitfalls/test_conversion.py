"""What a user passes is converted without loss or refused, wherever it enters."""

import array
import sys
from collections import deque
from dataclasses import dataclass

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.helpers import Double

pd = pytest.importorskip("pandas")

ROW = np.ma.array([1, 0], mask=[False, True])


class ArrayLike:
    """Stands in for another library's tensor."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values if dtype is None else self.values.astype(dtype)


class BFloat16Tensor:
    dtype = "torch.bfloat16"

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Got unsupported ScalarType BFloat16")


@dataclass(frozen=True)
class MaskedLog(Double):
    def perform(self, node, inputs):
        return [np.ma.log(inputs[0])]


def passed(value, dtype, ndim=1):
    x = st.tensor("x", shape=[None] * ndim, dtype=dtype)
    return so.function([x], x, target="numpy")(value)


MASKED = {
    "array": np.ma.stack([ROW, ROW]),
    "rows": [ROW, ROW],
    "one row": ([1, 1], ROW),
    "scalar": [[1, 1], [1, np.ma.array(0, mask=True)]],
    "constant": [[1, 1], (1, np.ma.masked)],
    "deque": deque([np.ones(2, int), ROW]),
    "behind __array__": [ArrayLike(ROW)] * 2,
}


@pytest.mark.parametrize("value", MASKED.values(), ids=MASKED)
def test_a_mask_is_never_dropped(value):
    x, w = st.matrix("x"), so.shared(np.zeros((2, 2)))
    uses = [st.constant, st.as_tensor, so.shared, w.set_value, st.exp, x.__add__, x.__rmatmul__, so.to_device]
    uses += [lambda v: st.constant(v, dtype="float32"), lambda v: x.eval({x: v}), x.at[:2].set]
    uses += [lambda v: st.as_tensor([x, v]), lambda v: st.take(x, v), lambda v: passed(v, "int8", 2)]
    for use in uses:
        with pytest.raises(so.ArgumentError, match="mask would be lost"):
            use(value)
    with pytest.raises(so.IndexingError):
        x[value, 0]


def test_masks_in_calls_slices_and_the_results_of_ops(target):
    x = st.matrix("x")
    f = so.function([x], MaskedLog()(x), target=target)
    assert f([np.ma.array([1.0, 1.0], mask=False)]).tolist() == [[0, 0]]
    with pytest.raises(so.ArgumentError, match="mask would be lost"):
        f([ROW, ROW])
    with pytest.raises(so.OpError, match="masked"):
        f([[1, -1]])
    with pytest.raises(so.ArgumentError, match="mask would be lost"):
        x[: np.ma.array(1, mask=True)]


FLOATS = np.array([0.1, 2.0])


@pytest.mark.parametrize(
    "value, ndim",
    [
        (pd.DataFrame({"a": FLOATS}), 2),
        (pd.DataFrame({"a": FLOATS, "b": [True, False]}), 2),
        (pd.Series(FLOATS), 1),
        (pd.Series([0.1, None], dtype="Float64"), 1),
        (ArrayLike(FLOATS), 1),
        (array.array("d", FLOATS), 1),
        (memoryview(FLOATS), 1),
        ([FLOATS, FLOATS], 2),
        ([pd.Series(FLOATS), [2**24, 1]], 2),
    ],
)
def test_float64_is_not_narrowed_whatever_holds_it(value, ndim):
    assert passed(value, "float64", ndim).flat[0] == 0.1
    for dtype in ("float32", "int64"):
        with pytest.raises(so.DTypeError, match=f"must be {dtype}"):
            passed(value, dtype, ndim)


def test_missing_values():
    column = pd.Series([2**53 + 2, None], dtype="Int64")
    for value, ndim in [
        (column, 1),
        (column.array, 1),
        (column.to_frame(), 2),
        (column.astype("category"), 1),
    ]:
        with pytest.raises(so.DTypeError, match="missing value: use fillna"):
            passed(value, "int64", ndim)
        np.testing.assert_array_equal(passed(value, "float64", ndim).ravel(), [2**53 + 2, np.nan])
        with pytest.raises(so.DTypeError, match="missing value"):
            st.constant(value, dtype="int64")
    assert passed((column + 1).fillna(0), "int64").tolist() == [2**53 + 3, 0]
    with pytest.raises(so.DTypeError, match="cannot hold the value"):
        passed(column + 1, "float64")
    with pytest.raises(so.DTypeError, match="missing value"):
        passed(pd.Series([True, None], dtype="boolean"), "bool")
    with pytest.raises(so.DTypeError, match="no int64 can hold its nan"):
        passed(pd.Series([1, None]), "int64")


def test_unlike_columns_keep_their_values():
    frame = pd.DataFrame({"a": np.float32([0.5, np.inf]), "b": [True, False], "c": [3, 2**24]})
    assert passed(frame, "float32", 2).tolist() == [[0.5, 1, 3], [np.inf, 0, 2**24]]
    with pytest.raises(so.DTypeError, match="column 'c' of x"):
        passed(frame.assign(c=2**53 + 1), "float64", 2)
    signs = pd.DataFrame({"a": np.uint64([2**62 + 1]), "b": [-1]})
    assert passed(signs, "int64", 2).tolist() == [[2**62 + 1, -1]]


@pytest.mark.parametrize(
    "value, dtype, fits",
    [
        ([2**53 + 1, 1.0], "int64", True),
        ([np.int64(2**53 + 1), 1.0], "int64", True),
        ([2**63 + 1, True], "uint64", True),
        ([2**70, 0.5, np.inf], "float32", True),
        ([2**53 + 1, 0.5], "float64", False),
        ([2**24 + 1, 0.5], "float32", False),
        ([2**63, -1], "int64", False),
        ([2**63, -1], "uint64", False),
        ([10**400, 0.5], "float64", False),
        ([1e300, 1], "float32", False),
        ([2**70, 1], "bool", False),
        ([2**60, np.nan], "int64", False),
        ([1, None], "float64", False),
    ],
)
def test_python_numbers_must_fit(value, dtype, fits):
    if fits:
        assert passed(value, dtype).tolist() == value
    else:
        with pytest.raises(so.DTypeError, match=f"x must be {dtype}"):
            passed(value, dtype)


def test_a_tensor_that_numpy_cannot_read_says_why():
    for use in (lambda v: passed(v, "float32"), lambda v: passed([v], "float32", 2), st.constant, so.shared):
        with pytest.raises(so.DTypeError, match="torch.bfloat16.*unsupported ScalarType"):
            use(BFloat16Tensor())


@pytest.mark.parametrize(
    "make",
    [
        lambda n: pd.DataFrame({"a": np.full(n, np.inf), "b": np.ones(n, bool)}),
        lambda n: pd.DataFrame({"a": pd.array([None] + [1] * n, "Int64")}),
        lambda n: [[np.inf, 1]] * n,
        lambda n: [[2**70, 0.5]] * n,
        lambda n: [np.ones(2)] * n,
    ],
)
def test_python_does_no_work_for_each_element(make):
    x = st.matrix("x")
    f = so.function([x], x, target="numpy")

    def events(value):
        seen, before = [], sys.getprofile()
        sys.setprofile(lambda *event: seen.append(None))
        try:
            f(value), isinstance(value, list) and st.as_tensor(value, "float64")
        finally:
            sys.setprofile(before)
        return len(seen)

    assert events(make(10)) + 1000 > events(make(5000))

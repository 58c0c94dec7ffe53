"""The `dtype` argument of elementwise functions."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st


def test_operands_are_converted_first():
    x, v = st.vector("x", dtype="int8"), np.array([100, -7], "int8")
    calls = [lambda m, a: m.add(a, a, dtype="int32"), lambda m, a: m.multiply(a, 0.5, dtype=np.float32)]
    calls.append(lambda m, a: m.exp(a, dtype="float64"))
    results = so.function([x], [call(st, x) for call in calls], target="numpy")(v)
    for found, call in zip(results, calls, strict=True):
        np.testing.assert_array_equal(found, call(np, v), strict=True)


@pytest.mark.parametrize(
    "call", [lambda m, a: m.add(a, 0.5, dtype="int64"), lambda m, a: m.sqrt(a, dtype="int64")]
)
def test_what_numpy_refuses_is_refused(call):
    with pytest.raises(TypeError):
        call(np, np.arange(3))
    with pytest.raises(so.DTypeError, match="int64"):
        call(st, st.vector("x", dtype="int64"))

"""Makes an unknown length behave as the Python int that a static one is: it is exact, or it is an error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import symop.tensor as st
from symop.graph.dtypes import is_integer
from symop.graph.errors import IntegerOverflowError, InvalidValueError
from symop.graph.lengths import at_most, may_overflow
from symop.graph.nodes import Variable
from symop.graph.requirements import describe
from symop.tensor.checks import check, require
from symop.tensor.variable import is_weak

# Half the range of int64, so that a test in floating point cannot round its way past the whole.
_LARGEST = 2**62
_ADVICE = "multiply a length by 1.0 first, to calculate in floats"


def _within(x: Any, low: int, high: int, message: str) -> Any:
    """`x`, provided that it lies in an interval. That of a length is checked before a call starts."""
    if x.type.value is None:
        return check(x, (x >= low) & (x <= high), message)
    checked = require(x, "at_most", low, x, message, IntegerOverflowError)
    return require(checked, "at_most", x, high, message, IntegerOverflowError)


def narrowed(x: Any, dtype: str) -> Any:
    """`x`, which is about to be converted. If it stands for a Python int, it has to fit `dtype`."""
    if not (is_weak(x) and is_integer(x.dtype) and is_integer(dtype)) or np.can_cast(x.dtype, dtype):
        return x
    limits, own = np.iinfo(dtype), np.iinfo(x.dtype)
    message = (
        f"{describe(x)} does not fit {dtype}, the dtype that it meets: give the other operand a wider one"
    )
    return _within(x, max(limits.min, own.min), min(limits.max, own.max), message)


def fitting(length: Any) -> Any:
    """A variable that holds a length, provided that its formula can be worked out in int64."""
    if not may_overflow(length.type.value):
        return length
    checked = _within(length, -_LARGEST, _LARGEST, _too_large(length))
    checked.weak = length.weak
    return checked


def _too_large(x: Any) -> str:
    return f"{x.type.value or describe(x)} is too large for int64: {_ADVICE}"


def _is_exact(x: Any) -> bool:
    return isinstance(x, int) or (not isinstance(x, float) and (x.type.value is not None or x.exact))


def _as_number(x: Any) -> Any:
    """A weak operand, with an int in place of a bool."""
    if getattr(x, "dtype", None) != "bool":
        return int(x) if isinstance(x, bool) else x
    number = st.cast(x, "int64")
    number.weak = number.exact = True
    return number


def as_in_python(name: str, operands: Sequence[Any]) -> Any:
    """An operator, `st.<name>`, on what stands for Python numbers."""
    are_bools = all(isinstance(x, bool) or getattr(x, "dtype", None) == "bool" for x in operands)
    *first, last = operands if are_bools and name.startswith(("bit", "invert")) else map(_as_number, operands)
    length = isinstance(last, Variable) and last.type.value
    if name == "python_power" and length and at_most(length, 0):
        last = last * 1.0
    result = _exact(name, [*first, last], getattr(st, name)(*first, last))
    setattr(result, "exact" if result.dtype == "bool" else "weak", True)
    return result


def _exact(name: str, operands: Sequence[Any], result: Any) -> Any:
    """What an operator gave for weak operands, with a check wherever Python would differ."""
    if not is_integer(result.dtype) or not all(map(_is_exact, operands)):
        return result
    last = operands[-1]
    if name in ("floor_divide", "remainder"):
        result = _provided(result, st.maximum(last, -last) - 1, f"{describe(result)} divides by zero")
    elif name in ("left_shift", "right_shift"):
        result = _provided(result, st.as_tensor(last), f"{describe(result)} shifts by a negative count")
    if result.type.value is not None:
        return fitting(result)
    if name in ("add", "subtract", "multiply", "python_power", "left_shift"):
        a, b = (st.cast(x, "float64") for x in operands)
        rough = a * st.exp2(st.minimum(b, 64)) if name == "left_shift" else getattr(st, name)(a, b)
        result = check(result, abs(rough) <= _LARGEST, _too_large(result))
    result.exact = True
    return result


def _provided(result: Any, not_negative: Any, message: str) -> Any:
    if not_negative.type.value is None:
        return check(result, not_negative >= 0, message)
    return require(result, "at_most", 0, not_negative, message, InvalidValueError)

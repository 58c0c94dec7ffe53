"""Works out which elements a Python slice takes from an axis whose length may be unknown."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from symop.graph.conversion import as_array
from symop.graph.dtypes import is_integer
from symop.graph.errors import DTypeError, InvalidValueError
from symop.graph.lengths import DEEPEST, Symbolic, at_most, depth_of, spelled_size
from symop.graph.nodes import Variable
from symop.graph.origin import located
from symop.graph.reliance import is_literal, rely_on
from symop.graph.requirements import describe
from symop.tensor.checks import check
from symop.tensor.elemwise import cast, where
from symop.tensor.scalars import maximum, minimum, sign
from symop.tensor.shapes import as_length, greater_length, lesser_length
from symop.tensor.windows import Window, distance

# No axis is this long, and a few such numbers add up without overflow.
_BEYOND_ANY_AXIS = 2**60
# A constant start or step is multiplied by strides, so a larger one must stay out of the offsets.
_LARGEST_IN_OFFSET = 2**31
_MOST_ATOMS = 256
_WIDEST_WINDOW = 2**48


class Run(NamedTuple):
    """`count` positions, `step` apart from `start` on. Each is an int or an integer scalar variable."""

    start: Any
    step: Any
    count: Any


def resolve(part: slice, length: Any) -> Run:
    """The positions that `part` takes along an axis. The start is arbitrary if there are none."""
    start, stop, step = map(_bound, (part.start, part.stop, part.step))
    step = 1 if step is None else step
    if isinstance(step, Variable) and isinstance(step.type.value, int):
        rely_on(step)
        step = step.type.value
    if isinstance(step, int) and step == 0:
        raise InvalidValueError(located("a slice's step cannot be zero"))
    if not any(isinstance(n, Variable) for n in (start, stop, step, length)):
        taken = range(length)[start:stop:step]
        return Run(taken.start if taken else 0, step if len(taken) > 1 else 1, len(taken))
    if isinstance(step, Variable) or abs(step) > _LARGEST_IN_OFFSET:
        return _with_any_step(start, stop, cast(step, "int64"), length)
    moves = all(isinstance(bound, Variable) and bound.type.value is None for bound in (start, stop))
    width = distance(*(part.start, part.stop)[:: 1 if step > 0 else -1]) if moves else None
    if step < 0:
        # x[a:b:-s] is x[::-1][-1-a:-1-b:s].
        start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
    if width is None:
        first, span = map(_manageable, _span(start, stop, length))
        count = _steps_in(span, step)
    else:
        first, count = _window(start, stop, step, length, width)
    return Run(first if step > 0 else length - 1 - first, step, count)


def _steps_in(span: Any, step: int) -> Any:
    return span if abs(step) == 1 else (span + (abs(step) - 1)) // abs(step)


def _window(start: Any, stop: Any, step: int, length: Any, width: Any) -> tuple[Any, Any]:
    """The first position and the count of a slice whose bounds are data, but `width` apart."""
    first, end = (_clamped(bound, length, 0, length) for bound in (start, stop))
    count = as_length(maximum(_steps_in(end - first, step), 0), signed=False)
    if isinstance(width, Variable) and width.type.value is None:
        width = minimum(width, _WIDEST_WINDOW)
    whole = as_length(greater_length(_steps_in(width, step), 0), signed=False)
    # This waits for the count, so that nothing is read before that has been checked.
    return as_length(where(count > 0, first, 0), signed=False), Window()(count, whole)


def _manageable(length: Any) -> Any:
    """`length`, or if its formula is very long, a symbol for it that gets its value during the call.

    A slice's formulas can repeat the length of the axis, so those of nested slices would grow exponentially.
    """
    value = length if isinstance(length, int) else length.type.value
    if value is None or (depth_of(value) < DEEPEST - 2 and spelled_size(value) <= _MOST_ATOMS):
        return length
    return as_length(where(length < 0, 0, length), signed=False)


def _bound(value: Any) -> Any:
    """A field of a slice as None, an int or an int64 scalar, of a size that is safe to calculate with."""
    if isinstance(value, Variable):
        if value.ndim or not is_integer(value.dtype):
            raise DTypeError(located(f"a slice takes integers, but {describe(value)} is {value.type}"))
        if not is_literal(value):
            return value if isinstance(value.type.value, Symbolic) else _limited(value)
        value = value.data
    elif isinstance(value, np.ndarray):
        value = as_array(value, "a slice")
    try:
        return None if value is None else max(-_BEYOND_ANY_AXIS, min(operator.index(value), _BEYOND_ANY_AXIS))
    except TypeError:
        raise DTypeError(located(f"a slice takes integers, not {value!r}")) from None


def _limited(value: Any) -> Any:
    if value.dtype.endswith("64"):
        value = minimum(value, _BEYOND_ANY_AXIS)
    return maximum(cast(value, "int64"), -_BEYOND_ANY_AXIS)


def _span(start: Any, stop: Any, length: Any) -> tuple[Any, Any]:
    """Where [start:stop] begins, and its length. With constant bounds, equal lengths get one spelling."""
    start = 0 if start is None else start
    if isinstance(start, int) and not isinstance(stop, Variable):
        first = start if 0 <= start <= _LARGEST_IN_OFFSET else _position(start, length)
        if start >= 0 and (stop is None or stop < 0):
            return first, greater_length(length - (start - (stop or 0)), 0)
        if stop is None:
            return first, lesser_length(length, -start)
        if (start < 0) == (stop < 0):
            near, far = (start, stop) if start >= 0 else (-stop, -start)
            return first, lesser_length(length, far) - lesser_length(length, near) if near < far else 0
    first = _position(start, length)
    return first, greater_length((length if stop is None else _position(stop, length)) - first, 0)


def _position(bound: Any, length: Any) -> Any:
    """The place, from 0 to `length`, that a bound stands for."""
    value = bound if isinstance(bound, int) else bound.type.value
    if value is None:
        return as_length(_clamped(bound, length, 0, length), signed=False)
    # A variable whose value is static comes from a constant, and what replaces that may have another sign.
    keeps_sign = isinstance(bound, int) or not isinstance(value, int)
    if keeps_sign and at_most(0, value):
        return lesser_length(length, bound)
    if keeps_sign and at_most(value, -1):
        return greater_length(length + bound, 0)
    is_negative = lesser_length(greater_length(-bound, 0), 1)
    return greater_length(lesser_length(length, bound) + is_negative * length, 0)


def _clamped(bound: Any, length: Any, lowest: Any, highest: Any) -> Any:
    return minimum(maximum(where(bound < 0, bound + length, bound), lowest), highest)


def _with_any_step(start: Any, stop: Any, step: Any, length: Any) -> Run:
    step = check(step, step != 0, "a slice's step cannot be zero")
    forward = step > 0
    lowest = where(forward, 0, -1)
    highest = lowest + length
    first = where(forward, lowest, highest) if start is None else _clamped(start, length, lowest, highest)
    end = where(forward, highest, lowest) if stop is None else _clamped(stop, length, lowest, highest)
    count = maximum((end - first + step - sign(step)) // step, 0)
    return Run(first, step, as_length(count, signed=False))

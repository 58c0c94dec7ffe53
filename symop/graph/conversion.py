"""Turns what a user passes for a variable into an array of its dtype and rank, losing nothing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symop.graph.errors import ArgumentError, DTypeError, RankError, ShapeError
from symop.graph.nodes import Array, Constant, Variable
from symop.graph.origin import located
from symop.graph.requirements import describe

# Every integer below this is a float64.
_EXACT = np.float64(2**53)


def convert_argument(value: Any, variable: Variable, label: str | None = None) -> Array:
    """`value` as an aligned, C-contiguous, native array for `variable`: itself, if it is one already."""
    label = label or describe(variable)
    if isinstance(value, Constant):
        value = value.data
    if isinstance(value, Variable):
        raise ArgumentError(located(f"{label} needs a value, but got the symbolic {describe(value)}"))
    if type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise ArgumentError(located(f"{label} got a masked array, whose mask would be lost"))
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise ShapeError(located(f"the value for {label} is not a rectangular array")) from error
    typed = hasattr(value, "dtype")
    # NumPy's guess at a dtype for Python numbers may already have rounded large integers.
    if array.dtype.kind == "O" or (not typed and array.dtype.kind == "f" and (abs(array) >= _EXACT).any()):
        array = _from_python_numbers(np.asarray(value, object), variable.dtype, label)
    if array.dtype != variable.dtype:
        array = _converted(array, variable.dtype, label, typed)
    if array.ndim != variable.ndim:
        message = f"{label} must have rank {variable.ndim}, but got an array of shape {array.shape}"
        raise RankError(located(message))
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def _converted(array: Array, dtype: str, label: str, typed: bool) -> Array:
    """`typed` says that the dtype was the user's choice, and not NumPy's guess for Python numbers."""
    source, target = array.dtype, np.dtype(dtype)
    narrows_float = source.kind == "f" and (target.kind != "f" or source.itemsize > target.itemsize)
    if source.kind not in "biuf" or (typed and narrows_float):
        hint = f"; convert it with .astype('{dtype}')" if source.kind == "f" else ""
        raise DTypeError(located(f"{label} must be {dtype}, but got {source}{hint}"))
    with np.errstate(all="ignore"):
        result = array.astype(target, order="C")
        if source.kind == target.kind == "f":
            lost = np.isinf(result) != np.isinf(array)
        else:
            lost = (result.astype(source) != array) | (result != array)
    if lost.any():
        message = f"{label} must be {dtype}, which cannot hold the value {array[lost].flat[0]}"
        raise DTypeError(located(message))
    return result


def _from_python_numbers(items: Array, dtype: str, label: str) -> Array:
    """An array of objects as `dtype`. Only a float may be rounded, and only to another float."""
    result = np.empty(items.shape, dtype)
    for position, item in enumerate(items.flat):
        item = item.item() if isinstance(item, np.generic) else item
        if not isinstance(item, int | float):
            raise DTypeError(located(f"{label} must be {dtype}, but got {item!r:.60}"))
        try:
            with np.errstate(all="ignore"):
                result.flat[position] = np.array(item, dtype)
            kept = result.flat[position].item()
            rounds = isinstance(item, float) and isinstance(kept, float) and not math.isinf(kept)
            if kept == item or rounds:
                continue
        except (OverflowError, ValueError):
            pass
        huge = isinstance(item, int) and item.bit_length() > 128
        shown = "so large an integer" if huge else f"the value {item}"
        raise DTypeError(located(f"{label} must be {dtype}, which cannot hold {shown}"))
    return result

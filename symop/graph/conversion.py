"""Turns what a user passes for a variable into an array of its dtype and rank, losing nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from symop.graph.errors import ArgumentError, DTypeError, RankError, ShapeError
from symop.graph.nodes import Array, Variable
from symop.graph.origin import located
from symop.graph.requirements import describe


def convert_argument(value: Any, variable: Variable, label: str | None = None) -> Array:
    """`value` as an aligned, C-contiguous, native array for `variable`: itself, if it is one already."""
    label = label or describe(variable)
    if isinstance(value, Variable):
        raise ArgumentError(located(f"{label} needs a value, but got the symbolic {describe(value)}"))
    if type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise ArgumentError(located(f"{label} got a masked array, whose mask would be lost"))
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise ShapeError(located(f"the value for {label} is not a rectangular array: {error}")) from None
    if array.dtype != variable.dtype:
        array = _converted(array, variable.dtype, label, typed=hasattr(value, "dtype"))
    if array.ndim != variable.ndim:
        message = f"{label} must have rank {variable.ndim}, but got an array of shape {array.shape}"
        raise RankError(located(message))
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def _converted(array: Array, dtype: str, label: str, typed: bool) -> Array:
    """`typed` says that the dtype was the user's choice, and not NumPy's guess for Python numbers."""
    source, target = array.dtype, np.dtype(dtype)
    if source.kind == "O" and all(type(item) in (int, float) for item in array.flat):
        array = _converted_integers(array, label) if target.kind == "f" else array
        source = array.dtype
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


def _converted_integers(array: Array, label: str) -> Array:
    """Python numbers, some of them integers past 64 bits, as float64."""
    try:
        result = array.astype(np.float64)
        if all(
            type(old) is float or old == float(new) for old, new in zip(array.flat, result.flat, strict=True)
        ):
            return result
    except OverflowError:
        pass
    raise DTypeError(located(f"{label} got an integer that a float cannot hold exactly"))

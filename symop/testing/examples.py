"""Turns example arrays into variables, and runs checked functions on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symop.functions.function import Function
from symop.graph.errors import ArgumentError, CheckError
from symop.graph.nodes import Array
from symop.graph.origin import located
from symop.tensor.inputs import as_tensor, constant, tensor


def as_arrays(values: Any) -> list[Array]:
    """A writable copy of each example."""
    if not isinstance(values, list | tuple):
        raise ArgumentError(located("the examples must be a list, with one array for each input"))
    return [np.array(constant(value).data) for value in values]


def variables_for(arrays: Sequence[Array], static: bool = False) -> list[Any]:
    """An input for each array. Its lengths are unknown unless `static`."""
    return [
        tensor(f"x{i}", shape=array.shape if static else [None] * array.ndim, dtype=array.dtype.name)
        for i, array in enumerate(arrays)
    ]


def outputs_of(fn: Callable[..., Any], inputs: Sequence[Any]) -> list[Any]:
    """What `fn` returns, as a list of variables."""
    outputs = fn(*inputs)
    return [as_tensor(y) for y in (outputs if isinstance(outputs, list | tuple) else [outputs])]


def call_checked(f: Function, arrays: Sequence[Array], context: str) -> None:
    """Calls a function that has `check=True`. A NaN is no fault here, if NumPy makes it too."""
    try:
        f(*(array.copy() for array in arrays))
    except CheckError as error:
        if error.kind != "nan":
            raise CheckError(f"{context}: {error}", error.kind, error.culprit, error.origin) from None

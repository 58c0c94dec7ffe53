"""Turns example arrays into variables, and runs checked functions on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symop.functions.function import Function, function
from symop.graph.errors import ArgumentError, CheckError
from symop.graph.nodes import Apply, Array
from symop.graph.op import Op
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


@dataclass(frozen=True)
class _Spare(Op):
    """A copy that no rule sees through, and that nothing else needs."""

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [x], [x.type.variable()])

    def perform(self, node: Apply, inputs: Sequence[Array]) -> Sequence[Array]:
        return inputs


def overwriting(fn: Callable[..., Any], arrays: Sequence[Array], **options: Any) -> Iterator[Function]:
    """Checked functions in which `fn` is free to overwrite all of its inputs, and then each one alone."""
    inputs = variables_for(arrays, static=True)
    shapes = {(y.dtype, y.type.shape) for y in outputs_of(fn, inputs)}
    fitting = [i for i, x in enumerate(inputs) if (x.dtype, x.type.shape) in shapes]
    for free in [range(len(inputs)), *([i] for i in fitting if len(fitting) > 1)]:
        outputs = outputs_of(fn, [_Spare()(x) if i in free else x for i, x in enumerate(inputs)])
        yield function(inputs, outputs, check=True, **options)


def call_checked(f: Function, arrays: Sequence[Array], context: str) -> None:
    """Calls a function that has `check=True`. A NaN is no fault here, if NumPy makes it too."""
    try:
        f(*(array.copy() for array in arrays))
    except CheckError as error:
        if error.kind != "nan":
            raise CheckError(f"{context}: {error}", error.kind, error.culprit, error.origin) from None

"""The words in which built-in ops say what operands they accept, and what they take on trust."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from symop.graph.dtypes import is_float
from symop.graph.lengths import Length
from symop.graph.nodes import Variable
from symop.graph.requirements import Requirement, describe


def is_of(x: Variable, dtype: str, ndim: int) -> bool:
    """Whether it has this dtype and rank."""
    return x.dtype == dtype and x.ndim == ndim


def are_lengths(*xs: Variable) -> bool:
    """Whether each holds a length."""
    return all(x.type.value is not None for x in xs)


def are_numbers(*xs: Variable) -> bool:
    """Whether they have one dtype, with arithmetic."""
    return all(x.dtype == xs[0].dtype != "bool" for x in xs)


def are_matrices(*xs: Variable) -> bool:
    """Whether they are matrices, or batches of them, of one float dtype."""
    return are_numbers(*xs) and is_float(xs[0].dtype) and all(x.ndim >= 2 for x in xs)


def are_axes(axes: Sequence[int], x: Variable) -> bool:
    """Whether they are axes of `x`, ascending."""
    return list(axes) == sorted(set(axes)) and all(axis < x.ndim for axis in axes)


def ascending(x: Variable, *lengths: Length) -> Iterator[Requirement]:
    """That no length exceeds the next, without which an op would leave the bounds of `x`."""
    for left, right in itertools.pairwise(lengths):
        yield Requirement("at_most", left, right, lambda *_: f"an op on {describe(x)} reaches out of bounds")

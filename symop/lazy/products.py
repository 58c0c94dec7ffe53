"""The product of an operator and a tensor, checked."""

from __future__ import annotations

from typing import Any

import symop.tensor as st
from symop.graph.errors import RankError
from symop.graph.origin import located
from symop.graph.requirements import describe
from symop.lazy.nesting import once_per_part
from symop.lazy.protocol import Operator
from symop.lazy.shapes import common_batch, common_dtype, matched, name_of
from symop.tensor.checks import require


def _operand(value: Any) -> Any:
    x = st.as_tensor(value)
    if x.ndim == 0:
        raise RankError(located(f"cannot multiply matrices: {describe(x)} is a scalar; scale with *"))
    return x


def _as_column(a: Operator, x: Any, axis: int) -> Any:
    """A vector as a matrix of one column, provided that it is as long as an axis of `a`."""
    counted = "column(s)" if axis == -1 else "row(s)"
    message = (
        f"cannot multiply matrices: {name_of(a)} has {{0}} {counted}, but {describe(x)} has length {{1}}"
    )
    return require(x, "equal", a.shape[axis], x.shape[0], message)[:, None]


@once_per_part
def times(a: Operator, value: Any) -> Any:
    """`a @ x`, for a vector, a matrix or a batch of matrices."""
    x = _operand(value)
    if x.ndim == 1:
        return times(a, _as_column(a, x, -1))[..., 0]
    batch = common_batch("multiply matrices", (a, 2), (x, 2))
    x = matched(x, "multiply matrices", a, -1, x, -2)
    # Lengths that are known to be equal are given one spelling.
    x = st.specify_shape(x, (*[None] * (x.ndim - 2), a.shape[-1], None))
    return st.broadcast_to(a.matmul(x.astype(common_dtype(a, x))), (*batch, a.shape[-2], x.shape[-1]))


def times_from_left(value: Any, a: Operator) -> Any:
    """`x @ a`."""
    x = _operand(value)
    if x.ndim == 1:
        return times(a.mT, _as_column(a, x, -2))[..., 0]
    return times(a.mT, matched(x, "multiply matrices", x, -1, a, -2).mT).mT

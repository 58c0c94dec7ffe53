"""The batching of a product with a shared matrix of which each entry reads other rows, as in a Jacobian.

As written, that takes a copy of the matrix for each entry. Only a matrix that is not finite needs one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import symop.tensor as st
from symop.batching.graphs import Batch, batch_op
from symop.batching.nodes import apply_rule
from symop.control import cond, scan
from symop.graph.lengths import typical
from symop.graph.nodes import Apply
from symop.rewrite.patterns import made_by, uniform_value
from symop.tensor.elemwise import Where
from symop.tensor.products import MatMul
from symop.tensor.views import DimShuffle

# With fewer elements than this in all the copies, they cost less than a branch does to compile.
_LEAST_COPIED = 2**16


@batch_op.register
def _matmul(op: MatMul, node: Apply, inputs: Sequence[Any], mapped: Sequence[bool]) -> Batch:
    a, b = inputs
    if all(mapped) and a.ndim >= b.ndim and (found := _masked_rows(b)):
        return [_times_masked(a, *found)], [True]
    if all(mapped) and b.ndim >= a.ndim and (found := _masked_rows(a, transposed=True)):
        return [_times_masked(b.mT, *found).mT], [True]
    return apply_rule(node, inputs, mapped)


def _masked_rows(stack: Any, transposed: bool = False) -> tuple[Any, Any] | None:
    """(rows, matrix), if entry i of `stack`, or its transpose, is `matrix` with zeros outside `rows[i]`."""
    while inputs := made_by(stack, DimShuffle((0, 2, 1))):
        stack, transposed = inputs[0], not transposed
    if stack.ndim != 3 or math.prod(map(typical, stack.type.shape)) < _LEAST_COPIED:
        return None
    if not (inputs := made_by(stack, Where)):
        return None
    mask, matrix, fill = inputs
    if matrix.type.shape != stack.type.shape[1:] or uniform_value(fill) != 0:
        return None
    if mask.ndim != 3 or fill.ndim or mask.type.shape[1 if transposed else 2] != 1:
        return None
    return (mask[:, 0], matrix.T) if transposed else (mask[:, :, 0], matrix)


def _times_masked(stack: Any, rows: Any, matrix: Any) -> Any:
    def at_once() -> Any:
        weights = stack * st.expand_dims(rows, tuple(range(1, stack.ndim - 1)))
        *leading, inner = weights.shape
        return (weights.reshape((math.prod(leading), inner)) @ matrix).reshape((*leading, matrix.shape[1]))

    def step(_: None, entry: Any) -> tuple[None, Any]:
        return None, entry[0] @ st.where(entry[1][:, None], matrix, 0)

    return cond(st.all(st.isfinite(matrix)), at_once, lambda: scan(step, None, (stack, rows))[1])

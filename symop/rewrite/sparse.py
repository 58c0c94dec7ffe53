"""Rules that keep a gradient which touches few elements from being spread over a dense array."""

from __future__ import annotations

from typing import Any

from symop.graph.nodes import Apply
from symop.rewrite.patterns import either_way, like_output, uniform_value, used_once
from symop.rewrite.rules import Replacement, built_in, decline
from symop.tensor.dtypes import is_float
from symop.tensor.scalars import add, divide, multiply, negative, subtract
from symop.tensor.scatter import Scatter, UpdateSlice
from symop.tensor.views import dimshuffle


def _added_to_zeros(variable: Any, kinds: Any = Scatter | UpdateSlice) -> Apply | None:
    """The node of `variable`, if that adds values into part of an array of zeros."""
    node: Apply | None = variable.owner
    if node is None or not isinstance(node.op, kinds) or node.op.mode != "add":
        return None
    return node if is_float(variable.dtype) and uniform_value(node.inputs[0]) == 0 else None


@built_in("sparse", add, subtract)
def add_into_part(node: Apply) -> Replacement:
    """x + zeros.at[i].add(v) -> x.at[i].add(v), and likewise for a difference."""
    for x, sparse in either_way(node.inputs)[: 2 if node.op == add else 1]:
        if (update := _added_to_zeros(sparse)) and sparse.type == node.outputs[0].type:
            if not used_once(sparse):
                return decline("the dense array is needed elsewhere too")
            _, values, *place = update.inputs
            return [update.op(*like_output(node, x), values if node.op == add else -values, *place)]
    return decline("it does not add or subtract a float zeros.at[i].add(v) of the result's shape")


def keeps_sparse(reader: Apply) -> bool:
    """Whether a node is the graph's end, or adds, or only scales again."""
    scales = reader.op in (multiply, divide) and any(set(x.type.shape) <= {1} for x in reader.inputs)
    return scales or not reader.outputs or reader.op in (add, subtract, negative)


@built_in("sparse", multiply, divide, negative)
def scale_touched_rows(node: Apply) -> Replacement:
    """c * zeros.at[i].add(v) -> zeros.at[i].add(c * v), for a scalar c."""
    for position, sparse in enumerate(node.inputs[: 2 if node.op == multiply else 1]):
        others = [x for i, x in enumerate(node.inputs) if i != position]
        update = _added_to_zeros(sparse, Scatter)
        if update and sparse.type == node.outputs[0].type and all(set(x.type.shape) <= {1} for x in others):
            if not used_once(sparse):
                return decline("the dense array is needed elsewhere too")
            if not all(map(keeps_sparse, (reader for reader, _ in node.outputs[0].clients))):
                return decline("the result goes into a formula that needs the sums of repeated rows")
            zeros, values, *indices = update.inputs
            operands = [values if i == position else dimshuffle(x, []) for i, x in enumerate(node.inputs)]
            return [update.op(zeros, node.op(*operands), *indices)]
    return decline("it is not a float zeros.at[indices].add(v), negated or scaled by a scalar")

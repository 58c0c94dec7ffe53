"""Rules that keep a gradient which touches few elements from being spread over a dense array."""

from __future__ import annotations

from typing import Any

import symop.tensor as st
from symop.graph.nodes import Apply
from symop.rewrite.patterns import either_way, like_output, uniform_value, used_once
from symop.rewrite.rules import Replacement, built_in, decline
from symop.tensor.dtypes import is_float
from symop.tensor.ranges import Iota
from symop.tensor.scalars import add, divide, multiply, negative, subtract
from symop.tensor.scatter import Scatter, UpdateSlice
from symop.tensor.views import Slice, dimshuffle

# A slice of up to this many rows is as well named by indices, and a table of no more is as well left dense.
_FEW_ROWS = 64
_ADD = Scatter("add")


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


def _adds_rows(node: Apply | None) -> bool:
    return node is not None and node.op == _ADD and len(node.inputs) == 3


def added_rows(variable: Any) -> tuple[list[Apply], Any]:
    """The chain of scatters that add whole rows and end in `variable`, and what the first adds to."""
    chain = []
    while _adds_rows(variable.owner):
        chain.append(variable.owner)
        variable = variable.owner.inputs[0]
    return chain[::-1], variable


def _is_large_table(x: Any) -> bool:
    rows = x.type.shape[0] if x.ndim else 0
    return is_float(x.dtype) and not (isinstance(rows, int) and rows <= _FEW_ROWS)


@built_in("sparse", UpdateSlice)
def add_columns_as_rows(node: Apply) -> Replacement:
    """x.at[:, s].add(zeros.at[i].add(v)) -> x.at[i].add(v among zeros), for the gradient of x[i, s]."""
    assert isinstance(node.op, UpdateSlice)
    (x, columns, *starts), part = node.inputs, node.op.part
    chain, start = added_rows(columns)
    if not chain or uniform_value(start) != 0 or node.op.mode != "add" or 0 in part.axes:
        return decline("it does not add the gradient of a lookup to some columns")
    if not _is_large_table(x):
        return decline("the table is small, or not float")
    if not all(used_once(link.outputs[0]) for link in chain):
        return decline("the dense array is needed elsewhere too")
    for _, values, index in (link.inputs for link in chain):
        in_rows = UpdateSlice(Slice(tuple(axis + index.ndim - 1 for axis in part.axes), part.steps), "add")
        x = _ADD(x, in_rows(st.zeros((*index.shape, *x.shape[1:]), x.dtype), values, *starts), index)
    return [x]


def _as_rows(node: Apply | None) -> tuple[Any, Any] | None:
    """The whole rows that a node adds and their indices, if it adds to a few rows or to one column."""
    if node is None or not isinstance(node.op, Scatter | UpdateSlice) or node.op.mode != "add":
        return None
    x, values, *place = node.inputs
    if isinstance(node.op, UpdateSlice):
        count = values.type.shape[0]
        if node.op.part.axes == (0,) and isinstance(count, int) and count <= _FEW_ROWS:
            return values, st.cast(place[0], "int64") + node.op.part.steps[0] * Iota()(count)
    elif len(place) == x.ndim == 2 and place[1].ndim == 0:
        return st.where(Iota()(x.shape[1]) == place[1], values[..., None], 0), place[0]
    return None


@built_in("sparse", Scatter, UpdateSlice)
def add_part_as_rows(node: Apply) -> Replacement:
    """x.at[i].add(v).at[3].add(w) -> x.at[i].add(v).at[[3]].add(w), so that every term adds whole rows."""
    x, *rest = node.inputs
    if _is_large_table(x):
        if _adds_rows(x.owner) and (rows := _as_rows(node)):
            return [_ADD(x, *rows)]
        if _adds_rows(node) and used_once(x) and (rows := _as_rows(x.owner)):
            return [_ADD(_ADD(x.owner.inputs[0], *rows), *rest)]
    return decline("it does not add to a few rows, or one column, of a large table that gains whole rows too")

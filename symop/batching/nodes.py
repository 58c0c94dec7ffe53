"""Applies one node to a batch, by its op's `batch` hook or by the table of rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import symop.batching.indexing
import symop.batching.primitives  # noqa: F401 (both fill in the table)
from symop.batching.axes import all_mapped, batch_length
from symop.batching.table import rule_of
from symop.graph.errors import OpError
from symop.graph.lengths import symbols_of
from symop.graph.nodes import Apply, Variable
from symop.graph.origin import inheriting, located
from symop.tensor.shapes import LengthOp
from symop.tensor.views import specify_shape


def mapped_lengths(node: Apply, mapped: Sequence[bool]) -> list[int]:
    """The positions of the mapped inputs that the node takes as lengths."""
    positions = range(len(node.inputs))
    if (rule := rule_of(node.op)) is not None:
        return [i for i in positions[rule.lengths] if mapped[i]]
    sizing = {s for y in node.outputs for n in y.type.shape for s in symbols_of(n)}
    return [i for i in positions if mapped[i] and sizing & set(symbols_of(node.inputs[i].type.value or 0))]


def has_rule(node: Apply, mapped: Sequence[bool]) -> bool:
    """Whether `batch_node` can apply the node, with no loop. It cannot make a batch of lengths."""
    known = node.op.batching is not None or rule_of(node.op) is not None
    return known and not isinstance(node.op, LengthOp) and not mapped_lengths(node, mapped)


def batch_node(node: Apply, inputs: Sequence[Any], mapped: Sequence[bool]) -> list[Any]:
    """The node's outputs, each with a leading batch axis, on `inputs`, of which those `mapped` have one."""
    with inheriting(node.origin):
        return all_mapped(*apply_rule(node, inputs, mapped), batch_length(inputs, mapped))


def apply_rule(node: Apply, inputs: Sequence[Any], mapped: Sequence[bool]) -> tuple[list[Any], list[bool]]:
    """The node's outputs on a batch, and which are mapped. The others are the same for every entry."""
    if hook := node.op.batching:
        results = _conformed(node, hook(node, list(inputs), list(mapped)), batch_length(inputs, mapped))
        return results, [True] * len(results)
    rule = rule_of(node.op)
    assert rule is not None
    return [rule.function(node.op, inputs, mapped)], [rule.is_mapped(mapped)]


def _conformed(node: Apply, results: Any, length: Any) -> list[Any]:
    """What a `batch` hook returned, with the batch's length."""
    wanted = [(y.dtype, y.ndim + 1) for y in node.outputs]
    if not isinstance(results, list | tuple) or wanted != [
        isinstance(y, Variable) and (y.dtype, y.ndim) for y in results
    ]:
        form = ", ".join(f"{dtype} of rank {ndim}" for dtype, ndim in wanted)
        message = f"{node.op}.batch must return a list of its outputs with a leading batch axis: [{form}]"
        raise OpError(located(message, node.origin))
    return [
        specify_shape(new, [length, *(n if isinstance(n, int) else None for n in old.type.shape)])
        for old, new in zip(node.outputs, results, strict=True)
    ]

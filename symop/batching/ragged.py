"""Lengths that depend on the data of one entry. A batch is an array, so they cannot differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import symop.tensor as st
from symop.batching.nodes import mapped_lengths
from symop.batching.table import batches
from symop.graph.errors import ShapeError
from symop.graph.lengths import Length
from symop.graph.nodes import Apply, Variable
from symop.graph.origin import located
from symop.graph.parameters import AXES, one_of
from symop.graph.registry import stable
from symop.graph.requirements import describe
from symop.rewrite.patterns import made_by
from symop.tensor import scalars
from symop.tensor.checks import require
from symop.tensor.reduce import ReduceFromIdentity
from symop.tensor.shapes import as_length
from symop.tensor.views import Slice
from symop.tensor.windows import Window


def ragged_error(x: Variable) -> ShapeError:
    """The error for a variable whose shape depends on the entry."""
    message = (
        f"cannot vmap: the shape of {describe(x)} depends on mapped data, "
        "so it would differ across the batch; keep the shape, and use where to leave elements out"
    )
    return ShapeError(located(message, x.origin))


class Widths:
    """The widths of slices with a mapped start, as in `x[i : i + 3]`. A call checks that they are equal."""

    def __init__(self) -> None:
        self._known: dict[Length, Any] = {}

    def settle(
        self, node: Apply, inputs: Sequence[Any], mapped: Sequence[bool]
    ) -> tuple[list[Any], list[bool]]:
        """The node's inputs and which are mapped, with one length in place of each batch of lengths."""
        inputs, mapped = list(inputs), list(mapped)
        for i in mapped_lengths(node, mapped):
            length = node.inputs[i].type.value
            if length not in self._known:
                if not (isinstance(node.op, Slice) and mapped[i - 1]):
                    raise ragged_error(node.outputs[0])
                self._known[length] = _common(inputs[i], node.inputs[0])
                # A loop around the batch may yet need the width that the slices have when they are whole.
                if (window := made_by(inputs[i], Window)) and window[1].type.value is not None:
                    self._known[length] = Window()(self._known[length], window[1])
            inputs[i], mapped[i] = self._known[length], False
        return inputs, mapped


@stable("reduce_over_batches", combine=one_of(max=scalars.maximum, min=scalars.minimum), axes=AXES)
@dataclass(frozen=True)
class _OverAllEntries(ReduceFromIdentity):
    """A reduction to a scalar that takes in the entries of every batch around it too."""


@batches(_OverAllEntries, is_mapped=lambda mapped: False)
def _over_all_entries(op: _OverAllEntries, inputs: Sequence[Any], mapped: Sequence[bool]) -> Any:
    return replace(op, axes=tuple(range(inputs[0].ndim)))(*inputs)


def _common(widths: Any, x: Any) -> Any:
    most = as_length(st.maximum(_OverAllEntries(st.maximum, (0,))(widths), 0), signed=False)
    # Computing one from the other has them compared before either is used.
    least = as_length(st.minimum(_OverAllEntries(st.minimum, (0,))(widths), most), signed=False)
    problem = "has length {0} in one entry of the batch and {1} in another"
    message = f"cannot vmap: a slice of {describe(x)} {problem}"
    # A requirement rides on a tensor, and the length is read back from that.
    return require(st.arange(least), "equal", least, most, message).shape[0]

"""The first half of a jvp is a vjp that is only there to be transposed. It leaves loops and branches whole.

A loop's gradient would be a second loop over a stored history, and the transpose of that a third.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import reduce, singledispatch
from typing import Any, ClassVar

import symop.tensor as st
from symop.autodiff.flows import Cotangent, Flow, Form, Need
from symop.autodiff.masks import varying_axes
from symop.autodiff.reading import pull_back
from symop.graph.lengths import Shape
from symop.graph.nodes import Apply
from symop.graph.op import Op
from symop.rewrite.patterns import equivalent
from symop.tensor.joining import Concatenate

#: Whether the backward pass under way is the first half of a jvp.
is_deferring: ContextVar[bool] = ContextVar("is_deferring", default=False)


@contextmanager
def deferring(value: bool) -> Iterator[None]:
    """Sets `is_deferring` for a while."""
    token = is_deferring.set(value)
    try:
        yield
    finally:
        is_deferring.reset(token)


@singledispatch
def push_forward(
    op: Op, inputs: Sequence[Any], tangents: Sequence[Flow], wanted: Sequence[Need]
) -> list[Flow]:
    """The tangents of the `wanted` outputs, from those of the inputs, for the ops that register a way."""
    raise NotImplementedError


def is_deferred(op: Op) -> bool:
    """Whether the backward pass under way should leave an op to `push_forward`."""
    return is_deferring.get() and push_forward.dispatch(type(op)) is not push_forward.dispatch(Op)


@push_forward.register
def _concatenate(
    op: Concatenate, inputs: Sequence[Any], tangents: Sequence[Flow], wanted: Sequence[Need]
) -> list[Flow]:
    """Transposed twice, it would be a sum of padded parts, each with a mask of its own."""
    form = reduce(operator.or_, map(Form.of, tangents))
    if form.marker or not form.has_gradient:
        return [form.marker]
    flows = [flow for flow in tangents if isinstance(flow, Cotangent)]
    mask = flows[0].mask
    alike = len(flows) == len(inputs) and all(
        flow.mask is mask or (flow.mask is not None and mask is not None and equivalent(flow.mask, mask))
        for flow in flows
    )
    if not (alike and op.axis not in varying_axes(mask)):
        form = replace(form, mask_axes=(form.mask_axes or frozenset()) | {op.axis})
        alike = False
    parts: list[Any] = list(map(form.given_to, tangents, inputs))
    return [
        Cotangent(
            op(*(part.gradient for part in parts)), mask if alike else op(*(part.mask for part in parts))
        )
    ]


@dataclass(frozen=True)
class DeferredVjp(Op):
    """The gradients for an op's `moving` inputs. It takes all the inputs, then some outputs' cotangents.

    Those are zeros, and so are its values. What counts is its own gradient, which is the op's jvp.
    """

    of: Op
    moving: tuple[int, ...]
    seeded: tuple[bool, ...]
    has_inner_graph: ClassVar[bool] = True

    def make_node(self, *inputs: Any) -> Apply:
        types = (st.TensorType(inputs[i].dtype, inputs[i].type.shape) for i in self.moving)
        return Apply(self, inputs, [type.variable() for type in types])

    def infer_shape(self, node: Apply, input_shapes: Sequence[Shape]) -> list[Shape]:
        return [input_shapes[i] for i in self.moving]

    def inner_graph(self, node: Apply) -> list[Any]:
        return [st.zeros_like(node.inputs[i]) for i in self.moving]

    def __str__(self) -> str:
        return f"vjp{{{self.of}}}"


def deferred(node: Apply, flows: Sequence[Any], results: Sequence[Flow]) -> list[Flow]:
    """What stands for the `results` of a node's backward step. It needs no masks: tangents bring theirs."""
    moving = tuple(i for i, flow in enumerate(results) if isinstance(flow, Cotangent))
    if not moving:
        return list(results)
    op = DeferredVjp(node.op, moving, tuple(isinstance(flow, Cotangent) for flow in flows))
    seeds = (flow.gradient for flow in flows if isinstance(flow, Cotangent))
    gradients = dict(zip(moving, op.make_node(*node.inputs, *seeds).outputs, strict=True))
    return [Cotangent(gradients[i]) if i in gradients else flow for i, flow in enumerate(results)]


@pull_back.register
def _pull_back(op: DeferredVjp, node: Apply, flows: Sequence[Flow], needs: Sequence[Need]) -> list[Flow]:
    count = len(node.inputs) - sum(op.seeded)
    given, for_seeds = dict(zip(op.moving, flows, strict=True)), iter(needs[count:])
    wanted = [next(for_seeds) if is_seeded else Need.NOTHING for is_seeded in op.seeded]
    tangents = push_forward(op.of, node.inputs[:count], [given.get(i) for i in range(count)], wanted)
    return [
        *[None] * count,
        *(flow for flow, is_seeded in zip(tangents, op.seeded, strict=True) if is_seeded),
    ]

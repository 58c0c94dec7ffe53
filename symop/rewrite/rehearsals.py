"""Lets a user's op that can fail update a shared variable in place, although a failed call changes nothing.

Nothing tells whether a template fails before its first write or after it. So it first runs on an understudy:
a copy that is kept between calls. If nothing fails it runs on the variable itself, where it will do the same.
Both have then had the same update, so the understudy is copied afresh only after some other write.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from symop.graph.dtypes import is_integer, itemsize
from symop.graph.lengths import Length, Shape, product
from symop.graph.nodes import Apply, Array, Variable
from symop.graph.op import Op
from symop.graph.origin import inheriting
from symop.graph.registry import entry_of
from symop.loops.definitions import Definition, Pointer, Routine
from symop.rewrite.rules import fixed_step
from symop.rewrite.trace import Trace
from symop.rewrite.variants import Variants
from symop.tensor.c_op import COp

#: A smaller variable is copied sooner than most ops run.
_LEAST_BYTES = 2**14
_STEP = fixed_step(
    "rehearse_update",
    "lowering",
    "An op that can fail first runs on a lasting copy of a shared variable, and may then overwrite it.",
)


@dataclass(frozen=True, eq=False)
class Understudy(Op):
    """A copy of a shared variable, on which the op that computes its `update` is tried out."""

    update: Variable

    can_fail: ClassVar[bool] = False

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [x], [x.type.variable()])

    def infer_shape(self, node: Apply, input_shapes: Sequence[Shape]) -> Sequence[Shape]:
        return input_shapes

    def perform(self, node: Apply, inputs: Sequence[Array]) -> list[Any]:
        return [inputs[0].copy()]

    def lowering(self, node: Apply) -> Definition:
        """For a program that keeps nothing between calls."""
        return Routine(
            "kernels.h", "so_copy", [Pointer("output"), Pointer("input"), bytes_of(node.inputs[0])]
        )

    def __str__(self) -> str:
        return "understudy"


def bytes_of(x: Variable) -> Length:
    """The size of a variable's value."""
    return product(x.type.shape) * itemsize(x.dtype)


def stoppers(nodes: Iterable[Apply]) -> list[Apply]:
    """Those of a graph's nodes at which a call can end. A length from data may ask for more workspace."""
    nodes = list(nodes)
    rehearsed = {node.op.update for node in nodes if isinstance(node.op, Understudy)}
    return [
        node
        for node in nodes
        if (node.op.can_fail or node.op.defines_length or node.op.runs_in_python)
        and rehearsed.isdisjoint(y.unfused for y in node.outputs)
    ]


def rehearse_updates(trace: Trace, variants: Variants, on_cpu: bool) -> None:
    """Runs the pass on a graph that is not yet fused."""
    for node in trace.graph.toposort():
        if not (isinstance(node.op, COp) and node.op.can_fail) or entry_of(node.op):
            continue
        pairs = _worth_rehearsing(trace, node, variants) if on_cpu else "a GPU keeps no copy between calls"
        if isinstance(pairs, str):
            trace.declined[_STEP[0]][node] = pairs
            continue
        real, inputs = node.clone(node.inputs), list(node.inputs)
        for new, old in zip(real.outputs, node.outputs, strict=True):
            new.stands_for = old.unfused
        with inheriting(node.origin):
            for output, position in pairs.items():
                inputs[position] = Understudy(node.outputs[output].unfused)(inputs[position])
        rehearsal = Apply.trusted(node.op, inputs, [y.type.variable() for y in node.outputs], node.origin)
        if node in variants.proposed:
            variants.proposed[real] = variants.proposed[rehearsal] = variants.proposed.pop(node)
        replaced = list(zip(node.outputs, real.outputs, strict=True))
        trace.apply(replaced, *_STEP, node.origin, effects=[rehearsal.outputs[k] for k in pairs])
    trace.last_tried[_STEP[0]] = len(trace)


def _worth_rehearsing(trace: Trace, node: Apply, variants: Variants) -> dict[int, int] | str:
    """The outputs that could overwrite the shared variables which they update, with their positions."""
    if trace.around is not None:
        return "it is inside a loop or a branch"
    updates = trace.graph.updates
    pairs = {
        y.index: position
        for position, x in enumerate(node.inputs)
        if (y := updates.get(x)) is not None and y.owner is node and y.type == x.type
        if sum(x is other for other in node.inputs) == 1
        if not isinstance(variants.of(node, node.op, {y.index: position}), str)
    }
    if not (targets := {node.inputs[position] for position in pairs.values()}):
        return "it has no inplace variant that leads from a shared variable straight to its update"
    if not any(is_integer(x.dtype) for x in node.inputs if x not in targets):
        return "it has no indices, so it is likely to go over the whole variable"
    if not isinstance(size := sum(map(bytes_of, targets)), int) or size < _LEAST_BYTES:
        return f"the variable has less than {_LEAST_BYTES // 1024} KiB, or no static shape"
    later = _nodes_after(node) - {trace.graph.sink}
    if stoppers(later) or any(x in targets for each in later for x in each.inputs):
        return "a step that needs its result can fail, or reads the old value"
    return pairs


def _nodes_after(node: Apply) -> set[Apply]:
    found: set[Apply] = set()
    stack = [node]
    while stack:
        readers = {reader for y in stack.pop().outputs for reader, _ in y.clients} - found
        found |= readers
        stack += readers
    return found

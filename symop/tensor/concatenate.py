"""The op that joins tensors along an axis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symop.graph.lengths import Length, Shape
from symop.graph.nodes import Apply, Array
from symop.graph.requirements import Requirement, matching
from symop.loops.definitions import Assembled, Definition, Pass, Reader
from symop.loops.expressions import Expr, Point
from symop.tensor.views import Selection, Slice


@dataclass(frozen=True)
class Concatenate(Selection):
    """Joins tensors of one dtype and rank along `axis`."""

    axis: int

    def make_node(self, *parts: Any) -> Apply:
        return self.node(parts, parts[0].dtype)

    def infer_shape(self, node: Apply, input_shapes: Sequence[Shape]) -> list[Shape]:
        shape = [next((n for n in column if isinstance(n, int)), column[0]) for column in zip(*input_shapes, strict=True)]
        shape[self.axis] = sum(part[self.axis] for part in input_shapes)
        return [tuple(shape)]

    def requirements(self, node: Apply) -> Iterator[Requirement]:
        for axis in range(node.inputs[0].ndim):
            if axis != self.axis:
                first = next((x for x in node.inputs if isinstance(x.type.shape[axis], int)), node.inputs[0])
                yield from (matching("equal", "concatenate", first, axis, x, axis) for x in node.inputs)

    def perform(self, node: Apply, inputs: Sequence[Array]) -> list[Any]:
        return [np.concatenate(inputs, self.axis)]

    def vjp(self, node: Apply, grads: Sequence[Any]) -> list[Any]:
        start, results = 0, []
        for part in node.inputs:
            count = part.shape[self.axis]
            results.append(Slice((self.axis,), (1,))(grads[0], start, count))
            start = start + count
        return results

    def lower(self, node: Apply) -> Definition:
        def piece(position: int, start: Length) -> Pass:
            def write(operands: Sequence[Reader], point: Point) -> tuple[Point, Expr]:
                return Slice((self.axis,), (1,)).place((start,), point), operands[position](point)

            return Pass(node.inputs[position].type.shape, write)

        start: Length = 0
        passes = []
        for position, part in enumerate(node.inputs):
            passes.append(piece(position, start))
            start = start + part.type.shape[self.axis]
        return Assembled(None, passes)

    def __str__(self) -> str:
        return f"concatenate{{axis={self.axis}}}"

    def format(self, *operands: str) -> str:
        return f"concatenate([{', '.join(operands)}])"

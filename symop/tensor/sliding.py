"""Sums of products whose indices may slide, as in a convolution. Their gradients are such sums too."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from symop.graph.lengths import Length, Shape, at_most, sum_of
from symop.graph.nodes import Apply, Array
from symop.graph.parameters import AXES, Kind, integer, list_of
from symop.graph.registry import stable
from symop.graph.requirements import Requirement, describe
from symop.loops.definitions import Assembled, Definition, Pass, Reader
from symop.loops.expressions import ADD, MULTIPLY, Expr, Point, call, literal
from symop.tensor.operands import are_lengths, are_numbers, ascending
from symop.tensor.primitive import Primitive
from symop.tensor.shapes import as_length, non_negative, values_of

#: For each axis of an array, the numbers of the loops whose indices are added up there.
Place: TypeAlias = tuple[tuple[int, ...], ...]

LONGEST_STEP = 2**20
# As many as `np.einsum` takes.
_MOST_LOOPS = 32
_STEP = Kind("count", int, partial(integer, low=1, high=LONGEST_STEP))


@stable("sliding_product", places=list_of(list_of(AXES)), steps=list_of(_STEP))
@dataclass(frozen=True)
class SlidingProduct(Primitive):
    """`out[places[2]] += a[places[0]] * b[places[1]]` in a nest of loops. The other inputs are out's shape.

    A loop has the length of the axes that it indexes alone. On an axis that several share, each moves by its
    one of `steps`. So `y[p] += x[2 * p + i] * w[i]` has the places `((0, 1),), ((1,),), ((0,),)` and the
    steps `(2, 1)`.
    """

    places: tuple[Place, ...]
    steps: tuple[int, ...]

    def make_node(self, a: Any, b: Any, *shape: Any) -> Apply:
        return self.node([a, b, *map(as_length, shape)], a.dtype)

    def accepts(self, a: Any, b: Any, *shape: Any) -> bool:
        loops = set(range(len(self.steps)))
        counts = [Counter(itertools.chain(*place)) for place in self.places]
        return (
            are_numbers(a, b)
            and are_lengths(*shape)
            and [len(place) for place in self.places] == [a.ndim, b.ndim, len(shape)]
            and len(loops) <= _MOST_LOOPS
            and all(set(count) <= loops and set(count.values()) <= {1} for count in counts)
            and all(sum(loop in count for count in counts) > 1 for loop in loops)
            and all(any((loop,) in place for place in self.places) for loop in loops)
        )

    def infer_shape(self, node: Apply, input_shapes: Sequence[Shape]) -> list[Shape]:
        return [values_of(node.inputs[2:])]

    def _axes(self, shapes: Sequence[Shape]) -> Iterator[tuple[tuple[int, ...], Any]]:
        """Each axis of the three arrays: its loops, and its length."""
        for place, shape in zip(self.places, shapes, strict=True):
            yield from zip(place, shape, strict=True)

    def extents(self, shapes: Sequence[Shape]) -> Shape:
        """The length of each loop, given the shapes of the three arrays."""
        alone = dict(self._axes(shapes))
        return tuple(alone[loop,] for loop in range(len(self.steps)))

    def index(self, loops: Sequence[int], point: Sequence[Length]) -> Length:
        """That of an axis which these loops share."""
        return point[loops[0]] if len(loops) == 1 else sum_of(self.steps[k] * point[k] for k in loops)

    def covers(self, position: int, shapes: Sequence[Shape]) -> bool:
        """Whether the loops surely reach every element of one of the three arrays."""
        extents = self.extents(shapes)
        for loops, length in zip(self.places[position], shapes[position], strict=True):
            reach: Length = 1
            for k in sorted(loops, key=self.steps.__getitem__) if len(loops) > 1 else ():
                if not at_most(self.steps[k], reach) and extents[k] != 1:
                    return False
                reach += self.steps[k] * (extents[k] - 1)
            if len(loops) > 1 and reach != length:
                return False
        return True

    def requirements(self, node: Apply) -> Iterator[Requirement]:
        a, b, shapes = *node.inputs[:2], shapes_of(node.inputs)
        extents = self.extents(shapes)
        yield from non_negative(shapes[2])
        for loops, length in self._axes(shapes):
            yield Requirement(
                "at_most" if len(loops) > 1 else "equal",
                self.index(loops, [n - 1 for n in extents]) + 1,
                length,
                lambda m, n: f"the product of {describe(a)} and {describe(b)} needs a length of {m}, not {n}",
            )

    def preconditions(self, inputs: Sequence[Any]) -> Iterator[Requirement]:
        # These keep the requirements clear of overflow.
        extents = self.extents(shapes := shapes_of(inputs))
        for loops, length in self._axes(shapes):
            for loop in loops if len(loops) > 1 else ():
                yield from ascending(inputs[0], extents[loop], length)

    def perform(self, node: Apply, inputs: Sequence[Array]) -> list[Any]:
        arrays = [*inputs[:2], np.zeros([int(n) for n in inputs[2:]], inputs[0].dtype)]
        extents: Any = self.extents([x.shape for x in arrays])
        if 0 in extents:
            return [arrays[2]]
        # With one moving loop on each axis of the result, no element is written twice at once.
        fixed = [k for loops in self.places[2] for k in sorted(loops, key=extents.__getitem__)[:-1]]
        labels, views = [], []
        for x, place in zip(arrays, self.places, strict=True):
            strides = {
                k: stride * (self.steps[k] if len(loops) > 1 and extents[k] > 1 else 1)
                for loops, stride in zip(place, x.strides, strict=True)
                for k in loops
            }
            labels.append(list(strides))
            views.append(as_strided(x, [extents[k] for k in strides], list(strides.values())))
        left = [[k for k in own if k not in fixed] for own in labels]
        for turn in itertools.product(*(range(extents[k]) for k in fixed)):
            at = dict(zip(fixed, turn, strict=True))
            a, b, out = (
                view[(*(at.get(k, slice(None)) for k in own), ...)]
                for view, own in zip(views, labels, strict=True)
            )
            out += np.einsum(a, left[0], b, left[1], left[2], optimize=True)
        return [arrays[2]]

    def for_factor(self, position: int) -> SlidingProduct:
        """The op that makes the gradient of one factor from the other and that of the result."""
        return SlidingProduct((self.places[1 - position], self.places[2], self.places[position]), self.steps)

    def vjp(self, node: Apply, grads: Sequence[Any]) -> list[Any]:
        factors = node.inputs[:2]
        gradients = [self.for_factor(k)(factors[1 - k], grads[0], *factors[k].shape) for k in (0, 1)]
        return [*gradients, *[None] * len(self.places[2])]

    def lowering(self, node: Apply) -> Definition:
        def write(operands: Sequence[Reader], point: Point) -> tuple[Point, Expr]:
            a, b, out = (tuple(self.index(loops, point) for loops in place) for place in self.places)
            return out, call(MULTIPLY, operands[0](a), operands[1](b))

        extents = self.extents(shapes_of(node.inputs))
        return Assembled(literal(0, node.outputs[0].dtype), [Pass(extents, write, ADD)], factors=(0, 1))

    def __str__(self) -> str:
        slides = any(len(loops) > 1 for place in self.places for loops in place)
        return "sliding_product" if slides else "matmul{in strips}"


def shapes_of(inputs: Sequence[Any]) -> list[Shape]:
    """Those of the factors and of the result, given the inputs of a `SlidingProduct`."""
    return [inputs[0].type.shape, inputs[1].type.shape, values_of(inputs[2:])]

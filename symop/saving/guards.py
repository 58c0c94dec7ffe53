"""Checks what the built-in ops take on trust from the functions that apply them: that they stay in bounds.

Where the graph itself shows that an op is safe, nothing is added, so a loaded function is as quick as the
original. Elsewhere it gains a check, which cannot fail in a graph that symop built.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from symop.graph.lengths import (
    Atom,
    DataSymbol,
    Length,
    Symbol,
    at_most,
    minimum,
    positive,
    product,
    terms_of,
)
from symop.graph.nodes import Apply, Constant, Variable
from symop.graph.op import Op
from symop.graph.requirements import Requirement, describe
from symop.linalg.convolution import Convolve
from symop.linalg.determinants import Adjugate, Det, Slogdet
from symop.linalg.lu import LU
from symop.linalg.systems import Solve
from symop.rewrite.patterns import made_by
from symop.tensor.checks import CheckIndex
from symop.tensor.elemwise import Broadcasting
from symop.tensor.ranges import Iota
from symop.tensor.scalars import floor_divide, maximum
from symop.tensor.scatter import Scatter, UpdateSlice
from symop.tensor.searching import ArgSort, FlatNonzero
from symop.tensor.segments import GroupByRow, SegmentIds, SegmentStarts, SegmentSum
from symop.tensor.shapes import AsLength, Position, as_length, values_of
from symop.tensor.views import Slice, Unchanged, View

# What a length can reach, from data and from an argument's shape; and what an int64 is sure to hold.
_LARGEST_FOUND, _LARGEST_GIVEN, _LARGEST_EXACT = 2**56, 2**48, 2**62
# A condition with a factor this large is also tested in floating point, which cannot wrap around.
_TESTED_AS_FLOAT = 128

#: Two lengths, of which the first must not be the greater.
Bound = tuple[Length, Length]


@dataclass(frozen=True)
class Guard(Unchanged):
    """An output of `op`, which may only be used if `op` stays in bounds on the other inputs."""

    op: Op | None

    def infer_value(self, node: Apply) -> Length | None:
        value: Length | None = node.inputs[0].type.value
        return value

    def requirements(self, node: Apply) -> Iterator[Requirement]:
        for left, right in _open_bounds(self.op, node.inputs[1:]):
            yield Requirement(
                "at_most", left, right, lambda *_: f"{describe(node.inputs[0])} would reach out of bounds"
            )

    def __str__(self) -> str:
        return "guard"


def _open_bounds(op: Op | None, inputs: Sequence[Any]) -> list[Bound]:
    bounds = list(_bounds(op, inputs))
    for length in (x.type.value for x in inputs if x.type.value is not None):
        bounds += _exactness(length, isinstance(op, Slice | UpdateSlice | Convolve))
    return [bound for bound in bounds if not at_most(*bound)]


def _bounds(op: Op | None, inputs: Sequence[Any]) -> Iterator[Bound]:
    shapes = [x.type.shape for x in inputs]
    if isinstance(op, Slice):
        yield from _inside(op, shapes[0], values_of(inputs[1::2]), values_of(inputs[2::2]))
    elif isinstance(op, UpdateSlice):
        yield from _inside(op.part, shapes[0], values_of(inputs[2:]), [shapes[1][a] for a in op.part.axes])
    elif isinstance(op, CheckIndex | SegmentIds):
        yield 0, inputs[1].type.value
    elif isinstance(op, FlatNonzero):
        yield from [(0, inputs[1].type.value), (inputs[1].type.value, product(shapes[0]))]
    elif isinstance(op, GroupByRow):
        lengths, (count,) = values_of(inputs[2:]), shapes[0]
        yield from [*((0, n) for n in lengths), (sum(lengths), count), (count, sum(lengths))]
    elif isinstance(op, Convolve):
        start, count = values_of(inputs[2:])
        yield from [(0, start), (0, count), (start + count, shapes[0][-1] + shapes[1][-1] - 1)]
    elif isinstance(op, Adjugate):
        yield from [(shapes[0][-1], shapes[-1][-1]), (shapes[-1][-1], shapes[0][-1])]


def _inside(
    part: Slice, shape: Sequence[Length], starts: Sequence[Length], counts: Sequence[Length]
) -> Iterator[Bound]:
    for axis, step, start, count in zip(part.axes, part.steps, starts, counts, strict=True):
        # Counted from the end at which the slice starts, and without a product, which could overflow.
        skipped = start if step > 0 else shape[axis] - 1 - start
        yield 0, count
        yield count, (positive(shape[axis] - skipped) + abs(step) - 1) // abs(step)
        if not at_most(0, skipped):
            yield 0, minimum(count, 1) * skipped


def _exactness(length: Length, itself: bool) -> Iterator[Bound]:
    """That C computes `length` as the algebra does. It would not, if a part wrapped around."""
    if itself and not isinstance(length, int) and _magnitude(length) > _LARGEST_EXACT:
        yield from ((side * _TESTED_AS_FLOAT, _LARGEST_EXACT) for side in (length, -length))
    for atoms, _ in terms_of(length):
        for argument in (argument for atom in atoms for argument in atom.arguments):
            yield from _exactness(argument, True)


def _largest(atom: Atom) -> int:
    if isinstance(atom, Symbol):
        return _LARGEST_FOUND if isinstance(atom, DataSymbol) else _LARGEST_GIVEN
    return max(map(_magnitude, atom.arguments))


def _magnitude(length: Length) -> int:
    return sum(abs(factor) * math.prod(map(_largest, atoms)) for atoms, factor in terms_of(length))


class Facts(NamedTuple):
    """What is known of the elements of an int64 tensor."""

    #: That they lie from 0 to below this.
    limit: Length | None = None
    #: That they are the `starts` of segments with this many elements in all.
    total: Length | None = None


class Guards:
    """Applies the built-in ops of one function safely."""

    def __init__(self) -> None:
        self.facts: dict[Variable, Facts] = {}

    def apply(self, op: Op, inputs: Sequence[Any]) -> list[Any]:
        """The outputs of `op`, on operands that `fits` has accepted."""
        op, inputs = self._made_safe(op, list(inputs))
        node = op.make_node(*inputs)
        inputs = list(node.inputs)
        for position, (source, axis) in op.trusted_indices(node).items():
            x = inputs[source]
            inputs[position] = self._index(inputs[position], x.shape[axis], describe(x), axis)
        if any(new is not old for new, old in zip(inputs, node.inputs, strict=True)):
            node = op.make_node(*inputs)
        outputs: list[Any] = node.outputs
        # Arithmetic may wrap around, so long as the result is not used as a length.
        if not isinstance(op, Broadcasting | AsLength):
            # A region's graphs are not to be held twice.
            guard = Guard(None if hasattr(op, "graphs") else op)
            if _open_bounds(guard.op, node.inputs):
                outputs = [guard(y, *node.inputs) for y in outputs]
        self.facts.update((outputs[i], facts) for i, facts in self._found(node).items())
        return outputs

    def known(self, x: Variable) -> Facts:
        """What is known of `x`."""
        if isinstance(x, Constant) and x.dtype == "int64" and x not in self.facts:
            positions = x.data.min(initial=0) >= 0
            self.facts[x] = Facts(int(x.data.max(initial=-1)) + 1 if positions else None)
        return self.facts.get(x, Facts())

    def _found(self, node: Apply) -> dict[int, Facts]:
        op, inputs = node.op, node.inputs
        shape = inputs[0].type.shape
        if isinstance(op, View):
            return {0: Facts(self.known(inputs[0]).limit)} if inputs[0].dtype == "int64" else {}
        if isinstance(op, CheckIndex | Iota):
            return {0: Facts(inputs[-1].type.value)}
        if isinstance(op, Position | ArgSort):
            return {0: Facts(shape[getattr(op, "axis", -1)])}
        if isinstance(op, FlatNonzero):
            return {0: Facts(product(shape))}
        if isinstance(op, SegmentIds):
            return {0: Facts(shape[0] - 1)}
        if isinstance(op, SegmentStarts):
            return {0: Facts(total=inputs[1].type.value)}
        if isinstance(op, GroupByRow):
            return {1: Facts(inputs[1].type.value), 3: Facts(shape[0])}
        if op == floor_divide and node.outputs[0].dtype == "int64":
            limit, divisor = self.known(inputs[0]).limit, inputs[1].type.value
            if isinstance(limit, int) and isinstance(divisor, int) and divisor > 0:
                return {0: Facts((limit - 1) // divisor + 1)}
        return {}

    def _made_safe(self, op: Op, inputs: list[Any]) -> tuple[Op, list[Any]]:
        if isinstance(op, AsLength) and not op.signed and not _is_count(inputs[0]):
            inputs[0] = maximum(inputs[0], 0)
        elif isinstance(op, Scatter) and op.distinct and not _are_distinct(inputs[2:]):
            op = replace(op, distinct=False)
        elif isinstance(op, GroupByRow):
            inputs[0] = self._index(inputs[0], inputs[1], "a table", 0)
        elif isinstance(op, SegmentIds):
            inputs[0] = self._starts(*inputs)
        elif isinstance(op, SegmentSum):
            inputs[1] = self._starts(inputs[1], inputs[0].shape[0])
        elif isinstance(op, Solve | Adjugate | Det | Slogdet) and not _are_factors(*inputs[:3]):
            inputs[1:3] = LU()(inputs[0])
        return op, inputs

    def _index(self, index: Any, size: Any, name: str, axis: int) -> Any:
        limit = self.known(index).limit
        if limit is not None and at_most(limit, _value(size)):
            return index
        (checked,) = self.apply(CheckIndex(False, name, axis), [index, as_length(size)])
        return checked

    def _starts(self, starts: Any, total: Any) -> Any:
        if (known := self.known(starts).total) is not None and known == _value(total):
            return starts
        return SegmentStarts("lengths")(starts[1:] - starts[:-1], total)


def _value(length: Any) -> Length:
    value: Length = length if isinstance(length, int) else length.type.value
    return value


def unguarded(x: Any) -> Any:
    """The variable that a Guard stands for; any other as it is."""
    return (made_by(x, Guard) or [x])[0]


def _is_output(x: Any, op: type[Op], index: int) -> bool:
    x = unguarded(x)
    return bool(made_by(x, op)) and x.index == index


def _is_count(x: Any) -> bool:
    """Whether an int64 scalar is plainly not negative."""
    floors = [y for y in made_by(x, maximum) if isinstance(y, Constant)]
    return any(y.data >= 0 for y in floors) or _is_output(x, GroupByRow, 0)


def _are_factors(a: Any, lu: Any, pivots: Any) -> bool:
    return _is_output(lu, LU, 0) and lu.owner.inputs[0] is a and pivots is lu.owner.outputs[1]


def _are_distinct(indices: Sequence[Any]) -> bool:
    """Whether the indices are the rows that a GroupByRow found."""
    if len(indices) != 1 or not (cut := made_by(unguarded(indices[0]), Slice((0,), (1,)))):
        return False
    rows, start, count = cut
    counted = made_by(count, AsLength)
    if not (counted and start.type.value == 0 and _is_output(rows, GroupByRow, 1)):
        return False
    return unguarded(counted[0]) is unguarded(rows).owner.outputs[0]

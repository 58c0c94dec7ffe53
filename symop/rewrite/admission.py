"""Lets what a user's rule built into a graph, on the terms on which the user's own nodes came in.

A built-in rule is trusted to add nothing that can fail. A user's rule may use any op, so its nodes'
requirements and checks join the function's.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from symop.graph.function_graph import FunctionGraph
from symop.graph.interpreter import found_lengths
from symop.graph.lengths import Length, Shape, depends_on_data, minimum, symbols_of
from symop.graph.nodes import Apply, Shared, Variable
from symop.graph.origin import inheriting
from symop.graph.requirements import Requirement, describe
from symop.graph.traversal import inlined, leaves, rebuild, remake, toposort
from symop.rewrite.assumptions import Assumptions
from symop.rewrite.patterns import made_by
from symop.rewrite.specialize import Copier
from symop.tensor.broadcast import broadcast_to
from symop.tensor.checks import CheckIndex, checked_index
from symop.tensor.products import Gemm, MatMul
from symop.tensor.scatter import UpdateSlice
from symop.tensor.segments import GroupByRow, SegmentIds, SegmentStarts, SegmentSum
from symop.tensor.shapes import length_variable, values_of
from symop.tensor.views import Slice, SpecifyShape, View


@dataclass(frozen=True)
class Admitted:
    """A replacement in the form that a compiled graph has, with what must be computed and hold beside it."""

    outputs: list[Variable]
    effects: Sequence[Variable] = ()
    requirements: Sequence[Requirement] = ()


def admit(
    outputs: Sequence[Variable], node: Apply, rule: str, graph: FunctionGraph, assume: Assumptions
) -> Admitted:
    """What `rule` returned for `node`. An output that cannot be given the node's type keeps its own."""
    outputs = inlined(outputs, graph.variables)
    starts = leaves(outputs, graph.variables)
    outputs = rebuild(outputs, {x: x for x in starts}, _with_checked_indices)
    copier = Copier(assume)
    for x in starts:
        if isinstance(x, Shared) and x not in graph.variables:
            twins = (y for y in graph.inputs if isinstance(y, Shared) and y.cell is x.cell)
            copier.copies[x] = next(twins, x)
    for new in toposort(outputs, graph.variables):
        with inheriting(new.origin):
            copier.copy(new)
    results = [copier.copies.get(x, x) for x in outputs]
    for i, (old, result) in enumerate(zip(node.outputs, results, strict=True)):
        if result.type != old.type and _fits(result, node, i, assume):
            with inheriting(node.origin):
                results[i] = retyped = SpecifyShape()(result, *map(length_variable, old.type.shape))
            copier.made.append(retyped.owner)
    needed = copier.requirements()
    needed += Assumptions([r for r in needed if r.late]).checks
    needed += [replace(r, origin=new.origin) for new in copier.made for r in _taken_on_trust(new)]
    requirements = [_blamed(r, rule) for r in needed if not r.is_certain() and not _is_assumed(r, assume)]
    for requirement in requirements:
        requirement.check_if_known()
    return Admitted(results, copier.effects, requirements)


def _with_checked_indices(node: Apply, outputs: Sequence[Variable]) -> Sequence[Variable]:
    """A rule may apply `node.op` to another tensor than the one for which its indices were checked."""
    op, made = node.op, outputs[0].owner
    assert made is not None
    inputs = list(made.inputs)
    with inheriting(node.origin):
        for position, (source, axis) in op.trusted_indices(made).items():
            x = inputs[source]
            if not _is_checked(inputs[position], x.type.shape[axis]):
                inputs[position] = checked_index(inputs[position], x, axis, wrap=False)
        if isinstance(op, GroupByRow) and not _is_checked(inputs[0], inputs[1].type.value):
            inputs[0] = CheckIndex(False, "a table", 0)(*inputs[:2])
        elif isinstance(op, SegmentSum):
            inputs[1] = _checked_starts(inputs[1], inputs[0].type.shape[0])
        elif isinstance(op, SegmentIds):
            inputs[0] = _checked_starts(inputs[0], inputs[1].type.value)
    return outputs if all(map(operator.is_, inputs, made.inputs)) else remake(made, inputs)


def _is_checked(index: Variable, size: Length) -> bool:
    while viewed := made_by(index, View):
        index = viewed[0]
    return bool(check := made_by(index, CheckIndex)) and check[1].type.value == size


def _checked_starts(starts: Any, total: Length) -> Any:
    """`starts`, once its segments are seen to hold `total` elements."""
    if (check := made_by(starts, SegmentStarts)) and check[1].type.value == total:
        return starts
    ends, begins = (Slice((0,), (1,))(starts, first, starts.shape[0] - 1) for first in (1, 0))
    return SegmentStarts("lengths")(ends - begins, length_variable(total))


def _taken_on_trust(node: Apply) -> Iterator[Requirement]:
    """What an op leaves to the functions that apply it, which a rule that uses `node.op` goes around."""
    op, inputs = node.op, node.inputs
    if isinstance(op, Slice):
        yield from _inside(inputs[0], op, values_of(inputs[1::2]), values_of(inputs[2::2]))
    elif isinstance(op, UpdateSlice):
        counts = tuple(inputs[1].type.shape[axis] for axis in op.part.axes)
        yield from _inside(inputs[0], op.part, values_of(inputs[2:]), counts)
    elif isinstance(op, GroupByRow):
        total, (count,) = sum(values_of(inputs[2:])), inputs[0].type.shape
        yield Requirement("equal", total, count, lambda m, n: f"cannot group {n} indices as if they were {m}")
    elif isinstance(op, Gemm):
        product = MatMul()(*inputs[1:3])
        for made in (product, broadcast_to(inputs[0], product.shape)):
            if made is not inputs[0]:
                for r in made.owner.op.requirements(made.owner):
                    yield r if r.kind == "at_most" or r.is_certain() else replace(r, kind="equal")


def _inside(x: Variable, part: Slice, starts: Shape, counts: Shape) -> Iterator[Requirement]:
    def message(low: int, high: int) -> str:
        return f"a slice reaches outside {describe(x)}"

    for axis, step, start, count in zip(part.axes, part.steps, starts, counts, strict=True):
        low, high = (start, start + (count - 1) * step)[:: 1 if step > 0 else -1]
        used = minimum(count, 1)
        for left, right in (0, count), (0, used * low), (used * (high + 1), x.type.shape[axis]):
            yield Requirement("at_most", left, right, message)


def _fits(new: Variable, node: Apply, index: int, assume: Assumptions) -> bool:
    """Whether `new` has an output's lengths by the assumptions, or may have, as the data will show."""
    old, own = node.outputs[index], found_lengths(node)

    def may_be_equal(a: Length, b: Length) -> bool:
        gap = assume(a) - assume(b)
        return gap == 0 or (depends_on_data(gap) and not any(s in own for s in symbols_of(gap)))

    same_kind = (new.dtype, new.ndim) == (old.dtype, old.ndim)
    return same_kind and all(map(may_be_equal, new.type.shape, old.type.shape))


def _is_assumed(requirement: Requirement, assume: Assumptions) -> bool:
    return assume(requirement.left) == assume(requirement.right)


def _blamed(requirement: Requirement, rule: str) -> Requirement:
    def message(left: int, right: int) -> str:
        return f"{requirement.message(left, right)}, in what the rule {rule} built"

    return replace(requirement, message=message)

"""Checks the elements that built-in ops take on trust, for the nodes of a file or of a user's rule.

Where the graph itself shows that an op is safe, nothing is added, so a loaded function is as quick as the
original. Elsewhere it gains a check, which cannot fail in a graph that symop built.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symop.graph.lengths import at_most
from symop.graph.nodes import Apply, Constant, Variable
from symop.graph.op import Facts
from symop.graph.requirements import describe
from symop.rewrite.patterns import made_by
from symop.tensor.checks import CheckIndex
from symop.tensor.scalars import floor_divide, maximum
from symop.tensor.segments import GroupByRow, SegmentStarts
from symop.tensor.shapes import AsLength, as_length
from symop.tensor.views import Slice, bare


class Guards:
    """What is known of the integers in one graph, and the checks that stand in for what is not."""

    def __init__(self) -> None:
        self.facts: dict[Variable, Facts] = {}

    def known(self, x: Variable) -> Facts:
        """What is known of `x`."""
        if x not in self.facts and x.dtype == "int64":
            self.facts[x] = self._found(x)
        return self.facts.get(x, Facts())

    def _found(self, x: Variable) -> Facts:
        if isinstance(x, Constant):
            data = x.data
            are_starts = data.ndim == 1 and data[:1].tolist() == [0] and (data[1:] >= data[:-1]).all()
            limit = int(data.max(initial=-1)) + 1 if data.min(initial=0) >= 0 else None
            return Facts(limit, int(data[-1]) if are_starts else None)
        if (node := x.owner) is None:
            return Facts()
        if node.op == floor_divide:
            most, divisor = self.known(node.inputs[0]).limit, node.inputs[1].type.value
            if isinstance(most, int) and isinstance(divisor, int) and divisor > 0:
                return Facts((most - 1) // divisor + 1)
        return node.op.known_outputs(node, self).get(x.index, Facts())

    def index(self, index: Any, size: Any, name: str, axis: int) -> Any:
        """`index`, once it is known to lie below `size`, which is the length of an axis of `name`."""
        limit, size = self.known(index).limit, as_length(size)
        if limit is not None and at_most(limit, size.type.value):
            return index
        return CheckIndex(False, name, axis)(index, size)

    def indices(self, indices: Sequence[Any], x: Any) -> list[Any]:
        """`index`, for each leading axis of `x`."""
        return [self.index(index, x.shape[axis], describe(x), axis) for axis, index in enumerate(indices)]

    def starts(self, starts: Any, total: Any) -> Any:
        """`starts`, once its segments are known to hold `total` elements."""
        if self.known(starts).total == as_length(total).type.value:
            return starts
        return SegmentStarts("lengths")(starts[1:] - starts[:-1], total)

    def count(self, x: Any) -> Any:
        """An int64 scalar, once it is known not to be negative."""
        floors = [y for y in made_by(x, maximum) if isinstance(y, Constant)]
        return x if any(y.data >= 0 for y in floors) or _grouping(x, 0) else maximum(x, 0)

    def are_distinct(self, indices: Any) -> bool:
        """Whether they are the rows that a GroupByRow found."""
        if not (cut := made_by(bare(indices), Slice((0,), (1,)))):
            return False
        rows, start, count = cut
        counted, node = made_by(count, AsLength), _grouping(rows, 1)
        return bool(node and counted and start.type.value == 0 and _grouping(counted[0], 0) is node)


def _grouping(x: Any, index: int) -> Apply | None:
    """The GroupByRow whose output at `index` is `x`, if there is one."""
    node: Apply | None = bare(x).owner
    return node if node and isinstance(node.op, GroupByRow) and bare(x).index == index else None

"""Finds a loop or a branch whose work another does too, as the one that carries its tangents does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import islice

from symop.control.capture import ControlOp
from symop.graph.function_graph import FunctionGraph
from symop.graph.nodes import Apply, Constant, Variable
from symop.graph.region import RegionOp
from symop.graph.traversal import toposort
from symop.rewrite.rules import Replacement, built_in, decline

# A bound on the search, which keeps its time linear in the size of the graph.
_MOST_COMPARED = 8


class _Numbering:
    """Gives equal numbers to the variables, of any graphs, that are the same formula of equal parameters."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def _number(self, key: Hashable) -> int:
        try:
            return self._numbers.setdefault(key, len(self._numbers))
        except TypeError:  # An op that cannot be hashed equals no other.
            return self._number(object())

    def of_graph(
        self, graph: FunctionGraph, parameters: Sequence[Hashable]
    ) -> tuple[list[int], frozenset[Hashable]]:
        """The numbers of a graph's outputs, and what it checks."""
        found: dict[Variable, int] = dict(zip(graph.inputs, map(self._number, parameters), strict=True))

        def number(x: Variable) -> int:
            return self._number(x.signature()) if isinstance(x, Constant) else found[x]

        for node in graph.toposort():
            key = self._number((self._of_op(node.op), *map(number, node.inputs)))
            found.update((y, self._number((key, y.index))) for y in node.outputs)
        checks = [*map(number, graph.effects), *((r.kind, r.left, r.right) for r in graph.requirements)]
        return list(map(number, graph.outputs)), frozenset(checks)

    def _of_op(self, op: Hashable) -> Hashable:
        if not isinstance(op, RegionOp):
            return op
        graphs = (self.of_graph(g, [(i, x.type) for i, x in enumerate(g.inputs)]) for g in op.graphs)
        return str(op), op.carries, *((tuple(outputs), checks) for outputs, checks in graphs)


class _Work:
    """What a region computes: a key for each of its results, its checks, and what decides when it stops."""

    def __init__(self, node: Apply, numbering: _Numbering) -> None:
        op, seen = node.op, Counter[Variable]()
        assert isinstance(op, RegionOp)
        parameters: list[Hashable] = []
        for i, (x, inner) in enumerate(zip(node.inputs[1:], op.graphs[0].inputs, strict=True)):
            seen[x] += i < op.carries
            # Carries that start alike are told apart by their order. That they stay alike is checked later.
            parameters.append((id(x), inner.ndim, seen[x] if i < op.carries else 0))
        outputs, self.checks = zip(*(numbering.of_graph(g, parameters) for g in op.graphs), strict=True)
        self.condition = outputs[0] if op.roles[0] == "condition" else None
        results = list(zip(*outputs[self.condition is not None :], strict=True))
        count = len(results) - op.carries
        self.results: list[Hashable] = [*zip(parameters, results[count:], strict=False), *results[:count]]
        self.results += ["steps"] * (self.condition is not None)

    def covers(self, other: _Work) -> bool:
        """Whether this does all that `other` does."""
        checks = all(map(frozenset.issuperset, self.checks, other.checks))
        return checks and self.condition == other.condition and set(self.results).issuperset(other.results)


@built_in("loops", ControlOp)
def drop_repeated_region(node: Apply) -> Replacement:
    """A loop or a cond goes if another computes all that it does, as the one for its jvp does."""
    readers = dict.fromkeys(reader for x in node.inputs[::-1] for reader, _ in x.clients)
    alike = (
        other
        for other in readers
        if isinstance(other.op, ControlOp)
        and other is not node
        and str(other.op) == str(node.op)
        and other.inputs[0] is node.inputs[0]
        and set(other.inputs).issuperset(node.inputs)
    )
    for other in islice(alike, _MOST_COMPARED):
        numbering = _Numbering()
        own, larger = _Work(node, numbering), _Work(other, numbering)
        if larger.covers(own) and node not in toposort(other.inputs):
            return [other.outputs[larger.results.index(key)] for key in own.results]
    return decline("no other does all of its work")

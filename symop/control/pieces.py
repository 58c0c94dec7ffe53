"""Copies of parts of a region's graph."""

from __future__ import annotations

from collections.abc import Sequence

from symop.graph.function_graph import FunctionGraph
from symop.graph.nodes import Variable
from symop.graph.traversal import toposort


def part_of(
    graph: FunctionGraph, inputs: Sequence[Variable], outputs: Sequence[Variable], carries: int = 0
) -> FunctionGraph:
    """A copy of what `graph` computes from `inputs`, which may be any of its variables. Its checks stay."""
    copies: dict[Variable, Variable] = {x: x.clone() for x in inputs}
    parameters = list(copies.values())
    for node in toposort([*graph.effects, *outputs], set(inputs)):
        twin = node.clone([copies.get(x, x) for x in node.inputs])
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            copies.setdefault(old, new)
    effects, results = ([copies.get(x, x) for x in roots] for roots in (graph.effects, outputs))
    made = FunctionGraph(parameters, results, effects, graph.requirements, parameters[:carries])
    made.given_symbols = graph.given_symbols
    for old, new in copies.items():
        new.stands_for = old.unfused
    return made

"""Builds a recipe that came from a file, in such a way that nothing in it can corrupt memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from symop.compile.recipe import Fixed, Graph, Recipe, Region, Step
from symop.control.capture import ControlOp
from symop.control.sequence import Scan
from symop.graph.errors import FormatError
from symop.graph.nodes import Constant, Variable
from symop.graph.op import Facts, Op
from symop.graph.registry import entry_of
from symop.rewrite.constants import fold_constants, worth_folding
from symop.rewrite.guards import Guards
from symop.saving import limits
from symop.saving.assembly import Assembler
from symop.saving.guards import guarded, unguarded
from symop.tensor.scalars import multiply
from symop.tensor.views import Reshape

# The elements that folding may make, beyond a multiple of those that the file holds.
_FREE_FOLDING, _MOST_FOLDING = 2**22, 32


class Inspector(Assembler):
    """Refuses what is ill-typed or past a limit, and guards what would be taken on trust."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._guards, self._sizes = Guards(), limits.Sizes()
        self._foldable: set[Variable] = set()
        held = sum(op.data.size for op in recipe.ops if isinstance(op, Fixed))
        self._room_to_fold = _FREE_FOLDING + _MOST_FOLDING * held

    def arguments(self) -> dict[str, Any]:
        _check_extent(self.recipe)
        for x in (*self.recipe.inputs, *self.recipe.shared):
            self._sizes.check(x)
        arguments = super().arguments()
        if self._room_to_fold < 0:
            # A few nodes can double a constant until it fills memory. That is left for a call to ask for.
            arguments["exclude"] = [*arguments["exclude"], fold_constants.name]
        return arguments

    def step(self, step: Step, inputs: list[Any]) -> list[Any]:
        outputs = super().step(step, inputs)
        for y in outputs:
            self._sizes.check(y)
            unguarded(y).name = y.name
            self._guards.known(y)  # Asked in order, this never recurses far.
        shape = outputs[0].type.shape
        constant = inputs and all(isinstance(x, Constant) or x in self._foldable for x in inputs)
        if constant and worth_folding(shape, [x.type.shape for x in inputs]):
            self._foldable.update(outputs)
            self._room_to_fold -= math.prod(shape)
        return outputs

    def apply(self, op: Op, inputs: list[Any]) -> list[Any]:
        if entry_of(op) is None:
            # A user's op answers for its own inputs.
            return super().apply(op, inputs)
        _check_operands(op, inputs)
        if isinstance(op, Reshape) or op == multiply:
            limits.check_product(x.type.value or 0 for x in inputs)
        return guarded(op.secured(inputs, self._guards))

    def region(self, position: int, region: Region, inputs: list[Any]) -> ControlOp:
        _check_operands(region.op, inputs)
        return super().region(position, region, inputs)

    def facts(self, op: ControlOp, inputs: list[Any]) -> Sequence[Any]:
        # Nothing is known of a carry, and an element of a sequence is no vector of `starts`.
        known = [self._guards.known(x) for x in inputs[1 + op.carries :]]
        count = op.sequences if isinstance(op, Scan) else 0
        return [*[Facts()] * op.carries, *(Facts(facts.limit) for facts in known[:count]), *known[count:]]

    def inner_outputs(self, region: Region, parameters: list[Any], facts: Sequence[Any]) -> list[Any]:
        self._guards.facts.update(zip(parameters, facts, strict=True))
        outputs = super().inner_outputs(region, parameters, facts)
        if not region.op.accepts_graphs(outputs):
            raise FormatError(f"the graphs of a {region.op} do not give what it needs")
        return outputs


def _check_operands(op: Op, inputs: Sequence[Variable]) -> None:
    try:
        fits = op.accepts(*inputs)
    except TypeError:  # There are too few or too many.
        fits = False
    if not fits:
        raise FormatError(f"{op} cannot be applied to ({', '.join(str(x.type) for x in inputs[:10])})")


def _check_extent(recipe: Recipe) -> None:
    """Regions may use each other several times, so a short file can describe a vast graph."""
    extents: list[tuple[int, int]] = []

    def extent(graphs: Sequence[Graph]) -> tuple[int, int]:
        inner = [extents[step.op] for graph in graphs for step in graph.steps]
        nodes, depth = sum(count for count, _ in inner), max((levels for _, levels in inner), default=0)
        limits.at_most(nodes, limits.MOST_NODES, "nodes")
        limits.at_most(depth, limits.DEEPEST_REGION, "levels of loops and branches")
        return nodes + 1, depth + 1

    for op in recipe.ops:
        extents.append(extent(op.graphs) if isinstance(op, Region) else (1, 0))
    extent([recipe.graph])

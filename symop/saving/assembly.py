"""Builds the graph of a recipe again. Every node goes through `make_node`, so no type is taken on trust."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from symop.compile.recipe import Fixed, Graph, Operation, Recipe, Region, Step
from symop.control.capture import ControlOp, parameter_like
from symop.graph.errors import FormatError
from symop.graph.nodes import Variable
from symop.graph.op import Op
from symop.graph.origin import inheriting
from symop.tensor.inputs import constant


class Assembler:
    """Builds a recipe that this program made. `Inspector` builds one that anybody may have."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._made: dict[Hashable, Any] = {}

    def arguments(self) -> dict[str, Any]:
        """The arguments of `function`."""
        recipe = self.recipe
        return recipe.arguments(self._graph(recipe.graph, [*recipe.inputs, *recipe.shared]))

    def _graph(self, graph: Graph, parameters: Sequence[Variable]) -> list[Variable]:
        variables = list(parameters)
        for step in graph.steps:
            with inheriting(step.origin):
                variables += self.step(step, _picked(variables, step.inputs))
        return _picked(variables, graph.outputs)

    def step(self, step: Step, inputs: list[Any]) -> list[Any]:
        """The outputs of one step."""
        operation: Operation = self.recipe.ops[step.op]
        if isinstance(operation, Fixed):
            if step.op not in self._made:
                self._made[step.op] = constant(operation.data)
            outputs = [self._made[step.op].clone()]
        elif isinstance(operation, Region):
            outputs = self.apply(self.region(step.op, operation, inputs), inputs)
        elif isinstance(operation, Op):
            outputs = self.apply(operation, inputs)
        else:
            outputs = list(operation(*inputs))
        if len(outputs) != len(step.names):
            raise FormatError(f"the op has {len(outputs)} output(s), not {len(step.names)}")
        for x, name in zip(outputs, step.names, strict=True):
            x.name = name
        return outputs

    def apply(self, op: Op, inputs: list[Any]) -> list[Any]:
        """The outputs of `op` on `inputs`."""
        return op.make_node(*inputs).outputs

    def region(self, position: int, region: Region, inputs: list[Any]) -> ControlOp:
        """The op with its graphs. Uses that are alike get the very same one, so that they can merge."""
        types = region.op.parameter_types(inputs)
        facts = self.facts(region.op, inputs)
        key = (position, inputs[0].type.value, *((t, t.value) for t in types), *facts)
        if key not in self._made:
            parameters = [parameter_like(x, type) for x, type in zip(inputs[1:], types, strict=True)]
            outputs = self.inner_outputs(region, parameters, facts)
            self._made[key] = region.op.around(inputs, [parameters] * len(outputs), outputs)
        made: ControlOp = self._made[key]
        return made

    def facts(self, op: ControlOp, inputs: list[Any]) -> Sequence[Any]:
        """What the region's graphs may take for granted about each parameter, beyond its type."""
        return ()

    def inner_outputs(self, region: Region, parameters: list[Any], facts: Sequence[Any]) -> list[Any]:
        """The outputs of each of the region's graphs, on parameters of which those facts hold."""
        return [self._graph(graph, parameters) for graph in region.graphs]


def _picked(variables: Sequence[Variable], numbers: Sequence[int]) -> list[Any]:
    if numbers and max(numbers) >= len(variables):
        raise FormatError(f"variable {max(numbers)} is read before it is made")
    return [variables[i] for i in numbers]

"""Ops that own inner graphs: a loop's body, a branch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from symop.graph.function_graph import FunctionGraph
from symop.graph.interpreter import Interpreter, current_lengths
from symop.graph.lengths import Symbol
from symop.graph.nodes import Apply, Array, Type, Variable
from symop.graph.op import Op
from symop.graph.requirements import Requirement, take_ready


@dataclass(frozen=True, eq=False, repr=False)
class RegionOp(Op):
    """An op that runs `graphs` some number of times, perhaps never.

    Every graph has one parameter for each of the node's inputs but the first, which controls them. Each
    has its own checks, which run only when it does. `lifted` are the conditions on lengths that the graph
    around it takes on instead, since they decide how the inner graphs broadcast.
    """

    graphs: tuple[FunctionGraph, ...]
    lifted: tuple[Requirement, ...] = field(default=(), kw_only=True)
    #: Once `graphs` are made of kernels, the graphs that `perform` runs in their place.
    unfused: tuple[FunctionGraph, ...] = field(default=(), kw_only=True)

    def parameter_types(self, inputs: Sequence[Variable]) -> list[Type]:
        """The types of the graphs' parameters, for a node with these inputs."""
        raise NotImplementedError

    def with_graphs(self, graphs: Sequence[FunctionGraph], **changes: Any) -> Any:
        """This op with graphs that are being compiled, and so check all that they need themselves."""
        return replace(self, graphs=tuple(graphs), lifted=(), **changes)

    def requirements(self, node: Apply) -> Iterator[Requirement]:
        return iter(self.lifted)

    @property
    def runs_in_python(self) -> bool:
        return False

    @cached_property
    def can_fail(self) -> bool:  # type: ignore[override]
        nodes = (node for graph in self.graphs for node in graph.nodes)
        return any(g.requirements for g in self.graphs) or any(
            n.op.can_fail or n.op.defines_length for n in nodes
        )

    @cached_property
    def _interpreters(self) -> list[tuple[Interpreter, list[Requirement]]]:
        made = []
        for graph in self.unfused or self.graphs:
            later = list(graph.requirements)
            on_entry = take_ready(later, graph.given_symbols)
            made.append((Interpreter(graph.inputs, graph.outputs, graph.toposort(), later), on_entry))
        return made

    def run_graph(self, k: int, arrays: Sequence[Array]) -> list[Array]:
        """The outputs of graph `k`, computed with NumPy."""
        (interpreter, on_entry), lengths = self._interpreters[k], dict(current_lengths.get())
        for parameter, array in zip(interpreter.inputs, arrays, strict=True):
            lengths.update(
                (n, m)
                for n, m in zip(parameter.type.shape, array.shape, strict=True)
                if isinstance(n, Symbol)
            )
        for requirement in on_entry:
            requirement.check(lengths)
        return interpreter(arrays, lengths)

    def __repr__(self) -> str:
        return str(self)

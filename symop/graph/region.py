"""Ops that own inner graphs: a loop's body, a branch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from symop.graph.forks import cached_property
from symop.graph.function_graph import FunctionGraph
from symop.graph.interpreter import Interpreter, current_lengths, current_performer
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

    The first `carries` parameters are updated by each run. Their last values are the node's first outputs.
    """

    graphs: tuple[FunctionGraph, ...] = ()
    carries: int = 0
    lifted: tuple[Requirement, ...] = field(default=(), kw_only=True)
    #: Once `graphs` are made of kernels, the graphs that `perform` runs in their place.
    unfused: tuple[FunctionGraph, ...] = field(default=(), kw_only=True)
    #: The carries that overwrite their initial values.
    inplace: tuple[int, ...] = field(default=(), kw_only=True)
    #: What a listing calls each graph.
    roles: ClassVar[tuple[str, ...]]

    def parameter_types(self, inputs: Sequence[Variable]) -> list[Type]:
        """The types of the graphs' parameters, for a node with these inputs."""
        raise NotImplementedError

    def with_graphs(self, graphs: Sequence[FunctionGraph], **changes: Any) -> Any:
        """This op with graphs that are being compiled, and so check all that they need themselves."""
        return replace(self, graphs=tuple(graphs), lifted=(), **changes)

    def witnessed(self, inputs: Sequence[Variable]) -> tuple[list[Variable], Variable]:
        """The outputs of a compiled op on `inputs`, and one more that costs nothing but makes it run."""
        raise NotImplementedError

    @property
    def has_checks(self) -> bool:
        """Whether it has to run even if nothing reads its results."""
        return any(
            graph.requirements or any(x.owner and x.owner.op.can_fail for x in graph.effects)
            for graph in self.graphs
        )

    @property
    def destroy_map(self) -> Mapping[int, Sequence[int]]:
        return {k: [1 + k] for k in self.inplace}

    def overwriting(self, node: Apply, pairs: Mapping[int, int]) -> Op | str:
        if not all(
            k < self.carries and i == 1 + k and node.inputs[i].type.value is None for k, i in pairs.items()
        ):
            return "only a carry can take over the memory of its initial value"
        return self if tuple(pairs) == self.inplace else replace(self, inplace=tuple(pairs))

    def edits(self, node: Apply) -> Mapping[int, int]:
        return {k: 1 + k for k in range(self.carries)}

    def requirements(self, node: Apply) -> Iterator[Requirement]:
        return iter(self.lifted)

    @property
    def runs_in_python(self) -> bool:
        return False

    @cached_property
    def can_fail(self) -> bool:
        nodes = (node for graph in self.graphs for node in graph.nodes)
        return any(g.requirements for g in self.graphs) or any(
            n.op.can_fail or n.op.defines_length or n.op.runs_in_python for n in nodes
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
        return interpreter(arrays, lengths, run=current_performer.get())

    def __repr__(self) -> str:
        return str(self)


def nested_nodes(graph: FunctionGraph) -> Iterator[Apply]:
    """The nodes of `graph` in order, each followed by those of the graphs that it owns."""
    for node in graph.toposort():
        yield node
        for inner in node.op.graphs if isinstance(node.op, RegionOp) else ():
            yield from nested_nodes(inner)

"""A graph bound to one call's arguments, so that it can be run in NumPy again and again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from symop.graph.errors import IndexingError
from symop.graph.function_graph import FunctionGraph
from symop.graph.interpreter import Interpreter, Performer, perform
from symop.graph.lengths import Symbol
from symop.graph.nodes import Apply, Array, Variable
from symop.tensor.checks import CheckIndex

#: What a run came to: its results and then its updates, or the error that stopped it.
Outcome = list[Array] | Exception


def input_lengths(inputs: Sequence[Variable], arrays: Sequence[Array]) -> dict[Symbol, int]:
    """The value of each symbol that is a length of an input."""
    return {
        length: found
        for x, array in zip(inputs, arrays, strict=True)
        for length, found in zip(x.type.shape, array.shape, strict=True)
        if isinstance(length, Symbol)
    }


@dataclass(frozen=True)
class Evaluation:
    """With `any_index`, bad indices count as 0: if their value is never needed, the results are the same."""

    interpreter: Interpreter
    arrays: Sequence[Array]
    lengths: Mapping[Symbol, int]
    any_index: bool = False

    @classmethod
    def of(cls, graph: FunctionGraph, arrays: Sequence[Array], any_index: bool = False) -> Evaluation:
        """A whole graph, on a value for each of its inputs."""
        interpreter = Interpreter(graph.inputs, graph.outputs, graph.toposort(), graph.requirements)
        return cls(interpreter, arrays, input_lengths(graph.inputs, arrays), any_index)

    def __call__(self, run: Performer = perform) -> Outcome:
        """The outcome when `run` computes each node."""

        def forgiving(node: Apply, inputs: Sequence[Array]) -> list[Array]:
            try:
                return run(node, inputs)
            except IndexingError:
                if not isinstance(node.op, CheckIndex):
                    raise
                return [np.zeros(inputs[0].shape, np.int64)]

        try:
            return self.interpreter(self.arrays, self.lengths, run=forgiving if self.any_index else run)
        except MemoryError:
            raise
        except Exception as error:
            return error

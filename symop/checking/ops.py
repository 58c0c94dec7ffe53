"""Finds the op of the user's whose native code or inplace variant is wrong, at any depth of loops.

The graph runs in NumPy. At each such node, the op and its variant are built alone and given the same inputs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from symop.checking.evaluation import Evaluation, Outcome
from symop.checking.reference import Reference
from symop.codegen.fuse.kernels import make_kernels
from symop.codegen.target import CPU
from symop.compile.options import Options
from symop.compile.pipeline import native_program
from symop.compile.programs import NativeProgram
from symop.graph.errors import CheckError, SymopError
from symop.graph.function_graph import FunctionGraph
from symop.graph.interpreter import found_lengths, perform
from symop.graph.nodes import Apply, Array, Variable
from symop.graph.op import Op
from symop.graph.origin import located
from symop.graph.region import nested_nodes
from symop.graph.registry import entry_of
from symop.rewrite.trace import Trace
from symop.tensor.c_op import COp
from symop.tensor.shapes import length_variable

_MOST_RUNS_OF_A_NODE = 100


def op_error(trace: Trace, evaluation: Evaluation, options: Options, symptom: str) -> CheckError | None:
    """The error for the first such op, given the `evaluation` of the graph before it became kernels."""
    judge = _Judge(trace, options)
    if judge.final:
        evaluation(judge.perform)
    if judge.verdict is None:
        return None
    node, op, problem = judge.verdict
    return CheckError(f"{located(problem, node.origin)}\nSo {symptom}", "kernel", str(op), node.origin)


class _Judge:
    def __init__(self, trace: Trace, options: Options) -> None:
        self._options = replace(options, device_results=False)
        #: The op that computes each of the user's nodes in the end.
        self.final = {
            node.outputs[0].unfused: node.op
            for node in nested_nodes(trace.graph)
            if (isinstance(node.op, COp) or node.op.runs_in_python)
            if not (entry_of(node.op) or node.op.defines_length or found_lengths(node))
        }
        self.verdict: tuple[Apply, Op, str] | None = None
        self._runs: Counter[Variable] = Counter()
        self._programs: dict[object, NativeProgram] = {}

    def perform(self, node: Apply, inputs: Sequence[Array]) -> list[Array]:
        results, key = perform(node, inputs), node.outputs[0].unfused
        if key in self.final and self.verdict is None and self._runs[key] < _MOST_RUNS_OF_A_NODE:
            self._runs[key] += 1
            self._judge(node, self.final[key], inputs, results)
        return results

    def _judge(self, node: Apply, final: Op, inputs: Sequence[Array], results: Sequence[Array]) -> None:
        arrays = [array.copy() for x, array in zip(node.inputs, inputs, strict=True) if x.type.value is None]
        reference = Reference(Evaluation.of(_alone(node, node.op, inputs, results), arrays))
        labels = [f"its output {y.index}" for y in node.outputs]
        suspects = (
            [] if node.op.runs_in_python else [(node.op, f"the native code of {node.op} differs from NumPy")]
        )
        if final.destroy_map != node.op.destroy_map:
            suspects.append((final, f"the inplace variant {final} differs from {node.op}"))
        for op, title in suspects:
            key = node, op is final, *(x.shape for x in (*inputs, *results))
            key += tuple(int(n) for x, n in zip(node.inputs, inputs, strict=True) if x.type.value is not None)
            if key not in self._programs:
                alone = Trace(_alone(node, op, inputs, results))
                make_kernels(alone, self._options.machine or CPU, fuse=False)
                self._programs[key] = native_program(alone.graph, self._options, "list")
            if mismatch := reference.mismatch(_outcome(self._programs[key], arrays)):
                self.verdict = node, op, f"{title}: {mismatch.text(labels)}"
                return


def _alone(node: Apply, op: Op, inputs: Sequence[Array], results: Sequence[Array]) -> FunctionGraph:
    """The graph of `op` alone, for the very shapes of these arrays."""

    def like(x: Variable, array: Array) -> Any:
        if x.type.value is not None:
            return length_variable(int(array))
        return replace(x.type, shape=array.shape).variable(x.name)

    operands, outputs = list(map(like, node.inputs, inputs)), list(map(like, node.outputs, results))
    Apply.trusted(op, operands, outputs, node.origin)
    return FunctionGraph([x for x in operands if x.type.value is None], outputs)


def _outcome(program: NativeProgram, arrays: Sequence[Array]) -> Outcome:
    try:
        results: list[Array] = program.run([array.copy() for array in arrays])
    except SymopError as error:
        return error
    return results

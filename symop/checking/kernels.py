"""Finds the kernel or routine whose native result is wrong.

The program is built once more with every intermediate value as a result. Each step is then judged by itself:
against NumPy on the very inputs that it had.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from symop.checking.evaluation import Evaluation, input_lengths
from symop.checking.reference import Reference
from symop.codegen.fuse.kernels import make_kernels
from symop.codegen.kernel import Kernel
from symop.codegen.target import CPU
from symop.compile.options import Options
from symop.compile.pipeline import native_program
from symop.graph.errors import CheckError
from symop.graph.function_graph import FunctionGraph
from symop.graph.interpreter import Interpreter, defined_symbol
from symop.graph.lengths import Symbol
from symop.graph.listing import node_line
from symop.graph.nodes import Apply, Array, Shared, Variable
from symop.graph.origin import located
from symop.graph.region import nested_nodes
from symop.graph.traversal import toposort
from symop.rewrite.trace import Trace

_MOST_LINES = 12


def steps_before(trace: Trace, *stages: str) -> int:
    """How many steps come before the first of any of `stages`."""
    return next((step.index for step in trace if step.stage in stages), len(trace))


def _computes(node: Apply) -> bool:
    return isinstance(node.op, Kernel) or not (node.op.view_map or node.outputs[0].type.value is not None)


def _native_values(trace: Trace, k: int, arrays: Sequence[Array], options: Options) -> dict[Variable, Array]:
    """The inputs, and the native value of everything that is computed after `k` steps."""
    nodes = trace.nodes_at(k)
    copies = {x: x.clone() for x in trace.graph.inputs}
    for node in nodes:
        twin = node.clone([copies.get(x, x) for x in trace.inputs_at(k, node)])
        copies.update(zip(node.outputs, twin.outputs, strict=True))
    wanted = [y for node in nodes if _computes(node) for y in node.outputs]
    effects = trace.inputs_at(k, trace.graph.sink)[: len(trace.graph.effects)]
    inputs, outputs, effects = (
        [copies.get(x, x) for x in xs] for xs in (trace.graph.inputs, wanted, effects)
    )
    graph = FunctionGraph(inputs, outputs, effects, trace.graph.requirements)
    arguments = [a.copy() for x, a in zip(inputs, arrays, strict=True) if not isinstance(x, Shared)]
    results = native_program(graph, replace(options, device_results=False), "list").run(arguments)
    return dict(zip([*trace.graph.inputs, *wanted], [*arrays, *results], strict=True))


def _part(
    trace: Trace, k: int, outputs: Sequence[Variable], known: Mapping[Variable, Array], lengths: Any
) -> tuple[list[Apply], Evaluation]:
    """The nodes between what is `known` and `outputs` after `k` steps, and their evaluation."""
    nodes = toposort(outputs, known, lambda node: trace.inputs_at(k, node))
    copies: dict[Variable, Variable] = {}
    twins = []
    for node in nodes:
        twins.append(node.clone([copies.get(x, x) for x in trace.inputs_at(k, node)]))
        copies.update(zip(node.outputs, twins[-1].outputs, strict=True))
    inputs = list({x: None for twin in twins for x in twin.inputs if x in known})
    interpreter = Interpreter(inputs, [copies[y] for y in outputs], twins)
    return nodes, Evaluation(interpreter, [known[x] for x in inputs], lengths)


def _name(trace: Trace, node: Apply) -> str:
    if not isinstance(node.op, Kernel):
        return str(node.op)
    kernels = [n.op.nests for n in nested_nodes(trace.graph) if isinstance(n.op, Kernel)]
    return next(f"kernel{i}" for i, nests in enumerate(kernels, 1) if nests is node.op.nests)


def kernel_error(trace: Trace, arrays: Sequence[Array], options: Options, symptom: str) -> CheckError | None:
    """The error for the first native step that is wrong by itself, if there is one."""
    if steps_before(trace, "lowering", "fusion") == len(trace):
        # Without fusion and inplace, a function's trace stops short of its kernels.
        trace = Trace(trace.graph_at(len(trace)))
        make_kernels(trace, options.machine or CPU, fuse=False)
    last = next((step.index for step in trace if step.stage == "inplace" and not step.inner), len(trace))
    try:
        native = _native_values(trace, last, arrays, options)
    except Exception:  # The program fails, and so shows none of its values.
        return None
    known = {x: native[x] for x in trace.graph.inputs}
    lengths: dict[Symbol, int] = input_lengths(trace.graph.inputs, arrays)
    made_in = {step.new[0].owner: step for step in trace[:last] if step.new}
    for node in trace.nodes_at(last):
        if (symbol := defined_symbol(node.outputs[0])) is not None:
            if isinstance(value := _part(trace, last, node.outputs, known, lengths)[1](), Exception):
                return None
            known[node.outputs[0]], lengths[symbol] = value[0], int(value[0])
        elif _computes(node):
            step = made_in[node] if isinstance(node.op, Kernel) else None
            k, old, new = (step.index, step.old, step.new) if step else (last, node.outputs, node.outputs)
            nodes, evaluation = _part(trace, k, old, known, lengths)
            if mismatch := Reference(evaluation).mismatch([native[y] for y in new]):
                name = _name(trace, node)
                title = f"{name}, {node.op}," if step else f"the native code of {name}"
                lines = [
                    f"  {node_line(n, trace.labels, trace.inputs_at(k, n))}   # {n.origin}" for n in nodes
                ]
                shown = lines if len(lines) <= _MOST_LINES else ["  ...", *lines[-_MOST_LINES:]]
                own = mismatch.text([f"its result {trace.labels(y)}" for y in old])
                source = old[mismatch.position or 0].origin or node.origin
                heading = located(f"{title} differs from NumPy: {own}", source)
                return CheckError("\n".join([heading, *shown, f"So {symptom}"]), "kernel", name, source)
            known.update((y, native[y]) for y in node.outputs)
            lengths |= input_lengths(node.outputs, [native[y] for y in node.outputs])
    return None

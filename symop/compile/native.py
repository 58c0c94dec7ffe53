"""Joins a generated C program to the runtime that builds and calls it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from symop.codegen.c_program import print_program
from symop.compile.programs import Form, in_form, never
from symop.graph.cell import locked, set_all
from symop.graph.function_graph import FunctionGraph
from symop.graph.interpreter import check_result_shape, perform
from symop.graph.lengths import depends_on_data
from symop.graph.nodes import Apply, Array, Shared, Variable
from symop.runtime.program import ArraySpec, HostOp, NativeProgram
from symop.runtime.toolchain import Toolchain


def _specs(variables: Sequence[Variable]) -> tuple[ArraySpec, ...]:
    return tuple(ArraySpec(x.dtype, x.ndim) for x in variables)


def _run_in_python(node: Apply, inputs: list[Array], outputs: list[Array]) -> None:
    # The op gets copies, since it may keep them and the workspace will be used again.
    with np.errstate(all="ignore"):
        results = perform(node, [array.copy() for array in inputs])
    for result, output in zip(results, outputs, strict=True):
        check_result_shape(node, result, output.shape)
        output[...] = result


class CompiledProgram:
    """A graph as C."""

    def __init__(self, graph: FunctionGraph, name: str, form: Form, toolchain: Toolchain) -> None:
        self.generated = generated = print_program(graph, name, toolchain.vector_bytes)
        self.source = generated.source
        shared = [x for x in graph.inputs if isinstance(x, Shared)]
        self._form, self._cells = form, [x.cell for x in shared]
        self._resized = [
            x.cell for x, new in graph.updates.items() if isinstance(x, Shared) and new.type != x.type
        ]
        sizes = [size for size in generated.products if isinstance(size, int)]
        self._native = NativeProgram(
            self.source,
            toolchain=toolchain,
            inputs=_specs([x for x in graph.inputs if not isinstance(x, Shared)]),
            cells=self._cells,
            written=[x in generated.memory.commits for x in shared],
            constants=[x.data for x in generated.memory.constants],
            outputs=[
                ArraySpec(x.dtype, x.ndim, depends_on_data(*x.type.shape)) for x in generated.memory.results
            ],
            host_ops=[
                HostOp(_specs(node.inputs), _specs(node.outputs), partial(_run_in_python, node))
                for node in generated.host_nodes
            ],
            largest_product=max(sizes, default=0) if len(sizes) == len(generated.products) else -1,
            explain=lambda check, *values: generated.failures[check](*values),
            form="list" if self._resized else form,
        )
        self.fast: Callable[..., Any] = never if self._resized else self._native.fast

    def run(self, arrays: Sequence[Array]) -> Any:
        if not self._resized:
            results = self._native.fast(*arrays)
            return self._native.run(arrays) if results is NotImplemented else results
        with locked(self._cells):
            if (results := self._native.run(arrays)) is NotImplemented:
                return results
            count = len(results) - len(self._resized)
            set_all(self._resized, results[count:])
        return in_form(results[:count], self._form)

"""Joins a generated C program to the runtime that builds and calls it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from symop.codegen.c.file import Callback
from symop.codegen.c.program import print_program
from symop.compile.programs import Form
from symop.graph.cell import Cell
from symop.graph.function_graph import FunctionGraph
from symop.graph.interpreter import check_result_shape, measured, perform
from symop.graph.lengths import depends_on_data
from symop.graph.nodes import Apply, Array, Shared, Variable
from symop.runtime.operands import ArraySpec, HostOp
from symop.runtime.toolchain import Toolchain


def _specs(variables: Sequence[Variable]) -> tuple[ArraySpec, ...]:
    return tuple(ArraySpec(x.dtype, x.ndim) for x in variables)


def _host_op(node: Apply, kind: Callback) -> HostOp:
    if kind == "run":
        return HostOp(_specs(node.inputs), _specs(node.outputs), partial(_run_in_python, node))
    if kind == "measure":
        return HostOp(_specs(node.inputs), (ArraySpec("int64", 1),), partial(_measure_in_python, node))
    return HostOp((), _specs(node.outputs), partial(_copy_results, node))


def _run_in_python(node: Apply, inputs: list[Array], outputs: list[Array]) -> None:
    with np.errstate(all="ignore"):
        _copy_results(node, perform(node, inputs), outputs)


def _measure_in_python(node: Apply, inputs: list[Array], outputs: list[Array]) -> list[Array]:
    with np.errstate(all="ignore"):
        results = perform(node, inputs)
    outputs[0][...] = list(measured(node, results).values())
    return results


def _copy_results(node: Apply, results: list[Array], outputs: list[Array]) -> None:
    for result, output in zip(results, outputs, strict=True):
        check_result_shape(node, result, output.shape)
        output[...] = result


class CompiledProgram:
    """A graph as C. For a profile it is `timed`, and runs on `cells` in place of the shared ones."""

    def __init__(
        self,
        graph: FunctionGraph,
        name: str,
        form: Form,
        toolchain: Toolchain,
        *,
        cells: Sequence[Cell] | None = None,
        timed: bool = False,
        check: bool = False,
    ) -> None:
        from symop.runtime.program import NativeProgram  # It needs cffi, as no other target does.

        self.graph = graph
        self.generated = generated = print_program(graph, name, toolchain.vector_bytes, timed, check)
        self.source = generated.source
        shared = [x for x in graph.inputs if isinstance(x, Shared)]
        self._cells = list(cells or [x.cell for x in shared])
        cell_of: dict[Variable, Cell] = dict(zip(shared, self._cells, strict=True))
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
            host_ops=[_host_op(node, kind) for node, kind in generated.callbacks],
            restarts=generated.stands_in or any(slot.late for slot in generated.memory.slots),
            pauses=generated.pauses > 0,
            largest_product=max(sizes, default=0) if len(sizes) == len(generated.products) else -1,
            explain=lambda check, *values: generated.failures[check](*values),
            form=form,
            replaced=[cell_of[x] for x, new in graph.updates.items() if new.type != x.type],
        )
        self.direct_call = self._native.direct_call
        self.fast: Callable[..., Any] = self._native.fast

    @property
    def clock(self) -> list[int]:
        assert self.generated.clock is not None
        times: list[int] = self.generated.clock.data.tolist()
        return times

    def run(self, arrays: Sequence[Array]) -> Any:
        results = self._native.fast(*arrays)
        return self._native.run(arrays) if results is NotImplemented else results

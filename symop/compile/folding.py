"""Folds large formulas of constants, and folds long functions with the target's own maths.

NumPy's last bits are not a compiled program's, and `tanh(x) - tanh(c)` must be zero when x equals c.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

import symop.tensor as st
from symop.codegen.c.program import print_program
from symop.codegen.fuse.kernels import make_kernels
from symop.codegen.target import CPU
from symop.compile.native import CompiledProgram
from symop.graph.dtypes import is_float
from symop.graph.errors import SymopError
from symop.graph.function_graph import FunctionGraph
from symop.graph.interpreter import Interpreter, perform
from symop.graph.nodes import Apply, Array, Constant, Variable
from symop.graph.op import Op
from symop.graph.region import RegionOp
from symop.graph.registry import entry_of
from symop.graph.traversal import toposort
from symop.loops.definitions import Pointwise
from symop.loops.stages import typical_size
from symop.rewrite.constants import fold_constants
from symop.rewrite.rules import Replacement, Rule, decline
from symop.rewrite.trace import Trace
from symop.runtime.toolchain import Toolchain
from symop.tensor.elemwise import Elemwise
from symop.tensor.ranges import Iota
from symop.tensor.shapes import LengthOp
from symop.tensor.views import View

# The elements of an array that folding may make of smaller ones, and of all such arrays.
_LARGEST_MADE, _MOST_MADE = 2**23, 2**25


def native_folding(toolchain: Toolchain | None) -> Rule:
    """`fold_constants` for generated code, which can run while compiling only if it has a `toolchain`."""
    return replace(fold_constants, function=partial(_fold, toolchain))


def _needs_target(node: Apply) -> bool:
    return isinstance(node.op, Elemwise) and node.op.native.is_long and is_float(node.outputs[0].dtype)


def _fold(toolchain: Toolchain | None, node: Apply) -> Replacement:
    if not (isinstance(folded := fold_constants(node), list) and _needs_target(node)):
        return folded
    if toolchain is None:
        return decline("only the target can give its last bits")
    return list(map(st.constant, _perform(toolchain, node, [x.data for x in node.inputs])))


def _perform(toolchain: Toolchain | None, node: Apply, inputs: Sequence[Array]) -> list[Array]:
    if toolchain is None or not _needs_target(node):
        return perform(node, inputs)
    operands = np.broadcast_arrays(*inputs)
    program = _program(node.op, node.outputs[0].dtype, len(operands), toolchain)
    return [program.run([np.ascontiguousarray(x).ravel() for x in operands]).reshape(operands[0].shape)]


def fold_formulas(trace: Trace, toolchain: Toolchain | None, native: bool) -> None:
    """Computes the large values that follow from constants alone, each formula in one step.

    A value that is larger than its constants is worth its memory only if it takes real work.
    """
    given: dict[Variable, float] = {}
    costly: set[Variable] = set()
    for node in trace.graph.toposort():
        if _can_fold(node, given) and (toolchain or not native or not _needs_target(node)):
            sizes = [x.data.size if isinstance(x, Constant) else given[x] for x in node.inputs]
            if max(map(_size, node.outputs)) <= max(sum(sizes), _LARGEST_MADE):
                given.update(dict.fromkeys(node.outputs, max(sizes, default=0)))
                if _is_work(node) or not costly.isdisjoint(node.inputs):
                    costly.update(node.outputs)
    wanted = [
        x
        for x in given
        if any(not reader.outputs or reader.outputs[0] not in given for reader, _ in x.clients)
    ]
    room = float(_MOST_MADE)
    while wanted:
        x = wanted.pop()
        if x.owner is None or x.owner not in trace.graph.nodes or not x.clients:
            continue
        node = x.owner
        if isinstance(node.op, View | Iota) or _size(x) > given[x] + (room if x in costly else 0):
            wanted += [y for y in node.inputs if y in given]
            continue
        room -= max(_size(x) - given[x], 0)
        # What raises is left for the call to do.
        with suppress(SymopError, MemoryError):
            results = Interpreter([], node.outputs, toposort([x]))([], {}, run=partial(_perform, toolchain))
            pairs = list(zip(node.outputs, map(st.constant, results), strict=True))
            trace.apply(pairs, fold_constants.name, fold_constants.stage, fold_constants.doc, node.origin)


def _size(x: Variable) -> float:
    return typical_size(x.type.shape)


def _can_fold(node: Apply, known: Container[Variable]) -> bool:
    op, shapes = node.op, [y.type.shape for y in node.outputs]
    return (
        all(isinstance(x, Constant) or x in known for x in node.inputs)
        and all(isinstance(n, int) for shape in shapes for n in shape)
        and entry_of(op) is not None
        and not isinstance(op, RegionOp | LengthOp)
    )


def _is_work(node: Apply) -> bool:
    """Whether a node takes much longer than reading its result from memory does."""
    definition = node.op.lowering(node)
    return not isinstance(definition, Pointwise) or definition.cost > CPU.cheap


@cache
def _program(op: Op, dtype: str, arity: int, toolchain: Toolchain) -> CompiledProgram:
    inputs = [st.vector(dtype=dtype, shape=("n",)) for _ in range(arity)]
    trace = Trace(FunctionGraph(inputs, [op(*inputs)]))
    make_kernels(trace, CPU, fuse=True)
    return CompiledProgram(
        inputs, partial(print_program, trace.graph, str(op), toolchain.vector_bytes), "single", toolchain
    )

"""Folds the long functions of constants with the target's own maths.

NumPy's last bits are not a compiled program's, and `tanh(x) - tanh(c)` must be zero when x equals c.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

import numpy as np

import symop.tensor as st
from symop.codegen.c.program import print_program
from symop.codegen.fuse.kernels import make_kernels
from symop.codegen.target import CPU
from symop.compile.native import CompiledProgram
from symop.graph.dtypes import is_float
from symop.graph.function_graph import FunctionGraph
from symop.graph.nodes import Apply
from symop.rewrite.constants import fold_constants
from symop.rewrite.rules import Replacement, Rule, decline
from symop.rewrite.trace import Trace
from symop.runtime.toolchain import Toolchain
from symop.tensor.elemwise import Elemwise


def native_folding(toolchain: Toolchain | None) -> Rule:
    """`fold_constants` for generated code, which can run while compiling only if it has a `toolchain`."""
    return replace(fold_constants, function=partial(_fold, toolchain))


def _fold(toolchain: Toolchain | None, node: Apply) -> Replacement:
    folded, op, dtype = fold_constants(node), node.op, node.outputs[0].dtype
    if not (isinstance(folded, list) and isinstance(op, Elemwise) and op.native.is_long and is_float(dtype)):
        return folded
    if toolchain is None:
        return decline("only the target can give its last bits")
    operands = np.broadcast_arrays(*(x.data for x in node.inputs))
    result = _program(op, dtype, len(operands), toolchain).run([x.flatten() for x in operands])
    return [st.constant(result.reshape(operands[0].shape))]


@cache
def _program(op: Elemwise, dtype: str, arity: int, toolchain: Toolchain) -> CompiledProgram:
    inputs = [st.vector(dtype=dtype, shape=("n",)) for _ in range(arity)]
    trace = Trace(FunctionGraph(inputs, [op(*inputs)]))
    make_kernels(trace, CPU, fuse=True)
    return CompiledProgram(
        inputs, partial(print_program, trace.graph, op.name, toolchain.vector_bytes), "single", toolchain
    )

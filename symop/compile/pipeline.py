"""The passes, in order: from the user's graph to a program for one set of assumptions about lengths."""

from __future__ import annotations

from dataclasses import dataclass

from symop.codegen.fusion import RULE as FUSE
from symop.codegen.fusion import make_kernels
from symop.compile.native import CompiledProgram
from symop.compile.options import Options
from symop.compile.programs import Form, NumpyProgram, Program
from symop.compile.signature import Signature
from symop.rewrite.assumptions import Assumptions
from symop.rewrite.engine import Engine
from symop.rewrite.inplace import RULE as SWAP
from symop.rewrite.inplace import swap_inplace
from symop.rewrite.specialize import specialize
from symop.rewrite.trace import Trace
from symop.runtime.support import prefetch
from symop.tensor.products import MatMul, uses_gemm

#: Each entry's stages run together until none of their rules fires. Stabilisation comes first, while the
#: formulas are still as the user spelled them; GEMMs last, once nothing else will change a product.
_ROUNDS = (
    ("user", "stabilize", "constants"),
    ("user", "constants", "shapes", "algebra", "sparse"),
    ("gemm", "constants"),
)


@dataclass(frozen=True)
class Variant:
    """One compiled program, and how its graph came about."""

    trace: Trace
    program: Program
    #: With `check=True`, what calls go through in place of `program`.
    checked: Program | None = None


def build_variant(signature: Signature, assumptions: Assumptions, options: Options, form: Form) -> Variant:
    """Runs every pass."""
    graph = specialize(
        [*signature.inputs, *signature.shared], signature.outputs, signature.updates, assumptions
    )
    trace = Trace(graph)
    if options.toolchain:
        # The runtime's own parts build in the background meanwhile.
        products = any(isinstance(node.op, MatMul) and uses_gemm(*node.inputs) for node in graph.nodes)
        prefetch(options.toolchain, products=products)
    for stages in _ROUNDS:
        Engine(trace, options.rules_of(*stages), options.runs("merge"), assumptions).run()
    if options.toolchain is None:
        return Variant(trace, NumpyProgram(graph, form))
    # With neither stage on there is nothing to show, so the function's graph keeps the user's nodes.
    lowered = (
        trace
        if options.runs("fusion", FUSE) or options.runs("inplace", SWAP)
        else Trace(trace.graph_at(len(trace)))
    )
    make_kernels(lowered, fuse=options.runs("fusion", FUSE))
    if options.runs("inplace", SWAP):
        swap_inplace(lowered)
    return Variant(trace, CompiledProgram(lowered.graph, options.name, form, options.toolchain))

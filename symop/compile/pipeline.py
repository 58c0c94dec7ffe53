"""The passes, in order: from the user's graph to a program for one set of assumptions about lengths."""

from __future__ import annotations

from dataclasses import dataclass

from symop.compile.options import Options
from symop.compile.programs import Form, Program, make_program
from symop.compile.signature import Signature
from symop.rewrite.assumptions import Assumptions
from symop.rewrite.engine import Engine
from symop.rewrite.specialize import specialize
from symop.rewrite.trace import Trace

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


def build_variant(signature: Signature, assumptions: Assumptions, options: Options, form: Form) -> Variant:
    """Runs every pass."""
    graph = specialize([*signature.inputs, *signature.shared], signature.outputs, signature.updates, assumptions)
    trace = Trace(graph)
    for stages in _ROUNDS:
        Engine(trace, options.rules_of(*stages), merge=options.runs("merge")).run()
    return Variant(trace, make_program(graph, options, form))

"""Hands a thin product to the runtime's GEMM when loops could gain nothing by fusing with it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from symop.graph.dtypes import is_float
from symop.graph.lengths import typical
from symop.graph.nodes import Apply, Variable
from symop.loops.definitions import Definition
from symop.rewrite.patterns import made_by, used_once
from symop.rewrite.rules import Replacement, fixed
from symop.tensor.products import WIDE, MatMul, gemm_routine, uses_gemm
from symop.tensor.views import DimShuffle

_LARGE = 2**18


@dataclass(frozen=True)
class StreamedMatMul(MatMul):
    """A product that is a routine whatever its shape. Only a graph on its way to C has this op."""

    def lowering(self, node: Apply) -> Definition:
        return gemm_routine(node, 0, 1, [None] * 3)


def _is_lone_matrix(x: Variable) -> bool:
    sides = [typical(n) for n in x.type.shape[-2:]]
    while used_once(x) and (inputs := made_by(x, DimShuffle)):
        x = inputs[0]
    return x.owner is None and used_once(x) and min(sides) >= WIDE and math.prod(sides) >= _LARGE


@fixed("lowering", MatMul)
def stream_product(node: Apply) -> Replacement:
    """A vector times a large input that nothing else reads goes to GEMM, which picks loops at the call."""
    if (
        is_float(node.inputs[0].dtype)
        and not uses_gemm(*node.inputs)
        and any(map(_is_lone_matrix, node.inputs))
    ):
        return [StreamedMatMul()(*node.inputs)]
    return None

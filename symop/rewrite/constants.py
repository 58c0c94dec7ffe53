"""Constant folding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symop.graph.errors import SymopError
from symop.graph.interpreter import check_result_shape, perform
from symop.graph.lengths import Shape, at_most, product
from symop.graph.nodes import Apply, Constant
from symop.graph.op import Op
from symop.rewrite.rules import Replacement, built_in, decline
from symop.tensor.broadcast import BroadcastTo
from symop.tensor.inputs import constant
from symop.tensor.primitive import Primitive
from symop.tensor.ranges import Iota
from symop.tensor.shapes import LengthValue

_SMALL = 1024
# The trace keeps what each step makes. So a larger result waits until its whole formula can be one step.
_LARGE = 2**14


def worth_folding(shape: Shape, operands: Sequence[Shape]) -> bool:
    """Whether a result has a static shape, and is not much larger than its constant operands."""
    if not all(isinstance(n, int) for n in shape):
        return False
    return at_most(product(shape), _SMALL) or at_most(product(shape), sum(map(product, operands)))


@built_in("constants", Op)
def fold_constants(node: Apply) -> Replacement:
    """A node whose inputs are all constants is computed now."""
    if not all(isinstance(x, Constant) for x in node.inputs):
        return decline("not all of its inputs are constants")
    if isinstance(node.op, LengthValue):
        return decline("it is a length, known only at the call")
    if not isinstance(node.op, Primitive) or node.op.defines_length:
        return decline("only built-in ops are run at compile time")
    shape = node.outputs[0].type.shape
    if isinstance(node.op, BroadcastTo | Iota) or not all(isinstance(n, int) for n in shape):
        return decline("it is cheaper as a formula than as an array")
    if not worth_folding(shape, [x.type.shape for x in node.inputs]):
        return decline("the result is much larger than the inputs")
    if not at_most(product(shape), _LARGE):
        return decline("it is large, and so is computed later with the rest of its formula")
    try:
        with np.errstate(all="ignore"):
            (result,) = perform(node, [x.data for x in node.inputs])
    except SymopError:
        return decline("it raises, which is left for the call to do")
    except MemoryError:
        return decline("there is no memory for it now")
    check_result_shape(node, result, shape)
    return [constant(result)]

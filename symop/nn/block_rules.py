"""Rules that merge scales, addends and transposes into block products, so that no dense gradient is made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from symop.graph.nodes import Apply
from symop.nn.blocks import TRANSPOSE, SparseBlockGemv, SparseBlockOuter
from symop.rewrite.algebra import has_normal_inverse
from symop.rewrite.patterns import either_way, like_output, made_by, uniform_value, used_once
from symop.rewrite.rules import Replacement, built_in, decline
from symop.rewrite.sparse import STAYS_SPARSE, is_step, keeps_zeros, scaled_like, scaled_operand, unscaled
from symop.tensor.scalars import add, divide, multiply, negative, subtract
from symop.tensor.views import DimShuffle

_NEEDED_ELSEWHERE = "the block product is needed elsewhere too"


def chain_of(variable: Any, op: SparseBlockGemv | SparseBlockOuter) -> tuple[list[Apply], Any]:
    """The nodes of `op` that each add to the one before and end in `variable`, and what the first adds to."""
    chain = []
    while inputs := made_by(variable, op):
        chain.append(variable.owner)
        variable = inputs[0]
    return chain[::-1], variable


def _is_private(chain: Sequence[Apply]) -> bool:
    return all(used_once(node.outputs[0]) for node in chain)


def _rebuilt(chain: Sequence[Apply], start: Any, scale: Callable[[Any], Any] = lambda x: x) -> list[Any]:
    """The chain onto `start`, with each product scaled through its smallest factor."""
    for node in chain:
        assert isinstance(node.op, SparseBlockGemv | SparseBlockOuter)
        factor = node.op.c_inputs.index("alpha" if isinstance(node.op, SparseBlockOuter) else "h")
        inputs = [scale(x) if i == factor else x for i, x in enumerate(node.inputs)]
        start = node.op.on_checked(start, *inputs[1:])
    return [start]


def _merge_addend(node: Apply, op: SparseBlockGemv | SparseBlockOuter) -> Replacement:
    reason = "it does not add or subtract a block product of the result's shape"
    for position, (x, term) in zip((1, 0), either_way(node.inputs), strict=True):
        chain, start = chain_of(term, op)
        if not chain or term.type != node.outputs[0].type:
            continue
        if uniform_value(start) != 0:
            reason = "the block product is already added to something other than zeros"
        elif not _is_private(chain):
            reason = _NEEDED_ELSEWHERE
        elif not chain_of(x, op)[0] and chain_of(unscaled(x)[1], op)[0]:
            reason = STAYS_SPARSE
        elif len(chain) > 1 and uniform_value(chain_of(x, op)[1]) != 0:
            reason = "several block products have to be summed before they are added to anything else"
        elif node.op == subtract and position == 1:
            return _rebuilt(chain, like_output(node, x)[0], negative)
        else:
            return _rebuilt(chain, like_output(node, x if node.op == add else -x)[0])
    return decline(reason)


@built_in("sparse", add, subtract)
def add_into_block_outer(node: Apply) -> Replacement:
    """W + block_outer(zeros, ...) -> block_outer(W, ...), and likewise for a difference."""
    return _merge_addend(node, SparseBlockOuter())


@built_in("sparse", add, subtract)
def add_into_block_gemv(node: Apply) -> Replacement:
    """x + block_gemv(zeros, ...) -> block_gemv(x, ...), and likewise for a difference."""
    return _merge_addend(node, SparseBlockGemv())


def _takes_scale(outer: Apply, scaling: Apply) -> bool:
    """Whether the alpha of `outer` stays in range if it is scaled."""
    divisor = uniform_value(scaling.inputs[1]) if scaling.op == divide else np.float32(1)
    return uniform_value(outer.inputs[5]) in (1, -1) and divisor is not None and has_normal_inverse(divisor)


@built_in("sparse", multiply, divide, negative)
def scale_block_outer(node: Apply) -> Replacement:
    """c * block_outer(zeros, ...) -> block_outer(zeros, ..., alpha=c), for a scalar c."""
    term = scaled_operand(node)
    chain, start = ([], node.inputs[0]) if term is None else chain_of(term, SparseBlockOuter())
    if not chain:
        return decline("it is not a block outer product, negated or scaled by a scalar")
    if not _is_private(chain):
        return decline(_NEEDED_ELSEWHERE)
    if node.op == negative and (negated := made_by(start, negative)):
        return _rebuilt(chain, negated[0], negative)
    if uniform_value(start) != 0:
        return decline("the outer products are added to something other than zeros")
    readers = [reader for reader, _ in node.outputs[0].clients]
    if not all(reader.op in (add, subtract) or scaled_operand(reader) is not None for reader in readers):
        return decline("the result is not only scaled again, or added to something")
    if not (keeps_zeros(node) or all(map(is_step, readers))):
        return decline("its scale may be inf or NaN, which reaches every block")
    if node.op != negative and not (len(chain) == 1 and _takes_scale(chain[0], node)):
        return decline("scaling before the last step could overflow or underflow")
    return _rebuilt(chain, start, partial(scaled_like, node))


@built_in("sparse", DimShuffle)
def transpose_block_outer(node: Apply) -> Replacement:
    """transpose(block_outer(zeros, h, y, i, o)) -> block_outer(zeros, y, h, o, i), as tied weights need."""
    chain, start = chain_of(node.inputs[0], SparseBlockOuter())
    if not chain or node.op != DimShuffle(TRANSPOSE) or uniform_value(start) != 0:
        return decline("it is not the transpose of block outer products added to zeros")
    if not _is_private(chain):
        return decline(_NEEDED_ELSEWHERE)
    result = node.op(start)
    for _, h, y, in_idx, out_idx, alpha in (link.inputs for link in chain):
        result = SparseBlockOuter().on_checked(result, y, h, out_idx, in_idx, alpha)
    return [result]

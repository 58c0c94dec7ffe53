"""Folds the scale and the addend of a large matrix product into one GEMM."""

from __future__ import annotations

import math
from typing import Any

from symop.graph.dtypes import is_float
from symop.graph.nodes import Apply
from symop.rewrite.patterns import either_way, made_by, used_once
from symop.rewrite.rules import Replacement, built_in, decline
from symop.tensor.elemwise import coerce
from symop.tensor.products import Gemm, MatMul, uses_gemm
from symop.tensor.reduce import Reduce
from symop.tensor.scalars import add, multiply, negative, subtract
from symop.tensor.views import DimShuffle, dimshuffle, reshape


def _without_scale(term: Any) -> tuple[Any, Any]:
    """(scale, x) with term = scale * x, taking off signs and a scalar factor that nothing else needs.

    A second factor stays, since the product of the two could be out of range.
    """
    sign, factor = 1, None
    while used_once(term):
        scaled = [(c, x) for c, x in either_way(made_by(term, multiply)) if set(c.type.shape) <= {1}]
        if inner := made_by(term, negative):
            sign, term = -sign, inner[0]
        elif scaled and scaled[0][1].type == term.type and factor is None:
            factor, term = dimshuffle(scaled[0][0], []), scaled[0][1]
        else:
            break
    return coerce(sign, term.dtype) if factor is None else factor if sign == 1 else -factor, term


@built_in("gemm", add, subtract)
def fold_into_gemm(node: Apply) -> Replacement:
    """beta * c + alpha * (a @ b) -> gemm(c, a, b, alpha, beta)."""
    reason = (
        "neither operand is a matrix product of the result's shape, perhaps scaled by a scalar used only here"
    )
    if not is_float(node.outputs[0].dtype):
        return decline("only products of floats are GEMMs")
    for position in (1, 0):
        if not any(made_by(node.inputs[position], op) for op in (MatMul, multiply, negative)):
            continue
        alpha, product = _without_scale(node.inputs[position])
        if not (factors := made_by(product, MatMul)) or product.type != node.outputs[0].type:
            continue
        if not uses_gemm(*factors):
            reason = "the product is small or thin, so it runs as loops that fuse"
        elif not used_once(product):
            reason = "the product is needed elsewhere too"
        else:
            beta, addend = _without_scale(node.inputs[1 - position])
            if node.op == subtract:
                alpha, beta = (-alpha, beta) if position else (alpha, -beta)
            return [Gemm()(addend, *factors, alpha, beta)]
    return decline(reason)


def _matrix_transpose(ndim: int) -> DimShuffle:
    return DimShuffle((*range(ndim - 2), ndim - 1, ndim - 2))


def _transposed(x: Any) -> Any:
    inner = made_by(x, _matrix_transpose(x.ndim))
    return inner[0] if inner and inner[0].ndim == x.ndim else x.mT


@built_in("gemm", DimShuffle)
def transpose_product(node: Apply) -> Replacement:
    """(a @ b).T -> b.T @ a.T: a GEMM reads transposed factors for nothing."""
    product = node.inputs[0]
    factors = made_by(product, MatMul)
    if not factors or node.op != _matrix_transpose(product.ndim):
        return decline("it is not the transpose of a matrix product")
    if not uses_gemm(*factors):
        return decline("the product is small or thin, so it runs as loops that fuse")
    if not used_once(product):
        return decline("the product is needed untransposed too")
    a, b = map(_transposed, factors)
    return [MatMul()(b, a)]


@built_in("gemm", Reduce)
def sum_of_products(node: Apply) -> Replacement:
    """sum(a @ b) over the batch axes -> one product, whose inner axis runs through the batch too."""
    op, products = node.op, node.inputs[0]
    assert isinstance(op, Reduce)
    factors, batch = made_by(products, MatMul), products.type.shape[:-2]
    if not factors or op.combine != add or op.axes != tuple(range(len(batch))):
        return decline("it is not a sum of matrix products over all their batch axes")
    if not used_once(products) or any(x.type.shape[:-2] != batch for x in factors):
        return decline("the products are needed elsewhere too, or a factor is broadcast")
    a, b = (reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])) for x in (factors[0].mT, factors[1]))
    return (
        [MatMul()(a.T, b)]
        if uses_gemm(a.T, b)
        else decline("the products are small or thin, so they run as loops")
    )

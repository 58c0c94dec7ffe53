"""The backward steps of this package's ops: which matrices, columns and samples the cost reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import symop.tensor as st
from symop.autodiff import masks
from symop.autodiff.flows import Flow, Need, as_flow
from symop.autodiff.reading import cleared, own_vjp, pull_back, through_product, with_values
from symop.graph.nodes import Apply
from symop.linalg.banded import SolveBanded
from symop.linalg.convolution import Convolve
from symop.linalg.definite import Cholesky, CholeskyGradient
from symop.linalg.determinants import Slogdet
from symop.linalg.eigen import Eigh, eigh_gradient
from symop.linalg.least_squares import PseudoInverse
from symop.linalg.matrices import MatrixOp
from symop.linalg.orthogonal import QR, qr_gradient
from symop.linalg.singular import SVD, svd_gradient
from symop.linalg.systems import Solve, SolveTriangular, identity_like
from symop.tensor.broadcast import sum_like
from symop.tensor.views import dimshuffle


def matrices_read(node: Apply, flows: Sequence[Any]) -> Any:
    """Which matrices of a node's first input the cost reads any result of, as a mask."""
    rank = node.inputs[0].ndim - 2
    found = [
        masks.any_along(flow.mask, range(rank, flow.gradient.ndim)) for flow in flows if flow is not None
    ]
    return masks.either([None if m is None else dimshuffle(m, [*range(rank), None, None]) for m in found])


def elements_read(node: Apply, matrices: Any, needs: Sequence[Need]) -> Any:
    """The mask of a node's first input, of which some ops read one triangle only."""
    op, a = node.op, node.inputs[0]
    if needs[0] != Need.MASK or not isinstance(op, Cholesky | Eigh | SolveTriangular):
        return matrices
    rows = st.arange(a.shape[-1])[:, None]
    triangle = rows <= rows.T if isinstance(op, SolveTriangular) and op.kind == "upper" else rows >= rows.T
    return masks.both(matrices, masks.settled(st.expand_dims(triangle, tuple(range(a.ndim - 2)))))


@pull_back.register
def _by_matrix(op: MatrixOp, node: Apply, flows: Sequence[Any], needs: Sequence[Need]) -> list[Flow]:
    read, twin = matrices_read(node, flows), node
    if isinstance(op, Slogdet) and read is not None:
        # Its gradient would refuse a singular matrix.
        a, lu, pivots = node.inputs
        twin = with_values(node, [a, st.where(read, lu, identity_like(a)), pivots], node.outputs)
    gradient, *rest = own_vjp(twin, flows)
    return [as_flow(cleared(gradient, read), elements_read(node, read, needs)), *map(as_flow, rest)]


@pull_back.register(CholeskyGradient)
@pull_back.register(PseudoInverse)
def _by_matrices(op: Any, node: Apply, flows: Sequence[Any], needs: Sequence[Need]) -> list[Flow]:
    read = matrices_read(node, flows)
    return [as_flow(cleared(gradient, read), read) for gradient in own_vjp(node, flows)]


@pull_back.register
def _by_bands(op: SolveBanded, node: Apply, flows: Sequence[Any], needs: Sequence[Need]) -> list[Flow]:
    columns, read = masks.any_along(flows[0].mask, [-2]), matrices_read(node, flows)
    twin = with_values(node, node.inputs, [masks.zero_outside(node.outputs[0], columns)])
    for_a, for_b = own_vjp(twin, flows)
    n = for_a.shape[-1]
    rows = st.arange(-op.upper, op.lower + 1)[:, None] + st.arange(n)
    inside = masks.of_rank((rows >= 0) & (rows < n), for_a.ndim)
    return [
        as_flow(cleared(for_a, read), masks.both(read, inside)),
        as_flow(cleared(for_b, columns), columns),
    ]


def _lines_read(flow: Any, axis: int) -> Any:
    """Which lines along `axis` of a result the cost reads, as a mask without that axis."""
    mask = None if flow is None else masks.any_along(flow.mask, [axis])
    return None if mask is None else st.squeeze(mask, axis)


@pull_back.register
def _by_singular_vector(op: SVD, node: Apply, flows: Sequence[Any], needs: Sequence[Need]) -> list[Flow]:
    left, values, right = flows
    for_values, of_values = values or (st.zeros_like(node.outputs[1]), None)
    grads = [left and left.gradient, for_values, right and right.gradient]
    gradient = svd_gradient(node, grads, [_lines_read(left, -2), of_values, _lines_read(right, -1)])
    read = matrices_read(node, flows)
    return [as_flow(cleared(gradient, read), read)]


@pull_back.register
def _by_leading_columns(op: QR, node: Apply, flows: Sequence[Any], needs: Sequence[Need]) -> list[Flow]:
    grads = [
        st.zeros_like(y) if flow is None else flow.gradient
        for y, flow in zip(node.outputs, flows, strict=True)
    ]
    lines = [_lines_read(flow, axis) for flow, axis in zip(flows, (-2, -1), strict=True) if flow is not None]
    needed = masks.either(lines)
    if needed is not None:
        # A column of Q, or a row of R, needs all those before it.
        needed = st.cumsum(st.broadcast_to(needed, grads[1].shape[:-1])[..., ::-1], -1)[..., None, ::-1] > 0
    read = matrices_read(node, flows)
    return [as_flow(cleared(qr_gradient(node, grads[0], grads[1], needed), read), read)]


@pull_back.register
def _by_eigenvector(op: Eigh, node: Apply, flows: Sequence[Any], needs: Sequence[Need]) -> list[Flow]:
    values, vectors = flows
    for_values, of_values = values or (st.zeros_like(node.outputs[0]), None)
    for_vectors = vectors and vectors.gradient
    reads = of_values, _lines_read(vectors, -2)
    gradient, read = eigh_gradient(node, for_values, for_vectors, reads), matrices_read(node, flows)
    return [as_flow(cleared(gradient, read), elements_read(node, read, needs))]


@pull_back.register(Solve)
@pull_back.register(SolveTriangular)
def _by_column(op: Any, node: Apply, flows: Sequence[Any], needs: Sequence[Need]) -> list[Flow]:
    (a, *_, b), solution, columns = node.inputs, node.outputs[0], masks.any_along(flows[0].mask, [-2])
    # With the solution standing for `b`, the gradient for `b` is not yet summed over the batch.
    twin = with_values(node, [*node.inputs[:-1], solution], [masks.zero_outside(solution, columns)])
    for_a, *_, for_b = own_vjp(twin, flows)
    read = masks.for_operand(masks.any_along(columns, [-1]), solution, a)
    return [
        as_flow(cleared(for_a, read), elements_read(node, read, needs)),
        *[None] * (len(node.inputs) - 2),
        as_flow(sum_like(cleared(for_b, columns), b), masks.for_operand(columns, solution, b)),
    ]


@pull_back.register
def _convolution(op: Convolve, node: Apply, flows: Sequence[Any], needs: Sequence[Need]) -> list[Flow]:
    (a, v, start, length), result, mask = node.inputs, node.outputs[0], flows[0].mask
    if mask is None:
        return list(map(as_flow, own_vjp(node, flows)))
    # Convolving with ones counts the reads of each element.
    counts = masks.spread(mask, result, {result.ndim - 1, *masks.varying_axes(mask)}).astype("float64")
    ones = [st.ones((*counts.shape[:-1], x.shape[-1]), "float64") for x in (a, v)]
    found = op.grad([*ones, start, length], [counts])
    reads = [masks.for_operand(count > 0.5, count, x) for x, count in zip((a, v), found[:2], strict=True)]
    return through_product(node, flows, [*reads, None, None])

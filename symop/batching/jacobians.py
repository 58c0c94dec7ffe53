"""Whole matrices of derivatives: a vjp, batched over the rows of an identity matrix."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import symop.batching.masked
import symop.batching.regions  # noqa: F401 (both register ways to batch)
import symop.tensor as st
from symop.autodiff import grad, vjp
from symop.autodiff.flows import Cotangent
from symop.autodiff.forms import formed_like, listed
from symop.autodiff.forward import linearized
from symop.autodiff.reverse import gradients
from symop.batching.axes import entry_of
from symop.batching.graphs import batch_graph
from symop.graph.dtypes import is_float
from symop.graph.errors import GradientError
from symop.graph.lengths import at_most, product, typical
from symop.graph.nodes import Variable
from symop.graph.origin import located
from symop.graph.requirements import describe
from symop.rewrite.replace import Derivation


def jacobian(output: Any, wrt: Any, *, disconnected: str = "raise", stabilize: bool = True) -> Any:
    """The derivative of each element of `output` for each of `wrt`, of shape `output.shape + wrt.shape`.

    `wrt` may be a list, tuple or dict of variables, and the result has its form. The options are those of
    `grad`. It takes forward mode where the lengths say that `wrt` has fewer elements, else reverse mode.
    """
    y, targets = st.as_tensor(output), listed(wrt)
    if not is_float(y.dtype):
        raise GradientError(located(f"a Jacobian is taken of floats, but {describe(y)} is {y.dtype}"))
    if not _is_tall(y, targets):
        return formed_like(wrt, _by_rows(y, targets, disconnected, stabilize))
    # The Jacobian of a gradient for its cotangent is the transpose of the one wanted.
    stand_ins, slopes = linearized([y], targets, disconnected=disconnected, stabilize=stabilize)
    results = []
    for x, gradient in zip(targets, slopes, strict=True):
        (columns,) = _by_rows(gradient, stand_ins, "zero", False)
        results.append(
            st.cast(st.transpose(columns, [*range(x.ndim, columns.ndim), *range(x.ndim)]), x.dtype)
        )
    return formed_like(wrt, results)


def hessian(cost: Any, wrt: Any, *, disconnected: str = "raise", stabilize: bool = True) -> Any:
    """The second derivatives of the scalar `cost`, of shape `wrt.shape + wrt.shape`.

    For a list, tuple or dict of variables, `result[i][j]` has the shape `wrt[i].shape + wrt[j].shape`.
    """
    targets = listed(wrt)
    slopes = grad(cost, targets, disconnected=disconnected, stabilize=stabilize)
    return formed_like(wrt, [formed_like(wrt, _by_rows(g, targets, "zero", stabilize)) for g in slopes])


def _is_tall(y: Any, targets: Sequence[Any]) -> bool:
    """Whether `y` has more elements than the targets: surely, or very likely as only its size is unknown."""
    rows = product(y.type.shape)
    columns = sum(product(x.type.shape) for x in targets if isinstance(x, Variable))
    if isinstance(columns, int):
        return columns < typical(rows)
    return rows != columns and at_most(columns, rows)


def _by_rows(y: Any, targets: Sequence[Any], disconnected: str, stabilize: bool) -> list[Any]:
    """The Jacobians of `y`, from one vjp for each of its elements."""
    if y.ndim == 0:
        return listed(vjp(y, list(targets), 1, disconnected=disconnected, stabilize=stabilize))
    return Derivation(partial(_stacked_rows, y, targets, disconnected, stabilize), [y]).results


def _stacked_rows(
    y: Any, targets: Sequence[Any], disconnected: str, stabilize: bool, kept: Collection[Variable]
) -> tuple[list[Any], bool]:
    numbers = st.arange(y.size)
    number = entry_of(numbers)
    # Choosing the element, where a product with 0 would do, keeps an inf or NaN out of the other rows.
    chosen = st.where(st.reshape(numbers, y.shape) == number, y, 0)
    seed = Cotangent(st.ones_like(chosen))
    rows, bypasses = gradients([chosen], targets, [seed], disconnected, stabilize, kept)
    return [
        st.reshape(stack if mapped else st.broadcast_to(stack, (y.size, *x.shape)), (*y.shape, *x.shape))
        for x, stack, mapped in zip(targets, *batch_graph(rows, {number: numbers}), strict=True)
    ], bypasses

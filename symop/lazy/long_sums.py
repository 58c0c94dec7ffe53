"""A sum over a long axis, taken a few terms at a time so that they are never all stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import symop.tensor as st
from symop.control import while_loop
from symop.lazy.implicit import Implicit, LinearMap
from symop.lazy.products import times
from symop.lazy.protocol import Operator

BLOCK = 16
#: An operator whose entries would be sums nested deeper than this finds them by products.
MOST_INNER_SUMS = 3


def sum_over_blocks(
    block: LinearMap, size: Any, term: Callable[[Any], Any], gradients: Callable[..., list[Any]]
) -> Any:
    """The sum of `term(start)`, made with `block`, over the starts of the blocks that cover `size`.

    Its gradient for the tensors of `block` is the sum of `gradients(grad, start, tensors)`.
    """
    zero = st.constant(0)

    def summed(parts: Callable[[Any], list[Any]]) -> Any:
        def step(carry: Any) -> Any:
            start, totals = carry
            return start + BLOCK, list(map(st.add, totals, parts(start)))

        first = zero, list(map(st.zeros_like, parts(zero)))
        return while_loop(lambda carry: carry[0] < size, step, first, max_steps=size)[1]

    def rule(_: Any, grad: Any, tensors: Sequence[Any]) -> list[Any]:
        totals = iter(summed(lambda start: [g for g in gradients(grad, start, tensors) if g is not None]))
        return [None if g is None else next(totals) for g in gradients(grad, zero, tensors)]

    return Implicit(rule)(summed(lambda start: [term(start)])[0], *block.tensors)


def sum_in_blocks(terms: Callable[[Any], Any], size: Any) -> Any:
    """`terms(arange(size)).sum(-1)`, which also takes its gradient block by block."""

    def block_sum(start: Any) -> Any:
        positions = start + st.arange(BLOCK)
        return st.sum(st.where(positions < size, terms(st.minimum(positions, size - 1)), 0), -1)

    block = LinearMap(block_sum, st.constant(0))
    return sum_over_blocks(block, size, block, block.gradients)


def entries_by_products(a: Operator, *indices: Any) -> Any:
    """`a.entries(*indices)`, picked out of the products of `a` with a few unit columns at a time."""
    *positions, row, column = indices

    def terms(inner: Any) -> Any:
        units = st.cast(st.arange(a.shape[-1])[:, None] == inner, a.dtype)
        return st.where(column[..., None] == inner, times(a, units)[(*positions, row)], 0)

    return sum_in_blocks(terms, a.shape[-1])

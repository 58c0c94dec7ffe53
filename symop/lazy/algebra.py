"""What `+`, `*` and `@` make of operators. Each keeps a structure where it can."""

from __future__ import annotations

from typing import Any

import symop.tensor as st
from symop.graph.errors import RankError
from symop.graph.origin import located
from symop.graph.requirements import describe
from symop.lazy.combinations import Product, Scaled, Sum
from symop.lazy.elementary import Dense, Diag
from symop.lazy.interpolated import Interpolated, Weights
from symop.lazy.nesting import any_depth
from symop.lazy.products import times, times_from_left
from symop.lazy.protocol import Operator
from symop.lazy.shapes import common_batch, matched


def as_term(value: Any) -> Operator:
    """What is added to an operator, as an operator."""
    if isinstance(value, Operator):
        return value
    if (x := st.as_tensor(value)).ndim < 2:
        found = f"{describe(x)} has rank {x.ndim}: to add to the diagonal, use Diag"
        raise RankError(located(f"only matrices can be added to an operator, but {found}"))
    return Dense(x)


def add(a: Any, b: Any) -> Operator:
    """`a + b`, as one flat Sum."""
    operands = as_term(a), as_term(b)
    return Sum(*(term for x in operands for term in (x.terms if isinstance(x, Sum) else [x])))


@any_depth
def scale(a: Operator, factor: Any) -> Operator:
    """`a * factor`."""
    if isinstance(a, Interpolated):
        return Interpolated.between(a.left, scale(a.base, factor), a.right)
    scaled = Scaled(a, factor)
    return Diag(a.values * scaled.factor[..., 0]) if isinstance(a, Diag) and not scaled.is_negated else scaled


def _scaled_rows(side: Weights, scales: Any) -> Weights:
    batch = common_batch("multiply operators", (side.values, 2), (scales, 1))
    shape = (*batch, *side.indices.shape[-2:])
    return Weights(
        st.broadcast_to(side.indices, shape), st.broadcast_to(side.values * scales[..., None], shape)
    )


def matmul(a: Any, b: Any) -> Any:
    """`a @ b`: an operator if both are, else a tensor."""
    if not isinstance(b, Operator):
        return times(a, b)
    if not isinstance(a, Operator):
        return times_from_left(a, b)
    product = Product(a, b)
    if isinstance(a, Interpolated) and isinstance(b, Diag):
        scales = matched(b.values, "multiply operators", a, -1, b, -2)
        return Interpolated.between(a.left, a.base, _scaled_rows(a.sides()[1], scales))
    if isinstance(a, Diag) and isinstance(b, Interpolated):
        scales = matched(a.values, "multiply operators", a, -1, b, -2)
        return Interpolated.between(_scaled_rows(b.sides()[0], scales), b.base, b.right)
    return product

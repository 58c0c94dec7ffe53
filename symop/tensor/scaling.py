"""Keeps the squares and the sums of very large or very small numbers in range."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symop.graph.dtypes import is_float
from symop.tensor.arithmetic import clip
from symop.tensor.comparisons import isfinite
from symop.tensor.elemwise import where
from symop.tensor.reduce import max_or_lowest
from symop.tensor.scalars import abs, differentiated_as
from symop.tensor.views import stop_gradient

# The reciprocal of more terms than a sum can have. It is an even power of two, so it and its root are exact.
_SHRINKING = 2.0**-40


def largest_size(x: Any, axis: Any) -> Any:
    """The greatest absolute value over `axis`, which is kept; -inf over no elements."""
    return max_or_lowest(abs(x), axis, keepdims=True)


def unit_for(size: Any, degree: float = 2) -> Any:
    """What to divide numbers of up to `size` by, so that their powers of `degree` can be summed.

    It is 1 for all ordinary sizes, which keep their bits. It has to cancel, since it has no gradient.
    """
    size = stop_gradient(size)
    bits = np.finfo(size.dtype).maxexp
    limit = 2.0 ** (bits / (2 * max(degree, -degree, 2)))
    extreme = isfinite(size) & (size > 0) & ((size > limit) | (size < 1 / limit))
    if 0 < degree <= 2:
        # There is room to stop short of the ends of the range, where a reciprocal would lose digits.
        size = clip(size, limit**-3, limit**3)
    return where(extreme, size, 1)


def without_overflow(scaled: Callable[[Any], Any], x: Any, degree: int = 1) -> Any:
    """`scaled(x)`, an average of the powers of `x` of this `degree`, also where their sum overflows.

    The sum of the shrunken terms shares a pass with the plain one, where finding a unit would take another.
    """
    plain = scaled(x)
    if not is_float(plain.dtype) or not is_float(x.dtype):
        return plain
    shrunken = scaled(x * _SHRINKING ** (1 / degree)) / _SHRINKING
    return differentiated_as(where(isfinite(plain), plain, shrunken), plain)

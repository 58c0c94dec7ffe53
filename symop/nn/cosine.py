"""The cosine of the angle between vectors."""

from __future__ import annotations

from typing import Any

import symop.tensor as st
from symop.tensor.checks import require_same_length
from symop.tensor.elemwise import coerce, result_type
from symop.tensor.primitive import normalize_axis


def cosine_similarity(a: Any, b: Any, axis: int = -1, eps: Any = 1e-12) -> Any:
    """`sum(a * b) / (sqrt(sum(a * a) + eps) * sqrt(sum(b * b) + eps))` along `axis`.

    The other axes broadcast, and `axis` counts among those of the broadcast shape. A zero vector gives 0,
    and a finite gradient. Torch7 calls this CosineDistance.
    """
    a, b = st.as_tensor(a), st.as_tensor(b)
    dtype, longer = result_type(a, b, 1.0), a if a.ndim >= b.ndim else b
    axis = normalize_axis(axis, longer) - longer.ndim
    i, j = normalize_axis(axis, a), normalize_axis(axis, b)
    # A vector of length 1 would broadcast in the product but not in its norm, which is no cosine.
    a, b = coerce(require_same_length("take a cosine", a, i, b, j), dtype), coerce(b, dtype)
    norm_a, norm_b = (st.sqrt(st.sum(x * x, axis) + eps) for x in (a, b))
    return st.sum(a * b, axis) / (norm_a * norm_b)


def cosine_distance(a: Any, b: Any, axis: int = -1, eps: Any = 1e-12) -> Any:
    """One minus `cosine_similarity`, as in SciPy."""
    return 1 - cosine_similarity(a, b, axis, eps)

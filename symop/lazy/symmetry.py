"""Makes sure that an operator is symmetric, which the gradient of a solve and a log-determinant rely on."""

from __future__ import annotations

from typing import Any

import symop.tensor as st
from symop import linalg, random
from symop.lazy.combinations import Root, Scaled, Sum
from symop.lazy.conjugate_gradients import provided
from symop.lazy.elementary import Diag, Toeplitz
from symop.lazy.interpolated import Interpolated
from symop.lazy.products import times
from symop.lazy.protocol import Operator
from symop.lazy.tiled import BlockDiag, Kronecker

#: Rounding, or a step of finite differences, may leave a matrix this lopsided.
MOST_ASYMMETRY = 1e-3
_PROBES = 4


def _may_be_lopsided(a: Operator) -> bool:
    """Whether the structure of `a` leaves it open that it is not symmetric."""
    pending, seen = [a], set()
    while pending:
        match part := pending.pop():
            case _ if id(part) in seen:
                pass
            case Diag() | Toeplitz() | Root():
                pass
            case Sum(terms=parts) | Kronecker(factors=parts):
                pending += parts
            case Scaled(base=base) | BlockDiag(blocks=base):
                pending.append(base)
            case Interpolated(base=base) if part.is_mirrored():
                pending.append(base)
            case _:
                return True
        seen.add(id(part))
    return False


def if_symmetric(value: Any, a: Operator, action: str) -> Any:
    """`value`, provided that `a` is symmetric: by its structure, or else on a few random vectors."""
    if not _may_be_lopsided(a):
        return value
    probes = random.normal(random.key(0), (a.shape[-1], _PROBES), a.dtype)
    image = times(a, probes)
    forms = probes.mT @ image
    # Each form of the skew part is about as large as its Frobenius norm, and each image as that of `a`.
    size = st.max(linalg.norm(image, axis=-2), -1)[..., None, None]
    lopsided = abs(forms - forms.mT) > 4 * MOST_ASYMMETRY * size
    return provided(value, ~lopsided, f"cannot {action}: the matrix is not symmetric")

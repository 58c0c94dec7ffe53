"""The root that ends a norm or a spread. At zero its derivative is the subgradient 0, and its next is NaN."""

from __future__ import annotations

from typing import Any

from symop.tensor.elemwise import Where, where
from symop.tensor.reduce import Reduce
from symop.tensor.scalars import add, differentiated_as, divide, raw_power, sqrt


def root(total: Any, degree: float = 2) -> Any:
    """The root of a sum of powers."""
    plain = sqrt(total) if degree == 2 else total ** (1 / degree)
    # The power 3/2 has the value 0 and the slope 0 at zero, and no second derivative.
    return differentiated_as(plain, where(total == 0, total**1.5, plain))


def radicand(x: Any) -> Any:
    """The total, if `x` is the square `root` of a sum or a mean, which is smooth; else None."""
    if x.owner is None or x.owner.op != differentiated_as:
        return None
    plain, choice = (y.owner for y in x.owner.inputs)
    if plain is None or choice is None or plain.op != sqrt or not isinstance(choice.op, Where):
        return None
    total, tip = plain.inputs[0], choice.inputs[1].owner
    if tip is None or tip.op != raw_power or tip.inputs[0] is not total:
        return None
    op = total.owner.op
    return total if op == divide or (isinstance(op, Reduce) and op.combine == add) else None

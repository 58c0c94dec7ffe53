"""Sampling by rejection: a bounded loop that proposes for every element until each has accepted once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import symop.tensor as st
from symop.control import while_loop
from symop.random.keys import inner_key

# Every sampler accepts more than two in three, so an element fails them all less often than once in 1e30.
_MOST_ROUNDS = 64


def first_accepted(key: Any, wanted: Any, propose: Callable[[Any], tuple[Any, Any]]) -> Any:
    """For each true element of `wanted` the first float64 that is accepted, and 0 for the others.

    `propose(key)` gives candidates and whether to accept them. A round's key depends on its number alone,
    so an element's sample does not depend on how long the others take.
    """

    def turn(carry: Any) -> Any:
        number, values = carry
        candidates, accepted = propose(inner_key(key, number))
        return number + 1, st.where(st.isnan(values) & accepted, candidates, values)

    start = st.constant(0), st.where(wanted, st.constant(float("nan"), dtype="float64"), 0)
    _, values = while_loop(lambda carry: st.any(st.isnan(carry[1])), turn, start, max_steps=_MOST_ROUNDS)
    return st.where(st.isnan(values), 0, values)

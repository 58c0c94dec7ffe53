"""Forward-mode differentiation. A vjp is linear in its cotangents, and its transpose is the jvp."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import symop.tensor as st
from symop.autodiff.flows import Cotangent
from symop.autodiff.forms import formed_like, listed
from symop.autodiff.reverse import checked_vjp, vjp
from symop.graph.dtypes import is_float
from symop.graph.errors import ArgumentError, RankError
from symop.graph.origin import located
from symop.graph.requirements import describe
from symop.tensor.elemwise import coerce
from symop.tensor.views import Identity


def linearized(
    outputs: Sequence[Any], wrt: Sequence[Any], *, disconnected: str, stabilize: bool
) -> tuple[list[Any], list[Any]]:
    """A stand-in for each output's cotangent, and the gradients for `wrt`, which are linear in those."""
    stand_ins = [Identity()(st.zeros_like(y)) for y in outputs]
    return stand_ins, checked_vjp(outputs, wrt, list(map(Cotangent, stand_ins)), disconnected, stabilize)


def jvp(outputs: Any, wrt: Any, tangents: Any, *, disconnected: str = "raise", stabilize: bool = True) -> Any:
    """The derivative of `outputs` as `wrt` moves along `tangents`, in the form that `outputs` has.

    Each of the three is a variable, or a list, tuple or dict of them. The options are those of `grad`.
    """
    results, targets = [st.as_tensor(y) for y in listed(outputs)], listed(wrt)
    directions = _paired(wrt, tangents)
    stand_ins, gradients = linearized(results, targets, disconnected=disconnected, stabilize=stabilize)
    seeds = [_fitted(x, tangent) for x, tangent in zip(targets, directions, strict=True)]
    floats = [u for u in stand_ins if is_float(u.dtype)]
    found = dict(
        zip(floats, vjp(gradients, floats, seeds, disconnected="zero", stabilize=False), strict=True)
    )
    return formed_like(outputs, [found.get(u, u) for u in stand_ins])


def _paired(wrt: Any, tangents: Any) -> list[Any]:
    """The tangent of each variable in `wrt`."""
    if isinstance(wrt, Mapping):
        if not isinstance(tangents, Mapping) or set(tangents) != set(wrt):
            raise ArgumentError(located(f"jvp needs a dict of tangents with the keys {list(wrt)}"))
        return [t for key in wrt for t in _paired(wrt[key], tangents[key])]
    if not isinstance(wrt, list | tuple):
        return [tangents]
    if not isinstance(tangents, list | tuple) or len(tangents) != len(wrt):
        raise ArgumentError(located(f"jvp needs one tangent for each of its {len(wrt)} variables"))
    return [t for pair in zip(wrt, tangents, strict=True) for t in _paired(*pair)]


def _fitted(x: Any, tangent: Any) -> Any:
    tangent = coerce(tangent, x.dtype)
    if tangent.ndim not in (0, x.ndim):
        raise RankError(located(f"{describe(x)} has rank {x.ndim}, but its tangent has rank {tangent.ndim}"))
    return st.specify_shape(tangent, x.shape) if tangent.ndim else tangent

"""The update formulas of the optimisers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

import symop.tensor as st
from symop.autodiff import grad
from symop.autodiff.forms import listed
from symop.graph.errors import ArgumentError, DisconnectedError, InvalidValueError
from symop.graph.nodes import Shared, Variable
from symop.graph.origin import located
from symop.graph.requirements import describe
from symop.graph.traversal import leaves
from symop.tensor.elemwise import coerce
from symop.tensor.inputs import shared

Updates = dict[Any, Any]


def _gradients(loss: Any, params: Any, weight_decay: Any) -> list[tuple[Any, Any]]:
    """Each parameter with its gradient, weight decay included."""
    several = isinstance(params, Iterable) and not isinstance(params, Variable | np.ndarray)
    given = listed(list(params) if several and not isinstance(params, Mapping) else params)
    for param in given:
        if not isinstance(param, Shared):
            shown = describe(param) if isinstance(param, Variable) else f"a {type(param).__name__}"
            raise ArgumentError(located(f"an optimiser updates shared variables, and {shown} is not one"))
    given = list(dict.fromkeys(given))
    reached = set(leaves([st.as_tensor(loss)]))
    for param in given:
        if param not in reached:
            message = f"the loss does not depend on {describe(param)}: leave it out of the parameters"
            raise DisconnectedError(located(message))
    decays = isinstance(weight_decay, Variable) or weight_decay != 0
    return [
        (param, g + coerce(weight_decay, param.dtype) * param if decays else g)
        for param, g in zip(given, grad(loss, given), strict=True)
    ]


def _zeros(param: Any, role: str, rank: int | None = None) -> Any:
    """New state for a parameter, with its first `rank` axes."""
    shape = param.cell.shape[:rank]
    declared = [n if isinstance(n, int) else None for n in param.type.shape[:rank]]
    return shared(np.zeros(shape, param.dtype), param.name and f"{param.name}.{role}", declared)


def _like(state: Any, param: Any) -> Any:
    """`state`, which must not broadcast against a parameter that has been given another shape."""
    return st.specify_shape(state, param.shape[: state.ndim])


def _check_fraction(name: str, value: Any) -> None:
    if not isinstance(value, Variable) and not 0 <= value < 1:
        raise InvalidValueError(located(f"{name} must be at least 0 and less than 1, not {value}"))


def sgd(loss: Any, params: Any, lr: Any, momentum: Any = 0.0, weight_decay: Any = 0.0) -> Updates:
    """Gradient descent: `velocity = momentum * velocity + g`, and `param -= lr * velocity`."""
    _check_fraction("momentum", momentum)
    updates: Updates = {}
    for param, step in _gradients(loss, params, weight_decay):
        if isinstance(momentum, Variable) or momentum != 0:
            velocity = _zeros(param, "velocity")
            step = updates[velocity] = coerce(momentum, param.dtype) * _like(velocity, param) + step
        updates[param] = param - coerce(lr, param.dtype) * step
    return updates


def adagrad(
    loss: Any, params: Any, lr: Any, eps: Any = 1e-5, weight_decay: Any = 0.0, rowwise: bool = False
) -> Updates:
    """`moment += g * g`, and `param -= lr * g / (sqrt(moment) + eps)`. The moment starts at zero.

    With `rowwise`, a parameter has one moment for each row, which gains the mean of `g * g` over that row.
    """
    updates: Updates = {}
    for param, g in _gradients(loss, params, weight_decay):
        within_row = tuple(range(1, param.ndim)) if rowwise else ()
        moment = _zeros(param, "moment", param.ndim - len(within_row))
        new = updates[moment] = _like(moment, param) + (st.mean(g * g, within_row) if within_row else g * g)
        scale = st.expand_dims(st.sqrt(new) + coerce(eps, param.dtype), within_row)
        updates[param] = param - coerce(lr, param.dtype) * g / scale
    return updates


def _blend(average: Any, value: Any, decay: Any) -> Any:
    return coerce(decay, value.dtype) * _like(average, value) + coerce(1 - decay, value.dtype) * value


def rmsprop(
    loss: Any, params: Any, lr: Any, decay: Any = 0.99, eps: Any = 1e-8, weight_decay: Any = 0.0
) -> Updates:
    """`moment = decay * moment + (1 - decay) * g * g`, and `param -= lr * g / (sqrt(moment) + eps)`."""
    _check_fraction("decay", decay)
    updates: Updates = {}
    for param, g in _gradients(loss, params, weight_decay):
        moment = _zeros(param, "moment")
        new = updates[moment] = _blend(moment, g * g, decay)
        updates[param] = param - coerce(lr, param.dtype) * g / (st.sqrt(new) + coerce(eps, param.dtype))
    return updates


def adam(
    loss: Any,
    params: Any,
    lr: Any = 1e-3,
    beta1: Any = 0.9,
    beta2: Any = 0.999,
    eps: Any = 1e-8,
    weight_decay: Any = 0.0,
) -> Updates:
    """Adam, with both averages corrected for their start at zero. Weight decay is added to the gradient."""
    _check_fraction("beta1", beta1)
    _check_fraction("beta2", beta2)
    steps = shared(0.0, "adam.steps")
    updates: Updates = {steps: steps + 1}
    rate, root = lr / (1 - beta1 ** updates[steps]), st.sqrt(1 - beta2 ** updates[steps])
    for param, g in _gradients(loss, params, weight_decay):
        mean, moment = _zeros(param, "mean"), _zeros(param, "moment")
        updates[mean], updates[moment] = _blend(mean, g, beta1), _blend(moment, g * g, beta2)
        scale = st.sqrt(updates[moment]) * coerce(1 / root, param.dtype) + coerce(eps, param.dtype)
        updates[param] = param - coerce(rate, param.dtype) * updates[mean] / scale
    return updates

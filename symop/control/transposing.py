"""The gradient of a region's graph: which inputs it reaches, and its formula for those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symop.autodiff.reverse import partial_vjp
from symop.control.capture import copied, is_zero, parameter_like, plain
from symop.graph.markers import UndefinedGradient
from symop.graph.nodes import Constant, Variable
from symop.tensor.dtypes import is_float

# A flow is what reaches a variable: None for nothing, a marker that says why there is no gradient, or one.


def is_gradient(flow: Any) -> bool:
    """Whether a flow is a variable, and so has to be computed."""
    return isinstance(flow, Variable)


def flows_of(cotangents: Sequence[Any]) -> list[Any]:
    """The cotangents, with None for those that are plainly zero: 0 times an infinite slope would be NaN."""
    return [g if isinstance(g, UndefinedGradient) or not is_zero(g) else None for g in cotangents]


def stronger(a: Any, b: Any) -> Any:
    """The flow that decides what the sum of two is. Between two of a kind, the first."""
    return max(a, b, key=lambda flow: 0 if flow is None else 1 if is_gradient(flow) else 2)


class Transpose:
    """The vjp of `function`, for arguments like these and cotangents of the kinds in `flows`."""

    def __init__(
        self,
        function: Callable[[Sequence[Any]], Sequence[Any]],
        arguments: Sequence[Variable],
        flows: Sequence[Any],
    ) -> None:
        # Arguments may be computed from one another, which the gradient for each must not see.
        # A constant gets no gradient: one for which that is asked has been fenced, and is a constant no more.
        self._leaves = [x if isinstance(x, Constant) else parameter_like(x) for x in arguments]
        self._outputs = function(self._leaves)
        self._seeds = [
            plain(y.type).variable() if is_gradient(flow) else flow
            for y, flow in zip(self._outputs, flows, strict=True)
        ]
        floats = [x for x in self._leaves if is_float(x.dtype) and not isinstance(x, Constant)]
        found = dict(zip(floats, partial_vjp(self._outputs, floats, self._seeds), strict=True))
        #: What reaches each argument.
        self.flows = [found.get(x) for x in self._leaves]

    def __call__(
        self, arguments: Sequence[Any], cotangents: Sequence[Any], known: Sequence[Any] = ()
    ) -> list[Any]:
        """What reaches each argument. `known` has the last outputs, which are then not computed again."""
        last = self._outputs[len(self._outputs) - len(known) :]
        values = {y: value for y, value in zip(last, known, strict=True) if y.owner and is_float(y.dtype)}
        values.update(zip(self._leaves, arguments, strict=True))
        values.update((seed, g) for seed, g in zip(self._seeds, cotangents, strict=True) if is_gradient(seed))
        gradients: list[Any] = [flow for flow in self.flows if is_gradient(flow)]
        made = iter(copied(list(values), gradients, list(values.values())))
        return [next(made) if is_gradient(flow) else flow for flow in self.flows]

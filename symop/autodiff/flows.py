"""What reaches a variable in a backward pass, and how a graph stands in for it inside a region."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple

import symop.tensor as st
from symop.autodiff.masks import spread, varying_axes
from symop.graph.markers import UndefinedGradient


class Cotangent(NamedTuple):
    """A gradient, which is exactly zero outside its mask."""

    gradient: Any
    mask: Any = None

    def by_rows(self) -> Cotangent:
        """The same, with a mask that has a row for each row of the gradient."""
        if self.mask is None:
            return self
        return Cotangent(self.gradient, spread(self.mask, self.gradient, {0, *varying_axes(self.mask)}))


#: A cotangent, a marker that says why there is none, or None if the cost does not read the variable.
Flow = Cotangent | UndefinedGradient | None


class Need(IntEnum):
    """What a backward pass wants for a variable."""

    NOTHING = 0
    GRADIENT = 1
    #: A mask as well, since a derivative further back could turn the gradient's zeros into NaN.
    MASK = 2


def as_flow(gradient: Any, mask: Any = None) -> Flow:
    """The flow for an item that an op's `grad` returned."""
    if gradient is None or isinstance(gradient, UndefinedGradient):
        return gradient
    return Cotangent(gradient, mask)


def gradient_of(flow: Flow) -> Any:
    """The item that an op's `grad` would return for a flow."""
    return flow.gradient if isinstance(flow, Cotangent) else flow


def tensors_of(flows: Iterable[Flow]) -> list[Any]:
    """The gradients and the masks that some flows hold."""
    return [x for flow in flows if isinstance(flow, Cotangent) for x in flow if x is not None]


def with_tensors(flows: Iterable[Flow], tensors: Iterable[Any]) -> list[Flow]:
    """The inverse of `tensors_of`: flows like these, which hold other tensors."""
    rest = iter(tensors)
    return [
        Cotangent(next(rest), None if flow.mask is None else next(rest))
        if isinstance(flow, Cotangent)
        else flow
        for flow in flows
    ]


@dataclass(frozen=True)
class Form:
    """The form that some flows can all take, as those of a loop's steps or of two branches must."""

    has_gradient: bool
    #: The axes along which the mask varies, or None if there is no mask.
    mask_axes: frozenset[int] | None
    marker: UndefinedGradient | None = None

    @classmethod
    def of(cls, flow: Flow) -> Form:
        """The form of one flow."""
        if isinstance(flow, Cotangent):
            return cls(True, None if flow.mask is None else varying_axes(flow.mask))
        return cls(False, frozenset(), flow)

    def __or__(self, other: Form) -> Form:
        if self.marker or other.marker:
            return self if self.marker else other
        masks = [form.mask_axes for form in (self, other) if form.mask_axes is not None]
        return Form(self.has_gradient or other.has_gradient, frozenset().union(*masks) if masks else None)

    def of_rows(self) -> Form:
        """The form of each row of a flow of this form."""
        axes = self.mask_axes
        return self if axes is None else replace(self, mask_axes=frozenset(axis - 1 for axis in axes if axis))

    def as_needed(self, need: Need) -> Form:
        """This form, without a mask unless one is needed."""
        return self if need == Need.MASK else replace(self, mask_axes=None)

    def given_to(self, flow: Flow, x: Any) -> Cotangent | None:
        """A flow that reaches `x`, in this form. None if there is nothing to compute."""
        if not self.has_gradient:
            return None
        gradient, mask = flow if isinstance(flow, Cotangent) else (st.zeros_like(x), False)
        return Cotangent(gradient, None if self.mask_axes is None else spread(mask, x, self.mask_axes))

    def stand_in(self, x: Any) -> Flow:
        """A flow of this form for `x`, made of new inputs."""
        if not self.has_gradient:
            return self.marker
        gradient = st.TensorType(x.dtype, x.type.shape).variable()
        if self.mask_axes is None:
            return Cotangent(gradient)
        shape = tuple(n if axis in self.mask_axes else 1 for axis, n in enumerate(x.type.shape))
        return Cotangent(gradient, st.TensorType("bool", shape).variable())

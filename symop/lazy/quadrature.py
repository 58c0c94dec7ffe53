"""Lanczos quadrature of the logarithm, summed while conjugate gradients run.

The steps `alpha` and `beta` are the factors of the Lanczos matrix T = L D L', with D = 1 / alpha and the
squares of L's subdiagonal in beta. The quadrature is the corner of log(T), and

    log(T) = integral over t > 0 of 1 / (1 + t) - inv(T + t).

Each step adds one positive term to the corner of inv(T + t), by the stationary qd recurrence. So T is never
stored or diagonalised, and a step costs the same however many came before.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import symop.tensor as st

# The trapezoid rule in log(t). Its error is under 1e-13 for eigenvalues within 1e-10 to 1e10 of T's corner.
_SPACING = 0.625
_SHIFTS = np.exp(_SPACING * np.arange(-88, 88))


class Quadrature(NamedTuple):
    """The state for each column, in float64. But for `unit`, the last axis is that of the shifts t."""

    #: The first alpha, by which T is scaled so that its corner is 1. It is 0 before the first step.
    unit: Any
    #: By how much the next pivot of T + t exceeds that of T.
    excess: Any
    #: The square of the next entry in the first column of the inverse of T + t's factor.
    weight: Any
    #: The corner of inv(T + t).
    corner: Any

    @staticmethod
    def start(shape: tuple[Any, ...]) -> Quadrature:
        """The state before any step, for columns of this shape."""
        zeros = st.zeros((*shape, len(_SHIFTS)))
        return Quadrature(st.zeros(shape), zeros + _SHIFTS, zeros + 1, zeros)

    def after(self, alpha: Any, beta: Any) -> Quadrature:
        """The state one step on. A column that has stopped has zeros for both numbers."""
        alpha, beta = st.cast(alpha, "float64"), st.cast(beta, "float64")[..., None]
        unit = st.where(self.unit == 0, alpha, self.unit)
        step = st.where(alpha == 0, 0, alpha / unit)[..., None]
        ratio = 1 / (1 + step * self.excess)
        excess = _SHIFTS + beta * self.excess * ratio
        weight = self.weight * beta * ratio * ratio
        return Quadrature(unit, excess, weight, self.corner + self.weight * step * ratio)

    def log(self) -> Any:
        """The corner of log(T), or 0 for a column that took no step."""
        integral = _SPACING * st.sum(_SHIFTS / (1 + _SHIFTS) - _SHIFTS * self.corner, -1)
        return st.where(self.unit == 0, 0, integral - st.log(self.unit))

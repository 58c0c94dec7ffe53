"""What a workload must return, from NumPy in float64 and from no engine.

Gradients are checked along random normal directions, against finite differences. The error along such a
direction is distributed as the norm of the whole error, so a few of them test every entry. A network has too
many arguments to give each its own directions, so there each direction goes through all of them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special

from benchmarks.namespace import Array, Namespace, Step
from benchmarks.workloads.workload import Workload

Arrays = dict[str, np.ndarray]

DIRECTIONS = 2
STEP = 1e-6
#: With more `wrt` arguments than this, a `native` workload's are checked together, by a shorter step.
MOST_CHECKED_APART = 3
JOINT_STEP = 1e-7
#: A first derivative to sixth order.
INNER_STEP = 4e-3
STENCIL = [(sign * k, sign * weight / 60) for k, weight in [(1, 45), (2, -9), (3, 1)] for sign in (1, -1)]
VALUE_TOLERANCE = {"float32": 3e-4, "float64": 1e-10}
GRADIENT_TOLERANCE = {"float32": 3e-4, "float64": 1e-6}


class NumpyNamespace(Namespace):
    def __init__(self) -> None:
        super().__init__(np, scipy.special)
        self._is_differentiating = False

    def softplus(self, x: Array) -> Array:
        return np.logaddexp(0, x)

    def add_rows(self, x: Array, indices: Array, rows: Array) -> Array:
        total = x.copy()
        np.add.at(total, indices, rows)
        return total

    def scan(self, step: Step, init: Any, xs: Array) -> tuple[Any, Array | None]:
        carry, ys = init, []
        for x in zip(*xs, strict=True) if isinstance(xs, tuple) else xs:
            carry, y = step(carry, x)
            ys.append(y)
        return carry, _stacked(ys)

    def while_loop(self, condition: Callable[[Any], Array], body: Callable[[Any], Any], init: Any) -> Any:
        while condition(init):
            init = body(init)
        return init

    def vmap(self, function: Callable[..., Any], *batches: Array) -> Any:
        return _stacked(list(map(function, *batches)))

    def jacobian(self, function: Callable[[Array], Array], x: Array, mode: str) -> Array:
        """By imaginary steps, which are exact. Inside another derivative, only differences are left."""
        units = np.eye(np.size(x)).reshape(-1, *np.shape(x))
        if self._is_differentiating:
            columns = [
                sum(w * function(x + k * INNER_STEP * unit) for k, w in STENCIL) / INNER_STEP
                for unit in units
            ]
        else:
            self._is_differentiating = True
            columns = [np.imag(function(x + 1e-30j * unit)) * 1e30 for unit in units]
            self._is_differentiating = False
        return (
            np.stack(columns, -1).reshape(*np.shape(columns[0]), *np.shape(x)) if np.ndim(x) else columns[0]
        )

    def real(self, x: Array) -> Array:
        return np.real(x)

    def cholesky(self, a: Array) -> Array:
        return np.linalg.cholesky(a)

    def solve_lower(self, factor: Array, b: Array) -> Array:
        return scipy.linalg.solve_triangular(factor, b, lower=True)

    def cho_solve(self, factor: Array, b: Array) -> Array:
        return scipy.linalg.cho_solve((factor, True), b)


class Reference:
    """A workload's value at its inputs, and its slopes along a few directions in each `wrt` argument."""

    def __init__(self, workload: Workload, scale: float = 1.0) -> None:
        self.dtype = workload.dtype
        inputs = workload.inputs(scale)
        self.model = workload.frugal_value or workload.model
        self.point = {name: _widen(argument.value) for name, argument in inputs.items()}
        self.value = self._value_at(self.point)
        self.shapes = {name: argument.value.shape for name, argument in inputs.items() if argument.wrt}
        self.joint = workload.native and len(self.shapes) > MOST_CHECKED_APART
        self.joint_slopes: dict[tuple[float, ...], list[tuple[Arrays, float]]] = {}
        rng = np.random.default_rng(1)
        self.slopes = (
            {} if self.joint else {name: self._slopes({name: 1.0}, STEP, rng) for name in self.shapes}
        )

    def _value_at(self, point: Arrays) -> float:
        return float(self.model(NumpyNamespace(), *point.values()))

    def _slopes(
        self, weights: dict[str, float], step: float, rng: np.random.Generator
    ) -> list[tuple[Arrays, float]]:
        """Random directions through these arguments, each argument scaled by its weight, and their slopes."""
        slopes = []
        for _ in range(DIRECTIONS):
            direction = {name: w * rng.standard_normal(self.shapes[name]) for name, w in weights.items()}
            ahead, behind = (
                self._value_at(self.point | {name: self.point[name] + h * d for name, d in direction.items()})
                for h in (step, -step)
            )
            slopes.append((direction, (ahead - behind) / (2 * step)))
        return slopes

    def disagreement(self, results: Sequence[np.ndarray]) -> str | None:
        """Say what is wrong with a value and its gradients, if anything is."""
        expected = [(self.dtype, shape) for shape in [(), *self.shapes.values()]]
        found = [(result.dtype.name, result.shape) for result in results]
        if found != expected:
            return f"returned {found}, not {expected}"
        if not all(np.isfinite(result).all() for result in results):
            return "returned NaN or inf"

        value = float(results[0])
        if abs(value - self.value) > VALUE_TOLERANCE[self.dtype] * max(abs(self.value), 1.0):
            return f"the value is {value:.12g}, not {self.value:.12g}"

        gradients = dict(zip(self.shapes, map(_widen, results[1:]), strict=True))
        norms = {name: float(np.sqrt(np.sum(g * g))) for name, g in gradients.items()}
        if self.joint:
            return self._joint_disagreement(gradients, norms)
        for name, slopes in self.slopes.items():
            if error := self._error(gradients, slopes, norms[name], STEP):
                return f"the gradient for {name}, of norm {norms[name]:.3g}, is off by about {error:.3g}"
        return None

    def _joint_disagreement(self, gradients: Arrays, norms: dict[str, float]) -> str | None:
        """Scale every gradient down to the least of them, and allow all together the error of that one."""
        smallest = min(norms, key=norms.__getitem__)
        least = norms[smallest]
        if not least:
            return f"the gradient for {smallest} is zero"
        # Rounded up to powers of two, the weights are the same for all engines that are right.
        weights = {name: 2.0 ** math.ceil(math.log2(least / norm)) for name, norm in norms.items()}
        key = tuple(weights.values())
        if key not in self.joint_slopes:
            self.joint_slopes[key] = self._slopes(weights, JOINT_STEP, np.random.default_rng(1))
        if error := self._error(gradients, self.joint_slopes[key], least, JOINT_STEP):
            return f"a gradient is off by about {error / least:.3g} of its norm"
        return None

    def _error(
        self, gradients: Arrays, slopes: list[tuple[Arrays, float]], norm: float, step: float
    ) -> float:
        """The worst error in a slope, or zero if that is within the tolerance."""
        # The difference of two rounded values limits how well a slope is known.
        noise = 4 * np.finfo(np.float64).eps * abs(self.value) / step
        error = max(
            abs(sum(np.sum(gradients[name] * d) for name, d in direction.items()) - slope)
            for direction, slope in slopes
        )
        return error if error > GRADIENT_TOLERANCE[self.dtype] * norm + noise else 0.0


def _stacked(items: Sequence[Any]) -> Any:
    if isinstance(items[0], tuple):
        return tuple(map(np.stack, zip(*items, strict=True)))
    return None if items[0] is None else np.stack(items)


def _widen(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64) if array.dtype.kind == "f" else array

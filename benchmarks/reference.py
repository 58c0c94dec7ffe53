"""What a workload must return, from NumPy in float64 and from no engine.

Gradients are checked along random normal directions, against finite differences. The error along such a
direction is distributed as the norm of the whole error, so a few of them test every entry.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special

from benchmarks.namespace import Array, Namespace, Step
from benchmarks.workloads.workload import Workload

DIRECTIONS = 2
STEP = 1e-6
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
        model = workload.frugal_value or workload.model
        point = {name: _widen(argument.value) for name, argument in inputs.items()}

        def value_with(**changed: np.ndarray) -> float:
            return float(model(NumpyNamespace(), *(point | changed).values()))

        rng = np.random.default_rng(1)
        self.value = value_with()
        self.shapes = {name: argument.value.shape for name, argument in inputs.items() if argument.wrt}
        self.slopes: list[tuple[str, np.ndarray, float]] = []
        for name, shape in self.shapes.items():
            for _ in range(DIRECTIONS):
                direction = rng.standard_normal(shape)
                ahead = value_with(**{name: point[name] + STEP * direction})
                behind = value_with(**{name: point[name] - STEP * direction})
                self.slopes.append((name, direction, (ahead - behind) / (2 * STEP)))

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

        # The difference of two rounded values limits how well a slope is known.
        noise = 4 * np.finfo(np.float64).eps * abs(self.value) / STEP
        gradients = dict(zip(self.shapes, map(_widen, results[1:]), strict=True))
        for name, direction, slope in self.slopes:
            gradient = gradients[name]
            error = abs(np.sum(gradient * direction) - slope)
            norm = np.sqrt(np.sum(gradient * gradient))
            if error > GRADIENT_TOLERANCE[self.dtype] * norm + noise:
                return f"the gradient for {name}, of norm {norm:.3g}, is off by about {error:.3g}"
        return None


def _stacked(items: Sequence[Any]) -> Any:
    if isinstance(items[0], tuple):
        return tuple(map(np.stack, zip(*items, strict=True)))
    return None if items[0] is None else np.stack(items)


def _widen(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64) if array.dtype.kind == "f" else array

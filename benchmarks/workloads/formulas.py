"""The formulas and the shapes of the search for cliffs. Each is written once, for NumPy and for symop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

Shape = tuple[int, ...]

SHAPES: list[Shape] = [
    (3_000_000,),
    *[(3, 1_000_000), (64, 32000), (540, 3840), (1500, 1500), (20000, 100), (1_000_000, 3)],
    *[(8, 96, 3072), (3, 1000, 1000), (1000, 1000, 3), (1000, 3, 1000), (100_000, 4, 5)],
]


@cache
def _numbers() -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, 2**23)


@dataclass(frozen=True)
class Formula:
    """`function(xp, x, *others)`, for an `x` of at least `rank` axes.

    `others` gives the shapes of the other arguments from that of `x`, or the arguments themselves. With
    `gradient`, the results are half the sum of squares of y and its gradient, `gradient(y, x, *others)`.
    """

    name: str
    function: Callable[..., Any]
    others: Callable[[Shape], list[Any]] = lambda shape: []
    gradient: Callable[..., Any] | None = None
    rank: int = 1
    order: str = "C"

    def arguments(self, shape: Shape, dtype: str, blank: bool = False) -> list[np.ndarray]:
        def drawn(shape: Shape, skipped: int) -> np.ndarray:
            if blank:
                return np.broadcast_to(np.zeros((), dtype), shape)
            x = _numbers()[skipped : skipped + np.prod(shape, dtype=int)].reshape(shape)
            return (x > 0 if dtype == "bool" else x * 100 if "int" in dtype else x).astype(dtype, self.order)

        return [
            drawn(x, k) if isinstance(x, tuple) else x for k, x in enumerate([shape, *self.others(shape)])
        ]

    def in_numpy(self, *arguments: np.ndarray) -> list[Any]:
        y = self.function(np, *arguments)
        return [y] if self.gradient is None else [np.sum(y * y) / 2, self.gradient(y, *arguments)]


def _softmax(xp: Any, x: Any, axis: int) -> Any:
    e = xp.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def _standardised(xp: Any, x: Any, axis: int) -> Any:
    centred = x - x.mean(axis, keepdims=True)
    return centred / xp.sqrt((centred * centred).mean(axis, keepdims=True) + 0.01)


def _picks(count: int, below: int) -> np.ndarray:
    return np.random.default_rng(0).integers(below, size=count)


def _scattered(y: np.ndarray, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    np.add.at(total := np.zeros_like(x), rows, y)
    return total


def _along(axis: int) -> list[Formula]:
    def formula(name: str, function: Callable[..., Any], *rest: Any, **more: Any) -> Formula:
        return Formula(f"{name}{axis}", function, *rest, rank={0: 2, 1: 3, -1: 1}[axis], **more)

    def line(shape: Shape) -> list[Shape]:
        return [tuple(n if k == axis % len(shape) else 1 for k, n in enumerate(shape))]

    return [
        formula("sum", lambda xp, x: x.sum(axis)),
        formula("max", lambda xp, x: x.max(axis)),
        formula("argmax", lambda xp, x: x.argmax(axis)),
        formula("cumsum", lambda xp, x: xp.cumsum(x, axis)),
        formula("scale", lambda xp, x, w: x * xp.reshape(w, line(x.shape)[0]), lambda s: [(s[axis],)]),
        formula("softmax", lambda xp, x: _softmax(xp, x, axis)),
        formula("standardise", lambda xp, x: _standardised(xp, x, axis)),
        formula("take", lambda xp, x, i: xp.take(x, i, axis), lambda s: [_picks(s[axis], s[axis])]),
        formula(
            "softmax_grad",
            lambda xp, x: _softmax(xp, x, axis),
            gradient=lambda y, x: y * (y - (y * y).sum(axis, keepdims=True)),
        ),
        formula(
            "mean_grad",
            lambda xp, x: x.mean(axis, keepdims=True),
            gradient=lambda y, x: np.broadcast_to(y / x.shape[axis], x.shape).copy(),
        ),
    ]


FORMULAS = [
    Formula("add", lambda xp, x, y: x + y, lambda s: [s]),
    Formula("tanh", lambda xp, x: xp.tanh(x)),
    Formula("tanh_grad", lambda xp, x: xp.tanh(x), gradient=lambda y, x: y * (1 - y * y)),
    Formula("total", lambda xp, x: x.sum(), rank=2),
    Formula("transpose", lambda xp, x: x.T.copy(), rank=2),
    Formula("difference", lambda xp, x: x[..., 1:] - x[..., :-1]),
    *_along(0),
    *_along(1),
    *_along(-1),
    Formula("times_vector", lambda xp, x, v: x @ v, lambda s: [s[-1:]]),
    Formula("vector_times", lambda xp, x, v: v @ x, lambda s: [s[-2:-1]], rank=2),
    Formula("times_four", lambda xp, x, w: x @ w, lambda s: [(s[-1], 4)], rank=2),
    Formula("four_times", lambda xp, x, w: w @ x, lambda s: [(4, s[-2])], rank=2),
    Formula("product_grad", lambda xp, x, w: x @ w, lambda s: [(s[-1], 4)], lambda y, x, w: y @ w.T, rank=2),
    Formula("lookup_grad", lambda xp, x, i: x[i], lambda s: [_picks(s[0], s[0])], _scattered),
]

#: Operations that are tried at one shape each.
LONE: list[tuple[Formula, Shape, str]] = [
    *(
        (Formula(f"fortran_{name}", function, others, order="F"), shape, "float64")
        for name, function, others in [
            ("product", lambda xp, x, v: x @ v, lambda s: [s[-1:]]),
            ("add", lambda xp, x: x + 1, lambda s: []),
            ("sum", lambda xp, x: x.sum(0), lambda s: []),
        ]
        for shape in [(2000, 2000), (200_000, 10)]
    ),
    (Formula("any", lambda xp, x: x.any()), (4_000_000,), "bool"),
    (Formula("all", lambda xp, x: x.all()), (4_000_000,), "bool"),
    (
        Formula("repeat", lambda xp, x, n: xp.repeat(x, n), lambda s: [_picks(s[0], 5)]),
        (1_000_000,),
        "float64",
    ),
    (Formula("divide", lambda xp, x, n: x // n, lambda s: [np.array(7, np.int32)]), (1_000_000,), "int32"),
    (Formula("power", lambda xp, x, n: x**n, lambda s: [np.array(2.0)]), (1_000_000,), "float64"),
    (Formula("sort", lambda xp, x: xp.sort(x)), (1_000_000,), "float64"),
    (Formula("sort", lambda xp, x: xp.sort(x)), (1_000_000,), "float32"),
    (Formula("argmax", lambda xp, x: x.argmax()), (4_000_000,), "int8"),
    (Formula("mask", lambda xp, x: x[x > 0]), (1_000_000,), "float64"),
    (Formula("gram", lambda xp, x: x.T @ x), (20000, 100), "float64"),
    (Formula("product", lambda xp, x, y: x @ y, lambda s: [s]), (1000, 1000), "float64"),
    (Formula("product", lambda xp, x, y: x @ y, lambda s: [(s[1], 1)]), (2000, 2000), "float64"),
    (Formula("product", lambda xp, x, y: x @ y, lambda s: [(s[1], 3)]), (1_000_000, 3), "float64"),
    (Formula("product", lambda xp, x, y: x @ y, lambda s: [(s[1], 3072)]), (4, 768), "float32"),
]

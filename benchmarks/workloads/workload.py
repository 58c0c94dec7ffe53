"""What a workload is: a model, and a recipe for its arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from benchmarks.namespace import Array


@dataclass(frozen=True)
class Input:
    """An argument of a model.

    `unknown` names the leading axes whose length is hidden when compiling for any batch size;
    `None` stands for an axis that stays static.
    """

    value: np.ndarray
    wrt: bool = False
    unknown: tuple[str | None, ...] = ()
    #: Whether it is a layer's weights, whose last axis (the outputs) PyTorch keeps first in memory.
    weights: bool = False


Inputs = dict[str, Input]
BATCH = ("batch",)
Size = TypeVar("Size")


class Draw:
    """Seeded random arrays, so that every process makes the same arguments for itself."""

    def __init__(self, dtype: DTypeLike, scale: float) -> None:
        self.rng = np.random.default_rng(0)
        self.dtype = dtype
        self.scale = scale

    def rows(self, at_full_size: int, least: int = 3) -> int:
        return max(least, round(at_full_size * self.scale))

    def size(self, full: Size, small: Size) -> Size:
        """A width or a depth. All scales below a half get the same small model, which compiles quickly."""
        return full if self.scale >= 0.5 else small

    def normal(self, *shape: int, mean: float = 0.0, std: float = 1.0) -> np.ndarray:
        return mean + std * self.rng.standard_normal(shape, dtype=self.dtype)

    def probabilities(self, *shape: int) -> np.ndarray:
        """Positive numbers that sum to one along the last axis."""
        weights = self.rng.random(shape, dtype=self.dtype) + 0.01
        return weights / weights.sum(-1, keepdims=True)

    def coins(self, *shape: int) -> np.ndarray:
        return self.rng.integers(2, size=shape).astype(self.dtype)

    def indices(self, count: int, below: int) -> np.ndarray:
        return self.rng.integers(below, size=count)


@dataclass(frozen=True)
class Workload:
    """A scalar `model(xp, *arguments)`. One call returns it, then its gradient for each `wrt` argument."""

    name: str
    dtype: str
    model: Callable[..., Array]
    arguments: Callable[[Draw], Inputs]
    #: The layer of `Namespace` that the model uses, for which an engine may have its own routine.
    layer: str | None = None
    #: The work grows as the number of rows to this power.
    order: int = 1
    #: The model's value in NumPy, for a model whose plain evaluation needs too much memory when scaled up.
    frugal_value: Callable[..., float] | None = None
    #: Whether the model uses `Namespace.scan`, which only some engines have. Its rows are then its steps.
    scans: bool = False
    #: Whether each peer uses every layer that it has, and tries no other spelling. This is for models that
    #: take long to compile. PyTorch runs these even if they scan, and PyTensor does not run them.
    native: bool = False

    def inputs(self, scale: float = 1.0) -> Inputs:
        """The arguments in the model's order, with `scale` times the usual number of rows."""
        return self.arguments(Draw(self.dtype, scale))


def wrt_positions(inputs: Inputs) -> tuple[int, ...]:
    return tuple(position for position, argument in enumerate(inputs.values()) if argument.wrt)

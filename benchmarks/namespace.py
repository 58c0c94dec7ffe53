"""The array functions that models are written in, so that every engine computes the same formula."""

import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

Array = Any
Axis = int | tuple[int, ...] | None
Step = Callable[[Any, Array], tuple[Any, Array | None]]


class Namespace:
    """NumPy's meaning, on a library with NumPy's names. Operators, slices and `reshape` are the array's own.

    An engine overrides what its library spells differently. The *layers* at the end are written out here;
    an engine that has a routine for one overrides it in a second subclass, and the faster of the two counts.
    """

    def __init__(self, arrays: ModuleType, special: ModuleType) -> None:
        self.arrays = arrays
        self.special = special
        self.exp = arrays.exp
        self.log = arrays.log
        self.log1p = arrays.log1p
        self.sqrt = arrays.sqrt
        self.tanh = arrays.tanh
        self.sin = arrays.sin
        self.cos = arrays.cos

    def sum(self, x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
        return self.arrays.sum(x, axis=axis, keepdims=keepdims)

    def mean(self, x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
        return self.arrays.mean(x, axis=axis, keepdims=keepdims)

    def max(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        return self.arrays.max(x, axis=axis, keepdims=keepdims)

    def min(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        return self.arrays.min(x, axis=axis, keepdims=keepdims)

    def transpose(self, x: Array, axes: tuple[int, ...]) -> Array:
        return self.arrays.transpose(x, axes)

    def stack(self, parts: Sequence[Array]) -> Array:
        return self.arrays.stack(parts)

    def diag(self, x: Array) -> Array:
        return self.arrays.diag(x)

    def rows(self, table: Array, indices: Array) -> Array:
        return table[indices]

    def affine(self, x: Array, weight: Array, bias: Array) -> Array:
        return x @ weight + bias

    def sigmoid(self, x: Array) -> Array:
        return self.special.expit(x)

    def softplus(self, x: Array) -> Array:
        return self.special.softplus(x)

    def softmax(self, x: Array, axis: int) -> Array:
        return self.special.softmax(x, axis=axis)

    def log_softmax(self, x: Array, axis: int) -> Array:
        return self.special.log_softmax(x, axis=axis)

    def logsumexp(self, x: Array, axis: int) -> Array:
        return self.special.logsumexp(x, axis=axis)

    def pick(self, x: Array, columns: Array) -> Array:
        """One entry from each row of a matrix."""
        return self.arrays.take_along_axis(x, columns[:, None], axis=1)[:, 0]

    # Loops and linear algebra, which only the engines that run loops define

    def scan(self, step: Step, init: Any, xs: Array) -> tuple[Any, Array | None]:
        """Run `carry, y = step(carry, x)` along the first axis of `xs`. Return the last carry and every y."""
        raise NotImplementedError

    def while_loop(self, condition: Callable[[Any], Array], body: Callable[[Any], Any], init: Any) -> Any:
        raise NotImplementedError

    def vmap(self, function: Callable[..., Any], *batches: Array) -> Any:
        """`function` of each entry of the batches, stacked."""
        raise NotImplementedError

    def jacobian(self, function: Callable[[Array], Array], x: Array, mode: str) -> Array:
        """That of `function` at `x`, in "forward" or in "reverse" mode."""
        raise NotImplementedError

    def real(self, x: Array) -> Array:
        """`x`, for a comparison. That must ignore the imaginary steps of the reference."""
        return x

    def roll(self, x: Array, shift: int) -> Array:
        return self.arrays.roll(x, shift)

    def cholesky(self, a: Array) -> Array:
        """The lower factor."""
        raise NotImplementedError

    def solve_lower(self, factor: Array, b: Array) -> Array:
        raise NotImplementedError

    def cho_solve(self, factor: Array, b: Array) -> Array:
        """Solve a system whose matrix has this lower factor."""
        raise NotImplementedError

    # Layers

    def cosine(self, a: Array, b: Array, eps: float = 1e-12) -> Array:
        """The cosine of the angle between each row of `a` and that row of `b`."""
        return self.sum(a * b, 1) / (
            self.sqrt(self.sum(a * a, 1) + eps) * self.sqrt(self.sum(b * b, 1) + eps)
        )

    def mixture(self, gate: Array, experts: Array) -> Array:
        """The sum of `experts` (batch, expert, width), weighted by `gate` (batch, expert)."""
        return self.sum(gate[:, :, None] * experts, 1)

    def bernoulli(self, logits: Array, y: Array) -> Array:
        """The total log-likelihood of the zeros and ones in `y`."""
        return self.sum(y * logits - self.softplus(logits))

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        """The mean negative log-probability of integer labels."""
        return -self.mean(self.pick(self.log_softmax(logits, 1), labels))

    def batch_norm(self, x: Array, gain: Array, bias: Array, eps: float = 1e-5) -> Array:
        """Normalise each channel of `x` (batch, channel, height, width)."""
        centred = x - self.mean(x, (0, 2, 3), keepdims=True)
        variance = self.mean(centred * centred, (0, 2, 3), keepdims=True)
        return centred / self.sqrt(variance + eps) * gain[:, None, None] + bias[:, None, None]

    def attention(self, q: Array, k: Array, v: Array, width: int) -> Array:
        """Scaled dot-product attention, on operands of shape (batch, head, token, width)."""
        scores = q @ self.transpose(k, (0, 1, 3, 2)) * (1 / math.sqrt(width))
        return self.softmax(scores, -1) @ v

    def depthwise(self, x: Array, kernel: Array, taps: int) -> Array:
        """Correlate `x` (batch, time, channel) with `kernel` (tap, channel), where the two overlap fully."""
        total = x[:, taps - 1 :] * kernel[taps - 1]
        for tap in range(taps - 1):
            total = total + x[:, tap : tap - (taps - 1)] * kernel[tap]
        return total

"""The array functions that models are written in, so that every engine computes the same formula."""

import itertools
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

    def concatenate(self, parts: Sequence[Array], axis: int) -> Array:
        return self.arrays.concatenate(parts, axis=axis)

    def split(self, x: Array, parts: int, axis: int) -> Sequence[Array]:
        return self.arrays.split(x, parts, axis)

    def border(self, x: Array) -> Array:
        """A matrix with a line of zeros on each side."""
        return self.arrays.pad(x, 1)

    def top(self, x: Array, count: int) -> Array:
        """The columns of the `count` greatest entries in each row."""
        return self.arrays.argsort(-x, axis=1)[:, :count]

    def add_rows(self, x: Array, indices: Array, rows: Array) -> Array:
        """`x` with each of `rows` added at its index."""
        return x.at[indices].add(rows)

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

    def picks(self, x: Array, columns: Array) -> Array:
        """Several entries from each row of a matrix."""
        return self.arrays.take_along_axis(x, columns, axis=1)

    # Loops, which only the engines that run loops define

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

    # Linear algebra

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

    # The layers of whole networks. Images are (batch, height, width, channel).

    def relu(self, x: Array) -> Array:
        return self.arrays.maximum(x, 0)

    def gelu(self, x: Array) -> Array:
        return 0.5 * x * (1 + self.tanh(0.79788456 * (x + 0.044715 * x * x * x)))

    def layer_norm(self, x: Array, gain: Array, bias: Array) -> Array:
        return self._standardise(x, -1) * gain + bias

    def image_norm(self, x: Array, gain: Array, bias: Array) -> Array:
        """Batch normalisation with the channels last."""
        return self._standardise(x, (0, 1, 2)) * gain + bias

    def _standardise(self, x: Array, axis: Axis) -> Array:
        centred = x - self.mean(x, axis, keepdims=True)
        return centred / self.sqrt(self.mean(centred * centred, axis, keepdims=True) + 1e-5)

    def conv(self, x: Array, kernel: Array, stride: int = 1, bias: Array | None = None) -> Array:
        """Correlate square images, padded by half a window, with `kernel` (side, side, in, out).

        A kernel with one input channel is depthwise.
        """
        y = self.conv_by_slices(x, kernel, stride)
        return y if bias is None else y + bias

    def conv_by_slices(self, x: Array, kernel: Array, stride: int = 1) -> Array:
        size, side, depthwise = x.shape[1], kernel.shape[0], kernel.shape[2] == 1
        x = self.arrays.pad(x, ((0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)))

        def tap(i: int, j: int) -> Array:
            shifted = x[:, i : i + size : stride, j : j + size : stride]
            return shifted * kernel[i, j, 0] if depthwise else shifted @ kernel[i, j]

        return sum(itertools.starmap(tap, itertools.product(range(side), repeat=2)))

    def max_pool(self, x: Array) -> Array:
        """The greatest of each 2 x 2 pixels."""
        _, height, width, channels = x.shape
        return self.arrays.max(x.reshape((-1, height // 2, 2, width // 2, 2, channels)), axis=(2, 4))

    def causal_attention(self, q: Array, k: Array, v: Array) -> Array:
        """Attention to a token and those before it, on operands of shape (batch, token, head, width)."""
        _, tokens, _, width = q.shape
        q, k, v = (self.transpose(x, (0, 2, 1, 3)) for x in (q, k, v))
        scores = q @ self.transpose(k, (0, 1, 3, 2)) * (1 / math.sqrt(width))
        scores = self.arrays.where(self.arrays.tri(tokens, dtype="bool"), scores, -math.inf)
        return self.transpose(self.softmax(scores, -1) @ v, (0, 2, 1, 3))

    def lstm(self, xs: Array, from_x: Array, from_h: Array, bias: Array) -> Array:
        """Every output of an LSTM that starts from zeros, for `xs` (step, batch, width)."""

        def step(carry: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], Array]:
            h, cell = carry
            write, keep, new, show = self.split(x + h @ from_h, 4, 1)
            cell = self.sigmoid(keep) * cell + self.sigmoid(write) * self.tanh(new)
            h = self.sigmoid(show) * self.tanh(cell)
            return (h, cell), h

        projected = self.affine(xs, from_x, bias)
        zeros = self.arrays.zeros_like(projected[0, :, : from_h.shape[0]])
        return self.scan(step, (zeros, zeros), projected)[1]

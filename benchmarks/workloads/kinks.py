"""Moves a network's parameters a little, so that no ReLU and no max pool is close to its kink.

Of a million activations, about one is so close that float32 and float64 take different sides. Both are right,
yet their gradients differ by several times the tolerance.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.special

from benchmarks.namespace import Array, Namespace
from benchmarks.workloads.workload import Inputs

#: How far a bias may move, and how far the greatest of a window should be above the next.
MOST_SHIFT, LEAST_LEAD = 0.02, 2e-5
MOST_TRIES = 20


def away_from_kinks(model: Callable[..., Array], inputs: Inputs) -> Inputs:
    """A ReLU must follow a layer with a bias, and a pool a convolution. Sums and pools may come between."""
    values = {
        name: x.value.astype(float) if x.value.dtype.kind == "f" else x.value for name, x in inputs.items()
    }
    model(_Nudging(), *values.values())
    return {name: replace(x, value=values[name].astype(x.value.dtype)) for name, x in inputs.items()}


class _Nudging(Namespace):
    """Evaluates a model, and at each kink changes the parameters of the layer before it in place."""

    def __init__(self) -> None:
        super().__init__(np, scipy.special)
        self.rng = np.random.default_rng(0)

    def affine(self, x: Array, weight: Array, bias: Array) -> Array:
        self.bias = bias
        return super().affine(x, weight, bias)

    def image_norm(self, x: Array, gain: Array, bias: Array) -> Array:
        self.bias = bias
        return super().image_norm(x, gain, bias)

    def conv(self, x: Array, kernel: Array, stride: int = 1, bias: Array | None = None) -> Array:
        self.last_conv, self.bias = (x, kernel, stride), bias
        return super().conv(x, kernel, stride, bias)

    def relu(self, x: Array) -> Array:
        """Put each channel's zero in the middle of the widest gap between its values nearby."""
        shifts = []
        for channel in x.reshape(-1, x.shape[-1]).T:
            near = np.sort([-MOST_SHIFT, MOST_SHIFT, *channel[abs(channel) < MOST_SHIFT]])
            widest = np.diff(near).argmax()
            shifts.append(near[widest : widest + 2].mean())
        self.bias -= shifts
        return super().relu(x - shifts)

    def max_pool(self, x: Array) -> Array:
        """Shake the filter of each channel that has a near tie."""
        images, kernel, stride = self.last_conv
        tied = np.arange(x.shape[3])
        for _ in range(MOST_TRIES):
            windows = np.sort([x[:, i::2, j::2][..., tied] for i in (0, 1) for j in (0, 1)], axis=0)
            tied = tied[(windows[3] - windows[2]).min((0, 1, 2)) < LEAST_LEAD]
            if not len(tied):
                break
            kernel[..., tied] *= self.rng.normal(1, 0.01, kernel[..., tied].shape)
            x[..., tied] = super().conv(images, kernel[..., tied], stride, self.bias[tied])
        return super().max_pool(x)

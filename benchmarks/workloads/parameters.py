"""Random parameters for the layers of `Namespace`, in the order in which those take them."""

import itertools
import math

import numpy as np

from benchmarks.workloads.workload import BATCH, Draw, Input, Inputs


def weights(draw: Draw, *shape: int, gain: float = 1.0) -> Input:
    """Weights whose last axis is the outputs."""
    return Input(draw.normal(*shape, std=gain / math.sqrt(math.prod(shape[:-1]))), wrt=True, weights=True)


def table(draw: Draw, *shape: int, std: float = 0.1) -> Input:
    return Input(draw.normal(*shape, std=std), wrt=True)


def affine(draw: Draw, *shape: int, gain: float = 1.0) -> list[Input]:
    return [weights(draw, *shape, gain=gain), table(draw, shape[-1])]


def mlp(draw: Draw, *widths: int) -> list[Input]:
    return [p for pair in itertools.pairwise(widths) for p in affine(draw, *pair)]


def norm(draw: Draw, width: int) -> list[Input]:
    return [Input(draw.normal(width, mean=1, std=0.1), wrt=True), table(draw, width)]


def normed_conv(draw: Draw, side: int, before: int, after: int) -> list[Input]:
    return [weights(draw, side, side, before, after), *norm(draw, after)]


def network_inputs(data: dict[str, np.ndarray | Input], parameters: list[Input]) -> Inputs:
    """The data, and then the parameters by number. The first axis of a bare array is the batch."""
    named = {name: x if isinstance(x, Input) else Input(x, unknown=BATCH) for name, x in data.items()}
    return named | {f"p{k}": parameter for k, parameter in enumerate(parameters)}

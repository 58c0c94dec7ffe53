"""Whole networks, written layer by layer. They are for timing the compiler, so their arrays are small."""

import itertools

from benchmarks.namespace import Array, Namespace
from benchmarks.workloads.workload import Draw, Input, Inputs, Workload

CHANNELS, BLOCKS_PER_STAGE = (16, 32, 64), 2
LAYERS, HEADS, WIDTH, TOKENS = 12, 4, 128, 32
DENSE_LAYERS = 400


def _convolve(xp: Namespace, x: Array, kernel: Array, stride: int = 1) -> Array:
    """A 3 x 3 convolution of `x` (batch, height, width, channel), as a sum of slices."""
    size, x = x.shape[1], xp.arrays.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    taps = itertools.product(range(3), repeat=2)
    return sum(x[:, i : i + size : stride, j : j + size : stride] @ kernel[i, j] for i, j in taps)


def _normalise(xp: Namespace, x: Array, gain: Array, bias: Array, axes: int | tuple[int, ...]) -> Array:
    centred = x - xp.mean(x, axes, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, axes, keepdims=True) + 1e-5) * gain + bias


def resnet(xp: Namespace, x: Array, labels: Array, *parameters: Array) -> Array:
    """A residual network of 13 convolutions with batch norm, on 8 images of 16 x 16."""
    take = iter(parameters).__next__

    def layer(x: Array, stride: int = 1) -> Array:
        return _normalise(xp, _convolve(xp, x, take(), stride), take(), take(), (0, 1, 2))

    x = xp.arrays.maximum(layer(x), 0)
    for stage, block in itertools.product(range(len(CHANNELS)), range(BLOCKS_PER_STAGE)):
        shrinks = stage > 0 and block == 0
        y = layer(xp.arrays.maximum(layer(x, 1 + shrinks), 0))
        x = xp.arrays.maximum(y + (x[:, ::2, ::2] @ take() if shrinks else x), 0)
    return xp.cross_entropy(xp.mean(x, (1, 2)) @ take(), labels)


def resnet_arguments(draw: Draw) -> Inputs:
    def layer(before: int, after: int) -> list[Array]:
        kernel = draw.normal(3, 3, before, after, std=(9 * before) ** -0.5)
        return [kernel, draw.normal(after, mean=1, std=0.1), draw.normal(after, std=0.1)]

    parameters, before = layer(3, CHANNELS[0]), CHANNELS[0]
    for after, _ in itertools.product(CHANNELS, range(BLOCKS_PER_STAGE)):
        parameters += layer(before, after) + layer(after, after)
        parameters += [draw.normal(before, after, std=before**-0.5)] if before != after else []
        before = after
    batch = draw.rows(8)
    data = {"x": draw.normal(batch, 16, 16, 3), "labels": draw.indices(batch, 10)}
    return _inputs(data, [*parameters, draw.normal(before, 10, std=0.1)])


def transformer(xp: Namespace, tokens: Array, labels: Array, table: Array, *parameters: Array) -> Array:
    """A transformer of 12 layers, 4 heads and width 128, on 4 sequences of 32 tokens."""
    take = iter(parameters).__next__

    def heads(x: Array) -> Array:
        return xp.transpose(x.reshape((-1, TOKENS, HEADS, WIDTH // HEADS)), (0, 2, 1, 3))

    x = xp.rows(table, tokens)
    for _ in range(LAYERS):
        y = _normalise(xp, x, take(), take(), -1)
        y = xp.attention(*[heads(xp.affine(y, take(), take())) for _ in "qkv"], WIDTH // HEADS)
        x = x + xp.affine(xp.transpose(y, (0, 2, 1, 3)).reshape((-1, TOKENS, WIDTH)), take(), take())
        y = xp.affine(_normalise(xp, x, take(), take(), -1), take(), take())
        x = x + xp.affine(0.5 * y * (1 + xp.tanh(0.79788456 * (y + 0.044715 * y * y * y))), take(), take())
    return xp.cross_entropy(x.reshape((-1, WIDTH)) @ table.T, labels)


def transformer_arguments(draw: Draw) -> Inputs:
    def affine(before: int, after: int) -> list[Array]:
        return [draw.normal(before, after, std=0.5 * before**-0.5), draw.normal(after, std=0.1)]

    def norm() -> list[Array]:
        return [draw.normal(WIDTH, mean=1, std=0.1), draw.normal(WIDTH, std=0.1)]

    parameters = [draw.normal(500, WIDTH, std=0.1)]
    for _ in range(LAYERS):
        parameters += [*norm(), *(p for _ in "qkvo" for p in affine(WIDTH, WIDTH))]
        parameters += [*norm(), *affine(WIDTH, 4 * WIDTH), *affine(4 * WIDTH, WIDTH)]
    count = draw.rows(4) * TOKENS
    data = {"tokens": draw.indices(count, 500).reshape(-1, TOKENS), "labels": draw.indices(count, 500)}
    return _inputs(data, parameters)


def dense(xp: Namespace, x: Array, *parameters: Array) -> Array:
    """400 dense layers of width 64 with tanh, on a batch of 32."""
    for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
        x = xp.tanh(xp.affine(x, weight, bias))
    return xp.mean(x * x)


def dense_arguments(draw: Draw) -> Inputs:
    layers = [(draw.normal(64, 64, std=0.13), draw.normal(64, std=0.01)) for _ in range(DENSE_LAYERS)]
    return _inputs({"x": draw.normal(draw.rows(32), 64)}, [p for layer in layers for p in layer])


def _inputs(data: dict[str, Array], parameters: list[Array]) -> Inputs:
    trained = {f"p{k}": Input(value, wrt=True) for k, value in enumerate(parameters)}
    return {name: Input(value) for name, value in data.items()} | trained


WORKLOADS = [
    Workload("resnet", "float32", resnet, resnet_arguments),
    Workload("transformer", "float32", transformer, transformer_arguments),
    Workload("dense", "float32", dense, dense_arguments),
]

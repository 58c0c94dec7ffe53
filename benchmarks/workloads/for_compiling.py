"""The networks of the compile mode. They are for timing the compiler, so they are deep and small."""

import itertools

from benchmarks.namespace import Array, Namespace
from benchmarks.workloads.parameters import affine, network_inputs, norm, normed_conv, table, weights
from benchmarks.workloads.workload import Draw, Input, Inputs, Workload

CHANNELS, BLOCKS_PER_STAGE = (16, 32, 64), 2
LAYERS, HEADS, WIDTH, TOKENS = 12, 4, 128, 32
DENSE_LAYERS = 400


def resnet(xp: Namespace, x: Array, labels: Array, *parameters: Array) -> Array:
    """A residual network of 13 convolutions with batch norm, on 8 images of 16 x 16."""
    take = iter(parameters).__next__

    def layer(x: Array, stride: int = 1) -> Array:
        return xp.image_norm(xp.conv_by_slices(x, take(), stride), take(), take())

    x = xp.relu(layer(x))
    for stage, block in itertools.product(range(len(CHANNELS)), range(BLOCKS_PER_STAGE)):
        shrinks = stage > 0 and block == 0
        y = layer(xp.relu(layer(x, 1 + shrinks)))
        x = xp.relu(y + (x[:, ::2, ::2] @ take() if shrinks else x))
    return xp.cross_entropy(xp.mean(x, (1, 2)) @ take(), labels)


def resnet_arguments(draw: Draw) -> Inputs:
    parameters, before = normed_conv(draw, 3, 3, CHANNELS[0]), CHANNELS[0]
    for after, _ in itertools.product(CHANNELS, range(BLOCKS_PER_STAGE)):
        parameters += normed_conv(draw, 3, before, after) + normed_conv(draw, 3, after, after)
        parameters += [weights(draw, before, after)] if before != after else []
        before = after
    batch = draw.rows(8)
    data = {"x": draw.normal(batch, 16, 16, 3), "labels": draw.indices(batch, 10)}
    return network_inputs(data, [*parameters, weights(draw, before, 10)])


def transformer(xp: Namespace, tokens: Array, labels: Array, embedding: Array, *parameters: Array) -> Array:
    """A transformer of 12 layers, 4 heads and width 128, on 4 sequences of 32 tokens."""
    take = iter(parameters).__next__

    def heads(x: Array) -> Array:
        return xp.transpose(x.reshape((-1, TOKENS, HEADS, WIDTH // HEADS)), (0, 2, 1, 3))

    x = xp.rows(embedding, tokens)
    for _ in range(LAYERS):
        y = xp.layer_norm(x, take(), take())
        y = xp.attention(*[heads(xp.affine(y, take(), take())) for _ in "qkv"], WIDTH // HEADS)
        x = x + xp.affine(xp.transpose(y, (0, 2, 1, 3)).reshape((-1, TOKENS, WIDTH)), take(), take())
        y = xp.affine(xp.layer_norm(x, take(), take()), take(), take())
        x = x + xp.affine(xp.gelu(y), take(), take())
    return xp.cross_entropy(x.reshape((-1, WIDTH)) @ embedding.T, labels)


def transformer_arguments(draw: Draw) -> Inputs:
    parameters = [table(draw, 500, WIDTH)]
    for _ in range(LAYERS):
        parameters += [*norm(draw, WIDTH), *(p for _ in "qkvo" for p in affine(draw, WIDTH, WIDTH, gain=0.5))]
        parameters += norm(draw, WIDTH) + affine(draw, WIDTH, 4 * WIDTH, gain=0.5)
        parameters += affine(draw, 4 * WIDTH, WIDTH, gain=0.5)
    count = draw.rows(4) * TOKENS
    data = {"tokens": draw.indices(count, 500).reshape(-1, TOKENS), "labels": draw.indices(count, 500)}
    return network_inputs(data, parameters)


def dense(xp: Namespace, x: Array, *parameters: Array) -> Array:
    """400 dense layers of width 64 with tanh, on a batch of 32."""
    for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
        x = xp.tanh(xp.affine(x, weight, bias))
    return xp.mean(x * x)


def dense_arguments(draw: Draw) -> Inputs:
    layers = [(draw.normal(64, 64, std=0.13), draw.normal(64, std=0.01)) for _ in range(DENSE_LAYERS)]
    return network_inputs(
        {"x": draw.normal(draw.rows(32), 64)}, [Input(p, wrt=True) for layer in layers for p in layer]
    )


WORKLOADS = [
    Workload("resnet", "float32", resnet, resnet_arguments),
    Workload("transformer", "float32", transformer, transformer_arguments),
    Workload("dense", "float32", dense, dense_arguments),
]

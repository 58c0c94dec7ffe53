"""The networks group: a training loss of each common kind of network, and its gradient for every parameter.

A model reads its widths and its depth from its parameters.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from benchmarks.namespace import Array, Namespace
from benchmarks.workloads.kinks import away_from_kinks
from benchmarks.workloads.parameters import affine, mlp, network_inputs, norm, normed_conv, table, weights
from benchmarks.workloads.workload import BATCH, Draw, Input, Inputs, Workload

CLASSES, HEADS = 10, 4


def _layers(parameters: Sequence[Array], each: int) -> Iterator[Sequence[Array]]:
    return (parameters[start : start + each] for start in range(0, len(parameters), each))


def _mlp(xp: Namespace, x: Array, parameters: Sequence[Array]) -> Array:
    """Affine layers with a ReLU between each two."""
    for layer in _layers(parameters[:-2], 2):
        x = xp.relu(xp.affine(x, *layer))
    return xp.affine(x, *parameters[-2:])


def _normed_conv(xp: Namespace, x: Array, parameters: Sequence[Array], stride: int = 1) -> Array:
    kernel, gain, bias = parameters
    return xp.image_norm(xp.conv(x, kernel, stride), gain, bias)


def _images(draw: Draw, batch: int, side: int) -> dict[str, np.ndarray]:
    return {
        "x": draw.normal(draw.rows(batch), side, side, 3),
        "labels": draw.indices(draw.rows(batch), CLASSES),
    }


def convnet(xp: Namespace, x: Array, labels: Array, *parameters: Array) -> Array:
    """Convolutions of 32, 64 and 128 channels, max pools and two dense layers, on 32 images of 32 x 32."""
    head = parameters[-4:]
    for kernel, bias in _layers(parameters[:-4], 2):
        x = xp.relu(xp.max_pool(xp.conv(x, kernel, bias=bias)))
    return xp.cross_entropy(_mlp(xp, x.reshape((-1, head[0].shape[0])), head), labels)


def convnet_arguments(draw: Draw) -> Inputs:
    side, channels = draw.size((32, (32, 64, 128)), (8, (8,)))
    parameters = [p for pair in itertools.pairwise((3, *channels)) for p in affine(draw, 3, 3, *pair)]
    parameters += mlp(draw, (side >> len(channels)) ** 2 * channels[-1], channels[-1], CLASSES)
    return away_from_kinks(convnet, network_inputs(_images(draw, 32, side), parameters))


def resnet8(xp: Namespace, x: Array, labels: Array, *parameters: Array) -> Array:
    """Residual blocks of 16, 32 and 64 channels with batch norm and strides, on 32 images of 32 x 32."""
    x, rest = xp.relu(_normed_conv(xp, x, parameters[:3])), parameters[3:-2]
    while rest:
        widens = rest[0].shape[2] != rest[0].shape[3]
        y = _normed_conv(xp, xp.relu(_normed_conv(xp, x, rest[:3], 1 + widens)), rest[3:6])
        x = xp.relu(y + (_normed_conv(xp, x, rest[6:9], 2) if widens else x))
        rest = rest[9 if widens else 6 :]
    return xp.cross_entropy(xp.affine(xp.mean(x, (1, 2)), *parameters[-2:]), labels)


def resnet8_arguments(draw: Draw) -> Inputs:
    side, channels = draw.size((32, (16, 16, 32, 64)), (8, (4, 8)))
    parameters = normed_conv(draw, 3, 3, channels[0])
    for before, after in itertools.pairwise(channels):
        parameters += normed_conv(draw, 3, before, after) + normed_conv(draw, 3, after, after)
        parameters += normed_conv(draw, 1, before, after) if before != after else []
    parameters += affine(draw, channels[-1], CLASSES)
    return away_from_kinks(resnet8, network_inputs(_images(draw, 32, side), parameters))


def mobilenet(xp: Namespace, x: Array, labels: Array, *parameters: Array) -> Array:
    """Four depthwise and pointwise pairs of up to 256 channels with batch norm, on 16 images of 64 x 64."""
    x = xp.relu(_normed_conv(xp, x, parameters[:3], 2))
    for depth, block in enumerate(_layers(parameters[3:-2], 6)):
        x = xp.relu(_normed_conv(xp, x, block[:3], 1 + depth % 2))
        x = xp.relu(_normed_conv(xp, x, block[3:]))
    return xp.cross_entropy(xp.affine(xp.mean(x, (1, 2)), *parameters[-2:]), labels)


def mobilenet_arguments(draw: Draw) -> Inputs:
    side, channels = draw.size((64, (32, 64, 128, 128, 256)), (8, (4, 8)))
    parameters = normed_conv(draw, 3, 3, channels[0])
    for before, after in itertools.pairwise(channels):
        parameters += normed_conv(draw, 3, 1, before) + normed_conv(draw, 1, before, after)
    parameters += affine(draw, channels[-1], CLASSES)
    return away_from_kinks(mobilenet, network_inputs(_images(draw, 16, side), parameters))


def gpt(
    xp: Namespace, tokens: Array, labels: Array, words: Array, places: Array, *parameters: Array
) -> Array:
    """A causal transformer: 2 layers, 4 heads, width 256, 2048 words. 8 x 128 tokens, or 1 x 1024."""
    length, width = places.shape
    x = (xp.rows(words, tokens.reshape((-1,))).reshape((-1, length, width)) + places).reshape((-1, width))
    for p in _layers(parameters[:-2], 12):
        qkv = xp.affine(xp.layer_norm(x, *p[0:2]), *p[2:4]).reshape((-1, length, 3 * HEADS, width // HEADS))
        x = x + xp.affine(xp.causal_attention(*xp.split(qkv, 3, 2)).reshape((-1, width)), *p[4:6])
        x = x + xp.affine(xp.gelu(xp.affine(xp.layer_norm(x, *p[6:8]), *p[8:10])), *p[10:12])
    return xp.cross_entropy(xp.layer_norm(x, *parameters[-2:]) @ words.T, labels.reshape((-1,)))


def gpt_arguments(batch: int, length: int, draw: Draw) -> Inputs:
    layers, width, words, length = draw.size((2, 256, 2048, length), (1, 32, 50, length // 16))
    parameters = [table(draw, words, width), table(draw, length, width)]
    for _ in range(layers):
        parameters += norm(draw, width) + affine(draw, width, 3 * width) + affine(draw, width, width)
        parameters += norm(draw, width) + mlp(draw, width, 4 * width, width)
    count = draw.rows(batch, least=1) * length
    data = {name: draw.indices(count, words).reshape(-1, length) for name in ("tokens", "labels")}
    return network_inputs(data, parameters + norm(draw, width))


def lstm(xp: Namespace, tokens: Array, labels: Array, words: Array, *parameters: Array) -> Array:
    """An LSTM language model, 35 steps, 2000 words: 2 layers of 200 at batch 20, or 1 of 650 at batch 4."""
    width = words.shape[1]
    x = xp.rows(words, tokens.reshape((-1,))).reshape((tokens.shape[0], -1, width))
    for layer in _layers(parameters[:-2], 3):
        x = xp.lstm(x, *layer)
    return xp.cross_entropy(xp.affine(x.reshape((-1, width)), *parameters[-2:]), labels.reshape((-1,)))


def lstm_arguments(batch: int, layers: int, width: int, draw: Draw) -> Inputs:
    layers, width, words = draw.size((layers, width, 2000), (1, width // 10, 50))
    parameters = [table(draw, words, width, std=1)]
    for _ in range(layers):
        parameters += [weights(draw, width, 4 * width), *affine(draw, width, 4 * width)]
    data = {
        name: Input(draw.indices(draw.rows(35) * batch, words).reshape(-1, batch), unknown=("steps",))
        for name in ("tokens", "labels")
    }
    return network_inputs(data, parameters + affine(draw, width, words))


def graph_net(
    xp: Namespace, x: Array, labels: Array, senders: Array, receivers: Array, *parameters: Array
) -> Array:
    """Two rounds of gathers, an edge MLP and a segment sum, of width 64, on 4000 nodes and 24000 edges."""
    for p in _layers(parameters[:-2], 6):
        ends = xp.concatenate([xp.rows(x, senders), xp.rows(x, receivers)], 1)
        messages = xp.affine(xp.gelu(xp.affine(ends, *p[0:2])), *p[2:4])
        received = xp.add_rows(xp.arrays.zeros_like(x), receivers, messages)
        x = x + xp.tanh(xp.affine(xp.concatenate([x, received], 1), *p[4:6]))
    return xp.cross_entropy(xp.affine(x, *parameters[-2:]), labels)


def graph_net_arguments(draw: Draw) -> Inputs:
    (rounds, width), nodes = draw.size((2, 64), (1, 8)), draw.rows(4000)
    data = {"x": draw.normal(nodes, width), "labels": draw.indices(nodes, CLASSES)}
    data |= {
        end: Input(draw.indices(6 * nodes, nodes), unknown=("edges",)) for end in ("senders", "receivers")
    }
    parameters = []
    for _ in range(rounds):
        parameters += mlp(draw, 2 * width, width, width) + affine(draw, 2 * width, width)
    return network_inputs(data, parameters + affine(draw, width, CLASSES))


def recommender(xp: Namespace, x: Array, ids: Array, clicks: Array, *parameters: Array) -> Array:
    """8 embedding tables of 5000 x 32, the dot product of each two features and two MLPs, at batch 2048."""
    fields = ids.shape[1]
    tables, bottom, top = parameters[:fields], parameters[fields : fields + 4], parameters[fields + 4 :]
    x = _mlp(xp, x, bottom)
    features = xp.concatenate([x, *(xp.rows(rows, ids[:, k]) for k, rows in enumerate(tables))], 1)
    features = features.reshape((-1, fields + 1, x.shape[1]))
    dots = (features @ xp.transpose(features, (0, 2, 1))).reshape((-1, (fields + 1) ** 2))
    return -xp.bernoulli(_mlp(xp, xp.concatenate([x, dots], 1), top), clicks)


def recommender_arguments(draw: Draw) -> Inputs:
    fields, rows, width, hidden = draw.size((8, 5000, 32, (512, 256)), (2, 50, 8, (16,)))
    batch = draw.rows(2048)
    ids = draw.indices(batch * fields, rows).reshape(batch, fields)
    data = {"x": draw.normal(batch, 13), "ids": ids, "clicks": draw.coins(batch, 1)}
    parameters = [table(draw, rows, width, std=0.2) for _ in range(fields)]
    parameters += mlp(draw, 13, hidden[-1], width) + mlp(draw, width + (fields + 1) ** 2, *hidden, 1)
    return away_from_kinks(recommender, network_inputs(data, parameters))


def experts(xp: Namespace, x: Array, target: Array, router: Array, up: Array, down: Array) -> Array:
    """A mixture of 8 experts of 128 x 512, each of which chooses a quarter of 2048 tokens."""
    count, width, _ = up.shape
    gates = xp.softmax(x @ router, 1).T
    chosen = xp.top(gates, 2 * x.shape[0] // count)
    tokens = chosen.reshape((-1,))
    y = xp.gelu(xp.rows(x, tokens).reshape((count, -1, width)) @ up) @ down
    y = y * xp.picks(gates, chosen)[:, :, None]
    return xp.mean((xp.add_rows(x, tokens, y.reshape((-1, width))) - target) ** 2)


def experts_arguments(draw: Draw) -> Inputs:
    tokens, width = draw.rows(2048, least=4), draw.size(128, 8)
    return {
        "x": Input(draw.normal(tokens, width), wrt=True, unknown=BATCH),
        "target": Input(draw.normal(tokens, width), unknown=BATCH),
        "router": weights(draw, width, 8),
        "up": table(draw, 8, width, 4 * width, std=width**-0.5),
        "down": table(draw, 8, 4 * width, width, std=width**-0.5),
    }


def pinn(
    xp: Namespace, points: Array, forcing: Array, first: Array, bias: Array, *parameters: Array
) -> Array:
    """The residual of Burgers' equation for a tanh MLP of 4 layers of 64, at 4096 points (t, x)."""
    # Each layer passes on its value and its derivatives by t, by x and twice by x.
    u, u_t, u_x, u_xx = xp.affine(points, first, bias), first[0], first[1], 0
    for weight, bias in _layers(parameters, 2):
        h = xp.tanh(u)
        slope = 1 - h * h
        derivatives = slope * u_t, slope * u_x, slope * (u_xx - 2 * h * u_x * u_x)
        u, u_t, u_x, u_xx = xp.affine(h, weight, bias), *(d @ weight for d in derivatives)
    return xp.mean((u_t + u * u_x - 0.1 * u_xx - forcing) ** 2)


def pinn_arguments(draw: Draw) -> Inputs:
    data = {"points": draw.normal(draw.rows(4096), 2), "forcing": draw.normal(draw.rows(4096), 1)}
    return network_inputs(data, mlp(draw, 2, *draw.size([64] * 4, [8] * 2), 1))


_network = partial(Workload, dtype="float32", native=True)

WORKLOADS = [
    _network("convnet", model=convnet, arguments=convnet_arguments),
    _network("resnet8", model=resnet8, arguments=resnet8_arguments),
    _network("mobilenet", model=mobilenet, arguments=mobilenet_arguments),
    _network("gpt_128", model=gpt, arguments=partial(gpt_arguments, 8, 128)),
    _network("gpt_1024", model=gpt, arguments=partial(gpt_arguments, 1, 1024)),
    _network("lstm", model=lstm, arguments=partial(lstm_arguments, 20, 2, 200), scans=True),
    _network("lstm_wide", model=lstm, arguments=partial(lstm_arguments, 4, 1, 650), scans=True),
    _network("graph_net", model=graph_net, arguments=graph_net_arguments),
    _network("recommender", model=recommender, arguments=recommender_arguments),
    _network("experts", model=experts, arguments=experts_arguments),
    _network("pinn", model=pinn, arguments=pinn_arguments),
]

"""The core group: layers, losses and log-densities that work row by row."""

import math

import numpy as np

from benchmarks.namespace import Array, Namespace
from benchmarks.workloads.workload import BATCH, Draw, Input, Inputs, Workload

SOFTENING = 0.01


def cosine(xp: Namespace, a: Array, b: Array, g: Array) -> Array:
    """Cosine similarity by rows, 4096 x 256."""
    return xp.sum(g * xp.cosine(a, b))


def cosine_arguments(draw: Draw) -> Inputs:
    n = draw.rows(4096)
    return {
        "a": Input(draw.normal(n, 256), wrt=True, unknown=BATCH),
        "b": Input(draw.normal(n, 256), wrt=True, unknown=BATCH),
        "g": Input(draw.normal(n), unknown=BATCH),
    }


def mixture(xp: Namespace, gate: Array, experts: Array, g: Array) -> Array:
    """A gated mixture of 8 experts, 512 x 8 x 512."""
    return xp.sum(g * xp.mixture(gate, experts))


def mixture_arguments(draw: Draw) -> Inputs:
    n = draw.rows(512)
    return {
        "gate": Input(draw.probabilities(n, 8), wrt=True, unknown=BATCH),
        "experts": Input(draw.normal(n, 8, 512), wrt=True, unknown=BATCH),
        "g": Input(draw.normal(n, 512), unknown=BATCH),
    }


def schools(xp: Namespace, q: Array, y: Array, sigma: Array) -> Array:
    """The non-centred eight schools log-density, 10 parameters."""
    mu, log_tau, eta = q[0], q[1], q[2:]
    tau = xp.exp(log_tau)
    z = (y - (mu + tau * eta)) / sigma
    # mu ~ Normal(0, 5) and tau ~ HalfCauchy(5), with the Jacobian of exp and without constants.
    prior = -0.5 * (mu / 5) ** 2 - xp.log1p((tau / 5) ** 2) + log_tau - 0.5 * xp.sum(eta**2)
    return prior + xp.sum(-0.5 * z**2 - xp.log(sigma))


def schools_arguments(draw: Draw) -> Inputs:
    n = draw.rows(8)
    return {
        "q": Input(draw.normal(n + 2), wrt=True, unknown=("parameters",)),
        "y": Input(np.resize([28.0, 8, -3, 7, -1, 1, 18, 12], n).copy(), unknown=BATCH),
        "sigma": Input(np.resize([15.0, 10, 16, 11, 9, 11, 10, 18], n).copy(), unknown=BATCH),
    }


def glm(xp: Namespace, beta: Array, offset: Array, x: Array, group: Array, y: Array) -> Array:
    """Logistic regression on 20000 x 16, with an offset for each of 100 groups."""
    return xp.bernoulli(x @ beta + xp.rows(offset, group), y)


def glm_arguments(draw: Draw) -> Inputs:
    n = draw.rows(20000)
    return {
        "beta": Input(draw.normal(16, std=0.25), wrt=True),
        "offset": Input(draw.normal(100), wrt=True),
        "x": Input(draw.normal(n, 16), unknown=BATCH),
        "group": Input(draw.indices(n, below=100), unknown=BATCH),
        "y": Input(draw.coins(n), unknown=BATCH),
    }


def xent(xp: Namespace, logits: Array, targets: Array) -> Array:
    """Softmax cross-entropy against dense targets, written out, 1024 x 1000."""
    shifted = logits - xp.max(logits, 1, keepdims=True)
    log_p = shifted - xp.log(xp.sum(xp.exp(shifted), 1, keepdims=True))
    return -xp.sum(targets * log_p)


def xent_arguments(draw: Draw) -> Inputs:
    n = draw.rows(1024)
    return {
        "logits": Input(draw.normal(n, 1000), wrt=True, unknown=BATCH),
        "targets": Input(draw.probabilities(n, 1000), unknown=BATCH),
    }


def norm_gelu(xp: Namespace, x: Array, gain: Array, bias: Array, g: Array) -> Array:
    """Layer normalisation, then the tanh form of GELU, written out, 2048 x 512."""
    centred = x - xp.mean(x, 1, keepdims=True)
    variance = xp.mean(centred * centred, 1, keepdims=True)
    h = centred / xp.sqrt(variance + 1e-5) * gain + bias
    gelu = 0.5 * h * (1 + xp.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))
    return xp.sum(g * gelu)


def norm_gelu_arguments(draw: Draw) -> Inputs:
    n = draw.rows(2048)
    return {
        "x": Input(draw.normal(n, 512), wrt=True, unknown=BATCH),
        "gain": Input(draw.normal(512, mean=1.0, std=0.1), wrt=True),
        "bias": Input(draw.normal(512, std=0.1), wrt=True),
        "g": Input(draw.normal(n, 512), unknown=BATCH),
    }


def mlp(xp: Namespace, x: Array, targets: Array, *weights: Array) -> Array:
    """A tanh network 784-256-256-10 with cross-entropy, batch 128."""
    w1, b1, w2, b2, w3, b3 = weights
    h = xp.tanh(xp.affine(xp.tanh(xp.affine(x, w1, b1)), w2, b2))
    return -xp.mean(xp.sum(targets * xp.log_softmax(xp.affine(h, w3, b3), 1), 1))


def mlp_arguments(draw: Draw) -> Inputs:
    n = draw.rows(128)
    inputs = {
        "x": Input(draw.normal(n, 784), unknown=BATCH),
        "targets": Input(np.eye(10, dtype=draw.dtype)[draw.indices(n, below=10)], unknown=BATCH),
    }
    for layer, (fan_in, fan_out) in enumerate([(784, 256), (256, 256), (256, 10)], start=1):
        inputs[f"w{layer}"] = Input(draw.normal(fan_in, fan_out, std=fan_in**-0.5), wrt=True)
        inputs[f"b{layer}"] = Input(draw.normal(fan_out, std=0.1), wrt=True)
    return inputs


def pairs(xp: Namespace, positions: Array) -> Array:
    """The softened gravitational energy of 1024 bodies in 3-D, by broadcasting."""
    return _energy(xp, positions, positions)


def _energy(xp: Namespace, some: Array, others: Array) -> Array:
    # A body paired with itself adds only a constant.
    d = some[:, None, :] - others[None, :, :]
    return -0.5 * xp.sum(1 / xp.sqrt(xp.sum(d * d, 2) + SOFTENING))


def pairs_by_blocks(xp: Namespace, positions: Array) -> float:
    return sum(_energy(xp, positions[i : i + 64], positions) for i in range(0, len(positions), 64))


def pairs_arguments(draw: Draw) -> Inputs:
    return {"positions": Input(draw.normal(draw.rows(1024), 3), wrt=True, unknown=BATCH)}


WORKLOADS = [
    Workload("cosine", "float32", cosine, cosine_arguments, layer="cosine"),
    Workload("mixture", "float32", mixture, mixture_arguments, layer="mixture"),
    Workload("schools", "float64", schools, schools_arguments),
    Workload("glm", "float64", glm, glm_arguments, layer="bernoulli"),
    Workload("xent", "float32", xent, xent_arguments),
    Workload("norm_gelu", "float32", norm_gelu, norm_gelu_arguments),
    Workload("mlp", "float32", mlp, mlp_arguments),
    Workload("pairs", "float64", pairs, pairs_arguments, order=2, frugal_value=pairs_by_blocks),
]

"""The dense group: large products, softmaxes and stencils, where arithmetic or bandwidth sets the limit."""

import numpy as np

from benchmarks.namespace import Array, Namespace
from benchmarks.workloads.parameters import table, weights
from benchmarks.workloads.workload import BATCH, Draw, Input, Inputs, Workload


def wave(xp: Namespace, speed: Array, source: Array, pulse: Array, observed: Array) -> Array:
    """The misfit of a wave on a 256 x 256 grid of speeds, as one row of it records 100 steps."""
    squared = speed * speed

    def step(carry: tuple[Array, Array], push: Array) -> tuple[tuple[Array, Array], Array]:
        before, u = carry
        wide = xp.border(u)
        laplacian = wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:] - 4 * u
        after = 2 * u - before + squared * laplacian + push * source
        return (u, after), after[8]

    still = xp.arrays.zeros_like(speed)
    _, recorded = xp.scan(step, (still, still), pulse)
    return xp.mean((recorded - observed) ** 2)


def wave_arguments(draw: Draw) -> Inputs:
    side, steps = draw.size(256, 24), draw.rows(100)
    return {
        "speed": Input(draw.normal(side, side, mean=0.5, std=0.02), wrt=True),
        "source": Input(draw.normal(side, side)),
        "pulse": Input(draw.normal(steps), unknown=("steps",)),
        "observed": Input(draw.normal(steps, side), unknown=("steps",)),
    }


def sinkhorn(xp: Namespace, x: Array, y: Array, blurs: Array) -> Array:
    """Optimal transport between two clouds of 512 points in 3-D, by 20 log-domain Sinkhorn iterations."""
    cost = 0.5 * (xp.sum(x * x, 1)[:, None] + xp.sum(y * y, 1)) - x @ y.T

    def step(potentials: tuple[Array, Array], blur: Array) -> tuple[tuple[Array, Array], None]:
        f = -blur * xp.logsumexp((potentials[1] - cost) / blur, 1)
        g = -blur * xp.logsumexp((f[:, None] - cost) / blur, 0)
        return (f, g), None

    (f, g), _ = xp.scan(step, (xp.arrays.zeros_like(x[:, 0]), xp.arrays.zeros_like(y[:, 0])), blurs)
    return xp.mean(f) + xp.mean(g)


def sinkhorn_arguments(draw: Draw) -> Inputs:
    n = draw.rows(512)
    # The blur stays large enough that no exponential is subnormal, which would be timed instead.
    return {
        "x": Input(draw.normal(n, 3, std=0.3), wrt=True, unknown=("sources",)),
        "y": Input(draw.normal(n, 3, mean=0.1, std=0.3), wrt=True, unknown=("targets",)),
        "blurs": Input(np.geomspace(1, 0.1, 20, dtype=draw.dtype)),
    }


def full_gmm(xp: Namespace, logits: Array, means: Array, factors: Array, x: Array) -> Array:
    """The log-likelihood of 10000 points in 16-D under 12 Gaussians, by triangular factors of precisions."""
    z = (x - means[:, None, :]) @ xp.arrays.tril(factors)
    constants = xp.log_softmax(logits, 0) + xp.sum(xp.log(xp.arrays.diagonal(factors, 0, 1, 2)), 1)
    return xp.sum(xp.logsumexp(constants[:, None] - 0.5 * xp.sum(z * z, 2), 0))


def full_gmm_arguments(draw: Draw) -> Inputs:
    return {
        "logits": table(draw, 12, std=1),
        "means": table(draw, 12, 16, std=1),
        "factors": Input(np.eye(16) + draw.normal(12, 16, 16, std=0.1), wrt=True),
        "x": Input(draw.normal(draw.rows(10000), 16), unknown=BATCH),
    }


def contrastive(xp: Namespace, a: Array, b: Array, partners: Array) -> Array:
    """The cross-entropy along both axes of the cosines between 2048 pairs of embeddings of width 128."""
    a, b = (x / xp.sqrt(xp.sum(x * x, 1, keepdims=True)) for x in (a, b))
    logits = (10 * a) @ b.T
    return 0.5 * (xp.cross_entropy(logits, partners) + xp.cross_entropy(logits.T, partners))


def contrastive_arguments(draw: Draw) -> Inputs:
    n = draw.rows(2048)
    embeddings = {name: Input(draw.normal(n, 128), wrt=True, unknown=BATCH) for name in "ab"}
    return embeddings | {"partners": Input(np.arange(n), unknown=BATCH)}


def classifier(xp: Namespace, weight: Array, bias: Array, x: Array, labels: Array) -> Array:
    """Softmax regression from 512 features to 10000 classes, at batch 256."""
    return xp.cross_entropy(xp.affine(x, weight, bias), labels)


def classifier_arguments(draw: Draw) -> Inputs:
    (features, classes), n = draw.size((512, 10000), (32, 300)), draw.rows(256)
    return {
        "weight": weights(draw, features, classes),
        "bias": table(draw, classes),
        "x": Input(draw.normal(n, features), unknown=BATCH),
        "labels": Input(draw.indices(n, classes), unknown=BATCH),
    }


WORKLOADS = [
    Workload("wave", "float32", wave, wave_arguments, scans=True, native=True),
    Workload("sinkhorn", "float32", sinkhorn, sinkhorn_arguments, order=2, scans=True, native=True),
    Workload("full_gmm", "float64", full_gmm, full_gmm_arguments, native=True),
    Workload("contrastive", "float32", contrastive, contrastive_arguments, order=2, native=True),
    Workload("classifier", "float32", classifier, classifier_arguments, native=True),
]

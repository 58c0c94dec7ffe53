"""The varied group: other axis orders, higher ranks, slices, gathers and batched products."""

from benchmarks.namespace import Array, Namespace
from benchmarks.workloads.workload import BATCH, Draw, Input, Inputs, Workload

TOKENS, HEADS, HEAD_WIDTH = 128, 4, 32
TAPS = 7


def batch_norm(xp: Namespace, x: Array, gain: Array, bias: Array, g: Array) -> Array:
    """Batch normalisation of NCHW images, then tanh, 32 x 32 x 28 x 28."""
    return xp.sum(g * xp.tanh(xp.batch_norm(x, gain, bias)))


def batch_norm_arguments(draw: Draw) -> Inputs:
    shape = (draw.rows(32), 32, 28, 28)
    return {
        "x": Input(draw.normal(*shape, mean=0.5), wrt=True, unknown=BATCH),
        "gain": Input(draw.normal(32, mean=1.0, std=0.1), wrt=True),
        "bias": Input(draw.normal(32, std=0.1), wrt=True),
        "g": Input(draw.normal(*shape), unknown=BATCH),
    }


def attention(xp: Namespace, q: Array, k: Array, v: Array, g: Array) -> Array:
    """Attention with 4 heads of width 32 over 128 tokens, batch 8."""

    def split_heads(x: Array) -> Array:
        return xp.transpose(x.reshape((-1, TOKENS, HEADS, HEAD_WIDTH)), (0, 2, 1, 3))

    heads = xp.attention(split_heads(q), split_heads(k), split_heads(v), HEAD_WIDTH)
    return xp.sum(g * xp.transpose(heads, (0, 2, 1, 3)).reshape((-1, TOKENS, HEADS * HEAD_WIDTH)))


def attention_arguments(draw: Draw) -> Inputs:
    shape = (draw.rows(8), TOKENS, HEADS * HEAD_WIDTH)
    return {name: Input(draw.normal(*shape), wrt=name != "g", unknown=BATCH) for name in "qkvg"}


def gmm(xp: Namespace, logits: Array, means: Array, log_scales: Array, x: Array) -> Array:
    """The log-likelihood of 10000 points in 5-D under a mixture of 8 diagonal Gaussians."""
    z = (x[:, None, :] - means) * xp.exp(-log_scales)
    joint = xp.log_softmax(logits, 0) - xp.sum(log_scales, 1) - 0.5 * xp.sum(z * z, 2)
    return xp.sum(xp.logsumexp(joint, 1))


def gmm_arguments(draw: Draw) -> Inputs:
    return {
        "logits": Input(draw.normal(8), wrt=True),
        "means": Input(draw.normal(8, 5), wrt=True),
        "log_scales": Input(draw.normal(8, 5, std=0.2), wrt=True),
        "x": Input(draw.normal(draw.rows(10000), 5, std=1.5), unknown=BATCH),
    }


def factorise(xp: Namespace, users: Array, items: Array, user: Array, item: Array, rating: Array) -> Array:
    """Matrix factorisation of rank 32: 50000 ratings by 2000 users of 1000 items."""
    error = xp.sum(xp.rows(users, user) * xp.rows(items, item), 1) - rating
    return xp.sum(error**2) + 0.1 * (xp.sum(users**2) + xp.sum(items**2))


def factorise_arguments(draw: Draw) -> Inputs:
    n = draw.rows(50000)
    return {
        "users": Input(draw.normal(2000, 32, std=0.3), wrt=True),
        "items": Input(draw.normal(1000, 32, std=0.3), wrt=True),
        "user": Input(draw.indices(n, below=2000), unknown=BATCH),
        "item": Input(draw.indices(n, below=1000), unknown=BATCH),
        "rating": Input(draw.normal(n), unknown=BATCH),
    }


def denoise(xp: Namespace, image: Array, noisy: Array) -> Array:
    """Squared error plus smoothed total variation, on a 3 x 512 x 512 image."""
    down = image[:, 1:, :-1] - image[:, :-1, :-1]
    across = image[:, :-1, 1:] - image[:, :-1, :-1]
    return 0.5 * xp.sum((image - noisy) ** 2) + 0.2 * xp.sum(xp.sqrt(down**2 + across**2 + 1e-3))


def denoise_arguments(draw: Draw) -> Inputs:
    shape = (3, draw.rows(512), 512)
    return {
        "image": Input(draw.normal(*shape, mean=0.5, std=0.2), wrt=True, unknown=(None, "height")),
        "noisy": Input(draw.normal(*shape, mean=0.5, std=0.2), unknown=(None, "height")),
    }


def kmeans(xp: Namespace, centres: Array, x: Array) -> Array:
    """The squared distance from 4096 points in 16-D to the nearest of 32 centres, by broadcasting."""
    d = x[None, :, :] - centres[:, None, :]
    return xp.sum(xp.min(xp.sum(d * d, 2), 0))


def kmeans_arguments(draw: Draw) -> Inputs:
    return {
        "centres": Input(draw.normal(32, 16), wrt=True),
        "x": Input(draw.normal(draw.rows(4096), 16), unknown=BATCH),
    }


def conv1d(xp: Namespace, x: Array, kernel: Array, target: Array) -> Array:
    """A depthwise convolution of 7 taps by shifted slices, tanh and squared error, 16 x 1024 x 32."""
    return xp.sum((xp.tanh(xp.depthwise(x, kernel, TAPS)) - target) ** 2)


def conv1d_arguments(draw: Draw) -> Inputs:
    n = draw.rows(16)
    return {
        "x": Input(draw.normal(n, 1024, 32), wrt=True, unknown=BATCH),
        "kernel": Input(draw.normal(TAPS, 32, std=0.3), wrt=True),
        "target": Input(draw.normal(n, 1024 - TAPS + 1, 32), unknown=BATCH),
    }


def rosenbrock(xp: Namespace, x: Array) -> Array:
    """The chained Rosenbrock function of 100000 variables."""
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rosenbrock_arguments(draw: Draw) -> Inputs:
    return {"x": Input(draw.normal(draw.rows(100000), std=0.5), wrt=True, unknown=BATCH)}


def irt(xp: Namespace, ability: Array, difficulty: Array, log_slope: Array, correct: Array) -> Array:
    """The log-density of a two-parameter item-response model, 60 items x 2000 people."""
    logits = xp.exp(log_slope)[:, None] * (ability[None, :] - difficulty[:, None])
    prior = -0.5 * (xp.sum(ability**2) + xp.sum(difficulty**2) + xp.sum(log_slope**2))
    return prior + xp.bernoulli(logits, correct)


def irt_arguments(draw: Draw) -> Inputs:
    n = draw.rows(2000)
    return {
        "ability": Input(draw.normal(n), wrt=True, unknown=BATCH),
        "difficulty": Input(draw.normal(60), wrt=True),
        "log_slope": Input(draw.normal(60, std=0.2), wrt=True),
        "correct": Input(draw.coins(60, n), unknown=(None, "batch")),
    }


def multinomial(xp: Namespace, weight: Array, bias: Array, x: Array, labels: Array) -> Array:
    """Softmax regression on 20000 x 20, with integer labels of 5 classes."""
    return xp.cross_entropy(xp.affine(x, weight, bias), labels) + 1e-3 * xp.sum(weight**2)


def multinomial_arguments(draw: Draw) -> Inputs:
    n = draw.rows(20000)
    return {
        "weight": Input(draw.normal(20, 5, std=0.2), wrt=True),
        "bias": Input(draw.normal(5), wrt=True),
        "x": Input(draw.normal(n, 20), unknown=BATCH),
        "labels": Input(draw.indices(n, below=5), unknown=BATCH),
    }


WORKLOADS = [
    Workload("batch_norm", "float32", batch_norm, batch_norm_arguments, layer="batch_norm"),
    Workload("attention", "float32", attention, attention_arguments, layer="attention"),
    Workload("gmm", "float64", gmm, gmm_arguments),
    Workload("factorise", "float32", factorise, factorise_arguments),
    Workload("denoise", "float32", denoise, denoise_arguments),
    Workload("kmeans", "float32", kmeans, kmeans_arguments),
    Workload("conv1d", "float32", conv1d, conv1d_arguments, layer="depthwise"),
    Workload("rosenbrock", "float64", rosenbrock, rosenbrock_arguments),
    Workload("irt", "float64", irt, irt_arguments, layer="bernoulli"),
    Workload("multinomial", "float32", multinomial, multinomial_arguments, layer="cross_entropy"),
]

"""Log-densities of statistical models, which a sampler calls with their gradients."""

import math

from benchmarks.namespace import Array, Namespace
from benchmarks.workloads.workload import BATCH, Draw, Input, Inputs, Workload


def dense_gp(
    xp: Namespace, log_length: Array, log_scale: Array, log_noise: Array, x: Array, y: Array
) -> Array:
    """A Gaussian process's marginal log-likelihood, by a Cholesky factor, 600 points."""
    distances = (x[:, None] - x) * xp.exp(-log_length)
    noise = xp.diag(xp.exp(2 * log_noise) + 0 * x)
    factor = xp.cholesky(xp.exp(2 * log_scale - 0.5 * distances * distances) + noise)
    white = xp.solve_lower(factor, y)
    return -xp.sum(0.5 * (white * white + math.log(2 * math.pi)) + xp.log(xp.diag(factor)))


def dense_gp_arguments(draw: Draw) -> Inputs:
    points = draw.rows(600)
    return {
        "log_length": Input(draw.normal(1, std=0.1), wrt=True),
        "log_scale": Input(draw.normal(1, std=0.1), wrt=True),
        "log_noise": Input(draw.normal(1, mean=-1, std=0.1), wrt=True),
        "x": Input(draw.normal(points, std=2), unknown=BATCH),
        "y": Input(draw.normal(points), unknown=BATCH),
    }


WORKLOADS = [Workload("dense_gp", "float64", dense_gp, dense_gp_arguments, order=3)]

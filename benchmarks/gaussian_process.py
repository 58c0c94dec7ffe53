"""Measure a KISS-GP's marginal likelihood with its gradient, and print Markdown.

  python -m benchmarks.gaussian_process           beside GPyTorch at equal accuracy, on 100,000 points
  python -m benchmarks.gaussian_process scaling   peak memory and the cost of a step, up to 1,000,000 points

The model is an RBF kernel on a grid of 1000, cubic interpolation and noise, in float64. An error is the
distance from the exact value, which the Woodbury identity gives, divided by the number of points: the root
mean square over the timed calls, each with new probes. The gradient's is that of its worst component.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

import symop as so
import symop.tensor as st
from benchmarks import machine
from benchmarks.process import UNWANTED

GRID = np.linspace(-0.01, 1.01, 1000)
#: The logarithms of the signal's variance, the lengthscale and the noise's variance.
THETA = np.log([1.0, 0.03, 0.05])
PROBES = 10
#: The errors that a setting may have in the value and in the gradient. Ten Gaussian probes leave about 7e-4.
ACCURACY = (1e-4, 2e-3)
#: GPyTorch's choices of a preconditioner's rank and a tolerance. The first is its default. Its time grows
#: with the rank, so its best is the least rank that is accurate.
PEER_SETTINGS = ((15, 1.0), (20, 1.0), (25, 1.0), (30, 1.0))

#: From a seed to the log-likelihood and its gradient.
Likelihood = Callable[[int], tuple[Any, Any]]


class Data(NamedTuple):
    indices: Any
    values: Any
    y: Any


class Result(NamedTuple):
    seconds: float
    value_error: float
    gradient_error: float

    @property
    def is_accurate(self) -> bool:
        return self.value_error <= ACCURACY[0] and self.gradient_error <= ACCURACY[1]


def make_data(n: int) -> Data:
    rng = np.random.default_rng(0)
    x, points = rng.uniform(size=n), st.vector("points")
    indices, values = so.function([points], list(so.lazy.cubic_interpolation(GRID, points)))(x)
    return Data(indices, values, np.sin(12 * x) + 0.5 * np.sin(47 * x) + 0.2 * rng.normal(size=n))


def kernel_column(exp: Any, theta: Any, distances: Any) -> Any:
    return exp(theta[0] - 0.5 * (distances / exp(theta[1])) ** 2)


def exact(data: Data) -> tuple[float, Any]:
    """The log-likelihood by the Woodbury identity on the grid, and its gradient by central differences."""
    n, taps = data.indices.shape
    rows = (data.values.ravel(), data.indices.ravel(), np.arange(n + 1) * taps)
    w = scipy.sparse.csr_array(rows, shape=(n, len(GRID)))
    gram, projected = w.T @ w, w.T @ data.y

    def value(theta: Any) -> float:
        kernel, noise = scipy.linalg.toeplitz(kernel_column(np.exp, theta, GRID - GRID[0])), np.exp(theta[2])
        small = np.eye(len(GRID)) + (gram @ kernel).T / noise
        quadratic = data.y @ data.y - projected @ np.linalg.solve(small, kernel @ projected) / noise
        return float(-0.5 * (quadratic / noise + n * np.log(2 * np.pi * noise) + np.linalg.slogdet(small)[1]))

    return value(THETA), np.array([(value(THETA + h) - value(THETA - h)) / 2e-4 for h in 1e-4 * np.eye(3)])


def symop_model() -> tuple[list[Any], Any]:
    """The inputs (theta, indices, values, y) and the covariance."""
    theta, y = st.vector("theta", shape=(3,)), st.vector("y", shape=("n",))
    indices, values = st.matrix("indices", shape=("n", 4), dtype="int64"), st.matrix("values", shape=("n", 4))
    base = so.lazy.Toeplitz(kernel_column(st.exp, theta, GRID - GRID[0]))
    noise = so.lazy.Diag(st.full(y.shape, st.exp(theta[2])))
    return [theta, indices, values, y], so.lazy.Interpolated(base, indices, values, indices, values) + noise


def with_symop(data: Data) -> Likelihood:
    (inputs, covariance), key = symop_model(), st.scalar("key", dtype="uint64")
    theta, *_, y = inputs
    quadratic, logdet = covariance.inv_quad_logdet(y, key, probes=PROBES)
    value = -0.5 * (quadratic + logdet + y.shape[0] * np.log(2 * np.pi))
    f = so.function([*inputs, key], (value, so.grad(value, theta)))
    return lambda seed: f(THETA, *data, seed)


def with_gpytorch(data: Data, rank: int, tolerance: float) -> Likelihood:
    """On operators, since GridInterpolationKernel would also interpolate again at every call."""
    import gpytorch
    import torch
    from linear_operator.operators import InterpolatedLinearOperator, ToeplitzLinearOperator

    indices, values, y, distances = map(torch.from_numpy, (*data, GRID - GRID[0]))
    settings = gpytorch.settings
    warnings.simplefilter("ignore")

    def likelihood(seed: int) -> tuple[Any, Any]:
        torch.manual_seed(seed)
        theta = torch.tensor(THETA, requires_grad=True)
        with (
            settings.max_preconditioner_size(rank),
            settings.cg_tolerance(tolerance),
            settings.num_trace_samples(PROBES),
        ):
            base = ToeplitzLinearOperator(kernel_column(torch.exp, theta, distances))
            signal = InterpolatedLinearOperator(base, indices, values, indices, values)
            covariance = signal.add_diagonal(theta[2].exp())
            value = gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), covariance).log_prob(y)
            return value.item(), torch.autograd.grad(value, theta)[0].numpy()

    return likelihood


def measure(data: Data, truth: tuple[float, Any], rounds: int, make: Any, *settings: Any) -> Result:
    """The least time of the calls, and their errors."""
    likelihood, times, errors = make(data, *settings), [], []
    for seed in range(1, rounds + 1):
        start = time.perf_counter()
        value, gradient = likelihood(seed)
        times.append(time.perf_counter() - start)
        errors.append(np.append(value - truth[0], gradient - truth[1]) / len(data.y))
    spread = np.sqrt(np.mean(np.square(errors), 0))
    return Result(min(times), spread[0], spread[1:].max())


def footprint(n: int, rounds: int) -> tuple[float, float]:
    """The time of one likelihood with its gradient, and the peak resident bytes of the whole process."""
    data = make_data(n)
    seconds = measure(data, (0.0, 0.0), rounds, with_symop).seconds
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak * (1 if sys.platform == "darwin" else 1024)


def step_costs(sizes: list[int], rounds: int) -> list[float]:
    """The time of one preconditioned step at each size, from solves that differ only in their tolerance."""
    (inputs, covariance), b = symop_model(), st.matrix("b", shape=("n", PROBES + 1))
    # A low rank leaves enough steps to time.
    counts = [covariance.solve(b, tol=tol, rank=44, return_steps=True)[1] for tol in (1e-1, 1e-12)]
    solvers, costs = [so.function([*inputs, b], steps) for steps in counts], []
    for n in sizes:
        arguments = (THETA, *make_data(n), np.random.default_rng(1).normal(size=(n, PROBES + 1)))
        runs = []
        for f in solvers:
            steps, times = int(f(*arguments)), []
            for _ in range(rounds):
                start = time.perf_counter()
                f(*arguments)
                times.append(time.perf_counter() - start)
            runs.append((steps, min(times)))
        steps_added, time_added = np.subtract(runs[1], runs[0])
        costs.append(time_added / steps_added)
    return costs


def alone(function: Any, *arguments: Any) -> Any:
    """`function(*arguments)` in a process of its own, so that no other's threads or memory count."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_peer(data: Data, truth: tuple[float, Any], rounds: int) -> list[Result]:
    return [measure(data, truth, rounds, with_gpytorch, *settings) for settings in PEER_SETTINGS]


def compare(n: int, rounds: int) -> int:
    data = make_data(n)
    truth = exact(data)
    ours, theirs = alone(measure, data, truth, rounds, with_symop), alone(measure_peer, data, truth, rounds)
    versions = ", ".join(f"{p} {metadata.version(p)}" for p in ("gpytorch", "linear_operator", "torch"))
    print(f"{machine.hardware()}; {versions}. n = {n:,}, {PROBES} probes.\n")
    print(
        "| engine | seconds | error of the value | error of the gradient | accurate |\n|---|--:|--:|--:|---|"
    )
    names = ["symop, defaults", *(f"GPyTorch, rank {rank}, tolerance {tol:g}" for rank, tol in PEER_SETTINGS)]
    for name, result in zip(names, [ours, *theirs], strict=True):
        verdict = "yes" if result.is_accurate else "no"
        print("| {} | {:.3f} | {:.1e} | {:.1e} | {} |".format(name, *result, verdict))
    print("\nAccurate means errors of at most {:g} and {:g} per point.".format(*ACCURACY))
    if ours.is_accurate and (times := [result.seconds for result in theirs if result.is_accurate]):
        print(f"symop is {min(times) / ours.seconds:.1f} times as fast as GPyTorch's best accurate setting.")
    return int(not ours.is_accurate)


def scale(largest: int, rounds: int) -> int:
    sizes = [largest // 8, largest // 4, largest // 2, largest]
    print(f"{machine.hardware()}. {PROBES} probes, so {PROBES + 1} columns.\n")
    print("| n | likelihood and gradient, s | peak memory, MB | a step, ms | a step, ns per point |")
    print("|--:|--:|--:|--:|--:|")
    for n, step in zip(sizes, alone(step_costs, sizes, rounds), strict=True):
        seconds, peak = alone(footprint, n, rounds)
        print(f"| {n:,} | {seconds:.2f} | {peak / 1e6:.0f} | {step * 1e3:.1f} | {step * 1e9 / n:.0f} |")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", nargs="?", choices=["compare", "scaling"], default="compare")
    parser.add_argument("--points", type=int, help="n, or in scaling the largest n")
    parser.add_argument("--rounds", type=int, default=2, help="how many calls are timed")
    options = parser.parse_args()
    for name in UNWANTED:
        os.environ.pop(name, None)
    if options.mode == "scaling":
        return scale(options.points or 1_000_000, options.rounds)
    return compare(options.points or 100_000, options.rounds)


if __name__ == "__main__":
    sys.exit(main())

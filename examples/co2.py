"""Fits a KISS-GP to the CO2 at Mauna Loa by marginal likelihood, and compares it with the exact GP.

The kernel is a smooth trend, plus a yearly cycle that slowly changes its shape, plus irregularities. KISS-GP
evaluates it on a regular grid, where its matrix is Toeplitz, and interpolates from there to the data.

The data is the weekly mean from 1958 to 2001, by C. D. Keeling and T. P. Whorf (Scripps Institution of
Oceanography, 2004), as statsmodels ships it. Needs statsmodels and matplotlib.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.optimize
from matplotlib.figure import Figure
from numpy.typing import NDArray
from statsmodels.datasets import co2

import symop as so
import symop.tensor as st

Array = NDArray[np.float64]
Tensor = st.TensorVariable
#: From the log-parameters and two sets of times to the covariance between them.
Covariance = Callable[[Tensor, Array, Array], so.lazy.Operator]

#: Where the search starts. Sizes are in ppm, and lengths in years.
START = {
    "trend size": 50.0,
    "trend length": 50.0,
    "cycle size": 3.0,
    "cycle length": 100.0,
    "cycle smoothness": 1.3,
    "irregular size": 0.7,
    "irregular length": 0.7,
    "noise size": 0.4,
}
GRID_POINTS_PER_YEAR, FORECAST_YEARS, RANK = 36, 8, 256


class Fit(NamedTuple):
    theta: Array
    log_likelihood: float
    #: The mean and standard deviation of a measurement at each of the times asked for.
    mean: Array
    deviation: Array


def load(since: float = 0) -> tuple[Array, Array]:
    """The times in years, and the concentrations in ppm."""
    series = co2.load_pandas().data["co2"].dropna()
    years = 1970 + series.index.to_numpy().astype("datetime64[D]").astype(float) / 365.2425
    return years[years >= since], series.to_numpy()[years >= since]


def kernel(theta: Tensor, lag: Array) -> Tensor:
    trend, trend_length, cycle, cycle_length, smoothness, irregular, length, _ = st.unstack(st.exp(theta))
    r = np.sqrt(5) * st.abs(lag) / length
    return (
        trend**2 * st.exp(-0.5 * (lag / trend_length) ** 2)
        + cycle**2 * st.exp(-0.5 * (lag / cycle_length) ** 2 - 2 * (np.sin(np.pi * lag) / smoothness) ** 2)
        + irregular**2 * (1 + r + r**2 / 3) * st.exp(-r)
    )


def exact(theta: Tensor, left: Array, right: Array) -> so.lazy.Operator:
    """A dense matrix, whose solves and log-determinant come from its Cholesky factor."""
    return so.lazy.Dense(kernel(theta, left[:, None] - right))


def interpolated(first: float, last: float) -> Covariance:
    """KISS-GP's covariance, for times from `first` to `last`."""
    grid = np.arange(first - 0.1, last + 0.1, 1 / GRID_POINTS_PER_YEAR)

    def covariance(theta: Tensor, left: Array, right: Array) -> so.lazy.Operator:
        rows = so.lazy.cubic_interpolation(grid, left)
        columns = rows if right is left else so.lazy.cubic_interpolation(grid, right)
        return so.lazy.Interpolated(so.lazy.Toeplitz(kernel(theta, grid - grid[0])), *rows, *columns)

    return covariance


def fit(covariance: Covariance, years: Array, ppm: Array, times: Array, start: Array, ftol: float) -> Fit:
    """Searches from `start` until a step gains less than `ftol` of the log-likelihood, and then predicts."""
    theta, y = st.vector("theta", shape=(len(START),)), ppm - ppm.mean()
    noise = st.exp(2 * theta[-1])
    matrix = covariance(theta, years, years) + so.lazy.Diag(st.full(len(y), noise))
    # One key for the whole search, so that the estimate is a smooth function of theta.
    quadratic, logdet = matrix.inv_quad_logdet(y, so.random.key(0), probes=15, rank=RANK)
    loss = 0.5 * (quadratic + logdet + len(y) * np.log(2 * np.pi))
    objective = so.function([theta], [loss, so.grad(loss, theta)])
    bounds = [(np.log(value) - 2.5, np.log(value) + 2.5) for value in START.values()]
    best = scipy.optimize.minimize(
        objective, start, jac=True, bounds=bounds, options={"ftol": ftol, "maxls": 5}
    )

    cross = covariance(theta, years, times).to_dense()
    weights = matrix.solve(cross, tol=1e-10, rank=RANK)
    variance = st.diagonal(covariance(theta, times, times).to_dense()) + noise - st.sum(weights * cross, 0)
    mean, deviation = so.function([theta], [ppm.mean() + y @ weights, st.sqrt(variance)])(best.x)
    return Fit(best.x, -best.fun, mean, deviation)


def plot(years: Array, ppm: Array, times: Array, ours: Fit, theirs: Fit, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    whole, end = figure.subplots(1, 2, width_ratios=[3, 2])
    for axes, first in ((whole, years[0]), (end, years[-1] - 4)):
        seen, shown = years >= first, times >= first
        t, mean, margin = times[shown], ours.mean[shown], 1.96 * ours.deviation[shown]
        axes.plot(years[seen], ppm[seen], ".", color="0.25", markersize=2, label="observed")
        axes.plot(t, mean, linewidth=1, label="KISS-GP mean")
        axes.fill_between(t, mean - margin, mean + margin, alpha=0.25, label="its 95% band")
        axes.set(xlabel="year")
    end.plot(t, theirs.mean[shown], "--", linewidth=1, color="C3", label="exact GP mean")
    whole.set(title="CO$_2$ at Mauna Loa", ylabel="ppm")
    end.set(title="The forecast")
    end.legend(frameon=False)
    figure.savefig(path, dpi=120)


def main(path: Path, since: float) -> None:
    years, ppm = load(since)
    times = np.arange(years[0], years[-1] + FORECAST_YEARS, 1 / 12)
    # KISS-GP's gradient is an estimate, which cannot lead a search as far as the exact one.
    ours = fit(interpolated(times[0], times[-1]), years, ppm, times, np.log(list(START.values())), 1e-5)
    # The exact GP costs n^3 a step, so its search starts where the other ended.
    theirs = fit(exact, years, ppm, times, ours.theta, 1e-8)
    print(f"{f'{len(years)} weeks':18}{'KISS-GP':>10}{'exact GP':>10}")
    for name, a, b in zip(START, np.exp(ours.theta), np.exp(theirs.theta), strict=True):
        print(f"{name:18}{a:10.3f}{b:10.3f}")
    print(f"{'log likelihood':18}{ours.log_likelihood:10.2f}{theirs.log_likelihood:10.2f}")
    print(f"The means differ by at most {np.abs(ours.mean - theirs.mean).max():.3f} ppm,", end=" ")
    print(f"and the bands' widths by {np.abs(ours.deviation / theirs.deviation - 1).max():.1%}.")
    plot(years, ppm, times, ours, theirs, path)
    print(f"Drew {path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", nargs="?", type=Path, default=Path("co2.png"), help="the PNG to write")
    parser.add_argument("--since", type=float, default=0, help="leave out the years before this one")
    options = parser.parse_args()
    main(options.plot, options.since)

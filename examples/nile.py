"""Fits a local level model to the flow of the Nile, by maximum likelihood through a Kalman filter.

    flow[t] = level[t] + noise[t],    level[t + 1] = level[t] + drift[t]

The data is the yearly flow at Aswan from 1871 to 1970, from G. W. Cobb, "The Problem of the Nile" (Biometrika
65, 1978), as statsmodels ships it. Needs statsmodels and matplotlib.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.optimize
from matplotlib.figure import Figure
from numpy.typing import NDArray
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.structural import UnobservedComponents

import symop as so
import symop.tensor as st

Array = NDArray[np.float64]
Tensor = st.TensorVariable
Normal = tuple[Tensor, Tensor]  # A mean and a variance.


class Fit(NamedTuple):
    noise_variance: float
    drift_variance: float
    log_likelihood: float
    #: The mean and variance of each year's level, given the flows up to that year.
    level: Array
    level_variance: Array


def load() -> tuple[Array, Array]:
    """The years, and the flows in units of 10^8 cubic metres."""
    data = nile.load_pandas().data
    return data["year"].to_numpy(), data["volume"].to_numpy()


def kalman_filter(flow: Tensor, noise_variance: Tensor, drift_variance: Tensor) -> tuple[Tensor, Normal]:
    """The log-likelihood, and the distribution of the filtered levels."""

    def step(belief: Normal, observed: Tensor) -> tuple[Normal, tuple[Tensor, Tensor, Tensor]]:
        level, variance = belief
        variance = variance + drift_variance
        error, error_variance = observed - level, variance + noise_variance
        gain = variance / error_variance
        level, variance = level + gain * error, (1 - gain) * variance
        return (level, variance), (level, variance, st.log(error_variance) + error**2 / error_variance)

    # An exact diffuse start: under a flat prior, the first level is the first flow, give or take the noise.
    _, (levels, variances, deviances) = so.scan(step, (flow[0], noise_variance), flow[1:])
    log_likelihood = -0.5 * (flow.shape[0] * np.log(2 * np.pi) + st.sum(deviances))
    return log_likelihood, (st.append(flow[0], levels), st.append(noise_variance, variances))


def fit(observed: Array) -> Fit:
    flow, log_variances = st.vector("flow"), st.vector("log_variances", shape=(2,))
    log_likelihood, filtered = kalman_filter(flow, st.exp(log_variances[0]), st.exp(log_variances[1]))
    objective = so.function([log_variances, flow], [-log_likelihood, so.grad(-log_likelihood, log_variances)])

    start = np.log([observed.var() / 2, observed.var() / 2])
    best = scipy.optimize.minimize(objective, start, args=(observed,), jac=True, method="BFGS")
    if not best.success:
        raise RuntimeError(f"the fit did not converge: {best.message}")
    level, level_variance = so.function([log_variances, flow], filtered)(best.x, observed)
    noise_variance, drift_variance = np.exp(best.x)
    return Fit(noise_variance, drift_variance, -best.fun, level, level_variance)


def fit_with_statsmodels(observed: Array) -> Fit:
    model = UnobservedComponents(observed, level="local level", use_exact_diffuse=True)
    # The likelihood is flat near its peak, and the default tolerances stop short of it.
    result = model.fit(method="nm", xtol=1e-7, ftol=1e-12, maxiter=1000, disp=False)
    noise_variance, drift_variance = result.params
    level, level_variance = result.filtered_state[0], result.filtered_state_cov[0, 0]
    return Fit(noise_variance, drift_variance, result.llf, level, level_variance)


def plot(years: Array, flow: Array, fitted: Fit, path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    margin = 1.96 * np.sqrt(fitted.level_variance)
    axes.plot(years, flow, ".", color="0.25", label="observed")
    axes.plot(years, fitted.level, label="filtered level")
    axes.fill_between(years, fitted.level - margin, fitted.level + margin, alpha=0.2, label="its 95% band")
    axes.set(title="The Nile at Aswan: a local level model", xlabel="year", ylabel="flow ($10^8$ m$^3$)")
    axes.legend(frameon=False, ncols=3)
    figure.savefig(path, dpi=120)


def main(path: Path) -> None:
    years, flow = load()
    ours, theirs = fit(flow), fit_with_statsmodels(flow)
    print(f"{'':16}{'symop':>12}{'statsmodels':>14}")
    for name in ("noise_variance", "drift_variance", "log_likelihood"):
        print(f"{name.replace('_', ' '):16}{getattr(ours, name):12.3f}{getattr(theirs, name):14.3f}")
    plot(years, flow, ours, path)
    print(f"Drew {path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", nargs="?", type=Path, default=Path("nile.png"), help="the PNG to write")
    main(parser.parse_args().plot)

"""Fits a differential equation to US unemployment, by least squares through a Runge-Kutta integrator.

The rate u, in percent, relaxes towards a resting level, and growth g(t) in real GDP, in percent a year,
pushes it down. This is Okun's law, with an effect in proportion to the number out of work:

    du/dt = pull * (resting - u) - okun * (g(t) - trend(t)) * u

The solution runs freely for fifty years, from one fitted starting value. The data is quarterly, from 1959 to
2009: GDP from FRED (Federal Reserve Bank of St. Louis) and unemployment from the Bureau of Labor Statistics,
as Skipper Seabold compiled them for statsmodels. Needs statsmodels and matplotlib.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
import scipy.optimize
import scipy.signal
from matplotlib.figure import Figure
from numpy.typing import NDArray
from statsmodels.datasets import macrodata

import symop as so
import symop.tensor as st

Array = NDArray[np.float64]
Tensor = st.TensorVariable

QUARTER = 0.25
PARAMETERS = ("pull", "resting", "okun", "start")
GUESS = (0.5, 5.0, 0.05, 5.0)


class Economy(NamedTuple):
    years: Array
    unemployment: Array
    #: Growth less its linear trend, taken as constant between one observation and the next.
    excess_growth: Array


def load() -> Economy:
    data = macrodata.load_pandas().data
    years = data["year"] + QUARTER * (data["quarter"] - 1)
    growth = 100 * np.diff(np.log(data["realgdp"])) / QUARTER
    return Economy(years.to_numpy(), data["unemp"].to_numpy(), scipy.signal.detrend(growth))


def slope(u: Any, excess_growth: Any, theta: Any) -> Any:
    """du/dt, of numbers or of symbolic variables."""
    pull, resting, okun = theta[0], theta[1], theta[2]
    return pull * (resting - u) - okun * excess_growth * u


def solve(theta: Tensor, excess_growth: Tensor) -> Tensor:
    """The solution at each observation, by one step of the classical Runge-Kutta method a quarter."""

    def step(u: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        k1 = slope(u, g, theta)
        k2 = slope(u + QUARTER / 2 * k1, g, theta)
        k3 = slope(u + QUARTER / 2 * k2, g, theta)
        k4 = slope(u + QUARTER * k3, g, theta)
        u = u + QUARTER / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return u, u

    start = theta[3]
    _, later = so.scan(step, start, excess_growth)
    return st.append(start, later)


def solve_with_scipy(theta: Array, excess_growth: Array) -> Array:
    """The same, by an adaptive method that restarts wherever the growth jumps."""
    path = [theta[3]]
    for growth in excess_growth:
        quarter = scipy.integrate.solve_ivp(
            lambda _, u, g: slope(u, g, theta), (0, QUARTER), path[-1:], args=(growth,), rtol=1e-9, atol=1e-9
        )
        path.append(quarter.y[0, -1])
    return np.array(path)


def fit(data: Economy) -> tuple[Array, Array]:
    """The estimates, and the solution at them."""
    log_theta = st.vector("log_theta", shape=(len(PARAMETERS),))  # Every parameter is positive.
    path = solve(st.exp(log_theta), st.constant(data.excess_growth))
    loss = st.mean((path - data.unemployment) ** 2)
    objective = so.function([log_theta], [loss, so.grad(loss, log_theta)])

    best = scipy.optimize.minimize(objective, np.log(GUESS), jac=True, method="BFGS")
    if not best.success:
        raise RuntimeError(f"the fit did not converge: {best.message}")
    return np.exp(best.x), so.function([log_theta], path)(best.x)


def plot(data: Economy, fitted: Array, checked: Array, path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(data.years, data.unemployment, ".", color="0.25", label="observed")
    axes.plot(data.years, fitted, linewidth=2.5, label="fitted, by RK4")
    axes.plot(data.years, checked, "--", linewidth=1, label="the same by solve_ivp")
    axes.set(title="US unemployment: an ODE driven by growth in GDP", xlabel="year", ylabel="percent")
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=120)


def main(path: Path) -> None:
    data = load()
    theta, fitted = fit(data)
    for name, estimate in zip(PARAMETERS, theta, strict=True):
        print(f"{name:10}{estimate:8.4f}")
    squared_error = np.mean((fitted - data.unemployment) ** 2)
    print(f"root mean squared error: {np.sqrt(squared_error):.3f} percentage points")
    print(f"variance explained: {1 - squared_error / data.unemployment.var():.1%}")

    checked = solve_with_scipy(theta, data.excess_growth)
    print(f"largest difference from solve_ivp: {np.abs(fitted - checked).max():.1e}")
    plot(data, fitted, checked, path)
    print(f"Drew {path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", nargs="?", type=Path, default=Path("ode_fit.png"), help="the PNG to write")
    main(parser.parse_args().plot)

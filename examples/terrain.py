"""Rebuilds a terrain from scattered heights, with a KISS-GP whose base is a Kronecker product.

A kernel that is a product over the two axes is, on a regular grid, the Kronecker product of two Toeplitz
matrices. Its parameters are fitted by marginal likelihood, and it is judged on the heights that it never saw.

The data is the elevation model of the Jacksboro fault in Tennessee that matplotlib ships as sample data.
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.interpolate
import scipy.optimize
from matplotlib import cbook
from matplotlib.figure import Figure
from numpy.typing import NDArray

import symop as so
import symop.tensor as st

Array = NDArray[np.float64]
Tensor = st.TensorVariable

#: Where the search starts. Sizes are in metres, and lengths in pixels.
START = {"signal size": 100.0, "length down": 8.0, "length across": 8.0, "noise size": 15.0}
GRID_SPACING = 2.0


def load(side: int) -> Array:
    """The heights in metres of a corner of the map."""
    with cbook.get_sample_data("jacksboro_fault_dem.npz") as data:
        return np.asarray(data["elevation"][:side, :side], float)


def matern(lag: Array, length: Tensor) -> Tensor:
    r = np.sqrt(3) * lag / length
    return (1 + r) * st.exp(-r)


def rebuild(points: Array, heights: Array, pixels: Array) -> tuple[Array, Array]:
    """The fitted parameters, and the posterior mean at `pixels`."""
    grids = [np.arange(-2, end / GRID_SPACING + 3) * GRID_SPACING for end in pixels.max(0)]
    theta, y = st.vector("theta", shape=(len(START),)), heights - heights.mean()
    size, *lengths, noise = st.unstack(st.exp(theta))
    factors = [so.lazy.Toeplitz(matern(g - g[0], length)) for g, length in zip(grids, lengths, strict=True)]
    base, seen = so.lazy.Kronecker(*factors) * size**2, so.lazy.cubic_interpolation(grids, points)
    matrix = so.lazy.Interpolated(base, *seen, *seen) + so.lazy.Diag(st.full(len(y), noise**2))

    quadratic, logdet = matrix.inv_quad_logdet(y, so.random.key(0), probes=7, tol=1e-3)
    loss = 0.5 * (quadratic + logdet) / len(y)
    objective = so.function([theta], [loss, so.grad(loss, theta)])
    start = np.log(list(START.values()))
    bounds = [(value - 1.5, value + 1.5) for value in start]
    # The gradient is an estimate too, so the search stops well above its error.
    best = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options={"gtol": 1e-2})

    cross = so.lazy.Interpolated(base, *so.lazy.cubic_interpolation(grids, pixels), *seen)
    mean = so.function([theta], heights.mean() + cross @ matrix.solve(y, tol=1e-5))(best.x)
    return np.exp(best.x), mean


def plot(truth: Array, points: Array, heights: Array, mean: Array, path: Path) -> None:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    colours = {"vmin": truth.min(), "vmax": truth.max(), "cmap": "terrain"}
    panels[0].scatter(points[:, 1], points[:, 0], 2, heights, **colours)
    panels[1].imshow(mean.reshape(truth.shape), **colours)
    figure.colorbar(panels[2].imshow(truth, **colours), label="metres")
    for axes, title in zip(panels, ("observed", "KISS-GP mean", "the terrain"), strict=True):
        axes.set(title=title, aspect="equal", xticks=[], yticks=[])
    figure.savefig(path, dpi=120)


def main(path: Path, side: int) -> None:
    truth = load(side)
    pixels, heights = np.argwhere(np.ones_like(truth)).astype(float), truth.ravel()
    seen = np.random.default_rng(0).uniform(size=len(heights)) < 0.15
    parameters, mean = rebuild(pixels[seen], heights[seen], pixels)
    for name, value in zip(START, parameters, strict=True):
        print(f"{name:15}{value:8.2f}")
    linear = scipy.interpolate.griddata(pixels[seen], heights[seen], pixels)
    judged = ~seen & ~np.isnan(linear)
    print(f"From {seen.sum()} heights, the root mean square error at {judged.sum()} others:")
    for name, guess in (("KISS-GP", mean), ("linear", linear)):
        print(f"{name:15}{np.sqrt(np.mean((guess - heights)[judged] ** 2)):8.2f} m")
    plot(truth, pixels[seen], heights[seen], mean, path)
    print(f"Drew {path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", nargs="?", type=Path, default=Path("terrain.png"), help="the PNG to write")
    parser.add_argument("--side", type=int, default=200, help="the side of the map, in pixels")
    options = parser.parse_args()
    main(options.plot, options.side)

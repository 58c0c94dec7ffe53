"""The Gaussian process examples run on a part of their data, and the benchmark's reference is right."""

import re

import numpy as np
import scipy.linalg
import scipy.stats

from benchmarks import gaussian_process
from examples import co2, terrain


def test_the_kiss_gp_of_co2_agrees_with_the_exact_gp(tmp_path, capsys):
    co2.main(tmp_path / "plot.png", since=1994)
    printed = capsys.readouterr().out
    rows = re.findall(r"^\w+ \w+ +(-?[\d.]+) +(-?[\d.]+)$", printed, re.MULTILINE)
    ours, exact = np.array(rows, float).T
    assert abs(ours[-1] - exact[-1]) < 0.5
    np.testing.assert_allclose(ours[-2], exact[-2], rtol=0.02)
    assert abs(ours[-2] / co2.START["noise size"] - 1) > 0.1
    assert float(re.search(r"at most ([\d.]+) ppm", printed)[1]) < 0.5
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_kiss_gp_of_a_terrain_beats_linear_interpolation(tmp_path, capsys):
    terrain.main(tmp_path / "plot.png", side=100)
    ours, linear = map(float, re.findall(r"([\d.]+) m$", capsys.readouterr().out, re.MULTILINE))
    assert ours < 0.9 * linear
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_benchmarks_exact_value_is_the_dense_one():
    data, grid, theta = gaussian_process.make_data(200), gaussian_process.GRID, gaussian_process.THETA
    weights = np.zeros((200, len(grid)))
    np.put_along_axis(weights, data.indices, data.values, 1)
    kernel = scipy.linalg.toeplitz(gaussian_process.kernel_column(np.exp, theta, grid - grid[0]))
    dense = scipy.stats.multivariate_normal(cov=weights @ kernel @ weights.T + np.exp(theta[2]) * np.eye(200))
    np.testing.assert_allclose(gaussian_process.exact(data)[0], dense.logpdf(data.y), rtol=1e-10)

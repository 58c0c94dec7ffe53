"""A product with a lazy operator. It has no state, and each engine's code is in `benchmarks.steps`."""

import numpy as np
import scipy.linalg

from benchmarks.workloads.training import Data, State, Training
from benchmarks.workloads.workload import Draw


def ski_matmul(
    state: State, column: np.ndarray, indices: np.ndarray, values: np.ndarray, x: np.ndarray
) -> list[np.ndarray]:
    """W K W' times 8 columns, for a Toeplitz K of 2048 and a W with 200,000 rows of 4 taps."""
    on_grid = np.zeros((len(column), x.shape[1]))
    np.add.at(on_grid, indices, values[:, :, None] * x[:, None, :])
    return [np.einsum("nt,ntk->nk", values, (scipy.linalg.toeplitz(column) @ on_grid)[indices])]


def _arguments(draw: Draw) -> Data:
    size, rows, taps, columns = 2048, draw.rows(200_000), 4, 8
    column = np.exp(-0.5 * (np.arange(size) / 100) ** 2)
    indices = draw.indices(rows, size - taps + 1)[:, None] + np.arange(taps)
    return Data({}, [(column, indices, draw.probabilities(rows, taps), draw.normal(rows, columns))])


_ENGINES = {
    "symop": "ski_symop.STATIC",
    "symop-any": "ski_symop.ANY_BATCH",
    "scipy": "ski_scipy.VARIANTS",
    "linear-operator": "ski_linear_operator.VARIANTS",
}

WORKLOADS = [Training("ski_matmul", "float64", ski_matmul, _arguments, _ENGINES)]

"""Products with lazy operators. They have no state, and each engine's code is in `benchmarks.steps`."""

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


def sparse_product(
    state: State, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, x: np.ndarray, y: np.ndarray
) -> list[np.ndarray]:
    """|A x - y|^2 / 2 and its gradient for x. A is 100,000 by 20,000, with about 10 entries to a row."""
    rows = np.repeat(np.arange(len(y)), np.diff(indptr))
    residual = np.bincount(rows, data * x[indices], len(y)) - y
    return [residual @ residual / 2, np.bincount(indices, data * residual[rows], len(x))]


def _sparse_arguments(draw: Draw) -> Data:
    rows, columns = draw.rows(100_000), draw.rows(20_000)
    places = np.unique(draw.indices(10 * rows, rows * columns))
    indptr = np.searchsorted(places, np.arange(rows + 1) * columns)
    matrix = draw.normal(len(places)), (places % columns).astype(np.int32), indptr.astype(np.int32)
    return Data({}, [(*matrix, draw.normal(columns), draw.normal(rows))])


_SPARSE_ENGINES = {
    "symop": "sparse_symop.CONSTANT",
    "symop-any": "sparse_symop.ANY_MATRIX",
    "scipy": "sparse_scipy.VARIANTS",
}

WORKLOADS = [
    Training("ski_matmul", "float64", ski_matmul, _arguments, _ENGINES),
    Training("sparse_product", "float64", sparse_product, _sparse_arguments, _SPARSE_ENGINES),
]

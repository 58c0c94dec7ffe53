"""SciPy's two products. The matrix and its transpose are made before the timing."""

from functools import partial

import numpy as np
import scipy.sparse

from benchmarks.namespace import Array
from benchmarks.workloads.training import Batch, Data, Trainer


def _build(transposed_format: str, data: Data) -> Trainer:
    def convert(batch: Batch) -> tuple[Array, ...]:
        *parts, x, y = batch
        matrix = scipy.sparse.csr_array(tuple(parts), shape=(len(y), len(x)))
        return matrix, matrix.T.asformat(transposed_format), x, y

    def step(matrix: Array, transposed: Array, x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        residual = matrix @ x
        residual -= y
        return [residual @ residual / 2, transposed @ residual]

    return Trainer(step, dict, lambda state: None, convert)


VARIANTS = {"A' as a view": partial(_build, "csc"), "A' as its own CSR": partial(_build, "csr")}

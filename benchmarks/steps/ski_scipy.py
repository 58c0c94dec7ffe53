"""Sparse products around an FFT. The sparse matrices and the kernel's spectrum are made before the timing."""

from functools import partial

import numpy as np
import scipy.fft
import scipy.sparse

from benchmarks.namespace import Array
from benchmarks.workloads.training import Batch, Data, Trainer


def _build(transposed_format: str, data: Data) -> Trainer:
    def convert(batch: Batch) -> tuple[Array, ...]:
        column, indices, values, x = batch
        starts = np.arange(0, indices.size + 1, indices.shape[1], dtype=np.int32)
        parts = values.ravel(), indices.ravel().astype(np.int32), starts
        weights = scipy.sparse.csr_array(parts, shape=(len(x), len(column)))
        spectrum = scipy.fft.rfft(np.concatenate([column, [0], column[:0:-1]])).real
        return weights, weights.T.asformat(transposed_format), spectrum[:, None], x

    def step(weights: Array, transposed: Array, spectrum: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        size = weights.shape[1]
        waves = scipy.fft.rfft(transposed @ x, 2 * size, axis=0)
        waves *= spectrum
        return [weights @ scipy.fft.irfft(waves, axis=0, overwrite_x=True)[:size]]

    return Trainer(step, dict, lambda state: None, convert)


VARIANTS = {"W' as a view": partial(_build, "csc"), "W' as its own CSR": partial(_build, "csr")}

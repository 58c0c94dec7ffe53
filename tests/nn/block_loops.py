"""The block products as plain loops, and operands for them."""

from typing import NamedTuple

import numpy as np

import symop.tensor as st


def gemv(o, W, h, in_idx, out_idx):
    out = np.array(o, np.float64)
    for b, p, q in np.ndindex(*in_idx.shape, out_idx.shape[1]):
        out[b, q] += h[b, p].astype(np.float64) @ W[in_idx[b, p], out_idx[b, q]]
    return out


def outer(W, h, y, in_idx, out_idx, alpha=1):
    out = np.array(W, np.float64)
    for b, p, q in np.ndindex(*in_idx.shape, out_idx.shape[1]):
        out[in_idx[b, p], out_idx[b, q]] += alpha * np.outer(h[b, p], y[b, q])
    return out


class Operands(NamedTuple):
    W: object
    h: object
    y: object
    in_idx: object
    out_idx: object


def arrays(blocks=(3, 4), m=5, n=19, B=6, P=2, Q=3, dtype="float64", seed=0):
    """Small whole numbers, whose sums are exact in any order. The indices repeat, also within a row."""
    rng = np.random.default_rng(seed)
    floats = (rng.integers(-4, 5, shape).astype(dtype) for shape in [(*blocks, m, n), (B, P, m), (B, Q, n)])
    return Operands(
        *floats, rng.integers(max(blocks[0], 1), size=(B, P)), rng.integers(max(blocks[1], 1), size=(B, Q))
    )


def variables(dtype="float64", index="int64"):
    floats = st.tensor4("W", dtype=dtype), st.tensor3("h", dtype=dtype), st.tensor3("y", dtype=dtype)
    return Operands(*floats, st.matrix("in_idx", dtype=index), st.matrix("out_idx", dtype=index))

"""Operators to test, each with example arrays and its dense matrix in NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse

import symop.tensor as st
from symop import lazy


class Case(NamedTuple):
    build: Callable
    examples: list
    dense: Callable
    covariance: bool = False


def normal(*shape):
    return np.random.default_rng([1, *shape]).standard_normal(shape)


def taps(size, *shape, dtype="int64"):
    """Indices, with repeats, and their values."""
    rng = np.random.default_rng([size, *shape])
    return [rng.integers(size, size=shape).astype(dtype), rng.standard_normal(shape)]


def diag(d):
    return d[..., None] * np.eye(d.shape[-1])


def toeplitz(column):
    positions = np.arange(column.shape[-1])
    return column[..., abs(positions[:, None] - positions)]


def kron(a, b):
    blocks = a[..., :, None, :, None] * b[..., None, :, None, :]
    return blocks.reshape(*blocks.shape[:-4], a.shape[-2] * b.shape[-2], a.shape[-1] * b.shape[-1])


def block_diag(blocks):
    *batch, count, m, n = blocks.shape
    return np.einsum("...bij,bc->...bicj", blocks, np.eye(count)).reshape(*batch, count * m, count * n)


def sparse(indices, values, size):
    return np.sum(values[..., None] * (indices[..., None] == np.arange(size)), -2)


def interpolated(base, li, lv, ri, rv):
    return sparse(li, lv, base.shape[-2]) @ base @ sparse(ri, rv, base.shape[-1]).mT


class Outer(lazy.Operator):
    """A user's operator, `u v'`, with nothing but the protocol."""

    def __init__(self, u, v):
        self.u, self.v = u, st.specify_shape(v, (*u.shape[:-1], None))
        self.shape, self.dtype = (*u.shape, v.shape[-1]), u.dtype

    def matmul(self, x):
        return self.u[..., None] * (self.v[..., None, :] @ x)

    def transpose(self):
        return type(self)(self.v, self.u)

    def entries(self, *indices):
        *batch, i, j = indices
        return self.u[(*batch, i)] * self.v[(*batch, j)]


def outer(u, v):
    return u[..., None] * v[..., None, :]


DECAY = np.array([2.0, 1.0, 0.4, 0.1])

CASES = {
    "dense": Case(lazy.Dense, [normal(2, 3, 4)], lambda a: a),
    "diag": Case(lazy.Diag, [normal(2, 3) ** 2], diag, True),
    "toeplitz": Case(lazy.Toeplitz, [np.stack([DECAY, DECAY**2])], toeplitz, True),
    "root": Case(lazy.Root, [normal(2, 4, 2)], lambda r: r @ r.mT, True),
    "kronecker, rectangular and broadcast": Case(lazy.Kronecker, [normal(2, 2, 3), normal(1, 3, 2)], kron),
    "kronecker of three": Case(
        lambda c, r, d: lazy.Kronecker(lazy.Toeplitz(c), lazy.Root(r), lazy.Diag(d)),
        [DECAY[:2], normal(3, 2), DECAY[1:3]],
        lambda c, r, d: kron(kron(toeplitz(c), r @ r.T), diag(d)),
        True,
    ),
    "block diagonal": Case(lazy.BlockDiag, [normal(2, 3, 2, 3)], block_diag),
    "sum, scaled and broadcast": Case(
        lambda r, d, s: s[:, None, None] * lazy.BlockDiag(lazy.Root(r)) + lazy.Diag(d),
        [normal(2, 2, 1), DECAY, DECAY[:2]],
        lambda r, d, s: s[:, None, None] * block_diag(r @ r.mT) + diag(d),
        True,
    ),
    "product": Case(
        lambda a, c: lazy.Dense(a) @ lazy.Toeplitz(c), [normal(2, 2, 4), DECAY], lambda a, c: a @ toeplitz(c)
    ),
    "interpolated, rectangular": Case(
        lazy.Interpolated, [normal(2, 3), *taps(2, 4, 2, dtype="uint8"), *taps(3, 5, 3)], interpolated
    ),
    "interpolated, with the batch in the sides": Case(
        lazy.Interpolated, [normal(3, 2), *taps(3, 2, 1, 3, 2), *taps(2, 3, 4, 2)], interpolated
    ),
    "interpolated, with the batch in the base": Case(
        lambda r, i, v: lazy.Interpolated(lazy.Root(r), i, v, i, v),
        [normal(2, 3, 2), *taps(3, 4, 2, dtype="int32")],
        lambda r, i, v: interpolated(r @ r.mT, i, v, i, v),
        True,
    ),
    "interpolated, with parts missing": Case(
        lambda a, i, v: lazy.Interpolated(a, left_indices=i, right_values=v),
        [normal(3, 4), taps(3, 2, 5, 2)[0], normal(4, 1)],
        lambda a, i, v: sparse(i, np.ones(i.shape), 3) @ a * v.T,
    ),
    "interpolated, nested": Case(
        lambda c, i, v, j, w: lazy.Interpolated(lazy.Interpolated(lazy.Toeplitz(c), i, v, i, v), j, w, j, w),
        [DECAY, *taps(4, 3, 2), *taps(3, 5, 2)],
        lambda c, i, v, j, w: interpolated(interpolated(toeplitz(c), i, v, i, v), j, w, j, w),
        True,
    ),
    "sparse, with duplicates and empty rows": Case(
        lambda *parts: lazy.Sparse((parts, (5, 4))),
        [normal(6), np.int32([3, 0, 3, 1, 1, 0]), np.uint8([0, 0, 3, 3, 6, 6])],
        lambda *parts: scipy.sparse.csr_array(parts, (5, 4)).toarray(),
    ),
    "a user's own": Case(Outer, [normal(2, 2, 3), normal(2, 2, 4)], outer),
    "empty": Case(
        lambda c, i, v: lazy.Interpolated(lazy.Toeplitz(c), i, v),
        [np.zeros(0), *taps(1, 3, 0)],
        lambda c, i, v: np.zeros((3, 0)),
    ),
}

"""Lazy operators: batches of matrices that are known by their products, and build ordinary graphs."""

from symop.lazy import algebra, batches, conversion, entries, inverses, products, sampling, sums  # noqa: F401
from symop.lazy.combinations import Product, Root, Scaled, Sum
from symop.lazy.cubic import cubic_interpolation
from symop.lazy.elementary import Dense, Diag, Toeplitz
from symop.lazy.interpolated import Interpolated
from symop.lazy.protocol import Operator
from symop.lazy.tiled import BlockDiag, Kronecker

__all__ = [
    "BlockDiag",
    "Dense",
    "Diag",
    "Interpolated",
    "Kronecker",
    "Operator",
    "Product",
    "Root",
    "Scaled",
    "Sum",
    "Toeplitz",
    "cubic_interpolation",
]

"""Operators for neural networks."""

from symop.nn import block_rules  # noqa: F401
from symop.nn.adagrad import fused_adagrad
from symop.nn.bags import bag_positions, embedding_bag
from symop.nn.blocks import (
    SparseBlockGemv,
    SparseBlockOuter,
    sparse_block_dot,
    sparse_block_gemv,
    sparse_block_outer,
)
from symop.nn.cosine import cosine_distance, cosine_similarity
from symop.nn.experts import mixture
from symop.nn.hierarchy import hierarchical_softmax
from symop.tensor.results import publish as _publish

__all__ = [
    "SparseBlockGemv",
    "SparseBlockOuter",
    "bag_positions",
    "cosine_distance",
    "cosine_similarity",
    "embedding_bag",
    "fused_adagrad",
    "hierarchical_softmax",
    "mixture",
    "sparse_block_dot",
    "sparse_block_gemv",
    "sparse_block_outer",
]

_publish(globals(), __all__)

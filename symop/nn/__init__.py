"""Operators for neural networks."""

from symop.nn import block_rules  # noqa: F401
from symop.nn.adagrad import fused_adagrad as fused_adagrad
from symop.nn.bags import bag_positions as bag_positions
from symop.nn.bags import embedding_bag as embedding_bag
from symop.nn.blocks import SparseBlockGemv as SparseBlockGemv
from symop.nn.blocks import SparseBlockOuter as SparseBlockOuter
from symop.nn.blocks import sparse_block_dot as sparse_block_dot
from symop.nn.blocks import sparse_block_gemv as sparse_block_gemv
from symop.nn.blocks import sparse_block_outer as sparse_block_outer
from symop.nn.cosine import cosine_distance as cosine_distance
from symop.nn.cosine import cosine_similarity as cosine_similarity
from symop.nn.experts import mixture as mixture
from symop.nn.hierarchy import hierarchical_softmax as hierarchical_softmax
from symop.tensor.results import offer as _offer
from symop.tensor.results import publish as _publish

_publish(globals(), _offer(globals()))

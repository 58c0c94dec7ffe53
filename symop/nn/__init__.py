"""Operators for neural networks."""

from symop.nn import block_rules  # noqa: F401
from symop.nn.activations import dropout as dropout
from symop.nn.activations import gelu as gelu
from symop.nn.activations import relu as relu
from symop.nn.activations import silu as silu
from symop.nn.adagrad import fused_adagrad as fused_adagrad
from symop.nn.attending import attention as attention
from symop.nn.bags import bag_positions as bag_positions
from symop.nn.bags import embedding_bag as embedding_bag
from symop.nn.blocks import SparseBlockGemv as SparseBlockGemv
from symop.nn.blocks import SparseBlockOuter as SparseBlockOuter
from symop.nn.blocks import sparse_block_dot as sparse_block_dot
from symop.nn.blocks import sparse_block_gemv as sparse_block_gemv
from symop.nn.blocks import sparse_block_outer as sparse_block_outer
from symop.nn.convolving import conv as conv
from symop.nn.convolving import conv_transpose as conv_transpose
from symop.nn.cosine import cosine_distance as cosine_distance
from symop.nn.cosine import cosine_similarity as cosine_similarity
from symop.nn.experts import mixture as mixture
from symop.nn.hierarchy import hierarchical_softmax as hierarchical_softmax
from symop.nn.labels import cross_entropy as cross_entropy
from symop.nn.labels import one_hot as one_hot
from symop.nn.normalising import batch_norm as batch_norm
from symop.nn.normalising import layer_norm as layer_norm
from symop.nn.normalising import rms_norm as rms_norm
from symop.nn.pooling import avg_pool as avg_pool
from symop.nn.pooling import max_pool as max_pool
from symop.tensor.results import offer as _offer
from symop.tensor.results import publish as _publish

_publish(globals(), _offer(globals()))

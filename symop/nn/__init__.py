"""Operators for neural networks."""

from symop.nn.bags import bag_positions, embedding_bag
from symop.nn.cosine import cosine_distance, cosine_similarity
from symop.nn.experts import mixture

__all__ = ["bag_positions", "cosine_distance", "cosine_similarity", "embedding_bag", "mixture"]

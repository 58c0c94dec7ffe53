"""Operators for neural networks."""

from symop.nn.cosine import cosine_distance, cosine_similarity
from symop.nn.experts import mixture

__all__ = ["cosine_distance", "cosine_similarity", "mixture"]

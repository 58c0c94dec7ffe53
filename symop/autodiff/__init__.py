"""Derivatives of graphs, as graphs."""

from symop.autodiff.reverse import grad, vjp

__all__ = ["grad", "vjp"]

"""Derivatives of graphs, as graphs."""

from symop.autodiff.forward import jvp
from symop.autodiff.reverse import grad, vjp

__all__ = ["grad", "jvp", "vjp"]

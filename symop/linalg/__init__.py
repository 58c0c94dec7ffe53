"""Linear algebra on batches of matrices, and convolution."""

from symop.graph.errors import LinAlgError
from symop.linalg.definite import cho_solve, cholesky
from symop.linalg.determinants import det, slogdet
from symop.linalg.systems import inv, solve, solve_triangular

__all__ = ["LinAlgError", "cho_solve", "cholesky", "det", "inv", "slogdet", "solve", "solve_triangular"]

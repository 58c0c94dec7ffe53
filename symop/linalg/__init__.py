"""Linear algebra on batches of matrices, and convolution."""

import symop.linalg.reading  # noqa: F401 (it registers the ops' backward steps)
from symop.graph.errors import LinAlgError
from symop.linalg.convolution import convolve
from symop.linalg.definite import cho_solve, cholesky
from symop.linalg.determinants import det, slogdet
from symop.linalg.eigen import eigh
from symop.linalg.norms import norm
from symop.linalg.systems import inv, solve, solve_triangular
from symop.tensor.results import publish as _publish

__all__ = [
    "LinAlgError",
    "cho_solve",
    "cholesky",
    "convolve",
    "det",
    "eigh",
    "inv",
    "norm",
    "slogdet",
    "solve",
    "solve_triangular",
]

_publish(globals(), __all__)

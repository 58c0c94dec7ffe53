"""Linear algebra on batches of matrices, and convolution."""

import symop.linalg.reading  # noqa: F401 (it registers the ops' backward steps)
from symop.graph.errors import LinAlgError as LinAlgError
from symop.linalg.convolution import convolve as convolve
from symop.linalg.definite import cho_solve as cho_solve
from symop.linalg.definite import cholesky as cholesky
from symop.linalg.determinants import det as det
from symop.linalg.determinants import slogdet as slogdet
from symop.linalg.eigen import eigh as eigh
from symop.linalg.norms import norm as norm
from symop.linalg.systems import inv as inv
from symop.linalg.systems import solve as solve
from symop.linalg.systems import solve_triangular as solve_triangular
from symop.tensor.results import offer as _offer
from symop.tensor.results import publish as _publish

_publish(globals(), _offer(globals()))

"""Lazy operators: batches of matrices that are known by their products, and build ordinary graphs."""

from symop.lazy import algebra, batches, conversion, entries, inverses, products, sampling, sums  # noqa: F401
from symop.lazy.combinations import Product as Product
from symop.lazy.combinations import Root as Root
from symop.lazy.combinations import Scaled as Scaled
from symop.lazy.combinations import Sum as Sum
from symop.lazy.cubic import cubic_interpolation as cubic_interpolation
from symop.lazy.elementary import Dense as Dense
from symop.lazy.elementary import Diag as Diag
from symop.lazy.elementary import Toeplitz as Toeplitz
from symop.lazy.interpolated import Interpolated as Interpolated
from symop.lazy.protocol import Operator as Operator
from symop.lazy.sparse import Sparse as Sparse
from symop.lazy.tiled import BlockDiag as BlockDiag
from symop.lazy.tiled import Kronecker as Kronecker
from symop.tensor.results import offer as _offer

_offer(globals())

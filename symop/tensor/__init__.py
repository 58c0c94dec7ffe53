"""Symbolic tensors, and NumPy's functions on them."""
# ruff: noqa
from symop.tensor.variable import *
from symop.tensor.inputs import *
from symop.tensor.views import *
from symop.tensor.broadcast import broadcast_to
from symop.tensor.elemwise import cast, where, result_type
from symop.tensor.scalars import *
from symop.tensor.checks import check
from symop.tensor.products import matmul
from symop.tensor.reduce import sum, prod, max, min
from symop.tensor.creation import *
from symop.tensor.comparisons import *
from symop.tensor.arithmetic import *
from symop.tensor.rearranging import *
from symop.tensor.joining import *
from symop.tensor import indexing

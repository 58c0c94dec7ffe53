"""A Sparse operator: of a SciPy matrix, or of arguments, whose indices each call checks."""

import scipy.sparse

import symop as so
import symop.tensor as st
from benchmarks.engines import with_symop
from benchmarks.namespace import Array
from benchmarks.workloads.training import Data, Trainer


def _step(matrix: so.lazy.Sparse, *inputs: Array) -> so.Function:
    *_, x, y = inputs
    loss = st.sum((matrix @ x - y) ** 2) / 2
    return so.function(list(inputs), [loss, so.grad(loss, x)], **with_symop.target())


def _constant(data: Data) -> Trainer:
    *parts, x, y = data.batches[0]
    matrix = so.lazy.Sparse(scipy.sparse.csr_array(tuple(parts), shape=(len(y), len(x))))
    step = _step(matrix, st.tensor("x", shape=x.shape), st.tensor("y", shape=y.shape))
    return Trainer(step, dict, lambda state: None, lambda batch: with_symop.resident(batch[-2:]))


def _any_matrix(data: Data) -> Trainer:
    names = "data", "indices", "indptr", "x", "y"
    inputs = [st.vector(name, dtype=value.dtype) for name, value in zip(names, data.batches[0], strict=True)]
    *parts, x, y = inputs
    step = _step(so.lazy.Sparse((tuple(parts), (y.shape[0], x.shape[0]))), *inputs)
    return Trainer(step, dict, lambda state: None, with_symop.resident)


CONSTANT = {"Sparse": _constant}
ANY_MATRIX = {"Sparse": _any_matrix}

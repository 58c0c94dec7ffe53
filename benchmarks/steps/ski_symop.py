"""An Interpolated operator whose parts are all arguments, so that each call checks the indices."""

from functools import partial

import symop as so
import symop.tensor as st
from benchmarks.engines import with_symop
from benchmarks.workloads.training import Data, Trainer


def build(data: Data, *, any_batch: bool = False) -> Trainer:
    first, *by_row = data.batches[0]
    column = st.tensor("column", shape=first.shape)
    indices, values, x = (
        st.tensor(name, shape=("batch" if any_batch else len(value), value.shape[1]), dtype=value.dtype)
        for name, value in zip(("indices", "values", "x"), by_row, strict=True)
    )
    kernel = so.lazy.Interpolated(so.lazy.Toeplitz(column), indices, values, indices, values)
    step = so.function([column, indices, values, x], [kernel @ x], **with_symop.target())
    return Trainer(step, dict, lambda state: None, with_symop.resident)


STATIC = {"Interpolated": build}
ANY_BATCH = {"Interpolated": partial(build, any_batch=True)}

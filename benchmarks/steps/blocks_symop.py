"""A block-sparse layer trained by `W - lr * grad(loss, W)`, which is the dense formula."""

from functools import partial

import symop as so
import symop.tensor as st
from benchmarks.engines import with_symop
from benchmarks.workloads.blocks import BLOCK_LR
from benchmarks.workloads.training import Data, Trainer


def build(data: Data, *, any_batch: bool = False) -> Trainer:
    W = so.shared(data.state["W"], "W")
    h, in_idx, out_idx, target = inputs = [
        st.tensor(name, shape=("batch" if any_batch else len(value), *value.shape[1:]), dtype=value.dtype)
        for name, value in zip(("h", "in_idx", "out_idx", "target"), data.batches[0], strict=True)
    ]
    output = so.nn.sparse_block_gemv(st.zeros_like(target), W, h, in_idx, out_idx)
    loss = 0.5 * st.sum((output - target) ** 2)
    for_W, for_h = so.grad(loss, [W, h])
    return Trainer(
        so.function(inputs, [loss, for_h], updates={W: W - BLOCK_LR * for_W}, **with_symop.target()),
        lambda: {"W": W.get_value()},
        lambda state: W.set_value(state["W"]),
        with_symop.resident,
    )


STATIC = {"so.grad": build}
ANY_BATCH = {"so.grad": partial(build, any_batch=True)}

"""An embedding bag trained by `so.optim.adagrad`, which is the dense formula."""

from functools import partial

import symop as so
import symop.tensor as st
from benchmarks.engines import with_symop
from benchmarks.workloads.sparse import BAG_EPS, BAG_LR
from benchmarks.workloads.training import Data, State, Trainer


def build(data: Data, *, any_batch: bool = False) -> Trainer:
    table = so.shared(data.state["table"], "table")
    bags = "bags" if any_batch else len(data.batches[0][1])
    indices = st.vector("indices", dtype="int64")
    lengths = st.vector("lengths", dtype="int64", shape=(bags,))
    target = st.matrix("target", dtype=table.dtype, shape=(bags, table.shape[1]))
    loss = 0.5 * st.sum((so.nn.embedding_bag(table, indices, lengths) - target) ** 2)
    updates = so.optim.adagrad(loss, [table], BAG_LR, BAG_EPS)
    variables = {"table" if x is table else "moment": x for x in updates}

    def set_state(state: State) -> None:
        for name, variable in variables.items():
            variable.set_value(state[name])

    return Trainer(
        so.function([indices, lengths, target], [loss], updates=updates, **with_symop.target()),
        lambda: {name: variable.get_value() for name, variable in variables.items()},
        set_state,
        with_symop.resident,
    )


STATIC = {"so.optim": build}
ANY_BATCH = {"so.optim": partial(build, any_batch=True)}

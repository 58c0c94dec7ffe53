"""An embedding bag in FBGEMM, whose backward pass applies its exact Adagrad."""

from functools import partial

import numpy as np
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode, EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)

from benchmarks.namespace import Array
from benchmarks.steps.bags_torch import half_squared_error, trainer
from benchmarks.workloads.sparse import BAG_EPS, BAG_LR
from benchmarks.workloads.training import Data, Trainer


def _build(index: type, data: Data) -> Trainer:
    bags = SplitTableBatchedEmbeddingBagsCodegen(
        [(*data.state["table"].shape, EmbeddingLocation.HOST, ComputeDevice.CPU)],
        optimizer=EmbOptimType.EXACT_ADAGRAD,
        learning_rate=BAG_LR,
        eps=BAG_EPS,
        stochastic_rounding=False,
        bounds_check_mode=BoundsCheckMode.NONE,
    )

    def step(indices: Array, offsets: Array, target: Array) -> list[Array]:
        return [half_squared_error(bags(indices, offsets), target)]

    made = trainer(step, bags.split_embedding_weights()[0], bags.split_optimizer_states()[0][0], index)
    made.set_state(data.state)
    return made


VARIANTS = {"int64 indices": partial(_build, np.int64), "int32 indices": partial(_build, np.int32)}

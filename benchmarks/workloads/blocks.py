"""A step of SGD on a block-sparse layer. Each engine's code is in `benchmarks.steps`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.workloads.sparse import uniform, zipf
from benchmarks.workloads.training import Data, State, Training
from benchmarks.workloads.workload import Draw

BLOCK_LR = 1e-4


def block_step(
    state: State, h: np.ndarray, in_idx: np.ndarray, out_idx: np.ndarray, target: np.ndarray
) -> list[np.ndarray]:
    """Half the squared error of a block gemv, its gradient for `h`, and SGD on W of 48 x 48 x 64 x 64.

    A batch has 128 examples, each with 4 blocks in and 4 out.
    """
    chosen = in_idx[:, :, None], out_idx[:, None, :]
    blocks = state["W"][chosen]
    error = np.einsum("bpm,bpqmn->bqn", h, blocks) - target
    np.subtract.at(state["W"], chosen, BLOCK_LR * np.einsum("bpm,bqn->bpqmn", h, error))
    return [0.5 * np.sum(error * error), np.einsum("bqn,bpqmn->bpm", error, blocks)]


def _arguments(distribution: Callable[[Draw, int], Callable[[int], np.ndarray]], draw: Draw) -> Data:
    blocks, width, batch, active = 48, 64, draw.rows(128), 4
    W = draw.normal(blocks, blocks, width, width, std=(active * width) ** -0.5)
    inputs, outputs = distribution(draw, blocks), distribution(draw, blocks)
    return Data(
        {"W": W},
        [
            (
                draw.normal(batch, active, width),
                inputs(batch * active).reshape(batch, active),
                outputs(batch * active).reshape(batch, active),
                draw.normal(batch, active, width),
            )
            for _ in range(16)
        ],
    )


_ENGINES = {
    "symop": "blocks_symop.STATIC",
    "symop-any": "blocks_symop.ANY_BATCH",
    "jax": "blocks_jax.VARIANTS",
    "torch": "blocks_torch.EAGER",
    "torch-compile": "blocks_torch.COMPILED",
}

WORKLOADS = [
    Training(name, "float32", block_step, partial(_arguments, distribution), _ENGINES)
    for name, distribution in [("block_step", uniform), ("block_zipf", zipf)]
]

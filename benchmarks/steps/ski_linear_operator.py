"""linear_operator's InterpolatedLinearOperator, made before the timing so that its caches are warm."""

from functools import partial

import torch
from linear_operator.operators import InterpolatedLinearOperator, ToeplitzLinearOperator

from benchmarks.namespace import Array
from benchmarks.workloads.training import Batch, Data, Trainer


def _build(method: str, data: Data) -> Trainer:
    def convert(batch: Batch) -> tuple[Array, ...]:
        column, indices, values, x = map(torch.tensor, batch)
        return InterpolatedLinearOperator(ToeplitzLinearOperator(column), indices, values, indices, values), x

    @torch.no_grad()
    def step(kernel: Array, x: Array) -> list[Array]:
        return [getattr(kernel, method)(x)]

    return Trainer(step, dict, lambda state: None, convert)


# Its solvers call `_matmul`, which keeps sparse matrices between calls.
VARIANTS = {method: partial(_build, method) for method in ("matmul", "_matmul")}

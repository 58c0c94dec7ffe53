"""A block-sparse layer in PyTorch. W is updated in place and by hand: autograd's gradient is dense."""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

from benchmarks.engines.with_torch import resident, to_numpy
from benchmarks.namespace import Array
from benchmarks.workloads.blocks import BLOCK_LR
from benchmarks.workloads.training import Data, Trainer

Step = Callable[..., list[Array]]


def _numbers(W: Array, in_idx: Array, out_idx: Array) -> Array:
    """The blocks' positions in `W.flatten(0, 1)`, by (b, p, q)."""
    return in_idx[:, :, None] * W.shape[1] + out_idx[:, None, :]


def _outer_products(h: Array, error: Array) -> Array:
    return (-BLOCK_LR * h)[:, :, None, :, None] * error[:, None, :, None, :]


def _by_matmul(W: Array, h: Array, in_idx: Array, out_idx: Array, target: Array) -> list[Array]:
    numbers = _numbers(W, in_idx, out_idx)
    blocks = W.flatten(0, 1).index_select(0, numbers.flatten()).unflatten(0, numbers.shape)
    error = (h[:, :, None, None, :] @ blocks).sum((1, 3)) - target
    for_h = (error[:, None, :, None, :] @ blocks.mT).sum((2, 3))
    W.flatten(0, 1).index_add_(0, numbers.flatten(), _outer_products(h, error).flatten(0, 2))
    return [0.5 * torch.sum(error * error), for_h]


def _by_bags(W: Array, h: Array, in_idx: Array, out_idx: Array, target: Array) -> list[Array]:
    """A row of the output is a weighted bag of the blocks' rows, so that no block is copied."""
    (batch, _, m), (_, outputs, n) = h.shape, target.shape
    numbers = _numbers(W, in_idx, out_idx)
    rows = (numbers.mT[..., None] * m + torch.arange(m, device=W.device)).reshape(batch * outputs, -1)
    x = h.detach().requires_grad_()
    weights = x[:, None].expand(-1, outputs, -1, -1).reshape(rows.shape)
    output = functional.embedding_bag(rows, W.view(-1, n), per_sample_weights=weights, mode="sum")
    error = output.detach().view_as(target) - target
    (for_h,) = torch.autograd.grad(output, x, error.view_as(output))
    W.flatten(0, 1).index_add_(0, numbers.flatten(), _outer_products(h, error).flatten(0, 2))
    return [0.5 * torch.sum(error * error), for_h]


def _by_sums(W: Array, h: Array, in_idx: Array, out_idx: Array, target: Array) -> list[Array]:
    """Elementwise products and sums, which the compiler can fuse with the gather and the scatter."""
    chosen = in_idx[:, :, None], out_idx[:, None, :]
    error = torch.sum(h[:, :, None, :, None] * W[chosen], (1, 3)) - target
    for_h = torch.sum(error[:, None, :, None, :] * W[chosen], (2, 4))
    W.index_put_(chosen, _outer_products(h, error), accumulate=True)
    return [0.5 * torch.sum(error * error), for_h]


def _reads(W: Array, h: Array, in_idx: Array, out_idx: Array, target: Array) -> tuple[Array, ...]:
    blocks = W[in_idx[:, :, None], out_idx[:, None, :]]
    error = torch.sum(h[:, :, None, :, None] * blocks, (1, 3)) - target
    for_h = torch.sum(error[:, None, :, None, :] * blocks, (2, 4))
    change = _outer_products(h, error).flatten(0, 2)
    return _numbers(W, in_idx, out_idx).flatten(), change, 0.5 * torch.sum(error * error), for_h


def _compile(function: Callable[..., Array]) -> Callable[..., Array]:
    return torch.compile(function, fullgraph=True, dynamic=False)


def _with_eager_update() -> Step:
    """The compiled scatter adds atomically, element by element, which `index_add_` need not."""
    reads = _compile(_reads)

    def step(W: Array, *batch: Array) -> list[Array]:
        numbers, change, *results = reads(W, *batch)
        W.flatten(0, 1).index_add_(0, numbers, change)
        return results

    return step


def _build(make_step: Callable[[], Step], data: Data) -> Trainer:
    W = resident(data.state["W"])
    return Trainer(
        partial(make_step(), W),
        lambda: {"W": to_numpy(W)},
        lambda state: W.copy_(torch.from_numpy(state["W"])),
        lambda batch: tuple(map(resident, batch)),
        to_numpy,
    )


EAGER = {"matmul": partial(_build, lambda: _by_matmul), "bags": partial(_build, lambda: _by_bags)}
COMPILED = {
    "whole step": partial(_build, partial(_compile, _by_sums)),
    "eager update": partial(_build, _with_eager_update),
}

"""PyTorch: eager, and `torch.compile` of either `grad_and_value` or the forward pass."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from benchmarks import place
from benchmarks.engines.engine import Call, Variants, spellings
from benchmarks.namespace import Array, Axis, Namespace
from benchmarks.workloads.workload import Inputs, Workload, wrt_positions

Model = Callable[..., Array]


class TorchNamespace(Namespace):
    def __init__(self) -> None:
        super().__init__(torch, functional)

    def sum(self, x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
        return x.sum() if axis is None else x.sum(axis, keepdims)

    def mean(self, x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
        return x.mean() if axis is None else x.mean(axis, keepdims)

    def max(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        return x.amax(axis, keepdims)

    def min(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        return x.amin(axis, keepdims)

    def transpose(self, x: Array, axes: tuple[int, ...]) -> Array:
        return x.permute(axes)

    def rows(self, table: Array, indices: Array) -> Array:
        return table.index_select(0, indices)

    def affine(self, x: Array, weight: Array, bias: Array) -> Array:
        return torch.addmm(bias, x, weight)

    def softmax(self, x: Array, axis: int) -> Array:
        return x.softmax(axis)

    def log_softmax(self, x: Array, axis: int) -> Array:
        return x.log_softmax(axis)

    def logsumexp(self, x: Array, axis: int) -> Array:
        return x.logsumexp(axis)

    def pick(self, x: Array, columns: Array) -> Array:
        return x.gather(1, columns[:, None])[:, 0]


class TorchLayers(TorchNamespace):
    def cosine(self, a: Array, b: Array, eps: float = 1e-12) -> Array:
        return functional.cosine_similarity(a, b, eps=eps**0.5)

    def mixture(self, gate: Array, experts: Array) -> Array:
        return torch.bmm(gate[:, None, :], experts).squeeze(1)

    def bernoulli(self, logits: Array, y: Array) -> Array:
        return -functional.binary_cross_entropy_with_logits(logits, y, reduction="sum")

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        return functional.cross_entropy(logits, labels)

    def batch_norm(self, x: Array, gain: Array, bias: Array, eps: float = 1e-5) -> Array:
        return functional.batch_norm(x, None, None, gain, bias, training=True, eps=eps)

    def attention(self, q: Array, k: Array, v: Array, width: int) -> Array:
        return functional.scaled_dot_product_attention(q, k, v)

    def depthwise(self, x: Array, kernel: Array, taps: int) -> Array:
        return functional.conv1d(x.mT, kernel.T[:, None, :], groups=x.shape[2]).mT


def resident(array: np.ndarray) -> Array:
    return torch.tensor(array, device=place.device())


def wait_for_gpu() -> None:
    torch.cuda.synchronize()


def _tensors(inputs: Inputs) -> tuple[Array, ...]:
    torch.cuda.empty_cache()  # The other engines need what the last workload left.
    return tuple(resident(argument.value) for argument in inputs.values())


def to_numpy(tensor: Array) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _compile(model: Model) -> Model:
    return torch.compile(model, fullgraph=True, dynamic=False)


def _with_autograd(model: Model, inputs: Inputs) -> Call:
    tensors = _tensors(inputs)
    leaves = [tensors[position].requires_grad_() for position in wrt_positions(inputs)]

    def call(*arguments: Array) -> tuple[Array, ...]:
        value = model(*arguments)
        return value, *torch.autograd.grad(value, leaves)

    return Call(call, tensors, to_numpy)


def _with_compiled_forward(model: Model, inputs: Inputs) -> Call:
    return _with_autograd(_compile(model), inputs)


def _with_grad_and_value(model: Model, inputs: Inputs) -> Call:
    differentiate = torch.func.grad_and_value(model, wrt_positions(inputs))

    def call(*arguments: Array) -> tuple[Array, ...]:
        gradients, value = differentiate(*arguments)
        return value, *gradients

    return Call(_compile(call), _tensors(inputs), to_numpy)


def _models(workload: Workload) -> dict[str, Model]:
    def bind(xp: Namespace) -> Model:
        return lambda *arguments: workload.model(xp, *arguments)

    return {name: bind(xp) for name, xp in spellings(workload, TorchNamespace(), TorchLayers()).items()}


def eager(workload: Workload) -> Variants:
    return {name: partial(_with_autograd, model) for name, model in _models(workload).items()}


def compiled(workload: Workload) -> Variants:
    # Dynamo files programs under the wrappers above, and would try earlier workloads' guards on each call.
    torch.compiler.reset()
    builders = {"grad_and_value": _with_grad_and_value, "autograd": _with_compiled_forward}
    return {
        f"{spelling}, {method}": partial(build, model)
        for spelling, model in _models(workload).items()
        for method, build in builders.items()
    }

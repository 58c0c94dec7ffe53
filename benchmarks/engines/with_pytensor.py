"""PyTensor, through Numba and through C, with `trust_input` (no argument checks)."""

from functools import partial

import pytensor
import pytensor.tensor as pt

from benchmarks.engines.engine import Call, Variants, spellings
from benchmarks.namespace import Array, Namespace
from benchmarks.workloads.workload import Inputs, Workload, wrt_positions


class PyTensorNamespace(Namespace):
    def __init__(self) -> None:
        super().__init__(pt, pt.special)

    def softplus(self, x: Array) -> Array:
        return pt.softplus(x)

    def logsumexp(self, x: Array, axis: int) -> Array:
        return pt.logsumexp(x, axis=axis)

    def pick(self, x: Array, columns: Array) -> Array:
        return x[pt.arange(x.shape[0]), columns]

    def cholesky(self, a: Array) -> Array:
        return pt.linalg.cholesky(a, lower=True)

    def solve_lower(self, factor: Array, b: Array) -> Array:
        return pt.linalg.solve_triangular(factor, b, lower=True)


class PyTensorLayers(PyTensorNamespace):
    def mixture(self, gate: Array, experts: Array) -> Array:
        return (gate[:, None, :] @ experts)[:, 0]


def _build(workload: Workload, xp: Namespace, mode: str, inputs: Inputs) -> Call:
    # floatX decides the type of Python constants, which would otherwise widen a float32 model.
    with pytensor.config.change_flags(floatX=workload.dtype):
        variables = [
            pt.tensor(name, shape=argument.value.shape, dtype=argument.value.dtype.name)
            for name, argument in inputs.items()
        ]
        value = workload.model(xp, *variables)
        gradients = pytensor.grad(value, [variables[position] for position in wrt_positions(inputs)])
        function = pytensor.function(variables, [value, *gradients], mode=mode, trust_input=True)
    return Call(function, tuple(argument.value for argument in inputs.values()))


def _variants(workload: Workload, mode: str) -> Variants:
    choices = spellings(workload, PyTensorNamespace(), PyTensorLayers())
    return {name: partial(_build, workload, xp, mode) for name, xp in choices.items()}


def numba(workload: Workload) -> Variants:
    return _variants(workload, "NUMBA")


def c(workload: Workload) -> Variants:
    return _variants(workload, "CVM")

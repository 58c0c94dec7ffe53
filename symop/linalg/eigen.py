"""Eigenvalues and eigenvectors of symmetric matrices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

import symop.tensor as st
from symop.graph.errors import InvalidValueError
from symop.graph.lengths import Shape
from symop.graph.nodes import Apply, Array
from symop.graph.origin import located
from symop.linalg.matrices import MatrixOp, as_floats, as_matrices, entries, fold_into_triangle
from symop.linalg.matrices_cuda import device_eigh
from symop.loops.launches import DeviceRoutine

# An eigenvector's sign is that which makes positive its first element of at least this share of the largest.
# The largest itself would not do: in a vector with symmetries, rounding would choose among equals.
_LARGE = 0.7


class EighResult(NamedTuple):
    """What `eigh` returns."""

    eigenvalues: Any
    eigenvectors: Any


@dataclass(frozen=True)
class Eigh(MatrixOp):
    """The eigenvalues and the eigenvectors, from the lower triangle."""

    c_template: ClassVar[str] = "eigh.c"
    c_inputs: ClassVar[Sequence[str]] = ("a",)
    c_outputs: ClassVar[Sequence[str]] = ("values", "vectors")
    action: ClassVar[str] = "find eigenvalues"

    def make_node(self, a: Any) -> Apply:
        return self.node([a], (a.dtype, a.ndim - 1), (a.dtype, a.ndim))

    def infer_shape(self, node: Apply, input_shapes: Sequence[Shape]) -> list[Shape]:
        return [input_shapes[0][:-1], input_shapes[0]]

    def problem(self, row: int) -> str:
        return "does not let the iteration converge"

    def perform(self, node: Apply, inputs: Sequence[Array]) -> list[Any]:
        a = np.tril(inputs[0])
        values, vectors = np.full(a.shape[:-1], np.nan, a.dtype), np.full(a.shape, np.nan, a.dtype)
        for index in entries(a.shape[:-2], a):
            if not np.isfinite(a[index]).all():
                continue
            try:
                values[index], v = np.linalg.eigh(a[index])
            except np.linalg.LinAlgError:
                raise self.failure_at(node, a.shape[:-2], index, 0) from None
            first = np.argmax(np.abs(v) >= _LARGE * np.abs(v).max(0), 0)
            vectors[index] = v * np.sign(v[first, np.arange(len(v))])
        return [values, vectors]

    def vjp(self, node: Apply, grads: Sequence[Any]) -> list[Any]:
        outputs: Sequence[Any] = node.outputs
        values, vectors = outputs
        pulls, gaps = vectors.mT @ grads[1], values[..., None, :] - values[..., :, None]
        diagonal = st.eye(values.shape[-1], dtype="bool")
        # Equal eigenvalues do no harm if neither's vector is pulled towards the other's. Pulls that merely
        # cancel give 0 / 0, whose limit cannot be known here: for a matrix's square root it is not zero.
        harmless = diagonal | ((gaps == 0) & (pulls == 0) & (pulls.mT == 0))
        turning = (pulls - pulls.mT) / 2 / st.where(harmless, 1, gaps)
        inner = st.where(diagonal, grads[0][..., None, :], turning)
        return [fold_into_triangle(vectors @ inner @ vectors.mT)]

    def spreads_rounding(self, node: Apply) -> bool:
        return True

    def c_parameters(self, node: Apply) -> Mapping[str, Any]:
        return {**super().c_parameters(node), "large": _LARGE}

    def c_scratch(self, node: Apply) -> Mapping[str, tuple[Any, Any]]:
        return _work(node) if node.inputs[0].ndim == 2 else {}

    def c_worker_scratch(self, node: Apply) -> Mapping[str, tuple[Any, Any]]:
        return _work(node) if node.inputs[0].ndim > 2 else {}

    def device_routine(self, node: Apply) -> DeviceRoutine | None:
        return device_eigh(node, _LARGE)

    def __str__(self) -> str:
        return "eigh"


def _work(node: Apply) -> Mapping[str, tuple[Any, Any]]:
    """Room for the floats and the integers that LAPACK's syevd needs."""
    n = node.inputs[0].type.shape[-1]
    return {"work": ("float64", 2 * n * n + 9 * n + 4)}


def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """The eigenvalues, ascending, and the eigenvectors, as columns, of a symmetric matrix.

    Only the lower triangle is read, or with `UPLO="U"` the upper.
    """
    if not isinstance(UPLO, str) or UPLO.upper() not in ("L", "U"):
        raise InvalidValueError(located(f"UPLO must be 'L' or 'U', not {UPLO!r}"))
    (a,) = as_floats(as_matrices(a, "eigh"))
    return EighResult(*Eigh()(a if UPLO.upper() == "L" else a.mT))

"""The Cholesky factorisation, and solving with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

import symop.tensor as st
from symop.graph.lengths import Shape
from symop.graph.nodes import Apply, Array
from symop.graph.registry import stable
from symop.linalg.matrices import MatrixOp, as_floats, as_matrices, entries, fold_into_triangle, scipy_routine
from symop.linalg.matrices_cuda import device_factors
from symop.linalg.systems import SolveTriangular, solve_for_columns, triangle_named
from symop.loops.launches import DeviceRoutine
from symop.tensor.operands import are_matrices


@stable("cholesky")
@dataclass(frozen=True)
class Cholesky(MatrixOp):
    """The lower factor, from the lower triangle."""

    c_template: ClassVar[str] = "cholesky.c"
    c_inputs: ClassVar[Sequence[str]] = ("a",)
    c_outputs: ClassVar[Sequence[str]] = ("out",)
    action: ClassVar[str] = "take the Cholesky factor"

    def make_node(self, a: Any) -> Apply:
        return self.node([a], (a.dtype, a.ndim))

    def accepts(self, a: Any) -> bool:
        return are_matrices(a)

    def infer_shape(self, node: Apply, input_shapes: Sequence[Shape]) -> list[Shape]:
        return [input_shapes[0]]

    def problem(self, row: int) -> str:
        return f"is not positive definite (its leading minor of order {row + 1} is not positive)"

    def perform(self, node: Apply, inputs: Sequence[Array]) -> list[Any]:
        (a,) = inputs
        out = np.empty(a.shape, a.dtype)
        for index in entries(a.shape[:-2], a):
            out[index], info = scipy_routine("potrf", a.dtype)(a[index], lower=True)
            if info and not np.isnan(out[index][info - 1, info - 1]):
                raise self.failure_at(node, a.shape[:-2], index, info - 1)
            if info:  # Some libraries stop at a NaN.
                np.copyto(
                    out[index][:, info - 1 :], np.nan, where=np.tri(a.shape[-1], dtype=bool)[:, info - 1 :]
                )
        return [out]

    def vjp(self, node: Apply, grads: Sequence[Any]) -> list[Any]:
        factor: Any = node.outputs[0]
        inner = factor.mT @ st.tril(grads[0])
        inner = st.where(st.eye(factor.shape[-1], dtype="bool"), inner / 2, st.tril(inner))
        by_transpose = SolveTriangular("lower", transposed=True)
        return [fold_into_triangle(by_transpose(factor, by_transpose(factor, inner).mT))]

    def device_routine(self, node: Apply) -> DeviceRoutine:
        return device_factors(node, pivoting=False)


def cholesky(a: Any) -> Any:
    """The lower triangular `l` for which `l @ l.mT` is `a`. Only the lower triangle of `a` is read."""
    return Cholesky()(*as_floats(as_matrices(a, "cholesky")))


def cho_solve(c: Any, b: Any, *, lower: bool) -> Any:
    """The solution of `a @ x = b`, where `a` is `c @ c.mT` for a `lower` factor `c`, and else `c.mT @ c`."""
    kind = triangle_named(lower)
    first, second = SolveTriangular(kind, transposed=not lower), SolveTriangular(kind, transposed=bool(lower))
    return solve_for_columns("cho_solve", lambda c, b: second(c, first(c, b)), c, b)

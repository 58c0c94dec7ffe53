"""The kind of row that a special function has: it computes in float64, with the code of maths/special.h."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symop.graph.dtypes import is_float, itemsize
from symop.graph.errors import ArgumentError
from symop.graph.markers import grad_undefined
from symop.graph.nodes import Apply, Array
from symop.graph.origin import located
from symop.loops import expressions as ir
from symop.tensor.elemwise import Elemwise, cast, coerce, result_type


@dataclass(frozen=True, repr=False, eq=False)
class Special(Elemwise):
    """A function whose operands and result have one float dtype. Float32 is rounded only at the end.

    `lacking` has the operands for which there is no derivative, and `reason` is what the error says of them.
    """

    arity: int = 1
    lacking: tuple[int, ...] = ()
    reason: str = ""

    def make_node(self, *inputs: Any) -> Apply:
        if len(inputs) != self.arity:
            raise ArgumentError(located(f"{self} takes {self.arity} operand(s), but got {len(inputs)}"))
        if not is_float(dtype := result_type(*inputs)):
            dtype = "float32" if itemsize(dtype) < 4 else "float64"  # As for exp.
        return self.node([coerce(x, dtype) for x in inputs], dtype)

    def perform(self, node: Apply, inputs: Sequence[Array]) -> list[Any]:
        result = self.reference(*(x.astype(np.float64) for x in inputs))
        return [np.asarray(result).astype(node.outputs[0].dtype)]

    def scalar_value(self, node: Apply, operands: Sequence[ir.Expr]) -> ir.Expr:
        return ir.cast(
            ir.call(self.native, *(ir.cast(x, "float64") for x in operands)), node.outputs[0].dtype
        )

    def partials(self, node: Apply, grad: Any) -> Sequence[Any]:
        if (dtype := node.outputs[0].dtype) == "float64":
            return super().partials(node, grad)
        wide = self.make_node(*(cast(x, "float64") for x in node.inputs))
        return [x if x is None else cast(x, dtype) for x in super().partials(wide, cast(grad, "float64"))]

    def with_undefined(self, node: Apply, gradients: list[Any]) -> list[Any]:
        return [
            grad_undefined(self, i, node.inputs[i], self.reason) if i in self.lacking else gradient
            for i, gradient in enumerate(gradients)
        ]


def special_row(
    name: str,
    arity: int,
    derivative: Callable[..., Any],
    doc: str,
    *,
    reference: Callable[..., Any] | None = None,
    cost: float | None = None,
    **more: Any,
) -> Special:
    """A function that the C headers and, unless there is a `reference`, SciPy call `name`.

    One with a `cost` is written for vectors. The others iterate, and take a lane at a time.
    """
    operands = ", ".join(f"{{{i}}}" for i in range(arity))
    native = ir.Function(name, f"so_{name}_{{T}}({operands})", cost or 400, cost is None, special=True)
    row = Special(name, reference or name, native, derivative, arity=arity, **more)
    object.__setattr__(row, "__doc__", doc)
    return row

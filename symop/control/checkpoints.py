"""Work that is done again for a gradient, so that its intermediates need not be kept.

A cond's gradient is another cond, which computes its branch afresh, and no rule moves work into or out of a
branch. So a checkpoint is a cond whose predicate is true, but not known to be.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

import symop.tensor as st
from symop.control.branch import cond
from symop.graph.errors import ArgumentError
from symop.graph.nodes import Apply, Array
from symop.graph.op import Op
from symop.graph.origin import located
from symop.graph.registry import Named, stable
from symop.graph.trees import flatten
from symop.loops.definitions import Definition, Pointwise
from symop.loops.expressions import literal


@stable("checkpoint")
@dataclass(frozen=True)
class Checkpoint(Named, Op):
    """True, in a form that the rules of loops and branches do not see through."""

    can_fail: ClassVar[bool] = False

    def make_node(self) -> Apply:
        return Apply(self, [], [st.TensorType("bool", ()).variable()])

    def accepts(self) -> bool:
        return True

    def perform(self, node: Apply, inputs: Sequence[Array]) -> list[Any]:
        return [np.True_]

    def lowering(self, node: Apply) -> Definition:
        return Pointwise(lambda operands, point: literal(True, "bool"))


def _has_intermediates(result: Any) -> bool:
    """Numbers and lengths have none, and behind a cond they would no longer adapt to a float32."""
    return isinstance(result, st.TensorVariable) and not (result.weak and result.type.value is not None)


def checkpoint(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, with intermediates that a gradient computes again rather than keeps. It is also a decorator.

    `fn` may take anything, and returns a tensor, or tuples, lists and dicts of them. In
    `for w in weights: h = checkpoint(layer)(h, w)`, only each layer's `h` is kept for the gradient.
    """
    if not callable(fn):
        raise ArgumentError(located(f"checkpoint takes a function, not {fn!r:.60}"))

    @functools.wraps(fn)
    def checkpointed(*arguments: Any, **keywords: Any) -> Any:
        made: list[Any] = []

        def compute() -> list[Any]:
            made.extend(flatten(fn(*arguments, **keywords)))
            return list(filter(_has_intermediates, made[0]))

        def never() -> list[Any]:
            return [st.zeros_like(x) for x in made[0] if _has_intermediates(x)]

        passed = iter(cond(Checkpoint()(), compute, never))
        values, tree = made
        results = [next(passed) if _has_intermediates(x) else x for x in values]
        for x, result in zip(values, results, strict=True):
            if x is not result:
                result.weak = x.weak
        return tree.unflatten(results)

    return checkpointed

"""What the two kinds of loop share: the values that one turn hands to the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symop.control.capture import like, parameter_like, plain
from symop.graph.errors import ArgumentError
from symop.graph.origin import located
from symop.graph.trees import Tree, flatten
from symop.tensor.elemwise import coerce, result_type
from symop.tensor.inputs import as_tensor
from symop.tensor.variable import is_weak


def fitted_carries(parameters: Sequence[Any], new: Sequence[Any]) -> list[Any]:
    """The new carries, each with the type of its parameter."""
    roles = (x.name or (f"number {i}" if len(new) > 1 else "") for i, x in enumerate(parameters))
    return [
        like(y, x, f"the carry {role}".rstrip()) for x, y, role in zip(parameters, new, roles, strict=False)
    ]


def _is_number(value: Any) -> bool:
    return is_weak(value) and not isinstance(value, bool)


def trace_turn(
    init: Any, turn: Callable[[Any], tuple[Any, Any]]
) -> tuple[Tree, list[Any], list[Any], list[Any], Any]:
    """Calls `turn(carry)`, which gives the new carry and something else.

    Returns the carry's structure, its initial values, its parameters, its new values and that other thing.
    A Python number in `init` takes the dtype that the turn gives it, for which `turn` is called again.
    """
    given, tree = flatten(init)
    starts, weak = [as_tensor(x) for x in given], [_is_number(x) for x in given]
    while True:
        parameters = [parameter_like(x, plain(x.type)) for x in starts]
        for parameter, is_number in zip(parameters, weak, strict=True):
            parameter.weak = is_number
        carry, other = turn(tree.unflatten(parameters))
        new, new_tree = flatten(carry)
        if not tree.matches(new_tree):
            raise ArgumentError(
                located(f"the carry must keep its structure, but is {tree} and then {new_tree}")
            )
        # A number's dtype can only widen, and it can only stop being weak, so this ends.
        for i, (x, y) in enumerate(zip(parameters, new, strict=True)):
            if x.weak:
                starts[i], weak[i] = coerce(given[i], result_type(x, y)), _is_number(y)
        if [(x.dtype, x.weak) for x in parameters] == [
            (x.dtype, w) for x, w in zip(starts, weak, strict=True)
        ]:
            return tree, starts, parameters, fitted_carries(parameters, new), other

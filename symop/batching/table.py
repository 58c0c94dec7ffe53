"""The table of batching rules for the ops of `symop.tensor`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from symop.graph.op import Op

#: From an op, its inputs and which of them are mapped, to its only output.
Function = Callable[[Any, Sequence[Any], Sequence[bool]], Any]
_F = TypeVar("_F", bound=Function)


class BatchRule(NamedTuple):
    """How an op is applied to a batch."""

    function: Function
    #: The inputs that give lengths, and so cannot be mapped.
    lengths: slice
    #: Whether the output has a batch axis, given which inputs do.
    is_mapped: Callable[[Sequence[bool]], bool]


_RULES: dict[type, BatchRule] = {}


def batches(
    *ops: type[Op], lengths: slice = slice(0), is_mapped: Callable[[Sequence[bool]], bool] = any
) -> Callable[[_F], _F]:
    """Makes a function the rule of these classes of op, and of the subclasses that have none of their own."""

    def register(function: _F) -> _F:
        _RULES.update(dict.fromkeys(ops, BatchRule(function, lengths, is_mapped)))
        return function

    return register


def rule_of(op: Op) -> BatchRule | None:
    """The rule that the table has for `op`."""
    return next((_RULES[kind] for kind in type(op).__mro__ if kind in _RULES), None)

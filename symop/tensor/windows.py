"""Slices such as `x[i : i + 2]`, which have one width wherever they start, unless the axis ends."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

from symop.graph.dtypes import is_integer
from symop.graph.errors import IndexShapeError
from symop.graph.lengths import Length, Symbol, depends_on_data, symbols_of, terms_of
from symop.graph.nodes import Apply, Variable
from symop.graph.origin import inheriting
from symop.graph.reliance import is_literal
from symop.graph.traversal import rebuild, toposort
from symop.tensor.checks import Require
from symop.tensor.elemwise import Cast, cast
from symop.tensor.primitive import Primitive
from symop.tensor.scalars import add, multiply, negative, subtract
from symop.tensor.views import Copy, Unchanged

_MOST_FACTORS, _LARGEST_FACTOR = 16, 2**48
_CUT_SHORT = "a slice is cut short by the end of its axis, but a loop or a branch needs its whole width"


@dataclass(frozen=True)
class Window(Copy):
    """How many elements a slice takes. The other input is how many it takes if it is whole."""


def distance(start: Any, stop: Any) -> Any:
    """`stop - start`, without the terms that both have; None if they have none.

    It is a guess, since it ignores wrapping around. Whoever relies on it has it compared with the truth.
    """
    formulas = _Formulas([start, stop])
    gap = formulas[stop] - formulas[start]
    if set(symbols_of(formulas[start])) <= set(symbols_of(gap)) or not _is_small(gap):
        return None
    terms = [[factor, *(formulas.variable(atom) for atom in atoms)] for atoms, factor in terms_of(gap)]
    return sum(map(math.prod, terms))


def _is_small(formula: Length) -> bool:
    terms = terms_of(formula)
    return sum(len(atoms) for atoms, _ in terms) <= _MOST_FACTORS and all(
        abs(factor) <= _LARGEST_FACTOR for _, factor in terms
    )


def _is_number(x: Variable) -> bool:
    return is_integer(x.dtype) and all(n == 1 for n in x.type.shape)


class _Formulas:
    """Integer scalars as polynomials. Each other computation is a symbol, and equal ones are the same."""

    def __init__(self, roots: Sequence[Variable]) -> None:
        self._formulas: dict[Variable, Length] = {}
        self._symbols: dict[Any, Symbol] = {}
        self._variables: dict[Length, Variable] = {}
        for node in toposort(roots, inputs_of=lambda node: list(filter(_is_number, node.inputs))):
            if isinstance(node.op, Primitive):
                self._formulas[node.outputs[0]] = self._of_node(node)

    def __getitem__(self, x: Any) -> Length:
        if is_literal(x) and _is_number(x):
            return int(x.data.item())
        return self._formulas[x] if x in self._formulas else self._symbol(id(x), x)

    def variable(self, symbol: Length) -> Any:
        """The int64 scalar that a symbol stands for."""
        return cast(self._variables[symbol], "int64")

    def _symbol(self, key: Any, x: Variable) -> Symbol:
        symbol = self._symbols.setdefault(key, Symbol())
        self._variables.setdefault(symbol, x)
        return symbol

    def _of_node(self, node: Apply) -> Length:
        op: Any = node.op
        operands = [self[x] for x in node.inputs]
        if isinstance(op, Cast | Unchanged) and _is_number(node.inputs[0]):
            return operands[0]
        if op in (add, subtract, multiply, negative) and _is_small(formula := op.on_lengths(*operands)):
            result: Length = formula
            return result
        return self._symbol((op, node.outputs[0].dtype, *operands), node.outputs[0])


def with_whole_windows(outputs: Sequence[Variable], known: Container[Symbol]) -> list[Any]:
    """`outputs`, with each slice required to be whole that they could not do without.

    That is one which gives them a length with a symbol that is not `known`, or one of width 1 that stretches.
    """
    outputs = list(outputs)
    while (window := _needed_whole(outputs, known)) is not None:
        count, width = window.inputs
        with inheriting(window.origin):
            whole = Require("equal", _CUT_SHORT, IndexShapeError)(width, count, width)
        # One at a time, since the start of one slice may be computed from another.
        outputs = rebuild(outputs, {window.outputs[0]: whole})
    return outputs


def _needed_whole(outputs: Sequence[Variable], known: Container[Symbol]) -> Apply | None:
    nodes = toposort(outputs)
    if not (windows := [node for node in nodes if isinstance(node.op, Window)]):
        return None
    stray = {s for y in outputs for n in y.type.shape for s in symbols_of(n) if s not in known}
    stretching = {
        side
        for node in nodes
        for r in node.op.requirements(node)
        for side, other in [(r.left, r.right), (r.right, r.left)][
            : {"broadcast": 2, "stretch": 1}.get(r.kind, 0)
        ]
        if not depends_on_data(other)
    }
    for window in windows:
        count, width = (x.type.value for x in window.inputs)
        if count in stray or (width == 1 and count in stretching):
            return window
    return None

"""The orders in which einsum may contract its operands, two at a time. An operand is only its labels here."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

from symop.graph.lengths import Length, typical

#: Pairs of positions. The result of each takes the place of the first, and the second goes.
Order: TypeAlias = tuple[tuple[int, int], ...]

# What an unknown length is supposed to be in turn, and for how many of them at once.
_SHORT, _LONG, _MOST_VARIED = 4.0, 16384.0, 3
# Each order is compiled, so another has to be this many times quicker for some lengths.
_LEAST_GAIN, _MOST_ORDERS = 8, 4


def _merged(terms: list[set[str]], output: Collection[str], i: int, j: int) -> set[str]:
    """Contracts two of `terms` where they lie, and returns the labels that the work runs over."""
    labels = terms.pop(j) | terms.pop(i)
    terms.insert(i, labels & set(output).union(*terms))
    return labels


def work(
    labels: Sequence[Sequence[str]], output: Collection[str], order: Order, sizes: Mapping[str, Any]
) -> Any:
    """The multiplications that an order takes."""
    terms = list(map(set, labels))
    return sum(math.prod(sizes[label] for label in sorted(_merged(terms, output, *pair))) for pair in order)


def _greedy(labels: Sequence[Sequence[str]], output: Collection[str], sizes: Mapping[str, float]) -> Order:
    """The order that always takes the cheapest pair. Terms that share no label go last."""
    terms, order = list(map(set, labels)), []

    def cost(pair: tuple[int, int]) -> tuple[bool, float]:
        a, b = (terms[i] for i in pair)
        return bool(a and b and not a & b), math.prod(sizes[label] for label in sorted(a | b))

    while len(terms) > 1:
        order.append(min(itertools.combinations(range(len(terms)), 2), key=cost))
        _merged(terms, output, *order[-1])
    return tuple(order)


def likely_orders(
    labels: Sequence[Sequence[str]], output: Collection[str], lengths: Mapping[str, Length]
) -> list[Order]:
    """The order for typical lengths, and any that are far better when some unknown ones are short."""
    usual = {label: float(typical(n)) for label, n in lengths.items()}
    orders = [_greedy(labels, output, usual)]
    unknown = [label for label, n in lengths.items() if not isinstance(n, int)] if len(labels) > 2 else []
    choices = (short for count in range(_MOST_VARIED + 1) for short in itertools.combinations(unknown, count))
    for short in itertools.islice(choices, 4**_MOST_VARIED):
        sizes = usual | {label: _SHORT if label in short else _LONG for label in unknown}
        order = _greedy(labels, output, sizes)
        best, *others = (work(labels, output, each, sizes) for each in [order, *orders])
        if len(orders) < _MOST_ORDERS and _LEAST_GAIN * best < min(others):
            orders.append(order)
    return orders

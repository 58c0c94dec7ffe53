"""The lengths and addresses that a plan mentions, as positions in one list of ints."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from symop.codegen.plan.steps import Address, Turn
from symop.graph.dtypes import itemsize
from symop.graph.lengths import Length, Symbol, depends_on_data, evaluate, split_off, symbols_of

Values = list[int]


class Table:
    """Evaluating a length is slow, so each is worked out once for a set of shapes and then looked up."""

    def __init__(self) -> None:
        self._positions: dict[Length, int] = {}
        self._late: dict[Symbol, list[tuple[int, Length]]] = {}

    def position(self, length: Length) -> int:
        """Where a length is. An address or a turn has to be put there by whoever knows it."""
        if length not in self._positions:
            position = self._positions[length] = len(self._positions)
            for symbol in filter(depends_on_data, symbols_of(length)):
                self._late.setdefault(symbol, []).append((position, length))
        return self._positions[length]

    def values(self, known: Mapping[Symbol, int]) -> Values:
        """The list, with every length that follows from `known`."""
        return [evaluate(n, known) if all(s in known for s in symbols_of(n)) else 0 for n in self._positions]

    def learn(self, symbol: Symbol, known: Mapping[Symbol, int], values: Values) -> None:
        """Brings up to date the lengths that depend on `symbol`, which has joined `known`."""
        for position, length in self._late.get(symbol, ()):
            if all(s in known for s in symbols_of(length)):
                values[position] = evaluate(length, known)

    def address(self, address: Address) -> Callable[[Values], int]:
        """What reads an address, which may move with the turns of loops."""
        size, rest, moves = itemsize(str(address.dtype)), address.offset, []
        for turn in [symbol for symbol in symbols_of(rest) if isinstance(symbol, Turn)]:
            step, rest = split_off(rest, turn)
            moves.append((self.position(turn), self.position(step)))
        base, offset = self.position(address.base), self.position(rest)
        return lambda values: (
            values[base] + size * (values[offset] + sum(values[t] * values[s] for t, s in moves))
        )

"""Symbolic integers, in a normal form: the lengths of axes, and the indices of loops.

A `Length` is an int or a polynomial over atoms. An atom is a symbol, or one of the few operations
that are not polynomial. Two lengths that compare equal are equal for every value of their symbols.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from symop.graph.display import printable

Length: TypeAlias = "int | Symbolic"
Shape: TypeAlias = "tuple[Length, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"

#: No array has more elements.
LARGEST_SIZE = 2**60
_serials = itertools.count()
_MOST_CASE_SPLITS = 3
_TYPICAL_LENGTH = 1024
#: A formula that is nested more deeply than this gives way to a value that is found during the call.
DEEPEST = 110
_DEEPEST_SHOWN = 20
# A length times this still fits an int64.
_SMALL_FACTOR = 4


class Symbolic:
    """A length that is not known yet. It has the arithmetic of an int."""

    __slots__ = ("_hash", "key", "symbols", "terms")
    key: tuple[Any, ...]  # decides equality, and the order of terms
    symbols: tuple[Symbol, ...]
    terms: Terms

    def _identify(self, key: tuple[Any, ...], symbols: Iterable[Symbol]) -> None:
        self.key = key
        self._hash = hash(key)
        self.symbols = tuple(dict.fromkeys(symbols))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Symbolic) and self.key == other.key)

    def __add__(self, other: Length) -> Length:
        if type(other) is int and other == 0:
            return self
        return _from_terms(self.terms + terms_of(other))

    __radd__ = __add__

    def __mul__(self, other: Length) -> Length:
        if type(other) is int:
            if other in (0, 1):
                return self if other else 0
            # The terms keep their order.
            return _of_sorted([(m, c * other) for m, c in self.terms])
        return _from_terms(
            (tuple(sorted(left + right, key=_key)), a * b)
            for left, a in self.terms
            for right, b in terms_of(other)
        )

    __rmul__ = __mul__

    def __neg__(self) -> Length:
        return self * -1

    def __sub__(self, other: Length) -> Length:
        return self + -other

    def __rsub__(self, other: Length) -> Length:
        return -self + other

    def __pow__(self, exponent: int) -> Length:
        if exponent < 0:
            raise ValueError("a length has no negative powers")
        return product([self] * exponent)

    def __floordiv__(self, other: Length) -> Length:
        return quotient(self, other)

    def __rfloordiv__(self, other: Length) -> Length:
        return quotient(other, self)

    def __mod__(self, other: Length) -> Length:
        return self - quotient(self, other) * other

    def __rmod__(self, other: Length) -> Length:
        return other - quotient(other, self) * self

    def __repr__(self) -> str:
        return render(self, str) if depth_of(self) <= _DEEPEST_SHOWN else "..."

    def __reduce__(self) -> tuple[Any, ...]:
        # The normal form is found again, since it depends on the serial numbers of the symbols.
        if isinstance(self, Atom):
            # The innermost atoms go first, so that the pickler does not have to recurse to find them.
            function = {Quotient: quotient, Positive: positive, Meet: meet}[type(self)]
            return _applied, (_inner_atoms(self, {}), function, self.arguments)
        return _multiplied_out, (self.terms,)


class Atom(Symbolic):
    """A factor of a monomial: a function of `arguments`."""

    __slots__ = ("arguments",)

    def __init__(self, *arguments: Length) -> None:
        self.arguments = arguments
        self.terms = (((self,), 1),)
        key = (type(self).__name__, tuple(_key(a) for a in arguments))
        self._identify(key, (s for a in arguments for s in symbols_of(a)))

    def rebuild(self, *arguments: Length) -> Length:
        """The same function of other arguments, simplified."""
        raise NotImplementedError

    def substituted(self, mapping: Mapping[Any, Length]) -> Length:
        """This atom, with `mapping` applied inside it."""
        arguments = tuple(substitute(a, mapping) for a in self.arguments)
        return self if arguments == self.arguments else self.rebuild(*arguments)

    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value."""
        return 0, math.inf

    def largest(self) -> Length:
        """A length that this atom never exceeds."""
        return self


class Symbol(Atom):
    """An unknown length. Symbols with one name are one symbol; those without a name are all distinct."""

    __slots__ = ("hint", "name")

    def __init__(self, name: str | None = None, *, hint: str = "n") -> None:
        self.name = name
        self.hint = printable(name or hint)
        self.arguments = ()
        self.terms = (((self,), 1),)
        self._identify(("", (name or "", -1 if name else next(_serials))), [self])

    def substituted(self, mapping: Mapping[Any, Length]) -> Length:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A serial number would mean another symbol in another process, so a copy draws its own.
        return partial(Symbol, hint=self.hint), (self.name,)

    def __str__(self) -> str:
        return self.hint

    __repr__ = __str__


class DataSymbol(Symbol):
    """An integer that is known only once the variable `source` has been computed."""

    __slots__ = ("signed", "source")

    def __init__(self, source: Any, *, signed: bool) -> None:
        super().__init__(hint="?")
        self.source = source
        self.signed = signed

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(DataSymbol, signed=self.signed), (None,), (None, {"source": self.source})

    def bounds(self) -> tuple[float, float]:
        return -math.inf if self.signed else 0, math.inf


class Quotient(Atom):
    """Floor division; by zero it gives zero."""

    __slots__ = ("_bounds",)

    def __init__(self, dividend: Length, divisor: Length) -> None:
        super().__init__(dividend, divisor)
        # Worked out once, as for Positive: asking again at each level of nesting takes exponential time.
        (low, high), (least, _) = bounds(dividend), bounds(divisor)
        greatest = high if math.isinf(high) else high // max(least, 1)
        self._bounds: tuple[float, float] = (-math.inf, math.inf) if low < 0 or least < 0 else (0, greatest)

    def rebuild(self, *arguments: Length) -> Length:
        return quotient(*arguments)

    def bounds(self) -> tuple[float, float]:
        return self._bounds

    def __str__(self) -> str:
        return "(" + " // ".join(f"({a})" if isinstance(a, Sum) else str(a) for a in self.arguments) + ")"


class Positive(Atom):
    """max(argument, 0). Every max and min is written with it, so that each has one spelling."""

    __slots__ = ("_greatest",)

    def __init__(self, argument: Length) -> None:
        super().__init__(argument)
        self._greatest = bounds(argument)[1]

    def rebuild(self, *arguments: Length) -> Length:
        return positive(*arguments)

    def bounds(self) -> tuple[float, float]:
        return 0, self._greatest

    def __str__(self) -> str:
        return f"max({self.arguments[0]}, 0)"


class Meet(Atom):
    """What NumPy's broadcasting makes of several lengths: the one that is not 1."""

    __slots__ = ()

    def rebuild(self, *arguments: Length) -> Length:
        return meet(*arguments)

    def __str__(self) -> str:
        return f"broadcast({', '.join(map(str, self.arguments))})"


class Sum(Symbolic):
    """A polynomial that is more than one atom."""

    __slots__ = ()

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        key = ("~", tuple([(tuple([a.key for a in monomial]), factor) for monomial, factor in terms]))
        self._identify(key, [s for monomial, _ in terms for atom in monomial for s in atom.symbols])


def _key(length: Length) -> tuple[Any, ...]:
    return length.key if isinstance(length, Symbolic) else ("#", length)


def _from_terms(terms: Iterable[tuple[Monomial, int]]) -> Length:
    collected: dict[Monomial, int] = {}
    for monomial, factor in terms:
        collected[monomial] = collected.get(monomial, 0) + factor
    kept = [term for term in collected.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (not term[0], [atom.key for atom in term[0]]))
    return _of_sorted(kept)


def _of_sorted(kept: list[tuple[Monomial, int]]) -> Length:
    if not kept:
        return 0
    if len(kept) == 1:
        monomial, factor = kept[0]
        if not monomial:
            return factor
        if len(monomial) == 1 and factor == 1:
            return monomial[0]
    return Sum(tuple(kept))


def _inner_atoms(atom: Atom, found: dict[int, Atom]) -> list[Atom]:
    for inner in (a for x in atom.arguments for monomial, _ in terms_of(x) for a in monomial):
        if id(inner) not in found:
            _inner_atoms(inner, found)
            found[id(inner)] = inner
    return list(found.values())


def _applied(_: object, function: Callable[..., Length], arguments: Shape) -> Length:
    return function(*arguments)


def _multiplied_out(terms: Terms) -> Length:
    return sum_of(product([factor, *atoms]) for atoms, factor in terms)


def terms_of(length: Length) -> Terms:
    """The (monomial, factor) pairs that add up to `length`."""
    if isinstance(length, Symbolic):
        return length.terms
    return (((), operator.index(length)),) if length else ()


def symbols_of(length: Length) -> tuple[Symbol, ...]:
    """The symbols anywhere inside `length`."""
    return length.symbols if isinstance(length, Symbolic) else ()


def depth_of(length: Length) -> int:
    """How deeply `length` is nested. What works on lengths recurses that far."""
    depth, level = 0, {length}
    while level := {x for n in level for atoms, _ in terms_of(n) for atom in atoms for x in atom.arguments}:
        depth += 1
    return depth


def spelled_size(length: Length) -> int:
    """How many atoms it takes to write `length` out."""
    atoms = (atom for monomial, _ in terms_of(length) for atom in monomial)
    return sum(1 + sum(map(spelled_size, atom.arguments)) for atom in atoms)


def may_overflow(length: Length) -> bool:
    """Whether `length` may not fit an int64, although each of its atoms is the length of an array."""
    return any(
        len(atoms) > 1 or abs(factor) > (_SMALL_FACTOR if atoms else 2**61)
        for atoms, factor in terms_of(length)
    )


def depends_on_data(*lengths: Length) -> bool:
    """Whether the arguments' shapes are not enough to know these lengths."""
    return any(isinstance(s, DataSymbol) for length in lengths for s in symbols_of(length))


def product(lengths: Iterable[Length]) -> Length:
    """All the lengths multiplied."""
    return math.prod(lengths)


def sum_of(lengths: Iterable[Length]) -> Length:
    """All the lengths added, in time that grows only with their number."""
    return _from_terms(term for length in lengths for term in terms_of(length))


def dot(lengths: Iterable[Length], factors: Iterable[Length]) -> Length:
    """The sum of the products of some pairs, such as indices and strides."""
    terms: list[tuple[Monomial, int]] = []
    for a, b in zip(lengths, factors, strict=True):
        terms += [(m, c * b) for m, c in terms_of(a)] if type(b) is int else terms_of(a * b)
    return _from_terms(terms)


def split_off(length: Length, divisor: Length) -> tuple[Length, Length]:
    """(q, r) with length = q * divisor + r, where q takes the terms that `divisor` divides."""
    if len(terms_of(divisor)) != 1:
        return _split_off_sum(length, divisor)
    ((atoms, scale),) = terms_of(divisor)
    whole, rest = [], []
    for monomial, factor in terms_of(length):
        left = list(monomial)
        for atom in atoms:
            if atom in left:
                left.remove(atom)
        if factor % scale == 0 and len(left) == len(monomial) - len(atoms):
            whole.append((tuple(left), factor // scale))
        else:
            rest.append((monomial, factor))
    return _from_terms(whole), _from_terms(rest)


def _split_off_sum(length: Length, divisor: Length) -> tuple[Length, Length]:
    whole = split_off(length, _from_terms(terms_of(divisor)[:1]))[0] if divisor != 0 else 0
    rest = length - whole * divisor
    return (whole, rest) if len(terms_of(rest)) < len(terms_of(length)) else (0, length)


def quotient(dividend: Length, divisor: Length) -> Length:
    """dividend // divisor. A symbolic divisor is taken not to be zero."""
    if divisor == 0:
        return 0
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor
    whole, rest = split_off(dividend, divisor)
    if isinstance(rest, int) and isinstance(divisor, int):
        return whole + rest // divisor
    if rest == 0 or (at_most(0, rest) and at_most(largest(rest) + 1, divisor)):
        return whole
    return whole + Quotient(rest, divisor)


def largest(length: Length) -> Length:
    """An upper bound of `length` in which loop indices stand at their last value."""
    total: Length = 0
    for monomial, factor in terms_of(length):
        grows = factor > 0 and all(atom.bounds()[0] >= 0 for atom in monomial)
        total += factor * product(atom.largest() if grows else atom for atom in monomial)
    return total


def positive(length: Length) -> Length:
    """max(length, 0)."""
    low, high = bounds(length)
    if low >= 0:
        return length
    if high <= 0:
        return 0
    match terms_of(length):
        case [((Positive() as inner,), 1), ((), offset)] if offset < 0:
            return positive(inner.arguments[0] + offset)
        case [(_, leading), *_] if leading < 0:
            return positive(-length) + length
    return Positive(length)


def maximum(a: Length, b: Length) -> Length:
    """The greater of two lengths."""
    return b + positive(a - b)


def minimum(a: Length, b: Length) -> Length:
    """The lesser of two lengths."""
    return a - positive(a - b)


def meet(*lengths: Length) -> Length:
    """The length of an axis along which these lengths broadcast, supposing that they do."""
    parts = {p: None for n in lengths for p in (n.arguments if isinstance(n, Meet) else (n,)) if p != 1}
    if len(parts) <= 1:
        return next(iter(parts), 1)
    for part in parts:
        if isinstance(part, int):
            return part
    # Lengths that depend on data do not broadcast, so any of them will do.
    for part in parts:
        if depends_on_data(part):
            return part
    return Meet(*sorted(parts, key=_key))


def bounds(length: Length, splits: int = _MOST_CASE_SPLITS) -> tuple[float, float]:
    """An interval that holds every value of `length`."""
    if isinstance(length, int):
        return length, length
    low: float = 0
    high: float = 0
    for monomial, factor in length.terms:
        ends: tuple[float, ...] = (factor,)
        for atom in monomial:
            ends = tuple(a * b if a and b else 0 for a in ends for b in atom.bounds())
        low, high = low + min(ends), high + max(ends)
    if splits and len(length.terms) > 1:
        for monomial, factor in length.terms:
            if len(monomial) == 1 and isinstance(atom := monomial[0], Positive):
                # rest + c * max(p, 0) is the max (for c > 0) or the min of rest and rest + c * p.
                rest = length - factor * atom
                a, b = bounds(rest, splits - 1), bounds(rest + factor * atom.arguments[0], splits - 1)
                pick = max if factor > 0 else min
                return max(low, pick(a[0], b[0])), min(high, pick(a[1], b[1]))
        if low == -math.inf and high == math.inf:
            return _bounds_without_rounding(length, splits - 1)
    return low, high


def _bounds_without_rounding(length: Symbolic, splits: int) -> tuple[float, float]:
    """Bounds from d * (a // d) = a - r, with r from 0 to below d. They show that n // 2 <= n, say."""
    terms = [(m[0], c) for m, c in length.terms if len(m) == 1 and _nesting(m[0])]
    if not terms:
        return -math.inf, math.inf
    atom, factor = max(terms, key=lambda term: _nesting(term[0]))
    dividend, divisor = atom.arguments
    assert isinstance(divisor, int)
    low, high = bounds((length - factor * atom) * divisor + factor * dividend, splits)
    low, high = low - max(factor, 0) * (divisor - 1), high - min(factor, 0) * (divisor - 1)
    return low if math.isinf(low) else -(-low // divisor), high if math.isinf(high) else high // divisor


def _nesting(atom: Atom) -> int:
    """How many divisions by positive constants deep an atom is."""
    if not (isinstance(atom, Quotient) and isinstance(divisor := atom.arguments[1], int) and divisor > 0):
        return 0
    return 1 + max((_nesting(a) for monomial, _ in terms_of(atom.arguments[0]) for a in monomial), default=0)


def at_most(a: Length, b: Length) -> bool:
    """Whether a <= b is certain."""
    return bounds(b - a)[0] >= 0


def substitute(length: Length, mapping: Mapping[Any, Length]) -> Length:
    """`length` with the keys of `mapping` (atoms, or whole polynomials) replaced."""
    if isinstance(length, int):
        return length
    if length in mapping:
        return mapping[length]
    if isinstance(length, Atom):
        return length.substituted(mapping)
    terms: list[tuple[Monomial, int]] = []
    for monomial, factor in length.terms:
        terms += terms_of(product([factor, *(substitute(atom, mapping) for atom in monomial)]))
    return _from_terms(terms)


def evaluate(length: Length, values: Mapping[Symbol, int]) -> int:
    """The value of `length`, all of whose symbols are in `values`."""
    result = substitute(length, values)
    if not isinstance(result, int):
        raise KeyError(f"the length {result} is not known yet")
    return result


def typical(length: Length) -> float:
    """A guess at `length`, for choosing between ways to run. No result depends on it."""
    if isinstance(length, int):
        return length
    return max(evaluate(length, dict.fromkeys(length.symbols, _TYPICAL_LENGTH)), 1)


def render(length: Length, atom_text: Callable[[Atom], str]) -> str:
    """`length` as text that Python and C read alike, given the text of its atoms."""
    text = ""
    for monomial, factor in sorted(terms_of(length), key=lambda term: term[1] < 0):
        parts = [atom_text(atom) for atom in monomial]
        if abs(factor) != 1 or not parts:
            parts.append(str(abs(factor)))
        sign = (" - " if text else "-") if factor < 0 else (" + " if text else "")
        text += sign + " * ".join(parts)
    return text or "0"

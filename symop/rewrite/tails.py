"""Logarithms of the logistic and the normal distribution functions, however a formula spells those.

No formula here takes a logarithm directly of something that the rules would recognise, so the rules settle.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import symop.tensor as st
from symop.graph.nodes import Constant
from symop.rewrite.patterns import either_way, uniform_value
from symop.tensor.scalars import add, divide, erf, erfc, multiply, negative, sigmoid, subtract, tanh

_DEEPEST = 5
# For each dtype: where erfc gives way to its asymptotic series, and how many terms of that are exact there.
_ASYMPTOTIC = {"float32": (4.5, 11), "float64": (8.0, 17)}


def log_of_difference(larger: Any, smaller: Any) -> Any:
    """log(exp(larger) - exp(smaller))."""
    # Rounding may have put two logarithms that are nearly equal in the wrong order.
    gap = st.where(smaller == -math.inf, -math.inf, st.where(smaller > larger, 0, smaller - larger))
    return larger + st.log1mexp(gap)


def _log_logistic_between(low: Any, high: Any) -> Any:
    gap = st.where((low == high) & st.isinf(low), 0, low - high)
    return st.log_sigmoid(high) + st.log_sigmoid(-low) + st.log1mexp(gap)


def _log_normal(x: Any) -> Any:
    """log(erfc(-x) / 2)."""
    start, terms = _ASYMPTOTIC[x.dtype]
    upper, far = x > 0, x < -start
    tail, z = 0.5 * erfc(st.where(upper, x, -x)), st.where(far, -x, start)
    step, series = -0.5 / z / z, 1
    for k in range(terms, 0, -1):
        series = 1 + (2 * k - 1) * step * series
    lower = st.log(st.where(upper, 1, st.where(far, series * (0.5 / math.sqrt(math.pi)) / z, tail)))
    result = st.log1p(st.where(upper, -tail, 0)) + st.where(far, lower - z * z, lower)
    return st.where(x == -math.inf, -math.inf, result)


def _log_normal_between(low: Any, high: Any) -> Any:
    mirrored = low > -high
    low, high = st.where(mirrored, -high, low), st.where(mirrored, -low, high)
    # Near zero erf has all its digits, and erfc has lost them.
    central = (high > -0.5) & (low > -1)
    plain = st.log(st.where(central, 0.5 * (erf(high) - erf(low)), 1))
    return st.where(central, plain, log_of_difference(_log_normal(high), _log_normal(low)))


class Family(NamedTuple):
    """A distribution function F, for which F(-x) is 1 - F(x)."""

    #: log(F(x)), 2 F(x) - 1, and log(F(high) - F(low)).
    log: Callable[[Any], Any]
    centred: Callable[[Any], Any]
    log_between: Callable[[Any, Any], Any]

    def log_doubled(self, x: Any) -> Any:
        """log(2 F(x)), which is near zero where x is."""
        small = abs(x) < 0.5
        return st.where(small, st.log1p(st.where(small, self.centred(x), 0)), math.log(2) + self.log(x))


_LOGISTIC = Family(lambda x: -st.softplus(-x), lambda x: tanh(0.5 * x), _log_logistic_between)
_NORMAL = Family(_log_normal, erf, _log_normal_between)
# Each function of x is offset + weight * F(rate * x).
_SPELLINGS = {
    sigmoid: (0, 1, _LOGISTIC, 1),
    tanh: (-1, 2, _LOGISTIC, 2),
    erf: (-1, 2, _NORMAL, 1),
    erfc: (0, 2, _NORMAL, -1),
}


class Term(NamedTuple):
    """weight * F(rate * x)."""

    weight: float
    family: Family
    rate: int
    x: Any

    @property
    def argument(self) -> Any:
        """What F is applied to."""
        return self.x if self.rate == 1 else -self.x if self.rate == -1 else self.rate * self.x

    def log(self) -> Any:
        """Its logarithm, for a positive weight."""
        if self.weight == 2:
            return self.family.log_doubled(self.argument)
        return self.plus_log_of_weight(self.family.log(self.argument))

    def plus_log_of_weight(self, logarithm: Any) -> Any:
        """The logarithm of the weight times something, from that of the something."""
        return logarithm if self.weight == 1 else math.log(self.weight) + logarithm


_Linear = tuple[float, list[Term]]


def _scaled(form: _Linear, factor: float) -> _Linear:
    return form[0] * factor, [term._replace(weight=term.weight * factor) for term in form[1]]


def _linear(variable: Any, depth: int = _DEEPEST) -> _Linear | None:
    """`variable` as a number plus some terms."""
    if (value := uniform_value(variable)) is not None:
        return float(value), []
    if isinstance(variable, Constant) or variable.owner is None or depth == 0:
        return None
    op, inputs = variable.owner.op, variable.owner.inputs
    if spelling := next((found for function, found in _SPELLINGS.items() if op == function), None):
        offset, weight, family, rate = spelling
        return offset, [Term(weight, family, rate, inputs[0])]
    if op not in (add, subtract, multiply, divide, negative) or not (left := _linear(inputs[0], depth - 1)):
        return None
    if op == negative:
        return _scaled(left, -1)
    if not (right := _linear(inputs[1], depth - 1)):
        return None
    if op in (add, subtract):
        right = _scaled(right, 1 if op == add else -1)
        return left[0] + right[0], left[1] + right[1]
    if op == divide:
        return _scaled(left, 1 / right[0]) if right[0] and not right[1] else None
    return next((_scaled(a, b[0]) for a, b in either_way([left, right]) if not b[1]), None)


def terms_of(variable: Any, plus: float = 0) -> list[Term]:
    """The terms whose sum is `plus + variable`, the heaviest first; none if it is no such sum."""
    offset, terms = _linear(variable) or (0, [])
    offset, terms = offset + plus, sorted(terms, key=lambda term: -term.weight)
    if terms and offset == -terms[-1].weight:
        offset, terms[-1] = 0, terms[-1]._replace(weight=offset, rate=-terms[-1].rate)
    usable = offset == 0 and all(0 < abs(term.weight) < math.inf for term in terms)
    return sorted(terms, key=lambda term: -term.weight) if usable else []


def probability(variable: Any, plus: float = 0) -> Term | None:
    """`plus + variable` as one positive term, such as 1 - erf(x) is."""
    terms = terms_of(variable, plus)
    return terms[0] if len(terms) == 1 and terms[0].weight > 0 else None


def interval(variable: Any) -> tuple[Term, Term] | None:
    """The two terms of `variable`, if it is weight * (F(a) - F(b))."""
    terms = terms_of(variable)
    if len(terms) == 2 and terms[0].weight == -terms[1].weight and terms[0].family is terms[1].family:
        return terms[0], terms[1]
    return None

"""Rules that make arithmetic cheaper. None changes a NaN, an infinity or the sign of a zero."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symop.graph.dtypes import is_float
from symop.graph.nodes import Apply
from symop.rewrite.patterns import either_way, like_output, made_by, uniform_value, used_once
from symop.rewrite.rules import Replacement, built_in, decline
from symop.tensor.elemwise import Cast, Where, coerce, where
from symop.tensor.inputs import constant
from symop.tensor.reduce import Reduce
from symop.tensor.scalars import add, divide, multiply, negative, positive, raw_power, sqrt, square, subtract
from symop.tensor.views import DimShuffle

_LARGEST_EXPANDED_POWER = 8


@built_in("algebra", add, subtract, multiply, divide, positive)
def drop_neutral(node: Apply) -> Replacement:
    """x * 1, x / 1, x - 0 and +x -> x."""
    if node.op == positive:
        return node.inputs
    for x, other in either_way(node.inputs)[: 2 if node.op in (add, multiply) else 1]:
        value = uniform_value(other)
        if value == (0 if node.op in (add, subtract) else 1):
            if value == 0 and is_float(x.dtype) and np.signbit(value) != (node.op == add):
                return decline("adding 0.0 turns -0.0 into 0.0")
            return like_output(node, x)
    return decline("it does not add or subtract a constant 0, or multiply or divide by a constant 1")


@built_in("algebra", negative, add, subtract, multiply, divide)
def absorb_negation(node: Apply) -> Replacement:
    """--x -> x, x + -y -> x - y, x * -1 -> -x, and the like."""
    negated = [made_by(x, negative) for x in node.inputs]
    if node.op == negative:
        return negated[0] or decline("its operand is not a negation")
    a, b = node.inputs
    if node.op in (add, subtract):
        if negated[1]:
            return [(subtract if node.op == add else add)(a, *negated[1])]
        if negated[0] and node.op == add:
            return [b - negated[0][0]]
        return decline("nothing that it adds or subtracts is a negation")
    if all(negated):
        return [node.op(*negated[0], *negated[1])]
    for x, other in either_way(node.inputs) if node.op == multiply and is_float(a.dtype) else ():
        if (value := uniform_value(other)) == -1:
            return like_output(node, -x)
        if value is not None and (inner := made_by(x, negative)):
            return like_output(node, inner[0] * constant(-value))
    return decline(
        "it has neither two negated operands, nor a float factor of -1 or a constant beside a negation"
    )


def _is_normal(value: Any) -> bool:
    return bool(np.finfo(value.dtype).tiny <= abs(value) < math.inf)


def has_normal_inverse(value: Any) -> bool:
    """Whether a NumPy float and its reciprocal both have all their digits."""
    return _is_normal(value) and _is_normal(1 / value)


def _pull_together(outer: Any, inner: Any) -> bool:
    """Whether the second of two factors cannot bring back a value that the first has put out of range."""
    if abs(outer) <= 1 and abs(inner) <= 1:
        return True
    # Only a whole factor takes no digits from a subnormal number.
    return bool(abs(outer) >= 1 and abs(inner) >= 1 and inner % 1 == 0)


@built_in("algebra", multiply)
def combine_factors(node: Apply) -> Replacement:
    """a * (b * x) -> (a * b) * x, where a and b are constants that both enlarge, or both shrink."""
    if not is_float(node.outputs[0].dtype):
        return decline("it is not a product of floats")
    for inner, a in either_way(node.inputs):
        for x, b in either_way(made_by(inner, multiply)):
            if (first := uniform_value(a)) is not None and (second := uniform_value(b)) is not None:
                with np.errstate(all="ignore"):
                    both = first * second
                if not _is_normal(both):
                    return decline("the product of the constants is zero, or out of range")
                if not _pull_together(first, second):
                    return decline("the first product could leave the range that the second returns to")
                return like_output(node, x * constant(both))
    return decline("it is not a constant times a product with another constant")


@built_in("algebra", add)
def double(node: Apply) -> Replacement:
    """x + x -> x * 2, whose constant can then move."""
    x, y = node.inputs
    if x is not y:
        return decline("its operands are different values")
    return [x * 2] if is_float(x.dtype) else decline("it is not a sum of floats")


def _is_broadcast(x: Any, result: Any) -> bool:
    """Whether `x`, which is not a constant, has fewer elements than the `result` that it broadcasts to."""
    long = [sum(n != 1 for n in y.type.shape) for y in (x, result)]
    return long[0] < long[1] and uniform_value(x) is None


def _exact_scaling(variable: Any) -> tuple[Any, Any] | None:
    """(x, c) if `variable` is x * c for a c of 1, 2 or 4 and either sign, which rounds nothing."""
    if inner := made_by(variable, negative):
        return inner[0], -1
    for x, other in either_way(made_by(variable, multiply)):
        value = uniform_value(other)
        if value is not None and x.type == variable.type and abs(float(value)) in (2, 4):
            return x, float(value)
    return None


def _has_room_for(scale: float, x: Any) -> bool:
    """Whether `scale * x` cannot overflow: the scale is a sign, or undoes no more than made `x` smaller."""
    while inner := made_by(x, DimShuffle):
        x = inner[0]
    factors = [value for value in map(uniform_value, made_by(x, multiply)) if value is not None]
    return scale == -1 or any(abs(scale * float(value)) <= 1 for value in factors)


@built_in("algebra", multiply, negative)
def scale_smaller_factor(node: Apply) -> Replacement:
    """-(a * x) and a * -x -> -a * x, where a is broadcast and so has fewer elements. A factor of 2 or 4 moves
    likewise, if a has just been halved or quartered and so cannot overflow."""
    result = node.outputs[0]
    if not is_float(result.dtype):
        return decline("it is not a product of floats")
    if (outer := _exact_scaling(result)) and used_once(outer[0]):
        for a, x in either_way(made_by(outer[0], multiply)):
            if _is_broadcast(a, result) and _has_room_for(outer[1], a):
                return [(a * outer[1]) * x]
    for a, negated in either_way(node.inputs) if node.op == multiply else ():
        if _is_broadcast(a, negated) and (inner := made_by(negated, negative)) and used_once(negated):
            return [-a * inner[0]]
    return decline("no sign or doubling of a value used once has a broadcast factor that can safely take it")


@built_in("algebra", Reduce)
def negate_after_sum(node: Apply) -> Replacement:
    """sum(-x) -> 0 - sum(x), and likewise a factor of 2 or 4 comes after the sum."""
    if not (isinstance(node.op, Reduce) and node.op.combine == add):
        return decline("the reduction is not a sum")
    terms = node.inputs[0]
    if inner := made_by(terms, negative):
        return [0 - node.op(inner[0])]
    if is_float(terms.dtype) and used_once(terms) and (scaled := _exact_scaling(terms)) and scaled[1] > 0:
        return [node.op(scaled[0]) * scaled[1]]
    return decline("what it sums is neither a negation, nor a doubling that is used only here")


@built_in("algebra", divide)
def divide_by_power_of_two(node: Apply) -> Replacement:
    """x / 2**k -> x * 2**-k, which is exact."""
    x, divisor = node.inputs
    if (value := uniform_value(divisor)) is None:
        return decline("the divisor is not one constant number")
    if not has_normal_inverse(value) or abs(np.frexp(value)[0]) != 0.5:
        return decline("multiplying by the reciprocal would round differently")
    return like_output(node, x * constant(1 / value))


@built_in("algebra", square)
def square_as_product(node: Apply) -> Replacement:
    """square(x) -> x * x, the one spelling, so that the two merge."""
    return [node.inputs[0] * node.inputs[0]]


@built_in("algebra", raw_power)
def expand_power(node: Apply) -> Replacement:
    """x ** c -> products and a square root, for a small whole or half c."""
    x, exponent = node.inputs
    value = uniform_value(exponent)
    if value is None:
        return decline("the exponent is not one constant number")
    if value < 0 and not is_float(x.dtype):
        return decline("it raises an integer to a negative power")
    if not abs(float(value)) <= _LARGEST_EXPANDED_POWER or float(value) * 2 % 1:
        return decline(f"the exponent is not a multiple of 1/2 up to {_LARGEST_EXPANDED_POWER}")
    # As in NumPy, only a scalar exponent of 1/2 is a plain square root.
    if value == 0.5 and set(exponent.type.shape) <= {1}:
        return like_output(node, sqrt(x))
    whole, half = divmod(abs(float(value)), 1)
    if half:
        # A fractional power treats -inf as inf and -0 as 0, and a square root does not.
        x = where(x == -math.inf, math.inf, x) + 0
    # The reciprocal of a power that has overflowed would be 0, where the result may still be in range.
    x = 1 / x if value <= -1 else x
    factors, count = [sqrt(x)] if half else [], int(whole)
    while count:
        factors += [x] * (count % 2)
        x, count = x * x, count // 2
    result = math.prod(factors[1:], start=factors[0]) if factors else coerce(1, x.dtype)
    return like_output(node, 1 / result if value == -0.5 else result)


@built_in("algebra", Where)
def settle_where(node: Apply) -> Replacement:
    """where(c, x, y) loses a branch that a constant c, or the same test further out, rules out."""
    condition, x, y = node.inputs
    if (value := uniform_value(condition)) is not None or x is y:
        return like_output(node, x if value else y)
    for position, branch in ((1, x), (2, y)):
        if (inner := made_by(branch, Where)) and inner[0] is condition:
            choices = [inner[1], y] if position == 1 else [x, inner[2]]
            return like_output(node, where(condition, *choices))
    return decline(
        "the condition is not constant, the branches differ, and neither tests the condition again"
    )


@built_in("algebra", Cast)
def drop_cast(node: Apply) -> Replacement:
    """A cast to the dtype that a value has, or had before a cast that lost nothing, goes."""
    x, dtype = node.inputs[0], node.outputs[0].dtype
    if x.dtype == dtype:
        return [x]
    inner = made_by(x, Cast)
    if (
        inner
        and inner[0].dtype == dtype
        and np.can_cast(dtype, x.dtype)
        and is_float(dtype) == is_float(x.dtype)
    ):
        return inner
    return decline("it changes the dtype, and does not undo a cast that lost nothing")

"""Rules that make arithmetic cheaper. None changes a NaN, an infinity or the sign of a zero."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symop.graph.nodes import Apply
from symop.rewrite.patterns import either_way, like_output, made_by, uniform_value, used_once
from symop.rewrite.rules import Replacement, built_in, decline
from symop.tensor.dtypes import is_float
from symop.tensor.elemwise import Cast, Where, coerce, where
from symop.tensor.inputs import constant
from symop.tensor.reduce import Reduce
from symop.tensor.scalars import add, divide, multiply, negative, positive, raw_power, sqrt, square, subtract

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


@built_in("algebra", multiply)
def combine_factors(node: Apply) -> Replacement:
    """a * (b * x) -> (a * b) * x, where a and b are constants."""
    if not is_float(node.outputs[0].dtype):
        return decline("it is not a product of floats")
    for inner, a in either_way(node.inputs):
        for x, b in either_way(made_by(inner, multiply)):
            if (first := uniform_value(a)) is not None and (second := uniform_value(b)) is not None:
                with np.errstate(all="ignore"):
                    both = first * second
                if not _is_normal(both):
                    return decline("the product of the constants is zero, or out of range")
                return like_output(node, x * constant(both))
    return decline("it is not a constant times a product with another constant")


@built_in("algebra", add)
def double(node: Apply) -> Replacement:
    """x + x -> x * 2, whose constant can then move."""
    x, y = node.inputs
    if x is not y:
        return decline("its operands are different values")
    return [x * 2] if is_float(x.dtype) else decline("it is not a sum of floats")


def _exact_scaling(variable: Any) -> tuple[Any, Any] | None:
    """(x, c) if `variable` is x * c for a small power of two c of either sign, which rounds nothing."""
    if inner := made_by(variable, negative):
        return inner[0], -1
    for x, other in either_way(made_by(variable, multiply)):
        value = uniform_value(other)
        if value is not None and x.type == variable.type and abs(float(value)) in (0.25, 0.5, 2, 4):
            return x, float(value)
    return None


def _is_broadcast(x: Any, result: Any) -> bool:
    """Whether `x`, which is not a constant, has fewer elements than the `result` that it broadcasts to."""
    long = [sum(n != 1 for n in y.type.shape) for y in (x, result)]
    return long[0] < long[1] and uniform_value(x) is None


@built_in("algebra", multiply, negative)
def scale_smaller_factor(node: Apply) -> Replacement:
    """2 * (a * x) and a * (2 * x) -> (2 * a) * x, where a is broadcast and so has fewer elements to scale."""
    result = node.outputs[0]
    if not is_float(result.dtype):
        return decline("it is not a product of floats")
    if (outer := _exact_scaling(result)) and used_once(outer[0]):
        for a, x in either_way(made_by(outer[0], multiply)):
            if _is_broadcast(a, result):
                return [(a * outer[1]) * x]
    for a, scaled in either_way(node.inputs) if node.op == multiply else ():
        if _is_broadcast(a, scaled) and (inner := _exact_scaling(scaled)) and used_once(scaled):
            return [(a * inner[1]) * inner[0]]
    return decline(
        "no exact scaling (a sign, or 1/4 to 4) of a value used once has a broadcast factor to move to"
    )


@built_in("algebra", Reduce)
def negate_after_sum(node: Apply) -> Replacement:
    """sum(-x) -> 0 - sum(x)."""
    if not (isinstance(node.op, Reduce) and node.op.combine == add):
        return decline("the reduction is not a sum")
    inner = made_by(node.inputs[0], negative)
    return [0 - node.op(inner[0])] if inner else decline("what it sums is not a negation")


@built_in("algebra", divide)
def divide_by_power_of_two(node: Apply) -> Replacement:
    """x / 2**k -> x * 2**-k, which is exact."""
    x, divisor = node.inputs
    if (value := uniform_value(divisor)) is None:
        return decline("the divisor is not one constant number")
    if not _is_normal(value) or abs(np.frexp(value)[0]) != 0.5 or not _is_normal(1 / value):
        return decline("multiplying by the reciprocal would round differently")
    return like_output(node, x * constant(1 / value))


@built_in("algebra", square)
def square_as_product(node: Apply) -> Replacement:
    """square(x) -> x * x, the one spelling that merges and contracts."""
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
    if value == 0.5:
        return like_output(node, sqrt(x))
    whole, half = divmod(abs(float(value)), 1)
    if half:
        # A fractional power treats -inf as inf and -0 as 0, and a square root does not.
        x = where(x == -math.inf, math.inf, x) + 0
    factors, count = [sqrt(x)] if half else [], int(whole)
    while count:
        factors += [x] * (count % 2)
        x, count = x * x, count // 2
    result = math.prod(factors[1:], start=factors[0]) if factors else coerce(1, x.dtype)
    return like_output(node, 1 / result if value < 0 else result)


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

"""Rules that replace a form which overflows or cancels by one that does not."""

from __future__ import annotations

from typing import Any

import numpy as np

import symop.tensor as st
from symop.graph.lengths import at_most
from symop.graph.nodes import Apply, Constant
from symop.rewrite.patterns import either_way, equivalent, is_fenced, like_output, made_by, uniform_value
from symop.rewrite.rules import Replacement, built_in, decline
from symop.tensor.dtypes import is_float
from symop.tensor.elemwise import Cast, Where
from symop.tensor.reduce import Reduce
from symop.tensor.scalars import (
    add,
    differentiated_as,
    divide,
    exp,
    expm1,
    log,
    log1mexp,
    log1p,
    logaddexp,
    maximum,
    multiply,
    negative,
    reciprocal,
    sigmoid,
    softplus,
    sqrt,
    square,
    subtract,
)
from symop.tensor.scatter import Gather
from symop.tensor.views import DimShuffle, View

_DEEPEST = 10


def _one_plus(variable: Any) -> Any:
    """x, if `variable` is 1 + x."""
    return next((x for x, one in either_way(made_by(variable, add)) if uniform_value(one) == 1), None)


def _is_maximum(variable: Any, depth: int = 6) -> bool:
    """Whether `variable` is the maximum of something, perhaps with guards against infinities around it."""
    node = variable.owner
    if node is None or depth == 0:
        return False
    if node.op == maximum or (isinstance(node.op, Reduce) and node.op.combine == maximum):
        return True
    return (isinstance(node.op, View | Where | Cast) or node.op == differentiated_as) and any(
        _is_maximum(x, depth - 1) for x in node.inputs
    )


def _is_shifted(variable: Any) -> bool:
    """Whether `variable` is exp(x - max(...)), whose sum is safe as it stands."""
    inner = made_by(variable, exp)
    return bool(inner and (parts := made_by(inner[0], subtract)) and _is_maximum(parts[1]))


def _is_sum(node: Apply) -> bool:
    return isinstance(node.op, Reduce) and node.op.combine == add


def _exponentials(variable: Any, depth: int = _DEEPEST) -> int | None:
    """How many exponentials at risk `variable` is built from, if it is plainly not negative; else None."""
    node = variable.owner
    if isinstance(variable, Constant):
        return 0 if (variable.data >= 0).all() else None
    if node is None or depth == 0 or is_fenced(variable):
        return None
    if node.op in (exp, sigmoid):
        return 1
    if node.op == differentiated_as:
        return _exponentials(node.inputs[1], depth)
    if isinstance(node.op, Cast):
        length = node.inputs[0].type.value
        return 0 if length is not None and at_most(0, length) else None
    if _is_sum(node) and _is_shifted(node.inputs[0]):
        return 0
    if node.op in (add, multiply, divide):
        left = _exponentials(node.inputs[0], depth - 1)
        right = None if left is None else _exponentials(node.inputs[1], depth - 1)
        return None if left is None or right is None else left + right
    if node.op in (sqrt, square, reciprocal) or _is_sum(node) or isinstance(node.op, View | Gather):
        return _exponentials(node.inputs[0], depth - 1)
    return None


def _log_of(variable: Any) -> Any:
    """The logarithm of a variable that `_exponentials` accepts, without forming any of them."""
    if not _exponentials(variable):
        if isinstance(variable, Constant):
            with np.errstate(divide="ignore"):
                return st.constant(np.log(variable.data))
        return log(variable)
    op, (x, *rest) = variable.owner.op, variable.owner.inputs
    if op in (exp, sigmoid):
        return x if op == exp else -softplus(-x)
    if op == differentiated_as:
        return _log_of(rest[0])
    if op == add:
        other = _one_plus(variable)
        if other is not None and other.type == variable.type:
            return softplus(_log_of(other))
        return logaddexp(_log_of(x), _log_of(rest[0]))
    if op in (multiply, divide):
        return (add if op == multiply else subtract)(_log_of(x), _log_of(rest[0]))
    if isinstance(op, Reduce):
        return st.logsumexp(_log_of(x), axis=op.axes)
    scale = {sqrt: 0.5, square: 2, reciprocal: -1}.get(op)
    return op(_log_of(x), *rest) if scale is None else scale * _log_of(x)


@built_in("stabilize", log, log1p)
def log_of_exponentials(node: Apply) -> Replacement:
    """log of sums, products and ratios of exp(x) and sigmoid(x) -> the same in logarithms, with logsumexp.

    So log(1 + exp(x)) is softplus(x), and log(softmax(x)) is log_softmax(x).
    """
    x = node.inputs[0]
    if _exponentials(x):
        return [_log_of(x) if node.op == log else softplus(_log_of(x))]
    for op, join in ((multiply, add), (divide, subtract)) if node.op == log else ():
        # One factor of unknown sign is safe: it alone decides whether the result is NaN.
        if (factors := made_by(x, op)) and any(map(_exponentials, factors)):
            return [join(*map(_log_of, factors))]
    return decline("its argument is not built from exponentials and positive constants alone")


@built_in("stabilize", log, log1p)
def log_of_one_minus(node: Apply) -> Replacement:
    """log(1 - exp(x)) -> log1mexp(x), and the like.

    So log(exp(x) - 1) is x + log1mexp(-x), and log1p(-sigmoid(x)) is -softplus(x).
    """
    if node.op == log and (inner := made_by(node.inputs[0], expm1)):
        return [inner[0] + log1mexp(-inner[0])]
    for negated in made_by(node.inputs[0], negative):
        if inner := made_by(negated, expm1 if node.op == log else exp):
            return [log1mexp(inner[0])]
        if node.op == log1p and (inner := made_by(negated, sigmoid)):
            return [-softplus(inner[0])]
    return decline("its argument is not 1 - exp(x), exp(x) - 1 or 1 - sigmoid(x)")


@built_in("stabilize", log)
def log_of_one_plus(node: Apply) -> Replacement:
    """log(1 + x) -> log1p(x), which keeps the digits of a small x."""
    if (x := _one_plus(node.inputs[0])) is not None:
        return like_output(node, log1p(x))
    parts = made_by(node.inputs[0], subtract)
    if parts and uniform_value(parts[0]) == 1:
        return like_output(node, log1p(-parts[1]))
    return decline("its argument is not 1 + x or 1 - x, with a constant 1")


@built_in("stabilize", add, subtract)
def difference_from_one(node: Apply) -> Replacement:
    """exp(x) - 1 -> expm1(x), 1 - exp(x) -> -expm1(x) and 1 - sigmoid(x) -> sigmoid(-x): none cancels."""
    for position, (x, one) in enumerate(either_way(node.inputs)):
        if x.owner is None or x.owner.op not in (exp, sigmoid):
            continue
        if uniform_value(one) == (-1 if node.op == add else 1):
            inner, from_one = x.owner.inputs[0], node.op == subtract and position == 1
            result = expm1(inner) if x.owner.op == exp else sigmoid(-inner)
            return like_output(node, -result if from_one == (x.owner.op == exp) else result)
    return decline("it is not the difference between a constant 1 and an exp or a sigmoid")


@built_in("stabilize", divide, reciprocal)
def ratio_as_sigmoid(node: Apply) -> Replacement:
    """a / (1 + exp(x)) -> a * sigmoid(-x), and exp(x) / (exp(x) + exp(y)) -> sigmoid(x - y)."""
    *above, below = node.inputs
    for term, other in either_way(made_by(below, add)):
        if not (inner := made_by(term, exp)):
            continue
        x = inner[0]
        if above and equivalent(above[0], term) and _exponentials(other) is not None:
            return like_output(node, sigmoid(x if uniform_value(other) == 1 else x - _log_of(other)))
        if uniform_value(other) == 1:
            result = sigmoid((made_by(x, negative) or [-x])[0])
            return like_output(node, above[0] * result if above and uniform_value(above[0]) != 1 else result)
    return decline(
        "the divisor is neither 1 + exp(x), nor the dividend exp(x) plus something plainly positive"
    )


@built_in("stabilize", divide)
def ratio_as_softmax(node: Apply) -> Replacement:
    """exp(x) / sum(exp(x)) -> softmax(x), which subtracts the maximum first."""
    above, below = node.inputs
    total = (made_by(below, DimShuffle) or [below])[0]
    if not made_by(above, exp) or not is_float(above.dtype):
        return decline("the dividend is not an exponential")
    if total.owner is None or not _is_sum(total.owner):
        return decline("the divisor is not a sum along axes")
    if _is_shifted(above):
        return decline("a maximum is subtracted already")
    if not equivalent(above, total.owner.inputs[0]):
        return decline("the divisor sums something other than the dividend")
    axes = total.owner.op.axes
    placed = below.owner.op.pattern if below is not total else tuple(range(total.ndim))
    kept = iter(range(total.ndim))
    if (None,) * (above.ndim - len(placed)) + placed != tuple(
        None if axis in axes else next(kept) for axis in range(above.ndim)
    ):
        return decline("the sum is not broadcast back along the axes that it was taken over")
    return [st.softmax(above.owner.inputs[0], axis=axes)]


@built_in("algebra", differentiated_as)
def drop_derivative_formula(node: Apply) -> Replacement:
    """A second formula for a value, which stood by only to be differentiated, goes."""
    return like_output(node, node.inputs[0])

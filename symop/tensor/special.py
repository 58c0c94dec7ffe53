"""SciPy's functions of logarithms and probabilities, in forms that are stable as written."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symop.tensor.arithmetic import as_float
from symop.tensor.comparisons import isfinite
from symop.tensor.elemwise import Elemwise, coerce, result_type, where
from symop.tensor.primitive import normalize_axes
from symop.tensor.rearranging import atleast_1d, squeeze
from symop.tensor.reduce import max_or_lowest, sum
from symop.tensor.scalars import exp, log, log1p, softplus
from symop.tensor.views import stop_gradient


def _shift(x: Any, axis: Any) -> Any:
    """What to take from `x` so that no exp overflows. It cancels, so it needs no gradient."""
    return stop_gradient(max_or_lowest(x, axis, keepdims=True))


def _finite_shift(x: Any, axis: Any) -> Any:
    shift = _shift(x, axis)
    return where(isfinite(shift), shift, 0)


def softmax(x: Any, axis: Any = None) -> Any:
    """exp(x) / sum(exp(x)) over `axis`. As in SciPy, the default is over all axes."""
    x = as_float(x)
    weights = exp(x - _shift(x, axis))
    return weights / sum(weights, axis, keepdims=True)


def log_softmax(x: Any, axis: Any = None) -> Any:
    """log(softmax(x)), which does not underflow."""
    x = as_float(x)
    shifted = x - _finite_shift(x, axis)
    return shifted - log(sum(exp(shifted), axis, keepdims=True))


def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    """log(sum(b * exp(a))) over `axis`; -inf over no elements."""
    if b is None:
        a = atleast_1d(coerce(a, result_type(a, 1.0)))
        shift = _finite_shift(a, axis)
        terms = exp(a - shift)
    else:
        dtype = result_type(a, b, 1.0)
        a, b = atleast_1d(coerce(a, dtype)), coerce(b, dtype)
        shift = _finite_shift(where(b == 0, -math.inf, a), axis)
        # A term of weight 0 counts for nothing, but keeps its gradient for `b` while that is finite.
        shifted, limit = a - shift, math.log(np.finfo(dtype).max) - 1
        terms = b * exp(where((b != 0) | (shifted < limit), shifted, -math.inf))
    result = log(sum(terms, axis, keepdims=True)) + shift
    return result if keepdims else squeeze(result, normalize_axes(axis, result))


def _times_log(logarithm: Elemwise, pole: int, x: Any, y: Any) -> Any:
    dtype = result_type(x, y, 1.0)
    x, y = coerce(x, dtype), coerce(y, dtype)
    # Only a logarithm that is not finite is replaced, so that the gradient for `x` is right at x = 0.
    vanishes = (x == 0) & ((y <= pole) | (y == math.inf))
    return x * logarithm(where(vanishes, pole + 1, y))


def xlogy(x: Any, y: Any) -> Any:
    """x * log(y), and 0 where `x` is 0."""
    return _times_log(log, 0, x, y)


def xlog1py(x: Any, y: Any) -> Any:
    """x * log1p(y), and 0 where `x` is 0."""
    return _times_log(log1p, -1, x, y)


def logit(x: Any) -> Any:
    """log(x / (1 - x)), the inverse of `sigmoid`."""
    x = as_float(x)
    centred = 2 * x - 1
    return where(abs(centred) < 0.4, log1p(centred) - log1p(-centred), log(x / (1 - x)))


def log_sigmoid(x: Any) -> Any:
    """log(sigmoid(x)), which does not underflow."""
    return -softplus(-as_float(x))

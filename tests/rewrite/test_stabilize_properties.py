"""Each rule of the stage "stabilize", against the graph before it and against mpmath.

A formula is text, which is read once as a graph and once in mpmath. At every point of a grid that reaches
the ends of the range, the rewritten graph has to be right wherever the formula as written is. Where all the
operands are finite it has to be right anyway, unless the case says that it is only `partly` stable.
"""

import functools
import itertools
from math import inf, nan
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.rewrite.rules import BUILT_IN
from tests.linalg.test_structure import ON_MATRICES

SIZES = [0.0, 1e-30, 1e-5, 0.3, 1.0, 4.4, 4.6, 7.9, 8.1, 30.0, 100.0, 800.0]
GRID = [*SIZES, *(-x for x in SIZES), inf, -inf, nan]
COARSE = [0.0, -0.0, 1e-30, 0.3, -1.0, 2.0, -9.0, 40.0, -39.0, 800.0, -799.0, -800.0, inf, -inf, nan]
SMOOTH = [
    -700.0,
    -90.0,
    -30.0,
    -8.1,
    -7.9,
    -4.6,
    -4.4,
    -1.0,
    -0.3,
    0.0,
    0.3,
    1.0,
    4.6,
    8.1,
    30.0,
    90.0,
    700.0,
]


class Case(NamedTuple):
    text: str
    #: Whether the rule leaves a step that can overflow or underflow.
    partly: bool = False
    #: The size that the error is relative to, if the result is a difference of larger logarithms.
    floor: float = 0
    #: The same for its derivatives alone. That of a probability p near 1 has the rounding of 1 - p.
    slope_floor: float = 0


# x and y are vectors, and v is a matrix whose two columns are x and y.
CASES = {
    "log_of_exponentials": [
        Case("log(1 + exp(x))"),
        Case("log1p(exp(x))"),
        Case("log(sigmoid(x))"),
        Case("log(exp(x) + exp(y))", floor=1),
        Case("log(exp(x) / sqrt(exp(y)))", floor=1),
        Case("log(3 * exp(x) ** -1.5)", floor=1),
        Case("log(0 * exp(x) + exp(y))", floor=1),
        Case("log(sum(exp(v)))", floor=1),
        Case("log(sum(exp(v)) / 2)", floor=1),
        Case("log(prod(sigmoid(v)))"),
        Case("log(where(y > 0, sigmoid(x), 1 - sigmoid(x)))"),
        Case("log(erfc(x))"),
        Case("log(0.5 * erfc(-x / 2))"),
        Case("log(erfc(x) / 2)"),
        Case("log(1 - erf(x))"),
        Case("log(1 + erf(x))"),
        Case("log(0.5 * (1 + erf(x)))"),
        Case("log(0.5 - 0.5 * erf(x))"),
        Case("log(1 - 0.5 * (1 + erf(x)))"),
        Case("log(1 - erfc(x) / 2)"),
        Case("log(erfc(x) / erfc(y))", floor=1e4),
        Case("log10(erfc(x))"),
        Case("log2(sigmoid(x))"),
        Case("log(1 + tanh(x))"),
        Case("log((1 - tanh(x)) / 2)"),
        Case("log(cosh(x))"),
    ],
    "log_of_product": [
        Case("log(exp(x) * y)", floor=1),
        Case("log(y / exp(x))", floor=1),
        Case("log(exp(x) / y)", floor=1),
        Case("log(-exp(x) * y)", floor=1),
        Case("log(sqrt(exp(x) * y))", floor=1),
        Case("log((exp(x) * y) ** 2)", floor=1),
        Case("log(abs(y * sigmoid(x)) ** 3)", floor=1),
        Case("log(prod(v))", floor=1),
        Case("log(sigmoid(x) - sigmoid(y))"),
        Case("log(abs(tanh(x) - tanh(y)))", floor=1),
        Case("log(1 - sigmoid(x) - sigmoid(y / 4))"),
        Case("log(erf(x) - erf(y))", floor=1),
        Case("log(erfc(x) / 2 - erfc(y) / 2)"),
        Case("log(0.5 * (1 + erf(x)) - 0.5 * (1 + erf(y)))"),
        Case("log(exp(x) - exp(y))", floor=1),
    ],
    "log_of_one_minus": [
        Case("log(1 - exp(x))"),
        Case("log1p(-exp(x))"),
        Case("log(exp(x) - 1)"),
        Case("log1p(-sigmoid(x))"),
        Case("log1p(-erf(x))"),
        Case("log1p(tanh(x))"),
        Case("log(1 - tanh(x) ** 2)"),
        Case("log1p(-(tanh(x) * tanh(x)))"),
    ],
    "log_of_one_plus": [Case("log(1 + x)"), Case("log(1 - x)"), Case("log(x * y + 1)", partly=True)],
    "difference_from_one": [
        Case("exp(x) - 1"),
        Case("1 - exp(x)"),
        Case("1 - sigmoid(x)"),
        Case("-1 + sigmoid(x)"),
    ],
    "ratio_as_sigmoid": [
        Case("1 / (1 + exp(-x))"),
        Case("y / (exp(x) + 1)"),
        Case("exp(x) / (1 + exp(x))"),
        Case("exp(x) / (exp(x) + exp(y))"),
        Case("exp(x) / (exp(x) + 0)"),
    ],
    "ratio_as_softmax": [Case("first(exp(v) / total(exp(v)))", slope_floor=1)],
}
EACH_CASE = pytest.mark.parametrize(
    ("rule", "case"),
    [(rule, case) for rule, cases in CASES.items() for case in cases],
    ids=lambda value: getattr(value, "text", value),
)

IN_SYMOP = vars(st) | {
    "sum": lambda v: v.sum(-1),
    "prod": lambda v: v.prod(-1),
    "total": lambda v: v.sum(-1, keepdims=True),
    "first": lambda v: v[..., 0],
}


def real(function):
    return lambda x: mp.nan if mp.isnan(x) or x < 0 else function(x)


def each(function):
    """`function` of a number, or of each in an array of them."""
    return np.frompyfunc(lambda x: x if mp.isnan(x) else function(x), 1, 1)


@functools.cache
def erfc(x):
    """Its tails need only a hundred digits of their own, which are far quicker to find."""
    if x < 0:
        return 2 - erfc(-x)
    with mp.workdps(100):
        return mp.erfc(x)


IN_MPMATH = {
    "exp": each(mp.exp),
    "sigmoid": each(lambda x: 1 / (1 + mp.exp(-x))),
    "log": real(mp.log),
    "log2": real(lambda x: mp.log(x, 2)),
    "log10": real(mp.log10),
    "log1p": lambda x: real(mp.log)(1 + x),
    "sqrt": real(mp.sqrt),
    "erf": each(lambda x: 1 - erfc(x)),
    "erfc": each(erfc),
    "tanh": each(mp.tanh),
    "cosh": each(mp.cosh),
    "where": lambda condition, a, b: a if condition else b,
    "sum": np.sum,
    "prod": np.prod,
    "total": np.sum,
    "first": lambda v: v[0],
}
# Enough for 1 - erf(30) and 1 - tanh(800) to keep their digits.
DIGITS = 760


def in_mpmath(text, x, y):
    try:
        return eval(text, IN_MPMATH | {"x": x, "y": y, "v": np.array([x, y])})
    except ZeroDivisionError:
        return mp.nan


def is_within_reach(text, point):
    """Whether DIGITS are enough for a difference between 1 and erf there."""
    return not ("erf(" in text or "1 - erfc" in text or "erfc(y) / 2" in text) or not any(
        35 < abs(x) < inf for x in point
    )


def takes_two(text):
    return any(name in compile(text, "", "eval").co_names for name in "yv")


@functools.cache
def truth(text, dtype):
    """The points of the grid that the formula is tried at, as two vectors, and its values there."""
    points = itertools.product(COARSE, COARSE) if takes_two(text) else ((x, 0) for x in GRID)
    points = np.array([point for point in points if is_within_reach(text, point)], dtype)
    with mp.workdps(DIGITS), np.errstate(over="ignore"):
        values = [float(in_mpmath(text, *map(mp.mpf, point))) for point in points.tolist()]
        return points.T, np.array(values).astype(dtype)


def graph_of(text, x, y):
    return eval(text, IN_SYMOP | {"x": x, "y": y, "v": st.stack(st.broadcast_arrays(x, y), -1)})


def is_close(found, wanted, floor=0, ulps=64):
    limits = np.finfo(found.dtype)
    tolerances = {"rtol": ulps * limits.eps, "atol": ulps * (floor * limits.eps + limits.tiny)}
    return np.isclose(found, wanted, equal_nan=True, **tolerances)


def test_every_rule_of_the_stage_has_cases():
    assert set(CASES) == {name for name, rule in BUILT_IN.items() if rule.stage == "stabilize"} - ON_MATRICES


@EACH_CASE
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values(rule, case, dtype):
    x, y = st.vector("x", dtype=dtype), st.vector("y", dtype=dtype)
    output, (points, wanted) = graph_of(case.text, x, y), truth(case.text, dtype)
    before, after = (so.function([x, y], output, target="numpy", optimize=on) for on in (False, True))
    assert rule in [step.rule for step in after.trace]
    written, found = before(*points), after(*points)
    assert found.dtype == written.dtype
    right, finite = is_close(found, wanted, case.floor), np.isfinite(points).all(0)
    # mpmath has no signed zero, no division by zero and no limits, so there the formula as written decides.
    singular = ~finite | (points == 0).any(0)
    agrees = singular & (is_close(found, written, case.floor) | (np.isnan(written) & np.isnan(wanted)))
    wrong = (is_close(written, wanted) | (finite & (not case.partly))) & ~right & ~agrees
    assert not wrong.any(), np.column_stack([*points, written, found, wanted])[wrong]
    assert not (np.isnan(written) & np.isnan(points).any(0) & ~np.isnan(found)).any()


@EACH_CASE
def test_first_and_second_derivatives(rule, case):
    x = st.vector("x")
    slope = so.grad(graph_of(case.text, x, x / 2 - 1).sum(), x)
    points = [x for x in SMOOTH if is_within_reach(case.text, [x])]
    found = so.function([x], [slope, so.grad(slope.sum(), x)], target="numpy")(points)
    with mp.workdps(DIGITS):
        step = mp.mpf(10) ** -20
        for point, *derivatives in zip(points, *found, strict=True):
            at = [mp.mpf(point) + k * step for k in (-1, 0, 1)]
            low, middle, high = (in_mpmath(case.text, t, t / 2 - 1) for t in at)
            wanted = [(high - low) / (2 * step), (high - 2 * middle + low) / step**2]
            if np.isfinite([float(value) for value in (middle, *wanted)]).all():
                wanted = np.array(wanted, float)
                # A second derivative may be a small difference of terms as large as the first.
                floor = 1e-14 * (abs(wanted[0]) + bool(case.floor) + case.slope_floor + (point == 0)) + 1e-300
                np.testing.assert_allclose(derivatives, wanted, 1e-10, floor, err_msg=f"at {point}")


@EACH_CASE
def test_shapes_and_integers(rule, case):
    """Operands that broadcast, are empty, have no axes, or are integers."""
    for shapes, dtype in [(((3, 1), (2,)), "int8"), (((0,), (1,)), "float64"), (((), ()), "float64")]:
        inputs = [st.tensor(shape=shape, dtype=dtype) for shape in shapes]
        values = [(np.arange(np.prod(shape)) - 1).reshape(shape).astype(dtype) for shape in shapes]
        output = graph_of(case.text, *inputs)
        written, found = (so.function(inputs, output, target="numpy", optimize=on)(*values) for on in (0, 1))
        np.testing.assert_allclose(found, written, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "log(exp(x).sum())",
        "log(exp(x).mean())",
        "log((ones(3) + exp(x)[..., None]).sum())",
        "log((ones(3) - erf(x)[..., None]).sum())",
        "log(prod(x * 2))",
        "log(cumprod(x * 2))",
        "exp(x) / exp(x).sum()",
        "log(softmax(x))",
        "log(softmax(x - x.max(initial=0)))",
    ],
)
def test_reductions_over_nothing_and_over_widening_constants(text):
    for shape in [(), (0,), (4,), (2, 0)]:
        x, value = st.tensor("x", shape=shape), np.linspace(-1, 2, int(np.prod(shape))).reshape(shape)
        output = eval(text, vars(st) | {"x": x})
        written, found = (so.function([x], output, target="numpy", optimize=on)(value) for on in (0, 1))
        np.testing.assert_allclose(found, written, 1e-14, strict=True)


def test_deep_products_that_share_their_factors():
    x = st.scalar("x")
    chain = squares = st.sigmoid(x)
    for _ in range(40):
        chain, squares = chain * st.sigmoid(x), squares * squares
    f = so.function([x], [st.log(chain), st.log(squares)], target="numpy")
    np.testing.assert_allclose(f(-800)[0], -800 * 41, 1e-14)
    np.testing.assert_allclose(f(40)[1], 0, atol=1e-5)

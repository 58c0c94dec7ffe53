"""The transcendental functions of scalar.h and vector_math.h against higher precision."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import mpmath
import numpy as np
import pytest
from scipy import special

from tests.c_code import vector_harness as harness
from tests.c_code.vector_harness import FLOATS, all_pairs, assert_identical, dtype_of, edge_values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TOLERANCE = 4  # ulp


@dataclass(frozen=True)
class Function:
    reference: Callable  # NumPy's or SciPy's, which also settles the special values
    spans: tuple[float, ...]  # arguments are drawn from (-span, span) for each of these
    precise: Callable | None = None  # mpmath's, where the reference has no long double form
    absolute: Callable | None = None  # the size against which errors are measured near a root
    arity: int = 1


def log1mexp(x):
    return np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def precise_polygamma(n, x):
    if x > 1e25:  # mpmath fails here, where the first term of the series is all that counts
        return -mpmath.factorial(n - 1) / (-x) ** n
    if x > -30:
        return mpmath.psi(n, x)
    offset = x - mpmath.floor(x)  # mpmath would take a step for each unit, so reflect
    return mpmath.psi(n, offset) + (-1) ** n * (mpmath.psi(n, 1 - x) - mpmath.psi(n, 1 - offset))


def polygamma(name, order, absolute=None):
    precise = functools.partial(precise_polygamma, order)
    return {name: Function(functools.partial(special.polygamma, order), (1, 20), precise, absolute)}


EXPONENTIAL, WHOLE_RANGE = (1, 3, 20, 110, 760), (1, 2, 10, 1000)
FUNCTIONS = {
    **{name: Function(getattr(np, name), EXPONENTIAL) for name in ("exp", "expm1", "tanh", "sinh", "cosh")},
    **{
        name: Function(getattr(np, name), WHOLE_RANGE)
        for name in "log log2 log10 log1p arcsin arccos arctan arcsinh arccosh arctanh cbrt".split()  # noqa: SIM905
    },
    **{name: Function(getattr(np, name), (2, 10, 1e3, 2e5, 1e10)) for name in ("sin", "cos", "tan")},
    "exp2": Function(np.exp2, (1, 160, 1100)),
    "sigmoid": Function(special.expit, EXPONENTIAL),
    "softplus": Function(lambda x: np.logaddexp(0, x), EXPONENTIAL),
    "log1mexp": Function(log1mexp, EXPONENTIAL),
    "erf": Function(special.erf, (0.3, 1, 7), mpmath.erf),
    "erfc": Function(special.erfc, (1, 4, 11, 28), lambda x: mpmath.erfc(max(-30, min(x, 30)))),
    "erfinv": Function(special.erfinv, (1,), mpmath.erfinv),
    "gammaln": Function(special.gammaln, (2, 5, 20), lambda x: mpmath.loggamma(x).real, np.ones_like),
    # Left of 0 it is a difference of two terms near log|x|, with a root between each pair of poles.
    "digamma": Function(special.digamma, (2, 5, 20), mpmath.digamma, lambda x: np.log(3 + np.maximum(-x, 0))),
    **polygamma("trigamma", 1),
    **polygamma("tetragamma", 2, lambda x: np.where(x < 0, 16, 0)),  # the terms that cancel are 2! 2^3
    **polygamma("pentagamma", 3),
    "logaddexp": Function(
        np.logaddexp, EXPONENTIAL, absolute=lambda a, b: 0.5 * (np.maximum(a, b) < 0), arity=2
    ),
    "arctan2": Function(np.arctan2, (1,), arity=2),
    "hypot": Function(np.hypot, (1,), arity=2),
    "power": Function(np.power, (2, 30), arity=2),
}
ORDERS = {"trigamma": 1, "tetragamma": 2, "pentagamma": 3}


@pytest.fixture(scope="module", params=harness.TARGETS, ids=lambda target: target.name)
def run(request, tmp_path_factory):
    target = request.param
    arities = {name: function.arity for name, function in FUNCTIONS.items() if name not in ORDERS}
    bodies = {
        f"{name}_{element}": harness.function_kernel(target, element, name, arity)
        for name, arity in {**arities, "polygamma": 2}.items()
        for element in FLOATS
    }
    prelude = harness.includes({target.lanes(element) for element in FLOATS}, "vector.h", "vector_math.h")
    with harness.serve(target, tmp_path_factory.mktemp("vector_math"), prelude, bodies) as kernels:
        yield kernels


def evaluate(run, name, element, *operands):
    if name in ORDERS:
        return run(f"polygamma_{element}", np.full_like(operands[0], ORDERS[name]), *operands)
    return run(f"{name}_{element}", *operands)


def draw(name, dtype, count, rng):
    """Arguments over each span, over every exponent, close to 1, and where this function is hardest."""
    info, signs = np.finfo(dtype), rng.choice([-1, 1], count)
    groups = [rng.uniform(-span, span, count) for span in FUNCTIONS[name].spans]
    groups.append(signs * 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, count))
    groups.append(signs * 2 ** rng.uniform(-30, 30, count))
    groups.append(signs * (1 + rng.normal(size=count) * 2 ** rng.uniform(-info.nmant, 0, count)))
    if name in ("sin", "cos", "tan"):
        groups.append(np.rint(2 ** rng.uniform(0, 33, count)) * (np.pi / 2))
    return np.concatenate(groups).astype(dtype)


def precise_values(function, *operands):
    if function.precise is None:
        return function.reference(*(x.astype(np.longdouble) for x in operands))
    with mpmath.workdps(30):
        return np.array([mpmath.nstr(function.precise(mpmath.mpf(float(x))), 25) for x in operands[0]], "g")


@functools.cache
def cases(name, element, count=4000):
    """Arguments, and their results in higher precision."""
    function, dtype, rng = FUNCTIONS[name], dtype_of(element), np.random.default_rng(0)
    slow = function.precise is not None and (element == "f64" or name in ORDERS)
    operands = [draw(name, dtype, count // 100 if slow else count, rng) for _ in range(function.arity)]
    if name == "power":  # also results of every size, and whole exponents
        x, y = operands
        reach = rng.uniform(-1.1, 1.1, len(x)) * np.log(np.finfo(dtype).max) / np.log(abs(x))
        operands = [np.concatenate([x, abs(x), x]), np.concatenate([y, reach.astype(dtype), np.rint(y)])]
    if function.precise is not None:  # poles and domain errors are left to the test of special values
        (x,) = operands
        valid = abs(x) < 1 if name == "erfinv" else (x > 0) | (x != np.rint(x))
        operands = [x[valid]]
        if not slow:
            return operands, function.reference(operands[0].astype(np.float64))
    expected = precise_values(function, *operands)
    if name == "sigmoid":  # SciPy gives 0 once exp(-x) overflows
        expected[np.isinf(np.exp(-operands[0]))] = 0
    return operands, expected


def ulp_errors(name, actual, operands, expected):
    """The errors in units of the last place. Where the result is not finite they are 0 or inf."""
    rounded, absolute = expected.astype(actual.dtype), FUNCTIONS[name].absolute
    size = np.maximum(abs(rounded), absolute(*operands)).astype(actual.dtype) if absolute else abs(rounded)
    errors = abs(actual - expected) / np.spacing(np.minimum(size, np.finfo(actual.dtype).max * 0.99))
    agree = (actual == rounded) | np.isnan(actual) & np.isnan(rounded)
    return np.where(np.isfinite(rounded) & np.isfinite(actual), errors, np.where(agree, 0, np.inf))


def assert_accurate(name, actual, operands, expected):
    errors = ulp_errors(name, actual, operands, expected)
    worst = errors.argmax()
    call = f"{name}{[x[worst] for x in operands]}"
    assert errors[worst] <= TOLERANCE, f"{call} gave {actual[worst]!r}, not {expected[worst]}"


@pytest.mark.parametrize("element", FLOATS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(run, name, element):
    if element == "f64" and np.finfo(np.longdouble).nmant < 60:
        pytest.skip("long double is no wider than double")
    operands, expected = cases(name, element)
    assert_accurate(name, evaluate(run, name, element, *operands), operands, expected)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(run, name):
    function = FUNCTIONS[name]
    for element in FLOATS:
        values = edge_values(element)
        if name in ORDERS:  # SciPy takes one step for each unit below 0
            values = values[~((values < -100) & (values != np.rint(values)))]
        if name in ("gammaln", "digamma", "erfinv", *ORDERS):  # SciPy loses subnormals here
            values = values[~((values != 0) & (abs(values) <= np.finfo(values.dtype).tiny))]
        if name == "digamma":  # and every digit next to a pole
            values = values[(values == -1) | (abs(values + 1) > 0.1)]
        operands = all_pairs(values) if function.arity == 2 else (values,)
        actual = evaluate(run, name, element, *operands)
        expected = function.reference(*(x.astype(np.float64) for x in operands)).astype(actual.dtype)
        exact = ~np.isfinite(expected) | (expected == 0) & (name != "logaddexp")
        assert_identical(actual[exact], expected[exact], name, *(x[exact] for x in operands))
        np.testing.assert_allclose(
            actual, expected, rtol=1e-5, atol=1e-6 * (function.absolute is not None) + 1e-44
        )


@pytest.mark.parametrize("element", FLOATS)
def test_results_that_are_whole_numbers_are_exact(run, element):
    k = np.arange(11).astype(dtype_of(element))
    zeros, tens = 0 * k, np.array([10**n for n in range(11)], k.dtype)
    for name, operands, expected in [
        ("exp", [zeros], zeros + 1),
        ("cos", [zeros], zeros + 1),
        ("cosh", [zeros], zeros + 1),
        ("erfc", [zeros], zeros + 1),
        ("erf", [k + 6], zeros + 1),
        ("tanh", [k + 20], zeros + 1),
        ("sigmoid", [k + 40], zeros + 1),
        ("exp2", [k], 2**k),
        ("log2", [2**k], k),
        ("log10", [tens], k),
        ("hypot", [3 * k, 4 * k], 5 * k),
        ("power", [k, zeros + 2], k * k),
        ("power", [zeros + 10, k], tens),
    ]:
        assert_identical(run(f"{name}_{element}", *operands), expected, name, *operands)


@pytest.mark.parametrize("name", ["log", "sin", "power", "erfinv", "gammaln", "trigamma"])
def test_a_rare_lane_does_not_disturb_its_neighbours(run, name):
    for element in FLOATS:
        x = np.linspace(0.01, 0.99, 64).astype(dtype_of(element))
        mixed = x.copy()
        mixed[::2] = np.nan
        plain, beside_nan = (evaluate(run, name, element, *[v] * FUNCTIONS[name].arity) for v in (x, mixed))
        assert_identical(beside_nan[1::2], plain[1::2], name)

"""The tables of elementwise functions: over every dtype, over special values, and at smooth points."""

import numpy as np

from symop.graph.dtypes import DTYPES
from tests.tensor.harness import Input, Table, cycling, integers, uniform

EXACT = """
x + y; x - y; x * y; x / y; x // y; x % y; fmod(x, y); -x; +x; abs(x); fabs(x); sign(x); square(x)
maximum(x, y); minimum(x, y); fmax(x, y); fmin(x, y); floor(x); ceil(x); trunc(x); rint(x); round(x)
x == y; x != y; x < y; x <= y; x > y; x >= y; isnan(x); isinf(x); isfinite(x); signbit(x)
isposinf(x); isneginf(x); logical_and(x, y); logical_or(x, y); logical_xor(x, y); logical_not(x)
x & y; x | y; x ^ y; ~x; x << y; x >> y; where(x, x, y); where(x > y, 1, x); clip(x, 1, 100); nan_to_num(x)
x + 1; 2.5 * x; 1 - x; x // 3; x % 3; 7 // x; x + 300; x + True; isclose(x, y); copysign(x, y); sqrt(x)
x < 300; x >= -1; x == 2**70; -2**70 < x; x != 1.5; x < x.shape[0] + 200; x > -x.shape[0]; x.astype(bool)
x.astype("float32"); x.astype("float64"); heaviside(x, y)
"""
INTEGERS_ONLY = """
gcd(x, y); lcm(x % 11, y % 7); x ** (y % 5); x ** 2; 2 ** (y % 7); clip(x, -2**70, 2**70); round(x // 2, -1)
x.astype("int8"); x.astype("uint16"); x.astype("int64"); x.astype("uint64"); divmod(x, y)
"""
TRANSCENDENTAL = """
exp(x); exp2(x); expm1(x); log(x); log2(x); log10(x); log1p(x); cbrt(x); reciprocal(x); hypot(x, y)
sin(x); cos(x); tan(x); arcsin(x); arccos(x); arctan(x); arctan2(x, y); logaddexp(x, y); x ** y
sinh(x); cosh(x); tanh(x); arcsinh(x); arccosh(x); arctanh(x); x ** 2; x ** 3; x ** -1; x ** 0; 2 ** x
sigmoid(x); softplus(x); log_sigmoid(x); logit(x); log1mexp(x); erf(x); erfc(x); erfinv(x); xlogy(x, y)
xlog1py(x, y); deg2rad(x); rad2deg(x); float_power(x, y); round(x, 1); isclose(x, y, 0.5, 0.1, True)
nan_to_num(x, nan=1, posinf=2, neginf=3); clip(x, None, y); clip(x, min=y); x / x; x * 0; x - x
sqrt(x ** 2); sqrt(x) ** 2; gammaln(abs(x)); digamma(abs(x) + 0.25)
"""


def _extremes(dtype):
    if dtype == "bool":
        return [False, True]
    if dtype.startswith("float"):
        return [0.0, -0.0, 1, -1, 0.5, -0.75, 2, -7, 2.5, 300, -800, 1e-20, np.inf, -np.inf, np.nan]
    limits = np.iinfo(dtype)
    signed = [-1, -7, limits.min] if limits.min else []
    return np.array([0, 1, 2, 3, 7, 64, limits.max - 1, limits.max, *signed], dtype)


def _all_pairs(name, left, right, text):
    """Every extreme value of one dtype meets every one of the other, in vector lanes and in the tail."""
    xs, ys = _extremes(left), _extremes(right)
    inputs = {"x": Input("n", left, cycling(xs, len(ys))), "y": Input("n", right, cycling(ys))}
    return Table(name, inputs, [{"n": len(xs) * len(ys) + 37}, {"n": 1}, {"n": 0}], text)


def _of_dtype(dtype):
    more = TRANSCENDENTAL if dtype.startswith("float") else "" if dtype == "bool" else INTEGERS_ONLY
    # NumPy converts the Python int to int64 before it compares it with a bool.
    return _all_pairs(
        dtype, dtype, dtype, (EXACT.replace("2**70", "2**60") if dtype == "bool" else EXACT) + more
    )


MIXED = "x + y; x * y; x // y; x < y; x == y; y <= x; x != y; maximum(x, y); where(x > 1, x, y); x & y"
PAIRS = [
    ("int64", "uint64"),
    ("uint64", "int8"),
    ("int8", "uint8"),
    ("int32", "float32"),
    ("bool", "int16"),
    ("float32", "float64"),
]
BY_DTYPE = [*map(_of_dtype, DTYPES), *(_all_pairs(f"{a}-{b}", a, b, MIXED) for a, b in PAIRS)]

WEAK = Table(
    "weak-operands",
    {
        "x": Input("n", "float32"),
        "i": Input("n", "int8", integers(0, 5)),
        "k": Input("", "int32", integers(1, 5)),
    },
    [{"n": 9}, {"n": 1}],
    """
    softmax(i); log_softmax(i); logsumexp(i)
    x / x.shape[0]; x * (x.shape[0] / 2); x + x.size ** 2; x * x.shape[0] ** -1; x * x.shape[0] ** 0.5; x * k
    i + i.shape[0]; i * 2.0; exp(i); erf(i); i + np.int16(3); np.ones(1) * x; np.float32(2) * i; [1] + i
    power(2, 7); add(1, 2.5); less(2**70, 2**71); sqrt(4); where(i > 2, 1, 2.5); where(i > 2, x, 0); 2 ** i
    zeros(x.shape[0] ** 2); i == i.shape[0] + 256; mean(x); var(x, ddof=0.5); full(2, x.shape[0]); k ** k
    """,
)

SMOOTH = Table(
    "smooth",
    {
        "x": Input("mn"),
        "y": Input("n"),
        "p": Input("mn", draw=uniform(0.5, 2)),
        "u": Input("mn", draw=uniform(0.1, 0.9)),
        "s": Input(""),
    },
    [{"m": 3, "n": 13}, {"m": 1, "n": 1}, {"m": 0, "n": 2}],
    """
    x + y; x - s; x * y; y / p; -x; +x; abs(x); square(x); reciprocal(p); y % p; fmod(y, p); floor(x) * y
    p ** y; x ** 3; 2 ** x; maximum(x, y); minimum(x, s); fmax(x, y); fmin(x, y); clip(x, -p, u)
    copysign(x, y); sqrt(p); cbrt(p); hypot(p, y); exp(x); exp2(x); expm1(x); log(p); log2(p); log10(p)
    log1p(p); logaddexp(x, y); sin(x); cos(x); tan(u); arcsin(u); arccos(u); arctan(x); arctan2(y, p)
    sinh(x); cosh(x); tanh(x); arcsinh(x); arccosh(p + 1); arctanh(u); sigmoid(x); softplus(x)
    log_sigmoid(x); logit(u); log1mexp(-p); erf(x); erfc(x); erfinv(u); gammaln(p); digamma(p)
    polygamma(1, p + 1); xlogy(y, p); xlog1py(y, p); where(x > 0, x, y); where(x > 0, sqrt(abs(x) + 1), s)
    deg2rad(x); nan_to_num(x)
    """,
)

# The shapes and orders are numbers, since they have no second derivatives.
SPECIAL = Table(
    "special",
    SMOOTH.inputs,
    SMOOTH.sizes,
    """
    erfcx(u); erfcinv(u); ndtr(x); log_ndtr(x); ndtri(u); ndtri_exp(-p); owens_t(x, y); sinc(x); gamma(p)
    beta(p, u); betaln(u, 20 * p); gammainc(1.5, p); gammaincc(0.5, 4 * p); betainc(2, 0.5, u)
    gammaincinv(1.5, u); betaincinv(2, 0.5, u); i0(x); i1(x); i0e(x); i1e(x); ive(1.5, p); kve(0.3, p)
    hyp2f1(0.5, 1.2, 2, 0.9 - p)
    """,
)

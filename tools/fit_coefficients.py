"""Fit the polynomials and tables of c_code/maths/vector_coefficients.h and special_coefficients.h.

Run `python tools/fit_coefficients.py`, or add `vector` or `special` to write only that header.
Each polynomial gets the fewest terms that meet its budget.
"""

import sys
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mpmath import mp, mpf

FOLDER = Path(__file__).parent.parent / "c_code" / "maths"
PRECISION = {"f32": 24, "f64": 53}
NODES = 96

mp.dps = 70


@dataclass(frozen=True)
class Fit:
    """A polynomial P(x) ~ target(x), whose error times `weight` is the relative error of what it serves."""

    name: str
    formula: str
    low: float
    high: float
    target: Callable[[mpf], mpf]
    weight: Callable[[mpf], mpf]
    budget: float = 0.5  # in units of the greatest relative error of one rounding


def of_root(function: Callable[[mpf], mpf]) -> Callable[[mpf], mpf]:
    return lambda z: function(mp.sqrt(z))


def odd(name: str, function: Callable[[mpf], mpf], high: float, budget: float = 0.5) -> Fit:
    target = of_root(lambda x: (function(x) - x) / x**3)
    weight = of_root(lambda x: x**3 / function(x))
    return Fit(name, f"{name}(x) = x + x^3 P(x^2)", 0, high**2, target, weight, budget)


def log_ratio(s: mpf) -> mpf:
    return 2 * mp.atanh(s)


def log_series(name: str, high: float) -> Fit:
    target = of_root(lambda s: (log_ratio(s) - 2 * s) / s**3)
    weight = of_root(lambda s: s**3 / log_ratio(s))
    return Fit(name, "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)", 0, high**2, target, weight)


def erfc_term(t: mpf) -> mpf:
    u = (t + 1) / 2
    x = 3 * u / (1 - u)
    return ((1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1) / u


def erfinv_ratio(t: mpf) -> mpf:
    y = mp.sqrt(-mp.expm1(-(t + 3)))
    return mp.erfinv(y) / y


def stirling_rest(x: mpf) -> mpf:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def exponential_fits(dtype: str) -> Iterator[Fit]:
    half = 0.3467  # log(2) / 2, and room for a reduction that rounds the other way
    for name, reach in ("exp", half), ("exp_fine", half / 15.9):
        yield Fit(name, "exp(r) = 1 + r P(r)", -reach, reach, lambda r: mp.expm1(r) / r, abs)
    for name, reach in ("exp2", 0.5), ("exp2_fine", 1 / 32):
        yield Fit(name, "2^r = 1 + r P(r)", -reach, reach, lambda r: (2**r - 1) / r, abs)
    yield Fit("expm1", "expm1(r) = r + r^2 P(r)", -half, half, lambda r: (mp.expm1(r) - r) / r**2, abs)
    yield log_series("log", 0.2)
    yield log_series("log_wide", 1 / 3)
    yield Fit(
        "log_fine", "log1p(r) = r + r^2 P(r)", -0.0323, 0.0323, lambda r: (mp.log1p(r) - r) / r**2, abs, 0.7
    )
    yield Fit(
        "log_extended",
        "log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2)",
        0,
        0.04,
        of_root(lambda s: (log_ratio(s) - 2 * s - 2 * s**3 / 3) / s**5),
        lambda z: z * z / 2 * (104 if dtype == "f32" else 745),  # the largest logarithm of a result
    )
    yield Fit("cbrt", "cbrt(x) ~ P(x)", 0.375, 3, mp.cbrt, lambda x: 2.0 ** (9 - PRECISION[dtype]), 1)


def trigonometric_fits() -> Iterator[Fit]:
    yield odd("sin", mp.sin, 1.6)
    yield odd("tan", mp.tan, 0.8)
    yield odd("arcsin", mp.asin, 0.5)
    yield odd("arctan", mp.atan, 1)


def special_fits(dtype: str) -> Iterator[Fit]:
    single = dtype == "f32"
    yield Fit(
        "erf",
        "-log(erfc(x)) = x + x P(x)",
        0,
        4 if single else 6,
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x) + 2.0 ** (4 - PRECISION[dtype]),
    )
    yield Fit(
        "erfc",
        "(1 + 2 x) exp(x^2) erfc(x) = 1 + u P(2 u - 1), for u = x / (x + 3)",
        -1,
        0.55 if single else 0.81,
        erfc_term,
        lambda t: (t + 1) / 2,
    )
    yield Fit(
        "erfinv", "erfinv(y) = y P(-log(1 - y^2) - 3)", -3, 3.5, erfinv_ratio, lambda t: 4 / (t + 7.5), 1.2
    )
    yield Fit("gammaln", "gammaln(2 + t) = t P(t)", -0.5, 0.5, lambda t: mp.loggamma(2 + t) / t, abs, 0.2)
    yield Fit(
        "stirling",
        "gammaln(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
        0,
        1 / 4.5**2,
        of_root(lambda u: stirling_rest(1 / u) / u),
        mp.sqrt,
    )
    yield Fit(
        "digamma",
        "digamma(1 / u) = -log(u) - u / 2 - u^2 P(u^2)",
        0,
        0.25,
        of_root(lambda u: -(mp.digamma(1 / u) + mp.log(u) + u / 2) / u**2),
        abs,
    )
    yield Fit(
        "trigamma",
        "polygamma(1, 1 / u) = u + u^2 / 2 + u^3 P(u^2)",
        0,
        0.25,
        of_root(lambda u: (mp.psi(1, 1 / u) - u - u**2 / 2) / u**3),
        abs,
    )


def bessel_fits(order: int) -> Iterator[Fit]:
    near = of_root(lambda x: mp.besseli(order, x) / x**order)
    formula = f"i{order}(x) = {'x ' * order}P(x^2)"
    yield Fit(f"i{order}_near", formula, 0, 144, near, lambda z: 1 / near(z), 2)

    def far(u: mpf) -> mpf:
        return mp.besseli(order, 1 / u) * mp.exp(-1 / u) / mp.sqrt(u)

    yield Fit(f"i{order}_far", f"i{order}e(x) = P(1 / x) / sqrt(x)", 0, 1 / 12, far, lambda u: 2.5, 2)


def statistical_fits() -> Iterator[Fit]:
    formula = "(1 + 2 x) erfcx(x) = 1 + u P(2 u - 1), for u = x / (x + 3)"
    yield Fit("erfcx", formula, -1, 1, erfc_term, lambda t: (t + 1) / 2, 1)
    formula = "erfinv(y) = y P(-log(1 - y^2) - 3)"
    yield Fit("erfcinv", formula, -3, 3.5, erfinv_ratio, lambda t: 4 / (t + 7.5), 2)
    yield Fit("gamma", "1 / gamma(2 + t) = 1 + t P(t)", -0.5, 0.5, lambda t: (mp.rgamma(2 + t) - 1) / t, abs)
    formula = "gammaln(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x"
    yield Fit("stirling_rest", formula, 0, 0.01, of_root(lambda u: stirling_rest(1 / u) / u), mp.sqrt, 0.05)
    yield from bessel_fits(0)
    yield from bessel_fits(1)


def temme_series(count: int) -> list[mpf]:
    """The Taylor series of eta / d after its constant 1, where eta^2 / 2 = d - log1p(d)."""
    # d(eta) solves d d' = eta (1 + d).
    d = [mpf(0), mpf(1)]
    for n in range(2, count + 2):
        d.append(d[n - 1] / (n + 1) - mp.fsum(d[k] * d[n + 1 - k] for k in range(2, n)) / 2)
    inverse = [mpf(1)]
    for n in range(1, count + 1):
        inverse.append(-mp.fsum(d[k + 1] * inverse[n - k] for k in range(1, n + 1)))
    return inverse[1:]


def debye_polynomials(count: int) -> Iterator[mpf]:
    """The terms of U(k, p) / p^k in p^2, for k = 1 ... count, by the recurrence DLMF 10.41.9."""
    terms = [mpf(1)]
    for k in range(count):
        following = [mpf(0)] * (k + 2)
        for j, term in enumerate(terms):
            power = mpf(k + 2 * j)
            following[j] += term * (power / 2 + 1 / (8 * (power + 1)))
            following[j + 1] -= term * (power / 2 + 5 / (8 * (power + 3)))
        terms = following
        yield from terms


def rounded(x: mpf, dtype: str) -> mpf:
    with mp.workprec(PRECISION[dtype]):
        return +x


class Samples:
    """A fit's target and weight on Chebyshev nodes."""

    def __init__(self, fit: Fit) -> None:
        middle, radius = (mpf(fit.high) + fit.low) / 2, (mpf(fit.high) - fit.low) / 2
        self.nodes = [middle + radius * mp.cospi(mpf(2 * k + 1) / (2 * NODES)) for k in range(NODES)]
        self.values = [fit.target(x) for x in self.nodes]
        self.weights = [mpf(fit.weight(x)) for x in self.nodes]

    def errors(self, terms: list[mpf]) -> list[mpf]:
        rows = zip(self.nodes, self.values, self.weights, strict=True)
        return [abs(weight * (mp.polyval(terms[::-1], x) - value)) for x, value, weight in rows]

    def solve(self, count: int, emphasis: list[mpf], fixed: list[mpf]) -> list[mpf]:
        """The least-squares polynomial of `count` terms that begins with the terms `fixed`."""
        column = [share * weight**2 for share, weight in zip(emphasis, self.weights, strict=True)]
        moments, right = [], []
        for _ in range(2 * count - 1):
            moments.append(mp.fsum(column))
            right.append(mp.fdot(column, self.values))
            column = [entry * x for entry, x in zip(column, self.nodes, strict=True)]
        free = range(len(fixed), count)
        gram = mp.matrix([[moments[i + j] for j in free] for i in free])
        rest = [right[i] - mp.fdot(fixed, moments[i : i + len(fixed)]) for i in free]
        return fixed + list(mp.lu_solve(gram, rest))

    def minimax(self, count: int, dtype: str) -> list[mpf]:
        """Lawson's reweighting; then round one term at a time, and let the later ones make up for it."""
        emphasis = [mpf(1)] * NODES
        for _ in range(8):
            errors = self.errors(self.solve(count, emphasis, []))
            worst = max(errors)
            emphasis = [share * (error / worst + 0.05) for share, error in zip(emphasis, errors, strict=True)]
        terms: list[mpf] = []
        for k in range(count):
            terms.append(rounded(self.solve(count, emphasis, terms)[k], dtype))
        return terms


def shortest(fit: Fit, dtype: str) -> tuple[list[mpf], mpf]:
    """The terms of the shortest polynomial within budget, and its error."""
    samples, unit = Samples(fit), mpf(2) ** -PRECISION[dtype]
    for count in range(2, 32):
        if max(samples.errors(samples.solve(count, [mpf(1)] * NODES, []))) > 4 * fit.budget * unit:
            continue
        terms = samples.minimax(count, dtype)
        error = max(samples.errors(terms)) / unit
        print(f"{fit.name} in {dtype}: {count} terms, error {float(error):.2f}", flush=True)
        if error <= fit.budget:
            return terms, error
    raise ValueError(f"no polynomial meets the budget of {fit.name} in {dtype}")


def reciprocal_near(centre: mpf, dtype: str) -> mpf:
    """A float near 1 / centre whose logarithm is all but a float too."""
    step = mpf(2) ** (1 - PRECISION[dtype])
    candidates = [rounded(1 / centre, dtype) + k * step for k in range(-100, 101)]
    return min(candidates, key=lambda x: abs(mp.log(x) - rounded(mp.log(x), dtype)))


class Table(NamedTuple):
    """An array of the header, in one dtype. The note is what its comment says of that dtype alone."""

    name: str
    meaning: str
    values: list[mpf]
    note: str = ""


def fitted(fit: Fit, dtype: str) -> Table:
    terms, error = shortest(fit, dtype)
    note = f"on [{fit.low:.3g}, {fit.high:.3g}], error {float(error):.2f}"
    return Table(f"{fit.name}_terms", fit.formula, terms, note)


def special_tables() -> Iterator[Table]:
    yield from (fitted(fit, "f64") for fit in statistical_fits())
    yield Table("temme_table", "(eta / d - 1) / eta in eta, for eta^2 / 2 = d - log1p(d)", temme_series(26))
    yield Table("debye_table", "Debye's U(k, p) / p^k in p^2, for k = 1 ... 12", list(debye_polynomials(12)))
    nodes, weights = mp.gauss_quadrature(40, "legendre")
    yield Table("gauss_nodes", "The positive nodes of Gauss and Legendre's rule of 40", list(nodes)[20:])
    yield Table("gauss_weights", "Their weights", list(weights)[20:])


def tables(dtype: str) -> Iterator[Table]:
    for fit in (*exponential_fits(dtype), *trigonometric_fits(), *special_fits(dtype)):
        yield fitted(fit, dtype)
    yield Table("exp_table", "2^(j / 16)", [2 ** (mpf(j) / 16) for j in range(16)])
    reciprocals = [reciprocal_near(mpf(j) / 20, dtype) for j in (*range(16, 31), 15)]
    yield Table("reciprocal_table", "About 20 / j for j = 15 ... 30, at j mod 16", reciprocals)
    yield Table("log_table", "Minus their logarithms", [-mp.log(x) for x in reciprocals])


def array(table: Table, dtype: str) -> str:
    digits = 9 if dtype == "f32" else 17
    numbers = ", ".join(f"{float(rounded(value, dtype)):.{digits}g}" for value in table.values)
    text = f"SO_TABLE {dtype} so_{table.name}_{dtype}[] = {{{numbers}}};"
    return textwrap.fill(text, 120, subsequent_indent="    ", break_on_hyphens=False)


def comment(text: str) -> str:
    return textwrap.fill(f"/* {text} */", 120, subsequent_indent=" * ")


def both_arrays(single: Table, double: Table) -> str:
    notes = f"; f32 {single.note}; f64 {double.note}" if single.note else ""
    return f"{comment(single.meaning + notes)}\n{array(single, 'f32')}\n{array(double, 'f64')}\n"


def double_array(table: Table) -> str:
    return f"{comment('; '.join(filter(None, [table.meaning, table.note])))}\n{array(table, 'f64')}\n"


def main() -> None:
    headers = {
        "vector": ("vector_math.h", map(both_arrays, tables("f32"), tables("f64"))),
        "special": ("special.h", map(double_array, special_tables())),
    }
    for name in sys.argv[1:] or headers:
        user, arrays = headers[name]
        opening = (
            f"/* The polynomials and tables of {user}. Written by tools/fit_coefficients.py: do not edit.\n"
            " * Terms run from the constant upwards. Errors are relative, in units of 2^-24 or 2^-53. */\n"
            "#pragma once\n"
        )
        (FOLDER / f"{name}_coefficients.h").write_text("\n".join([opening, *arrays]))


if __name__ == "__main__":
    main()

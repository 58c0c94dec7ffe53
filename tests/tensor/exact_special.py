"""The special functions in mpmath, and points to try them at: parameters from 1e-3 to 1e3, and tails."""

import numpy as np
import scipy.special
from mpmath import mp


def _lower_gamma(a, x):
    return x**a * mp.exp(-x) * mp.rgamma(a + 1) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def _lower_beta(a, b, x):
    return x**a * (1 - x) ** b / (a * mp.beta(a, b)) * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)


def gamma_tail(a, x):
    """The tail that is away from the peak, and whether that is the upper."""
    return (mp.gammainc(a, x, regularized=True), True) if x > a else (_lower_gamma(a, x), False)


def beta_tail(a, b, x):
    """As `gamma_tail`."""
    return (
        (_lower_beta(b, a, 1 - x), True) if (b + 1) * x > (a + 1) * (1 - x) else (_lower_beta(a, b, x), False)
    )


def normal_tail(x):
    return mp.ncdf(-abs(x)), x > 0


def value_of(tail, upper=False):
    def value(*point):
        small, is_upper = tail(*point)
        return small if is_upper == upper else mp.fsub(1, small, exact=True)

    return value


def log_of(tail, upper=False):
    def logarithm(*point):
        small, is_upper = tail(*point)
        return mp.log(small) if is_upper == upper else mp.log1p(-small)

    return logarithm


def inverse_of(function, name):
    """Newton's method from SciPy's answer, in the logarithm of the root so that it keeps its sign."""

    def inverse(*point):
        *shapes, y = point
        x = mp.mpf(float(getattr(scipy.special, name)(*map(float, point))))
        for _ in range(3):
            value = function(*shapes, x)
            x *= 1 - (value - y) * 1e-25 / (function(*shapes, x + x * 1e-25) - value)
        return x

    return inverse


def owens_t(h, a):
    breaks = sorted({0, a, *(t for t in (1, 10, 100, 1 / h, 3 / h, 8 / h) if t < a)})
    with mp.workdps(mp.dps - 20):
        integral = mp.quad(
            lambda t: mp.exp(-((h * t) ** 2) / 2) / (1 + t * t), breaks, method="gauss-legendre"
        )
    return mp.exp(-h * h / 2) * integral / (2 * mp.pi)


def cases(count):
    """For each expression in a, b, c and d: its exact function, and an array of `count` for each operand."""
    random = np.random.default_rng(0)

    def sizes(low=-3, high=3):
        return 10 ** random.permutation(np.linspace(low, high, count))

    def in_turn(*choices):
        return np.choose(np.arange(count) % len(choices), choices)

    def signed(low=-3, high=3):
        return in_turn(-1, 1) * sizes(low, high)

    a, b, unit = sizes(), sizes(), random.random(count)
    chances = in_turn(unit, sizes(-300, -1), sizes(-8, -1), 1 - sizes(-9, -1))
    gammas = a, in_turn(sizes(), abs(a + 3 * np.sqrt(a) * random.normal(size=count)), a * sizes(-0.6, 0.6))
    betas = a, b, in_turn(unit, sizes(-8, -0.1), 1 - sizes(-8, -0.1), a / (a + b) * sizes(-0.02, -0.001))
    # Smaller shapes have quantiles that are not floats.
    shapes, levels = [sizes(-0.5, 3), sizes(-0.5, 3)], in_turn(unit, sizes(-60, -1), 1 - sizes(-3, -1))
    return {
        "erfcx(a)": (lambda x: mp.exp(x * x) * mp.erfc(x), [in_turn(sizes(-3, 8), -sizes(-3, 1.4))]),
        "erfcinv(a)": (inverse_of(mp.erfc, "erfcinv"), [2 * chances]),
        "ndtr(a)": (value_of(normal_tail), [signed(-3, 1.57)]),
        "log_ndtr(a)": (log_of(normal_tail), [in_turn(-sizes(-3, 8), sizes(-3, 1.5))]),
        "ndtri(a)": (inverse_of(mp.ncdf, "ndtri"), [chances]),
        "ndtri_exp(a)": (inverse_of(log_of(normal_tail), "ndtri_exp"), [-sizes(-20, 8)]),
        "owens_t(a, b)": (owens_t, [sizes(-3, 1.5), b]),
        "sinc(a)": (mp.sincpi, [signed(-6, 2.9)]),
        "gamma(a)": (mp.gamma, [signed(-3, 2.2)]),
        "beta(a, b)": (mp.beta, [signed(-3, 2.1), sizes(-2.9, 2.2)]),
        "betaln(a, b)": (lambda a, b: mp.log(mp.beta(a, b)), [a, b]),
        "gammainc(a, b)": (value_of(gamma_tail), gammas),
        "gammaincc(a, b)": (value_of(gamma_tail, upper=True), gammas),
        "log(gammainc(a, b))": (log_of(gamma_tail), gammas),
        "log(gammaincc(a, b))": (log_of(gamma_tail, upper=True), gammas),
        "betainc(a, b, c)": (value_of(beta_tail), betas),
        "log(betainc(a, b, c))": (log_of(beta_tail), betas),
        "log1p(-betainc(a, b, c))": (log_of(beta_tail, upper=True), betas),
        "gammaincinv(a, b)": (inverse_of(value_of(gamma_tail), "gammaincinv"), [shapes[0], levels]),
        "betaincinv(a, b + 1, c)": (
            lambda a, b, p: inverse_of(value_of(beta_tail), "betaincinv")(a, b + 1, p),
            [*shapes, levels],
        ),
        "i0(a)": (lambda x: mp.besseli(0, x), [signed(-3, 2.85)]),
        "i1(a)": (lambda x: mp.besseli(1, x), [signed(-3, 2.85)]),
        "i0e(a)": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [signed()]),
        "i1e(a)": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [signed()]),
        "ive(a, b)": (lambda v, x: mp.besseli(v, x, maxterms=10**6) * mp.exp(-x), [signed(-2.9, 2.9), b]),
        "hyp2f1(a, b, c, d)": (
            lambda *point: mp.hyp2f1(*point, maxterms=10**5),
            [a, sizes(-2.9, 2.5), sizes(-2.8, 2.9), in_turn(unit, -sizes(), 1 - sizes(-9, -1), -sizes(0, 9))],
        ),
        "kve(a, b)": (lambda v, x: mp.besselk(v, x) * mp.exp(x), [signed(-2.9, 2.2), b]),
    }

/* The special functions that libm lacks, in double precision. Part of scalar.h. */

SO_INLINE f64 so_gammaln(f64 x) { return __builtin_isinf(x) ? x : so_lgamma(x); }

/* Halley's method on erf, or in the tails on erfc, from an estimate that is good to two digits. */
SO_OUTLINE f64 so_erfinv(f64 y) {
    const f64 half_root_pi = 0.886226925452758013649;
    f64 size = SO_MATH(fabs)(y);
    if (!(size < 1)) return size == 1 ? y * __builtin_inf() : __builtin_nan("");
    if (size < 0x1p-27) return y * half_root_pi + 0; /* SciPy gives 0 for -0 */

    /* Invert erf(x)^2 ~ 1 - exp(-x^2 (4/pi + k x^2) / (1 + k x^2)), a quadratic in x^2. */
    const f64 k = 0.147;
    f64 w = -SO_MATH(log1p)(-size * size), b = 2 / SO_PI - k * w / 2;
    f64 x = SO_MATH(sqrt)(w / (SO_MATH(sqrt)(b * b + k * w) + b));
    for (int i = 0; i < 3; i++) {
        f64 excess = size < 0.5 ? SO_MATH(erf)(x) - size : (1 - size) - SO_MATH(erfc)(x);
        f64 newton = excess * half_root_pi * SO_MATH(exp)(x * x);
        x -= newton / (1 + x * newton);
    }
    return SO_MATH(copysign)(x, y);
}

/* B(2k) for k = 1, 2, ...: the coefficients of the asymptotic series below. */
#define SO_BERNOULLI_COUNT 9
SO_TABLE f64 so_bernoulli[SO_BERNOULLI_COUNT] = {
    1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6, -3617.0 / 510, 43867.0 / 798};

/* log(x) - digamma(x), for x >= 8. */
SO_INLINE f64 so_digamma_series(f64 x) {
    f64 inverse_square = 1 / x / x, series = 0;
    for (int k = SO_BERNOULLI_COUNT; k > 0; k--)
        series = (series + so_bernoulli[k - 1] / (2 * k)) * inverse_square;
    return 0.5 / x + series;
}

/* Down from between 8 and 9 by the recurrence. The steps cancel most of log(8), so what each subtraction
 * loses to rounding is kept in `low`. */
SO_INLINE f64 so_digamma_positive(f64 x) {
    if (x >= 8) return __builtin_isinf(x) ? x : SO_MATH(log)(x) - so_digamma_series(x);
    f64 fraction = x - (int)x, high = 0x1.0a2b23f3p+1; /* the leading bits of log(8) */
    f64 low = (3.3963383512730673e-10 + SO_MATH(log1p)(fraction / 8)) - so_digamma_series(8 + fraction);
    for (int k = 7 - (int)x; k > 0; k--) {
        f64 step = 1 / (x + k), next = high - step;
        low += (high - next) - step;
        high = next;
    }
    return (high - 1 / x) + low;
}

/* pi cot(pi x) for x in (0, 1/2], in forms that do not magnify the rounding of the angle. */
SO_INLINE f64 so_pi_cot_pi(f64 x) {
    const f64 pi_low = 0x1.1a62633145c07p-53;
    if (x < 0.25) return SO_PI * x / SO_MATH(tan)(SO_PI * x) / x;
    f64 rest = 0.5 - x, angle = SO_PI * rest, tangent = SO_MATH(tan)(angle);
    f64 lost = SO_MATH(fma)(SO_PI, rest, -angle) + pi_low * rest;
    return SO_MATH(fma)(SO_PI, tangent, pi_low * tangent + SO_PI * lost * (1 + tangent * tangent));
}

SO_OUTLINE f64 so_digamma(f64 x) {
    if (x > 0) return so_digamma_positive(x);
    if (x == 0) return -1 / x;
    f64 offset = x - SO_MATH(rint)(x), size = SO_MATH(fabs)(offset);
    if (!(size > 0)) return __builtin_nan("");
    return so_digamma_positive(1 - x) - SO_MATH(copysign)(so_pi_cot_pi(size), offset);
}

/* (x + k)^-s, corrected for the rounding of the sum, which the power would magnify s times. */
SO_INLINE f64 so_shifted_power(f64 x, f64 k, f64 s) {
    f64 sum = x + k, lost = x > k ? (x - sum) + k : (k - sum) + x;
    return SO_MATH(pow)(sum, -s) * (1 - s * (lost / sum));
}

/* The sum of (x + k)^-s over k >= first, for x + first > 0, by Euler and Maclaurin's formula. */
SO_OUTLINE f64 so_hurwitz_zeta(f64 s, f64 x, int first) {
    f64 start = 9 + 1.5 * s;
    int k = x + first < start ? (int)(start - x) + 1 : first;
    f64 y = x + k, factor = s / (2 * y * y), series = 0;
    for (int j = 1; j <= SO_BERNOULLI_COUNT; j++) {
        series += so_bernoulli[j - 1] * factor;
        factor *= (s + 2 * j - 1) * (s + 2 * j) / ((2 * j + 1) * (2 * j + 2) * y * y);
    }
    f64 sum = so_shifted_power(x, k, s - 1) * (1 / (s - 1) + (0.5 / y + series));
    while (k-- > first) sum += so_shifted_power(x, k, s);
    return sum;
}

/* (-1)^(n + 1) n! zeta(n + 1, x). Beyond n = 170 the factorial is not finite. */
SO_OUTLINE f64 so_polygamma(f64 n, f64 x) {
    if (!(n >= 1 && n <= 170) || x != x) return n == 0 ? so_digamma(x) : __builtin_nan("");
    f64 s = n + 1, parity = (int)n % 2 ? 1 : -1, scale = parity;
    for (int k = 2; k <= n; k++) scale *= k;
    if (x > 0) return scale * (__builtin_isinf(x) ? 0 : so_hurwitz_zeta(s, x, 0));
    if (x == SO_MATH(rint)(x)) return scale * __builtin_inf();

    /* Reflection: the sum over all integers k has period 1, and the terms with k < 0 are taken off it. */
    f64 offset = x - SO_MATH(rint)(x);
    f64 periodic = (SO_MATH(pow)(offset, -s) + parity * so_hurwitz_zeta(s, -offset, 1));
    periodic += so_hurwitz_zeta(s, offset, 1);
    return scale * (periodic - parity * so_hurwitz_zeta(s, -x, 1));
}

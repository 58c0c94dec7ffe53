/* The error functions and the gamma functions. A template of vector_math.h. */

/* 1 - exp(-g) for g = -log(erfc|x|): one smooth curve serves from 0 to where erf is 1. */
SO_INLINE Vec FN(erf)(Vec x) {
    Vec size = FN(at_most)(SPLAT(BY_WIDTH(4, 6)), FN(abs)(x));
    return FN(copysign)(FN(expm1_bounded)(FN(fma)(-size, POLYNOMIAL(erf, size), -size)), x);
}

#if SO_HAS_FMA
SO_INLINE Vec FN(erfc)(Vec x) {
    Vec size = FN(at_most)(SPLAT(BY_WIDTH(10.25, 28)), FN(abs)(x));
    Vec u = size / (size + 3), excess = u * POLYNOMIAL(erfc, FN(fma)(u, SPLAT(2), SPLAT(-1)));

    /* exp(x^2) erfc(x) = (1 + excess) / (1 + 2 x), with a correction for the rounding of both sums. */
    Vec inverse = 1 / FN(fma)(size, SPLAT(2), SPLAT(1)), scaled = FN(fma)(excess, inverse, inverse);
    scaled = FN(fma)((FN(fma)(scaled, size * -2, SPLAT(1)) - scaled) + excess, inverse, scaled);

    FN(pair) exponent = FN(exact_product)(size, -size);
    Vec tail = FN(exp_general)(exponent.high, exponent.low, scaled, -0.0);
    return FN(select)(x < 0, 2 - tail, tail);
}
#else
LANEWISE_1(erfc, erfc)
#endif

PATCH(erfinv)

/* The polynomial reaches |y| = 0.9992. */
SO_INLINE Vec FN(erfinv)(Vec y) {
    Vec t = -3 - FN(log)((1 - y) * (1 + y)), result = FN(fma)(y, POLYNOMIAL(erfinv, t), SPLAT(0));
    return PATCHED(erfinv, result, y, t, 3.5);
}

/* x where it is positive, and otherwise inf: the lanes that the gamma functions leave to the scalar code. */
SO_INLINE Vec FN(if_positive)(Vec x) { return FN(select)(x > 0, x, SPLAT(SO_INFINITY)); }

PATCH(gammaln)

/* Stirling's series from 4.5. Below it, the recurrence leads to 2 + t with |t| <= 1/2. They share one log. */
SO_INLINE Vec FN(gammaln)(Vec x) {
    Mask large = x > SPLAT(4.5);
    Vec whole = FN(rint)(x), t = x - whole, down = FN(select)(whole > 3, (x - 1) * (x - 2), x - 1);
    Vec up = FN(select)(whole < 1, FN(fma)(x, x, x), FN(select)(whole < 2, x, SPLAT(1)));
    FN(parts) parts = FN(split)(FN(select)(large, x, FN(select)(whole > 2, down, up)));
    Vec low = FN(fma)(parts.exponent, SPLAT(SO_LN2_LOW), FN(log1p_reduced)(parts.mantissa - 1));
    Vec high = parts.exponent * SPLAT(SO_LN2_HIGH), logarithm = high + low;

    Vec small = FN(fma)(t, POLYNOMIAL(gammaln, t), FN(select)(whole > 2, logarithm, 0 - logarithm));
    Vec u = 1 / x, rest = FN(fma)(u, POLYNOMIAL(stirling, FN(square)(u)), SPLAT(0.418938533204672741780));
    Vec result = FN(select)(large, FN(fma)(x - SPLAT(0.5), (high - 1) + low, rest), small);
    return PATCHED(gammaln, result, x, FN(if_positive)(x), SO_INFINITY);
}

PATCH(digamma)

/* Two steps of the recurrence, and a polynomial in place of the asymptotic series. */
SO_INLINE Vec FN(digamma)(Vec x) {
    Vec u = 1 / (x + 2), series = FN(fma)(u, POLYNOMIAL(digamma, FN(square)(u)), SPLAT(0.5));
    FN(parts) parts = FN(split)(x + 2);
    Vec low = FN(fma)(parts.exponent, SPLAT(SO_LN2_LOW), FN(log1p_reduced)(parts.mantissa - 1));
    Vec high = FN(fma)(parts.exponent, SPLAT(SO_LN2_HIGH), -1 / x);
    Vec result = high + (low - FN(fma)(u, series, 1 / (x + 1)));
    return PATCHED(digamma, result, x, FN(if_positive)(x), SO_INFINITY);
}

SO_OUTLINE Vec FN(polygamma_patch)(Vec result, Vec n, Vec x) {
    for (int l = 0; l < SO_LANES; l++)
        if (!(n[l] == 1 && x[l] > 0)) result[l] = SCALAR(polygamma)(n[l], x[l]);
    return result;
}

/* Only the first order, at positive x, is common enough for a polynomial. It goes as digamma does. */
SO_INLINE Vec FN(polygamma)(Vec n, Vec x) {
    Vec u = 1 / (x + 2), series = FN(fma)(u, POLYNOMIAL(trigamma, FN(square)(u)), SPLAT(0.5));
    Vec result = FN(fma)(u * series, u, u) + (1 / (x + 1) / (x + 1) + 1 / x / x);
    if (FN(all_less)(SPLAT(0), FN(select)(n == 1, x, SPLAT(0)))) return result;
    return FN(polygamma_patch)(result, n, x);
}

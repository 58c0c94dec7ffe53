/* The logarithm, and the functions made of it and the exponential. A template of vector_math.h. */

/* log1p(f) = log((1 + s) / (1 - s)) for s = f / (2 + f). As 2 s = f - s f, the rounding of s touches only
 * a small correction to f. */
#define LOG1P_SERIES(terms, f)                                              \
    ({                                                                      \
        Vec s = f / (f + 2), z = FN(square)(s);                             \
        FN(fma)(-s, FN(fma)(-z, POLYNOMIAL(terms, z), f), f);               \
    })

SO_INLINE Vec FN(log1p_reduced)(Vec f) { return LOG1P_SERIES(log, f); }   /* f in [-1/4, 1/2] */
SO_INLINE Vec FN(log1p_unit)(Vec f) { return LOG1P_SERIES(log_wide, f); } /* f in [0, 1] */

#undef LOG1P_SERIES

SO_INLINE Vec FN(log)(Vec x) {
    FN(parts) parts = FN(split)(x);
#if SO_USE_TABLES
    Vec index = FN(fma)(parts.mantissa, SPLAT(20), SPLAT(SO_ROUNDER));
    Vec r = FN(fma)(parts.mantissa, FN(look_up)(SCALAR(reciprocal_table), index), SPLAT(-1));
    Vec coarse = FN(fma)(parts.exponent, SPLAT(SO_LN2), FN(look_up)(SCALAR(log_table), index));
    return FN(fma)(FN(fma)(POLYNOMIAL(log_fine, r), r, SPLAT(1)), r, coarse);
#else
    return FN(fma)(parts.exponent, SPLAT(SO_LN2), FN(log1p_reduced)(parts.mantissa - 1));
#endif
}

SO_INLINE Vec FN(log2)(Vec x) {
    FN(parts) parts = FN(split)(x);
    return FN(fma)(FN(log1p_reduced)(parts.mantissa - 1), SPLAT(SO_LOG2_E), parts.exponent);
}

/* log10(2) is in two parts, so that powers of ten give whole numbers. */
SO_INLINE Vec FN(log10)(Vec x) {
    FN(parts) parts = FN(split)(x);
    Vec low = parts.exponent * SPLAT(BY_WIDTH(4.6050389811952137389e-6, 1.1451100898021838691e-10));
    low = FN(fma)(FN(log1p_reduced)(parts.mantissa - 1), SPLAT(0.434294481903251827651), low);
    return FN(fma)(parts.exponent, SPLAT(BY_WIDTH(0x1.344p-2, 0x1.34413508p-2)), low);
}

/* log(x + tail), for a tail of at most a few ulp of x. It is ignored when x is far from 1. */
SO_INLINE Vec FN(log_of_sum)(Vec x, Vec tail) {
    FN(parts) parts = FN(split)(x);
    tail = FN(select)(FN(abs)(parts.exponent) < 30, tail * FN(two_to)(-parts.exponent), SPLAT(0));
    return FN(fma)(parts.exponent, SPLAT(SO_LN2), FN(log1p_reduced)((parts.mantissa - 1) + tail));
}

SO_INLINE Vec FN(log1p)(Vec x) {
    Vec sum = x + 1;
    return FN(signed_like)(FN(log_of_sum)(sum, x - (sum - 1)), x);
}

SO_INLINE Vec FN(softplus)(Vec x) {
    /* -|x|, but for a large x stopping well short of a subnormal exponential that would be lost anyway. */
    Vec if_positive = FN(at_least)(SPLAT(SO_EXP_VANISHES), -x);
    Vec exponent = FN(at_most)(if_positive, FN(at_least)(SPLAT(-SO_EXP_LIMIT), x));
    return FN(at_least)(SPLAT(0), x) + FN(log1p_unit)(FN(exp_bounded)(exponent));
}

SO_INLINE Vec FN(logaddexp)(Vec a, Vec b) {
    Vec larger = FN(at_least)(a, b), smaller = FN(at_most)(b, a);
    Vec gap = smaller - larger, back = gap - smaller;
    Vec lost = (smaller - (gap - back)) - (larger + back); /* the rounding of gap, which exp would magnify */
    lost = FN(select)(gap > -SO_EXP_LIMIT, lost, SPLAT(0));
    gap = FN(select)(a == b, SPLAT(0), FN(at_least)(SPLAT(-SO_EXP_LIMIT), gap)); /* inf - inf */
    return larger + FN(log1p_unit)(FN(exp_general)(gap, lost, SPLAT(1), -0.0));
}

/* log(-expm1(x)), with what the rounding of expm1 loses of a small exp(x) put back. */
SO_INLINE Vec FN(log1mexp)(Vec x) {
    FN(reduced) parts = FN(reduce_by_ln2)(FN(clamp)(x, -SO_EXP_LIMIT, 1), 1);
    Vec fraction = FN(expm1_reduced)(parts.r), power = FN(scale)(SPLAT(1), parts.n);
    Vec rest = FN(fma)(-power, fraction, 1 - power);
    Vec lost = FN(select)(rest > SPLAT(0.5), (1 - rest) - FN(scale)(fraction + 1, parts.n), SPLAT(0));
    return -FN(abs)(FN(log_of_sum)(rest, lost));
}

/* Beyond `huge`, where squares could overflow, arcsinh and arccosh are log(x) + log(2). */
SO_INLINE Vec FN(arcsinh)(Vec x) {
    Vec size = FN(abs)(x), root = FN(sqrt)(FN(fma)(size, size, SPLAT(1)));
    Mask huge = size > SPLAT(0x1p60);
    Vec result = FN(log1p)(FN(select)(huge, size, FN(fma)(size, size / (root + 1), size)));
    return FN(signed_like)(FN(select)(huge, result + SPLAT(SO_LN2), result), x);
}

SO_INLINE Vec FN(arccosh)(Vec x) {
    Vec excess = FN(at_least)(SPLAT(-1), x - 1); /* below 1, the root is always of a negative number */
    Mask huge = x > SPLAT(0x1p60);
    Vec result = FN(log1p)(FN(select)(huge, x, excess + FN(sqrt)(FN(fma)(excess, excess, excess + excess))));
    return FN(select)(huge, result + SPLAT(SO_LN2), result);
}

SO_INLINE Vec FN(arctanh)(Vec x) {
    Vec size = FN(abs)(x);
    return FN(signed_like)(FN(log1p)((size + size) / (1 - size)) * SPLAT(0.5), x);
}

/* The exponential, and the functions made of it alone. A template of vector_math.h. */

#ifndef SO_EXP_LIMIT
#define SO_EXP_LIMIT BY_WIDTH(170, 1400)   /* exp is long since 0 or inf, yet `scale` is within its range */
#define SO_EXP_VANISHES BY_WIDTH(-20, -40) /* exp is lost when added to 1 */
#endif

/* x = n log(2) + r, where n is the nearest multiple of `step`, also held in the low bits of `index`. */
typedef struct { Vec n, r, index; } FN(reduced);

SO_INLINE FN(reduced) FN(reduce_by_ln2)(Vec x, Elem step) {
    Vec rounder = SPLAT(SO_ROUNDER * step), index = FN(fma)(x, SPLAT(SO_LOG2_E), rounder);
    Vec n = index - rounder;
    return (FN(reduced)){n, FN(fma)(n, SPLAT(-SO_LN2_LOW), FN(fma)(n, SPLAT(-SO_LN2_HIGH), x)), index};
}

/* factor exp(x + tail) 2^shift, for |x| <= SO_EXP_LIMIT, a tail far below 1, and a small whole shift.
 * Pass -0.0 for no tail or shift: the compiler then drops the addition. */
SO_INLINE Vec FN(exp_general)(Vec x, Vec tail, Vec factor, Elem shift) {
#if SO_USE_TABLES
    FN(reduced) parts = FN(reduce_by_ln2)(x, 0.0625);
    Vec r = parts.r + tail, base = FN(look_up)(SCALAR(exp_table), parts.index) * factor;
    return FN(scale)(FN(fma)(base * r, POLYNOMIAL(exp_fine, r), base), parts.n + shift); /* floors n */
#else
    FN(reduced) parts = FN(reduce_by_ln2)(x, 1);
    Vec r = parts.r + tail;
    return FN(scale)(FN(fma)(factor * r, POLYNOMIAL(exp, r), factor), parts.n + shift);
#endif
}

SO_INLINE Vec FN(exp_bounded)(Vec x) { return FN(exp_general)(x, SPLAT(-0.0), SPLAT(1), -0.0); }
SO_INLINE Vec FN(exp)(Vec x) { return FN(exp_bounded)(FN(clamp)(x, -SO_EXP_LIMIT, SO_EXP_LIMIT)); }

SO_INLINE Vec FN(exp2)(Vec x) {
    x = FN(clamp)(x, BY_WIDTH(-250, -2000), BY_WIDTH(250, 2000));
#if SO_USE_TABLES
    Vec index = x + SPLAT(SO_ROUNDER / 16), n = index - SPLAT(SO_ROUNDER / 16), r = x - n;
    Vec base = FN(look_up)(SCALAR(exp_table), index);
    return FN(scale)(FN(fma)(base * r, POLYNOMIAL(exp2_fine, r), base), n);
#else
    Vec n = (x + SPLAT(SO_ROUNDER)) - SPLAT(SO_ROUNDER), r = x - n;
    return FN(scale)(FN(fma)(r, POLYNOMIAL(exp2, r), SPLAT(1)), n);
#endif
}

SO_INLINE Vec FN(sigmoid)(Vec x) {
    return 1 / (1 + FN(exp_bounded)(FN(clamp)(-x, SO_EXP_VANISHES, SO_EXP_LIMIT)));
}

/* expm1(r), for the r of a reduction by whole steps. */
SO_INLINE Vec FN(expm1_reduced)(Vec r) { return FN(fma)(r * POLYNOMIAL(expm1, r), r, r); }

/* expm1(x), for |x| < 80. The sign of a zero is lost. */
SO_INLINE Vec FN(expm1_bounded)(Vec x) {
    FN(reduced) parts = FN(reduce_by_ln2)(x, 1);
    Vec power = (Vec)(((Bits)parts.index << SO_MANTISSA_BITS) + (Bits)SPLAT(1));
    return FN(fma)(power, FN(expm1_reduced)(parts.r), power - 1);
}

SO_INLINE Vec FN(expm1)(Vec x) {
    FN(reduced) parts = FN(reduce_by_ln2)(FN(clamp)(x, SO_EXP_VANISHES, SO_EXP_LIMIT), 1);
    Vec offset = 1 - FN(two_to)(-FN(at_most)(SPLAT(100), parts.n));
    return FN(signed_like)(FN(scale)(FN(expm1_reduced)(parts.r) + offset, parts.n), x);
}

SO_INLINE Vec FN(tanh)(Vec x) {
    Vec size = FN(at_most)(SPLAT(-SO_EXP_VANISHES / 2), FN(abs)(x)), grown = FN(expm1_bounded)(size + size);
    return FN(signed_like)(grown / (grown + 2), x);
}

SO_INLINE Vec FN(cosh)(Vec x) {
    Vec half = FN(exp_general)(FN(at_most)(SPLAT(SO_EXP_LIMIT), FN(abs)(x)), SPLAT(-0.0), SPLAT(1), -1);
    return half + SPLAT(0.25) / half;
}

/* With e = expm1(|x|), sinh is e - e^2 / (2 e + 2). Once exp(-|x|) is lost, it is exp(|x|) / 2. */
SO_INLINE Vec FN(sinh)(Vec x) {
    Vec size = FN(at_most)(SPLAT(SO_EXP_LIMIT), FN(abs)(x));
    FN(reduced) parts = FN(reduce_by_ln2)(size, 1);
    Vec fraction = FN(expm1_reduced)(parts.r), power = FN(two_to)(parts.n);
    Vec grown = FN(fma)(power, fraction, power - 1);
    Vec moderate = FN(fma)(grown / (grown + 1), grown * SPLAT(-0.5), grown);
    Vec large = FN(scale)(fraction + 1, parts.n - 1);
    return FN(signed_like)(FN(select)(size < -SO_EXP_VANISHES, moderate, large), x);
}

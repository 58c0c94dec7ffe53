/* Powers and roots. A template of vector_math.h. */

SO_INLINE Vec FN(hypot)(Vec a, Vec b) {
    Vec x = FN(abs)(a), y = FN(abs)(b), larger = FN(at_least)(x, y);
    Vec up = SPLAT(BY_WIDTH(0x1p90, 0x1p600)), one = SPLAT(1);
    Mask huge = larger > SPLAT(BY_WIDTH(0x1p60, 0x1p500)), tiny = larger < SPLAT(BY_WIDTH(0x1p-45, 0x1p-450));
    Vec factor = FN(select)(huge, 1 / up, FN(select)(tiny, up, one));
    Vec inverse = FN(select)(huge, up, FN(select)(tiny, 1 / up, one));
    Vec u = x * factor, v = y * factor, infinity = SPLAT(SO_INFINITY);
    return FN(select)((x == infinity) | (y == infinity), infinity, FN(sqrt)(FN(fma)(u, u, v * v)) * inverse);
}

/* Halley's method triples the nine correct bits of the polynomial. */
SO_INLINE Vec FN(cbrt)(Vec x) {
    FN(parts) parts = FN(split)(FN(abs)(x));
    Vec third = FN(fma)(parts.exponent, SPLAT(1.0 / 3), SPLAT(SO_ROUNDER)) - SPLAT(SO_ROUNDER);
    Vec cube = parts.mantissa * FN(two_to)(FN(fma)(third, SPLAT(-3), parts.exponent));
    Vec root = POLYNOMIAL(cbrt, cube);
#pragma GCC unroll 2
    for (int i = 0; i < BY_WIDTH(1, 2); i++) {
        Vec excess = FN(fma)(root * root, root, -cube);
        root = FN(fma)(-root, excess / FN(fma)(cube, SPLAT(3), excess + excess), root);
    }
    Mask ordinary = FN(abs)(parts.exponent) < SPLAT(SO_INFINITY);
    return FN(select)(ordinary, FN(signed_like)(root * FN(two_to)(third), x), x);
}

#if SO_HAS_FMA

/* A number held as an unevaluated sum, for more precision than one float has. */
typedef struct { Vec high, low; } FN(pair);

SO_INLINE FN(pair) FN(exact_product)(Vec a, Vec b) {
    Vec high = a * b;
    return (FN(pair)){high, FN(fma)(a, b, -high)};
}

SO_INLINE FN(pair) FN(exact_sum)(Vec larger, Vec smaller) {
    Vec high = larger + smaller;
    return (FN(pair)){high, (larger - high) + smaller};
}

/* log(x) with ten more bits, which a power's exponent multiplies away. It is n log(2) + 2 s + s^3 (2/3 + ...)
 * for s = (m - 1) / (m + 1), with the rounding error of each leading operation carried along. */
SO_INLINE FN(pair) FN(log_extended)(Vec x) {
    FN(parts) parts = FN(split)(x);
    Vec top = parts.mantissa - 1;
    FN(pair) bottom = FN(exact_sum)(SPLAT(2), top);
    Vec inverse = 1 / bottom.high, s = top * inverse;
    Vec s_low = FN(fma)(-s, bottom.low, FN(fma)(-s, bottom.high, top)) * inverse;

    FN(pair) square = FN(exact_product)(s, s), cube = FN(exact_product)(square.high, s);
    Vec z = square.high, higher = POLYNOMIAL(log_extended, z), two_thirds = SPLAT(2.0 / 3);
    Vec series = FN(fma)(z, higher, two_thirds);
    Vec series_low = FN(fma)(z, higher, two_thirds - series) + SPLAT(BY_WIDTH(-0x1p-24, 0x1p-53) / 3);
    FN(pair) curve = FN(exact_product)(cube.high, series);

    Vec low = FN(fma)(FN(fma)(square.low, s, cube.low), series, FN(fma)(cube.high, series_low, curve.low));
    low = FN(fma)(s_low + s_low, FN(fma)(z, z + 1, SPLAT(1)), low);
    FN(pair) line = FN(exact_sum)(parts.exponent * SPLAT(SO_LN2_HIGH), s + s);
    FN(pair) sum = FN(exact_sum)(line.high, curve.high);
    return (FN(pair)){sum.high, FN(fma)(parts.exponent, SPLAT(SO_LN2_LOW), low + (line.low + sum.low))};
}

/* exp(x + tail), so nearly rounded correctly that a power which is a float, such as 10^3, comes out exact. */
SO_INLINE Vec FN(exp_extended)(Vec x, Vec tail) {
    Vec n = FN(reduce_by_ln2)(x, 1).n;
    FN(pair) r = FN(exact_sum)(FN(fma)(n, SPLAT(-SO_LN2_HIGH), x), FN(fma)(n, SPLAT(-SO_LN2_LOW), tail));
    FN(pair) line = FN(exact_sum)(SPLAT(1), r.high);
    Vec low = FN(fma)(r.high * POLYNOMIAL(expm1, r.high), r.high, FN(fma)(r.low, line.high, line.low));
    return FN(scale)(line.high + low, n);
}

/* The rules for everything but a positive base and a moderate result. `logarithm` is y log|x|. */
SO_OUTLINE Vec FN(power_special)(Vec x, Vec y, Vec logarithm, Vec result) {
    Vec infinity = SPLAT(SO_INFINITY), half = y * SPLAT(0.5);
    Vec extreme = FN(select)(logarithm < 0, SPLAT(0), logarithm * infinity);
    result = FN(select)(FN(abs)(logarithm) < SO_EXP_LIMIT, result, extreme);
    result = FN(select)((y == 0) | (x == 1) | ((x == -1) & (FN(abs)(y) == infinity)), SPLAT(1), result);
    Mask whole = FN(trunc)(y) == y, odd = whole & (FN(trunc)(half) != half);
    result = FN(select)(odd, FN(signed_like)(result, x), result);
    return FN(select)((x < 0) & (x > -infinity) & ~whole, SPLAT(__builtin_nan("")), result);
}

SO_INLINE Vec FN(power)(Vec x, Vec y) {
    if (FN(all_less)(FN(abs)(y - 2), SPLAT(0x1p-60))) return x * x;
    FN(pair) logarithm = FN(log_extended)(FN(abs)(x)), product = FN(exact_product)(y, logarithm.high);
    FN(pair) exponent = FN(exact_sum)(product.high, FN(fma)(y, logarithm.low, product.low));
    Vec result = FN(exp_extended)(exponent.high, exponent.low);
    Vec size = FN(select)(x < 0, SPLAT(SO_INFINITY), FN(abs)(product.high));
    if (!FN(all_less)(size, SPLAT(SO_EXP_LIMIT))) result = FN(power_special)(x, y, product.high, result);
    return FN(select)(y == 2, x * x, result);
}

#else
LANEWISE_2(power, power)
#endif

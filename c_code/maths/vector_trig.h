/* The trigonometric functions and their inverses. A template of vector_math.h. */

#ifndef SO_PI_1
/* pi as a sum of three floats, and the arguments up to which that is enough. */
#define SO_PI_1 BY_WIDTH(0x1.921fb6p+1, 0x1.921fb54442d18p+1)
#define SO_PI_2 BY_WIDTH(-0x1.777a5cp-24, 0x1.1a62633145c07p-53)
#define SO_PI_3 BY_WIDTH(-0x1.ee59dap-49, -0x1.f1976b7ed8fbcp-109)
#define SO_TRIG_LIMIT BY_WIDTH(0x1p17, 0x1p32)
#endif

/* x + x^3 P(x^2) */
#define ODD_SERIES(terms, x) ({ Vec z = FN(square)(x); FN(fma)(z * POLYNOMIAL(terms, z), x, x); })

#if SO_HAS_FMA

PATCH(sin)
PATCH(cos)
PATCH(tan)

SO_INLINE Vec FN(minus_pi_times)(Vec x, Vec n) {
    return FN(fma)(n, SPLAT(-SO_PI_3), FN(fma)(n, SPLAT(-SO_PI_2), FN(fma)(n, SPLAT(-SO_PI_1), x)));
}

/* The sign bit of (-1)^n, for an n held in the low bits. */
SO_INLINE Vec FN(parity)(Vec index) { return (Vec)((Bits)index << (SO_BITS - 1)); }

SO_INLINE Vec FN(sin)(Vec x) {
    Vec size = FN(abs)(x), index = FN(fma)(size, SPLAT(1 / SO_PI), SPLAT(SO_ROUNDER));
    Vec r = FN(minus_pi_times)(size, index - SPLAT(SO_ROUNDER));
    Vec result = FN(flip)(FN(clamp)(ODD_SERIES(sin, r), -1, 1), FN(flip)(FN(parity)(index), FN(sign_bit)(x)));
    return PATCHED(sin, result, x, size, SO_TRIG_LIMIT);
}

/* cos(x) = (-1)^n sin(x - (n - 1/2) pi). The polynomial may miss 1 by an ulp, which must not show at 0. */
SO_INLINE Vec FN(cos)(Vec x) {
    Vec size = FN(abs)(x), index = FN(fma)(size, SPLAT(1 / SO_PI), SPLAT(0.5)) + SPLAT(SO_ROUNDER);
    Vec r = FN(minus_pi_times)(size, (index - SPLAT(SO_ROUNDER)) - SPLAT(0.5));
    Vec result = FN(clamp)(FN(flip)(ODD_SERIES(sin, r), FN(parity)(index)), -1, 1);
    result = FN(select)(size < SPLAT(BY_WIDTH(0x1p-12, 0x1p-27)), SPLAT(1), result);
    return PATCHED(cos, result, x, size, SO_TRIG_LIMIT);
}

SO_INLINE Vec FN(tan)(Vec x) {
    Vec size = FN(abs)(x), index = FN(fma)(size, SPLAT(1 / SO_PI), SPLAT(SO_ROUNDER / 2));
    Vec r = FN(minus_pi_times)(size, index - SPLAT(SO_ROUNDER / 2)), tangent = ODD_SERIES(tan, r);
    Vec result = FN(flip)(FN(select)((Mask)FN(parity)(index) < 0, -1 / tangent, tangent), FN(sign_bit)(x));
    return PATCHED(tan, result, x, size, SO_TRIG_LIMIT);
}

#else
LANEWISE_1(sin, sin)
LANEWISE_1(cos, cos)
LANEWISE_1(tan, tan)
#endif

/* arcsin(size) up to 1/2. Beyond that, arccos(size) / 2, which is arcsin(sqrt((1 - size) / 2)). */
SO_INLINE Vec FN(arcsin_folded)(Vec size) {
    Mask outer = size > SPLAT(0.5);
    Vec z = FN(select)(outer, FN(fma)(size, SPLAT(-0.5), SPLAT(0.5)), FN(square)(size));
    Vec s = FN(select)(outer, FN(sqrt)(z), size);
    return FN(fma)(z * POLYNOMIAL(arcsin, z), s, s);
}

SO_INLINE Vec FN(arcsin)(Vec x) {
    Vec size = FN(abs)(x), angle = FN(arcsin_folded)(size);
    Vec outer = FN(fma)(angle, SPLAT(-2), SPLAT(SO_PI / 2));
    return FN(signed_like)(FN(select)(size > SPLAT(0.5), outer, angle), x);
}

SO_INLINE Vec FN(arccos)(Vec x) {
    Vec size = FN(abs)(x), angle = FN(signed_like)(FN(arcsin_folded)(size), x);
    Vec outer = FN(fma)(angle, SPLAT(2), FN(select)(x < 0, SPLAT(SO_PI), SPLAT(0)));
    return FN(select)(size > SPLAT(0.5), outer, SPLAT(SO_PI / 2) - angle);
}

SO_INLINE Vec FN(arctan)(Vec x) {
    Vec size = FN(abs)(x), slope = FN(select)(size > 1, 1 / size, size), angle = ODD_SERIES(arctan, slope);
    return FN(signed_like)(FN(select)(size > 1, SPLAT(SO_PI / 2) - angle, angle), x);
}

SO_INLINE Vec FN(arctan2)(Vec y, Vec x) {
    Vec rise = FN(abs)(y), run = FN(abs)(x);
    Mask steep = rise > run;
    Vec slope = FN(select)(steep, run, rise) / FN(select)(steep, rise, run);
    slope = FN(select)(rise == run, FN(select)(run == 0, SPLAT(0), SPLAT(1)), slope); /* 0 / 0, inf / inf */
    Vec angle = FN(signed_like)(ODD_SERIES(arctan, slope), x);
    Vec flat = angle + FN(select)((Mask)x < 0, SPLAT(SO_PI), SPLAT(0));
    return FN(signed_like)(FN(select)(steep, SPLAT(SO_PI / 2) - angle, flat), y);
}

#undef ODD_SERIES

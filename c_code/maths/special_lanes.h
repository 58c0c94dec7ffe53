/* The special functions whose lanes all take one path. A template, in which Vec is f64 or a vector of them. */

/* The normal distribution */

SO_INLINE Vec FN(erfcx_positive)(Vec x) {
    Vec bounded = FN(minimum)(x, SPLAT(0x1p60)), u = bounded / (bounded + 3);
    return FN(fma)(u * 0.5, POLYNOMIAL(erfcx, FN(fma)(u, SPLAT(2), SPLAT(-1))), SPLAT(0.5)) / (x + 0.5);
}

SO_INLINE Vec FN(erfcx)(Vec x) {
    Vec mirrored = FN(erfcx_positive)(FN(abs)(x));
    return FN(select)(x < 0, 2 * FN(exp)(x * x) - mirrored, mirrored);
}

SO_INLINE Vec FN(ndtr)(Vec x) {
    Vec tail = 0.5 * FN(erfcx_positive)(FN(abs)(x) * SO_ROOT_HALF) * FN(exp)(-0.5 * x * x);
    return FN(select)(x > 0, 1 - tail, tail);
}

SO_INLINE Vec FN(log_ndtr)(Vec x) {
    Vec scaled = 0.5 * FN(erfcx_positive)(FN(abs)(x) * SO_ROOT_HALF), exponent = -0.5 * x * x;
    return FN(select)(x > 0, FN(log1p)(-scaled * FN(exp)(exponent)), FN(log)(scaled) + exponent);
}

/* The x at which log(erfc(x)) is -depth, for a depth above 7, by Newton's method. */
SO_OUTLINE Vec FN(far_quantile)(Vec depth) {
    Vec start = FN(sqrt)(depth - FN(log)(SO_ROOT_PI * FN(sqrt)(depth))), x = start;
    for (int i = 0; i < 3; i++) {
        Vec scaled = FN(erfcx_positive)(x);
        x -= ((x * x - depth) - FN(log)(scaled)) * scaled * (SO_ROOT_PI / 2);
    }
    return FN(select)(depth < 0x1p60, x, FN(sqrt)(depth));
}

/* erfinv(y), given also w = -log(1 - y^2), which keeps the digits that y loses near 1. */
SO_INLINE Vec FN(quantile)(Vec y, Vec w) {
    Vec central = y * POLYNOMIAL(erfcinv, w - 3);
    if (FN(all_less)(w, SPLAT(6.5))) return central;
    return FN(select)(w >= 6.5, FN(copysign)(FN(far_quantile)(w + FN(log1p)(FN(abs)(y))), y), central);
}

SO_INLINE Vec FN(erfcinv)(Vec y) { return FN(quantile)(1 - y, -FN(log)(y * (2 - y))); }
SO_INLINE Vec FN(ndtri)(Vec p) { return SO_ROOT_TWO * FN(quantile)(2 * p - 1, -FN(log)(4 * p * (1 - p))); }

SO_INLINE Vec FN(ndtri_exp)(Vec x) {
    Vec doubled = (x + SO_LN2) + 2.3190468138462996e-17; /* what SO_LN2 lacks */
    return SO_ROOT_TWO * FN(quantile)(FN(expm1)(doubled), -doubled - FN(log)(-2 * FN(expm1)(x)));
}

/* The defining integral, up to a <= 1 or to where the integrand vanishes. A larger a is exchanged for 1 / a. */
SO_OUTLINE Vec FN(owens_t)(Vec h, Vec a) {
    Vec size = FN(abs)(a), near = FN(abs)(h), far = FN(select)((h == 0) | (a == 0), SPLAT(0), near * size);
    Vec height = FN(minimum)(FN(select)(size > 1, far, near), SPLAT(40)), rate = -0.5 * height * height;
    Vec end = FN(minimum)(FN(select)(size > 1, 1 / size, size), 8 / height), sum = SPLAT(0);
    for (int k = 0; k < (int)(sizeof so_gauss_nodes_f64 / 8); k++) {
        Vec t = end * so_gauss_nodes_f64[k];
        sum += so_gauss_weights_f64[k] * FN(exp)(rate * (t * t)) / (1 + t * t);
    }
    Vec part = sum * end * (0.5 / SO_PI) * FN(exp)(rate), p = FN(ndtr)(-near), q = FN(ndtr)(-far);
    return FN(copysign)(FN(select)(size > 1, (0.5 * (p + q) - p * q) - part, part), a);
}

/* The gamma and beta functions */

/* By the recurrence from 2 + t, so that small factorials are exact. 200 factors leave the range either way. */
SO_OUTLINE Vec FN(gamma)(Vec x) {
    Vec whole = FN(rint)(x), t = x - whole, inverse = FN(fma)(t, POLYNOMIAL(gamma, t), SPLAT(1));
    Vec count = FN(select)(t == t, FN(minimum)(FN(abs)(whole - 2), SPLAT(200)), SPLAT(0));
    Vec product = FN(select)(whole > 2, 1 / inverse, inverse);
    Vec first = FN(select)(whole > 2, SPLAT(2), SPLAT(1)), step = FN(select)(whole > 2, SPLAT(1), SPLAT(-1));
    for (f64 k = 0; !FN(all_less)(count, SPLAT(k + 0.5)); k++)
        product *= FN(select)(count > k, t + (first + k * step), SPLAT(1));
    Vec result = FN(select)(whole > 2, product, 1 / product);
    result = FN(select)((x <= 0) & (t == 0), FN(select)(x == 0, 1 / x, SPLAT(__builtin_nan(""))), result);
    return FN(select)(x > 200, SPLAT(__builtin_inf()), result);
}

/* What Stirling's formula lacks of gammaln(x), from SO_STIRLING_FROM. */
SO_INLINE Vec FN(stirling_rest)(Vec x) {
    Vec u = 1 / x;
    return u * POLYNOMIAL(stirling_rest, u * u);
}

/* Where the poles at a whole a <= 0 and at a + b cancel, 1 - a - b, whose beta with b has the same size. Else a. */
SO_INLINE Vec FN(past_poles)(Vec a, Vec b) {
    return FN(select)((a == FN(floor)(a)) & (b == FN(floor)(b)) & (b > 0) & (a + b <= 0), 1 - a - b, a);
}

SO_OUTLINE Vec FN(betaln)(Vec a, Vec b) {
    Vec one = FN(past_poles)(a, b), other = FN(past_poles)(b, a);
    Vec low = FN(minimum)(one, other), high = FN(maximum)(one, other), sum = low + high;
    Vec least = FN(minimum)(high, sum), ratio = SPLAT(0); /* gammaln(high) - gammaln(sum) */
    if (!FN(all_less)(least, SPLAT(SO_STIRLING_FROM))) {
        ratio = (low - (high - 0.5) * FN(log1p)(low / high)) - low * FN(log)(sum);
        ratio += FN(stirling_rest)(high) - FN(stirling_rest)(sum);
        ratio = FN(select)(high == __builtin_inf(), -low * high, ratio);
    }
    if (!FN(all_less)(SPLAT(SO_STIRLING_FROM), least))
        ratio = FN(select)(least >= SO_STIRLING_FROM, ratio, FN(gammaln)(high) - FN(gammaln)(sum));
    Vec result = FN(gammaln)(low) + ratio;
    return FN(select)(((low <= 0) & (low == FN(floor)(low))) | ((high <= 0) & (high == FN(floor)(high))),
                      SPLAT(__builtin_inf()), result);
}

/* 1 for an odd floor, and otherwise 0. */
SO_INLINE Vec FN(odd_floor)(Vec x) { return FN(floor)(x) - 2 * FN(floor)(x * 0.5); }
SO_INLINE Vec FN(gamma_sign)(Vec x) { return FN(select)((x < 0) & (FN(odd_floor)(x) != 0), SPLAT(-1), SPLAT(1)); }

SO_INLINE Vec FN(beta)(Vec a, Vec b) {
    Vec size = FN(exp)(FN(betaln)(a, b)), low = FN(minimum)(a, b);
    if (FN(all_less)(SPLAT(0), low)) return size;
    Vec sign = FN(gamma_sign)(a) * FN(gamma_sign)(b) * FN(gamma_sign)(a + b);
    return FN(select)(size == __builtin_inf(), size, sign * size);
}

/* Bessel functions. Each has a polynomial up to 12, and its scaled form has one beyond. */

SO_INLINE Vec FN(bessel_scaled)(Vec size, Vec near, Vec far) {
    return FN(select)(size <= 12, near * FN(exp)(-size), far / FN(sqrt)(size));
}

/* The exponential comes in halves, as it overflows before the result does. */
SO_INLINE Vec FN(bessel_unscaled)(Vec size, Vec near, Vec far) {
    Vec half = FN(exp)(0.5 * size);
    return FN(select)(size <= 12, near, far / FN(sqrt)(size) * half * half);
}

#define BESSEL(name, order, form, odd_factor, sign)                                                   \
    SO_INLINE Vec FN(name)(Vec x) {                                                                   \
        Vec size = FN(abs)(x), near = odd_factor * POLYNOMIAL(order##_near, x * x);                   \
        return FN(copysign)(FN(bessel_##form)(size, near, POLYNOMIAL(order##_far, 1 / size)), sign); \
    }
BESSEL(i0, i0, unscaled, 1, size)
BESSEL(i0e, i0, scaled, 1, size)
BESSEL(i1, i1, unscaled, size, x)
BESSEL(i1e, i1, scaled, size, x)
#undef BESSEL

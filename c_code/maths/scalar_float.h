/* The scalar functions of one float type: a template that scalar_width.h includes for each `Elem`. */

#if SO_BITS == 32
#define LIBM(name) SO_MATH(name##f)
#else
#define LIBM(name) SO_MATH(name)
#endif

/* On a CPU, generated code calls the long ones only for rare lanes. A GPU has no others. */
#define UNARY(name, c_name) SO_INLINE Elem SCALAR(name)(Elem x) { return LIBM(c_name)(x); }
#define BINARY(name, c_name) SO_INLINE Elem SCALAR(name)(Elem a, Elem b) { return LIBM(c_name)(a, b); }
UNARY(abs, fabs) UNARY(sqrt, sqrt) UNARY(floor, floor) UNARY(ceil, ceil) UNARY(trunc, trunc) UNARY(rint, rint)
UNARY(exp, exp) UNARY(exp2, exp2) UNARY(expm1, expm1) UNARY(cbrt, cbrt) UNARY(erf, erf) UNARY(erfc, erfc)
UNARY(log, log) UNARY(log2, log2) UNARY(log10, log10) UNARY(log1p, log1p)
UNARY(sin, sin) UNARY(cos, cos) UNARY(tan, tan) UNARY(arcsin, asin) UNARY(arccos, acos) UNARY(arctan, atan)
UNARY(sinh, sinh) UNARY(cosh, cosh) UNARY(tanh, tanh)
UNARY(arcsinh, asinh) UNARY(arccosh, acosh) UNARY(arctanh, atanh)
BINARY(copysign, copysign) BINARY(fmod, fmod) BINARY(power, pow) BINARY(arctan2, atan2) BINARY(hypot, hypot)
#undef UNARY
#undef BINARY

SO_INLINE Elem SCALAR(erfinv)(Elem x) { return so_erfinv(x); }
SO_INLINE Elem SCALAR(gammaln)(Elem x) { return so_gammaln(x); }
SO_INLINE Elem SCALAR(digamma)(Elem x) { return so_digamma(x); }
SO_INLINE Elem SCALAR(polygamma)(Elem n, Elem x) { return so_polygamma(n, x); }

SO_INLINE Elem SCALAR(fma)(Elem a, Elem b, Elem c) { return SO_HAS_FMA ? LIBM(fma)(a, b, c) : a * b + c; }
SO_INLINE Elem SCALAR(sign)(Elem x) { return x != x ? x : (x > 0) - (x < 0); }

/* One instruction, and a test for NaN. The empty statement keeps that test a branch, which is always
 * predicted: gcc would otherwise select through integer registers, on the critical path of a reduction. */
#ifdef SO_DEVICE
#define UNLESS_NAN(x, if_nan, otherwise) (x != x ? if_nan : otherwise)
#elif defined(__x86_64__) && !defined(__clang__)
#define UNLESS_NAN(x, if_nan, otherwise) \
    (__builtin_expect(x != x, 0) ? ({ __asm__ volatile(""); if_nan; }) : otherwise)
#else
#define UNLESS_NAN(x, if_nan, otherwise) ({ Elem usual = otherwise; x != x ? if_nan : usual; })
#endif

SO_INLINE Elem SCALAR(maximum)(Elem a, Elem b) { return UNLESS_NAN(a, a, (a > b ? a : b)); }
SO_INLINE Elem SCALAR(minimum)(Elem a, Elem b) { return UNLESS_NAN(a, a, (a < b ? a : b)); }
SO_INLINE Elem SCALAR(fmax)(Elem a, Elem b) { return UNLESS_NAN(b, a, (a > b ? a : b)); }
SO_INLINE Elem SCALAR(fmin)(Elem a, Elem b) { return UNLESS_NAN(b, a, (a < b ? a : b)); }

SO_INLINE Elem SCALAR(remainder)(Elem a, Elem b) {
    Elem rest = LIBM(fmod)(a, b);
    if (rest == 0) return LIBM(copysign)((Elem)0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

/* Not floor(a / b), which disagrees with `remainder` when the quotient rounds up to a whole number. */
SO_INLINE Elem SCALAR(floor_divide)(Elem a, Elem b) {
    if (b == 0) return a / b;
    Elem rest = LIBM(fmod)(a, b);
    Elem nearly_whole = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    if (nearly_whole == 0) return LIBM(copysign)((Elem)0, a / b);
    Elem whole = LIBM(floor)(nearly_whole);
    return nearly_whole - whole > (Elem)0.5 ? whole + 1 : whole;
}

SO_INLINE Elem SCALAR(sigmoid)(Elem x) { return 1 / (1 + LIBM(exp)(-x)); }
SO_INLINE Elem SCALAR(softplus)(Elem x) { return (x > 0 ? x : 0) + LIBM(log1p)(LIBM(exp)(-LIBM(fabs)(x))); }

SO_INLINE Elem SCALAR(log1mexp)(Elem x) {
    return x < (Elem)-SO_LN2 ? LIBM(log1p)(-LIBM(exp)(x)) : LIBM(log)(-LIBM(expm1)(x));
}

SO_INLINE Elem SCALAR(logaddexp)(Elem a, Elem b) {
    if (a == b) return a + (Elem)SO_LN2; /* equal infinities have no difference */
    Elem larger = a > b ? a : b, smaller = a > b ? b : a, gap = smaller - larger, back = gap - smaller;
    Elem lost = (smaller - (gap - back)) - (larger + back); /* the rounding of gap, which exp would magnify */
    Elem ratio = LIBM(exp)(gap);
    return larger + LIBM(log1p)(ratio > 0 ? ratio + ratio * lost : ratio);
}

#undef UNLESS_NAN
#undef LIBM
#undef Elem

/* The scalar functions of one float type: a template that scalar.h includes for each `Elem`. */

#if SO_BITS == 32
#define LIBM(name) SO_MATH(name##f)
#else
#define LIBM(name) SO_MATH(name)
#endif

SO_INLINE Elem SCALAR(abs)(Elem x) { return LIBM(fabs)(x); }
SO_INLINE Elem SCALAR(sqrt)(Elem x) { return LIBM(sqrt)(x); }
SO_INLINE Elem SCALAR(floor)(Elem x) { return LIBM(floor)(x); }
SO_INLINE Elem SCALAR(ceil)(Elem x) { return LIBM(ceil)(x); }
SO_INLINE Elem SCALAR(trunc)(Elem x) { return LIBM(trunc)(x); }
SO_INLINE Elem SCALAR(rint)(Elem x) { return LIBM(rint)(x); }
SO_INLINE Elem SCALAR(exp)(Elem x) { return LIBM(exp)(x); }
SO_INLINE Elem SCALAR(exp2)(Elem x) { return LIBM(exp2)(x); }
SO_INLINE Elem SCALAR(expm1)(Elem x) { return LIBM(expm1)(x); }
SO_INLINE Elem SCALAR(log)(Elem x) { return LIBM(log)(x); }
SO_INLINE Elem SCALAR(log2)(Elem x) { return LIBM(log2)(x); }
SO_INLINE Elem SCALAR(log10)(Elem x) { return LIBM(log10)(x); }
SO_INLINE Elem SCALAR(log1p)(Elem x) { return LIBM(log1p)(x); }
SO_INLINE Elem SCALAR(sin)(Elem x) { return LIBM(sin)(x); }
SO_INLINE Elem SCALAR(cos)(Elem x) { return LIBM(cos)(x); }
SO_INLINE Elem SCALAR(tan)(Elem x) { return LIBM(tan)(x); }
SO_INLINE Elem SCALAR(sinh)(Elem x) { return LIBM(sinh)(x); }
SO_INLINE Elem SCALAR(cosh)(Elem x) { return LIBM(cosh)(x); }
SO_INLINE Elem SCALAR(tanh)(Elem x) { return LIBM(tanh)(x); }
SO_INLINE Elem SCALAR(arcsin)(Elem x) { return LIBM(asin)(x); }
SO_INLINE Elem SCALAR(arccos)(Elem x) { return LIBM(acos)(x); }
SO_INLINE Elem SCALAR(arctan)(Elem x) { return LIBM(atan)(x); }
SO_INLINE Elem SCALAR(arcsinh)(Elem x) { return LIBM(asinh)(x); }
SO_INLINE Elem SCALAR(arccosh)(Elem x) { return LIBM(acosh)(x); }
SO_INLINE Elem SCALAR(arctanh)(Elem x) { return LIBM(atanh)(x); }
SO_INLINE Elem SCALAR(cbrt)(Elem x) { return LIBM(cbrt)(x); }
SO_INLINE Elem SCALAR(erf)(Elem x) { return LIBM(erf)(x); }
SO_INLINE Elem SCALAR(erfc)(Elem x) { return LIBM(erfc)(x); }
SO_INLINE Elem SCALAR(copysign)(Elem a, Elem b) { return LIBM(copysign)(a, b); }
SO_INLINE Elem SCALAR(fmod)(Elem a, Elem b) { return LIBM(fmod)(a, b); }
SO_INLINE Elem SCALAR(power)(Elem a, Elem b) { return LIBM(pow)(a, b); }
SO_INLINE Elem SCALAR(arctan2)(Elem a, Elem b) { return LIBM(atan2)(a, b); }
SO_INLINE Elem SCALAR(hypot)(Elem a, Elem b) { return LIBM(hypot)(a, b); }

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
#undef SO_BITS

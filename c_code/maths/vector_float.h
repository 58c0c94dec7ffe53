/* The basic vector functions of one float type: a template that vector_width.h includes for each `Elem`. */

#include "vector_lanes.h"

SO_INLINE Vec FN(abs)(Vec x) { return (Vec)((Bits)x & ~(Bits)SPLAT(-0.0)); }
SO_INLINE Vec FN(sign_bit)(Vec x) { return (Vec)((Bits)x & (Bits)SPLAT(-0.0)); }
SO_INLINE Vec FN(copysign)(Vec a, Vec b) { return (Vec)((Bits)FN(abs)(a) | (Bits)FN(sign_bit)(b)); }

SO_INLINE Vec FN(sign)(Vec x) {
    return FN(select)(x == x, FN(select)(x != 0, FN(copysign)(SPLAT(1), x), SPLAT(0)), x);
}

SO_INLINE Vec FN(fma)(Vec a, Vec b, Vec c) {
#if !SO_HAS_FMA
    return a * b + c;
#elif defined(__clang__)
#pragma clang fp contract(on)
    return a * b + c;
#elif ON_SSE && BYTES == 64
    return BY_WIDTH(__builtin_ia32_vfmaddps512_mask, __builtin_ia32_vfmaddpd512_mask)(a, b, c, -1, 4);
#elif ON_SSE && BYTES == 32
    return BY_WIDTH(__builtin_ia32_vfmaddps256, __builtin_ia32_vfmaddpd256)(a, b, c);
#elif ON_SSE
    return BY_WIDTH(__builtin_ia32_vfmaddps, __builtin_ia32_vfmaddpd)(a, b, c);
#elif ON_NEON && BYTES == 16
    return BY_WIDTH(__builtin_aarch64_fmav4sf, __builtin_aarch64_fmav2df)(a, b, c);
#else
    for (int l = 0; l < SO_LANES; l++) c[l] = SCALAR(fma)(a[l], b[l], c[l]);
    return c;
#endif
}

SO_INLINE Vec FN(sqrt)(Vec x) {
#if ON_SSE && defined(__AVX__)
    return X86_1("vsqrt", x);
#elif ON_SSE
    return SSE_2("sqrt", x, x);
#elif ON_NEON
    return NEON_1("fsqrt", x);
#else
    for (int l = 0; l < SO_LANES; l++) x[l] = SCALAR(sqrt)(x[l]);
    return x;
#endif
}

/* at_least(bound, x) and at_most(bound, x) clamp x by a bound that is not NaN. A NaN in x stays. */
#if ON_SSE && defined(__AVX__)
SO_INLINE Vec FN(at_least)(Vec bound, Vec x) { return X86_2("vmax", bound, x); }
SO_INLINE Vec FN(at_most)(Vec bound, Vec x) { return X86_2("vmin", bound, x); }
#elif ON_SSE
SO_INLINE Vec FN(at_least)(Vec bound, Vec x) { return SSE_2("max", bound, x); }
SO_INLINE Vec FN(at_most)(Vec bound, Vec x) { return SSE_2("min", bound, x); }
#elif ON_NEON
SO_INLINE Vec FN(at_least)(Vec bound, Vec x) { return NEON_2("fmax", bound, x); }
SO_INLINE Vec FN(at_most)(Vec bound, Vec x) { return NEON_2("fmin", bound, x); }
#else
SO_INLINE Vec FN(at_least)(Vec bound, Vec x) { return FN(select)(bound > x, bound, x); }
SO_INLINE Vec FN(at_most)(Vec bound, Vec x) { return FN(select)(bound < x, bound, x); }
#endif

/* In a reduction, pass the accumulator as b: on x86 it is a that must be tested for NaN. */
#if ON_NEON
SO_INLINE Vec FN(maximum)(Vec a, Vec b) { return FN(at_least)(a, b); }
SO_INLINE Vec FN(minimum)(Vec a, Vec b) { return FN(at_most)(a, b); }
SO_INLINE Vec FN(fmax)(Vec a, Vec b) { return NEON_2("fmaxnm", a, b); }
SO_INLINE Vec FN(fmin)(Vec a, Vec b) { return NEON_2("fminnm", a, b); }
#else
#if ON_AVX512
#define UNLESS_NAN(stem, a, b)                                                                    \
    BY_WIDTH(u16, u8) ordered;                                                                    \
    __asm__("vcmpord" X86_SUFFIX "%1, %1, %0" : "=Yk"(ordered) : "v"(a));                         \
    __asm__(stem X86_SUFFIX "%1, %0, %0%{%2%}" : "+v"(a) : "v"(b), "Yk"(ordered));                \
    return a
SO_INLINE Vec FN(maximum)(Vec a, Vec b) { UNLESS_NAN("vmax", a, b); }
SO_INLINE Vec FN(minimum)(Vec a, Vec b) { UNLESS_NAN("vmin", a, b); }
#undef UNLESS_NAN
#else
/* A true lane of a mask, all ones, is itself a NaN. */
SO_INLINE Vec FN(maximum)(Vec a, Vec b) { return (Vec)((Mask)FN(at_least)(a, b) | (a != a)); }
SO_INLINE Vec FN(minimum)(Vec a, Vec b) { return (Vec)((Mask)FN(at_most)(a, b) | (a != a)); }
#endif
SO_INLINE Vec FN(fmax)(Vec a, Vec b) { return FN(select)(b != b, a, FN(at_least)(a, b)); }
SO_INLINE Vec FN(fmin)(Vec a, Vec b) { return FN(select)(b != b, a, FN(at_most)(a, b)); }
#endif

#if ON_SSE && defined(__SSE4_1__)

#if ON_AVX512
#define ROUND "vrndscale"
#elif defined(__AVX__)
#define ROUND "vround"
#else
#define ROUND "round"
#endif
SO_INLINE Vec FN(rint)(Vec x) { return X86_MODE(ROUND, 8, x); }
SO_INLINE Vec FN(floor)(Vec x) { return X86_MODE(ROUND, 9, x); }
SO_INLINE Vec FN(ceil)(Vec x) { return X86_MODE(ROUND, 10, x); }
SO_INLINE Vec FN(trunc)(Vec x) { return X86_MODE(ROUND, 11, x); }
#undef ROUND

#elif ON_NEON

SO_INLINE Vec FN(rint)(Vec x) { return NEON_1("frintn", x); }
SO_INLINE Vec FN(floor)(Vec x) { return NEON_1("frintm", x); }
SO_INLINE Vec FN(ceil)(Vec x) { return NEON_1("frintp", x); }
SO_INLINE Vec FN(trunc)(Vec x) { return NEON_1("frintz", x); }

#else

SO_INLINE Vec FN(rint)(Vec x) {
    Vec size = FN(abs)(x), whole = SPLAT(BY_WIDTH(0x1p23, 0x1p52)); /* no fraction survives beside this */
    return FN(select)(size < whole, FN(copysign)((size + whole) - whole, x), x);
}

SO_INLINE Vec FN(floor)(Vec x) {
    Vec nearest = FN(rint)(x);
    return nearest - FN(select)(nearest > x, SPLAT(1), SPLAT(0));
}

SO_INLINE Vec FN(ceil)(Vec x) { return -FN(floor)(-x); }
SO_INLINE Vec FN(trunc)(Vec x) { return FN(copysign)(FN(floor)(FN(abs)(x)), x); }

#endif

/* Whether a < b in every lane, which is expected. A NaN fails. */
SO_INLINE int FN(all_less)(Vec a, Vec b) {
#if ON_AVX512
    BY_WIDTH(u16, u8) failed;
    __asm__("vcmpnlt" X86_SUFFIX "%2, %1, %0" : "=Yk"(failed) : "v"(a), "v"(b));
#elif ON_SSE && BYTES == 32
    int failed = BY_WIDTH(__builtin_ia32_movmskps256, __builtin_ia32_movmskpd256)((Vec)(a < b));
    failed ^= (1 << SO_LANES) - 1;
#elif ON_SSE
    int failed = BY_WIDTH(__builtin_ia32_movmskps, __builtin_ia32_movmskpd)((Vec)(a < b));
    failed ^= (1 << SO_LANES) - 1;
#else
    u64 words[BYTES / 8], passed = -1;
    Mask less = a < b;
    __builtin_memcpy(words, &less, BYTES);
    for (int i = 0; i < BYTES / 8; i++) passed &= words[i];
    u64 failed = ~passed;
#endif
    return __builtin_expect(!failed, 1);
}

#if SO_HAS_FMA
LANEWISE_2(fmod_lanewise, fmod)

/* While the quotient has a fraction it is at most one too large, and FMA gives the remainder exactly. */
SO_INLINE Vec FN(fmod)(Vec a, Vec b) {
    Vec top = FN(abs)(a), bottom = FN(abs)(b), quotient = FN(trunc)(top / bottom);
    Vec rest = FN(fma)(-quotient, bottom, top);
    Vec checked = FN(fma)(rest, SPLAT(0), quotient); /* NaN when b is infinite */
    if (!FN(all_less)(checked, SPLAT(BY_WIDTH(0x1p23, 0x1p52)))) return FN(fmod_lanewise)(a, b);
    return FN(copysign)(FN(select)(rest < 0, rest + bottom, rest), a);
}
#else
LANEWISE_2(fmod, fmod)
#endif

SO_INLINE Vec FN(remainder)(Vec a, Vec b) {
    Vec rest = FN(fmod)(a, b);
    return FN(select)(rest == 0, FN(sign_bit)(b), FN(select)((rest < 0) ^ (b < 0), rest + b, rest));
}

SO_INLINE Vec FN(floor_divide)(Vec a, Vec b) {
    Vec rest = FN(fmod)(a, b), ratio = a / b;
    Vec nearly_whole = (a - rest) / b - FN(select)((rest != 0) & ((rest < 0) ^ (b < 0)), SPLAT(1), SPLAT(0));
    Vec whole = FN(floor)(nearly_whole);
    whole = FN(select)(nearly_whole - whole > SPLAT(0.5), whole + 1, whole);
    return FN(select)(b == 0, ratio, FN(select)(nearly_whole == 0, FN(sign_bit)(ratio), whole));
}

#include "vector_reduce.h"

#undef Elem

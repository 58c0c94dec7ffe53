/* What the transcendental functions are made of: polynomials, tables, and the parts of a float.
 * A template of vector_math.h. */

#ifndef SO_MANTISSA_BITS
#define SO_MANTISSA_BITS BY_WIDTH(23, 52)
#define SO_EXPONENT_BIAS BY_WIDTH(127, 1023)
#define SO_INFINITY __builtin_inf()
#define SO_LOG2_E 1.44269504088896340736

/* Adding this rounds a small number to a whole one, and leaves that in the low bits of the sum. */
#define SO_ROUNDER BY_WIDTH(0x1.8p23, 0x1.8p52)

/* log(2) in two parts. The first is so short that its product with any exponent is exact. */
#define SO_LN2_HIGH BY_WIDTH(0x1.62ep-1, 0x1.62e42fefp-1)
#define SO_LN2_LOW BY_WIDTH(3.1946184945309417232e-5, 7.4406171100123967161e-11)

/* Tables of 16 entries pay where one instruction looks them up. The choice is the processor's and not the
 * vector's, so that a function has the same bits at every number of lanes. */
#define SO_USE_TABLES (SO_TARGET_VECTOR_BYTES == 64)
#endif

/* x^2 as the argument of a polynomial. The addend is too small to matter there, and keeps the square of a
 * small x from being subnormal, which costs some processors a hundred cycles. */
SO_INLINE Vec FN(square)(Vec x) { return FN(fma)(x, x, SPLAT(BY_WIDTH(0x1p-50, 0x1p-200))); }

/* Estrin's scheme for a long polynomial: the length of a chain of operations, more than their number, limits
 * throughput. The two lowest terms, which set the rounding error, are added by Horner's rule. */
SO_INLINE Vec FN(polynomial)(Vec x, const Elem *terms, int count) {
    int low = count > 6 ? 2 : count - 1, left = count - low;
    Vec sums[32], power = x;
#pragma GCC unroll 32
    for (int k = 0; k < left; k++) sums[k] = SPLAT(terms[low + k]);
#pragma GCC unroll 5
    for (int level = 0; level < 5; level++) {
#pragma GCC unroll 16
        for (int k = 0; 2 * k < left; k++)
            sums[k] = 2 * k + 1 < left ? FN(fma)(sums[2 * k + 1], power, sums[2 * k]) : sums[2 * k];
        left = (left + 1) / 2;
        power = FN(square)(power);
    }
#pragma GCC unroll 8
    while (low--) sums[0] = FN(fma)(sums[0], x, SPLAT(terms[low]));
    return sums[0];
}

#if SO_USE_TABLES
/* table[index mod 16], for an index held in the low bits. */
SO_INLINE Vec FN(look_up)(const Elem *table, Vec index) {
#if ON_AVX512
    /* %g names the whole register, of which a short vector is the low part. */
    typedef Elem Whole __attribute__((vector_size(64), aligned(sizeof(Elem)), may_alias));
    const Whole *parts = (const Whole *)table;
#if SO_BITS == 32
    __asm__("vpermps %1, %g0, %g0" : "+v"(index) : "v"(parts[0]));
#else
    __asm__("vpermi2pd %2, %1, %g0" : "+v"(index) : "v"(parts[0]), "v"(parts[1]));
#endif
#else
    const Bits bits = (Bits)index;
    for (int l = 0; l < SO_LANES; l++) index[l] = table[bits[l] % 16];
#endif
    return index;
}
#endif

SO_INLINE Vec FN(clamp)(Vec x, Elem low, Elem high) {
    return FN(at_most)(SPLAT(high), FN(at_least)(SPLAT(low), x));
}

/* x, negated in the lanes where `sign`, which has no other bits, has its sign bit. */
SO_INLINE Vec FN(flip)(Vec x, Vec sign) { return (Vec)((Bits)x ^ (Bits)sign); }

/* x with the sign of `like`, given that they can differ only by x being positive. */
SO_INLINE Vec FN(signed_like)(Vec x, Vec like) { return (Vec)((Bits)x | (Bits)FN(sign_bit)(like)); }

/* 2^n, for a whole n that makes it a normal number. */
SO_INLINE Vec FN(two_to)(Vec n) {
    return (Vec)((Bits)(n + SPLAT(SO_ROUNDER + SO_EXPONENT_BIAS)) << SO_MANTISSA_BITS);
}

/* x 2^n, for an n of up to twice the range of exponents. It overflows and underflows as it should.
 * n must be whole, except that with tables it is rounded down. */
SO_INLINE Vec FN(scale)(Vec x, Vec n) {
#if ON_AVX512
    return X86_2("vscalef", x, n);
#else
    if (SO_USE_TABLES) n = FN(floor)(n);
    Bits both = (Bits)(n + SPLAT(SO_ROUNDER + 2 * SO_EXPONENT_BIAS)), half = both >> 1;
    return x * (Vec)(half << SO_MANTISSA_BITS) * (Vec)((both - half) << SO_MANTISSA_BITS);
#endif
}

/* x = mantissa 2^exponent, with the mantissa in [0.75, 1.5). For 0 and inf the exponent is -inf and inf;
 * for a negative x or a NaN it is NaN. */
typedef struct { Vec mantissa, exponent; } FN(parts);

#if ON_AVX512

SO_INLINE FN(parts) FN(split)(Vec x) {
    Vec mantissa = X86_MODE("vgetmant", 15, x);
    return (FN(parts)){mantissa, X86_1("vgetexp", x) - X86_1("vgetexp", mantissa)};
}

#else

SO_INLINE FN(parts) FN(split_normal)(Vec x) {
    Bits biased = ((Bits)x + ((Bits)SPLAT(1) - (Bits)SPLAT(0.75))) >> SO_MANTISSA_BITS;
    Vec mantissa = (Vec)((Bits)x + (Bits)SPLAT(1) - (biased << SO_MANTISSA_BITS));
    Vec exponent = (Vec)(biased | (Bits)SPLAT(SO_ROUNDER)) - SPLAT(SO_ROUNDER + SO_EXPONENT_BIAS);
    return (FN(parts)){mantissa, exponent};
}

SO_INLINE FN(parts) FN(split)(Vec x) {
    Vec least_normal = SPLAT(BY_WIDTH(0x1p-126, 0x1p-1022));
    Vec checked = FN(fma)(x, SPLAT(0), x); /* NaN when x is infinite */
    if (FN(all_less)(least_normal, checked)) return FN(split_normal)(x);

    Mask small = x < least_normal;
    FN(parts) parts = FN(split_normal)(FN(select)(small, x * SPLAT(0x1p60), x));
    Vec special = FN(select)(x == 0, SPLAT(-SO_INFINITY), FN(select)(x > 0, x, SPLAT(__builtin_nan(""))));
    parts.exponent = FN(select)(checked > 0, FN(select)(small, parts.exponent - 60, parts.exponent), special);
    return parts;
}

#endif

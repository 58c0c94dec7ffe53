/* The functions behind so.random: a template over `Words` and `Reals`, which are u64 and f64 (in scalar.h) or
 * vectors of them (in vector_math.h).
 *
 * symop/random/scalars.py does the same steps in NumPy. Each step is exact or one IEEE rounding, with no libm
 * and no fused multiply-add, so the results agree bit for bit. They are published: no step may change.
 */
#define OF_WORDS(name) SO_JOIN(so_##name##_, Words)
#define OF_REALS(name) SO_JOIN(so_##name##_, Reals)
#define LOW_HALF 0xffffffffu

/* The product of the low halves. gcc does not find these instructions by itself. */
SO_INLINE Words OF_WORDS(half_product)(Words a, Words b) {
#if defined(Vec) && ON_SSE && defined(__AVX__)
    Words product;
    __asm__("vpmuludq %2, %1, %0" : "=v"(product) : "v"(a), "v"(b));
    return product;
#elif defined(Vec) && ON_SSE
    __asm__("pmuludq %1, %0" : "+x"(a) : "x"(b));
    return a;
#elif defined(Vec) && ON_NEON
    typedef u32 Halves __attribute__((vector_size(8)));
    Halves x = __builtin_convertvector(a, Halves), y = __builtin_convertvector(b, Halves);
    __asm__("umull %0.2d, %1.2s, %2.2s" : "=w"(a) : "w"(x), "w"(y));
    return a;
#else
    return (a & LOW_HALF) * (b & LOW_HALF);
#endif
}

/* One half of a block of Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Each 32-bit word lies in the
 * low half of a u64, and the high half is never cleared, as nothing reads it. */
SO_INLINE Words OF_WORDS(philox)(Words key, Words low, Words high, int second_half) {
    const Words none = {0};
    Words k0 = key, k1 = key >> 32, c0 = low, c1 = low >> 32, c2 = high, c3 = high >> 32;
    SO_UNROLL_10
    for (int i = 0; i < 10; i++) {
        Words p0 = OF_WORDS(half_product)(c0, none + 0xd2511f53u);
        Words p1 = OF_WORDS(half_product)(c2, none + 0xcd9e8d57u);
        c0 = (p1 >> 32) ^ c1 ^ k0, c1 = p1;
        c2 = (p0 >> 32) ^ c3 ^ k1, c3 = p0;
        k0 += 0x9e3779b9u, k1 += 0xbb67ae85u;
    }
    return second_half ? (c2 & LOW_HALF) | c3 << 32 : (c0 & LOW_HALF) | c1 << 32;
}

/* (a b + c) / 2^64, rounded down. */
SO_INLINE Words OF_WORDS(high_product)(Words a, Words b, Words c) {
    Words first = OF_WORDS(half_product)(a, b) + (c & LOW_HALF);
    Words second = OF_WORDS(half_product)(a >> 32, b) + (c >> 32) + (first >> 32);
    Words third = OF_WORDS(half_product)(a, b >> 32) + (second & LOW_HALF);
    return OF_WORDS(half_product)(a >> 32, b >> 32) + (second >> 32) + (third >> 32);
}

/* sqrt(-2 log(u)) sin(pi v), for u in [2^-53, 1] and v in [-1/2, 1/2]. */
SO_INLINE Reals OF_REALS(box_muller)(Reals u, Reals v) {
    static const f64 arctanh_terms[] = {
        1.0 / 19, 1.0 / 17, 1.0 / 15, 1.0 / 13, 1.0 / 11, 1.0 / 9, 1.0 / 7, 1.0 / 5, 1.0 / 3, 1,
    };
    static const f64 sin_terms[] = {
        1 / 51090942171709440000.0, -1 / 121645100408832000.0, 1 / 355687428096000.0, -1 / 1307674368000.0,
        1 / 6227020800.0, -1 / 39916800.0, 1 / 362880.0, -1 / 5040.0, 1 / 120.0, -1 / 6.0, 1,
    };
    /* u = m 2^-n, with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 arctanh((m - 1) / (m + 1)). */
    const u64 root_half = 0x3fe6a09e667f3bcd, one = 0x3ff0000000000000, two_to_52 = 0x4330000000000000;
    union { Reals real; Words bits; } m = {u}, exponent;
    Words shifted = m.bits + (one - root_half);
    exponent.bits = shifted >> 52 | two_to_52;
    m.bits = (shifted & 0xfffffffffffff) + root_half;
    Reals n = (0x1p52 + 1023) - exponent.real, s = (m.real - 1) / (m.real + 1), angle = v * SO_PI;
    const Reals zero = {0};
    Reals arctanh = zero + arctanh_terms[0], sine = zero + sin_terms[0];
    SO_UNROLL_10
    for (int i = 1; i < 10; i++) arctanh = arctanh * (s * s) + arctanh_terms[i];
    SO_UNROLL_10
    for (int i = 1; i < 11; i++) sine = sine * (angle * angle) + sin_terms[i];
    return OF_REALS(sqrt)(n * (2 * SO_LN2) - arctanh * (s * 4)) * (sine * angle);
}

#undef OF_WORDS
#undef OF_REALS
#undef LOW_HALF
#undef Words
#undef Reals

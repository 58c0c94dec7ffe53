/* Moving lanes about, for any element type: loads, stores and selection. A template of vector.h. */

SO_INLINE Vec FN(splat)(Elem x) { return SPLAT(x); }
SO_INLINE Vec FN(iota)(void) { return (Vec){SO_JOIN(SO_LIST_, SO_LANES)(SO_LANE_XOR, 0)}; }

SO_INLINE Vec FN(select)(Mask mask, Vec a, Vec b) {
    Mask chosen = mask < 0; /* the same lanes, but only next to a comparison does gcc see a blend */
    return (Vec)(((Mask)a & chosen) | ((Mask)b & ~chosen));
}

typedef Vec FN(unaligned) __attribute__((aligned(sizeof(Elem)), may_alias));

SO_INLINE Vec FN(load)(const Elem *p) { return *(const FN(unaligned) *)p; }
SO_INLINE void FN(store)(Elem *p, Vec v) { *(FN(unaligned) *)p = v; }

/* A store that, if `streams`, may go straight to memory without reading its cache line first. */
SO_INLINE void FN(stream)(Elem *p, Vec v, i64 streams) {
#if ON_SSE
    if (__builtin_expect(streams, 0) && (__UINTPTR_TYPE__)p % BYTES == 0) {
#if defined(__AVX__)
        __asm__("vmovntps %1, %0" : "=m"(*(FN(unaligned) *)p) : "v"(v));
#else
        __asm__("movntps %1, %0" : "=m"(*(FN(unaligned) *)p) : "x"(v));
#endif
        return;
    }
#endif
    (void)streams;
    FN(store)(p, v);
}

/* The mask of the first n lanes. */
#define FIRST(n) \
    ((Mask){SO_JOIN(SO_LIST_, SO_LANES)(SO_LANE_XOR, 0)} < (SO_JOIN(i, SO_BITS))(n < SO_LANES ? n : SO_LANES))

SO_INLINE Vec FN(keep_n)(Vec a, Vec b, i64 n) { return FN(select)(FIRST(n), a, b); }

/* load_n and store_n touch the first n elements only, for n >= 1. The other lanes load as 0. */
#if SO_TARGET_VECTOR_BYTES == 64 && BYTES <= 64

/* Short vectors ride in the low part of a 16-byte register. */
#if BYTES <= 16
#define REGISTER_BYTES 16
#define SUFFIX 128_mask
#elif BYTES == 32
#define REGISTER_BYTES 32
#define SUFFIX 256_mask
#else
#define REGISTER_BYTES 64
#define SUFFIX 512_mask
#endif

#if SO_BITS == 8
#define PART char
#define MASKED(verb) SO_JOIN(__builtin_ia32_##verb##dquqi, SUFFIX)
#elif SO_BITS == 16
#define PART short
#define MASKED(verb) SO_JOIN(__builtin_ia32_##verb##dquhi, SUFFIX)
#elif SO_BITS == 32
#define PART int
#define MASKED(verb) SO_JOIN(__builtin_ia32_##verb##dqusi, SUFFIX)
#else
#define PART long long
#define MASKED(verb) SO_JOIN(__builtin_ia32_##verb##dqudi, SUFFIX)
#endif

typedef PART FN(register) __attribute__((vector_size(REGISTER_BYTES)));

SO_INLINE Vec FN(load_n)(const Elem *p, i64 n) {
    u32 lanes = (1u << (n < SO_LANES ? n : SO_LANES)) - 1;
    union { FN(register) whole; Vec low; } v = {MASKED(load)((const void *)p, (FN(register)){0}, lanes)};
    return v.low;
}

SO_INLINE void FN(store_n)(Elem *p, Vec v, i64 n) {
    union { FN(register) whole; Vec low; } padded = {{0}};
    padded.low = v;
    MASKED(store)((void *)p, padded.whole, (1u << (n < SO_LANES ? n : SO_LANES)) - 1);
}

#undef REGISTER_BYTES
#undef SUFFIX
#undef PART
#undef MASKED

#elif ON_AVX2 && SO_BITS >= 32

#if BYTES == 16
#define MASKED(verb) BY_WIDTH(__builtin_ia32_mask##verb##d, __builtin_ia32_mask##verb##q)
#else
#define MASKED(verb) BY_WIDTH(__builtin_ia32_mask##verb##d256, __builtin_ia32_mask##verb##q256)
#endif

typedef BY_WIDTH(int, long long) FN(register) __attribute__((vector_size(BYTES)));

SO_INLINE Vec FN(load_n)(const Elem *p, i64 n) {
    return (Vec)MASKED(load)((const void *)p, (FN(register))FIRST(n));
}

#undef MASKED

#else

SO_INLINE Vec FN(load_n)(const Elem *p, i64 n) {
    if (n >= SO_LANES) return FN(load)(p);
    Vec v = {p[0]};
#pragma GCC unroll 16
    for (int l = 1; l < SO_LANES - 1; l++)
        if (l < n) v[l] = p[l];
    return v;
}

#endif

#if SO_TARGET_VECTOR_BYTES < 64 || BYTES > 64

/* A piece for each bit of n. AVX2 has a masked store, but on AMD's processors it takes dozens of cycles. */
#define PIECE(count)                                                                              \
    if (count < SO_LANES && n & count) {                                                          \
        __builtin_memcpy(p, &v, count % SO_LANES * sizeof(Elem));                                 \
        v = __builtin_shufflevector(v, v, SO_JOIN(SO_LIST_, SO_LANES)(SO_LANE_XOR, count % SO_LANES)); \
        p += count;                                                                               \
    }

SO_INLINE void FN(store_n)(Elem *p, Vec v, i64 n) {
    if (n >= SO_LANES) {
        FN(store)(p, v);
        return;
    }
    PIECE(8) PIECE(4) PIECE(2) PIECE(1)
}

#undef PIECE

#endif

#undef FIRST

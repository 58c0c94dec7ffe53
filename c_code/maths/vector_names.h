/* The short names in which the vector templates are written.
 *
 * Including this file defines them, and including it again takes them away, so that none reaches generated
 * code. They are relative to SO_LANES and to an element type `Elem` of SO_BITS bits.
 */
#ifndef Vec

#define VECTOR_OF(type) SO_JOIN(type, SO_JOIN(x, SO_LANES))
#define Vec VECTOR_OF(Elem)
#define Mask VECTOR_OF(SO_JOIN(i, SO_BITS))
#define Bits VECTOR_OF(SO_JOIN(u, SO_BITS))
#define BYTES (SO_BITS / 8 * SO_LANES)

#define FN(name) SO_JOIN(so_##name##_, Vec)
#define SCALAR(name) SO_JOIN(so_##name##_, Elem)
#define SPLAT(x) ((Elem)(x) - (Vec){0})
#define BY_WIDTH(for_32, for_64) SO_JOIN(BY_WIDTH_, SO_BITS)(for_32, for_64)
#define BY_WIDTH_32(for_32, for_64) for_32
#define BY_WIDTH_64(for_32, for_64) for_64

/* Whether Vec is one register of an instruction set. Otherwise only portable C applies. */
#if defined(__x86_64__)
#define ON_SSE (BYTES >= 16 && BYTES <= SO_TARGET_VECTOR_BYTES)
#else
#define ON_SSE 0
#endif
#define ON_AVX2 (ON_SSE && SO_TARGET_VECTOR_BYTES >= 32)
#define ON_AVX512 (ON_SSE && SO_TARGET_VECTOR_BYTES == 64)
#if defined(__aarch64__)
#define ON_NEON (BYTES == 8 || BYTES == 16)
#else
#define ON_NEON 0
#endif

/* One float instruction, by its stem. The compilers' builtins for these differ in name and arguments with
 * the width, the compiler and its version, whereas the assembler picks the width from the registers. */
#define X86_SUFFIX BY_WIDTH("ps ", "pd ")
#define X86_1(stem, a) ({ Vec r_; __asm__(stem X86_SUFFIX "%1, %0" : "=v"(r_) : "v"(a)); r_; })
#define X86_BINARY(name, a, b) ({ Vec r_; __asm__(name " %2, %1, %0" : "=v"(r_) : "v"(a), "v"(b)); r_; })
#define X86_2(stem, a, b) X86_BINARY(stem X86_SUFFIX, a, b)
#define X86_MODE(stem, mode, a) \
    ({ Vec r_; __asm__(stem X86_SUFFIX "%2, %1, %0" : "=v"(r_) : "v"(a), "n"(mode)); r_; })
#define SSE_2(stem, a, b) ({ Vec r_ = a; __asm__(stem X86_SUFFIX "%1, %0" : "+x"(r_) : "x"(b)); r_; })
#define NEON_SHAPE BY_WIDTH(SO_JOIN(NEON_SHAPE_, SO_LANES), ".2d")
#define NEON_SHAPE_2 ".2s"
#define NEON_SHAPE_4 ".4s"
#define NEON_1(name, a) \
    ({ Vec r_; __asm__(name " %0" NEON_SHAPE ", %1" NEON_SHAPE : "=w"(r_) : "w"(a)); r_; })
#define NEON_2(name, a, b)                                                                              \
    ({                                                                                                  \
        Vec r_;                                                                                         \
        __asm__(name " %0" NEON_SHAPE ", %1" NEON_SHAPE ", %2" NEON_SHAPE : "=w"(r_) : "w"(a), "w"(b)); \
        r_;                                                                                             \
    })

/* Define a vector function as a loop over the scalar function. */
#define LANEWISE_1(function, name)                                    \
    SO_OUTLINE Vec FN(function)(Vec a) {                              \
        for (int l = 0; l < SO_LANES; l++) a[l] = SCALAR(name)(a[l]); \
        return a;                                                     \
    }
#define LANEWISE_2(function, name)                                          \
    SO_OUTLINE Vec FN(function)(Vec a, Vec b) {                             \
        for (int l = 0; l < SO_LANES; l++) a[l] = SCALAR(name)(a[l], b[l]); \
        return a;                                                           \
    }

/* Define FN(name_patch), which recomputes with the scalar function the lanes where `size < limit` fails. */
#define PATCH(name)                                                                                \
    SO_OUTLINE __attribute__((cold)) Vec FN(name##_patch)(Vec result, Vec x, Vec size, Elem limit) { \
        for (int l = 0; l < SO_LANES; l++)                                                         \
            if (!(size[l] < limit)) result[l] = SCALAR(name)(x[l]);                                \
        return result;                                                                             \
    }
#define PATCHED(name, result, x, size, limit) \
    (FN(all_less)(size, SPLAT(limit)) ? result : FN(name##_patch)(result, x, size, limit))

#define POLYNOMIAL(name, x) \
    FN(polynomial)(x, SCALAR(name##_terms), sizeof SCALAR(name##_terms) / sizeof(Elem))

#else

#undef VECTOR_OF
#undef Vec
#undef Mask
#undef Bits
#undef BYTES
#undef FN
#undef SCALAR
#undef SPLAT
#undef BY_WIDTH
#undef BY_WIDTH_32
#undef BY_WIDTH_64
#undef ON_SSE
#undef ON_AVX2
#undef ON_AVX512
#undef ON_NEON
#undef X86_SUFFIX
#undef X86_1
#undef X86_BINARY
#undef X86_2
#undef X86_MODE
#undef SSE_2
#undef NEON_SHAPE
#undef NEON_SHAPE_2
#undef NEON_SHAPE_4
#undef NEON_1
#undef NEON_2
#undef LANEWISE_1
#undef LANEWISE_2
#undef PATCH
#undef PATCHED
#undef POLYNOMIAL

#endif

/* SO_CONVERT(v, FROM, TO) converts each lane as a C cast does. Part of vector_target.h. */

#if defined(__clang__)

#define SO_CONVERT(v, FROM, TO) __builtin_convertvector((FROM)(v), TO)

#else

/* When the element width changes, gcc 12 compiles __builtin_convertvector by halves or lane by lane. It does
 * find the single instruction for a list of converted lanes, so that is what these macros spell out. Every
 * choice is made from the types, and the branches not taken must still be valid C. */
#define SO_IF __builtin_choose_expr
#define SO_COUNT(v) (sizeof(v) / sizeof(v[0]))
#define SO_IS_FLOAT(x) (__builtin_classify_type(x) == __builtin_classify_type(0.0))
#define SO_VECTOR(type, count) type __attribute__((vector_size((count) * sizeof(type))))
#define SO_BY_COUNT(v, F, ...)                       \
    SO_IF(SO_COUNT(v) == 2, F(2, __VA_ARGS__),       \
          SO_IF(SO_COUNT(v) == 4, F(4, __VA_ARGS__), \
                SO_IF(SO_COUNT(v) == 8, F(8, __VA_ARGS__), F(16, __VA_ARGS__))))

#define SO_LANE_OF(lane, v) v[lane % SO_COUNT(v)]
#define SO_LISTED(count, v, type) ((SO_VECTOR(type, count)){SO_LIST_##count(SO_LANE_OF, v)})
#define SO_CAST(v, type)                                                                          \
    SO_IF(sizeof(v[0]) == sizeof(type), __builtin_convertvector(v, SO_VECTOR(type, SO_COUNT(v))), \
          SO_BY_COUNT(v, SO_LISTED, v, type))

#if SO_TARGET_VECTOR_BYTES == 32 && SO_HAS_SHUFFLEVECTOR

/* AVX2 cannot narrow integers, but it can pick out their low parts. */
#define SO_PARTS(v, type) (sizeof(v[0]) > sizeof(type) ? sizeof(v) / sizeof(type) : SO_COUNT(v))
#define SO_LOW_PART(lane, parts, v) (lane * SO_COUNT(parts) / SO_COUNT(v) % SO_COUNT(parts))
#define SO_PICKED(count, parts, v) \
    __builtin_shufflevector(parts, parts, SO_LIST_##count(SO_LOW_PART, parts, v))
#define SO_NARROW(v, type)                                                                       \
    ({                                                                                           \
        union { __typeof__(v) whole; SO_VECTOR(type, SO_PARTS(v, type)) parts; } so_split = {v};   \
        SO_BY_COUNT(v, SO_PICKED, so_split.parts, v);                                              \
    })

/* Nor can it convert i64 to f64. Each half goes into the mantissa of a power of two, later subtracted. */
SO_INLINE SO_VECTOR(f64, 4) so_i64x4_to_f64x4(SO_VECTOR(i64, 4) v) {
    typedef SO_VECTOR(u64, 4) Words;
    typedef SO_VECTOR(f64, 4) Floats;
    Floats high = (Floats)(((Words)v >> 32) ^ 0x4530000080000000);
    Floats low = (Floats)(((Words)v & 0xffffffff) | 0x4330000000000000);
    return (high - (0x1p84 + 0x1p63 + 0x1p52)) + low;
}

#define SO_IS_I64X4(v) __builtin_types_compatible_p(__typeof__(v), SO_VECTOR(i64, 4))
#define SO_CONVERT_STEP(v, type)                                                                        \
    SO_IF(SO_IS_I64X4(v) && __builtin_types_compatible_p(type, f64),                            \
          so_i64x4_to_f64x4(SO_IF(SO_IS_I64X4(v), v, (SO_VECTOR(i64, 4)){0})),                  \
          SO_IF(sizeof(v[0]) > sizeof(type) && !SO_IS_FLOAT(v[0]) && !SO_IS_FLOAT((type)0),     \
                SO_NARROW(v, type), SO_CAST(v, type)))

#else
#define SO_CONVERT_STEP SO_CAST
#endif

/* Keeps two steps apart, which gcc would merge into one conversion of each lane. */
#if defined(__x86_64__)
#define SO_SETTLE(v) if (sizeof(v) <= SO_TARGET_VECTOR_BYTES) __asm__("" : "+v"(v))
#else
#define SO_SETTLE(v) (void)0
#endif

/* Floats and integers of fewer than 32 bits meet by way of i32. */
#define SO_CONVERT(v, FROM, TO)                                                                     \
    ({                                                                                              \
        FROM so_from = (FROM)(v);                                                                     \
        typedef __typeof__(((TO){0})[0]) so_to;                                                       \
        enum {                                                                                      \
            so_two_steps = SO_IS_FLOAT((so_to)0) ? sizeof(so_from[0]) < 4                                 \
                                             : SO_IS_FLOAT(so_from[0]) && sizeof(so_to) < 4             \
        };                                                                                          \
        __auto_type so_between = SO_IF(so_two_steps, SO_CAST(so_from, i32), so_from);                       \
        if (so_two_steps) SO_SETTLE(so_between);                                                        \
        (TO) SO_CONVERT_STEP(so_between, so_to);                                                                \
    })

#endif

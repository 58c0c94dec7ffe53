/* Reductions across the lanes of one vector, by folding it in halves. A template of vector.h. */

#define FOLD(combine, distance) \
    other = __builtin_shufflevector(v, v, SO_JOIN(SO_LIST_, SO_LANES)(SO_LANE_XOR, distance)), v = combine

#if SO_LANES == 2
#define FOLDS(combine) FOLD(combine, 1)
#elif SO_LANES == 4
#define FOLDS(combine) FOLD(combine, 2), FOLD(combine, 1)
#elif SO_LANES == 8
#define FOLDS(combine) FOLD(combine, 4), FOLD(combine, 2), FOLD(combine, 1)
#else
#define FOLDS(combine) FOLD(combine, 8), FOLD(combine, 4), FOLD(combine, 2), FOLD(combine, 1)
#endif

#define REDUCTION(name, combine)     \
    SO_INLINE Elem FN(name)(Vec v) { \
        Vec other;                   \
        FOLDS(combine);              \
        return v[0];                 \
    }

REDUCTION(reduce_add, v + other)
REDUCTION(reduce_multiply, v * other)
REDUCTION(reduce_maximum, FN(maximum)(v, other))
REDUCTION(reduce_minimum, FN(minimum)(v, other))

#undef FOLD
#undef FOLDS
#undef REDUCTION

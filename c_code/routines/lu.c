/* The LU factors of each matrix of a, with partial pivoting, as LAPACK lays them out: lu[j] is column j.
 * Step j swapped the rows j and pivots[j]. A singular matrix is no failure: it leaves a zero on the diagonal. */
#include "matrices.h"
#define T TYPE_lu
#define RANK (NDIM_a - 2)
#define MAGNITUDE(x) ((T)__builtin_fabs(x))

SO_INLINE void SO_OWN(factor)(i64 n, T *restrict lu, i32 *restrict pivots) {
    SO_UNROLL for (i64 j = 0; j < n; j++) {
        T *const column = lu + j * n, largest = MAGNITUDE(column[j]);
        i64 best = j;
        SO_UNROLL for (i64 i = j + 1; i < n; i++)
            /* A NaN beats a zero, so that it is never reported as a singular matrix. */
            if (MAGNITUDE(column[i]) > largest || (largest == 0 && column[i] != 0))
                largest = MAGNITUDE(column[i]), best = i;
        pivots[j] = (i32)best;
        if (best != j) {
            SO_UNROLL for (i64 k = 0; k < n; k++) {
                const T kept = lu[k * n + j];
                lu[k * n + j] = lu[k * n + best], lu[k * n + best] = kept;
            }
        }
        /* A true division, so that equal rows cancel exactly. */
        const T pivot = column[j] == 0 ? 1 : column[j];
        SO_UNROLL for (i64 i = j + 1; i < n; i++) column[i] /= pivot;
        SO_UNROLL for (i64 k = j + 1; k < n; k++) {
            T *const later = lu + k * n;
            const T factor = later[j];
            i64 i = j + 1;
#if !PARAM_unrolled
            typedef SO_UNALIGNED(T, 16) pack;
            for (; i + (i64)(16 / sizeof(T)) <= n; i += 16 / sizeof(T))
                *(pack *)(later + i) -= factor * *(const pack *)(column + i);
#endif
            SO_UNROLL for (; i < n; i++) later[i] -= factor * column[i];
        }
    }
}

/* Transposes in tiles, which stay in the cache. */
SO_INLINE void SO_OWN(copy)(i64 n, const T *restrict a, i64 row, i64 column, T *restrict lu) {
    for (i64 top = 0; top < n; top += 16) {
        SO_UNROLL for (i64 j = 0; j < n; j++) {
            SO_UNROLL for (i64 i = top; i < so_least(top + 16, n); i++) lu[j * n + i] = a[i * row + j * column];
        }
    }
}

SO_STEP void SO_OWN(entries)(const void *context, i64 begin, i64 end, int worker) {
    const so_args *args = context;
    const i64 n = SO_SIZE(args);
    const so_lapack *lapack = so_lapack_for(args->call, n);
    for (i64 entry = begin; entry < end; entry++) {
        T *lu = args->lu.data + entry * n * n;
        i32 *pivots = args->pivots.data + entry * n;
        SO_OWN(copy)(n, SO_ENTRY(args, a, 2, a, RANK, entry), args->a.strides[RANK], args->a.strides[RANK + 1], lu);
        if (lapack) {
            int size = (int)n, info;
            SO_LAPACK(lapack, T)->getrf(&size, &size, lu, &size, pivots, &info);
            /* Looking for the largest among NaNs, some libraries run past the end. */
            for (i64 j = 0; j < n; j++) pivots[j] = (i32)so_clamp(pivots[j] - 1, n);
        } else
            SO_OWN(factor)(n, lu, pivots);
    }
}

SO_STEP int SO_OWN(run)(const so_args *args) {
    const i64 n = SO_SIZE(args), count = n ? so_entries(args->a.shape, RANK) : 0;
    SO_EACH_MATRIX(args, so_lapack_for(args->call, n), SO_OWN(entries), args, count, count * n * (n * n + 64));
    return 0;
}

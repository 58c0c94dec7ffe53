/* out = the lower Cholesky factor of each matrix of a, of which only the lower triangle is read.
 * Unless PARAM_can_fail, a matrix that is not positive definite gives NaN throughout. */
#include "matrices.h"
#define T TYPE_out
#define RANK (NDIM_a - 2)

/* Returns the row whose pivot is not positive, or n. A NaN is not a failure, and spreads. */
SO_INLINE i64 SO_OWN(factor)(i64 n, const T *restrict a, i64 row, i64 column, T *restrict l) {
    SO_UNROLL for (i64 j = 0; j < n; j++) {
        T pivot = a[j * row + j * column];
        SO_UNROLL for (i64 k = 0; k < j; k++) pivot -= l[j * n + k] * l[j * n + k];
        if (__builtin_expect(pivot <= 0, 0)) return j;
        const T root = l[j * n + j] = sizeof(T) == 4 ? __builtin_sqrtf(pivot) : __builtin_sqrt(pivot);
        SO_UNROLL for (i64 i = j + 1; i < n; i++) {
            T rest = a[i * row + j * column];
            SO_UNROLL for (i64 k = 0; k < j; k++) rest -= l[i * n + k] * l[j * n + k];
            l[i * n + j] = rest / root, l[j * n + i] = 0;
        }
    }
    return n;
}

SO_UNUSED static i64 SO_OWN(by_lapack)(const so_lapack *lapack, i64 n, const T *a, i64 row, i64 column, T *l) {
    for (i64 i = 0; i < n; i++) {
        for (i64 j = 0; j <= i; j++) l[i * n + j] = a[i * row + j * column];
        __builtin_memset(l + i * n + i + 1, 0, (n - i - 1) * sizeof(T));
    }
    int size = (int)n, info;
    SO_LAPACK(lapack, T)->potrf("U", &size, l, &size, &info); /* our lower triangle, in Fortran's order */
    if (!info) return n;
    /* Some libraries stop at a NaN. */
    return l[(info - 1) * (n + 1)] <= 0 ? info - 1 : SO_OWN(factor)(n, a, row, column, l);
}

typedef struct { const so_args *args; i64 *failed; } SO_OWN(job);

SO_STEP void SO_OWN(entries)(const void *context, i64 begin, i64 end, int worker) {
    const SO_OWN(job) *job = context;
    const so_args *args = job->args;
    const i64 n = SO_SIZE(args), row = args->a.strides[RANK], column = args->a.strides[RANK + 1];
    const so_lapack *lapack = so_lapack_for(args->call, n);
    for (i64 entry = begin; entry < end; entry++) {
        const T *a = SO_ENTRY(args, a, 2, a, RANK, entry);
        T *l = args->out.data + entry * n * n;
        const i64 done = lapack ? SO_OWN(by_lapack)(lapack, n, a, row, column, l) : SO_OWN(factor)(n, a, row, column, l);
        if (done < n && !PARAM_can_fail) {
            for (i64 i = 0; i < n * n; i++) l[i] = __builtin_nan("");
        } else if (done < n) {
            if (PARAM_alone) *job->failed = entry * n + done;
            else so_note_failure(job->failed, entry * n + done);
            return;
        }
    }
}

SO_STEP int SO_OWN(run)(const so_args *args) {
    const i64 n = SO_SIZE(args), count = n ? so_entries(args->a.shape, RANK) : 0;
    i64 failed = SO_HUGE;
    const SO_OWN(job) job = {args, &failed};
    SO_EACH_MATRIX(args, so_lapack_for(args->call, n), SO_OWN(entries), &job, count, count * n * (n * n + 64));
    if (failed == SO_HUGE) return 0;
    return so_matrix_failed(args->call, args->a.shape, RANK, failed / so_most(n, 1), failed % so_most(n, 1));
}

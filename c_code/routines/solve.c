/* out = the solution of a x = b, or with PARAM_transposed of a' x = b, for each entry of a batch.
 *
 * PARAM_kind is "lower" or "upper" for a triangular a. For "general" it comes with the factors that lu.c gives.
 * "adjugate" is that times the determinant, which a singular matrix has too.
 */
#include "matrices.h"
#include "scaled.h"
#define T TYPE_out
#define RANK (NDIM_out - 2)
#define COLUMNS(args) (PARAM_k >= 0 ? PARAM_k : (args)->out.shape[RANK + 1])
#if defined(PARAM_kind_is_lower) || defined(PARAM_kind_is_upper)
#define TRIANGULAR 1
#define FACTOR a
#else
#define TRIANGULAR 0
#define FACTOR lu
#endif

/* A triangular matrix, and the columns that it is applied to: `width` of them, in rows that are `step` apart. */
typedef struct { const T *a; i64 row, column; int lower, unit; } SO_OWN(triangle);
typedef struct { T *x; i64 n, width, step; } SO_OWN(columns);

/* Forward substitution for as many columns at a time as fit in a Pack. */
#define SUBSTITUTE(Pack)                                                                             \
    for (; done + (i64)(sizeof(Pack) / sizeof(T)) <= width; done += sizeof(Pack) / sizeof(T)) {      \
        SO_UNROLL for (i64 i = 0; i < n; i++) {                                                      \
            Pack rest = *(Pack *)(x + i * step + done);                                              \
            SO_UNROLL for (i64 j = 0; j < i; j++) rest -= a[i * row + j * column] * *(Pack *)(x + j * step + done); \
            if (!unit) rest /= a[i * row + i * column];                                              \
            *(Pack *)(x + i * step + done) = rest;                                                   \
        }                                                                                            \
    }

SO_INLINE void SO_OWN(forward)(i64 n, const T *restrict a, i64 row, i64 column, int unit, T *restrict x, i64 width,
                               i64 step) {
    typedef SO_UNALIGNED(T, SO_VECTOR_BYTES) wide;
    typedef SO_UNALIGNED(T, 16) narrow;
    i64 done = 0;
    SUBSTITUTE(wide)
#if SO_VECTOR_BYTES > 32
    typedef SO_UNALIGNED(T, 32) middle;
    SUBSTITUTE(middle)
#endif
    SUBSTITUTE(narrow)
    SUBSTITUTE(T)
}

/* False if the matrix has strides that BLAS cannot take. */
SO_UNUSED static int SO_OWN(by_blas)(const so_lapack *lapack, SO_OWN(triangle) t, SO_OWN(columns) c) {
    const int by_columns = t.row == 1;
    const i64 leading = by_columns ? t.column : t.column == 1 ? t.row : 0;
    if (leading < c.n || leading > __INT_MAX__ || c.step > __INT_MAX__) return 0;
    const int n = (int)c.n, width = (int)c.width, step = (int)c.step, lda = (int)leading;
    const char *uplo = t.lower == by_columns ? "L" : "U", *unit = t.unit ? "U" : "N";
    const T one = 1;
    /* Fortran sees the transpose of x, so the matrix is applied from the right. */
    if (width > 1) SO_LAPACK(lapack, T)->trsm("R", uplo, by_columns ? "T" : "N", unit, &width, &n, &one, t.a, &lda, c.x, &step);
    else SO_LAPACK(lapack, T)->trsv(uplo, by_columns ? "N" : "T", unit, &n, t.a, &lda, c.x, &step);
    return 1;
}

SO_STEP void SO_OWN(substitute)(const so_lapack *lapack, SO_OWN(triangle) t, SO_OWN(columns) c) {
    const i64 n = PARAM_n >= 0 ? PARAM_n : c.n, way = t.lower ? 1 : -1, first = t.lower ? 0 : n - 1;
    if (n >= SO_LEAST_FOR_LAPACK && lapack && SO_OWN(by_blas)(lapack, t, c)) return;
    /* An upper triangle is a lower one from its other end. */
    SO_OWN(forward)(n, t.a + first * (t.row + t.column), way * t.row, way * t.column, t.unit, c.x + first * c.step,
                    PARAM_unrolled && PARAM_k >= 0 ? PARAM_k : c.width, way * c.step);
}

SO_INLINE void SO_OWN(swap_rows)(const i32 *pivots, int backwards, SO_OWN(columns) c) {
    SO_UNROLL for (i64 turn = 0; turn < c.n; turn++) {
        const i64 i = backwards ? c.n - 1 - turn : turn;
        if (pivots[i] == i) continue;
        T *one = c.x + i * c.step, *other = c.x + pivots[i] * c.step;
        for (i64 j = 0; j < c.width; j++) {
            const T kept = one[j];
            one[j] = other[j], other[j] = kept;
        }
    }
}

/* Back substitution with zero pivots. Take one to be e, multiply everything by e, and let e go to zero: its own
 * row stays as it is, and all else vanishes. */
SO_UNUSED static void SO_OWN(substitute_singular)(const T *lu, SO_OWN(columns) c) {
    for (i64 k = c.n - 1; k >= 0; k--) {
        const T pivot = lu[k * c.n + k];
        for (i64 j = 0; j < c.width; j++) {
            T *x = c.x + j;
            if (pivot != 0) x[k * c.step] /= pivot;
            else for (i64 i = 0; i < c.n; i++) x[i * c.step] *= i == k;
            for (i64 i = 0; i < k; i++) x[i * c.step] -= lu[k * c.n + i] * x[k * c.step];
        }
    }
}

SO_INLINE void SO_OWN(solve)(const so_args *args, const so_lapack *lapack, i64 entry, SO_OWN(columns) c) {
#if TRIANGULAR
    const i64 *strides = args->a.strides + NDIM_a - 2;
#ifdef PARAM_kind_is_lower
    const int lower = !PARAM_transposed;
#else
    const int lower = PARAM_transposed;
#endif
    const T *a = SO_ENTRY(args, a, 2, out, RANK, entry);
    SO_OWN(substitute)(lapack, (SO_OWN(triangle)){a, strides[PARAM_transposed], strides[!PARAM_transposed], lower, 0}, c);
#else
    const T *lu = SO_ENTRY(args, lu, 2, out, RANK, entry);
    const i32 *pivots = SO_ENTRY(args, pivots, 1, out, RANK, entry);
    const i64 row = PARAM_transposed ? c.n : 1, column = PARAM_transposed ? 1 : c.n;
    const SO_OWN(triangle) first = {lu, row, column, 1, !PARAM_transposed}, second = {lu, row, column, 0, PARAM_transposed};
    if (!PARAM_transposed) SO_OWN(swap_rows)(pivots, 0, c);
    SO_OWN(substitute)(lapack, first, c);
#ifdef PARAM_kind_is_adjugate
    so_scaled det = {1, 0};
    int singular = 0;
    for (i64 j = 0; j < c.n; j++) {
        const T pivot = lu[j * c.n + j];
        singular |= pivot == 0;
        det = so_scaled_times(det, (pivot == 0 ? 1 : pivot) * (pivots[j] == j ? 1 : -1));
    }
    if (singular) SO_OWN(substitute_singular)(lu, c);
    else SO_OWN(substitute)(lapack, second, c);
    for (i64 i = 0; i < c.n; i++)
        for (i64 j = 0; j < c.width; j++)
            c.x[i * c.step + j] = so_unscaled(so_scaled_times(det, c.x[i * c.step + j]));
#else
    SO_OWN(substitute)(lapack, second, c);
#endif
    if (PARAM_transposed) SO_OWN(swap_rows)(pivots, 1, c);
#endif
}

/* A batch too short for the threads is cut by columns too, in `parts`. */
typedef struct { const so_args *args; i64 parts; } SO_OWN(job);

SO_STEP void SO_OWN(items)(const void *context, i64 begin, i64 end, int worker) {
    const SO_OWN(job) *job = context;
    const so_args *args = job->args;
    const i64 n = SO_SIZE(args), k = COLUMNS(args), parts = PARAM_unrolled && PARAM_k >= 0 ? 1 : job->parts;
    const i64 row = args->b.strides[NDIM_b - 2], column = args->b.strides[NDIM_b - 1];
    const so_lapack *lapack = so_lapack_for(args->call, n);
    for (i64 item = begin; item < end; item++) {
        i64 entry = item, left = 0, right = k;
        if (parts > 1) entry = item / parts, left = k * (item % parts) / parts, right = k * (item % parts + 1) / parts;
        const T *restrict b = SO_ENTRY(args, b, 2, out, RANK, entry);
        T *restrict x = args->out.data + entry * n * k;
        SO_UNROLL for (i64 i = 0; i < n; i++) {
            i64 j = left;
            typedef SO_UNALIGNED(T, 32) pack;
            for (; column == 1 && j + (i64)(32 / sizeof(T)) <= right; j += 32 / sizeof(T))
                *(pack *)(x + i * k + j) = *(const pack *)(b + i * row + j);
            SO_UNROLL for (; j < right; j++) x[i * k + j] = b[i * row + j * column];
        }
        SO_OWN(solve)(args, lapack, entry, (SO_OWN(columns)){x + left, n, right - left, k});
    }
}

SO_STEP int SO_OWN(run)(const so_args *args) {
    const i64 n = SO_SIZE(args), k = COLUMNS(args), count = n && k ? so_entries(args->out.shape, RANK) : 0;
#ifndef PARAM_kind_is_adjugate
    const i64 *strides = args->FACTOR.strides, rank = NDIM_a - 2, diagonal = strides[rank] + strides[rank + 1];
    for (i64 entry = 0, matrices = n ? so_entries(args->a.shape, rank) : 0; entry < matrices; entry++) {
        const T *factor = args->FACTOR.data + so_entry_offset(entry, args->a.shape, rank, args->a.shape, strides, rank);
        SO_UNROLL for (i64 i = 0; i < n; i++)
            if (__builtin_expect(factor[i * diagonal] == 0, 0))
                return so_matrix_failed(args->call, args->a.shape, rank, entry, i);
    }
#endif
    const int whole = (PARAM_unrolled && PARAM_k >= 0) || k < 32 || count >= args->threads;
    const SO_OWN(job) job = {args, whole ? 1 : so_least(args->threads, k / 16)};
    SO_EACH_MATRIX(args, so_lapack_for(args->call, n), SO_OWN(items), &job, count * job.parts, count * n * (n + 8) * (k + 4) / 2);
    return 0;
}

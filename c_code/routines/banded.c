/* out = the solution of a x = b, or with PARAM_transposed of a' x = b, by elimination with partial pivoting.
 * The matrix's element (i, j) is a[PARAM_upper + i - j, j]. Unless PARAM_can_fail, a singular one gives NaN. */
#include "matrices.h"
#define T TYPE_out
#define RANK (NDIM_a - 2)
#define BELOW (PARAM_transposed ? PARAM_upper : PARAM_lower)
/* Swaps widen the upper band by the lower. */
#define ABOVE (PARAM_lower + PARAM_upper)
#define AT(i, j) w[(i) * (BELOW + ABOVE + 1) + (j) - (i) + BELOW]

SO_INLINE void SO_OWN(swap)(i64 n, T *x, T *y) {
    for (i64 i = 0; i < n; i++) {
        const T kept = x[i];
        x[i] = y[i], y[i] = kept;
    }
}

/* Solves in place for the k columns of x. Returns the column that has no pivot, or n. */
SO_INLINE i64 SO_OWN(solve)(i64 n, i64 k, T *restrict w, T *restrict x) {
    for (i64 j = 0; j < n; j++) {
        const i64 bottom = so_least(j + BELOW + 1, n), right = so_least(j + ABOVE + 1, n);
        i64 best = j;
        for (i64 i = j + 1; i < bottom; i++)
            /* A NaN beats a zero, so that it is never reported as a singular matrix. */
            if (__builtin_fabs(AT(i, j)) > __builtin_fabs(AT(best, j)) || AT(best, j) == 0) best = i;
        if (AT(best, j) == 0) return j;
        if (best != j) SO_OWN(swap)(right - j, &AT(j, j), &AT(best, j)), SO_OWN(swap)(k, x + j * k, x + best * k);
        for (i64 i = j + 1; i < bottom; i++) {
            const T factor = AT(i, j) / AT(j, j);
            for (i64 c = j + 1; c < right; c++) AT(i, c) -= factor * AT(j, c);
            for (i64 c = 0; c < k; c++) x[i * k + c] -= factor * x[j * k + c];
        }
    }
    for (i64 i = n - 1; i >= 0; i--) {
        for (i64 j = i + 1; j < so_least(i + ABOVE + 1, n); j++)
            for (i64 c = 0; c < k; c++) x[i * k + c] -= AT(i, j) * x[j * k + c];
        for (i64 c = 0; c < k; c++) x[i * k + c] /= AT(i, i);
    }
    return n;
}

static int SO_OWN(run)(const so_args *args) {
    const i64 n = SO_SIZE(args), k = args->out.shape[RANK + 1], count = n ? so_entries(args->a.shape, RANK) : 0;
    const i64 row = args->a.strides[RANK], column = args->a.strides[RANK + 1];
    T *const w = args->work.data;
    for (i64 entry = 0; entry < count; entry++) {
        const T *a = SO_ENTRY(args, a, 2, a, RANK, entry), *b = SO_ENTRY(args, b, 2, a, RANK, entry);
        T *x = args->out.data + entry * n * k;
        for (i64 i = 0; i < n; i++) {
            for (i64 j = so_most(i - BELOW, 0); j < so_least(i + ABOVE + 1, n); j++) {
                const i64 band = PARAM_upper + (PARAM_transposed ? j - i : i - j);
                AT(i, j) = j - i > ABOVE - BELOW ? 0 : a[band * row + (PARAM_transposed ? i : j) * column];
            }
            for (i64 c = 0; c < k; c++) x[i * k + c] = b[i * args->b.strides[RANK] + c * args->b.strides[RANK + 1]];
        }
        const i64 done = SO_OWN(solve)(n, k, w, x);
        if (done < n && PARAM_can_fail) return so_matrix_failed(args->call, args->a.shape, RANK, entry, done);
        for (i64 i = 0; done < n && i < n * k; i++) x[i] = __builtin_nan("");
    }
    return 0;
}

/* out = the gradient for the lower triangle of a matrix, given its Cholesky factor a and the gradient g for that.
 * The steps of the factorisation are undone from the last, which takes twice its work. */
#include "matrices.h"
#define T TYPE_out
#define RANK (NDIM_a - 2)
#define BLOCK 64

/* Undoes the n rows of a factor l, in x. The rows of both are `step` apart. */
SO_INLINE void SO_OWN(undo)(i64 n, i64 step, const T *restrict l, T *x) {
    typedef SO_UNALIGNED(T, 32) pack;
    for (i64 i = n - 1; i >= 0; i--)
        for (i64 j = i; j >= 0; j--) {
            const T *const l_i = l + i * step, *const l_j = l + j * step;
            T *const x_i = x + i * step, *const x_j = x + j * step;
            const T g = x_i[j] /= i == j ? 2 * l_j[j] : l_j[j];
            if (j < i) x_j[j] -= g * l_i[j];
            i64 k = 0;
            for (; k + (i64)(32 / sizeof(T)) <= j; k += 32 / sizeof(T)) {
                *(pack *)(x_i + k) -= g * *(const pack *)(l_j + k);
                *(pack *)(x_j + k) -= g * *(const pack *)(l_i + k);
            }
            for (; k < j; k++) x_i[k] -= g * l_j[k], x_j[k] -= g * l_i[k];
        }
}

/* c -= a @ b, or with `way` "T" a' @ b, where c is m by n. Fortran sees the transposes, so the factors swap. */
SO_INLINE void SO_OWN(subtract)(const so_lapack *lapack, const char *way, int m, int n, int k, const T *a, const T *b,
                                T *c, int step) {
    const T one = 1, minus_one = -1;
    if (m && n && k) SO_LAPACK(lapack, T)->gemm("N", way, &n, &m, &k, &minus_one, b, &step, a, &step, &one, c, &step);
}

/* The same steps, for a block of columns at a time. */
SO_UNUSED static void SO_OWN(by_blocks)(const so_lapack *lapack, i64 n, const T *l, T *x) {
    const T one = 1;
    const int step = (int)n;
    for (i64 end = n; end > 0; end -= BLOCK) {
        const i64 first = so_most(end - BLOCK, 0), left = first * n, corner = left + first;
        const int width = (int)(end - first), below = (int)(n - end);
        if (below) {
            T *const panel = x + end * n + first;
            SO_LAPACK(lapack, T)->trsm("L", "U", "N", "N", &width, &below, &one, l + corner, &step, panel, &step);
            SO_OWN(subtract)(lapack, "N", below, first, width, panel, l + left, x + end * n, step);
            SO_OWN(subtract)(lapack, "T", width, end, below, panel, l + end * n, x + left, step);
        }
        T *const square = x + corner;
        SO_OWN(undo)(width, n, l + corner, square);
        /* The rows to the left need the square plus its transpose, which it holds for a moment. */
        for (i64 i = 0; i < width; i++)
            for (i64 j = 0; j <= i; j++) square[j * n + i] = square[i * n + j] * (i == j ? 2 : 1);
        SO_OWN(subtract)(lapack, "N", width, first, width, square, l + left, x + left, step);
        for (i64 i = 0; i < width; i++)
            for (i64 j = 0; j <= i; j++) square[j * n + i] = i == j ? square[j * n + i] / 2 : 0;
    }
}

SO_STEP void SO_OWN(entries)(const void *context, i64 begin, i64 end, int worker) {
    const so_args *args = context;
    const i64 n = SO_SIZE(args), row = args->g.strides[RANK], column = args->g.strides[RANK + 1];
    const so_lapack *lapack = so_lapack_for(args->call, n);
    for (i64 entry = begin; entry < end; entry++) {
        const T *l = args->a.data + entry * n * n, *g = SO_ENTRY(args, g, 2, a, RANK, entry);
        T *x = args->out.data + entry * n * n;
        for (i64 i = 0; i < n; i++) {
            if (column == 1) __builtin_memcpy(x + i * n, g + i * row, (i + 1) * sizeof(T));
            else for (i64 j = 0; j <= i; j++) x[i * n + j] = g[i * row + j * column];
            __builtin_memset(x + i * n + i + 1, 0, (n - i - 1) * sizeof(T));
        }
        if (lapack) SO_OWN(by_blocks)(lapack, n, l, x);
        else SO_OWN(undo)(n, n, l, x);
    }
}

SO_STEP int SO_OWN(run)(const so_args *args) {
    const i64 n = SO_SIZE(args), count = n ? so_entries(args->a.shape, RANK) : 0;
    SO_EACH_MATRIX(args, so_lapack_for(args->call, n), SO_OWN(entries), args, count, count * n * (n * n + 64));
    return 0;
}

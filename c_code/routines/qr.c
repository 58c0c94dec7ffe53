/* The reduced QR factors of each matrix of a. One that is not finite gives NaN throughout. */
#include "householder.h"
#include "matrices.h"
#define T TYPE_q
#define RANK (NDIM_a - 2)

/* LAPACK counts its workspace in 32 bits. */
SO_INLINE const so_lapack *SO_OWN(library)(const so_args *args, i64 m, i64 n) {
    return so_most(m, n) < 1 << 25 ? so_lapack_for(args->call, so_side(m, n)) : 0;
}

SO_STEP void SO_OWN(entries)(const void *context, i64 begin, i64 end, int worker) {
    const so_args *args = context;
    const i64 m = args->a.shape[RANK], n = SO_SIZE(args), k = so_least(m, n);
    const i64 row = args->a.strides[RANK], column = args->a.strides[RANK + 1];
    const so_lapack *lapack = SO_OWN(library)(args, m, n);
    f64 *const w = args->work.data + (RANK ? worker * args->work.size : 0), *const tau = w + m * n;
    int rows = (int)m, columns = (int)n, steps = (int)k, room = (int)(32 * n), info;
    for (i64 entry = begin; entry < end; entry++) {
        const T *a = SO_ENTRY(args, a, 2, a, RANK, entry);
        T *q = args->q.data + entry * m * k, *r = args->r.data + entry * k * n;
        f64 nans = 0;
        for (i64 i = 0; i < m; i++)
            for (i64 j = 0; j < n; j++) w[j * m + i] = a[i * row + j * column], nans += w[j * m + i] * 0;
        if (lapack) lapack->for_f64.geqrf(&rows, &columns, w, &rows, tau, tau + k, &room, &info);
        else so_triangularise(m, n, w, tau);
        for (i64 i = 0; i < k; i++)
            for (i64 j = 0; j < n; j++) r[i * n + j] = (j < i ? 0 : w[j * m + i]) + nans;
        if (lapack) lapack->for_f64.orgqr(&rows, &steps, &steps, w, &rows, tau, tau + k, &room, &info);
        else so_form_basis(m, k, w, tau);
        for (i64 i = 0; i < m; i++)
            for (i64 j = 0; j < k; j++) q[i * k + j] = w[j * m + i] + nans;
    }
}

SO_STEP int SO_OWN(run)(const so_args *args) {
    const i64 m = args->a.shape[RANK], n = SO_SIZE(args), count = m && n ? so_entries(args->a.shape, RANK) : 0;
    SO_EACH_MATRIX(args, SO_OWN(library)(args, m, n), SO_OWN(entries), args, count, count * m * n * (4 * so_least(m, n) + 16));
    return 0;
}

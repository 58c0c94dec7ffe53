/* The thin singular value decomposition of each matrix of a. One that is not finite gives NaN throughout.
 * The work is on w, which is m by k with m >= k and lies by columns: the matrix, or else its transpose. */
#include "householder.h"
#include "matrices.h"
#define T TYPE_s
#define RANK (NDIM_a - 2)

/* LAPACK counts its workspace in 32 bits. */
SO_INLINE const so_lapack *SO_OWN(library)(const so_args *args, i64 m, i64 k) {
    return k < 20000 && m < 1 << 28 ? so_lapack_for(args->call, so_side(m, k)) : 0;
}

SO_INLINE void SO_OWN(rotate)(i64 n, f64 *restrict x, f64 *restrict y, f64 c, f64 s) {
    for (i64 i = 0; i < n; i++) {
        const f64 kept = x[i];
        x[i] = c * kept - s * y[i], y[i] = s * kept + c * y[i];
    }
}

/* Jacobi's method: turns pairs of columns of w, and of v, until all are orthogonal. False if they never are. */
SO_INLINE int SO_OWN(orthogonalise)(i64 m, i64 k, f64 *w, f64 *v) {
    const f64 tolerance = 0x1p-52 * __builtin_sqrt(m + 2);
    for (int sweep = 0; sweep < 100; sweep++) {
        int settled = 1;
        for (i64 i = 0; i < k; i++)
            for (i64 j = i + 1; j < k; j++) {
                f64 *const x = w + i * m, *const y = w + j * m, xx = 0, yy = 0, xy = 0;
                for (i64 r = 0; r < m; r++) xx += x[r] * x[r], yy += y[r] * y[r], xy += x[r] * y[r];
                /* A column that is only rounding may shrink for ever without turning. */
                if (xx < 0x1p-400 || yy < 0x1p-400 || xy * xy <= tolerance * tolerance * xx * yy) continue;
                const f64 ratio = (yy - xx) / (2 * xy);
                const f64 t = 1 / (ratio + __builtin_copysign(__builtin_sqrt(1 + ratio * ratio), ratio));
                const f64 c = 1 / __builtin_sqrt(1 + t * t);
                SO_OWN(rotate)(m, x, y, c, c * t), SO_OWN(rotate)(k, v + i * k, v + j * k, c, c * t);
                settled = 0;
            }
        if (settled) return 1;
    }
    return 0;
}

/* Leaves what gesdd does, and spoils w. */
static int SO_OWN(by_loops)(i64 m, i64 k, f64 *w, f64 *u, f64 *s, f64 *vt, f64 *work) {
    f64 *const v = work, *const lengths = v + k * k, *const tau = lengths + k;
    /* Squares must neither overflow nor vanish. */
    int exponent = 0;
    const f64 largest = so_largest_size(m * k, w);
    if (largest < 0x1p-50 || largest > 0x1p50) (void)__builtin_frexp(largest, &exponent);
    for (i64 i = 0; i < m * k && exponent; i++) w[i] = __builtin_ldexp(w[i], -exponent);
    for (i64 i = 0; i < k * k; i++) v[i] = i % (k + 1) == 0;
    if (!SO_OWN(orthogonalise)(m, k, w, v)) return 0;
    for (i64 j = 0; j < k; j++) lengths[j] = so_length_of(m, w + j * m);
    for (i64 j = 0; j < k; j++) {
        i64 place = 0;
        for (i64 i = 0; i < k; i++) place += i < j ? lengths[i] >= lengths[j] : lengths[i] > lengths[j];
        s[place] = exponent ? __builtin_ldexp(lengths[j], exponent) : lengths[j];
        for (i64 i = 0; i < m; i++) u[place * m + i] = w[j * m + i];
        for (i64 i = 0; i < k; i++) vt[i * k + place] = v[j * k + i];
    }
    /* Unlike a division by the lengths, this finds directions for the columns that are zero. */
    so_triangularise(m, k, u, tau);
    for (i64 j = 0; j < k; j++)
        for (i64 i = 0; i < k && u[j * m + j] < 0; i++) vt[i * k + j] = -vt[i * k + j];
    so_form_basis(m, k, u, tau);
    return 1;
}

SO_UNUSED static int SO_OWN(by_lapack)(const so_lapack *lapack, i64 m, i64 k, f64 *w, f64 *u, f64 *s, f64 *vt, f64 *work) {
    int rows = (int)m, columns = (int)k, room = (int)(4 * k * k + 71 * k + m), info;
    lapack->for_f64.gesdd("S", &rows, &columns, w, &rows, s, u, &rows, vt, &columns, work, &room, (int *)(work + room), &info);
    return info == 0;
}

/* The sign that makes the first of a vector's large elements positive. */
SO_INLINE f64 SO_OWN(sign)(i64 n, const f64 *x, i64 step) {
    f64 largest = 0;
    for (i64 i = 0; i < n; i++) largest = __builtin_fabs(x[i * step]) > largest ? __builtin_fabs(x[i * step]) : largest;
    i64 first = 0;
    while (first < n - 1 && __builtin_fabs(x[first * step]) < PARAM_large * largest) first++;
    return x[first * step] < 0 ? -1 : 1;
}

SO_STEP void SO_OWN(entries)(const void *context, i64 begin, i64 end, int worker) {
    const so_args *args = context;
    const i64 rows = args->a.shape[RANK], columns = SO_SIZE(args), m = so_most(rows, columns), k = so_least(rows, columns);
    const int wide = rows < columns;
    const i64 down = args->a.strides[RANK + wide], across = args->a.strides[RANK + !wide];
    const so_lapack *lapack = SO_OWN(library)(args, m, k);
    f64 *const w = args->work.data + (RANK ? worker * args->work.size : 0);
    f64 *const u = w + m * k, *const s = u + m * k, *const vt = s + k, *const work = vt + k * k;
    for (i64 entry = begin; entry < end; entry++) {
        const T *a = SO_ENTRY(args, a, 2, a, RANK, entry);
        T *left = args->u.data + entry * rows * k, *values = args->s.data + entry * k, *right = args->vh.data + entry * k * columns;
        f64 nans = 0;
        for (i64 i = 0; i < m; i++)
            for (i64 j = 0; j < k; j++) w[j * m + i] = a[i * down + j * across], nans += w[j * m + i] * 0;
        const int found = nans == 0 && (lapack ? SO_OWN(by_lapack)(lapack, m, k, w, u, s, vt, work) : SO_OWN(by_loops)(m, k, w, u, s, vt, work));
        for (f64 *x = u; !found && x < work; x++) *x = __builtin_nan("");
        for (i64 j = 0; j < k; j++) {
            const f64 *const x = wide ? vt + j : u + j * m, *const y = wide ? u + j * m : vt + j;
            const f64 sign = SO_OWN(sign)(columns, y, wide ? 1 : k);
            values[j] = s[j];
            for (i64 i = 0; i < rows; i++) left[i * k + j] = sign * x[wide ? i * k : i];
            for (i64 i = 0; i < columns; i++) right[j * columns + i] = sign * y[wide ? i : i * k];
        }
    }
}

SO_STEP int SO_OWN(run)(const so_args *args) {
    const i64 m = so_most(args->a.shape[RANK], SO_SIZE(args)), k = so_least(args->a.shape[RANK], SO_SIZE(args));
    const i64 count = k ? so_entries(args->a.shape, RANK) : 0;
    SO_EACH_MATRIX(args, SO_OWN(library)(args, m, k), SO_OWN(entries), args, count, count * m * k * (20 * k + 100));
    return 0;
}

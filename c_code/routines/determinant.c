/* From the factors that lu.c gives: out = the determinant, or with PARAM_log the log of its size, and its sign. */
#include "matrices.h"
#include "scaled.h"
#define RANK (NDIM_a - 2)

SO_STEP void SO_OWN(entries)(const void *context, i64 begin, i64 end, int worker) {
    const so_args *args = context;
    const i64 n = SO_SIZE(args);
    for (i64 entry = begin; entry < end; entry++) {
        const TYPE_lu *lu = args->lu.data + entry * n * n;
        const i32 *pivots = args->pivots.data + entry * n;
        so_scaled det = {1, 0};
        SO_UNROLL for (i64 j = 0; j < n; j++) det = so_scaled_times(det, pivots[j] == j ? lu[j * n + j] : -lu[j * n + j]);
#if PARAM_log
        args->sign.data[entry] = det.value < 0 ? -1 : det.value != 0;
        args->out.data[entry] = __builtin_log(__builtin_fabs(det.value)) + det.exponent * 0.693147180559945309417;
#else
        args->out.data[entry] = det.value == 0 ? 0 : so_unscaled(det);
#endif
    }
}

SO_STEP int SO_OWN(run)(const so_args *args) {
    const i64 count = so_entries(args->a.shape, RANK);
    SO_EACH_MATRIX(args, 0, SO_OWN(entries), args, count, count * 8 * (SO_SIZE(args) + 8));
    return 0;
}

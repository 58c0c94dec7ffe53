/* Adagrad on the rows of some bags, one position after another. See symop/nn/adagrad.py for the operands.
 *
 * The positions are dealt into groups by their row, keeping their order. Threads take whole groups, so no
 * two of them meet in a row, and the result does not depend on how many there are.
 */
#define REAL TYPE_param
#define VEC VECTOR_param
#define LANES LANES_param
#define V(name) SO_NAME(so_##name, VECTOR_param)
#define ROWWISE (NDIM_moment == 1)
#define GROUP_BITS 6
#define GROUPS (1 << GROUP_BITS)
#define ROWS_AHEAD 12

/* Runs the statements for each vector of a row, which starts `at` and has `n` elements. */
#define ALONG_ROW(...)                                                  \
    do {                                                                \
        i64 at = 0;                                                     \
        for (const i64 n = LANES; at + n <= width; at += n) {__VA_ARGS__;} \
        const i64 n = width - at;                                       \
        if (n > 0) {__VA_ARGS__;}                                       \
    } while (0)
#define LOAD(row) (n == LANES ? V(load)((row) + at) : V(load_n)((row) + at, n))
#define STORE(row, value) (n == LANES ? V(store)((row) + at, value) : V(store_n)((row) + at, value, n))
#define GRADIENT (PARAM_decays ? LOAD(grad) * weight + LOAD(param) * decay : LOAD(grad) * weight)

typedef struct {
    const so_args *args;
    /* Where each group starts in `order`. */
    i64 starts[GROUPS + 1];
} SO_OWN(groups);

SO_INLINE i64 SO_OWN(width)(const so_args *args) {
    i64 width = 1;
    for (int axis = 1; axis < NDIM_param; axis++) width *= args->param.shape[axis];
    return width;
}

SO_INLINE i64 SO_OWN(group_of)(i64 row) { return (i64)((u64)row * 0x9E3779B97F4A7C15u >> (64 - GROUP_BITS)); }

SO_INLINE void SO_OWN(update)(const so_args *args, i64 position, i64 width, REAL lr, REAL eps, REAL decay) {
    const i64 row = args->rows.data[position];
    const REAL *grad = args->grad.data + args->bags.data[position] * width;
    const REAL weight = args->weights.data[position * args->weights.strides[0]];
    REAL *param = args->new_param.data + row * width;
    REAL *moment = args->new_moment.data + row * (ROWWISE ? 1 : width);
#ifdef TYPE_weights_grad
    VEC products = V(splat)(0);
    ALONG_ROW(products += LOAD(grad) * LOAD(param));
    args->weights_grad.data[position] = V(reduce_add)(products);
#endif
#if ROWWISE
    VEC squares = V(splat)(0);
    ALONG_ROW(const VEC g = GRADIENT; squares += g * g);
    *moment += V(reduce_add)(squares) / (REAL)so_most(width, 1);
    const VEC scale = V(sqrt)(V(splat)(*moment)) + eps;
    ALONG_ROW(STORE(param, LOAD(param) - lr * GRADIENT / scale));
#else
    ALONG_ROW(const VEC g = GRADIENT; const VEC sum = LOAD(moment) + g * g; STORE(moment, sum);
              STORE(param, LOAD(param) - lr * g / (V(sqrt)(sum) + eps)));
#endif
}

static void SO_OWN(update_groups)(const void *context, i64 begin, i64 end, int worker) {
    const SO_OWN(groups) *groups = context;
    const so_args *args = groups->args;
    const i64 *order = args->order.data, width = SO_OWN(width)(args), stop = groups->starts[end];
    const i64 row_bytes = width * (i64)sizeof(REAL), moment_bytes = ROWWISE ? (i64)sizeof(REAL) : row_bytes;
    const REAL lr = *args->lr.data, eps = *args->eps.data, decay = *args->decay.data;
    for (i64 k = groups->starts[begin]; k < stop; k++) {
        const i64 ahead = order[so_least(k + ROWS_AHEAD, stop - 1)];
        so_prefetch(args->new_param.data, args->rows.data[ahead] * row_bytes, row_bytes);
        so_prefetch(args->new_moment.data, args->rows.data[ahead] * moment_bytes, moment_bytes);
        so_prefetch(args->grad.data, args->bags.data[ahead] * row_bytes, row_bytes);
        SO_OWN(update)(args, order[k], width, lr, eps, decay);
    }
}

static int SO_OWN(run)(const so_args *args) {
    const i64 size = args->param.shape[0], width = SO_OWN(width)(args), count = args->rows.shape[0];
    const i64 cells = size * width, moments = ROWWISE ? size : cells, *rows = args->rows.data;
    if (!INPLACE_new_param && cells) __builtin_memcpy(args->new_param.data, args->param.data, cells * sizeof(REAL));
    if (!INPLACE_new_moment && moments) __builtin_memcpy(args->new_moment.data, args->moment.data, moments * sizeof(REAL));

    SO_OWN(groups) groups = {args, {0}};
    i64 next[GROUPS];
    for (i64 k = 0; k < count; k++) groups.starts[SO_OWN(group_of)(rows[k]) + 1]++;
    for (int group = 0; group < GROUPS; group++) groups.starts[group + 1] += next[group] = groups.starts[group];
    for (i64 k = 0; k < count; k++) args->order.data[next[SO_OWN(group_of)(rows[k])]++] = k;
    SO_PARALLEL(args, SO_OWN(update_groups), &groups, GROUPS, count * (4 * width + 32));
    return 0;
}

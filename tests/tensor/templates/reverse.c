/* Reverses a vector, which is right only if the output has memory of its own. */
static int SO_OWN(run)(const so_args *args) {
    const i64 n = args->in0.shape[0];
    for (i64 i = 0; i < n; i++) args->out0.data[i] = args->in0.data[(n - 1 - i) * args->in0.strides[0]];
    return 0;
}

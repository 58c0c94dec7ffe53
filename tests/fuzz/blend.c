/* out = a + 2 b. The second pass reads the input that is not PARAM_over, so it goes wrong if out has its memory. */
static TYPE_out SO_OWN(element)(const TYPE_out *data, const i64 *shape, const i64 *strides, i64 position) {
    for (int axis = NDIM_out - 1; axis >= 0; axis--) {
        data += position % shape[axis] * strides[axis];
        position /= shape[axis];
    }
    return *data;
}

static int SO_OWN(run)(const so_args *args) {
    i64 size = 1;
    for (int axis = 0; axis < NDIM_out; axis++) size *= args->out.shape[axis];
    for (int pass = 0; pass < 2; pass++) {
        const int reads_b = pass ? !PARAM_over : PARAM_over;
        for (i64 i = 0; i < size; i++) {
            TYPE_out x = !pass && PARAM_always ? args->out.data[i]
                         : reads_b ? SO_OWN(element)(args->b.data, args->b.shape, args->b.strides, i)
                                   : SO_OWN(element)(args->a.data, args->a.shape, args->a.strides, i);
            args->out.data[i] = (pass ? args->out.data[i] : 0) + (reads_b ? 2 * x : x);
        }
    }
    return 0;
}

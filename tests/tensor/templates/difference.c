/* in0 - in1 for vectors, perhaps after their sum. It may use in1 as scratch. */
static int SO_OWN(run)(const so_args *args) {
    for (i64 k = 0; k < args->out0.shape[0]; k++) {
        const f64 a = args->in0.data[k * args->in0.strides[0]], b = args->in1.data[k * args->in1.strides[0]];
        if (PARAM_spoils) ((f64 *)args->in1.data)[k] = -99;
        args->out0.data[k] = PARAM_sums ? a + b : a - b;
#if PARAM_sums
        args->out1.data[k] = a - b;
#endif
    }
    return 0;
}

/* The same as difference.c. */
__device__ void run(const so_block &block, const so_args *args) {
    SO_FOR_THREADS(k, args->out0.shape[0], block) {
        const f64 a = args->in0.data[k * args->in0.strides[0]], b = args->in1.data[k * args->in1.strides[0]];
        if (PARAM_spoils) ((f64 *)args->in1.data)[k] = -99;
        args->out0.data[k] = PARAM_sums ? a + b : a - b;
#if PARAM_sums
        args->out1.data[k] = a - b;
#endif
    }
}

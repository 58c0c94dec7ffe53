/* out = y + scale * x for matrices, an element to a thread. */
#define AT(a, i, j) (a).data[(i) * (a).strides[0] + (j) * (a).strides[1]]

__device__ void run(const so_block &block, const so_args *args) {
    const i64 n = args->out.shape[1];
    SO_FOR_THREADS(k, args->out.shape[0] * n, block)
        args->out.data[k] = AT(args->y, k / n, k % n) + (TYPE_out)PARAM_scale * AT(args->x, k / n, k % n);
}

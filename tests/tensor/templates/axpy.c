/* out = y + scale * x for matrices, a row to a worker. */
#define AT(a, i, j) (a).data[(i) * (a).strides[0] + (j) * (a).strides[1]]

static void SO_OWN(rows)(const void *context, i64 begin, i64 end, int worker) {
    const so_args *args = context;
    for (i64 i = begin; i < end; i++)
        for (i64 j = 0; j < args->out.shape[1]; j++)
            AT(args->out, i, j) = AT(args->y, i, j) + (TYPE_out)PARAM_scale * AT(args->x, i, j);
}

static int SO_OWN(run)(const so_args *args) {
    SO_PARALLEL(args, SO_OWN(rows), args, args->out.shape[0], args->out.shape[0] * args->out.shape[1]);
    return 0;
}

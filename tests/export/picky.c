/* The template of Picky, in test_export.py. */
static int SO_OWN(run)(const so_args *args) {
    const i64 n = args->x.shape[0];
    if (n && args->x.data[0] == 77) return SO_FAIL(args, "{0} of {1} {2}", 77, n);
    if (n && args->x.data[0] == 88) return SO_FAIL_INDEX(args, "{0} is out", 88);
    for (i64 i = 0; i < n; i++) args->out.data[i] = args->x.data[i * args->x.strides[0]];
    return 0;
}

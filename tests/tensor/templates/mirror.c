/* Reverses each row of two matrices, through scratch: a's through its worker's, b's through a shared one. */
static void SO_OWN(rows)(const void *context, i64 begin, i64 end, int worker) {
    const so_args *args = context;
    const i64 n = args->a.shape[1];
    TYPE_row *row = args->row.data + worker * args->row.size;
    for (i64 i = begin; i < end; i++) {
        for (i64 j = 0; j < n; j++) row[j] = args->a.data[i * n + j];
        for (i64 j = 0; j < n; j++) args->new_a.data[i * n + j] = row[n - 1 - j];
    }
}

static int SO_OWN(run)(const so_args *args) {
    const i64 n = args->b.shape[1];
    SO_PARALLEL(args, SO_OWN(rows), args, args->a.shape[0], args->a.shape[0] * args->a.shape[1]);
    for (i64 k = 0; k < args->whole.size; k++) args->whole.data[k] = args->b.data[k];
    for (i64 k = 0; k < args->whole.size; k++) args->new_b.data[k] = args->whole.data[k - k % n + n - 1 - k % n];
    return 0;
}

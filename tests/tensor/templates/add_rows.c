/* Adds to some rows of a matrix. It checks as it goes, so it may fail after it has written. */
static int SO_OWN(run)(const so_args *args) {
    const i64 size = args->table.shape[0], width = args->table.shape[1];
    for (i64 k = 0; !INPLACE_out && k < size * width; k++) args->out.data[k] = args->table.data[k];
    for (i64 k = 0; k < args->rows.shape[0]; k++) {
        const i64 row = args->rows.data[k];
        if (row < 0 || row >= size) return SO_FAIL_INDEX(args, "there is no row {0}", row);
        for (i64 j = 0; j < width; j++)
            if ((args->out.data[row * width + j] += *args->amount.data) < 0) return SO_FAIL(args, "row {0} is overdrawn", row);
    }
    return 0;
}

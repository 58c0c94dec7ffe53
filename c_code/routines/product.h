/* c = beta * d + alpha * (a @ b) in type T, over any number of batch axes, through the runtime's GEMM.
 *
 * `shape` is c's, and the strides have one entry for each of its axes. d, alpha and beta may be null.
 * If k is over SO_SHALLOW_PRODUCT and d is c itself, `spare` has room for c.
 */
/* The GEMM adds a deeper product to its result in blocks, each of which may be too small to change d. */
#define SO_SHALLOW_PRODUCT 256

typedef struct {
    const so_runtime *runtime;
    so_product first;
    i64 axes;
    const i64 *shape, *sa, *sb, *sd;
} SO_NAME(so_products, T);

/* The product at one index of the batch axes that a single call cannot cover. */
static void SO_NAME(so_one_product, T)(void *context, i64 turn, int worker) {
    const SO_NAME(so_products, T) *all = context;
    so_product p = all->first;
    i64 at_a = 0, at_b = 0, at_d = 0;
    (void)worker;
    for (i64 axis = all->axes - 1, rest = turn; axis >= 0; rest /= all->shape[axis--]) {
        const i64 i = rest % all->shape[axis];
        at_a += i * all->sa[axis], at_b += i * all->sb[axis], at_d += p.d ? i * all->sd[axis] : 0;
    }
    p.a = (const T *)p.a + at_a, p.b = (const T *)p.b + at_b, p.d = p.d ? (const T *)p.d + at_d : 0;
    p.c = (T *)p.c + turn * p.batch * p.c_batch;
    all->runtime->SO_NAME(gemm, T)(all->runtime, &p);
}

static void SO_NAME(so_gemm_all, T)(so_call *call, i64 rank, const i64 *shape, i64 k, const T *a, const i64 *sa,
                                    const T *b, const i64 *sb, const T *d, const i64 *sd, const T *alpha,
                                    const T *beta, T *c) {
    so_product p = {.batch = 1, .m = shape[rank - 2], .n = shape[rank - 1], .k = k,
                    .alpha = alpha ? *alpha : 1, .beta = beta ? *beta : 0,
                    .a_row = sa[rank - 2], .a_column = sa[rank - 1],
                    .b_row = sb[rank - 2], .b_column = sb[rank - 1],
                    .d_row = d ? sd[rank - 2] : 0, .d_column = d ? sd[rank - 1] : 0, .c_row = shape[rank - 1]};

    /* From the inside out, batch axes become more rows while they can, and then one batch axis. */
    i64 axis = rank - 3;
    for (; axis >= 0; axis--) {
        if (sb[axis] != 0 || sa[axis] != p.m * p.a_row || (d && sd[axis] != p.m * p.d_row)) break;
        p.m *= shape[axis];
    }
    p.c_batch = p.m * p.n;
    for (; axis >= 0; axis--) {
        if (p.batch == 1) p.a_batch = sa[axis], p.b_batch = sb[axis], p.d_batch = d ? sd[axis] : 0;
        else if (sa[axis] != p.batch * p.a_batch || sb[axis] != p.batch * p.b_batch ||
                 (d && sd[axis] != p.batch * p.d_batch)) break;
        p.batch *= shape[axis];
    }

    i64 calls = 1;
    for (i64 outer = 0; outer <= axis; outer++) calls *= shape[outer];
    p.a = a, p.b = b, p.d = d, p.c = c;
    SO_NAME(so_products, T) all = {call->runtime, p, axis + 1, shape, sa, sb, sd};
    /* With plenty of calls, each thread makes whole ones; otherwise each call is split among the threads. */
    if (calls >= 4 * call->runtime->threads && calls * p.batch * p.m * p.n * k >= 1 << 18)
        call->runtime->parallel(SO_NAME(so_one_product, T), &all, calls);
    else
        for (i64 turn = 0; turn < calls; turn++) SO_NAME(so_one_product, T)(&all, turn, 0);
}

typedef struct {
    i64 rank, rows, chunks;
    const i64 *shape, *sd;
    const T *sums, *d;
    T alpha, beta, *c;
} SO_NAME(so_finishing, T);

/* c = beta * d + alpha * sums, in one chunk of the rows. */
static void SO_NAME(so_finish_product, T)(void *context, i64 chunk, int worker) {
    typedef SO_WIDE(T) lanes;
    const SO_NAME(so_finishing, T) f = *(const SO_NAME(so_finishing, T) *)context;
    const i64 n = f.shape[f.rank - 1], step = f.sd[f.rank - 1], width = sizeof(lanes) / sizeof(T);
    const i64 each = (f.rows + f.chunks - 1) / f.chunks;
    (void)worker;
    for (i64 row = chunk * each; row < so_least((chunk + 1) * each, f.rows); row++) {
        const T *sums = f.sums + row * n, *d = f.d;
        T *c = f.c + row * n;
        i64 rest = row, j = 0;
        for (i64 axis = f.rank - 2; axis > 0; rest /= f.shape[axis--]) d += rest % f.shape[axis] * f.sd[axis];
        d += rest * f.sd[0];
        for (; step == 1 && j + width <= n; j += width)
            *(lanes *)(c + j) = f.alpha * *(const lanes *)(sums + j) + f.beta * *(const lanes *)(d + j);
        for (; j < n; j++) c[j] = f.alpha * sums[j] + f.beta * d[j * step];
    }
}

static void SO_NAME(so_product, T)(so_call *call, i64 rank, const i64 *shape, i64 k, const T *a, const i64 *sa,
                                   const T *b, const i64 *sb, const T *d, const i64 *sd, const T *alpha,
                                   const T *beta, T *c, T *spare) {
    i64 size = 1;
    for (i64 axis = 0; axis < rank; axis++) size *= shape[axis];
    if (!size) return;
    const int apart = d && k > SO_SHALLOW_PRODUCT;
    T *sums = apart && d == c ? spare : c;
    SO_NAME(so_gemm_all, T)(call, rank, shape, k, a, sa, b, sb, apart ? 0 : d, sd, apart ? 0 : alpha, beta, sums);
    if (!apart) return;
    const i64 rows = size / shape[rank - 1], chunks = so_chunks(call->runtime->threads, rows, size, 1 << 15);
    SO_NAME(so_finishing, T) f = {rank, rows, chunks, shape, sd, sums, d, *alpha, *beta, c};
    call->runtime->parallel(SO_NAME(so_finish_product, T), &f, chunks);
}

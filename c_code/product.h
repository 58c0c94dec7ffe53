/* c = beta * d + alpha * (a @ b) in type T, over any number of batch axes, through the runtime's GEMM.
 *
 * `shape` is c's, and the strides have one entry for each of its axes. d, alpha and beta may be null.
 */
static void SO_NAME(so_product, T)(so_call *call, i64 rank, const i64 *shape, i64 k, const T *a, const i64 *sa,
                                   const T *b, const i64 *sb, const T *d, const i64 *sd, const T *alpha,
                                   const T *beta, T *c) {
    for (i64 axis = 0; axis < rank; axis++)
        if (shape[axis] == 0) return;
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
    for (i64 turn = 0; turn < calls; turn++) {
        i64 at_a = 0, at_b = 0, at_d = 0;
        for (i64 outer = axis, rest = turn; outer >= 0; rest /= shape[outer--]) {
            const i64 i = rest % shape[outer];
            at_a += i * sa[outer], at_b += i * sb[outer], at_d += d ? i * sd[outer] : 0;
        }
        p.a = a + at_a, p.b = b + at_b, p.d = d ? d + at_d : 0, p.c = c + turn * p.batch * p.c_batch;
        call->runtime->SO_NAME(gemm, T)(call->runtime, &p);
    }
}

/* Products that are too thin for a tile, which would mostly multiply padding. A part of gemm_kernel.h.
 *
 * The large factor is read once, in several streams along its rows. The sums of one block go through
 * `combine`, so that no float32 sum runs on for long.
 */

/* sums = a @ b for `n` columns of b, which lie end to end, and a contiguous along its rows. */
SO_INLINE void TYPED(dots)(const so_product *p, const REAL *b, REAL *sums, const int rows, const int n)
{
    const i64 m = p->m, k = p->k, whole = k / LANES * LANES;
    TYPED(lane_indices) is_new = {0};
    for (int lane = LANES - (k - whole); lane < LANES; lane++)
        is_new[lane] = -1;
    for (i64 first = 0; first < m; first += rows) {
        const REAL *a[8];
        VECTOR totals[8][THIN];
        UNROLL for (int i = 0; i < rows; i++) {
            a[i] = (const REAL *)p->a + MIN(first + i, m - 1) * p->a_row;
            /* The last vector overlaps those before it. */
            const VECTOR last = (VECTOR)((TYPED(lane_indices))*(const VECTOR *)(a[i] + k - LANES) & is_new);
            UNROLL for (int j = 0; j < n; j++)
                totals[i][j] = last * (VECTOR)((TYPED(lane_indices))*(const VECTOR *)(b + (j + 1) * k - LANES) & is_new);
        }
        for (i64 step = 0; step < whole; step += LANES)
            UNROLL for (int i = 0; i < rows; i++)
                UNROLL for (int j = 0; j < n; j++)
                    totals[i][j] += *(const VECTOR *)(a[i] + step) * *(const VECTOR *)(b + j * k + step);
        /* Adding the two halves of each pair folds all the vectors at once, into the lanes of a few. */
        VECTOR folded[LANES > 16 ? LANES : 16] = {0};
        UNROLL for (int at = 0; at < rows * n; at++)
            folded[at] = totals[at / n][at % n];
        UNROLL for (int round = 0, count = LANES > rows * n ? LANES : rows * n; round < __builtin_ctz(LANES); round++) {
            count /= 2;
            UNROLL for (int at = 0; at < count; at++)
                folded[at] = EVERY_OTHER(folded[2 * at], folded[2 * at + 1], 0) + EVERY_OTHER(folded[2 * at], folded[2 * at + 1], 1);
        }
        UNROLL for (int at = 0; at * LANES < rows * n; at++)
            ((VECTOR *)(sums + first * n))[at] = folded[at];
    }
}

/* The same for rows that are shorter than a vector. */
SO_INLINE void TYPED(short_dots)(const so_product *p, const REAL *restrict b, REAL *restrict sums, i64 n, const i64 k)
{
    const i64 m = p->m, a_row = p->a_row;
    for (i64 j = 0; j < p->n; j++) {
        const REAL *a = p->a;
        for (i64 i = 0; i < m; i++, a += a_row) {
            REAL sum = a[0] * b[j * k];
            for (i64 step = 1; step < k; step++)
                sum += a[step] * b[j * k + step];
            sums[i * n + j] = sum;
        }
    }
}

/* A product of few columns, whose a is contiguous along its rows. */
static __attribute__((noinline)) void TYPED(few_columns)(const so_product *p, REAL *block)
{
    enum { ROWS = 512 };
    const i64 n = p->n == 1 ? 1 : THIN, depth = divide_up(p->k, divide_up(p->k, 16384 / REAL_BYTES));
    REAL *const sums = block + THIN * depth;
    for (i64 step = 0; step < p->k; step += depth) {
        const so_product all = TYPED(block_of)(p, 0, p->m, 0, p->n, step, depth);
        for (i64 j = 0; j < n; j++)
            for (i64 at = 0; at < all.k; at++)
                block[j * all.k + at] = j < p->n ? ((const REAL *)all.b)[at * p->b_row + j * p->b_column] : 0;
        for (i64 i = 0; i < p->m; i += ROWS) {
            so_product part = TYPED(block_of)(p, i, ROWS, 0, p->n, step, depth);
            const i64 width = part.k < LANES ? p->n : n;
            if (part.k >= LANES)
                n == 1 ? TYPED(dots)(&part, block, sums, 8, 1) : TYPED(dots)(&part, block, sums, PANEL_VECTORS, THIN);
            else if (part.k == 2 || part.k == 3)
                part.k == 2 ? TYPED(short_dots)(&part, block, sums, width, 2) : TYPED(short_dots)(&part, block, sums, width, 3);
            else
                TYPED(short_dots)(&part, block, sums, width, part.k);
            if (width == p->n && p->c_row == width && (!part.d || (part.d_row == width && (width == 1 || part.d_column == 1))))
                part.n *= part.m, part.m = 1, part.d_column = 1;
            TYPED(combine)(&part, sums, width, 0);
        }
    }
}

/* sums += a @ b for one row of a, and `streams` rows of a b that is contiguous along them. */
SO_INLINE void TYPED(add_rows)(const REAL *a, i64 a_column, const REAL *b, i64 b_row, i64 n, REAL *sums, const int streams)
{
    REAL factors[8];
    UNROLL for (int row = 0; row < streams; row++)
        factors[row] = a[row * a_column];
    i64 j = 0;
    for (; j + LANES <= n; j += LANES) {
        VECTOR sum = *(VECTOR *)(sums + j);
        UNROLL for (int row = 0; row < streams; row++)
            sum += factors[row] * *(const VECTOR *)(b + row * b_row + j);
        *(VECTOR *)(sums + j) = sum;
    }
    for (; j < n; j++) {
        REAL sum = 0;
        UNROLL for (int row = 0; row < streams; row++)
            sum += factors[row] * b[row * b_row + j];
        sums[j] += sum;
    }
}

/* A product of one row, whose b is contiguous along its rows. */
static __attribute__((noinline)) void TYPED(one_row)(const so_product *p, REAL *sums)
{
    enum { COLUMNS = 16384 / REAL_BYTES };
    const i64 a_column = p->a_column, b_row = p->b_row;
    for (i64 j = 0; j < p->n; j += COLUMNS)
        for (i64 first = 0; first < p->k; first += BLOCK_DEPTH) {
            const so_product part = TYPED(block_of)(p, 0, 1, j, COLUMNS, first, BLOCK_DEPTH);
            const REAL *a = part.a, *b = part.b;
            for (i64 at = 0; at < part.n; at += LANES)
                *(VECTOR *)(sums + at) = (VECTOR){0};
            i64 step = 0;
            for (; step + 8 <= part.k; step += 8)
                TYPED(add_rows)(a + step * a_column, a_column, b + step * b_row, b_row, part.n, sums, 8);
            for (; step < part.k; step++)
                TYPED(add_rows)(a + step * a_column, a_column, b + step * b_row, b_row, part.n, sums, 1);
            TYPED(combine)(&part, sums, 0, 0);
        }
}

/* A product of few rows, whose b is contiguous along its columns, as the transpose of b' a'. That needs no copy of b. */
static __attribute__((noinline)) void TYPED(few_rows)(const so_product *p, REAL *block)
{
    enum { COLUMNS = 512 };
    REAL *const transposed = block + BLOCK_BYTES / REAL_BYTES, *const sums = transposed + COLUMNS * THIN;
    for (i64 j = 0; j < p->n; j += COLUMNS) {
        const so_product part = TYPED(block_of)(p, 0, p->m, j, COLUMNS, 0, p->k);
        const so_product other = {1, part.n, p->m, p->k, 1, 0, part.b, 0, p->b_column, 1, p->a, 0, p->a_column, p->a_row,
                                  .c = transposed, .c_row = p->m};
        TYPED(few_columns)(&other, block);
        for (i64 i = 0; i < p->m; i++)
            for (i64 at = 0; at < part.n; at++)
                sums[i * COLUMNS + at] = transposed[at * p->m + i];
        TYPED(combine)(&part, sums, COLUMNS, 0);
    }
}

/* Does the product if it is a thin one, and says whether it has. */
static int TYPED(multiply_thin)(const so_product *whole, REAL *block)
{
    so_product p = *whole;
    /* A vector is the same in memory as a row and as a column, so it can be on the side that suits. */
    if ((p.n == 1 && p.c_row == 1 && p.a_column != 1 && p.a_row == 1) || (p.m == 1 && p.b_column != 1 && p.b_row == 1)) {
        p.m = whole->n, p.n = whole->m, p.a = whole->b, p.b = whole->a, p.c_row = 1;
        p.a_row = whole->b_column, p.a_column = whole->b_row, p.b_row = whole->a_column, p.b_column = whole->a_row;
        p.d_row = whole->d_column, p.d_column = whole->d_row;
    }
    const int has_few_columns = p.n <= THIN && (p.a_column == 1 || p.k == 1) && (p.k >= LANES || p.k * p.n <= 16);
    if (p.k > 0 && p.m == 1 && p.n > 1 && p.b_column == 1)
        TYPED(one_row)(&p, block);
    else if (p.k > 0 && has_few_columns)
        TYPED(few_columns)(&p, block);
    else if (p.m <= THIN && p.b_row == 1 && p.b_column != 1 && p.n > 4 * LANES && p.k >= 8 * LANES)
        TYPED(few_rows)(&p, block);
    else
        return 0;
    return 1;
}

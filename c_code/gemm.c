/* Matrix products: so_runtime.gemm_f32 and gemm_f64. Build it with -ffp-contract=fast.
 *
 * This file cuts a product into pieces for the pool, by its shape and the number of threads alone, so that
 * results repeat bit for bit. A piece goes to BLAS if it is large, and else to the kernel in gemm_kernel.h.
 */
#include <pthread.h>

#include "program.h"
#include "target.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))

SO_INLINE i64 divide_up(i64 a, i64 b)
{
    return (a + b - 1) / b;
}

#define REAL f32
#define REAL_BYTES 4
#define LANE_INDEX i32
#define TYPED(name) name##_f32
#include "gemm_kernel.h"

#define REAL f64
#define REAL_BYTES 8
#define LANE_INDEX i64
#define TYPED(name) name##_f64
#include "gemm_kernel.h"

/* What depends on the element type. Each function works on one matrix of a batch. */
typedef struct {
    i64 bytes;
    void (*multiply)(const so_product *product);
    /* c = alpha * terms + beta * d, where `terms` has contiguous rows */
    void (*combine)(const so_product *product, const void *terms, i64 terms_row);
} element;

static const element single_precision = {4, multiply_f32, combine_f32};
static const element double_precision = {8, multiply_f64, combine_f64};

#include "gemm_blas.h"

enum {
    /* Work is counted in vector multiply-adds. A thread is worth its hand-over from this much, */
    THREAD_WORK = 1 << 14,
    /* and up to this many pieces each, none with less than PIECE_WORK, let a fast thread help a slow one. */
    PIECES_PER_THREAD = 4,
    PIECE_WORK = 1 << 18,
    /* A result is too small to cut up if the partial sums of at least two pieces of k fit in this. */
    PARTIAL_BYTES = 64 << 10
};

/* A product cut along its four axes. */
typedef struct {
    const so_product *whole;
    const element *type;
    const so_blas *blas;
    i64 matrices, rows, columns, depth; /* the lengths of one piece */
    i64 row_pieces, column_pieces;
    char *partials;
} grid;

static so_product part_of(const so_product *whole, i64 bytes, i64 matrix, i64 row, i64 column)
{
    so_product part = *whole;
    part.a = (const char *)part.a + (matrix * part.a_batch + row * part.a_row) * bytes;
    part.b = (const char *)part.b + (matrix * part.b_batch + column * part.b_column) * bytes;
    part.c = (char *)part.c + (matrix * part.c_batch + row * part.c_row + column) * bytes;
    if (part.d)
        part.d = (const char *)part.d +
                 (matrix * part.d_batch + row * part.d_row + column * part.d_column) * bytes;
    return part;
}

static void run_block(void *context, i64 piece, int worker)
{
    const grid *grid = context;
    const so_product *whole = grid->whole;
    i64 column = piece % grid->column_pieces * grid->columns;
    i64 row = piece / grid->column_pieces % grid->row_pieces * grid->rows;
    i64 first = piece / grid->column_pieces / grid->row_pieces * grid->matrices;
    (void)worker;
    for (i64 matrix = first; matrix < MIN(first + grid->matrices, whole->batch); matrix++) {
        so_product part = part_of(whole, grid->type->bytes, matrix, row, column);
        part.m = MIN(grid->rows, whole->m - row);
        part.n = MIN(grid->columns, whole->n - column);
        if (grid->blas)
            multiply_by_blas(grid->blas, grid->type, &part);
        else
            grid->type->multiply(&part);
    }
}

static void run_partial_sum(void *context, i64 piece, int worker)
{
    const grid *grid = context;
    i64 bytes = grid->type->bytes, first = piece * grid->depth;
    so_product part = *grid->whole;
    (void)worker;
    part.a = (const char *)part.a + first * part.a_column * bytes;
    part.b = (const char *)part.b + first * part.b_row * bytes;
    part.k = MIN(grid->depth, part.k - first);
    part.c = grid->partials + piece * part.m * part.n * bytes;
    part.c_row = part.n;
    part.alpha = 1;
    part.d = 0;
    grid->type->multiply(&part);
}

static __attribute__((noinline)) void split_depth(const so_runtime *runtime, grid grid, i64 pieces)
{
    char partials[PARTIAL_BYTES] __attribute__((aligned(64)));
    so_product sum = *grid.whole;
    grid.partials = partials;
    grid.depth = divide_up(divide_up(sum.k, pieces), 16) * 16;
    pieces = divide_up(sum.k, grid.depth);
    runtime->parallel(run_partial_sum, &grid, pieces);
    for (i64 piece = 0; piece < pieces; piece++) {
        grid.type->combine(&sum, partials + piece * sum.m * sum.n * grid.type->bytes, sum.n);
        sum.beta = 1;
        sum.d = sum.c;
        sum.d_row = sum.c_row;
        sum.d_column = 1;
    }
}

/* Chooses the rows x columns grid of about `pieces` whose largest piece costs least. */
static void split_result(grid *grid, i64 pieces)
{
    i64 m = grid->whole->m, n = grid->whole->n, lanes = SO_TARGET_VECTOR_BYTES / grid->type->bytes;
    i64 panel = PANEL_VECTORS * lanes;
    f64 least = 0;
    for (i64 across = 1; across <= pieces; across++) {
        if (pieces % across)
            continue;
        i64 rows = divide_up(divide_up(m, pieces / across), 4) * 4;
        i64 columns = across == 1 ? n : divide_up(divide_up(n, across), panel) * panel;
        /* Each piece packs its own part of b and reads its own part of a, at about these prices. */
        f64 cost = (f64)(rows + 16) * (f64)(MIN(columns, n) + lanes / 2);
        if (across == 1 || cost < least) {
            least = cost;
            grid->rows = rows;
            grid->columns = columns;
        }
    }
    grid->row_pieces = divide_up(m, grid->rows);
    grid->column_pieces = divide_up(n, grid->columns);
}

static __attribute__((noinline)) void gemm(const so_runtime *runtime, const so_product *whole,
                                           const element *type)
{
    i64 batch = whole->batch, m = whole->m, n = whole->n, k = whole->k, threads = runtime->threads;
    if (batch <= 0 || m <= 0 || n <= 0)
        return;
    grid grid = {whole, type, suits_blas(whole) ? runtime->blas : 0, batch, m, n, k, 1, 1, 0};
    f64 work = (f64)batch * (f64)m * (f64)(k + 4) * (f64)divide_up(n * type->bytes, SO_TARGET_VECTOR_BYTES);
    i64 pieces = (i64)MIN(work / THREAD_WORK, (f64)threads);
    /* A BLAS whose threads cannot be turned off is left to use them. */
    if (grid.blas && !grid.blas->set_threads)
        pieces = 1;
    if (pieces == threads && threads > 1 && !grid.blas)
        for (int times = 1; times < PIECES_PER_THREAD && work >= 2.0 * PIECE_WORK * (f64)pieces; times *= 2)
            pieces *= 2;

    if (pieces > 1) {
        i64 partial_sums = PARTIAL_BYTES / type->bytes / m / n;
        if (batch == 1 && !grid.blas && partial_sums >= MIN(pieces, threads) && k >= 4 * (m + n)) {
            split_depth(runtime, grid,
                        MIN(pieces, partial_sums / threads ? partial_sums / threads * threads : pieces));
            return;
        }
        if (batch >= 4 * pieces || batch % pieces == 0) {
            grid.matrices = divide_up(batch, pieces);
        } else {
            grid.matrices = 1;
            split_result(&grid, batch < pieces ? divide_up(pieces, batch) : 2);
        }
    }
    pieces = divide_up(batch, grid.matrices) * grid.row_pieces * grid.column_pieces;
    if (grid.blas)
        so_borrow_blas(grid.blas);
    runtime->parallel(run_block, &grid, pieces);
    if (grid.blas)
        so_return_blas();
}

void so_gemm_f32(const so_runtime *runtime, const so_product *product)
{
    gemm(runtime, product, &single_precision);
}

void so_gemm_f64(const so_runtime *runtime, const so_product *product)
{
    gemm(runtime, product, &double_precision);
}

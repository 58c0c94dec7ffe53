/* One thread's matrix product, for any strides. gemm.c includes this once for each element type, having
 * defined REAL, REAL_BYTES, LANE_INDEX (an integer as wide as REAL) and TYPED(name).
 *
 * A tile of c, a few rows by a few vectors, stays in registers while a runs past it one broadcast element at
 * a time, so a is read where it lies. b is read in panels as wide as a tile, which are first packed into a
 * block of BLOCK_BYTES unless they are used too little to repay that.
 */
#ifndef SYMOP_GEMM_KERNEL_H
#define SYMOP_GEMM_KERNEL_H

enum {
    PANEL_VECTORS = SO_TARGET_VECTOR_REGISTERS / 8,
    MAX_TILE_ROWS = 8,
    THIN = 4, /* the columns of a product that is better made of dot products */
    BLOCK_DEPTH = 256,
    BLOCK_BYTES = 256 << 10 /* it should stay in L2 */
};

#define UNROLL _Pragma("GCC unroll 16")

/* Interleaves the low (half = 0) or high (half = LANES / 2) halves of two vectors. */
#define ZIP_2(i, lanes) i, i + lanes
#define ZIP_4(i, lanes) ZIP_2(i, lanes), ZIP_2(i + 1, lanes)
#define ZIP_8(i, lanes) ZIP_4(i, lanes), ZIP_4(i + 2, lanes)
#define ZIP_16(i, lanes) ZIP_8(i, lanes), ZIP_8(i + 4, lanes)
/* The even (first = 0) or odd (first = 1) lanes of two vectors. */
#define EVERY_OTHER_2(i) i, i + 2
#define EVERY_OTHER_4(i) EVERY_OTHER_2(i), EVERY_OTHER_2(i + 4)
#define EVERY_OTHER_8(i) EVERY_OTHER_4(i), EVERY_OTHER_4(i + 8)
#define EVERY_OTHER_16(i) EVERY_OTHER_8(i), EVERY_OTHER_8(i + 16)
#define ZIP(x, y, half) SHUFFLE(x, y, FOR_LANES(ZIP)(half, LANES))
#define EVERY_OTHER(x, y, first) SHUFFLE(x, y, FOR_LANES(EVERY_OTHER)(first))
#ifdef __clang__
#define SHUFFLE(x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define SHUFFLE(x, y, ...) __builtin_shuffle(x, y, (TYPED(lane_indices)){__VA_ARGS__})
#endif
#endif

#define LANES (SO_TARGET_VECTOR_BYTES / REAL_BYTES)
#if LANES == 16
#define FOR_LANES(name) name##_16
#elif LANES == 8
#define FOR_LANES(name) name##_8
#elif LANES == 4
#define FOR_LANES(name) name##_4
#else
#define FOR_LANES(name) name##_2
#endif

#define VECTOR TYPED(vector)
typedef REAL VECTOR __attribute__((vector_size(SO_TARGET_VECTOR_BYTES), aligned(REAL_BYTES), may_alias));
typedef LANE_INDEX TYPED(lane_indices) __attribute__((vector_size(SO_TARGET_VECTOR_BYTES)));

/* c = alpha * terms + beta * d. Both products are rounded, so that one which overflows is not lost. */
#ifndef __clang__
__attribute__((optimize("fp-contract=off")))
#endif
static __attribute__((noinline)) void TYPED(combine)(const so_product *p, const void *terms, i64 terms_row)
{
#ifdef __clang__
#pragma clang fp contract(off)
#endif
    REAL alpha = (REAL)p->alpha, beta = (REAL)p->beta;
    i64 m = p->m, n = p->n, d_column = p->d_column;
    for (i64 i = 0; i < m; i++) {
        const REAL *term = (const REAL *)terms + i * terms_row;
        REAL *c = (REAL *)p->c + i * p->c_row;
        i64 j = 0;
        if (!p->d) {
            for (; j + LANES <= n; j += LANES)
                *(VECTOR *)(c + j) = alpha * *(const VECTOR *)(term + j);
            for (; j < n; j++)
                c[j] = alpha * term[j];
            continue;
        }
        const REAL *d = (const REAL *)p->d + i * p->d_row;
        for (; d_column == 1 && j + LANES <= n; j += LANES)
            *(VECTOR *)(c + j) = alpha * *(const VECTOR *)(term + j) + beta * *(const VECTOR *)(d + j);
        for (; j < n; j++)
            c[j] = alpha * term[j] + beta * d[j * d_column];
    }
}

/* The product `p`, which fits in a tile of rows x vectors. Its b has whole vectors, padded if need be. */
SO_INLINE void TYPED(tile)(const so_product *p, const int rows, const int vectors)
{
    VECTOR sums[MAX_TILE_ROWS][PANEL_VECTORS];
    i64 offsets[MAX_TILE_ROWS];
    UNROLL for (int i = 0; i < rows; i++) {
        offsets[i] = (i < p->m ? i : 0) * p->a_row; /* rows past the edge repeat the first, and are dropped */
        UNROLL for (int j = 0; j < vectors; j++)
            sums[i][j] = (VECTOR){0};
    }
    const REAL *a = p->a, *b = p->b;
    i64 a_column = p->a_column, b_row = p->b_row, steps = p->k;
    do {
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int j = 0; j < vectors; j++)
                sums[i][j] += a[offsets[i]] * ((const VECTOR *)b)[j];
        a += a_column;
        b += b_row;
    } while (--steps);

    VECTOR spilled[MAX_TILE_ROWS * PANEL_VECTORS] __attribute__((aligned(64)));
    int direct = p->m == rows && p->n == vectors * LANES && (!p->d || p->d_column == 1);
    /* A factor that could overflow is left to `combine`. */
    direct &= !p->d || (__builtin_fabs(p->alpha) <= 1 && __builtin_fabs(p->beta) <= 1);
    REAL *c = direct ? p->c : (void *)spilled, alpha = direct ? (REAL)p->alpha : 1;
    i64 c_row = direct ? p->c_row : vectors * LANES;
    if (direct && p->d) {
        const REAL *d = p->d, beta = (REAL)p->beta;
        i64 d_row = p->d_row;
        UNROLL for (int i = 0; i < rows; i++, c += c_row, d += d_row)
            UNROLL for (int j = 0; j < vectors; j++)
                ((VECTOR *)c)[j] = alpha * sums[i][j] + beta * ((const VECTOR *)d)[j];
        return;
    }
    UNROLL for (int i = 0; i < rows; i++, c += c_row)
        UNROLL for (int j = 0; j < vectors; j++)
            ((VECTOR *)c)[j] = alpha * sums[i][j];
    if (!direct)
        TYPED(combine)(p, spilled, vectors * LANES);
}

#define DEFINE_TILE(name, rows, vectors) \
    static __attribute__((noinline)) void TYPED(name)(const so_product *p) { TYPED(tile)(p, rows, vectors); }
DEFINE_TILE(tall_tile, 6, PANEL_VECTORS)
DEFINE_TILE(short_tile, 4, PANEL_VECTORS)
DEFINE_TILE(half_tile, 8, PANEL_VECTORS / 2)
#if SO_TARGET_VECTOR_REGISTERS == 32
DEFINE_TILE(thin_tile, 8, 1)
#endif
#undef DEFINE_TILE

/* Transposes a square of LANES x LANES. */
static __attribute__((noinline)) void TYPED(transpose)(REAL *to, i64 to_row, const REAL *from, i64 from_row)
{
    VECTOR rows[LANES], zipped[LANES];
    UNROLL for (int i = 0; i < LANES; i++, from += from_row)
        rows[i] = *(const VECTOR *)from;
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = ZIP(rows[i], rows[i + LANES / 2], 0);
            zipped[2 * i + 1] = ZIP(rows[i], rows[i + LANES / 2], LANES / 2);
        }
        UNROLL for (int i = 0; i < LANES; i++)
            rows[i] = zipped[i];
    }
    UNROLL for (int i = 0; i < LANES; i++, to += to_row)
        *(VECTOR *)to = rows[i];
}

/* Copies depth x columns of b into rows of `width`, padded with zeros. */
static __attribute__((noinline)) void TYPED(pack)(REAL *panel, i64 width, const REAL *b, i64 b_row,
                                                  i64 b_column, i64 depth, i64 columns)
{
    i64 whole = columns / LANES * LANES, done = 0;
    TYPED(lane_indices) wanted = {0};
    for (int lane = 0; lane < columns - whole; lane++)
        wanted[lane] = -1;
    if (b_column == 1) {
        for (; done < depth; done++)
            for (i64 j = 0; j < whole; j += LANES)
                *(VECTOR *)(panel + done * width + j) = *(const VECTOR *)(b + done * b_row + j);
    } else if (b_row == 1) {
        done = depth / LANES * LANES;
        for (i64 j = 0; j < whole; j += LANES)
            for (i64 step = 0; step < done; step += LANES)
                TYPED(transpose)(panel + step * width + j, width, b + j * b_column + step, b_column);
    }
    for (i64 step = whole == width ? done : 0; step < depth; step++) {
        i64 first = step < done ? whole : 0;
        for (i64 j = whole; j < width; j += LANES)
            *(VECTOR *)(panel + step * width + j) = (VECTOR){0};
        if (first < columns && b_column == 1 && (depth - 1 - step) * b_row >= LANES) {
            /* A whole vector from here runs on into later rows, but not past the end of b. */
            VECTOR last = *(const VECTOR *)(b + step * b_row + whole);
            *(VECTOR *)(panel + step * width + whole) = (VECTOR)((TYPED(lane_indices))last & wanted);
            continue;
        }
        for (i64 j = first; j < columns; j++)
            panel[step * width + j] = b[step * b_row + j * b_column];
    }
}

/* The product `p`, whose k is at most BLOCK_DEPTH, in panels of `width` that together fit in the block. */
static __attribute__((noinline)) void TYPED(multiply_block)(const so_product *p, i64 width, REAL *block)
{
    const REAL *b = p->b;
    int packed = p->b_column != 1 || p->n % width || (p->m > 24 && p->b_row != width);
    if (packed)
        for (i64 j = 0; j < p->n; j += width)
            TYPED(pack)(block + j * p->k, width, b + j * p->b_column, p->b_row, p->b_column, p->k,
                        MIN(width, p->n - j));

    so_product tile = *p;
    if (packed)
        tile.b_row = width;
    for (i64 i = 0; i < p->m; i += tile.m) {
        i64 left = p->m - i, rows = 8;
        void (*kernel)(const so_product *) = TYPED(half_tile);
        if (width == PANEL_VECTORS * LANES) {
            rows = left <= 4 || left == 7 || left == 8 ? 4 : 6;
            kernel = rows == 4 ? TYPED(short_tile) : TYPED(tall_tile);
        }
#if SO_TARGET_VECTOR_REGISTERS == 32
        if (width == LANES)
            kernel = TYPED(thin_tile);
#endif
        tile.m = MIN(rows, left);
        tile.a = (const REAL *)p->a + i * p->a_row;
        for (i64 j = 0; j < p->n; j += width) {
            tile.n = MIN(width, p->n - j);
            tile.b = packed ? block + j * p->k : b + j;
            tile.c = (REAL *)p->c + i * p->c_row + j;
            if (p->d)
                tile.d = (const REAL *)p->d + i * p->d_row + j * p->d_column;
            kernel(&tile);
        }
    }
}

#include "gemm_thin.h"

static void TYPED(multiply)(const so_product *p, void *memory)
{
    REAL *block = memory;
    if (TYPED(multiply_thin)(p, block))
        return;
    const i64 panel = PANEL_VECTORS * LANES;
    /* Equal steps, so that the last is not a sliver. */
    i64 depth =
        p->k <= BLOCK_DEPTH ? p->k : divide_up(divide_up(p->k, divide_up(p->k, BLOCK_DEPTH)), 16) * 16;
    i64 most_columns = BLOCK_BYTES / REAL_BYTES / (depth > 64 ? depth : 64) / panel * panel;
    if (depth == 0)
        for (i64 j = 0; j < MIN(most_columns, p->n); j++)
            block[j] = 0;

    so_product part = *p;
    for (i64 j = 0; j < p->n; j += part.n) {
        /* Whole panels first. What is left goes in narrower ones, unless it nearly fills a wide one. */
        i64 left = p->n - j, width = panel;
        while (width > LANES && 4 * left <= 3 * width)
            width /= 2;
        part.n = left >= width ? MIN(left / width * width, most_columns) : left;
        part.c = (REAL *)p->c + j;
        part.d = p->d ? (const REAL *)p->d + j * p->d_column : 0;
        part.d_row = p->d_row;
        part.d_column = p->d_column;
        part.beta = p->beta;
        if (depth == 0)
            TYPED(combine)(&part, block, 0);
        for (i64 step = 0; step < p->k; step += depth) {
            part.k = MIN(depth, p->k - step);
            part.a = (const REAL *)p->a + step * p->a_column;
            part.b = (const REAL *)p->b + step * p->b_row + j * p->b_column;
            TYPED(multiply_block)(&part, width, block);
            part.d = part.c;
            part.d_row = part.c_row;
            part.d_column = 1;
            part.beta = 1;
        }
    }
}

#undef VECTOR
#undef FOR_LANES
#undef LANES
#undef TYPED
#undef LANE_INDEX
#undef REAL_BYTES
#undef REAL

/* out[b, q] = o[b, q] + the sum over p of h[b, p] @ W[in_idx[b, p], out_idx[b, q]]. A COp's template.
 *
 * A chunk owns some rows of `out`, chosen so that those with the same out_idx stay together. It sorts their
 * triples by block and applies each block to all of its triples while it is in cache, fetching a later one
 * meanwhile. A row's terms are added in the order of their blocks, however the rows are shared out.
 * They start from zero and meet `o` at the end, since each alone may be too small to change it.
 */
#include "blocks.h"

#define T TYPE_out
#define V VECTOR_out
#define L LANES_out
#define VEC(name) SO_NAME(so_##name, V)
/* A block is applied this many of its rows at a time, to this many triples. */
#define DEPTH 64
#define GROUP 64

/* Part of a block, and the rows of h and of out that meet it. */
typedef struct {
    const T *w;
    i64 stride, depth, ahead;
    const T *const *h;
    T *const *out;
    i64 h_start, out_start;
} SO_OWN(panel);

/* For blocks with contiguous rows: each vector of the block serves `rows` triples, from the r-th. */
SO_INLINE void SO_OWN(tile)(const SO_OWN(panel) *s, i64 r, const int rows, const int vectors, i64 j, i64 last) {
    V sums[SO_TILE_ROWS][SO_TILE_VECTORS] = {{{0}}}, loaded[SO_TILE_VECTORS];
    const T *w = s->w + j, *h[SO_TILE_ROWS];
    const i64 ahead = r ? 0 : s->ahead;
    SO_UNROLLED (int i = 0; i < rows; i++) h[i] = s->h[r + i] + s->h_start;
    for (i64 k = 0; k < s->depth; k++, w += s->stride) {
        SO_UNROLLED (int v = 0; v < vectors; v++) {
            SO_FETCH_AHEAD(w + v * L, ahead, v);
            loaded[v] = v + 1 < vectors ? VEC(load)(w + v * L) : VEC(load_n)(w + v * L, last);
        }
        SO_UNROLLED (int i = 0; i < rows; i++)
            SO_UNROLLED (int v = 0; v < vectors; v++) sums[i][v] = VEC(fma)(VEC(splat)(h[i][k]), loaded[v], sums[i][v]);
    }
    /* One row after the other, since two triples may have the same row of out. */
    SO_UNROLLED (int i = 0; i < rows; i++) {
        T *out = s->out[r + i] + s->out_start + j;
        SO_UNROLLED (int v = 0; v + 1 < vectors; v++) VEC(store)(out + v * L, VEC(load)(out + v * L) + sums[i][v]);
        out += (vectors - 1) * L;
        VEC(store_n)(out, VEC(load_n)(out, last) + sums[i][vectors - 1], last);
    }
}

SO_OUTLINE void SO_OWN(by_rows)(const SO_OWN(panel) *s, i64 count, i64 n) {
    for (i64 j = 0; j < n; j += so_tile_width(n - j, L)) {
        i64 r = 0;
        for (; r + SO_TILE_ROWS <= count; r += SO_TILE_ROWS) SO_TILE_COLUMNS(SO_OWN(tile), n, L, j, s, r, SO_TILE_ROWS);
        for (; r < count; r++) SO_TILE_COLUMNS(SO_OWN(tile), n, L, j, s, r, 1);
    }
}

#define EVERY_OTHER(lane, first) (2 * lane + first)
#define HALF(a, b, first) __builtin_shufflevector(a, b, SO_JOIN(SO_LIST_, L)(EVERY_OTHER, first))

/* For blocks with contiguous columns: lane c of the result is the dot product of h with column c. */
SO_INLINE V SO_OWN(dots)(const T *w, i64 stride, i64 ahead, const T *h, i64 m, i64 columns) {
    V sums[L] = {{0}};
    for (i64 k = 0; k < m; k += L) {
        const V factor = VEC(load_n)(h + k, m - k);
        const T *column = w + k;
        SO_UNROLLED (int c = 0; c < L; c++, column += c < columns ? stride : 0) {
            SO_FETCH_AHEAD(column, ahead, 0);
            sums[c] = VEC(fma)(VEC(load_n)(column, m - k), factor, sums[c]);
        }
    }
    SO_UNROLLED (int c = 0; c < L - 1; c++) { /* a tree, whose nodes reuse the places of the leaves */
        const V a = sums[2 * c % L], b = sums[(2 * c + 1) % L];
        sums[c] = HALF(a, b, 0) + HALF(a, b, 1);
    }
    return sums[L - 2];
}

/* `next` is the distance to the block to fetch. */
SO_OUTLINE void SO_OWN(by_columns)(const SO_OWN(panel) *s, i64 count, i64 n, i64 next) {
    const i64 lead = so_least(DEPTH, n);
    for (i64 j = 0; j < n; j += L)
        for (i64 r = 0; r < count; r++) {
            const T *w = s->w + j * s->stride;
            const i64 ahead = r ? 0 : j + lead < n ? lead * s->stride : next + (lead - n) * s->stride;
            const V sums = j + L <= n ? SO_OWN(dots)(w, s->stride, ahead, s->h[r], s->depth, L)
                                      : SO_OWN(dots)(w, s->stride, ahead, s->h[r], s->depth, n - j);
            VEC(store_n)(s->out[r] + j, VEC(load_n)(s->out[r] + j, n - j) + sums, n - j);
        }
}

/* For any other strides: one tile's columns at a time are first laid out in rows. */
SO_OUTLINE void SO_OWN(by_packing)(const SO_OWN(panel) *s, i64 count, i64 n, i64 column_stride) {
    enum { WIDTH = SO_TILE_VECTORS * L };
    T packed[DEPTH * WIDTH] __attribute__((aligned(64)));
    for (i64 j = 0; j < n; j += WIDTH) {
        const i64 width = so_least(WIDTH, n - j);
        for (i64 k = 0; k < s->depth; k++)
            for (i64 c = 0; c < width; c++) packed[k * WIDTH + c] = s->w[k * s->stride + (j + c) * column_stride];
        SO_OWN(by_rows)(&(SO_OWN(panel)){packed, WIDTH, s->depth, 0, s->h, s->out, s->h_start, j}, count, width);
    }
}

static void SO_OWN(block)(const so_args *a, const T *w, i64 next, const T *const *h, T *const *out, i64 count) {
    const i64 m = a->W.shape[2], n = a->W.shape[3], down = a->W.strides[2], across = a->W.strides[3];
    if (down == 1 && m > 1) {
        SO_OWN(by_columns)(&(SO_OWN(panel)){w, across, m, 0, h, out, 0, 0}, count, n, next);
        return;
    }
    for (i64 k = 0; k < m; k += DEPTH) {
        const i64 ahead = k + DEPTH < m ? DEPTH * down : next - k * down;
        const SO_OWN(panel) panel = {w + k * down, down, so_least(DEPTH, m - k), ahead, h, out, k, 0};
        if (across == 1 || n == 1) SO_OWN(by_rows)(&panel, count, n);
        else SO_OWN(by_packing)(&panel, count, n, across);
    }
}

typedef struct {
    const so_args *args;
    so_triples triples;
    /* The rows of out, sorted by their out_idx, each as b << q_bits | q. */
    const so_keyed *rows;
    i64 count;
} SO_OWN(job);

/* Moves a border between chunks back to where its out_idx starts, if that is near: no block is read twice. */
SO_INLINE i64 SO_OWN(border)(const SO_OWN(job) *job, i64 at) {
    if (at == job->count) return at;
    const i64 too_far = at - job->count / (4 * job->args->threads) - 1;
    const i64 start = so_run_start(job->rows, at, so_most(too_far, 0));
    return start > too_far ? start : at;
}

/* The b * Q + q of a sorted row. */
SO_INLINE i64 SO_OWN(row_number)(const SO_OWN(job) *job, i64 at) {
    const i64 position = job->rows[at].position, bits = job->triples.q_bits;
    return (position >> bits) * job->triples.Q + so_low_bits(position, bits);
}

static void SO_OWN(add_start)(const SO_OWN(job) *job, const T *sums, i64 at) {
    const so_args *a = job->args;
    const i64 position = job->rows[at].position, bits = job->triples.q_bits, *strides = a->o.strides;
    const i64 n = a->out.shape[2], first = SO_OWN(row_number)(job, at) * n;
    const T *o = a->o.data + (position >> bits) * strides[0] + so_low_bits(position, bits) * strides[1];
    T *out = a->out.data + first;
    sums += first;
    if (strides[2] == 0 || strides[2] == 1)
        for (i64 j = 0; j < n; j += L) {
            const V start = strides[2] ? VEC(load_n)(o + j, n - j) : VEC(splat)(*o);
            VEC(store_n)(out + j, start + VEC(load_n)(sums + j, n - j), n - j);
        }
    else
        for (i64 j = 0; j < n; j++) out[j] = o[j * strides[2]] + sums[j];
}

static void SO_OWN(chunk)(const void *context, i64 begin, i64 end, int worker) {
    const SO_OWN(job) *job = context;
    const so_args *a = job->args;
    const so_triples *t = &job->triples;
    const i64 m = a->W.shape[2], n = a->W.shape[3];
    T *const sums = INPLACE_out ? a->sums.data : a->out.data;
    begin = SO_OWN(border)(job, begin), end = SO_OWN(border)(job, end);
    const i64 count = m ? (end - begin) * t->P : 0;
    so_keyed *entries = (so_keyed *)a->triples.data + 2 * begin * t->P;
    for (i64 at = begin; at < end; at++) {
        const i64 b = job->rows[at].position >> t->q_bits, q = so_low_bits(job->rows[at].position, t->q_bits);
        so_list_triples(t, b, q, entries + (at - begin) * t->P);
        T *row = sums + SO_OWN(row_number)(job, at) * n;
        for (i64 j = 0; j < n; j += L) VEC(store_n)(row + j, VEC(splat)(0), n - j);
    }
    entries = so_sort_by_key(entries, count, t->keys);
    i64 later = count ? so_head_start(entries, 0, count, m * n * sizeof(T)) : 0;
    for (i64 first = 0, stop; first < count; first = stop) {
        const T *h[GROUP];
        T *out[GROUP];
        stop = so_run_end(entries, first, so_least(count, first + GROUP));
        for (i64 k = first; k < stop; k++) {
            h[k - first] = a->h.data + so_input_row(t, entries[k]) * m;
            out[k - first] = sums + so_output_row(t, entries[k]) * n;
        }
        if (stop < count && entries[stop].key != entries[first].key) later = so_next_block(entries, later, count);
        const i64 here = so_block_offset(t, entries[first], a->W.strides);
        const i64 next = so_block_offset(t, entries[later], a->W.strides);
        SO_OWN(block)(a, a->W.data + here, next - here, h, out, stop - first);
    }
    for (i64 at = begin; at < end; at++) SO_OWN(add_start)(job, sums, at);
}

static int SO_OWN(run)(const so_args *a) {
    const i64 B = a->out.shape[0], Q = a->out.shape[1], n = a->out.shape[2], P = a->h.shape[1];
    if (!B || !Q || !n) return 0;
    SO_OWN(job) job = {a, so_triples_of(a->in_idx.data, a->out_idx.data, P, Q, a->W.shape), 0, B * Q};
    so_keyed *rows = (so_keyed *)a->rows.data;
    for (i64 b = 0; b < B; b++)
        for (i64 q = 0; q < Q; q++)
            rows[b * Q + q] = (so_keyed){a->out_idx.data[b * Q + q], b << job.triples.q_bits | q};
    job.rows = so_sort_by_key(rows, B * Q, a->W.shape[1]);
    SO_PARALLEL(a, SO_OWN(chunk), &job, B * Q, so_block_work(B * Q * P, a->W.shape[2], n));
    return 0;
}

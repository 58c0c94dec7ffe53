/* out = W, with alpha * outer(h[b, p], y[b, q]) added to block [in_idx[b, p], out_idx[b, q]]. A COp's template.
 *
 * The triples are sorted by block, and the blocks cut into strips of rows. A strip belongs to one chunk, which
 * sums its triples in their order, in registers: no two threads write one element, and each is written once.
 */
#include "blocks.h"

#define T TYPE_out
#define V VECTOR_out
#define L LANES_out
#define VEC(name) SO_NAME(so_##name, V)
/* The rows of a strip, and how many triples are summed before they are added to it. */
#define STRIP (4 * SO_TILE_ROWS)
#define GROUP 64

/* A block, and the rows of h and y that are added to it. */
typedef struct {
    T *w, alpha;
    i64 n, count;
    const T *h[GROUP], *y[GROUP];
} SO_OWN(group);

/* Updates `rows` rows of the block, from the k-th. */
SO_INLINE void SO_OWN(tile)(const SO_OWN(group) *g, i64 ahead, i64 k, const int rows, const int vectors,
                            i64 j, i64 last) {
    V sums[SO_TILE_ROWS][SO_TILE_VECTORS] = {{{0}}}, y[SO_TILE_VECTORS];
    const V alpha = VEC(splat)(g->alpha);
    const i64 n = g->n;
    for (i64 t = 0; t < g->count; t++) {
        SO_UNROLLED (int v = 0; v < vectors; v++)
            y[v] = v + 1 < vectors ? VEC(load)(g->y[t] + j + v * L) : VEC(load_n)(g->y[t] + j + v * L, last);
        SO_UNROLLED (int i = 0; i < rows; i++)
            SO_UNROLLED (int v = 0; v < vectors; v++)
                sums[i][v] = VEC(fma)(VEC(splat)(g->h[t][k + i]), y[v], sums[i][v]);
    }
    T *row = g->w + k * n + j;
    SO_UNROLLED (int i = 0; i < rows; i++, row += n)
        SO_UNROLLED (int v = 0; v < vectors; v++) {
            T *w = row + v * L;
            SO_FETCH_AHEAD(w, ahead, v);
            if (v + 1 < vectors) VEC(store)(w, VEC(fma)(alpha, sums[i][v], VEC(load)(w)));
            else VEC(store_n)(w, VEC(fma)(alpha, sums[i][v], VEC(load_n)(w, last)), last);
        }
}

/* Updates the rows from `first` to below `stop`. `next` is the distance to the block to fetch. */
SO_OUTLINE void SO_OWN(update)(const SO_OWN(group) *g, i64 first, i64 stop, i64 next) {
    const i64 n = g->n, lead = so_least(so_most(16384 / (n * (i64)sizeof(T)), SO_TILE_ROWS), stop - first);
    for (i64 k = first, rows; k < stop; k += rows) {
        const i64 ahead = k + lead < stop ? lead * n : next + (lead - stop) * n;
        rows = k + SO_TILE_ROWS <= stop ? SO_TILE_ROWS : 1;
        for (i64 j = 0; j < n; j += so_tile_width(n - j, L)) {
            if (rows > 1) SO_TILE_COLUMNS(SO_OWN(tile), n, L, j, g, ahead, k, SO_TILE_ROWS);
            else SO_TILE_COLUMNS(SO_OWN(tile), n, L, j, g, ahead, k, 1);
        }
    }
}

typedef struct {
    const so_args *args;
    so_triples triples;
    const so_keyed *entries;
    i64 count, strips;
} SO_OWN(job);

/* A block has one item for each of its triples and strips, and a strip goes to the chunk that has its first
 * item. So chunks have equal work, also when most triples name the same block. */
static void SO_OWN(chunk)(const void *context, i64 begin, i64 end, int worker) {
    const SO_OWN(job) *job = context;
    const so_args *a = job->args;
    const so_triples *t = &job->triples;
    const so_keyed *entries = job->entries;
    const i64 m = a->out.shape[2], n = a->out.shape[3], strips = job->strips;
    SO_OWN(group) g;
    (void)worker;
    g.alpha = *a->alpha.data, g.n = n;
    i64 first = so_run_start(entries, begin / strips, 0);
    i64 later = so_head_start(entries, first, job->count, m * n * sizeof(T));
    for (i64 stop; first * strips < end; first = stop) {
        stop = so_run_end(entries, first, job->count), later = so_next_block(entries, later, job->count);
        const i64 count = stop - first, from = begin - first * strips, to = end - first * strips;
        const i64 top = from > 0 ? (from + count - 1) / count * STRIP : 0;
        const i64 bottom = to < count * strips ? so_least((to + count - 1) / count * STRIP, m) : m;
        const i64 here = so_block_offset(t, entries[first], a->out.strides);
        g.w = a->out.data + here;
        for (i64 at = first; at < stop && top < bottom; at += g.count) {
            g.count = so_least(GROUP, stop - at);
            for (i64 k = 0; k < g.count; k++) {
                g.h[k] = a->h.data + so_input_row(t, entries[at + k]) * m;
                g.y[k] = a->y.data + so_output_row(t, entries[at + k]) * n;
            }
            SO_OWN(update)(&g, top, bottom, so_block_offset(t, entries[later], a->out.strides) - here);
        }
    }
}

#if !INPLACE_out
/* Copies blocks of W, which may have any strides: zeros are one element with none. */
static void SO_OWN(copy)(const void *context, i64 begin, i64 end, int worker) {
    const so_args *a = context;
    const i64 O = a->W.shape[1], m = a->W.shape[2], n = a->W.shape[3], *strides = a->W.strides;
    T *out = a->out.data + begin * m * n;
    (void)worker;
    for (i64 block = begin; block < end; block++) {
        const T *w = a->W.data + block / O * strides[0] + block % O * strides[1];
        for (i64 k = 0; k < m; k++, w += strides[2], out += n) {
            if (strides[3] == 1)
                for (i64 j = 0; j < n; j += L) VEC(store_n)(out + j, VEC(load_n)(w + j, n - j), n - j);
            else if (strides[3] == 0)
                for (i64 j = 0; j < n; j += L) VEC(store_n)(out + j, VEC(splat)(*w), n - j);
            else
                for (i64 j = 0; j < n; j++) out[j] = w[j * strides[3]];
        }
    }
}
#endif

static int SO_OWN(run)(const so_args *a) {
    const i64 B = a->h.shape[0], P = a->h.shape[1], Q = a->y.shape[1], m = a->W.shape[2], n = a->W.shape[3];
    if (!m || !n) return 0;
#if !INPLACE_out
    const i64 blocks = a->W.shape[0] * a->W.shape[1];
    SO_PARALLEL(a, SO_OWN(copy), a, blocks, so_block_work(blocks, m, n));
#endif
    if (!B || !P || !Q) return 0;
    const i64 strips = (m + STRIP - 1) / STRIP;
    SO_OWN(job) job = {a, so_triples_of(a->in_idx.data, a->out_idx.data, P, Q, a->W.shape), 0, B * P * Q, strips};
    so_keyed *entries = (so_keyed *)a->triples.data;
    for (i64 b = 0; b < B; b++)
        for (i64 q = 0; q < Q; q++) so_list_triples(&job.triples, b, q, entries + (b * Q + q) * P);
    job.entries = so_sort_by_key(entries, job.count, job.triples.keys);
    SO_PARALLEL(a, SO_OWN(chunk), &job, job.count * job.strips, so_block_work(job.count, m, n));
    return 0;
}

/* out = W, with alpha * outer(h[b, p], y[b, q]) added to block [in_idx[b, p], out_idx[b, q]]. A COp's template.
 *
 * The triples are sorted by block, and the blocks cut into strips of rows. A strip belongs to one chunk, which
 * sums its triples in their order, in registers: no two threads write one element, and each is written once.
 * If there are too many triples for that, it sums them a group at a time into totals of its own.
 */
#include "blocks.h"

#define T TYPE_out
#define V VECTOR_out
#define L LANES_out
#define VEC(name) SO_NAME(so_##name, V)
/* The rows of a strip, and how many triples are summed in registers. */
#define STRIP (4 * SO_TILE_ROWS)
#define GROUP 64
/* The sum of this many groups moves into a float64 total, so that a long one does not stall. */
#define GROUPS_PER_CARRY 32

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

/* Takes up the triples from `at` on, as far as one group and `stop` allow, for the rows from `top` on. */
SO_INLINE void SO_OWN(gather)(const SO_OWN(job) *job, SO_OWN(group) *g, i64 at, i64 stop, i64 top) {
    const so_args *a = job->args;
    g->count = so_least(GROUP, stop - at);
    for (i64 k = 0; k < g->count; k++) {
        g->h[k] = a->h.data + so_input_row(&job->triples, job->entries[at + k]) * a->out.shape[2] + top;
        g->y[k] = a->y.data + so_output_row(&job->triples, job->entries[at + k]) * g->n;
    }
}

/* Updates one strip of the block `w` with several groups. Each alone may be too small to change it. */
SO_OUTLINE void SO_OWN(update_by_groups)(const SO_OWN(job) *job, T *w, i64 first, i64 stop, i64 top, i64 rows,
                                         int worker) {
    const so_args *a = job->args;
    const i64 n = a->out.shape[3], size = rows * n;
    const T alpha = *a->alpha.data;
    T *restrict partial = a->partial.data + worker * a->partial.size;
    f64 *restrict totals = a->totals.data + worker * a->totals.size;
    SO_OWN(group) g;
    g.w = partial, g.alpha = 1, g.n = n;
    __builtin_memset(partial, 0, size * sizeof(T));
    for (i64 at = first, groups = 1; at < stop; at += GROUP, groups++) {
        SO_OWN(gather)(job, &g, at, stop, top);
        SO_OWN(update)(&g, 0, rows, 0);
        if (groups % GROUPS_PER_CARRY) continue;
        for (i64 j = 0; j < size; j++) totals[j] = (groups > GROUPS_PER_CARRY ? totals[j] : 0) + partial[j], partial[j] = 0;
    }
    if (stop - first > (GROUPS_PER_CARRY - 1) * GROUP)
        for (i64 j = 0; j < size; j++) partial[j] = (T)(totals[j] + partial[j]);
    w += top * n;
    for (i64 j = 0; j < size; j += L) {
        const V sum = VEC(load_n)(partial + j, size - j);
        VEC(store_n)(w + j, VEC(fma)(VEC(splat)(alpha), sum, VEC(load_n)(w + j, size - j)), size - j);
    }
}

/* A block has one item for each of its triples and strips, and a strip goes to the chunk that has its first
 * item. So chunks have equal work, also when most triples name the same block. */
static void SO_OWN(chunk)(const void *context, i64 begin, i64 end, int worker) {
    const SO_OWN(job) *job = context;
    const so_args *a = job->args;
    const so_triples *t = &job->triples;
    const so_keyed *entries = job->entries;
    const i64 m = a->out.shape[2], n = a->out.shape[3], strips = job->strips;
    SO_OWN(group) g;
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
        if (count > GROUP) {
            for (i64 k = top; k < bottom; k += STRIP)
                SO_OWN(update_by_groups)(job, g.w, first, stop, k, so_least(STRIP, bottom - k), worker);
        } else if (top < bottom) {
            SO_OWN(gather)(job, &g, first, stop, 0);
            SO_OWN(update)(&g, top, bottom, so_block_offset(t, entries[later], a->out.strides) - here);
        }
    }
}

/* Copies blocks of W, which may have any strides: zeros are one element with none. */
static void SO_OWN(copy)(const void *context, i64 begin, i64 end, int worker) {
    const so_args *a = context;
    const i64 O = a->W.shape[1], m = a->W.shape[2], n = a->W.shape[3], *strides = a->W.strides;
    T *out = a->out.data + begin * m * n;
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

static int SO_OWN(run)(const so_args *a) {
    const i64 B = a->h.shape[0], P = a->h.shape[1], Q = a->y.shape[1], m = a->W.shape[2], n = a->W.shape[3];
    if (!m || !n) return 0;
    const i64 blocks = a->W.shape[0] * a->W.shape[1];
    if (!INPLACE_out) SO_PARALLEL(a, SO_OWN(copy), a, blocks, so_block_work(blocks, m, n));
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

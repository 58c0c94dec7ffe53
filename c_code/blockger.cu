/* out = W, with alpha * outer(h[b, p], y[b, q]) added to block [in_idx[b, p], out_idx[b, q]]. A COp's CUDA template.
 *
 * The triples are sorted by block. Each tile of a block then has one thread, which sums its triples in their
 * order and writes once. So that a block with many triples holds nobody up, the sorted list is cut into pieces:
 * the triples that run on into a piece from the one before it are summed first, by threads of their own.
 */
#include "blocks.cuh"

typedef TYPE_out T;
constexpr int ROWS = 4, WIDEST = 16 / sizeof(T);

SO_INLINE i64 triple_count(const so_args *a) { return a->h.shape[0] * a->h.shape[1] * a->y.shape[1]; }

/* W may have any strides: zeros are one element with none. */
SO_INLINE void copy_blocks(const so_block &block, const so_args *a) {
    const i64 *shape = a->W.shape, *strides = a->W.strides, count = shape[0] * shape[1] * shape[2] * shape[3];
    bool dense = true;
#pragma unroll
    for (int axis = 0; axis < 4; axis++) dense &= shape[axis] == 1 || strides[axis] == a->out.strides[axis];
    if (dense || !(strides[0] | strides[1] | strides[2] | strides[3])) {
#pragma unroll 4
        SO_FOR_THREADS(at, count, block) a->out.data[at] = a->W.data[dense ? at : 0];
        return;
    }
    SO_FOR_THREADS(at, count, block) {
        i64 rest = at, offset = 0;
#pragma unroll
        for (int axis = 3; axis > 0; axis--) offset += rest % shape[axis] * strides[axis], rest /= shape[axis];
        a->out.data[at] = a->W.data[offset + rest * strides[0]];
    }
}

/* The key is the block's number. What goes with it packs b, p and q by shifts, which are cheap to undo. */
SO_INLINE void sort_triples(const so_block &block, const so_args *a) {
    const i64 P = a->h.shape[1], Q = a->y.shape[1], O = a->W.shape[1];
    so_radix_sort(block, triple_count(a), so_key_bits(a->W.shape[0] * O), a->pairs.data, [&](i64 triple) {
        const i64 input = triple / Q, q = triple - input * Q, b = input / P, p = input - b * P;
        const i64 key = a->in_idx.data[input] * O + a->out_idx.data[b * Q + q];
        return so_pair{(u64)key, (b << so_key_bits(P) | p) << so_key_bits(Q) | q};
    });
}

/* Each thread takes a tile, of ROWS by V, for one triple: with PIECES the first of a piece, else any. */
template <int V, bool PIECES> SO_INLINE void sum_tiles(const so_block &block, const so_args *a) {
    const i64 P = a->h.shape[1], Q = a->y.shape[1], m = a->W.shape[2], n = a->W.shape[3], count = triple_count(a);
    const so_pairs sorted = so_pairs_in(a->pairs.data, count);
    const int p_bits = so_key_bits(P), q_bits = so_key_bits(Q);
    /* The first piece continues nothing, so it has no sums. */
    const i64 later = a->pieces.size / (m * n), length = (count + later) / (later + 1);
    const i64 across = n / V, tiles = (m + ROWS - 1) / ROWS * across;

    SO_FOR_THREADS(item, (PIECES ? later : count) * tiles, block) {
        const i64 number = item / tiles, first = PIECES ? (number + 1) * length : number;
        if (first >= count) continue;
        const u64 key = sorted.keys[first];
        if ((first > 0 && sorted.keys[first - 1] == key) != PIECES) continue;
        const i64 tile = item - number * tiles, k = tile / across * ROWS, j = tile % across * V;
        const i64 piece = first / length, stop = so_least((piece + 1) * length, count), corner = k * n + j;
        const int rows = (int)so_least(m - k, ROWS);
        T *const to = PIECES ? a->pieces.data + number * m * n + corner : a->out.data + (i64)key * m * n + corner;

        so_packed<T, V> old[ROWS] = {}, sums[ROWS] = {};
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            if (!PIECES && r < rows) old[r] = so_load_packed<V>(to + r * n);
        i64 at = first;
        do {
            const i64 triple = sorted.positions[at], b = triple >> (p_bits + q_bits);
            const i64 p = (triple >> q_bits) - (b << p_bits), q = triple - (triple >> q_bits << q_bits);
            const so_packed<T, V> y = so_load_packed<V>(a->y.data + (b * Q + q) * n + j);
            const T *h = a->h.data + (b * P + p) * m + k;
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                const T factor = r < rows ? h[r] : 0;
#pragma unroll
                for (int c = 0; c < V; c++) sums[r].at[c] = fma(factor, y.at[c], sums[r].at[c]);
            }
        } while (++at < stop && sorted.keys[at] == key);

        const T *more = a->pieces.data + piece * m * n;
        for (; !PIECES && at < count && sorted.keys[at] == key; at += length, more += m * n) {
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                const so_packed<T, V> part = r < rows ? so_load_packed<V>(more + corner + r * n) : so_packed<T, V>{};
#pragma unroll
                for (int c = 0; c < V; c++) sums[r].at[c] += part.at[c];
            }
        }
        const T alpha = *a->alpha.data;
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
#pragma unroll
            for (int c = 0; c < V; c++) old[r].at[c] = fma(alpha, sums[r].at[c], old[r].at[c]);
            if (r < rows) so_store_packed(to + r * n, PIECES ? sums[r] : old[r]);
        }
    }
}

template <bool PIECES> SO_INLINE void sum_widest_tiles(const so_block &block, const so_args *a) {
    const i64 n = a->W.shape[3];
    if (so_can_pack(a->out.data, n) && so_can_pack(a->y.data, n) && so_can_pack(a->pieces.data, n))
        sum_tiles<WIDEST, PIECES>(block, a);
    else sum_tiles<1, PIECES>(block, a);
}

SO_INLINE void sum_pieces(const so_block &block, const so_args *a) { sum_widest_tiles<true>(block, a); }
SO_INLINE void update_blocks(const so_block &block, const so_args *a) { sum_widest_tiles<false>(block, a); }

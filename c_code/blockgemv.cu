/* out[b, q] = o[b, q] + the sum over p of h[b, p] @ W[in_idx[b, p], out_idx[b, q]]. A COp's CUDA template.
 *
 * A team of threads owns some columns of one row of `out`, so nothing races, however the indices repeat. Its
 * members share out p and the rows of the blocks, and then add up their sums in a fixed order. Neighbours read
 * along whichever axis of a block is contiguous. A repeated block is left to the cache.
 */
#include "blocks.cuh"

typedef TYPE_out T;

/* A thread takes V rows by V columns of a block at a time. With TRANSPOSED, the columns are contiguous. */
template <int V, bool TRANSPOSED>
SO_INLINE void multiply(const so_block &block, const so_args *a, const bool down_first) {
    constexpr int LINE_BITS = V > 1 ? 3 : 5; /* so many lanes read at least 128 bytes */
    constexpr int THREAD_BITS = 8, FILLING_BITS = 17;
    const i64 Q = a->out.shape[1], P = a->h.shape[1], m = a->W.shape[2], n = a->W.shape[3];
    const i64 down = TRANSPOSED ? 1 : a->W.strides[2], across = V > 1 && !TRANSPOSED ? 1 : a->W.strides[3];

    /* From the lowest, the bits of a thread's number give its columns, its rows k, its p and its team. */
    const int j_bits = down_first ? 0 : (int)so_least(so_key_bits(n / V), LINE_BITS);
    const i64 tiles = (n / V + (1 << j_bits) - 1) >> j_bits, teams = a->out.shape[0] * Q * tiles;
    const i64 wanted = so_most(FILLING_BITS - so_key_bits(teams << j_bits), down_first ? LINE_BITS : 0);
    const int room = (int)so_least(wanted, THREAD_BITS - j_bits);
    const int k_bits = (int)so_least(room, so_key_bits(m / V)), p_bits = (int)so_least(room - k_bits, so_key_bits(P));
    const int team_bits = j_bits + k_bits + p_bits, member = SO_THREAD % (1 << team_bits) >> j_bits;
    const int teams_in_block = SO_THREADS >> team_bits;

    for (i64 first = block.index * teams_in_block; first < teams; first += block.count * teams_in_block) {
        const i64 team = first + (SO_THREAD >> team_bits), row = team / tiles, b = row / Q;
        const i64 j = (((team - row * tiles) << j_bits) + SO_THREAD % (1 << j_bits)) * V;
        const bool active = team < teams && j < n;
        const i64 column = active ? a->out_idx.data[row] * a->W.strides[1] + j * across : 0;
        T totals[V] = {};
        for (i64 p = member >> k_bits; active && p < P; p += 1 << p_bits) {
            const T *w = a->W.data + (a->in_idx.data[b * P + p] * a->W.strides[0] + column);
            const T *h = a->h.data + (b * P + p) * m;
            T sums[V] = {};
#pragma unroll 2
            for (i64 k = member % (1 << k_bits) * V; k < m; k += V << k_bits) {
                const so_packed<T, V> factors = so_load_packed<V>(h + k);
                so_packed<T, V> lines[V];
#pragma unroll
                for (int i = 0; i < V; i++)
                    lines[i] = so_load_packed<V>(w + k * down + i * (TRANSPOSED ? across : down));
#pragma unroll
                for (int i = 0; i < V * V; i++) {
                    const int r = i / V, c = i % V;
                    sums[c] = fma(factors.at[r], TRANSPOSED ? lines[c].at[r] : lines[r].at[c], sums[c]);
                }
            }
#pragma unroll
            for (int c = 0; c < V; c++) totals[c] += sums[c];
        }
#pragma unroll
        for (int c = 0; c < V; c++) totals[c] = so_fold(totals[c], so_add(), 1 << (k_bits + p_bits), 1 << j_bits);
        if (!active || member != 0) continue;
        const T *o = a->o.data + (b * a->o.strides[0] + (row - b * Q) * a->o.strides[1] + j * a->o.strides[2]);
#pragma unroll
        for (int c = 0; c < V; c++) totals[c] += o[c * a->o.strides[2]];
#pragma unroll
        for (int c = 0; c < V; c++) a->out.data[row * n + j + c] = totals[c];
    }
}

SO_INLINE void run(const so_block &block, const so_args *a) {
    constexpr int V = 16 / sizeof(T);
    const i64 m = a->W.shape[2], n = a->W.shape[3], down = a->W.strides[2], across = a->W.strides[3];
    const bool down_first = down == 1 && across != 1;
    const i64 steps = a->W.strides[0] | a->W.strides[1] | (down_first ? across : down);
    const bool packs = so_can_pack(a->W.data, steps) && so_can_pack(a->h.data, m | n);
    if (packs && down_first) multiply<V, true>(block, a, true);
    else if (packs && across == 1) multiply<V, false>(block, a, false);
    else multiply<1, false>(block, a, down_first);
}

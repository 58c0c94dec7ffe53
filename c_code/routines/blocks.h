/* What blockgemv.c and blockger.c share: the (b, p, q) triples, sorted by the block that they name. */
#pragma once

#include "op.h"
#include "target.h"

/* A tile of accumulators: as many rows, of so many vectors each, as leave registers for the factors. */
#define SO_TILE_VECTORS 4
#define SO_TILE_ROWS (SO_TARGET_VECTOR_REGISTERS / 8)
#define SO_UNROLLED _Pragma("GCC unroll 16") for

/* For a triple, `key` packs the block's two indices, and `position` packs b, p and q. They are packed by
 * shifts, since a division would cost as much as the product with a small block. */
typedef struct { i64 key, position; } so_keyed;

typedef struct {
    const i64 *in_idx, *out_idx;
    i64 P, Q, keys;
    int o_bits, p_bits, q_bits;
} so_triples;

SO_INLINE int so_bits_for(i64 count) { return count > 1 ? 64 - __builtin_clzll((u64)count - 1) : 0; }
SO_INLINE i64 so_low_bits(i64 value, int bits) { return value & (((i64)1 << bits) - 1); }

/* Sorts by keys that are below `limit`, a digit at a time, keeping the order of equal ones. `entries` has room
 * for twice `count`. Returns the half that holds the result. */
SO_OUTLINE so_keyed *so_sort_by_key(so_keyed *entries, i64 count, i64 limit) {
    enum { WIDEST = 11 };
    /* Few entries would be outnumbered by the counters of a wide digit. */
    const int bits = so_bits_for(limit), widest = count < 512 ? WIDEST - 4 : WIDEST;
    const int passes = (bits + widest - 1) / widest, width = passes ? (bits + passes - 1) / passes : 0;
    const i64 mask = ((i64)1 << width) - 1;
    so_keyed *spare = entries + count;
    for (int shift = 0; shift < bits; shift += width) {
        i64 next[1 << WIDEST];
        __builtin_memset(next, 0, (mask + 1) * sizeof(i64));
        for (i64 k = 0; k < count; k++) next[entries[k].key >> shift & mask]++;
        for (i64 digit = 0, start = 0; digit <= mask; digit++) {
            const i64 here = next[digit];
            next[digit] = start, start += here;
        }
        for (i64 k = 0; k < count; k++) spare[next[entries[k].key >> shift & mask]++] = entries[k];
        so_keyed *sorted = spare;
        spare = entries, entries = sorted;
    }
    return entries;
}

SO_INLINE so_triples so_triples_of(const i64 *in_idx, const i64 *out_idx, i64 P, i64 Q, const i64 *w_shape) {
    const int o_bits = so_bits_for(w_shape[1]);
    return (so_triples){in_idx, out_idx, P, Q, w_shape[0] << o_bits, o_bits, so_bits_for(P), so_bits_for(Q)};
}

/* Writes the P triples of one b and q. */
SO_INLINE void so_list_triples(const so_triples *t, i64 b, i64 q, so_keyed *entries) {
    const i64 o = t->out_idx[b * t->Q + q];
    for (i64 p = 0; p < t->P; p++)
        entries[p] = (so_keyed){t->in_idx[b * t->P + p] << t->o_bits | o, (b << t->p_bits | p) << t->q_bits | q};
}

/* Where a triple's block starts in a W of these strides. */
SO_INLINE i64 so_block_offset(const so_triples *t, so_keyed entry, const i64 *strides) {
    return (entry.key >> t->o_bits) * strides[0] + so_low_bits(entry.key, t->o_bits) * strides[1];
}

/* A triple's b * P + p, and its b * Q + q. */
SO_INLINE i64 so_input_row(const so_triples *t, so_keyed entry) {
    return (entry.position >> (t->p_bits + t->q_bits)) * t->P + so_low_bits(entry.position >> t->q_bits, t->p_bits);
}
SO_INLINE i64 so_output_row(const so_triples *t, so_keyed entry) {
    return (entry.position >> (t->p_bits + t->q_bits)) * t->Q + so_low_bits(entry.position, t->q_bits);
}

/* The ends of the run of sorted entries that have the same key as the one at `at`, within a limit. */
SO_INLINE i64 so_run_start(const so_keyed *entries, i64 at, i64 limit) {
    while (at > limit && entries[at - 1].key == entries[at].key) at--;
    return at;
}
SO_INLINE i64 so_run_end(const so_keyed *entries, i64 at, i64 limit) {
    for (at++; at < limit && entries[at].key == entries[at - 1].key; at++) {}
    return at;
}

/* The work of some triples, in the additions that SO_PARALLEL counts. */
SO_INLINE i64 so_block_work(i64 triples, i64 m, i64 n) { return so_times(triples, so_times(m, n) / 4 + 16); }

/* From an entry, on to one of the next block; or past the last block, to the last entry. */
SO_INLINE i64 so_next_block(const so_keyed *entries, i64 at, i64 count) {
    return so_least(so_run_end(entries, at, count), count - 1);
}

/* Gives the prefetching a start of some blocks, since a small one is done long before memory answers. */
SO_INLINE i64 so_head_start(const so_keyed *entries, i64 at, i64 count, i64 block_bytes) {
    for (i64 blocks = so_least(8192 / block_bytes, 12); blocks > 0; blocks--) at = so_next_block(entries, at, count);
    return at;
}

/* While the v-th vector of a tile's row is used, fetches what lies `ahead` elements further on. */
#define SO_FETCH_AHEAD(address, ahead, v)                                                               \
    if ((v) * SO_VECTOR_BYTES % 64 == 0)                                                                \
    __builtin_prefetch((const void *)((__UINTPTR_TYPE__)(address) + (ahead) * sizeof *(address)), 0, 2)

/* Covers `n` columns with calls of tile(..., vectors, first column, columns in its last vector). */
#define SO_TILE_COLUMNS(tile, n, lanes, j, ...)                                                         \
    ((n) - (j) > 3 * (lanes) ? tile(__VA_ARGS__, 4, j, so_least((n) - (j) - 3 * (lanes), lanes))        \
     : (n) - (j) > (lanes)   ? tile(__VA_ARGS__, 2, j, so_least((n) - (j) - (lanes), lanes))            \
                             : tile(__VA_ARGS__, 1, j, (n) - (j)))
SO_INLINE i64 so_tile_width(i64 left, i64 lanes) { return lanes * (left > 3 * lanes ? 4 : left > lanes ? 2 : 1); }

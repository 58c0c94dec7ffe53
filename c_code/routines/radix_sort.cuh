/* A stable sort of (key, position) pairs by the low bits of their keys. symop/loops/radix_sort.py launches it.
 *
 * Each digit takes two rounds: the blocks count the digits of their shares, and then move their pairs to where
 * those counts place them. A launch of one block needs only barriers between these, and so takes one round.
 */
#pragma once

#include "shares.cuh"

#define SO_RADIX_BITS 8
#define SO_RADIX (1 << SO_RADIX_BITS)
static_assert(SO_RADIX == SO_THREADS, "each thread looks after one digit");

/* The position need not be one: it is whatever should travel with the key. */
struct so_pair {
    u64 key;
    i64 position;
};

/* `count` pairs in scratch. The result of a sort is the first list, and the second is free afterwards. */
struct so_pairs {
    u64 *keys;
    i64 *positions;
};
SO_INLINE so_pairs so_pairs_in(i64 *scratch, i64 count, int list = 0) {
    return {(u64 *)scratch + 2 * list * count, scratch + (2 * list + 1) * count};
}

struct so_radix_shared {
    i64 next[SO_RADIX]; /* where this block's next pair with each digit goes */
    u32 counts[SO_THREADS / SO_WARP][SO_RADIX];
};

/* How many bits the numbers below `limit` have. */
SO_INLINE int so_key_bits(i64 limit) { return limit > 1 ? 64 - __clzll(limit - 1) : 0; }
SO_INLINE int so_radix_passes(i64 bits) { return (int)so_most((bits + SO_RADIX_BITS - 1) / SO_RADIX_BITS, 1); }
SO_INLINE i64 so_radix_rounds(const so_block &block, i64 bits) {
    return block.count == 1 ? 1 : 2 * so_radix_passes(bits);
}

/* How many keys of a share have this thread's digit. */
SO_INLINE u32 so_radix_count(so_radix_shared *s, so_share share, int shift, const u64 *keys) {
    for (int warp = 0; warp < SO_THREADS / SO_WARP; warp++) s->counts[warp][SO_THREAD] = 0;
    __syncthreads();
#pragma unroll 4
    for (i64 i = share.begin + SO_THREAD; i < share.end; i += SO_THREADS)
        atomicAdd(&s->counts[SO_THREAD / SO_WARP][(keys[i] >> shift) % SO_RADIX], 1u);
    __syncthreads();
    u32 count = 0;
    for (int warp = 0; warp < SO_THREADS / SO_WARP; warp++) count += s->counts[warp][SO_THREAD];
    return count;
}

/* Moves a share's pairs. Of this thread's digit there are `total` in all shares, and `earlier` before this. */
SO_INLINE void so_radix_move(so_radix_shared *s, so_share share, int shift, so_pairs from, so_pairs to, u64 total,
                             u64 earlier) {
    constexpr int MOST_STEPS = 8;
    const int lane = SO_THREAD % SO_WARP;
    u32 *const counts = s->counts[SO_THREAD / SO_WARP];
    u64 all = 0;
    i64 next = (i64)(so_total_before_thread(total, all, so_add()) + earlier);
    for (i64 tile = share.begin; tile < share.end; tile += MOST_STEPS * SO_THREADS) {
        /* Each warp ranks a consecutive part of the tile, and the warps' counts then add up in order. */
        const int steps = (int)so_least((share.end - tile + SO_THREADS - 1) / SO_THREADS, MOST_STEPS);
        const i64 first = tile + (SO_THREAD - lane) * steps + lane;
        const i64 stop = so_least(first + steps * SO_WARP, share.end);
        so_pair pairs[MOST_STEPS];
        u32 ranks[MOST_STEPS];
#pragma unroll
        for (int k = 0; k < MOST_STEPS; k++) {
            const i64 at = first + k * SO_WARP;
            pairs[k] = at < stop ? so_pair{from.keys[at], from.positions[at]} : so_pair{};
        }
        for (int digit = lane; digit < SO_RADIX; digit += SO_WARP) counts[digit] = 0;
#pragma unroll
        for (int k = 0; k < MOST_STEPS; k++) {
            ranks[k] = 0;
            if (k >= steps) continue;
            const bool inside = first + k * SO_WARP < stop;
            const u32 digit = (u32)(pairs[k].key >> shift) % SO_RADIX;
            const u32 same = __match_any_sync(SO_ALL_LANES, inside ? digit : SO_RADIX);
            __syncwarp();
            ranks[k] = counts[digit] + __popc(same & ((1u << lane) - 1));
            __syncwarp();
            if (inside && same >> lane == 1) counts[digit] = ranks[k] + 1;
        }
        __syncthreads();
        u32 in_tile = 0;
        for (int warp = 0; warp < SO_THREADS / SO_WARP; warp++) {
            const u32 here = s->counts[warp][SO_THREAD];
            s->counts[warp][SO_THREAD] = in_tile, in_tile += here;
        }
        s->next[SO_THREAD] = next, next += in_tile;
        __syncthreads();
#pragma unroll
        for (int k = 0; k < MOST_STEPS; k++) {
            if (first + k * SO_WARP >= stop) continue;
            const u32 digit = (u32)(pairs[k].key >> shift) % SO_RADIX;
            const i64 place = s->next[digit] + counts[digit] + ranks[k];
            to.keys[place] = pairs[k].key, to.positions[place] = pairs[k].position;
        }
        __syncthreads();
    }
}

/* Does this round of the sort of the pairs `pair_at(0)` to `pair_at(count - 1)`, whose keys are below 2^bits.
 * After so_radix_rounds of them, the result is so_pairs_in(scratch, count). A lone block may read it at once. */
template <class PairAt>
SO_INLINE void so_radix_sort(const so_block &block, i64 count, i64 bits, i64 *scratch, PairAt pair_at) {
    so_radix_shared *const s = (so_radix_shared *)block.shared;
    u32 *const counts = (u32 *)(scratch + 4 * count) + SO_THREAD;
    const so_share share = so_share_of(block, count);
    const bool alone = block.count == 1;
    const int passes = so_radix_passes(bits), first = alone ? 0 : (int)block.round / 2;
    if (block.round == 0) {
        const so_pairs unsorted = so_pairs_in(scratch, count, passes % 2);
#pragma unroll 2
        for (i64 i = share.begin + SO_THREAD; i < share.end; i += SO_THREADS) {
            const so_pair pair = pair_at(i);
            unsorted.keys[i] = pair.key, unsorted.positions[i] = pair.position;
        }
    }
    for (int pass = first; pass < (alone ? passes : first + 1); pass++) {
        const so_pairs from = so_pairs_in(scratch, count, (passes - pass) % 2);
        u64 total = 0, earlier = 0;
        if (alone || block.round % 2 == 0) total = so_radix_count(s, share, pass * SO_RADIX_BITS, from.keys);
        if (!alone && block.round % 2 == 0) {
            counts[block.index * SO_RADIX] = (u32)total;
            return;
        }
#pragma unroll 8
        for (int other = 0; other < (alone ? 0 : (int)block.count); other++) {
            const u32 here = counts[other * SO_RADIX];
            total += here, earlier += other < block.index ? here : 0;
        }
        const so_pairs to = so_pairs_in(scratch, count, (passes - pass - 1) % 2);
        so_radix_move(s, share, pass * SO_RADIX_BITS, from, to, total, earlier);
    }
}

/* The sort of non-negative `keys` with their own positions. */
template <class Key>
SO_INLINE void so_sort_keys(const so_block &block, const Key *keys, i64 count, i64 bits, i64 *scratch) {
    so_radix_sort(block, count, bits, scratch, [&](i64 i) { return so_pair{(u64)keys[i], i}; });
}

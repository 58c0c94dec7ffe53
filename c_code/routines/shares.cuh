/* Running totals over a range that is cut into one consecutive share for each of at most SO_THREADS blocks.
 *
 * In one round each block leaves its share's total in memory, and in the next it starts from those before it.
 * All the threads of a block must make each call. Zero must be the identity of `combine`.
 */
#pragma once

#include "device.cuh"

struct so_share {
    i64 begin, end;
};

/* This block's part of `count` items. It may be empty. */
SO_INLINE so_share so_share_of(const so_block &block, i64 count) {
    const i64 each = ((count + block.count - 1) / block.count + SO_THREADS - 1) / SO_THREADS * SO_THREADS;
    return {so_least(block.index * each, count), so_least((block.index + 1) * each, count)};
}

/* The total of `value(i)` over a share. */
template <class Value, class Combine> SO_INLINE u64 so_share_total(so_share share, Value value, Combine combine) {
    u64 total = 0;
#pragma unroll 4
    for (i64 i = share.begin + SO_THREAD; i < share.end; i += SO_THREADS) total = combine(total, (u64)value(i));
    return so_fold(total, combine, SO_THREADS);
}

/* The total of the first `count` of the blocks' totals. */
template <class Combine> SO_INLINE u64 so_total_of_first(const u64 *totals, i64 count, Combine combine) {
    return count ? so_fold(SO_THREAD < count ? totals[SO_THREAD] : 0, combine, SO_THREADS) : 0;
}

/* Returns `total` combined with the values of the threads before this one, and moves it past them all. */
template <class Combine> SO_INLINE u64 so_total_before_thread(u64 value, u64 &total, Combine combine) {
    u64 *const of_warps = (u64 *)so_exchange(), before = 0;
    for (int distance = 1; distance < SO_WARP; distance *= 2) {
        const u64 other = so_shuffle_xor(value, distance);
        if (SO_THREAD & distance) before = combine(before, other);
        value = combine(value, other);
    }
    if (SO_THREAD % SO_WARP == 0) of_warps[SO_THREAD / SO_WARP] = value;
    __syncthreads();
    for (int warp = 0; warp < SO_THREADS / SO_WARP; warp++) {
        if (warp == SO_THREAD / SO_WARP) before = combine(before, total);
        total = combine(total, of_warps[warp]);
    }
    __syncthreads();
    return before;
}

/* Calls `visit(i, total up to and with i)` along a share, starting from `total`, and returns the last total.
 * An item goes to the same thread in every call. */
template <class Value, class Combine, class Visit>
SO_INLINE u64 so_running_totals(so_share share, u64 total, Value value, Combine combine, Visit visit) {
    constexpr int EACH = 4; /* a thread's 64-bit items fill one sector of memory */
    for (i64 tile = share.begin; tile < share.end; tile += EACH * SO_THREADS) {
        const i64 first = tile + EACH * SO_THREAD;
        u64 sums[EACH], own = 0;
#pragma unroll
        for (int k = 0; k < EACH; k++) sums[k] = own = combine(own, first + k < share.end ? (u64)value(first + k) : 0);
        const u64 before = so_total_before_thread(own, total, combine);
#pragma unroll
        for (int k = 0; k < EACH; k++)
            if (first + k < share.end) visit(first + k, combine(before, sums[k]));
    }
    return total;
}

/* What every generated program uses: arithmetic on lengths and sizes, and the sharing out of rows. */
#pragma once

#include "program.h"
#include "scalar.h"

#define SO_UNUSED __attribute__((unused))

/* A template's function for one element type: SO_NAME(so_sort, T) is so_sort_f32. */
#define SO_NAME(name, type) SO_JOIN(name##_, type)

SO_INLINE i64 so_least(i64 a, i64 b) { return a < b ? a : b; }
SO_INLINE i64 so_most(i64 a, i64 b) { return a > b ? a : b; }
SO_INLINE i64 so_meet(i64 a, i64 b) { return a == 1 ? b : a; }
SO_INLINE i64 so_clamp(i64 index, i64 count) { return so_most(so_least(index, count - 1), 0); }
SO_INLINE int so_inside(i64 index, i64 count) { return (u64)index < (u64)count; }

/* Sizes stop growing at SO_HUGE, which no allocation can meet, so they never wrap around. */
#define SO_HUGE ((i64)1 << 56)

SO_INLINE i64 so_times(i64 a, i64 b) {
    i64 product;
    return __builtin_mul_overflow(a, b, &product) || product < 0 || product > SO_HUGE ? SO_HUGE : product;
}

SO_INLINE i64 so_padded(i64 bytes) { return (bytes + 63) & ~(i64)63; }

/* A length that depends on data, kept small enough for sums of such lengths to be exact. */
SO_INLINE i64 so_length(i64 value) { return so_most(so_least(value, SO_HUGE), -SO_HUGE); }

/* Takes `bytes` from the workspace, of which `*used` are taken, and returns where they start. */
SO_INLINE i64 so_reserve(i64 *used, i64 bytes) {
    const i64 start = *used;
    *used = so_least(start + so_padded(bytes), SO_HUGE);
    return start;
}

SO_INLINE int so_ask_for_workspace(so_call *call, i64 bytes) {
    call->workspace_bytes = bytes;
    return bytes < SO_HUGE ? SO_NEEDS_WORKSPACE : SO_TOO_LARGE;
}

SO_INLINE int so_fail(so_call *call, i64 check, i64 left, i64 right) {
    call->failure[0] = check, call->failure[1] = left, call->failure[2] = right;
    return SO_FAILED;
}

/* What the steps of a program are written with. */
#ifdef SO_IN_UNITS
#define SO_KERNEL __attribute__((noinline, visibility("hidden")))
#else
#define SO_KERNEL SO_OUTLINE
#endif
#ifdef __clang__
#define SO_PLAIN static __attribute__((noinline, optnone))
#else
#define SO_PLAIN static __attribute__((noinline, optimize("O0")))
#endif
#define SO_SLOT(number) ((void *)(call->workspace + at[number]))

typedef struct { char *to; const char *from; i64 bytes, each; } so_copying;

SO_UNUSED static void so_copy_part(void *context, i64 chunk, int worker) {
    const so_copying *all = (const so_copying *)context;
    const i64 start = chunk * all->each;
    (void)worker;
    __builtin_memcpy(all->to + start, all->from + start, so_least(all->each, all->bytes - start));
}

/* A large array is cut among the threads as a kernel's rows are, so that each part stays in its core's cache. */
SO_INLINE void so_copy(so_call *call, void *to, const void *from, i64 bytes) {
    if (bytes < 1 << 16) {
        __builtin_memcpy(to, from, bytes);
        return;
    }
    so_copying all = {(char *)to, (const char *)from, bytes, so_most(so_padded(bytes / call->runtime->threads + 1), 1 << 15)};
    call->runtime->parallel(so_copy_part, &all, (bytes + all.each - 1) / all.each);
}

SO_INLINE void so_set(so_call *call, i64 *to, i64 length) { *to = length; }

/* Gives the caller a result whose shape depends on data. */
SO_INLINE void so_hand_over(so_call *call, i64 number, void *array, i64 position, i64 rank, const i64 *shape) {
    call->arrays[number] = array;
    for (i64 axis = 0; axis < rank; axis++) call->shapes[position + axis] = shape[axis];
}

/* Ends the calling function too, unless the status is SO_OK. */
#define SO_TRY(status) do { const int so_status = (status); if (so_status) return so_status; } while (0)

/* How many rows of `row_bytes` fit in `cache_bytes`: a power of two from `least` to `most`. */
SO_INLINE i64 so_strip(i64 cache_bytes, i64 row_bytes, i64 least, i64 most) {
    const i64 rows = so_least(so_most(cache_bytes / so_most(row_bytes, 1), least), most);
    return (i64)1 << (63 - __builtin_clzll((u64)rows));
}

/* Into how many chunks to cut some strips of rows. It depends on nothing but its arguments, so that sums
 * come out the same at every call. */
SO_INLINE i64 so_chunks(i64 threads, i64 strips, i64 work, i64 work_per_chunk) {
    if (threads == 1 || work < 2 * work_per_chunk) return 1;
    const i64 chunks = so_least(so_least(work / so_most(work_per_chunk, 1), strips), 8 * threads);
    return chunks > threads ? chunks - chunks % threads : so_most(chunks, 1);
}

/* Whether to write an array past the caches: it would not stay in them, and no row ends inside a vector. */
SO_INLINE i64 so_streams(i64 bytes, i64 least_bytes, i64 spare_bytes) { return bytes >= least_bytes && !spare_bytes; }

/* Streamed stores are not ordered with others, so they must land before another thread is told of them. */
SO_INLINE void so_end_streams(i64 streams) {
#if defined(__x86_64__)
    if (streams) __asm__ volatile("sfence" ::: "memory");
#endif
    (void)streams;
}

/* A chunk's share of `turns` times `rows` rows, cut at multiples of `granule` within each turn. It starts in
 * the turn `opening`. */
typedef struct { i64 rows, granule, strips, at, stop, opening, turn, first, last; } so_share;

SO_INLINE so_share so_share_of(i64 chunk, i64 chunks, i64 turns, i64 rows, i64 granule) {
    const i64 strips = (rows + granule - 1) / granule, all = turns * strips, at = all * chunk / chunks;
    return (so_share){rows, granule, strips, at, all * (chunk + 1) / chunks, at / so_most(strips, 1), 0, 0, 0};
}

/* Moves to the next turn that has rows in the share, from `first` to below `last`. False after the last. */
SO_INLINE int so_next_turn(so_share *share) {
    if (share->at >= share->stop) return 0;
    const i64 strip = share->at % share->strips, count = so_least(share->strips - strip, share->stop - share->at);
    share->turn = share->at / share->strips;
    share->first = strip * share->granule;
    share->last = so_least((strip + count) * share->granule, share->rows);
    share->at += count;
    return 1;
}

/* The runtime for a product inside a kernel. */
SO_INLINE so_runtime so_with_threads(const so_call *call, i64 threads) {
    return (so_runtime){(int)threads, call->runtime->parallel, 0, 0, 0, 0};
}

/* Starts to fetch a row, or the beginning of a long one. A prefetch never faults. */
SO_INLINE void so_prefetch(const void *table, i64 offset, i64 bytes) {
    const __UINTPTR_TYPE__ start = (__UINTPTR_TYPE__)table + offset;
    for (i64 at = 0; at < so_least(bytes, 1024); at += 64) __builtin_prefetch((const void *)(start + at));
}

/* Moves a float sum into its total. What rounding leaves out stays in the sum, unless it is not finite. */
#define SO_CARRY(T, sum, total)                                                             \
    do {                                                                                    \
        const T so_new = total + sum, so_rest = sum - (so_new - total);                     \
        total = so_new, sum = so_rest - so_rest == 0 ? so_rest : 0;                         \
    } while (0)
#define SO_CARRY_LANES(V, sum, total)                                                       \
    do {                                                                                    \
        const V so_new = total + sum, so_rest = sum - (so_new - total);                     \
        total = so_new, sum = so_select_##V(so_rest - so_rest == 0, so_rest, (V){0});       \
    } while (0)

#define SO_WIDE(T) T __attribute__((vector_size(SO_VECTOR_BYTES), aligned(sizeof(T)), may_alias))

/* Sets `count` elements of a chunk's own accumulator, whose memory is padded to whole vectors. */
#define SO_CLEAR(T, memory, count, value)                                                   \
    for (i64 so_k = 0; so_k < (count); so_k += SO_VECTOR_BYTES / sizeof(T)) {               \
        typedef SO_WIDE(T) so_wide;                                                         \
        *(so_wide *)((memory) + so_k) = (T)(value) - (so_wide){0};                          \
    }

/* Adds the accumulator of a chunk to the result. */
#define SO_MERGE_SUMS(T, result, part, count)                                               \
    do {                                                                                    \
        typedef SO_WIDE(T) so_wide;                                                         \
        const i64 so_lanes = SO_VECTOR_BYTES / sizeof(T);                                   \
        i64 so_k = 0;                                                                       \
        for (; so_k + so_lanes <= (count); so_k += so_lanes)                                \
            *(so_wide *)((result) + so_k) += *(const so_wide *)((part) + so_k);             \
        for (; so_k < (count); so_k++) (result)[so_k] += (part)[so_k];                      \
    } while (0)

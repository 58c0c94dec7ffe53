/* A stable argsort of each row, by order-preserving keys, with hardly a branch that depends on the data.
 *
 * A row is sorted by the leading bits of the range that its keys really span, which fit in one word with a
 * position. The runs that tie in those are then sorted in the same way. Each level settles over twenty bits
 * (in a row below 2^40), so there are at most three, and the time is linear whatever the data are.
 */
#include "op.h"

#ifndef SYMOP_SORT_H
#define SYMOP_SORT_H

typedef struct {
    const void *x;
    i64 n;
    u64 *scratch; /* 3 n words for each row */
    i64 *out;
} so_sort_job;

enum {
    SO_SORT_FEW = 8,
    /* Up to here, comparing all pairs in vectors beats clearing and adding up the counts of digits. */
    SO_SORT_SHORT = SO_VECTOR_BYTES > 16 ? 256 : 128,
    SO_SORT_SHORT_BITS = 8,
    SO_SORT_PASSES = 3,
    SO_SORT_DIGIT = 8,
    SO_SORT_WIDE_DIGIT = 11,
    SO_SORT_WORK = 16
};

SO_INLINE int so_bit_length(u64 value) { return value ? 64 - __builtin_clzll(value) : 0; }

/* Writes the ascending positions `from` to `to` in the order of their keys, by counting what comes before each. */
SO_INLINE void so_sort_few(const u64 *keys, const i64 *from, i64 *to, i64 n) {
    for (i64 i = 0; i < n; i++) {
        const u64 key = keys[from[i]];
        i64 rank = 0;
        for (i64 j = 0; j < i; j++) rank += keys[from[j]] <= key;
        for (i64 j = i + 1; j < n; j++) rank += keys[from[j]] < key;
        to[rank] = from[i];
    }
}

/* Sorts words by their bits from `low` up, of which there are at most 31 - SO_SORT_SHORT_BITS. */
SO_OUTLINE void so_sort_short(const u64 *from, u64 *to, i64 n, int low) {
    typedef i32 lanes __attribute__((vector_size(SO_VECTOR_BYTES), may_alias));
    enum { count = sizeof(lanes) / sizeof(i32) };
    i32 distinct[SO_SORT_SHORT] __attribute__((aligned(64))), ranks[SO_SORT_SHORT] __attribute__((aligned(64)));
    lanes *const last = (lanes *)distinct + (n - 1) / (2 * count) * 2;
    last[0] = last[1] = (lanes){0};
    for (i64 i = 0; i < n; i++) distinct[i] = (i32)(from[i] >> low << SO_SORT_SHORT_BITS | i);
    for (i64 i = 0; i < n; i += 2 * count) {
        const lanes a = *(lanes *)(distinct + i), b = *(lanes *)(distinct + i + count);
        lanes below_a = {0}, below_b = {0};
#pragma GCC unroll 2
        for (i64 j = 0; j < n; j++) below_a -= a > distinct[j], below_b -= b > distinct[j];
        *(lanes *)(ranks + i) = below_a, *(lanes *)(ranks + i + count) = below_b;
    }
    for (i64 i = 0; i < n; i++) to[ranks[i]] = from[i];
}

/* Sorts words by their `bits` bits from `low` up, lowest digit first. Returns the array that they end in. */
SO_OUTLINE u64 *so_sort_digits(u64 *from, u64 *to, i64 n, int low, int bits, int widest) {
    const int passes = (bits + widest - 1) / widest, digit = (bits + passes - 1) / passes;
    const u64 mask = ((u64)1 << digit) - 1;
    i64 next[mask + 1][SO_SORT_PASSES];
    __builtin_memset(next, 0, sizeof next);
    for (i64 i = 0; i < n; i++) {
        const u64 digits = from[i] >> low;
        next[digits & mask][0]++;
        if (passes > 1) next[digits >> digit & mask][1]++;
        if (passes > 2) next[digits >> 2 * digit & mask][2]++;
    }
    for (int pass = 0; pass < passes; pass++, low += digit) {
        for (u64 bucket = 0, start = 0; bucket <= mask; bucket++) {
            const i64 size = next[bucket][pass];
            next[bucket][pass] = start;
            start += size;
        }
        /* Two at a time, which halves the wait for a count when neighbours share a digit. */
        i64 i = 0;
        for (; i + 2 <= n; i += 2) {
            const u64 a = from[i], b = from[i + 1];
            i64 *const for_a = &next[a >> low & mask][pass], *const for_b = &next[b >> low & mask][pass];
            const i64 at_a = *for_a, at_b = *for_b + (for_a == for_b);
            *for_a = at_a + 1, *for_b = at_b + 1;
            to[at_a] = a, to[at_b] = b;
        }
        if (i < n) to[next[from[i] >> low & mask][pass]] = from[i];
        u64 *const emptied = from;
        from = to, to = emptied;
    }
    return from;
}

/* Puts ascending positions, of `width` bits, in the order of their keys. It works in `words` and `spare`. */
static void so_sort_positions(const u64 *keys, i64 *order, i64 n, int width, u64 *words, u64 *spare) {
    u64 least = keys[order[0]], most = least, previous = least, descents = 0;
    for (i64 i = 1; i < n; i++) {
        const u64 key = keys[order[i]];
        least = key < least ? key : least;
        most = key > most ? key : most;
        descents += key < previous;
        previous = key;
    }
    if (!descents) return;

    const int digit = n >> SO_SORT_WIDE_DIGIT ? SO_SORT_WIDE_DIGIT : SO_SORT_DIGIT;
    const int range = so_bit_length(most - least);
    const int room = so_least(n <= SO_SORT_SHORT ? 31 - SO_SORT_SHORT_BITS : SO_SORT_PASSES * digit, 64 - width);
    const int left_out = so_most(range - room, 0);
    for (i64 i = 0; i < n; i++) words[i] = (keys[order[i]] - least) >> left_out << width | order[i];
    const u64 *sorted = spare, mask = ((u64)1 << width) - 1;
    if (n <= SO_SORT_SHORT) so_sort_short(words, spare, n, width);
    else sorted = so_sort_digits(words, spare, n, width, range - left_out, digit);
    for (i64 i = 0; i < n; i++) order[i] = sorted[i] & mask;

    for (i64 i = 1; left_out && i < n; i++) {
        if ((sorted[i] ^ sorted[i - 1]) > mask) continue;
        const i64 start = i - 1;
        while (i < n && (sorted[i] ^ sorted[start]) <= mask) i++;
        if (i - start > SO_SORT_FEW) {
            so_sort_positions(keys, order + start, i - start, width, words + start, spare + start);
        } else {
            for (i64 k = start; k < i; k++) words[k] = order[k];
            so_sort_few(keys, (const i64 *)words + start, order + start, i - start);
        }
    }
}

#endif

/* An unsigned integer that orders as `value` does, with the two zeros equal and every NaN last. */
SO_INLINE u64 SO_NAME(so_sort_key, T)(T value) {
    const u64 top = (u64)1 << 63;
    if ((T)0.5 == 0) return (T)-1 < (T)1 ? (u64)(i64)value ^ top : (u64)value;
    /* A NaN goes just above infinity, so that it does not stretch the range of the keys more than it must. */
    if (sizeof(T) == sizeof(f32)) {
        const union { f32 number; u32 bits; } narrow = {(f32)value + 0.0f};
        if (narrow.number != narrow.number) return 0xff800001u;
        return narrow.bits ^ ((u32)((i32)narrow.bits >> 31) | (u32)(top >> 32));
    }
    const union { f64 number; u64 bits; } wide = {(f64)value + 0.0};
    if (wide.number != wide.number) return 0xfff0000000000001u;
    return wide.bits ^ ((u64)((i64)wide.bits >> 63) | top);
}

static void SO_NAME(so_argsort_span, T)(const void *context, i64 begin, i64 end, int worker) {
    static const i64 ascending[SO_SORT_FEW] = {0, 1, 2, 3, 4, 5, 6, 7};
    const so_sort_job *job = context;
    const i64 n = job->n;
    u64 *const keys = job->scratch + 3 * n * begin;
    for (i64 row = begin; row < end; row++) {
        const T *x = (const T *)job->x + row * n;
        i64 *const order = job->out + row * n;
        for (i64 i = 0; i < n; i++) keys[i] = SO_NAME(so_sort_key, T)(x[i]), order[i] = i;
        if (n <= SO_SORT_FEW) so_sort_few(keys, ascending, order, n);
        else so_sort_positions(keys, order, n, so_bit_length(n - 1), keys + n, keys + 2 * n);
    }
}

SO_INLINE void SO_NAME(so_argsort, T)(so_call *call, const T *x, i64 rows, i64 n, u64 *scratch, i64 *out) {
    const so_sort_job job = {x, n, scratch, out};
    if (n > 0) so_op_parallel(call, SO_NAME(so_argsort_span, T), &job, rows, rows * n * SO_SORT_WORK);
}

#include "sort_values.h"
#include "sort_network.h"

/* A stable argsort of each row, by a radix sort of order-preserving keys from their highest digit down.
 *
 * Each level takes its digit from the range that its keys really span, and narrows that by at least four
 * bits. So there are at most 16 levels, and the time is linear whatever the data are.
 */
#include "spans.h"

#ifndef SYMOP_SORT_H
#define SYMOP_SORT_H

typedef struct {
    u64 key;
    i64 position;
} so_sort_entry;

typedef struct {
    const void *x;
    i64 n;
    so_sort_entry *scratch; /* 2 n entries for each row */
    i64 *out;
} so_sort_job;

enum { SO_SORT_FEW = 20, SO_SORT_WIDEST_DIGIT = 11, SO_SORT_WORK = 16 };

/* Insertion sort, which is quick when every entry starts near its place. `to` may be `from`. */
static void so_sort_nearby(const so_sort_entry *from, so_sort_entry *to, i64 n) {
    for (i64 i = 0; i < n; i++) {
        const so_sort_entry entry = from[i];
        i64 j = i;
        for (; j > 0 && to[j - 1].key > entry.key; j--) to[j] = to[j - 1];
        to[j] = entry;
    }
}

/* Sorts `entries` in place, with as many `spare` ones to work in. */
static void so_sort_entries(so_sort_entry *entries, so_sort_entry *spare, i64 n) {
    if (n <= SO_SORT_FEW) {
        so_sort_nearby(entries, entries, n);
        return;
    }
    u64 low = entries[0].key, high = low, descents = 0;
    for (i64 i = 1; i < n; i++) {
        const u64 key = entries[i].key;
        low = key < low ? key : low;
        high = key > high ? key : high;
        descents += key < entries[i - 1].key;
    }
    if (!descents) return;

    int digit = 64 - __builtin_clzll((u64)n);
    if (digit > SO_SORT_WIDEST_DIGIT) digit = SO_SORT_WIDEST_DIGIT;
    const int range = 64 - __builtin_clzll(high - low), shift = range > digit ? range - digit : 0;
    const i64 buckets = (i64)((high - low) >> shift) + 1;
    i64 next[buckets];
    __builtin_memset(next, 0, sizeof next);
    for (i64 i = 0; i < n; i++) next[(entries[i].key - low) >> shift]++;
    for (i64 bucket = 0, start = 0; bucket < buckets; bucket++) {
        const i64 size = next[bucket];
        next[bucket] = start;
        start += size;
    }
    for (i64 i = 0; i < n; i++) spare[next[(entries[i].key - low) >> shift]++] = entries[i];

    /* Only large buckets are sorted by themselves. One insertion sort finishes all the small ones. */
    for (i64 bucket = 0, start = 0; shift && bucket < buckets; start = next[bucket++]) {
        const i64 size = next[bucket] - start;
        if (size > SO_SORT_FEW) so_sort_entries(spare + start, entries + start, size);
    }
    so_sort_nearby(spare, entries, n);
}

#endif

/* An unsigned integer that orders as `value` does, with the two zeros equal and every NaN last. */
SO_INLINE u64 SO_NAME(so_sort_key, T)(T value) {
    const u64 top = (u64)1 << 63;
    if ((T)0.5 == 0) return (T)-1 < (T)1 ? (u64)(i64)value ^ top : (u64)value;
    const union { f64 number; u64 bits; } wide = {(f64)value + 0.0};
    /* Just above infinity, so that a NaN does not stretch the range of the keys more than it must. */
    if (wide.number != wide.number) return 0xfff0000000000001u;
    return wide.bits ^ ((u64)((i64)wide.bits >> 63) | top);
}

static void SO_NAME(so_argsort_span, T)(const void *context, i64 begin, i64 end) {
    const so_sort_job *job = context;
    const i64 n = job->n;
    so_sort_entry *entries = job->scratch + 2 * n * begin;
    for (i64 row = begin; row < end; row++) {
        const T *x = (const T *)job->x + row * n;
        for (i64 i = 0; i < n; i++) entries[i] = (so_sort_entry){SO_NAME(so_sort_key, T)(x[i]), i};
        so_sort_entries(entries, entries + n, n);
        for (i64 i = 0; i < n; i++) job->out[row * n + i] = entries[i].position;
    }
}

static void SO_NAME(so_argsort, T)(so_call *call, const T *x, i64 rows, i64 n, u64 *scratch, i64 *out) {
    const so_sort_job job = {x, n, (so_sort_entry *)scratch, out};
    if (n > 0) so_for_spans(call, SO_NAME(so_argsort_span, T), &job, rows, rows * n * SO_SORT_WORK);
}

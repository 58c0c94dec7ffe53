/* Running sums, running products and linear recurrences along the middle axis of (outer, n, inner).
 *
 * Each goes through its line in order, so it rounds exactly as NumPy does.
 */
#include "op.h"

#ifndef SYMOP_CUMULATIVE_H
#define SYMOP_CUMULATIVE_H

typedef struct {
    const void *links, *terms; /* only a recurrence has links: n - 1 along the axis */
    void *out;
    i64 n, inner, reverse;
} so_sweep;

enum { SO_SWEEP_SUM, SO_SWEEP_PRODUCT, SO_SWEEP_RECURRENCE, SO_SWEEP_CUT_RECURRENCE };
/* An item of work is this many neighbouring lines, so that the last result is still in L1. */
enum { SO_SWEEP_LINES = 512 };

#define SO_SWEEP_STEP(kind, last, link, term) \
    (kind == SO_SWEEP_SUM ? last + term : kind == SO_SWEEP_PRODUCT ? last * term : link * last + term)

static void so_run_sweep(so_call *call, so_op_body span, so_sweep sweep, i64 outer) {
    const i64 blocks = (sweep.inner + SO_SWEEP_LINES - 1) / SO_SWEEP_LINES;
    if (sweep.n > 0) so_op_parallel(call, span, &sweep, outer * blocks, outer * sweep.n * sweep.inner);
}

#endif

/* One step of one line. */
SO_INLINE T SO_NAME(so_sweep_step, T)(int kind, T last, T link, T term) {
    return kind == SO_SWEEP_CUT_RECURRENCE && link == 0 ? term : SO_SWEEP_STEP(kind, last, link, term);
}

/* One step of `width` neighbouring lines. */
SO_INLINE void SO_NAME(so_sweep_across, T)(int kind, const T *last, const T *link, const T *term, T *out, i64 width) {
    typedef T lanes __attribute__((vector_size(SO_VECTOR_BYTES), aligned(sizeof(T))));
    const i64 count = sizeof(lanes) / sizeof(T);
    i64 j = 0;
    for (; kind != SO_SWEEP_CUT_RECURRENCE && j + count <= width; j += count) {
        *(lanes *)(out + j) = SO_SWEEP_STEP(
            kind, *(const lanes *)(last + j), *(const lanes *)(link + j), *(const lanes *)(term + j));
    }
    for (; j < width; j++) out[j] = SO_NAME(so_sweep_step, T)(kind, last[j], link[j], term[j]);
}

SO_INLINE void SO_NAME(so_sweep_span, T)(int kind, const so_sweep *sweep, i64 begin, i64 end) {
    const i64 n = sweep->n, inner = sweep->inner, step = sweep->reverse ? -inner : inner;
    const i64 blocks = (inner + SO_SWEEP_LINES - 1) / SO_SWEEP_LINES;
    for (i64 item = begin; item < end; item++) {
        const i64 outer = blocks == 1 ? item : item / blocks, column = (item - outer * blocks) * SO_SWEEP_LINES;
        const i64 first = (outer * n + (sweep->reverse ? n - 1 : 0)) * inner + column;
        const T *term = (const T *)sweep->terms + first, *link = term;
        T *out = (T *)sweep->out + first;
        if (kind >= SO_SWEEP_RECURRENCE && n > 1) {
            link = (const T *)sweep->links + (outer * (n - 1) + (sweep->reverse ? n - 2 : 0)) * inner + column;
        }
        if (inner == 1) {
            T last = out[0] = term[0];
            for (i64 i = 1; i < n; i++) {
                out[i * step] = last = SO_NAME(so_sweep_step, T)(kind, last, link[(i - 1) * step], term[i * step]);
            }
            continue;
        }
        const i64 width = inner - column < SO_SWEEP_LINES ? inner - column : SO_SWEEP_LINES;
        for (i64 j = 0; j < width; j++) out[j] = term[j];
        for (i64 i = 1; i < n; i++) {
            const i64 at = i * step;
            SO_NAME(so_sweep_across, T)(kind, out + at - step, link + at - step, term + at, out + at, width);
        }
    }
}

static void SO_NAME(so_cumsum_span, T)(const void *sweep, i64 begin, i64 end, int worker) {
    SO_NAME(so_sweep_span, T)(SO_SWEEP_SUM, sweep, begin, end);
}

static void SO_NAME(so_cumprod_span, T)(const void *sweep, i64 begin, i64 end, int worker) {
    SO_NAME(so_sweep_span, T)(SO_SWEEP_PRODUCT, sweep, begin, end);
}

static void SO_NAME(so_recurrence_span, T)(const void *sweep, i64 begin, i64 end, int worker) {
    SO_NAME(so_sweep_span, T)(SO_SWEEP_RECURRENCE, sweep, begin, end);
}

static void SO_NAME(so_cut_recurrence_span, T)(const void *sweep, i64 begin, i64 end, int worker) {
    SO_NAME(so_sweep_span, T)(SO_SWEEP_CUT_RECURRENCE, sweep, begin, end);
}

SO_INLINE void SO_NAME(so_cumsum, T)(so_call *call, const T *x, i64 outer, i64 n, i64 inner, i64 reverse, T *out) {
    so_run_sweep(call, SO_NAME(so_cumsum_span, T), (so_sweep){0, x, out, n, inner, reverse}, outer);
}

SO_INLINE void SO_NAME(so_cumprod, T)(so_call *call, const T *x, i64 outer, i64 n, i64 inner, T *out) {
    so_run_sweep(call, SO_NAME(so_cumprod_span, T), (so_sweep){0, x, out, n, inner, 0}, outer);
}

SO_INLINE void SO_NAME(so_recurrence, T)(so_call *call, const T *links, const T *terms, i64 outer, i64 n, i64 inner,
                                         i64 reverse, T *out) {
    so_run_sweep(call, SO_NAME(so_recurrence_span, T), (so_sweep){links, terms, out, n, inner, reverse}, outer);
}

/* A recurrence in which nothing crosses a link of zero, not even an inf or a NaN. */
SO_INLINE void SO_NAME(so_cut_recurrence, T)(so_call *call, const T *links, const T *terms, i64 outer, i64 n,
                                             i64 inner, i64 reverse, T *out) {
    so_run_sweep(call, SO_NAME(so_cut_recurrence_span, T), (so_sweep){links, terms, out, n, inner, reverse}, outer);
}

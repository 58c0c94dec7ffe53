/* Binary search for many values in one sorted table, in which NaN comes last.
 *
 * The searches do not branch, and several advance together, so that their loads overlap.
 */
#include "op.h"

#ifndef SYMOP_SEARCHSORTED_H
#define SYMOP_SEARCHSORTED_H

typedef struct {
    const void *table, *values;
    i64 n, right;
    i64 *out;
} so_search_job;

enum { SO_SEARCHES_AT_ONCE = 16 };

#endif

/* Whether `value` belongs after `entry`. */
SO_INLINE i64 SO_NAME(so_belongs_after, T)(T entry, T value, int right) {
    const int is_nan = (T)0.5 != 0 && __builtin_isnan((f64)(right ? value : entry));
    return right ? is_nan | (entry <= value) : !(is_nan | (value <= entry));
}

SO_INLINE void SO_NAME(so_search, T)(const so_search_job *job, i64 begin, i64 end, int right) {
    const T *table = job->table;
    for (; begin < end; begin += SO_SEARCHES_AT_ONCE) {
        const i64 count = end - begin < SO_SEARCHES_AT_ONCE ? end - begin : SO_SEARCHES_AT_ONCE;
        const T *values = (const T *)job->values + begin;
        i64 base[SO_SEARCHES_AT_ONCE] = {0};
        /* Each answer is one of the `left` places from its base on. */
        for (i64 left = job->n + 1; left > 1; left -= left / 2) {
            const i64 half = left / 2;
            for (i64 k = 0; k < count; k++) {
                base[k] += half & -SO_NAME(so_belongs_after, T)(table[base[k] + half - 1], values[k], right);
            }
        }
        for (i64 k = 0; k < count; k++) job->out[begin + k] = base[k];
    }
}

static void SO_NAME(so_search_span, T)(const void *context, i64 begin, i64 end, int worker) {
    const so_search_job *job = context;
    if (job->right) SO_NAME(so_search, T)(job, begin, end, 1);
    else SO_NAME(so_search, T)(job, begin, end, 0);
}

static void SO_NAME(so_searchsorted, T)(so_call *call, const T *table, i64 n, const T *values, i64 count, i64 right,
                                        i64 *out) {
    const so_search_job job = {table, values, n, right, out};
    const i64 levels = 64 - __builtin_clzll((u64)n + 1);
    so_op_parallel(call, SO_NAME(so_search_span, T), &job, count, 2 * count * levels);
}

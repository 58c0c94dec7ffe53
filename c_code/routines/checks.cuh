/* The checks that stop a call on a GPU: a user's own, and that of an index array. */
#pragma once

#include "device.cuh"

/* Fails if `is_bad(i)` for any i below `count`, and then lets `describe(i, values)` record the first such i. */
template <class Test, class Describe>
SO_INLINE void so_refuse_first(const so_block &block, i64 count, Test is_bad, Describe describe) {
    i64 first = count;
    SO_FOR_THREADS(i, count, block) first = is_bad(i) && i < first ? i : first;
    if (!__syncthreads_or(first < count)) return;

    /* An earlier one may be another block's, so the one block that gets to report looks through them again. */
    so_failure *const failure = SO_THREAD == 0 ? so_fail(block) : nullptr;
    if (!__syncthreads_or(failure != nullptr)) return;
    first = so_fold(first, so_minimum{}, SO_THREADS);
    for (i64 i = SO_THREAD; i < first; i += SO_THREADS)
        if (is_bad(i)) first = i;
    first = so_fold(first, so_minimum{}, SO_THREADS);
    if (failure) describe(first, failure->values);
}

SO_INLINE void so_assert(const so_block &block, const b8 *condition, i64 count, b8 *passed) {
    if (block.index == 0 && SO_THREAD == 0) *passed = 1;
    bool holds = true;
    SO_FOR_THREADS(i, count, block) holds &= condition[i] != 0;
    if (__syncthreads_or(!holds) && SO_THREAD == 0) so_fail(block);
}

/* Copies indices to i64 in [0, size), or fails with the first that is out of range. */
template <class T>
SO_INLINE void so_check_index(const so_block &block, const T *index, i64 count, i64 size, i64 wrap, i64 *out) {
    const i64 shift = wrap && (T)-1 < (T)1 ? size : 0;
    const auto wrapped = [&](i64 i) {
        const i64 value = (i64)index[i];
        return value < 0 ? value + shift : value;
    };
    bool inside = true;
    SO_FOR_THREADS(i, count, block) inside &= so_inside(out[i] = wrapped(i), size);
    if (!__syncthreads_or(!inside)) return;

    /* Should the caller's array change before this second look, the call must fail all the same. */
    so_refuse_first(block, count, [&](i64 i) { return !so_inside(wrapped(i), size); },
                    [&](i64 i, i64 *values) { values[0] = (i64)index[i], values[1] = size; });
    if (SO_THREAD == 0) so_fail(block);
}

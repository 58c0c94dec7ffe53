/* Batch axes that broadcast, for templates that work on each entry of a batch in turn. */
#pragma once

#include "op.h"

SO_INLINE i64 so_entries(const i64 *batch, int rank) {
    i64 count = 1;
    for (int axis = 0; axis < rank; axis++) count *= batch[axis];
    return count;
}

/* Where an operand's part of an entry starts. Its `own` batch axes are the last of the batch's `rank`. */
SO_INLINE i64 so_entry_offset(i64 entry, const i64 *batch, int rank, const i64 *shape, const i64 *strides, int own) {
    i64 offset = 0;
    for (int back = 1; back <= own; back++) {
        const i64 stride = shape[own - back] == 1 ? 0 : strides[own - back];
        if (back == rank) return offset + entry * stride;
        offset += entry % batch[rank - back] * stride;
        entry /= batch[rank - back];
    }
    return offset;
}

/* The start of operand x's matrix or vector, which has `core` axes, for an entry of operand `whole`'s batch. */
#define SO_ENTRY(args, x, core, whole, rank, entry) \
    ((args)->x.data + so_entry_offset(entry, (args)->whole.shape, rank, (args)->x.shape, (args)->x.strides, NDIM_##x - (core)))

#define SO_UNALIGNED(T, bytes) T __attribute__((vector_size(bytes), aligned(sizeof(T)), may_alias))

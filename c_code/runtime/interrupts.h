/* What lets a caller stop a program in the middle of a scan or a while loop: see so_call.interrupted. */
#pragma once

#include "kernels.h"

/* The turn at which a loop next asks: after about 2^22 operations, and 4096 turns at most. The turns
 * between are a loop of their own, since a call inside it would keep the carries out of registers. */
SO_INLINE i64 so_next_pause(i64 turn, i64 turns, i64 work_per_turn) {
    const int bits = 63 - __builtin_clzll((u64)work_per_turn | 1024);
    return turn + so_least(turns - turn, (i64)1 << so_most(22 - bits, 0));
}

SO_INLINE int so_interrupted(so_call *call) { return call->interrupted && call->interrupted(call); }

/* A cell that the steps to come overwrite, by its position in so_call.arrays. */
typedef struct {
    i64 position, bytes;
    void *home; /* where it belongs, while a copy stands in for it */
} so_overwritten;

/* Before the first write to a cell, if loops are still to come. If their `work` dwarfs the cost of it, copies
 * stand in for the cells, so that the call can still be given up. If not, it can no longer be interrupted. */
SO_OUTLINE int so_stand_in(so_call *call, so_overwritten *cells, i64 count, i64 used, f64 work) {
    i64 end = used;
    for (i64 k = 0; k < count; k++) so_reserve(&end, cells[k].bytes);
    if (work < 32 * (f64)(end - used)) call->interrupted = 0;
    if (!call->interrupted) return SO_OK;
    if (end > call->workspace_bytes) return so_ask_for_workspace(call, end);
    for (so_overwritten *cell = cells; cell < cells + count; cell++) {
        cell->home = call->arrays[cell->position];
        call->arrays[cell->position] = call->workspace + so_reserve(&used, cell->bytes);
        __builtin_memcpy(call->arrays[cell->position], cell->home, cell->bytes);
    }
    return SO_OK;
}

SO_OUTLINE void so_write_back(so_call *call, const so_overwritten *cells, i64 count) {
    for (const so_overwritten *cell = cells; cell < cells + count && cell->home; cell++) {
        __builtin_memcpy(cell->home, call->arrays[cell->position], cell->bytes);
        call->arrays[cell->position] = cell->home;
    }
}

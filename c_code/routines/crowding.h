/* Gives the rows that very many indices name some spare rows to share their terms with. See
 * symop/codegen/fuse/crowding.py for what the arrays mean. */
#pragma once

#include "op.h"

#define SO_MOST_TERMS 256

/* Counting every index would add a tenth to the scatter, so one in each sixteen is counted first. Which one
 * follows the golden ratio, and so keeps step with no pattern. A row with four times SO_MOST_TERMS is missed
 * once in 1e12, and would even then be right to five digits. */
SO_INLINE int so_seems_crowded(const i64 *indices, i64 count, i64 size, u8 *seen) {
    __builtin_memset(seen, 0, (__SIZE_TYPE__)size);
    u64 turn = 0;
    for (i64 k = 0; k + 16 <= count; k += 16, turn += 0x9E3779B97F4A7C15u)
        if (++seen[indices[k + (i64)(turn >> 60)]] > SO_MOST_TERMS / 16) return 1;
    return 0;
}

typedef struct { const i64 *from; i64 *to; } so_index_copy;

static void so_copy_indices(const void *context, i64 begin, i64 end, int worker) {
    const so_index_copy *c = context;
    __builtin_memcpy(c->to + begin, c->from + begin, (__SIZE_TYPE__)(end - begin) * sizeof(i64));
}

SO_OUTLINE void so_spread_rows(so_call *call, const i64 *indices, i64 count, i64 size, void *scratch,
                               i64 *slots, i64 *crowded, i64 *starts) {
    const i64 spare = count / SO_MOST_TERMS;
    i64 found = 0, taken = 0;
    if (spare && so_seems_crowded(indices, count, size, scratch)) {
        /* How many terms a row has still to get, and the slot before its spare ones. */
        struct { i64 left, before; } *rows = scratch;
        __builtin_memset(rows, 0, (__SIZE_TYPE__)size * sizeof *rows);
        for (i64 k = 0; k < count; k++) rows[indices[k]].left++;
        for (i64 row = 0; row < size; row++) {
            if (rows[row].left <= SO_MOST_TERMS) continue;
            crowded[found] = row, starts[found++] = taken;
            rows[row].before = size + taken - 1;
            taken += (rows[row].left - 1) / SO_MOST_TERMS;
        }
        for (i64 k = 0; k < count; k++) {
            const i64 row = indices[k], piece = --rows[row].left / SO_MOST_TERMS;
            slots[k] = piece ? rows[row].before + piece : row;
        }
    } else {
        so_op_parallel(call, so_copy_indices, &(so_index_copy){indices, slots}, count, 4 * count);
    }
    for (; found < spare; found++) crowded[found] = 0, starts[found] = taken;
    starts[spare] = taken;
}

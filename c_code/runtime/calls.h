/* Makes calls from a table, which a compiler reads far sooner than it could translate thousands of them. */
#pragma once

#include "kernels.h"

/* An argument: `offset`, plus nothing, an address or one of the caller's values. */
enum { SO_LITERAL, SO_OF_ARRAY, SO_OF_SLOT, SO_OF_VALUE };
typedef struct { int kind, number; i64 offset; } so_operand;

/* Calls one function on arguments that are all words. Returns what that does, or 0 if it cannot fail. */
typedef struct { int (*call)(so_call *call, const i64 *words); int count; } so_caller;

/* Each row is the number of a caller, that of its check, and those of its operands. A -1 ends them. */
SO_OUTLINE int so_make_calls(so_call *call, const i64 *at, const i64 *values, const int *row,
                             const so_caller *callers, const so_operand *operands) {
    while (row[0] >= 0) {
        const so_caller caller = callers[row[0]];
        i64 words[caller.count + 1];
        for (int k = 0; k < caller.count; k++) {
            const so_operand x = operands[row[2 + k]];
            words[k] = x.offset + (x.kind == SO_OF_ARRAY   ? (i64)call->arrays[x.number]
                                   : x.kind == SO_OF_SLOT  ? (i64)SO_SLOT(x.number)
                                   : x.kind == SO_OF_VALUE ? values[x.number]
                                                           : 0);
        }
        if (caller.call(call, words)) return call->failure[0] = row[1], SO_FAILED;
        row += 2 + caller.count;
    }
    return SO_OK;
}

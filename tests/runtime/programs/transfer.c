/* Input: an i64 scalar `amount`. Cells: i64 vectors `from` and `to`, and a scalar `floor` that
 * is only read. Constant: an i64 `factor`. Moves factor * amount from each element of `from` to `to` by way
 * of the workspace, and returns the new `from`. Fails with (7, index, balance, amount) below the floor. */
#include "program.h"

int symop_plan(so_call *call)
{
    if (call->shapes[0] != call->shapes[1])
        return SO_MISMATCH;
    call->work = WORK;
    call->shapes[2] = call->shapes[0];
    call->workspace_bytes = 16 * call->shapes[0];
    return SO_OK;
}

int symop_run(so_call *call)
{
    i64 length = call->shapes[0], amount = *(i64 *)call->arrays[0] * *(i64 *)call->arrays[4];
    i64 *from = call->arrays[1], *to = call->arrays[2], *floor = call->arrays[3], *result = call->arrays[5];
    i64 *staged = (i64 *)call->workspace;
    for (i64 i = 0; i < length; i++) {
        staged[2 * i] = from[i] - amount;
        staged[2 * i + 1] = to[i] + amount;
        if (staged[2 * i] < *floor) {
            __builtin_memcpy(call->failure, (i64[]){7, i, from[i], amount}, sizeof call->failure);
            return SO_FAILED;
        }
    }
    for (i64 i = 0; i < length; i++) {
        result[i] = from[i] = staged[2 * i];
        to[i] = staged[2 * i + 1];
    }
    return SO_OK;
}

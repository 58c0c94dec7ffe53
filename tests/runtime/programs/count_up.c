/* Input: an i64 scalar n. Builds 0, 1, ..., n - 1 in the workspace, asking for one more element at a time.
 * Outputs: the workspace's address and size, and then that range (if LATE) or its sum. */
#include "program.h"

int symop_plan(so_call *call)
{
    call->work = 0;
    call->workspace_bytes = 8;
    call->shapes[0] = 2;
    return SO_OK;
}

int symop_run(so_call *call)
{
    i64 n = *(i64 *)call->arrays[0], *range = (i64 *)call->workspace, *report = call->arrays[1], total = 0;
    if (n < 0)
        return SO_TOO_LARGE;
    if (n > (i64)1 << 40) {
        call->workspace_bytes = n;
        return SO_NEEDS_WORKSPACE;
    }
    for (i64 i = 0; i < n; i++) {
        if (8 * (i + 1) > call->workspace_bytes) {
            call->workspace_bytes = 8 * (i + 1);
            return SO_NEEDS_WORKSPACE;
        }
        total += range[i] = i;
    }
    report[0] = (i64)range;
    report[1] = call->workspace_bytes;
#if LATE
    call->arrays[2] = range;
    call->shapes[1] = n;
#else
    *(i64 *)call->arrays[2] = total;
#endif
    return SO_OK;
}

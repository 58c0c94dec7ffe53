/* Inputs: f64 scalar a, f64 vectors x and y. Outputs: a * x + y, and its sum. */
#include "program.h"

int symop_plan(so_call *call)
{
    if (call->shapes[0] != call->shapes[1])
        return SO_MISMATCH;
    call->work = call->shapes[2] = call->shapes[0];
    call->workspace_bytes = 0;
    return SO_OK;
}

int symop_run(so_call *call)
{
    const f64 *a = call->arrays[0], *x = call->arrays[1], *y = call->arrays[2];
    f64 *result = call->arrays[3], total = 0;
    for (i64 i = 0; i < call->shapes[0]; i++)
        total += result[i] = *a * x[i] + y[i];
    *(f64 *)call->arrays[4] = total;
    return SO_OK;
}

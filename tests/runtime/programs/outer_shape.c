/* Input: an f64 matrix with no columns and n rows. Output: n x n, which is never written. */
#include "program.h"

int symop_plan(so_call *call)
{
    call->work = call->workspace_bytes = 0;
    call->shapes[2] = call->shapes[3] = call->shapes[0];
    return SO_OK;
}

int symop_run(so_call *call)
{
    (void)call;
    return SO_OK;
}

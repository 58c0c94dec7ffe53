/* Input: an f64 matrix. Cell: an f64 scalar. Host op 0 makes a vector of the matrix in the workspace; the
 * output is twice that vector, and the cell counts the calls that succeeded. */
#include "program.h"

int symop_plan(so_call *call)
{
    call->work = 0;
    call->shapes[2] = call->shapes[0];
    call->workspace_bytes = 8 * call->shapes[0];
    return SO_OK;
}

int symop_run(so_call *call)
{
    f64 *vector = (f64 *)call->workspace, *result = call->arrays[2];
    void *operands[] = {call->arrays[0], vector};
    if (call->callback(call, 0, operands, call->shapes))
        return SO_CALLBACK_FAILED;
    for (i64 i = 0; i < call->shapes[0]; i++)
        result[i] = 2 * vector[i];
    *(f64 *)call->arrays[1] += 1;
    return SO_OK;
}

/* Copies a scalar of BYTES bytes. */
#include "program.h"

int symop_plan(so_call *call)
{
    call->work = call->workspace_bytes = 0;
    return SO_OK;
}

int symop_run(so_call *call)
{
    __builtin_memcpy(call->arrays[1], call->arrays[0], BYTES);
    return SO_OK;
}

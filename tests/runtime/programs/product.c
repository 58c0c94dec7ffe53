/* Inputs: the bytes of an so_product, and an empty matrix whose first length is the work. Runs GEMM on the
 * product, and returns whether BLAS was on offer. */
#include "program.h"

int symop_plan(so_call *call)
{
    call->work = call->shapes[1];
    call->workspace_bytes = 0;
    return SO_OK;
}

int symop_run(so_call *call)
{
    call->runtime->GEMM(call->runtime, call->arrays[0]);
    *(b8 *)call->arrays[2] = call->runtime->blas != 0;
    return SO_OK;
}

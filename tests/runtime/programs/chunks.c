/* Inputs: a matrix whose shape is (outer chunks, inner chunks), and i64 scalars `rounds` and `meet`.
 * Runs `rounds` nested parallel loops. Outputs: how often each inner chunk ran, and a report of the number
 * of threads, how often a worker's number was out of range or in use, and how many workers took part.
 * With `meet`, no chunk ends until that many workers have joined the loop. */
#include <sched.h>

#include "program.h"

typedef struct {
    const so_runtime *runtime;
    i64 *runs, inner, meet, faults, joined;
    char active[256], seen[256];
} loop;

static void inner_chunk(void *context, i64 chunk, int worker)
{
    (void)worker;
    ((i64 *)context)[chunk]++;
}

static void outer_chunk(void *context, i64 chunk, int worker)
{
    loop *loop = context;
    if (worker < 0 || worker >= loop->runtime->threads ||
        __atomic_exchange_n(&loop->active[worker], 1, __ATOMIC_SEQ_CST)) {
        __atomic_add_fetch(&loop->faults, 1, __ATOMIC_SEQ_CST);
        return;
    }
    if (!loop->seen[worker]) {
        loop->seen[worker] = 1;
        __atomic_add_fetch(&loop->joined, 1, __ATOMIC_SEQ_CST);
    }
    while (__atomic_load_n(&loop->joined, __ATOMIC_SEQ_CST) < loop->meet)
        sched_yield();
    loop->runtime->parallel(inner_chunk, loop->runs + chunk * loop->inner, loop->inner);
    __atomic_store_n(&loop->active[worker], 0, __ATOMIC_SEQ_CST);
}

int symop_plan(so_call *call)
{
    call->work = (i64)1 << 40;
    call->workspace_bytes = 0;
    call->shapes[2] = call->shapes[0];
    call->shapes[3] = call->shapes[1];
    call->shapes[4] = 3;
    return SO_OK;
}

int symop_run(so_call *call)
{
    i64 rounds = *(i64 *)call->arrays[1], *report = call->arrays[4];
    loop loop = {call->runtime, call->arrays[3], call->shapes[1], *(i64 *)call->arrays[2], 0, 0, {0}, {0}};
    __builtin_memset(loop.runs, 0, 8 * call->shapes[0] * call->shapes[1]);
    while (rounds--)
        call->runtime->parallel(outer_chunk, &loop, call->shapes[0]);
    report[0] = call->runtime->threads;
    report[1] = loop.faults;
    report[2] = loop.joined;
    return SO_OK;
}

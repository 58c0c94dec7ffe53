/* What the template of a COp may use, in version 1 of the convention. */
#pragma once

#include "kernels.h"

/* return SO_FAIL(args, "message with {0} and {1}", first, second); the two integers are optional.
 * The letter before the message tells the caller which error to raise. */
#define SO_FAIL(args, ...) SO_FAIL_WITH(args, "V" __VA_ARGS__, 0, 0, 0)
#define SO_FAIL_INDEX(args, ...) SO_FAIL_WITH(args, "I" __VA_ARGS__, 0, 0, 0)
#define SO_FAIL_WITH(args, message, first, second, ...) so_op_fail((args)->call, message, first, second)

SO_INLINE int so_op_fail(so_call *call, const char *message, i64 first, i64 second) {
    call->failure[1] = (i64)(__INTPTR_TYPE__)message, call->failure[2] = first, call->failure[3] = second;
    return 1;
}

/* Passes a template's status on. One that came with no message is itself reported. */
SO_INLINE int so_op_status(so_call *call, int status) {
    if (status && !call->failure[1]) call->failure[2] = status;
    return status;
}

/* Does the items from `begin` to below `end`. No two that run at once have the same `worker`. */
typedef void (*so_op_body)(const void *context, i64 begin, i64 end, int worker);

typedef struct {
    so_op_body body;
    const void *context;
    i64 count, chunks;
} so_op_loop;

enum { SO_OP_WORK_PER_CHUNK = 1 << 15 };

SO_UNUSED static void so_op_chunk(void *context, i64 chunk, int worker) {
    const so_op_loop *loop = context;
    const i64 each = loop->count / loop->chunks, longer = loop->count % loop->chunks;
    const i64 begin = chunk * each + so_least(chunk, longer);
    loop->body(loop->context, begin, begin + each + (chunk < longer), worker);
}

/* Covers `count` independent items, which take about `work` additions in all, on the pool if that pays. */
#define SO_PARALLEL(args, body, context, count, work) so_op_parallel((args)->call, body, context, count, work)

SO_INLINE void so_op_parallel(so_call *call, so_op_body body, const void *context, i64 count, i64 work) {
    so_op_loop loop = {body, context, count, so_chunks(call->runtime->threads, count, work, SO_OP_WORK_PER_CHUNK)};
    if (loop.chunks > 1) call->runtime->parallel(so_op_chunk, &loop, loop.chunks);
    else if (count > 0) body(context, 0, count, 0);
}

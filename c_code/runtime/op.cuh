/* What the CUDA template of a COp may use beside device.cuh, in version 1 of the convention. */
#pragma once

#include "device.cuh"

/* SO_FAIL(args, "message with {0} and {1}", first, second); the two integers are optional.
 * The letter before the message tells the caller which error to raise. */
#define SO_FAIL(args, ...) SO_FAIL_WITH(args, "V" __VA_ARGS__, 0, 0, 0)
#define SO_FAIL_INDEX(args, ...) SO_FAIL_WITH(args, "I" __VA_ARGS__, 0, 0, 0)
#define SO_FAIL_WITH(args, message, first, second, ...) so_op_fail((args)->call, message, first, second)

/* `block` is null for an op that says that it cannot fail. */
template <int SIZE> SO_INLINE void so_op_fail(const so_block *block, const char (&text)[SIZE], i64 first, i64 second) {
    static_assert(SIZE <= sizeof(so_failure::text), "a message may have at most 222 bytes");
    if (so_failure *failure = block ? so_fail(*block) : nullptr) {
        failure->values[0] = first, failure->values[1] = second, failure->values[2] = 0;
#pragma unroll 1
        for (int k = 0; k < SIZE; k++) failure->text[k] = text[k];
    }
}

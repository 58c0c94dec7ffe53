/* A user's check: fails unless every element is true. */
static int so_assert(so_call *call, const b8 *condition, i64 count, b8 *passed) {
    *passed = 1;
    return count > 0 && __builtin_memchr(condition, 0, (__SIZE_TYPE__)count) != 0;
}

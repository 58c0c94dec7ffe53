/* Copies indices of type T to i64 in [0, size), or fails with the first that is out of range.
 *
 * Kernels read the copy, so nothing that happens to the caller's array can send them out of bounds.
 */
static int SO_NAME(so_check_index, T)(so_call *call, const T *index, i64 count, i64 size, i64 wrap, i64 *out) {
    const i64 shift = wrap && (T)-1 < (T)1 ? size : 0;
    i64 k = 0, bad = 0;
    if (sizeof(T) == sizeof(i64)) {
        typedef i64 lanes __attribute__((vector_size(SO_VECTOR_BYTES)));
        const i64 width = sizeof(lanes) / sizeof(i64);
        lanes any = {0};
        for (; k + width <= count; k += width) {
            lanes v;
            __builtin_memcpy(&v, index + k, sizeof v);
            v += (v >> 63) & shift;
            any |= v | (size - 1 - v);
            __builtin_memcpy(out + k, &v, sizeof v);
        }
        for (i64 lane = 0; lane < width; lane++) bad |= any[lane];
    }
    for (; k < count; k++) {
        i64 v = (i64)index[k];
        v += (v >> 63) & shift;
        bad |= v | (size - 1 - v);
        out[k] = v;
    }
    if (bad >= 0) return 0;
    for (k = 0; out[k] >= 0 && out[k] < size; k++) {}
    call->failure[1] = (i64)index[k];
    call->failure[2] = size;
    return 1;
}

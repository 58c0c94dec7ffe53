/* Where each segment starts, from lengths of type T. Fails on a negative length, or unless they sum to `total`. */
static int SO_NAME(so_segment_starts, T)(so_call *call, const T *lengths, i64 count, i64 total, i64 *starts) {
    const u64 most = (u64)1 << 62;
    u64 sum = 0;
    call->failure[3] = total;
    starts[0] = 0;
    for (i64 k = 0; k < count; k++) {
        const T length = lengths[k];
        if (length < (T)1 && length != 0) {
            call->failure[1] = k, call->failure[2] = (i64)length;
            return 1;
        }
        sum += (u64)length < most ? (u64)length : most;
        starts[k + 1] = (i64)(sum = sum < most ? sum : most);
    }
    call->failure[1] = -1, call->failure[2] = (i64)sum;
    return (i64)sum != total;
}

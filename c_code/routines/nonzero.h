/* The positions of the true elements of a mask, of which there are `count`.
 *
 * It writes exactly `count` positions below `size`, even if another thread changes the mask meanwhile.
 */
static void so_nonzero(so_call *call, const b8 *mask, i64 size, i64 count, i64 *out) {
    i64 i = 0, found = 0;
    for (; i + 8 <= size && found + 8 <= count; i += 8) {
        u64 word;
        __builtin_memcpy(&word, mask + i, sizeof word);
        if (!word) continue;
        for (i64 k = i; k < i + 8; k++) {
            out[found] = k;
            found += mask[k] != 0;
        }
    }
    for (; i < size && found < count; i++) {
        out[found] = i;
        found += mask[i] != 0;
    }
    while (found < count) out[found++] = 0;
}

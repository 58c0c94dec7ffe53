/* Sorts the values of one long row by their keys alone, as sort.h does with positions. Part of sort.h. */
#ifndef SYMOP_SORT_VALUES_H
#define SYMOP_SORT_VALUES_H

/* Sorts `keys`, and returns the array that they end in: that, or `spare`. */
static u64 *so_sort_keys(u64 *keys, u64 *spare, i64 n) {
    if (n <= 4 * SO_SORT_FEW) {
        for (i64 i = 1, j; i < n; i++) {
            const u64 key = keys[i];
            for (j = i; j && keys[j - 1] > key; j--) keys[j] = keys[j - 1];
            keys[j] = key;
        }
        return keys;
    }
    u64 differing = 0;
    for (i64 i = 0; i < n; i++) differing |= keys[i] ^ keys[0];
    if (!differing) return keys;
    const int digit = n >> SO_SORT_WIDE_DIGIT ? SO_SORT_WIDE_DIGIT : SO_SORT_DIGIT, range = so_bit_length(differing);
    /* More keys than the cache holds are first dealt out by one digit. */
    const int left_out = so_most(range - (n >> 16 ? 1 : SO_SORT_PASSES) * digit, 0);
    u64 *const sorted = so_sort_digits(keys, spare, n, left_out, range - left_out, digit);
    spare = sorted == keys ? spare : keys;
    for (i64 i = 1; left_out && i < n; i++) {
        if ((sorted[i] ^ sorted[i - 1]) >> left_out) continue;
        const i64 start = i - 1;
        while (i < n && !((sorted[i] ^ sorted[start]) >> left_out)) i++;
        if (so_sort_keys(sorted + start, spare + start, i - start) != sorted + start)
            __builtin_memcpy(sorted + start, spare + start, (i - start) * sizeof(u64));
    }
    return sorted;
}

#endif

/* The inverse of so_sort_key, but for the sign of a zero and the bits of a NaN. */
SO_INLINE T SO_NAME(so_sort_value, T)(u64 key) {
    const u64 top = (u64)1 << 63;
    if ((T)0.5 == 0) return (T)((T)-1 < (T)1 ? key ^ top : key);
    const union { u32 bits; f32 number; } narrow = {(u32)key ^ ((u32)(~(i32)key >> 31) | (u32)(top >> 32))};
    const union { u64 bits; f64 number; } wide = {key ^ ((u64)(~(i64)key >> 63) | top)};
    return sizeof(T) == sizeof(f32) ? (T)narrow.number : (T)wide.number;
}

static void SO_NAME(so_sort_row, T)(const T *x, i64 n, u64 *scratch, T *out) {
    i64 zeros = 0, numbers = 0;
    for (i64 i = 0; i < n; i++) scratch[i] = SO_NAME(so_sort_key, T)(x[i]);
    const u64 *const keys = so_sort_keys(scratch, scratch + n, n);
    for (i64 i = 0; i < n; i++) out[i] = SO_NAME(so_sort_value, T)(keys[i]);
    if ((T)0.5 == 0) return;
    for (i64 step = (i64)1 << so_bit_length(n); step; step /= 2) {
        zeros += zeros + step <= n && out[zeros + step - 1] < 0 ? step : 0;
        numbers += numbers + step <= n && out[numbers + step - 1] == out[numbers + step - 1] ? step : 0;
    }
    /* Zeros and NaNs are equal but not alike, so they are put back in the order in which they came. */
    for (i64 i = numbers < n || (zeros < n && out[zeros] == 0) ? 0 : n; i < n; i++) {
        if (x[i] == 0) out[zeros++] = x[i];
        else if (x[i] != x[i]) out[numbers++] = x[i];
    }
}

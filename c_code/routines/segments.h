/* Index bookkeeping for ragged data. See symop/tensor/segments.py for what the arrays mean. */
#pragma once

SO_OUTLINE void so_segment_ids(so_call *call, const i64 *starts, i64 segments, i64 total, i64 *ids) {
    typedef SO_WIDE(i64) lanes;
    const i64 width = sizeof(lanes) / sizeof(i64);
    for (i64 segment = 0; segment < segments; segment++) {
        /* Whole vectors may run on into the next segments, which are written afterwards. */
        i64 at = starts[segment];
        for (; at < starts[segment + 1] && at + width <= total; at += width) *(lanes *)(ids + at) = segment + (lanes){0};
        for (; at < starts[segment + 1]; at++) ids[at] = segment;
    }
}

#define SO_DIGIT_BITS 11

/* An entry is a position in `indices`. Above its `shift` bits it holds the row too, if that fits. */
SO_INLINE i64 so_entry_row(u64 entry, const i64 *indices, int shift, int packed) {
    return packed ? (i64)(entry >> shift) : indices[entry];
}

SO_INLINE int so_bits_below(i64 count) { return count > 1 ? 64 - __builtin_clzll((u64)count - 1) : 0; }

/* Sorts the entries by row, keeping the order of equal ones, a digit at a time. Returns the array that holds them. */
SO_INLINE u64 *so_sorted_entries(const i64 *indices, i64 count, int bits, int shift, int packed, u64 *entries) {
    /* Few entries would be outnumbered by the counters of a wide digit. */
    const int widest = count < 512 ? SO_DIGIT_BITS - 4 : SO_DIGIT_BITS;
    const int passes = (bits + widest - 1) / widest, width = passes ? (bits + passes - 1) / passes : 0;
    const i64 mask = ((i64)1 << width) - 1;
    i64 next[1 << SO_DIGIT_BITS], counts[1 << SO_DIGIT_BITS];
    u64 *spare = entries + count;
    __builtin_memset(counts, 0, (__SIZE_TYPE__)(mask + 1) * sizeof(i64));
    for (i64 k = 0; k < count; k++) {
        entries[k] = packed ? (u64)indices[k] << shift | (u64)k : (u64)k;
        counts[indices[k] & mask]++;
    }
    for (int done = 0; done < bits; done += width) {
        for (i64 digit = 0, start = 0; digit <= mask; digit++) next[digit] = start, start += counts[digit], counts[digit] = 0;
        if (done + width < bits) {
            /* This pass counts the digits of the next. */
            for (i64 k = 0; k < count; k++) {
                const i64 digits = so_entry_row(entries[k], indices, shift, packed) >> done;
                spare[next[digits & mask]++] = entries[k];
                counts[digits >> width & mask]++;
            }
        } else {
            for (i64 k = 0; k < count; k++) spare[next[so_entry_row(entries[k], indices, shift, packed) >> done]++] = entries[k];
        }
        u64 *sorted = spare;
        spare = entries, entries = sorted;
    }
    return entries;
}

SO_OUTLINE void so_group_by_row(so_call *call, const i64 *indices, i64 count, i64 size, i64 sources,
                                const i64 *lengths, void *scratch, i64 *distinct, i64 *rows, i64 *starts, i64 *order) {
    const int bits = so_bits_below(size), shift = so_bits_below(count), packed = bits + shift <= 64;
    const u64 *entries = packed ? so_sorted_entries(indices, count, bits, shift, 1, scratch)
                                : so_sorted_entries(indices, count, bits, shift, 0, scratch);
    const u64 position_mask = ((u64)1 << shift) - 1;
    i64 found = 0;
    for (i64 source = 0, first = 0; source < sources; first += lengths[source++], starts += count + 1) {
        const i64 length = lengths[source];
        i64 taken = 0, last_row = -1;
        found = starts[0] = 0;
        for (i64 k = 0; k < count; k++) {
            const i64 row = so_entry_row(entries[k], indices, shift, packed);
            const i64 position = (i64)(entries[k] & position_mask) - first;
            found += row != last_row;
            rows[found - 1] = last_row = row;
            if (so_inside(position, length)) order[first + taken++] = position;
            starts[found] = taken;
        }
        __builtin_memset(starts + found + 1, 0, (__SIZE_TYPE__)(count - found) * sizeof(i64));
    }
    __builtin_memset(rows + found, 0, (__SIZE_TYPE__)(count - found) * sizeof(i64));
    *distinct = found;
}

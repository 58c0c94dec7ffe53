/* Index bookkeeping for ragged data. See symop/tensor/segments.py for what the arrays mean. */
#ifndef SYMOP_SEGMENTS_H
#define SYMOP_SEGMENTS_H

SO_OUTLINE void so_segment_ids(so_call *call, const i64 *starts, i64 segments, i64 total, i64 *ids) {
    typedef SO_WIDE(i64) lanes;
    const i64 width = sizeof(lanes) / sizeof(i64);
    (void)call;
    for (i64 segment = 0; segment < segments; segment++) {
        /* Whole vectors may run on into the next segments, which are written afterwards. */
        i64 at = starts[segment];
        for (; at < starts[segment + 1] && at + width <= total; at += width) *(lanes *)(ids + at) = segment + (lanes){0};
        for (; at < starts[segment + 1]; at++) ids[at] = segment;
    }
}

typedef struct { i64 row, position; } so_entry;

#define SO_DIGIT_BITS 11

/* Sorts entries by row, keeping the order of equal ones, a digit at a time. Returns the array that holds them. */
static so_entry *so_sort_entries(so_entry *entries, so_entry *spare, i64 count, i64 size) {
    const int bits = size > 1 ? 64 - __builtin_clzll((u64)size - 1) : 0;
    /* Few entries would be outnumbered by the counters of a wide digit. */
    const int widest = count < 512 ? SO_DIGIT_BITS - 4 : SO_DIGIT_BITS;
    const int passes = (bits + widest - 1) / widest, width = passes ? (bits + passes - 1) / passes : 0;
    const i64 mask = ((i64)1 << width) - 1;
    for (int shift = 0; shift < bits; shift += width) {
        i64 next[1 << SO_DIGIT_BITS];
        __builtin_memset(next, 0, (__SIZE_TYPE__)(mask + 1) * sizeof(i64));
        for (i64 k = 0; k < count; k++) next[entries[k].row >> shift & mask]++;
        for (i64 digit = 0, start = 0; digit <= mask; digit++) {
            const i64 here = next[digit];
            next[digit] = start, start += here;
        }
        for (i64 k = 0; k < count; k++) spare[next[entries[k].row >> shift & mask]++] = entries[k];
        so_entry *sorted = spare;
        spare = entries, entries = sorted;
    }
    return entries;
}

SO_OUTLINE void so_group_by_row(so_call *call, const i64 *indices, i64 count, i64 size, i64 sources,
                                const i64 *lengths, void *scratch, i64 *distinct, i64 *rows, i64 *starts, i64 *order) {
    so_entry *entries = scratch;
    (void)call;
    for (i64 k = 0; k < count; k++) entries[k] = (so_entry){indices[k], k};
    entries = so_sort_entries(entries, entries + count, count, size);
    i64 found = 0;
    for (i64 source = 0, first = 0; source < sources; first += lengths[source++], starts += count + 1) {
        i64 taken = 0, last_row = -1;
        found = starts[0] = 0;
        for (i64 k = 0; k < count; k++) {
            const so_entry entry = entries[k];
            found += entry.row != last_row;
            rows[found - 1] = last_row = entry.row;
            if (so_inside(entry.position - first, lengths[source])) order[first + taken++] = entry.position - first;
            starts[found] = taken;
        }
        __builtin_memset(starts + found + 1, 0, (__SIZE_TYPE__)(count - found) * sizeof(i64));
    }
    __builtin_memset(rows + found, 0, (__SIZE_TYPE__)(count - found) * sizeof(i64));
    *distinct = found;
}

#endif

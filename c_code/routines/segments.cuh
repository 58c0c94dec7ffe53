/* Index bookkeeping for ragged data on a GPU. See symop/tensor/segments.py for what the arrays mean. */
#pragma once

#include "radix_sort.cuh"

/* Fails on the first negative length, or unless they sum to `total`. Several blocks take two rounds, and have
 * two `tallies` each. */
template <class T>
SO_INLINE void so_segment_starts(const so_block &block, const T *lengths, i64 count, i64 total, u64 *tallies,
                                 i64 *starts) {
    constexpr u64 MOST = 1ULL << 62;
    const so_share share = so_share_of(block, count);
    const auto add = [](u64 a, u64 b) { return a + b < MOST ? a + b : (u64)MOST; };
    const auto length = [&](i64 k) { return (u64)lengths[k] < MOST ? (u64)lengths[k] : (u64)MOST; };
    /* The first negative length is the furthest from the end. */
    const auto from_end = [&](i64 k) { return lengths[k] < (T)1 && lengths[k] != 0 ? count - k : 0; };
    const bool alone = block.count == 1;
    u64 negative = block.round == 0 ? so_share_total(share, from_end, so_maximum()) : 0;
    if (!alone && block.round == 0) {
        const u64 sum = so_share_total(share, length, add);
        if (SO_THREAD == 0) tallies[block.index] = sum, tallies[block.count + block.index] = negative;
        return;
    }
    const u64 sum = so_running_totals(share, so_total_of_first(tallies, block.index, add), length, add,
                                      [&](i64 k, u64 end) { starts[k + 1] = (i64)end; });
    if (block.index + 1 < block.count) return;
    if (!alone) negative = so_total_of_first(tallies + block.count, block.count, so_maximum());
    if (SO_THREAD != 0) return;
    starts[0] = 0;
    if (so_failure *failure = negative || (i64)sum != total ? so_fail(block) : nullptr) {
        failure->values[0] = negative ? count - (i64)negative : -1;
        failure->values[1] = negative ? (i64)lengths[count - (i64)negative] : (i64)sum;
        failure->values[2] = total;
    }
}

/* Each element searches for its segment, so that long and empty segments cost what others do. */
SO_INLINE void so_segment_ids(const so_block &block, const i64 *starts, i64 segments, i64 total, i64 *ids) {
    SO_FOR_THREADS(at, total, block) {
        i64 low = 0;
        for (i64 left = segments; left > 1; left -= left / 2) low += starts[low + left / 2] <= at ? left / 2 : 0;
        ids[at] = low;
    }
}

/* After the sort, several blocks take two more rounds. Each has a tally of rows, and one for every source. */
SO_INLINE void so_group_by_row(const so_block &block, const i64 *indices, i64 count, i64 size, i64 sources,
                               const i64 *lengths, i64 *scratch, u64 *tallies, i64 *distinct, i64 *rows,
                               i64 *starts, i64 *order) {
    const bool alone = block.count == 1;
    const i64 round = block.round - so_radix_rounds(block, so_key_bits(size));
    if (round < 0) so_sort_keys(block, indices, count, so_key_bits(size), scratch);
    if (round < 0 && !alone) return;

    const so_pairs sorted = so_pairs_in(scratch, count);
    i64 *const groups = so_pairs_in(scratch, count, 1).positions;
    const so_share share = so_share_of(block, count);
    const auto is_first = [&](i64 k) { return k == 0 || sorted.keys[k] != sorted.keys[k - 1]; };
    const auto is_last = [&](i64 k) { return k + 1 == count || sorted.keys[k] != sorted.keys[k + 1]; };
    const auto before = [&](i64 tally) {
        return so_total_of_first(tallies + tally * block.count, block.index, so_add());
    };
    const auto leave = [&](i64 tally, u64 total) {
        if (SO_THREAD == 0) tallies[tally * block.count + block.index] = total;
    };

    i64 found = 0;
    if (round == 0) leave(0, so_share_total(share, is_first, so_add()));
    else
        found = (i64)so_running_totals(share, before(0), is_first, so_add(), [&](i64 k, u64 group) {
            if (is_first(k)) rows[group - 1] = (i64)sorted.keys[k];
            if (sources > 1) groups[k] = (i64)group;
            else {
                order[k] = sorted.positions[k];
                if (is_last(k)) starts[group] = k + 1;
            }
        });
    for (i64 source = 0, first = 0; sources > 1 && source < sources; first += lengths[source++]) {
        const i64 length = lengths[source];
        const auto is_own = [&](i64 k) { return so_inside(sorted.positions[k] - first, length); };
        if (round == 0) leave(source + 1, so_share_total(share, is_own, so_add()));
        else
            so_running_totals(share, before(source + 1), is_own, so_add(), [&](i64 k, u64 taken) {
                if (is_own(k)) order[first + (i64)taken - 1] = sorted.positions[k] - first;
                if (is_last(k)) starts[source * (count + 1) + groups[k]] = (i64)taken;
            });
    }
    if (round == 0) return;

    if (!alone) found = (i64)so_total_of_first(tallies, block.count, so_add());
    SO_FOR_THREADS(k, count - found, block) {
        rows[found + k] = 0;
        for (i64 source = 0; source < sources; source++) starts[source * (count + 1) + found + k + 1] = 0;
    }
    SO_FOR_THREADS(source, sources, block) starts[source * (count + 1)] = 0;
    if (block.index == 0 && SO_THREAD == 0) *distinct = found;
}

/* A stable argsort of each row on a GPU, and the search of a sorted table.
 *
 * It is a merge sort in which each element finds its own place, by a binary search of the other run. A block sorts
 * a tile in shared memory: several short rows, or a piece of a long one. Each later round merges pairs of runs.
 */
#pragma once

#include "views.cuh"

#define SO_SORTED_EACH 8
#define SO_SORT_TILE (SO_SORTED_EACH * SO_THREADS)

/* An unsigned integer that orders as `value` does, with the two zeros equal and every NaN last. */
template <class T> SO_INLINE auto so_order_key(T value) {
    constexpr bool is_signed = (T)-1 < (T)1;
    if constexpr (sizeof(T) == 8) return (u64)value ^ (u64)is_signed << 63;
    else return (u32)(i32)value ^ (u32)is_signed << 31;
}
template <class Key, class T> SO_INLINE Key so_float_key(T value) {
    constexpr Key top = (Key)1 << (8 * sizeof(Key) - 1);
    Key bits;
    memcpy(&bits, &value, sizeof bits);
    return value != value ? ~(Key)0 : value == 0 ? top : bits & top ? ~bits : bits | top;
}
SO_INLINE u32 so_order_key(f32 value) { return so_float_key<u32>(value); }
SO_INLINE u64 so_order_key(f64 value) { return so_float_key<u64>(value); }

/* For how many i below n `holds(i)`, given that those come first. */
template <class Index, class Test> SO_INLINE Index so_count_leading(Index n, Test holds) {
    Index low = 0;
    while (n > 0) {
        const Index half = n / 2;
        if (holds(low + half)) low += half + 1, n -= half + 1;
        else n = half;
    }
    return low;
}

/* Where keys[i] goes when the runs [begin, middle) and [middle, end) are merged. Of equals, the first run's lead. */
template <class Key> SO_INLINE int so_merged_place(const Key *keys, int i, int begin, int middle, int end) {
    const Key key = keys[i];
    const bool second = i >= middle;
    const Key *const other = keys + (second ? begin : middle);
    const int before = so_count_leading(second ? middle - begin : end - middle,
                                        [&](int j) { return other[j] < key || (second && other[j] == key); });
    return i - (second ? middle - begin : 0) + before;
}

/* Sorts each row of n among a tile's `count` keys, and their positions with them. */
template <class Key> SO_INLINE void so_sort_tile(Key *keys, u16 *positions, int count, int n) {
    int rows[SO_SORTED_EACH];
#pragma unroll
    for (int r = 0; r < SO_SORTED_EACH; r++) rows[r] = (SO_THREAD + r * SO_THREADS) / n * n;
    for (int run = 1; run < n; run *= 2) {
        Key key[SO_SORTED_EACH];
        int position[SO_SORTED_EACH], place[SO_SORTED_EACH];
#pragma unroll
        for (int r = 0; r < SO_SORTED_EACH; r++) {
            const int i = SO_THREAD + r * SO_THREADS, last = rows[r] + n, begin = rows[r] + ((i - rows[r]) & -2 * run);
            if (i >= count) continue;
            key[r] = keys[i], position[r] = positions[i];
            place[r] = so_merged_place(keys, i, begin, begin + run < last ? begin + run : last,
                                       begin + 2 * run < last ? begin + 2 * run : last);
        }
        __syncthreads();
#pragma unroll
        for (int r = 0; r < SO_SORTED_EACH; r++)
            if (SO_THREAD + r * SO_THREADS < count) keys[place[r]] = key[r], positions[place[r]] = (u16)position[r];
        __syncthreads();
    }
}

/* Makes the tile from `at` on of a row whose runs of `run` are merged in pairs. The arrays are that row's. */
template <class Key>
SO_INLINE void so_merge_tile(char *shared, const Key *from, const i64 *positions, i64 n, i64 run, i64 at, Key *to, i64 *moved) {
    Key *const keys = (Key *)shared;
    i64 *const cuts = (i64 *)(keys + SO_SORT_TILE);
    const i64 begin = at & -2 * run, middle = so_least(begin + run, n), end = so_least(begin + 2 * run, n);
    const int count = (int)so_least(end - at, SO_SORT_TILE);
    /* For each end of the tile, one thread finds how many of the elements before it are the first run's. */
    if (SO_THREAD < 2) {
        const i64 taken = at - begin + SO_THREAD * count, least = so_most(taken - (end - middle), 0);
        cuts[SO_THREAD] = least + so_count_leading(so_least(taken, middle - begin) - least, [&](i64 i) {
            return from[begin + least + i] <= from[middle + taken - 1 - least - i];
        });
    }
    __syncthreads();
    const int firsts = (int)(cuts[1] - cuts[0]);
    const i64 first = begin + cuts[0], second = middle + (at - first) - firsts;
    for (int i = SO_THREAD; i < count; i += SO_THREADS) keys[i] = from[(i < firsts ? first : second) + i];
    __syncthreads();
    for (int i = SO_THREAD; i < count; i += SO_THREADS) {
        const i64 position = positions[(i < firsts ? first : second) + i];
        const i64 place = at + so_merged_place(keys, i, 0, firsts, count);
        to[place] = keys[i], moved[place] = position;
    }
    __syncthreads();
}

/* A tile has `each` rows. Longer rows need `merges` more rounds, and in `scratch` three words for each element. */
template <class T>
SO_INLINE void so_argsort(const so_block &block, const T *x, i64 rows, i64 n, i64 each, i64 merges, i64 *scratch, i64 *out) {
    typedef decltype(so_order_key(*x)) Key;
    const i64 size = rows * n, tiles = so_pieces(n, SO_SORT_TILE), odd = (merges - block.round) % 2;
    /* Rounds go to and fro between two lists, so that the last writes `out`. */
    const auto keys_in = [&](i64 list) { return (Key *)(scratch + (1 + list) * size); };
    const auto positions_in = [&](i64 list) { return list ? scratch : out; };
    SO_FOR_BLOCKS(tile, so_pieces(rows, each) * tiles, block) {
        const i64 row = tile / tiles * each, first = row * n, at = tile % tiles * SO_SORT_TILE;
        if (block.round) {
            so_merge_tile(block.shared, keys_in(!odd) + first, positions_in(!odd) + first, n,
                          (i64)SO_SORT_TILE << (block.round - 1), at, keys_in(odd) + first, positions_in(odd) + first);
            continue;
        }
        Key *const keys = (Key *)block.shared;
        u16 *const positions = (u16 *)(keys + SO_SORT_TILE);
        const int length = (int)so_least(n - at, SO_SORT_TILE), count = (int)so_least(rows - row, each) * length;
        for (int i = SO_THREAD; i < count; i += SO_THREADS)
            keys[i] = so_order_key(x[first + at + i]), positions[i] = (u16)(i % length);
        __syncthreads();
        so_sort_tile(keys, positions, count, length);
        for (int i = SO_THREAD; i < count; i += SO_THREADS) {
            positions_in(odd)[first + at + i] = at + positions[i];
            if (merges) keys_in(odd)[first + at + i] = keys[i];
        }
        __syncthreads();
    }
}

template <class T>
SO_INLINE void so_searchsorted(const so_block &block, const T *table, i64 n, const T *values, i64 count, i64 right, i64 *out) {
    SO_FOR_THREADS(i, count, block) {
        const auto key = so_order_key(values[i]);
        out[i] = so_count_leading(n, [&](i64 j) {
            const auto entry = so_order_key(table[j]);
            return entry < key || (right && entry == key);
        });
    }
}

/* Sorts the values of each row: several rows at once, one in each lane, by a bitonic network. Part of sort.h.
 *
 * A network is not stable, but that shows only in zeros of both signs and in NaNs. A row that has a negative
 * zero or a NaN is sorted by itself, as are rows that are too long or too few.
 */
#ifndef SYMOP_SORT_NETWORK_H
#define SYMOP_SORT_NETWORK_H

typedef struct {
    const void *x;
    i64 rows, n;
    u64 *scratch; /* SO_NETWORK_WORDS for each row */
    void *out;
    i64 group; /* the rows in one item of work */
} so_network_job;

/* A block is as many vectors as are sorted in registers. */
enum { SO_NETWORK_BLOCK = 8, SO_NETWORK_LANES = 8, SO_NETWORK_LONGEST = 8192 };

#define SO_NETWORK_WORDS(n) (4 * (n) + 2 * SO_NETWORK_BLOCK)
#define SO_NETWORK_BYTES(T) \
    (SO_NETWORK_LANES * sizeof(T) < SO_VECTOR_BYTES ? SO_NETWORK_LANES * sizeof(T) : SO_VECTOR_BYTES)

#endif

typedef T SO_NAME(so_column, T) __attribute__((vector_size(SO_NETWORK_BYTES(T)), aligned(sizeof(T)), may_alias));

/* Leaves the lesser of each pair of lanes in `a`, and the greater in `b`. */
SO_INLINE void SO_NAME(so_order, T)(SO_NAME(so_column, T) *a, SO_NAME(so_column, T) *b) {
    typedef __typeof__(*a > *b) bits;
    const bits first = (bits)*a, second = (bits)*b, change = (first ^ second) & (*a > *b);
    *a = (SO_NAME(so_column, T))(first ^ change), *b = (SO_NAME(so_column, T))(second ^ change);
}

/* Runs a small network, in which the two decimal digits of a number are a pair, on each block of `n` columns. */
SO_INLINE void SO_NAME(so_order_blocks, T)(SO_NAME(so_column, T) *columns, i64 n, const u8 *pairs, int count) {
    for (i64 start = 0; start < n; start += SO_NETWORK_BLOCK) {
        SO_NAME(so_column, T) held[SO_NETWORK_BLOCK];
#pragma GCC unroll 8
        for (int k = 0; k < SO_NETWORK_BLOCK; k++) held[k] = columns[start + k];
#pragma GCC unroll 19
        for (int k = 0; k < count; k++) SO_NAME(so_order, T)(held + pairs[k] / 10, held + pairs[k] % 10);
#pragma GCC unroll 8
        for (int k = 0; k < SO_NETWORK_BLOCK; k++) columns[start + k] = held[k];
    }
}

/* Sorts each lane of `n` columns, a whole number of blocks. Those that a power of two would add count as
 * greater than all, so no exchange with them is needed. */
static void SO_NAME(so_order_columns, T)(SO_NAME(so_column, T) *columns, i64 n) {
    static const u8 sorting[] = {2, 13, 46, 57, 4, 15, 26, 37, 1, 23, 45, 67, 24, 35, 14, 36, 12, 34, 56};
    static const u8 merging[] = {4, 15, 26, 37, 2, 13, 46, 57, 1, 23, 45, 67};
    SO_NAME(so_order_blocks, T)(columns, n, sorting, sizeof sorting);
    for (i64 run = SO_NETWORK_BLOCK; run < n; run *= 2) {
        for (i64 middle = run; middle < n; middle += 2 * run) {
            for (i64 k = 0, count = so_least(run, n - middle); k < count; k++)
                SO_NAME(so_order, T)(columns + middle - 1 - k, columns + middle + k);
        }
        for (i64 gap = run / 2; gap >= SO_NETWORK_BLOCK; gap /= 2) {
            for (i64 middle = gap; middle < n; middle += 2 * gap) {
                for (i64 k = middle, end = so_least(middle + gap, n); k < end; k++)
                    SO_NAME(so_order, T)(columns + k - gap, columns + k);
            }
        }
        SO_NAME(so_order_blocks, T)(columns, n, merging, sizeof merging);
    }
}

/* Sorts up to one row for each lane. Returns a bit for each row that is left to do. */
static u32 SO_NAME(so_sort_lanes, T)(const T *x, i64 rows, i64 n, void *scratch, T *out) {
    typedef SO_NAME(so_column, T) column;
    enum { lanes = sizeof(column) / sizeof(T) };
    column *const columns = scratch;
    const column zero = {0};
    const T greatest = (T)0.5 != 0 ? (T)__builtin_inf() : (T)(~(u64)0 >> (64 - 8 * sizeof(T) + ((T)-1 < (T)1)));
    const i64 padded = (n + SO_NETWORK_BLOCK - 1) / SO_NETWORK_BLOCK * SO_NETWORK_BLOCK;
    __auto_type unstable = zero > greatest;
    for (i64 i = 0; i < n; i++) {
        column next = zero;
#pragma GCC unroll 8
        for (int lane = 0; lane < lanes; lane++) next[lane] = x[so_least(lane, rows - 1) * n + i];
        if ((T)0.5 != 0) unstable |= ~(next <= greatest) | ((__typeof__(unstable))next == (__typeof__(unstable))-zero);
        columns[i] = next;
    }
    for (i64 i = n; i < padded; i++) columns[i] = zero + greatest;
    SO_NAME(so_order_columns, T)(columns, padded);
    u32 left = 0;
    for (i64 lane = 0; lane < rows; lane++) {
        left |= (u32)(unstable[lane] != 0) << lane;
#pragma GCC unroll 4
        for (i64 i = 0; i < n; i++) out[lane * n + i] = ((const T *)scratch)[i * lanes + lane];
    }
    return left;
}

static void SO_NAME(so_sort_span, T)(const void *context, i64 begin, i64 end, int worker) {
    const so_network_job *job = context;
    const i64 n = job->n, group = job->group;
    u64 *const scratch = job->scratch + SO_NETWORK_WORDS(n) * group * begin;
    for (i64 first = begin * group; first < so_least(end * group, job->rows); first += group) {
        const i64 rows = so_least(group, job->rows - first);
        const T *x = (const T *)job->x + first * n;
        T *out = (T *)job->out + first * n;
        u32 left = rows > 1 && 2 * rows >= group ? SO_NAME(so_sort_lanes, T)(x, rows, n, scratch, out) : ~0u;
        for (i64 row = 0; left && row < rows; row++, left >>= 1, x += n, out += n) {
            if (!(left & 1)) continue;
            if (n > SO_SORT_SHORT) {
                SO_NAME(so_sort_row, T)(x, n, scratch, out);
                continue;
            }
            const so_sort_job positions = {x, n, scratch + n, (i64 *)scratch};
            SO_NAME(so_argsort_span, T)(&positions, 0, 1, worker);
            for (i64 i = 0; i < n; i++) out[i] = x[scratch[i]];
        }
    }
}

SO_INLINE void SO_NAME(so_sort, T)(so_call *call, const T *x, i64 rows, i64 n, u64 *scratch, T *out) {
    const i64 group = n <= SO_NETWORK_LONGEST ? SO_NETWORK_BYTES(T) / sizeof(T) : 1;
    const so_network_job job = {x, rows, n, scratch, out, group};
    if (n > 0) so_op_parallel(call, SO_NAME(so_sort_span, T), &job, (rows + group - 1) / group, rows * n * SO_SORT_WORK / 2);
}

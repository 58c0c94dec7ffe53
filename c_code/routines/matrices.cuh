/* What a GPU's routines on square matrices are made of. symop/linalg/matrices_cuda.py launches them.
 *
 * A small matrix, or column, belongs to a team of threads, whose size is a power of two. A block's teams work in
 * shared memory and in step, so an idle one has no rows but meets every barrier. A large matrix takes a panel at a
 * time, in rounds that all blocks share.
 */
#pragma once

#include "checks.cuh"
#include "product.cuh"

/* The largest small matrix. */
#define SO_PANEL 64

template <class T> SO_INLINE so_views<T, 1> so_dense_matrices(T *data, i64 count, i64 rows, i64 columns) {
    const i64 strides[] = {rows * columns, columns, 1};
    return so_views<T, 1>(data, &count, strides);
}

/* Reports the row at which the matrix of a batch entry failed. */
template <int RANK> SO_INLINE void so_describe_matrix(i64 *values, const i64 *batch, i64 entry, i64 row) {
    values[0] = row + 1, values[1] = entry, values[2] = 1;
    if constexpr (RANK > 0) values[2] = batch[RANK - 1];
}

/* Fails at the first zero on the diagonals of a batch. */
template <int RANK, class Views> SO_INLINE void so_refuse_zeros(const so_block &block, const Views &a, const i64 *batch, i64 n) {
    so_refuse_first(block, a.count() * n, [&](i64 i) { return a[i / n](i % n, i % n) == 0; },
                    [&](i64 i, i64 *values) { so_describe_matrix<RANK>(values, batch, i / n, i % n); });
}

/* A team's column of right-hand sides, in shared memory. */
template <class T> struct so_column {
    T *x;
    int apart, member, team, rows, steps;

    SO_INLINE T &operator[](int i) const { return x[i * apart]; }
    SO_INLINE so_column reversed() const { return {x + (steps - 1) * apart, -apart, member, team, rows, steps}; }

    template <class Read> SO_INLINE void load(Read read) const {
        for (int i = member; i < rows; i += team) (*this)[i] = read(i);
        __syncthreads();
    }

    template <class Write> SO_INLINE void store(Write write) const {
        for (int i = member; i < rows; i += team) write(i, (*this)[i]);
        __syncthreads();
    }

    /* Solves with the lower triangle of `a`. With LIMIT, a zero on the diagonal is taken to be e, everything is
     * multiplied by e, and e goes to zero: its own row stays as it is, and all else vanishes. Returns whether it did. */
    template <bool LIMIT = false> SO_INLINE bool substitute(so_view<const T> a, bool unit) const {
        bool singular = false;
        for (int j = 0; j < steps; j++) {
            const T diagonal = unit || !rows ? (T)1 : a(j, j);
            const bool vanish = LIMIT && diagonal == 0;
            const T value = !rows ? (T)0 : unit || vanish ? (*this)[j] : (*this)[j] / diagonal;
            for (int i = j + 1 + member; i < rows; i += team) (*this)[i] = (vanish ? (*this)[i] * 0 : (*this)[i]) - a(i, j) * value;
            __syncthreads();
            singular |= vanish;
            if (member || !rows) continue;
            (*this)[j] = value;
            for (int i = 0; vanish && i < j; i++) (*this)[i] *= 0;
        }
        __syncthreads();
        return singular;
    }
};

/* Calls `body(entry, j, column)` on all threads, for each of k columns of n rows of each entry. Neighbouring
 * threads have neighbouring columns. */
template <class T, class Body> SO_INLINE void so_for_columns(const so_block &block, i64 count, int n, i64 k, int team, Body body) {
    const int each = SO_THREADS / team, slot = SO_THREAD % each;
    SO_FOR_BLOCKS(group, so_pieces(count * k, each), block) {
        const bool busy = group * each + slot < count * k;
        const i64 item = busy ? group * each + slot : 0;
        body(item / k, item % k, so_column<T>{(T *)block.shared + slot, each, SO_THREAD / each, team, busy ? n : 0, n});
    }
}

/* c -= a @ b for each entry, where c is m by n. With `lower`, only on and below the diagonal. */
template <class A, class B, class T>
SO_INLINE void so_subtract_products(const so_block &block, const A &a, const B &b, const so_views<T, 1> &c, i64 m, i64 n,
                                    i64 k, bool lower = false) {
    constexpr int ROWS = 4, COLUMNS = 2, HIGH = ROWS * SO_SIDE, WIDE = COLUMNS * SO_SIDE;
    const i64 down = so_pieces(m, HIGH), across = so_pieces(n, WIDE);
    SO_FOR_BLOCKS(tile, c.count() * down * across, block) {
        const i64 left = tile % across * WIDE, top = tile / across % down * HIGH, entry = tile / across / down;
        if (lower && left >= top + HIGH) continue;
        const so_view<T> out = c[entry].from(top, left);
        const auto subtract = [&](int i, int j, T sum) {
            if (!lower || left + j <= top + i) out(i, j) -= sum;
        };
        so_product_tile<T, ROWS, COLUMNS>(block.shared, a[entry].from(top, 0).constant(), b[entry].from(0, left).constant(),
                                          m - top, n - left, k, subtract);
    }
}

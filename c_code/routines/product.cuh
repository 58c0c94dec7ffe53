/* c = beta * d + alpha * (a @ b) on a GPU, with any strides and batch axes, in tiles that pass through shared memory. */
#pragma once

#include "views.cuh"

/* A block is a square of threads with this side, and takes as many steps along the inner axis at a time. */
#define SO_SIDE 16

/* A tile's share of one factor for SO_SIDE steps. Each thread brings in EACH elements, and uses EACH neighbours. */
template <class T, int EACH> struct so_strip {
    struct alignas(EACH * sizeof(T) < 16 ? EACH * sizeof(T) : 16) run { T values[EACH]; };
    run steps[SO_SIDE][SO_SIDE + 1]; /* one more, so that a column lies in many banks */
};

/* Brings a factor, with the inner axis as its columns, into a strip by way of registers. */
template <class T, int EACH> struct so_strip_loader {
    const T *next;
    i64 jump, advance;
    int rows, row, step;
    T held[EACH];

    /* Neighbouring threads go along whichever axis is closer in memory. */
    SO_INLINE so_strip_loader(so_view<const T> x, int rows) : advance(SO_SIDE * x.column), rows(rows) {
        const bool along_steps = x.column == 1 || x.column == -1;
        row = along_steps ? SO_THREAD / SO_SIDE : SO_THREAD % SO_SIDE;
        step = along_steps ? SO_THREAD % SO_SIDE : SO_THREAD / SO_SIDE;
        next = x.from(row, step).data, jump = SO_SIDE * x.row;
    }

    SO_INLINE void fetch(i64 steps_left) {
#pragma unroll
        for (int r = 0; r < EACH; r++) held[r] = step < steps_left && row + r * SO_SIDE < rows ? next[r * jump] : (T)0;
        next += advance;
    }

    SO_INLINE void put(so_strip<T, EACH> &strip) const {
#pragma unroll
        for (int r = 0; r < EACH; r++) {
            const int i = row + r * SO_SIDE;
            strip.steps[step][i / EACH].values[i % EACH] = held[r];
        }
    }
};

/* Calls `finish(i, j, sum)` for the first SO_SIDE * ROWS by SO_SIDE * COLUMNS elements of an m by n product with
 * k steps. The whole block takes part, with SO_SIDE * (SO_SIDE + 1) * (ROWS + COLUMNS) elements of shared memory. */
template <class T, int ROWS, int COLUMNS, class Finish>
SO_INLINE void so_product_tile(char *shared, so_view<const T> a, so_view<const T> b, i64 m, i64 n, i64 k, Finish finish) {
    auto &left = *(so_strip<T, ROWS> *)shared;
    auto &right = *(so_strip<T, COLUMNS> *)(shared + sizeof left);
    so_strip_loader<T, ROWS> from_a(a, (int)so_least(m, SO_SIDE * ROWS));
    so_strip_loader<T, COLUMNS> from_b(b.transposed(), (int)so_least(n, SO_SIDE * COLUMNS));
    const int y = SO_THREAD / SO_SIDE, x = SO_THREAD % SO_SIDE;
    T sums[ROWS][COLUMNS] = {};
    from_a.fetch(k), from_b.fetch(k);
    for (i64 left_over = k; left_over > 0; left_over -= SO_SIDE) {
        from_a.put(left), from_b.put(right);
        __syncthreads();
        from_a.fetch(left_over - SO_SIDE), from_b.fetch(left_over - SO_SIDE);
#pragma unroll
        for (int step = 0; step < SO_SIDE; step++) {
            const auto p = left.steps[step][y];
            const auto q = right.steps[step][x];
#pragma unroll
            for (int i = 0; i < ROWS; i++)
#pragma unroll
                for (int j = 0; j < COLUMNS; j++) sums[i][j] = so_multiply_add(p.values[i], q.values[j], sums[i][j]);
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++)
#pragma unroll
        for (int j = 0; j < COLUMNS; j++)
            if (y * ROWS + i < from_a.rows && x * COLUMNS + j < from_b.rows) finish(y * ROWS + i, x * COLUMNS + j, sums[i][j]);
}

/* `shape` is c's, with RANK batch axes, and the strides have one entry for each of its axes. d may be c, or null
 * together with alpha and beta. With several `parts` of the inner axis, a second round adds up their `partial` sums. */
template <class T, int RANK, int ROWS, int COLUMNS>
SO_INLINE void so_product(const so_block &block, const i64 *shape, i64 k, const T *a, const i64 *sa, const T *b,
                          const i64 *sb, const T *d, const i64 *sd, const T *alpha, const T *beta, T *c, i64 parts,
                          T *partial) {
    const so_views<const T, RANK> as(a, shape, sa), bs(b, shape, sb), ds(d, shape, sd);
    const i64 m = shape[RANK], n = shape[RANK + 1], size = as.count() * m * n;
    const auto result = [&](so_view<const T> addend, i64 i, i64 j, T sum) {
        return d ? so_multiply_add(*alpha, sum, *beta * addend(i, j)) : sum;
    };
    if (block.round) {
        SO_FOR_THREADS(at, size, block) {
            f64 sum = 0;
            for (i64 part = 0; part < parts; part++) sum += partial[part * size + at];
            c[at] = result(ds[at / n / m], at / n % m, at % n, (T)sum);
        }
        return;
    }
    const i64 down = so_pieces(m, SO_SIDE * ROWS), across = so_pieces(n, SO_SIDE * COLUMNS);
    const i64 share = so_pieces(so_pieces(k, parts), SO_SIDE) * SO_SIDE;
    SO_FOR_BLOCKS(tile, as.count() * parts * down * across, block) {
        const i64 left = tile % across * SO_SIDE * COLUMNS, top = tile / across % down * SO_SIDE * ROWS;
        const i64 whole = tile / across / down, entry = whole / parts, part = whole % parts, first = part * share;
        const so_view<const T> addend = ds[entry].from(top, left);
        T *const out = (parts > 1 ? partial + part * size : c) + (entry * m + top) * n + left;
        so_product_tile<T, ROWS, COLUMNS>(
            block.shared, as[entry].from(top, first), bs[entry].from(first, left), m - top, n - left,
            so_least(share, k - first),
            [&](int i, int j, T sum) { out[i * n + j] = parts > 1 ? sum : result(addend, i, j, sum); });
    }
}

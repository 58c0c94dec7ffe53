/* out = the solution of a x = b on a GPU, for each entry of a batch. See solve.c for the kinds of system. */
#pragma once

#include "factor.cuh"

enum so_system_kind { SO_SOLVE_lower, SO_SOLVE_upper, SO_SOLVE_general, SO_SOLVE_transposed, SO_SOLVE_adjugate };

/* `shape` is the result's, and `own` is a's batch, with as many axes. `a` is the matrix or its factors, already
 * transposed if need be. The pivots are matrices of one row. */
#define SO_SYSTEM const i64 *shape, const i64 *own, const T *a, const i64 *sa, const i32 *pivots, const i64 *sp, \
                  const T *b, const i64 *sb, T *out, i64 team

template <class T, int RANK, so_system_kind KIND> struct so_system {
    /* A sweep goes down the lower triangle, or up the upper one. Factors take one of each. */
    static constexpr int SWEEPS = KIND < SO_SOLVE_general ? 1 : 2;
    static constexpr bool LIMIT = KIND == SO_SOLVE_adjugate;
    static SO_INLINE bool goes_up(int sweep) { return KIND == SO_SOLVE_upper || sweep; }
    static SO_INLINE bool is_unit(int sweep) { return SWEEPS == 2 && sweep == (KIND == SO_SOLVE_transposed); }

    so_views<const T, RANK> as, bs;
    so_views<const i32, RANK> swaps;
    i64 n, k;
    T *out;

    /* In the first round it also refuses a singular matrix. */
    SO_INLINE so_system(const so_block &block, SO_SYSTEM)
        : as(a, shape, sa), bs(b, shape, sb), swaps(pivots, shape, sp), n(shape[RANK]), k(shape[RANK + 1]), out(out) {
        if (!LIMIT && !block.round) so_refuse_zeros<RANK>(block, so_views<const T, RANK>(a, own, sa), own, n);
    }

    /* The row that the swaps bring to row i. */
    SO_INLINE i64 origin(i64 entry, i64 i) const {
        const i32 *const swapped = swaps[entry].data;
        i32 row = (i32)i;
        for (i32 j = row; j >= 0; j--) row = row == j ? swapped[j] : row == swapped[j] ? j : row;
        return row;
    }

    SO_INLINE so_view<const T> given_row(i64 entry, i64 i) const {
        return bs[entry].from(SWEEPS == 2 && KIND != SO_SOLVE_transposed ? origin(entry, i) : i, 0);
    }

    SO_INLINE T *solved_row(i64 entry, i64 i) const { return out + (entry * n + (KIND == SO_SOLVE_transposed ? origin(entry, i) : i)) * k; }
    SO_INLINE so_scaled scale(i64 entry) const { return LIMIT ? so_pivot_product(as[entry].data, swaps[entry].data, n, true) : so_scaled{1, 0}; }
    static SO_INLINE T scaled(T value, so_scaled scale) { return LIMIT ? (T)so_unscaled(so_scaled_times(scale, value)) : value; }

    /* An upper triangle is a lower one from its other end. */
    SO_INLINE so_views<const T, RANK> triangles(int sweep) const {
        return goes_up(sweep) ? as.with({&as.first(n - 1, n - 1), -as.first.row, -as.first.column}) : as;
    }
};

template <class T, int RANK, so_system_kind KIND> SO_INLINE void so_solve_small(const so_block &block, SO_SYSTEM) {
    typedef so_system<T, RANK, KIND> System;
    const System s(block, shape, own, a, sa, pivots, sp, b, sb, out, team);
    so_for_columns<T>(block, s.as.count(), (int)s.n, s.k, (int)team, [&](i64 entry, i64 j, so_column<T> x) {
        x.load([&](int i) { return s.given_row(entry, i)(0, j); });
#pragma unroll
        for (int sweep = 0; sweep < System::SWEEPS; sweep++)
            (s.goes_up(sweep) ? x.reversed() : x).template substitute<System::LIMIT>(s.triangles(sweep)[entry], s.is_unit(sweep));
        const so_scaled scale = s.scale(entry);
        x.store([&](int i, T value) { s.solved_row(entry, i)[j] = s.scaled(value, scale); });
    });
}

/* A round copies into `work` and one out of it. Between, each panel of a sweep takes two, but the last one. */
template <class T, int RANK, so_system_kind KIND> SO_INLINE void so_solve_large(const so_block &block, SO_SYSTEM, T *work) {
    typedef so_system<T, RANK, KIND> System;
    const System s(block, shape, own, a, sa, pivots, sp, b, sb, out, team);
    const i64 count = s.as.count(), n = s.n, k = s.k, turns = 2 * so_pieces(n, SO_PANEL) - 1;
    if (!block.round || block.round > System::SWEEPS * turns) {
        SO_FOR_THREADS(thread, count * n * SO_WARP, block) {
            const i64 row = thread / SO_WARP, entry = row / n;
            if (!block.round) {
                const so_view<const T> given = s.given_row(entry, row % n);
                for (i64 j = thread % SO_WARP; j < k; j += SO_WARP) work[row * k + j] = given(0, j);
            } else {
                T *const solved = s.solved_row(entry, row % n);
                const so_scaled scale = s.scale(entry);
                for (i64 j = thread % SO_WARP; j < k; j += SO_WARP) solved[j] = s.scaled(work[row * k + j], scale);
            }
        }
        return;
    }
    const int sweep = (int)((block.round - 1) / turns);
    const i64 turn = (block.round - 1) % turns, first = turn / 2 * SO_PANEL, next = so_least(first + SO_PANEL, n);
    const auto triangles = s.triangles(sweep);
    auto xs = so_dense_matrices(work, count, n, k);
    if (s.goes_up(sweep)) xs = xs.with({work + (n - 1) * k, -k, 1});
    if (turn % 2) so_subtract_products(block, triangles.from(next, first), xs.from(first, 0), xs.from(next, 0), n - next, k, SO_PANEL);
    else so_for_columns<T>(block, count, (int)(next - first), k, (int)team, [&](i64 entry, i64 j, so_column<T> x) {
        const so_view<T> whole = xs[entry].from(0, j);
        x.load([&](int i) { return whole(first + i, 0); });
        const bool vanish = x.template substitute<System::LIMIT>(triangles[entry].from(first, first), s.is_unit(sweep));
        x.store([&](int i, T value) { whole(first + i, 0) = value; });
        for (i64 i = x.member; vanish && i < n; i += x.team)
            if (i < first || i >= next) whole(i, 0) *= 0;
    });
}

#undef SO_SYSTEM

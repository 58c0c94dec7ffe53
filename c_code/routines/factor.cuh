/* The Cholesky and LU factors, and determinants, on a GPU. They lie as cholesky.c and lu.c leave them. */
#pragma once

#include "matrices.cuh"
#include "scaled.h"

/* One block factors a whole panel of LU, so this is narrow. */
#define SO_LU_PANEL 32
/* The team for each column beside a panel. */
#define SO_PANEL_TEAM 16

/* Factors `columns` columns that lie `step` apart, with the roundings of the C templates. With pivoting, `pivots`
 * gets the rows swapped in, counted from `origin`. Without, it is Cholesky's, and a pivot that is not positive
 * leaves a zero on the diagonal. There must be a barrier before it, and it ends with one. */
template <bool PIVOTING, class T, class Index>
SO_INLINE void so_eliminate(T *a, Index step, Index rows, int columns, int team, i32 *pivots, i64 origin) {
    int down = team;
    while (down > 1 && down / 2 >= rows) down /= 2;
    const int member = SO_THREAD % team, across = team / down;
    for (int j = 0; j < columns; j++) {
        T *const column = a + j * step;
        if constexpr (PIVOTING) {
            T largest = -1;
            i32 best = (i32)rows;
            for (Index i = j + member; i < rows; i += team) {
                /* A NaN beats a zero, so that it is never reported as a singular matrix. */
                const T x = column[i], size = x != x ? (T)SO_INFINITY : x < 0 ? -x : x;
                if (size > largest) largest = size, best = (i32)i;
            }
            best = so_fold(so_fold(largest, so_maximum{}, team) == largest ? best : (i32)rows, so_minimum{}, team);
            __syncwarp(); /* the folds of a small team are shuffles, which order no memory */
            if (rows && !member) pivots[j] = (i32)(origin + best);
            for (int k = member; k < columns && rows && best != j; k += team) {
                const T kept = a[k * step + j];
                a[k * step + j] = a[k * step + best], a[k * step + best] = kept;
            }
            __syncthreads();
        }
        T pivot = rows ? column[j] : (T)1;
        if constexpr (PIVOTING) pivot = pivot == 0 ? (T)1 : pivot;
        else if constexpr (sizeof(T) == 4) pivot = pivot <= 0 ? 0 : sqrtf(pivot);
        else pivot = pivot <= 0 ? 0 : sqrt(pivot);
        for (Index i = j + 1 + member; i < rows; i += team) column[i] /= pivot;
        __syncthreads();
        if (!PIVOTING && rows && !member) column[j] = pivot;
        for (Index i = j + 1 + member % down; i < rows; i += down) {
            const int end = PIVOTING ? columns : (int)i + 1;
            const T factor = column[i];
            /* The compiler would not move a load in front of a store, so four are started together. */
            for (int first = j + 1 + member / down; first < end; first += 4 * across) {
                T values[4];
#pragma unroll
                for (int r = 0; r < 4; r++) {
                    const int k = first + r * across;
                    if (k < end) values[r] = a[k * step + i] - factor * (PIVOTING ? a[k * step + j] : column[k]);
                }
#pragma unroll
                for (int r = 0; r < 4; r++)
                    if (first + r * across < end) a[(first + r * across) * step + i] = values[r];
            }
        }
        __syncthreads();
    }
}

/* Factors small matrices. They lie by columns in shared memory, with odd steps so that the banks differ. */
template <bool PIVOTING, class T, class Views>
SO_INLINE void so_factor_small(const so_block &block, const Views &a, const so_views<T, 1> &out, int n, int team, i32 *pivots) {
    T *const matrices = (T *)block.shared;
    const int each = SO_THREADS / team, own = SO_THREAD / team, step = n | 1, size = n * step | 1;
    SO_FOR_BLOCKS(group, so_pieces(out.count(), each), block) {
        const i64 first = group * each;
        const int count = (int)so_least(out.count() - first, each);
        for (int at = SO_THREAD; at < count * n * n; at += SO_THREADS) {
            const int matrix = at / n / n, i = at / n % n, j = at % n;
            if (PIVOTING || j <= i) matrices[matrix * size + j * step + i] = a[first + matrix](i, j);
        }
        __syncthreads();
        so_eliminate<PIVOTING>(matrices + own * size, step, own < count ? n : 0, n, team,
                               PIVOTING ? pivots + (first + own) * n : nullptr, 0);
        for (int at = SO_THREAD; at < count * n * n; at += SO_THREADS) {
            const int matrix = at / n / n, i = at / n % n, j = at % n;
            const T *const factors = matrices + matrix * size;
            out[first + matrix](i, j) = PIVOTING ? factors[i * step + j] : j <= i ? factors[j * step + i] : (T)0;
        }
        __syncthreads();
    }
}

/* Fails at the first Cholesky factor with a zero on its diagonal, or else fills each of those with NaN. */
template <int RANK, bool CAN_FAIL, class T>
SO_INLINE void so_check_factors(const so_block &block, const so_views<T, 1> &factors, const i64 *batch, i64 n) {
    if constexpr (CAN_FAIL) so_refuse_zeros<RANK>(block, factors, batch, n);
    else SO_FOR_THREADS(entry, factors.count(), block) {
        bool failed = false;
        for (i64 i = 0; i < n; i++) failed |= factors[entry](i, i) == 0;
        for (i64 at = 0; failed && at < n * n; at++) factors[entry](at / n, at % n) = (T)SO_NAN;
    }
}

/* The search for a failure needs all the factors, so it is a second round unless there is only one block. */
template <class T, int RANK, bool CAN_FAIL>
SO_INLINE void so_cholesky_small(const so_block &block, const i64 *batch, i64 n, const T *a, const i64 *strides, T *out, i64 team) {
    const so_views<const T, RANK> matrices(a, batch, strides);
    const auto factors = so_dense_matrices(out, matrices.count(), n, n);
    if (!block.round) so_factor_small<false>(block, matrices, factors, (int)n, (int)team, nullptr);
    if (block.round || block.count == 1) so_check_factors<RANK, CAN_FAIL>(block, factors, batch, n);
}

/* A round copies, each panel takes three, and the search for a failure is the second of the last panel's. */
template <class T, int RANK, bool CAN_FAIL>
SO_INLINE void so_cholesky_large(const so_block &block, const i64 *batch, i64 n, const T *a, const i64 *strides, T *out) {
    const so_views<const T, RANK> matrices(a, batch, strides);
    const i64 count = matrices.count();
    const auto factors = so_dense_matrices(out, count, n, n);
    if (!block.round) {
        SO_FOR_THREADS(at, count * n * n, block) out[at] = at % n <= at / n % n ? matrices[at / n / n](at / n % n, at % n) : (T)0;
        return;
    }
    const i64 turn = (block.round - 1) % 3, first = (block.round - 1) / 3 * SO_PANEL, next = so_least(first + SO_PANEL, n);
    const auto corner = factors.from(first, first), below = factors.from(next, first);
    if (turn == 0) so_factor_small<false>(block, corner, corner, (int)(next - first), SO_THREADS, nullptr);
    else if (next == n) so_check_factors<RANK, CAN_FAIL>(block, factors, batch, n);
    else if (turn == 2) so_subtract_products(block, below, below.transposed(), factors.from(next, next), n - next, n - next, SO_PANEL, true);
    else so_for_columns<T>(block, count, SO_PANEL, n - next, SO_PANEL_TEAM, [&](i64 entry, i64 row, so_column<T> x) {
        x.load([&](int j) { return below[entry](row, j); });
        x.substitute(corner[entry].constant(), false);
        x.store([&](int j, T value) { below[entry](row, j) = value; });
    });
}

template <class T, int RANK>
SO_INLINE void so_lu_small(const so_block &block, const i64 *batch, i64 n, const T *a, const i64 *strides, T *lu, i32 *pivots, i64 team) {
    const so_views<const T, RANK> matrices(a, batch, strides);
    so_factor_small<true>(block, matrices, so_dense_matrices(lu, matrices.count(), n, n), (int)n, (int)team, pivots);
}

/* A round copies, and each panel takes three, of which the last needs two. */
template <class T, int RANK>
SO_INLINE void so_lu_large(const so_block &block, const i64 *batch, i64 n, const T *a, const i64 *strides, T *lu, i32 *pivots) {
    const so_views<const T, RANK> matrices(a, batch, strides);
    const i64 count = matrices.count();
    const auto by_columns = so_dense_matrices(lu, count, n, n), factors = by_columns.transposed();
    if (!block.round) {
        SO_FOR_THREADS(at, count * n * n, block) lu[at] = matrices[at / n / n](at % n, at / n % n);
        return;
    }
    const i64 turn = (block.round - 1) % 3, first = (block.round - 1) / 3 * SO_LU_PANEL, next = so_least(first + SO_LU_PANEL, n);
    const int width = (int)(next - first);
    if (turn == 0) {
        SO_FOR_BLOCKS(entry, count, block)
            so_eliminate<true>(&factors[entry](first, first), n, n - first, width, SO_THREADS, pivots + entry * n + first, first);
    } else if (turn == 1) {
        so_for_columns<T>(block, count, width, n - width, SO_PANEL_TEAM, [&](i64 entry, i64 other, so_column<T> x) {
            T *const column = &factors[entry](0, other < first ? other : other + width);
            for (i64 j = first; j < next && x.rows && !x.member; j++) {
                const i64 best = pivots[entry * n + j];
                const T kept = column[j];
                column[j] = column[best], column[best] = kept;
            }
            __syncthreads();
            if (other < first) x.rows = 0;
            x.load([&](int i) { return column[first + i]; });
            x.substitute(factors[entry].from(first, first).constant(), true);
            x.store([&](int i, T value) { column[first + i] = value; });
        });
    } else {
        so_subtract_products(block, by_columns.from(next, first), by_columns.from(first, next), by_columns.from(next, next),
                             n - next, n - next, width);
    }
}

/* The determinant of one matrix from its factors. With `skip_zeros`, as if its zero pivots were ones. */
template <class T> SO_INLINE so_scaled so_pivot_product(const T *lu, const i32 *pivots, i64 n, bool skip_zeros) {
    so_scaled det = {1, 0};
    for (i64 j = 0; j < n; j++) {
        const T pivot = skip_zeros && lu[j * n + j] == 0 ? (T)1 : lu[j * n + j];
        det = so_scaled_times(det, pivots[j] == j ? pivot : -pivot);
    }
    return det;
}

/* `out` gets the determinants, or if there is a `sign` the logarithms of their sizes. */
template <class T>
SO_INLINE void so_determinant(const so_block &block, i64 count, i64 n, const T *lu, const i32 *pivots, T *sign, T *out) {
    SO_FOR_THREADS(entry, count, block) {
        const so_scaled det = so_pivot_product(lu + entry * n * n, pivots + entry * n, n, false);
        if (sign) sign[entry] = det.value < 0 ? -1 : det.value != 0;
        out[entry] = (T)(sign ? log(fabs(det.value)) + det.exponent * SO_LN2 : det.value == 0 ? 0 : so_unscaled(det));
    }
}

/* What eigh.c gives, for small matrices on a GPU. It is Jacobi's method in f64, with the pairs of a round-robin
 * tournament rotated at once. */
#pragma once

#include "matrices.cuh"

#define SO_MOST_SWEEPS 60

/* A team's matrix, its vectors as rows, and a cosine and a sine for each pair. An idle team has no `rows`. */
template <int N> struct so_jacobi {
    static constexpr int PAIRS = (N + 1) / 2, STEP = N | 1, SIZE = (2 * N * STEP + 2 * PAIRS) | 1;
    f64 *a, *vectors, *angles;
    int member, team, rows;

    /* Player N, if there is one, stands for a rest. */
    static SO_INLINE int player(int turn, int pair, int side) {
        constexpr int CIRCLE = 2 * PAIRS - 1;
        return side && !pair ? CIRCLE : (turn + (side ? CIRCLE - pair : pair)) % CIRCLE;
    }

    static SO_INLINE void rotate(f64 &x, f64 &y, const f64 *angle) {
        const f64 kept = x;
        x = fma(angle[0], kept, -angle[1] * y), y = fma(angle[1], kept, angle[0] * y);
    }

    /* Calls `body(p, q, i, angle)` for each rotation of a turn and each i, and ends with a barrier. */
    template <class Body> SO_INLINE void each_rotation(int turn, Body body) const {
        for (int at = member; at < PAIRS * rows; at += team) {
            const int pair = at / N;
            if (angles[2 * pair + 1] != 0) body(player(turn, pair, 0), player(turn, pair, 1), at % N, angles + 2 * pair);
        }
        __syncthreads();
    }

    /* Returns whether this thread found anything to rotate. The matrix's largest element was about 1. */
    SO_INLINE bool sweep() const {
        bool found = false;
        for (int turn = 0; turn < 2 * PAIRS - 1; turn++) {
            for (int pair = member; pair < PAIRS && rows; pair += team) {
                const int p = player(turn, pair, 0), q = player(turn, pair, 1);
                angles[2 * pair + 1] = 0;
                if (q == N) continue;
                const f64 one = a[p * STEP + p], other = a[q * STEP + q], off = a[p * STEP + q];
                if (fabs(off) <= 0x1p-54 * (fabs(one) + fabs(other) + 0x1p-53)) continue;
                const f64 half = (other - one) / 2, tangent = off / (half + copysign(sqrt(half * half + off * off), half));
                angles[2 * pair] = 1 / sqrt(1 + tangent * tangent), angles[2 * pair + 1] = tangent * angles[2 * pair];
                found = true;
            }
            __syncthreads();
            each_rotation(turn, [&](int p, int q, int i, const f64 *angle) {
                rotate(a[p * STEP + i], a[q * STEP + i], angle), rotate(vectors[p * STEP + i], vectors[q * STEP + i], angle);
            });
            each_rotation(turn, [&](int p, int q, int i, const f64 *angle) {
                rotate(a[i * STEP + p], a[i * STEP + q], angle);
                if (i == p || i == q) a[i * STEP + p + q - i] = 0;
            });
        }
        return found;
    }
};

/* A vector's first element of at least `percent` of its largest is made positive. */
template <class T, int RANK, int N>
SO_INLINE void so_eigh(const so_block &block, const i64 *batch, const T *a, const i64 *strides, T *values, T *vectors,
                       i64 team, i64 percent) {
    constexpr int STEP = so_jacobi<N>::STEP;
    const so_views<const T, RANK> matrices(a, batch, strides);
    const int size = (int)team, each = SO_THREADS / size, member = SO_THREAD % size;
    f64 *const own = (f64 *)block.shared + SO_THREAD / size * so_jacobi<N>::SIZE;
    SO_FOR_BLOCKS(group, so_pieces(matrices.count(), each), block) {
        const i64 entry = group * each + SO_THREAD / size;
        const int rows = entry < matrices.count() ? N : 0;
        const so_view<const T> given = matrices[rows ? entry : 0];
        f64 largest = 0;
        for (int at = member; at < rows * N; at += size) {
            const int i = at / N, j = at % N;
            largest = so_maximum{}(largest, fabs(own[i * STEP + j] = j <= i ? given(i, j) : given(j, i)));
        }
        largest = so_fold(largest, so_maximum{}, size);
        const so_jacobi<N> m = {own, own + N * STEP, own + 2 * N * STEP, member, size, largest - largest == 0 ? rows : 0};
        int exponent = 0;
        if (m.rows) frexp(largest, &exponent);
        for (int at = member; at < m.rows * N; at += size) {
            const int i = at / N, j = at % N;
            m.a[i * STEP + j] = ldexp(m.a[i * STEP + j], -exponent), m.vectors[i * STEP + j] = i == j;
        }
        __syncthreads();

        bool unfinished = true;
        for (int sweep = 0; sweep < SO_MOST_SWEEPS && __syncthreads_or(unfinished); sweep++) unfinished = m.sweep();
        if (so_failure *const failure = unfinished ? so_fail(block) : nullptr) so_describe_matrix<RANK>(failure->values, batch, entry, 0);

        for (int i = member; i < rows; i += size) {
            const f64 *const vector = m.vectors + i * STEP, value = m.a[i * STEP + i];
            int place = m.rows ? 0 : i;
            f64 most = 0, sign = 0;
            for (int j = 0; j < m.rows; j++) {
                place += j < i ? m.a[j * STEP + j] <= value : m.a[j * STEP + j] < value;
                most = so_maximum{}(most, fabs(vector[j]));
            }
            for (int j = 0; j < m.rows && sign == 0; j++)
                if (fabs(vector[j]) >= percent / 100.0 * most) sign = copysign(1.0, vector[j]);
            values[entry * N + place] = (T)(m.rows ? ldexp(value, exponent) : SO_NAN);
            for (int j = 0; j < N; j++) vectors[(entry * N + j) * N + place] = (T)(m.rows ? sign * vector[j] : SO_NAN);
        }
        __syncthreads();
    }
}

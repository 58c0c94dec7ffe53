/* The transform that a GPU convolves by, a tile at a time in shared memory.
 *
 * A real signal of length 2 M is a polynomial modulo x^2M + 1, and so a complex one modulo x^M - i: its second half
 * is the imaginary part. Each level splits x^m - s^2 into x^(m/2) - s and x^(m/2) + s, until only constants are left,
 * which multiply. So nothing is ever reordered, and a factor s depends only on the level and on the node within it.
 */
#pragma once

#include "views.cuh"

/* A full tile has eight points for each thread. */
#define SO_FFT_TILE_BITS 11

template <class T> struct alignas(2 * sizeof(T)) so_complex {
    T re, im;

    SO_INLINE so_complex operator+(so_complex z) const { return {re + z.re, im + z.im}; }
    SO_INLINE so_complex operator-(so_complex z) const { return {re - z.re, im - z.im}; }
    SO_INLINE so_complex operator*(so_complex z) const {
        return {so_multiply_add(re, z.re, -(im * z.im)), so_multiply_add(re, z.im, im * z.re)};
    }
};

SO_INLINE void so_half_turns(f32 turns, so_complex<f32> &z) { sincospif(turns, &z.im, &z.re); }
SO_INLINE void so_half_turns(f64 turns, so_complex<f64> &z) { sincospi(turns, &z.im, &z.re); }

/* The s of a node: the angle pi (1 + 4 r) / 2^(level + 2), where r is the node's number with its bits reversed. */
template <class T> SO_INLINE so_complex<T> so_fft_factor(int level, u64 node) {
    const u64 fraction = __brevll(node) | (u64)1 << (62 - level);
    so_complex<T> s;
    so_half_turns((T)fraction * (T)0x1p-64, s);
    return s;
}

/* Where a tile's point lies in shared memory. The gaps spread a stride of eight over all the banks. */
SO_INLINE int so_fft_place(int i) { return i + (i >> 4); }

/* The 2^bits points of `node` at `level`, or some columns of them, on which `levels` more levels are to be done. */
struct so_fft_tile { int bits, level, levels; u64 node; };

/* Does a tile's levels, three at a time in registers, or undoes them but for a factor of 2 for each.
 * There must be a barrier before it, and it ends with one. */
template <bool INVERSE, class T> SO_INLINE void so_fft(so_complex<T> *points, so_fft_tile tile) {
    const int steps = (tile.levels + 2) / 3;
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        /* The last three bits may include levels of the step before, which are left out. */
        const int first = 3 * (INVERSE ? steps - 1 - step : step), top = first + 3 < tile.bits ? first : tile.bits - 3;
        const int low = tile.bits - 3 - top, group = SO_THREAD >> low;
        const int start = (group << (low + 3)) + (SO_THREAD & ((1 << low) - 1));
        if (SO_THREAD < 1 << (tile.bits - 3)) {
            so_complex<T> z[8];
#pragma unroll
            for (int r = 0; r < 8; r++) z[r] = points[so_fft_place(start + (r << low))];
#pragma unroll
            for (int turn = 0; turn < 3; turn++) {
                const int depth = INVERSE ? 2 - turn : turn, apart = 4 >> depth;
                if (top + depth < first || top + depth >= tile.levels) continue;
                const so_complex<T> eldest = so_fft_factor<T>(tile.level + top + depth, ((tile.node << top) + group) << depth);
                const T root = (T)0.70710678118654752440;
#pragma unroll
                for (int pair = 0; pair < 4; pair++) {
                    const int sibling = pair / apart, i = pair + sibling * apart;
                    so_complex<T> s = sibling & 2 ? eldest * so_complex<T>{root, root} : eldest;
                    if (sibling & 1) s = {-s.im, s.re};
                    const so_complex<T> a = z[i], b = INVERSE ? z[i + apart] : z[i + apart] * s;
                    z[i] = a + b;
                    z[i + apart] = INVERSE ? (a - b) * so_complex<T>{s.re, -s.im} : a - b;
                }
            }
#pragma unroll
            for (int r = 0; r < 8; r++) points[so_fft_place(start + (r << low))] = z[r];
        }
        __syncthreads();
    }
}

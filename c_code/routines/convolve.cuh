/* out[i] = the sum over j of a[start + i - j] * v[j] on a GPU, in one of three ways. symop/linalg/convolution_cuda.py
 * chooses. The two quick ways may spread a NaN or inf too far, so they sum again whatever comes out not finite.
 * After the FFT, so_mend_convolution does the same for what its rounding has swamped. */
#pragma once

#include "fft.cuh"

template <class T> SO_INLINE T so_widened(T value) { return value; }
SO_INLINE f64 so_widened(f32 value) { return value; }

/* One entry of the batch. Each operand is a matrix of one row. */
template <class T> struct so_signals {
    so_view<const T> x, taps;
    i64 n, m;

    /* Of the terms of element `at` of the full convolution, the sum of every `every`-th from the `skipped`-th on. */
    SO_INLINE T sum(i64 at, i64 skipped = 0, i64 every = 1) const {
        const i64 end = so_least(at + 1, m);
        decltype(so_widened(T{})) total = 0;
        for (i64 j = so_most(at - n + 1, 0) + skipped; j < end && total == total;) {
            T run = 0;
            for (const i64 stop = so_least(j + 64 * every, end); j < stop; j += every)
                run = so_multiply_add(x(0, at - j), taps(0, j), run);
            total = so_add{}(total, so_widened(run));
        }
        return (T)total;
    }

    /* Whether the sizes of the terms of element `at` that lie near tap `centre` add up to `floor`. */
    SO_INLINE bool outweighs(i64 at, i64 centre, i64 reach, T floor) const {
        const i64 least = so_most(at - n + 1, 0), most = so_least(at + 1, m);
        const i64 from = so_most(so_least(centre - reach, most - 2 * reach), least), to = so_least(from + 2 * reach, most);
        T total = 0;
        for (i64 j = from; j < to && total < floor; j++) total += fabs(x(0, at - j) * taps(0, j));
        return total >= floor;
    }

    SO_INLINE T finite_or_summed(T value, i64 at) const { return value - value == 0 ? value : sum(at); }
};

template <class T, int RANK> struct so_convolution {
    so_views<const T, RANK> xs, all_taps;
    i64 n, m, start, count;
    T *out;

    /* `shape` is the result's, and `lengths` has a's, v's, the start, and whether a serves as the taps. */
    SO_INLINE so_convolution(const i64 *shape, const i64 *lengths, const T *a, const i64 *sa, const T *v, const i64 *sv, T *out)
        : xs(a, shape, sa), all_taps(v, shape, sv), n(lengths[0]), m(lengths[1]), start(lengths[2]), count(shape[RANK]), out(out) {
        if (!lengths[3]) return;
        const auto kept = xs;
        xs = all_taps, all_taps = kept, n = lengths[1], m = lengths[0];
    }

    SO_INLINE so_signals<T> operator[](i64 entry) const { return {xs[entry], all_taps[entry], n, m}; }
};

#define SO_CONVOLUTION const i64 *shape, const i64 *lengths, const T *a, const i64 *sa, const T *v, const i64 *sv, T *out

/* Each output has a `team` of threads in each of `parts` blocks. With several, a second round adds up their sums. */
template <class T, int RANK>
SO_INLINE void so_convolve_directly(const so_block &block, SO_CONVOLUTION, i64 team, i64 parts, T *partial) {
    const so_convolution<T, RANK> c(shape, lengths, a, sa, v, sv, out);
    const int size = (int)team, member = SO_THREAD % size, each = SO_THREADS / size;
    const i64 outputs = c.xs.count() * c.count, shares = block.round ? 1 : parts;
    SO_FOR_BLOCKS(item, so_pieces(outputs, each) * shares, block) {
        const i64 i = item / shares * each + SO_THREAD / size, part = item % shares, entry = RANK ? i / c.count : 0;
        T sum = 0;
        if (i < outputs && !block.round) sum = c[entry].sum(c.start + i - entry * c.count, part * team + member, parts * team);
        for (i64 p = member; p < parts && i < outputs && block.round; p += team) sum = so_add{}(sum, partial[i * parts + p]);
        sum = so_fold(sum, so_add{}, size);
        if (i < outputs && !member) (shares > 1 ? partial[i * parts + part] : out[i]) = sum;
    }
}

/* For many outputs and few taps. Each thread slides a window of SO_WINDOW registers along a tile in shared memory,
 * which takes the taps SO_TAPS at a time. The window is odd, so that the threads of a warp meet different banks. */
#define SO_WINDOW 7
#define SO_TAPS (36 * SO_WINDOW)
template <class T, int RANK> SO_INLINE void so_convolve_sliding(const so_block &block, SO_CONVOLUTION) {
    const so_convolution<T, RANK> c(shape, lengths, a, sa, v, sv, out);
    constexpr int TILE = SO_WINDOW * SO_THREADS;
    T *const reversed = (T *)block.shared, *const padded = reversed + SO_TAPS, *const own = padded + SO_THREAD * SO_WINDOW;
    const i64 tiles = so_pieces(c.count, TILE);
    SO_FOR_BLOCKS(item, c.xs.count() * tiles, block) {
        const i64 entry = item / tiles, at = item % tiles * TILE, first = c.start + at;
        const so_signals<T> s = c[entry];
        T sums[SO_WINDOW] = {}, window[SO_WINDOW];
        const i64 end = so_least(first + TILE, s.m);
        for (i64 from = so_most(first - s.n + 1, 0); from < end; from += SO_TAPS) {
            const int taps = (int)so_least(so_pieces(end - from, SO_WINDOW) * SO_WINDOW, SO_TAPS);
            const i64 last = from + taps - 1;
            if (SO_THREAD < taps) reversed[SO_THREAD] = last - SO_THREAD < s.m ? s.taps(0, last - SO_THREAD) : (T)0;
#pragma unroll
            for (int r = 0; r <= SO_WINDOW; r++) {
                const int i = SO_THREAD + r * SO_THREADS;
                if (i < TILE + taps) padded[i] = so_inside(first - last + i, s.n) ? s.x(0, first - last + i) : (T)0;
            }
            __syncthreads();
#pragma unroll
            for (int i = 0; i < SO_WINDOW - 1; i++) window[i] = own[i];
            for (int j = 0; j < taps; j += SO_WINDOW) {
#pragma unroll
                for (int u = 0; u < SO_WINDOW; u++) {
                    window[(u + SO_WINDOW - 1) % SO_WINDOW] = own[j + u + SO_WINDOW - 1];
                    const T tap = reversed[j + u];
#pragma unroll
                    for (int i = 0; i < SO_WINDOW; i++) sums[i] = so_multiply_add(tap, window[(u + i) % SO_WINDOW], sums[i]);
                }
            }
            __syncthreads();
        }
#pragma unroll
        for (int i = 0; i < SO_WINDOW; i++) own[i] = sums[i];
        __syncthreads();
#pragma unroll 1
        for (int i = SO_THREAD; i < so_least(c.count - at, TILE); i += SO_THREADS)
            out[entry * c.count + at + i] = s.finite_or_summed(padded[i], first + i);
        __syncthreads();
    }
}

/* The greatest size among some elements, with the position of one that has it in the low half of its bits. */
struct so_peak {
    i64 bits;

    SO_INLINE void note(f64 value, i64 at) { bits = so_most(bits, __double_as_longlong(fabs(value)) >> 32 << 32 | (u32)at); }
    SO_INLINE void fold() { bits = so_fold(bits, so_maximum{}, SO_THREADS); }
    SO_INLINE f64 size() const { return __longlong_as_double(bits >> 32 << 32); }
    SO_INLINE i64 at() const { return (u32)bits; }
};

/* Those of a tile's share of a segment: of its results, wanted or not, of its part of x, and of the taps. */
struct so_peaks { so_peak result, x, taps; };

/* Where a tile's results go: `count` of them, from `skipped` past its corner, which is the convolution's `first`. */
template <class T> struct so_segment_end {
    so_signals<T> signals;
    T *out;
    i64 first, skipped, count;
};
static_assert(sizeof(so_segment_end<f64>) == 96, "convolution_cuda.py leaves room for it");

/* Overlap-save. Each entry's outputs are cut into segments of `step`, each a transform of 2^bits complex points.
 *
 * The last levels, the product and their inverses happen within a tile, with the taps' spectrum in registers. A longer
 * transform has `passes` rounds on either side for its first levels, and lives in `room`: the segments, and then the
 * `filters`, of which there is one or one for each entry. `peaks` has a so_peaks for each tile of each segment. */
template <class T, int RANK>
SO_INLINE void so_convolve_by_fft(const so_block &block, SO_CONVOLUTION, i64 bits, i64 step, i64 passes, i64 filters, T *room,
                                  i64 *peaks) {
    typedef so_complex<T> Z;
    const so_convolution<T, RANK> c(shape, lengths, a, sa, v, sv, out);
    const bool forward = block.round <= passes, inverse = block.round >= passes, middle = forward && inverse;
    const int inner = (int)so_least(bits, SO_FFT_TILE_BITS), outer = (int)bits - inner;
    const int pass = (int)(forward ? block.round : 2 * passes - block.round), level = passes ? outer * pass / (int)passes : 0;
    const int levels = middle ? inner : outer * (pass + 1) / (int)passes - level;
    /* A tile is 2^levels rows, which lie 2^below apart, of 2^columns neighbours. */
    const int below = (int)bits - level - levels, columns = inner - levels;
    const i64 half = (i64)1 << bits, segments = so_pieces(c.count, step), signals = c.xs.count() * segments;
    const i64 arrays = signals + (inverse ? 0 : filters), each = so_pieces(arrays << outer, block.count);
    Z *const points = (Z *)block.shared, spectrum[8] = {};
    /* In shared memory, since the transforms need the registers. */
    so_segment_end<T> &end = *(so_segment_end<T> *)(points + so_fft_place(1 << SO_FFT_TILE_BITS));

    /* A block takes neighbouring items, which mostly need the same tile of the same spectrum. */
    i64 held = -1;
    for (i64 item = block.index * each; item < so_least((block.index + 1) * each, arrays << outer);) {
        const i64 tile = item / arrays, wanted = item % arrays, owner = wanted < signals ? wanted / segments : wanted - signals;
        const i64 filter = filters > 1 ? owner : 0, node = tile >> (below - columns);
        const bool fetching = middle && held != (filter << outer) + tile, is_filter = fetching || wanted >= signals;
        const so_signals<T> s = c[owner];
        held = (filter << outer) + tile;
        const i64 at = is_filter ? 0 : wanted % segments * step, count = so_least(c.count - at, step), first = c.start + at;
        const i64 left = so_most(first - s.m + 1, 0), length = is_filter ? s.m : so_least(first + count, s.n) - left;
        const so_view<const T> source = is_filter ? s.taps : s.x.from(0, left);
        const i64 corner = (node << (bits - level)) + ((tile - (node << (below - columns))) << columns);
        Z *const array = (Z *)room + corner + (passes ? (is_filter ? signals + filter : wanted) << bits : 0);
        const auto position = [&](int i) { return ((i64)(i >> columns) << below) + (i & ((1 << columns) - 1)); };

        if (SO_THREAD == 0) end = {s, out + owner * c.count + at, first, first - left - corner, count};
#pragma unroll 4
        for (int i = SO_THREAD; i < 1 << inner; i += SO_THREADS) {
            const i64 j = corner + position(i);
            if (block.round) points[so_fft_place(i)] = array[position(i)];
            else points[so_fft_place(i)] = {j < length ? source(0, j) : (T)0, j + half < length ? source(0, j + half) : (T)0};
        }
        __syncthreads();
        if (forward) so_fft<false>(points, {inner, level, levels, (u64)node});
        if (middle) {
#pragma unroll
            for (int r = 0; r < 8; r++) {
                if (SO_THREAD + r * SO_THREADS >= 1 << inner) continue;
                Z &point = points[so_fft_place(SO_THREAD + r * SO_THREADS)];
                if (fetching) spectrum[r] = point;
                else point = point * spectrum[r];
            }
            __syncthreads();
            if (fetching) continue;
        }
        if (inverse) so_fft<true>(points, {inner, level, levels, (u64)node});
        if (block.round < 2 * passes) {
#pragma unroll 1
            for (int i = SO_THREAD; i < 1 << inner; i += SO_THREADS) array[position(i)] = points[so_fft_place(i)];
        } else {
            const T scale = (T)1 / (T)half;
            so_peak peak = {};
#pragma unroll 1
            for (int both = SO_THREAD; both < 2 << inner; both += SO_THREADS) {
                const int i = both & ((1 << inner) - 1), upper = both >> inner;
                const i64 j = position(i) + upper * half - end.skipped;
                const Z point = points[so_fft_place(i)];
                const T value = (upper ? point.im : point.re) * scale;
                peak.note(value, 0);
                if (so_inside(j, end.count)) end.out[j] = end.signals.finite_or_summed(value, end.first + j);
            }
            peak.fold();
            if (SO_THREAD == 0) ((so_peaks *)peaks)[item].result = peak;
        }
        __syncthreads();
        item++;
    }
}

/* The first round finds the peaks of the operands. The second sums each output whose terms add up, in size, to less
 * than a `most_loss`-th of the number whose rounding the transform gives to all, as convolve.c does. */
template <class T, int RANK>
SO_INLINE void so_mend_convolution(const so_block &block, SO_CONVOLUTION, i64 bits, i64 step, i64 most_loss, i64 *peaks) {
    const so_convolution<T, RANK> c(shape, lengths, a, sa, v, sv, out);
    const i64 segments = so_pieces(c.count, step), signals = c.xs.count() * segments;
    const i64 tiles = (i64)1 << so_most(bits - SO_FFT_TILE_BITS, 0), every = tiles * SO_THREADS;
    SO_FOR_BLOCKS(item, signals * tiles, block) {
        const i64 signal = item % signals, own = item / signals * SO_THREADS + SO_THREAD, entry = signal / segments;
        const so_signals<T> s = c[entry];
        const i64 at = signal % segments * step, count = so_least(c.count - at, step), first = c.start + at;
        const i64 left = so_most(first - s.m + 1, 0), length = so_least(first + count, s.n) - left;
        so_peaks found = {}, *const all = (so_peaks *)peaks;
        if (!block.round) {
            for (i64 j = own; j < length; j += every) found.x.note(s.x(0, left + j), j);
            for (i64 j = own; j < s.m; j += every) found.taps.note(s.taps(0, j), j);
            found.x.fold(), found.taps.fold();
            if (SO_THREAD == 0) all[item].x = found.x, all[item].taps = found.taps;
            continue;
        }
        for (i64 tile = SO_THREAD; tile < tiles; tile += SO_THREADS) {
            const so_peaks some = all[tile * signals + signal];
            found = {{so_most(found.result.bits, some.result.bits)}, {so_most(found.x.bits, some.x.bits)},
                     {so_most(found.taps.bits, some.taps.bits)}};
        }
        found.result.fold(), found.x.fold(), found.taps.fold();
        const f64 spread = found.x.size() * found.taps.size() / 4 * sqrt((f64)length * (f64)s.m / (f64)((i64)2 << bits));
        const f64 noisy = found.result.size() + spread;
        const T floor = (T)(noisy == noisy ? noisy / (f64)most_loss : SO_INFINITY);
        const i64 reach = 16 + (i64)sqrt((f64)s.m) / 8;
        for (i64 j = own; j < count; j += every) {
            T &result = out[entry * c.count + at + j];
            const i64 i = first + j;
            if (fabs(result) < floor && !s.outweighs(i, found.taps.at(), reach, floor) &&
                !s.outweighs(i, i - left - found.x.at(), reach, floor))
                result = s.sum(i);
        }
    }
}

#undef SO_CONVOLUTION

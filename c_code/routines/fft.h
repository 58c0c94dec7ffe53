/* Products of real polynomials modulo x^n + 1, for n a power of two, by a fast Fourier transform.
 * It needs a float type T, a vector V of L of them, and SO_FFT_SINGLE for f32. Names end in T: so_fft_store_f32.
 *
 * Modulo x^(n/2) - i, the n real coefficients are n/2 complex ones, so a real transform needs no extra pass.
 * Node k of a binary tree is a polynomial modulo x^m - w[k]^2. Its children, 2k and 2k + 1, are what is left of it
 * modulo x^(m/2) - w[k] and x^(m/2) + w[k]. The root is node 2, and the leaves are the spectrum. So a whole node
 * has one twiddle, every pass runs along whole vectors, and nothing is ever permuted.
 */
#ifndef SYMOP_FFT_H
#define SYMOP_FFT_H

#include "op.h"

/* w[k] = exp(i pi r), where r has the bits of k, reversed, after the point. So w[j + k] = w[j] w[k] if j and k
 * share no bit, and two short tables give them all: SO_FFT_LOW entries, then one for each multiple of that. */
typedef struct { f64 re, im; } so_twiddle;
enum { SO_FFT_LOW = 256 };

SO_INLINE so_twiddle so_twiddle_times(so_twiddle a, so_twiddle b) {
    return (so_twiddle){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

SO_INLINE so_twiddle so_twiddle_at(const so_twiddle *table, u64 k) {
    return so_twiddle_times(table[k % SO_FFT_LOW], table[SO_FFT_LOW + k / SO_FFT_LOW]);
}

SO_UNUSED static void so_fill_twiddles(so_twiddle *table, i64 count, f64 angle) {
    table[0] = (so_twiddle){1, 0};
    for (i64 done = 1; done < count; done *= 2, angle /= 2) {
        const so_twiddle factor = {angle > 1 ? 0 : __builtin_cos(angle), __builtin_sin(angle)};
        for (i64 k = done; k < so_least(2 * done, count); k++) table[k] = so_twiddle_times(table[k - done], factor);
    }
}

/* Sizes are ordered as their bits are, with NaN last. The order in which threads come makes no difference. */
SO_INLINE void so_note_size(u64 *largest, f64 size) {
    u64 bits, seen = __atomic_load_n(largest, __ATOMIC_RELAXED);
    size = __builtin_fabs(size);
    __builtin_memcpy(&bits, &size, sizeof bits);
    while (seen < bits && !__atomic_compare_exchange_n(largest, &seen, bits, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}

SO_INLINE f64 so_noted_size(u64 bits) {
    f64 size;
    __builtin_memcpy(&size, &bits, sizeof size);
    return size;
}

#define SO_FFT_ZIP(lane, half, lanes) (lane / 2 + half * lanes / 2 + lane % 2 * lanes)

#endif

#if SO_FFT_SINGLE ? !defined(SYMOP_FFT_F32) : !defined(SYMOP_FFT_F64)
#if SO_FFT_SINGLE
#define SYMOP_FFT_F32
#else
#define SYMOP_FFT_F64
#endif

#define FFT(name) SO_NAME(so_fft_##name, T)
#define Pack FFT(pack)
#define FMA SO_NAME(so_fma, V)
#define ABS SO_NAME(so_abs, V)
#define AT_LEAST SO_NAME(so_at_least, V)
#define SPLAT SO_NAME(so_splat, V)
#define UNROLL _Pragma("GCC unroll 16")

typedef struct { V re, im; } Pack;

typedef struct {
    so_call *call;
    i64 packs; /* n / 2 / L, which is at least L */
    int shared; /* whether each transform is spread over the threads */
    const so_twiddle *table;
    Pack lanes[L]; /* the factors by which the twiddles of L neighbouring nodes differ */
} FFT(plan);

/* `table` needs room for SO_FFT_LOW + n / SO_FFT_LOW + 1 twiddles. */
static void FFT(prepare)(FFT(plan) *plan, so_call *call, i64 n, int shared, so_twiddle *table) {
    plan->call = call, plan->packs = n / 2 / L, plan->shared = shared, plan->table = table;
    const f64 right_angle = 1.57079632679489661923;
    so_fill_twiddles(table, SO_FFT_LOW, right_angle);
    so_fill_twiddles(table + SO_FFT_LOW, n / SO_FFT_LOW + 1, right_angle / SO_FFT_LOW);
    for (int nodes = 1; nodes < L; nodes *= 2)
        for (int node = 0; node < nodes; node++)
            for (int lane = 0; lane < L; lane++) {
                plan->lanes[nodes + node].re[lane] = (T)table[lane * nodes + node].re;
                plan->lanes[nodes + node].im[lane] = (T)table[lane * nodes + node].im;
            }
}

SO_INLINE Pack FFT(plus)(Pack a, Pack b) { return (Pack){a.re + b.re, a.im + b.im}; }
SO_INLINE Pack FFT(minus)(Pack a, Pack b) { return (Pack){a.re - b.re, a.im - b.im}; }
SO_INLINE Pack FFT(times_i)(Pack a) { return (Pack){-a.im, a.re}; }
SO_INLINE Pack FFT(spread)(so_twiddle w) { return (Pack){SPLAT((T)w.re), SPLAT((T)w.im)}; }

SO_INLINE Pack FFT(times)(Pack a, Pack w) {
    return (Pack){FMA(a.re, w.re, -(a.im * w.im)), FMA(a.re, w.im, a.im * w.re)};
}

/* (a, b) becomes (a + w b, a - w b). Backwards, it is undone but for a factor of 2. */
SO_INLINE void FFT(butterfly)(Pack *a, Pack *b, Pack w, int backwards) {
    const Pack x = *a, y = backwards ? *b : FFT(times)(*b, w), difference = FFT(minus)(x, y);
    *a = FFT(plus)(x, y);
    *b = backwards ? FFT(times)(difference, (Pack){w.re, -w.im}) : difference;
}

/* Into how many a node of this many packs is split at once. */
SO_INLINE int FFT(radix)(i64 packs) { return __builtin_ctzll(packs / L) % 2 ? 2 : 4; }

/* Splits the node at z, or joins it again, for the packs from `begin` to `end` of each part. */
SO_INLINE void FFT(pass)(const FFT(plan) *plan, Pack *z, i64 packs, i64 node, i64 begin, i64 end, int backwards) {
    const Pack w = FFT(spread)(so_twiddle_at(plan->table, node));
    if (FFT(radix)(packs) == 2) {
        for (i64 j = begin; j < end; j++) FFT(butterfly)(z + j, z + j + packs / 2, w, backwards);
        return;
    }
    const Pack left = FFT(spread)(so_twiddle_at(plan->table, 2 * node)), right = FFT(times_i)(left);
    const i64 part = packs / 4;
    for (Pack *p = z + begin; p < z + end; p++) {
        Pack a = p[0], b = p[part], c = p[2 * part], d = p[3 * part];
        if (!backwards) FFT(butterfly)(&a, &c, w, 0), FFT(butterfly)(&b, &d, w, 0);
        FFT(butterfly)(&a, &b, left, backwards), FFT(butterfly)(&c, &d, right, backwards);
        if (backwards) FFT(butterfly)(&a, &c, w, 1), FFT(butterfly)(&b, &d, w, 1);
        p[0] = a, p[part] = b, p[2 * part] = c, p[3 * part] = d;
    }
}

static void FFT(split)(const FFT(plan) *plan, Pack *z, i64 packs, i64 node, i64 begin, i64 end) {
    FFT(pass)(plan, z, packs, node, begin, end, 0);
}

static void FFT(join)(const FFT(plan) *plan, Pack *z, i64 packs, i64 node, i64 begin, i64 end) {
    FFT(pass)(plan, z, packs, node, begin, end, 1);
}

/* The tree's last levels work on a square of L packs: down to one node in each pack, and then, transposed, on
 * one node in each lane. */
SO_INLINE void FFT(transpose)(Pack *x) {
#define ZIP(a, b, half) __builtin_shufflevector(a, b, SO_JOIN(SO_LIST_, L)(SO_FFT_ZIP, half, L))
    UNROLL for (int round = 0; round < __builtin_ctz(L); round++) {
        Pack y[L];
        UNROLL for (int j = 0; j < L / 2; j++) {
            y[2 * j] = (Pack){ZIP(x[j].re, x[j + L / 2].re, 0), ZIP(x[j].im, x[j + L / 2].im, 0)};
            y[2 * j + 1] = (Pack){ZIP(x[j].re, x[j + L / 2].re, 1), ZIP(x[j].im, x[j + L / 2].im, 1)};
        }
        UNROLL for (int j = 0; j < L; j++) x[j] = y[j];
    }
#undef ZIP
}

SO_INLINE void FFT(levels)(const FFT(plan) *plan, Pack *x, i64 node, int by_lanes, int backwards) {
    UNROLL for (int turn = 0; turn < __builtin_ctz(L); turn++) {
        const int nodes = backwards ? L / 2 >> turn : 1 << turn, half = L / 2 / nodes;
        const so_twiddle first = so_twiddle_at(plan->table, node * nodes * (by_lanes ? L : 1));
        Pack w = FFT(spread)(first);
        UNROLL for (int j = 0; j < L / 2; j++) {
            const int k = j / half, at = j + k * half;
            if (j % half == 0 && k % 2) w = FFT(times_i)(w);
            else if (j % half == 0 && by_lanes) w = FFT(times)(FFT(spread)(first), plan->lanes[nodes + k]);
            else if (j % half == 0 && k) w = FFT(spread)(so_twiddle_times(first, plan->table[k]));
            FFT(butterfly)(x + at, x + at + half, w, backwards);
        }
    }
}

static void FFT(split_square)(const FFT(plan) *plan, Pack *z, i64 node) {
    Pack x[L];
    UNROLL for (int j = 0; j < L; j++) x[j] = z[j];
    FFT(levels)(plan, x, node, 0, 0), FFT(transpose)(x), FFT(levels)(plan, x, node, 1, 0);
    UNROLL for (int j = 0; j < L; j++) z[j] = x[j];
}

static void FFT(join_square)(const FFT(plan) *plan, Pack *z, const Pack *filter, i64 node) {
    Pack x[L];
    UNROLL for (int j = 0; j < L; j++) x[j] = FFT(times)(z[j], filter[j]);
    FFT(levels)(plan, x, node, 1, 1), FFT(transpose)(x), FFT(levels)(plan, x, node, 0, 1);
    UNROLL for (int j = 0; j < L; j++) z[j] = x[j];
}

/* Transforms a node. With `filter`, a spectrum, each part is multiplied and goes back while it is in the cache. */
static void FFT(descend)(const FFT(plan) *plan, Pack *z, const Pack *filter, i64 packs, i64 node) {
    if (packs == L) {
        FFT(split_square)(plan, z, node);
        if (filter) FFT(join_square)(plan, z, filter, node);
        return;
    }
    const i64 radix = FFT(radix)(packs), part = radix == 2 ? packs / 2 : packs / 4;
    FFT(split)(plan, z, packs, node, 0, part);
    for (i64 k = 0; k < radix; k++)
        FFT(descend)(plan, z + k * part, filter ? filter + k * part : 0, part, node * radix + k);
    if (filter) FFT(join)(plan, z, packs, node, 0, part);
}

/* One step of a transform, which threads can share. */
typedef struct {
    const FFT(plan) *plan;
    Pack *z;
    const Pack *filter;
    i64 nodes;
    int backwards;
    T *values; /* `count` of them, `stride` apart, for the coefficients from `first` on */
    i64 first, count, stride;
    u64 *largest; /* the bits of the greatest size among them, as an f64 */
} FFT(step);

SO_INLINE void FFT(share)(const FFT(step) *step, so_op_body body, i64 count) {
    if (step->plan->shared) so_op_parallel(step->plan->call, body, step, count, step->plan->packs * L * 8);
    else body(step, 0, count, 0);
}

static void FFT(level_part)(const void *context, i64 begin, i64 end, int worker) {
    const FFT(step) *step = context;
    const i64 packs = step->plan->packs / step->nodes, part = packs / FFT(radix)(packs);
    for (i64 k = begin / part; k * part < end; k++)
        (step->backwards ? FFT(join) : FFT(split))(step->plan, step->z + k * packs, packs, 2 * step->nodes + k,
                                                   so_most(begin - k * part, 0), so_least(end - k * part, part));
}

static void FFT(subtrees)(const void *context, i64 begin, i64 end, int worker) {
    const FFT(step) *step = context;
    const i64 packs = step->plan->packs / step->nodes;
    for (i64 k = begin; k < end; k++)
        FFT(descend)(step->plan, step->z + k * packs, step->filter ? step->filter + k * packs : 0, packs,
                     2 * step->nodes + k);
}

/* `descend` from the level that has this many nodes. Threads share its passes until each has subtrees of its own. */
static void FFT(transform)(const FFT(plan) *plan, Pack *z, const Pack *filter, i64 nodes) {
    FFT(step) step = {.plan = plan, .z = z, .filter = filter, .nodes = nodes};
    const i64 packs = plan->packs / nodes;
    if (!plan->shared || packs == L || nodes >= 4 * plan->call->runtime->threads) {
        FFT(share)(&step, FFT(subtrees), nodes);
        return;
    }
    const int radix = FFT(radix)(packs);
    FFT(share)(&step, FFT(level_part), plan->packs / radix);
    FFT(transform)(plan, z, filter, nodes * radix);
    step.backwards = 1;
    if (filter) FFT(share)(&step, FFT(level_part), plan->packs / radix);
}

SO_INLINE V FFT(gather)(const FFT(step) *step, i64 at) {
    if (at >= step->count) return (V){0};
    const T *values = step->values + at * step->stride;
    if (at + L <= step->count && step->stride == 1) return SO_NAME(so_load, V)(values);
    if (at + L <= step->count) return SO_JOIN(SO_EACH_, L)(V, lane, values[lane * step->stride]);
    V last = {0};
    for (i64 lane = 0; lane < step->count - at; lane++) last[lane] = values[lane * step->stride];
    return last;
}

static void FFT(load_part)(const void *context, i64 begin, i64 end, int worker) {
    const FFT(step) step = *(const FFT(step) *)context;
    const i64 half = step.plan->packs * L;
    V largest = {0};
    for (i64 j = begin; j < end; j++) {
        const Pack p = step.z[j] = (Pack){FFT(gather)(&step, j * L), FFT(gather)(&step, half + j * L)};
        largest = AT_LEAST(largest, AT_LEAST(ABS(p.re), ABS(p.im)));
    }
    so_note_size(step.largest, SO_NAME(so_reduce_maximum, V)(largest));
}

/* Transforms `count` coefficients, followed by zeros, into z. With `filter`, z is their product with that.
 * Returns the greatest size among them, if none is NaN. */
static f64 FFT(apply)(const FFT(plan) *plan, Pack *z, const Pack *filter, const T *values, i64 count, i64 stride) {
    u64 largest = 0;
    const FFT(step) step = {.plan = plan, .z = z, .values = (T *)values, .count = count, .stride = stride, .largest = &largest};
    FFT(share)(&step, FFT(load_part), plan->packs);
    FFT(transform)(plan, z, filter, 1);
    return so_noted_size(largest);
}

SO_INLINE void FFT(put)(const FFT(step) *step, i64 at, V v) {
    if (at >= 0 && at + L <= step->count) SO_NAME(so_store, V)(step->values + at, v);
    else for (i64 lane = so_most(-at, 0); lane < so_least(step->count - at, L); lane++) step->values[at + lane] = v[lane];
}

static void FFT(store_part)(const void *context, i64 begin, i64 end, int worker) {
    const FFT(step) step = *(const FFT(step) *)context;
    const i64 half = step.plan->packs * L;
    const T scale = (T)1 / (T)half;
    V largest = {0};
    for (i64 j = begin; j < end; j++) {
        const V re = step.z[j].re * scale, im = step.z[j].im * scale;
        largest = SO_NAME(so_maximum, V)(SO_NAME(so_maximum, V)(ABS(re), ABS(im)), largest);
        FFT(put)(&step, j * L - step.first, re), FFT(put)(&step, half + j * L - step.first, im);
    }
    so_note_size(step.largest, SO_NAME(so_reduce_maximum, V)(largest));
}

/* Reads `count` coefficients of a product, from `first` on. Returns the greatest size of any, read or not, or NaN. */
static f64 FFT(store)(const FFT(plan) *plan, Pack *z, i64 first, i64 count, T *out) {
    u64 largest = 0;
    const FFT(step) step = {.plan = plan, .z = z, .values = out, .first = first, .count = count, .largest = &largest};
    FFT(share)(&step, FFT(store_part), plan->packs);
    return so_noted_size(largest);
}

#undef FFT
#undef Pack
#undef FMA
#undef ABS
#undef AT_LEAST
#undef SPLAT
#undef UNROLL
#endif

/* out[i] = the sum over j of a[start + i - j] * v[j], along the last axis: a window of the full convolution.
 * It is summed directly, or with PARAM_fft by overlap-save if that promises to be quicker. The outputs that the
 * transform's rounding would swamp are then summed directly all the same. */
#include "batch.h"
#define T TYPE_out
#define RANK (NDIM_out - 1)
#ifdef VECTOR_out
#define V VECTOR_out
#define L LANES_out
#define ADD_PRODUCT(sum, a, b) sum = SO_NAME(so_fma, V)(a, b, sum)
#else
typedef T SO_OWN(vector) __attribute__((vector_size(SO_VECTOR_BYTES)));
#define V SO_OWN(vector)
#define L ((i64)(SO_VECTOR_BYTES / sizeof(T)))
#define ADD_PRODUCT(sum, a, b) sum += (a) * (b)
#endif
typedef SO_UNALIGNED(T, sizeof(V)) SO_OWN(unaligned);
#define AT(pointer) (*(SO_OWN(unaligned) *)(pointer))

/* The direct sum takes a tile of the outputs and a run of the taps at a time, and ROWS vectors in registers. */
#define TILE 1024
#define TAPS 512
#define ROWS 8

typedef struct { const T *data; i64 length, stride; } SO_OWN(signal);
typedef struct { SO_OWN(signal) x, taps; } SO_OWN(pair);

SO_INLINE SO_OWN(pair) SO_OWN(operands)(const so_args *args, i64 entry, int swapped) {
    const SO_OWN(signal) a = {SO_ENTRY(args, a, 1, out, RANK, entry), args->a.shape[NDIM_a - 1], args->a.strides[NDIM_a - 1]};
    const SO_OWN(signal) v = {SO_ENTRY(args, v, 1, out, RANK, entry), args->v.shape[NDIM_v - 1], args->v.strides[NDIM_v - 1]};
    return swapped ? (SO_OWN(pair)){v, a} : (SO_OWN(pair)){a, v};
}

/* out[i] gets, or with `adding` gains, the dot product of x + i and `taps`, for `rows` vectors of outputs. */
SO_INLINE void SO_OWN(slide)(T *out, const T *x, const T *taps, i64 count, int rows, int adding) {
    V sums[ROWS];
    _Pragma("GCC unroll 8") for (int r = 0; r < rows; r++) sums[r] = (V){0};
    for (i64 j = 0; j < count; j++) {
        const V tap = taps[j] - (V){0};
        _Pragma("GCC unroll 8") for (int r = 0; r < rows; r++) ADD_PRODUCT(sums[r], tap, AT(x + j + r * L));
    }
    _Pragma("GCC unroll 8") for (int r = 0; r < rows; r++) {
        if (adding) sums[r] += AT(out + r * L);
        AT(out + r * L) = sums[r];
    }
}

SO_INLINE T SO_OWN(dot)(const T *x, const T *taps, i64 count) {
    i64 j = 0;
    T sum = 0;
    if (count >= 2 * L) {
        V even = {0}, odd = {0};
        for (; j + 2 * L <= count; j += 2 * L) {
            ADD_PRODUCT(even, AT(x + j), AT(taps + j));
            ADD_PRODUCT(odd, AT(x + j + L), AT(taps + j + L));
        }
        even += odd;
        for (int lane = 0; lane < L; lane++) sum += even[lane];
    }
    for (; j < count; j++) sum += x[j] * taps[j];
    return sum;
}

SO_INLINE int SO_OWN(all_nan)(const T *values, i64 count) {
    for (i64 i = 0; i < count; i++)
        if (values[i] == values[i]) return 0;
    return 1;
}

SO_INLINE int SO_OWN(all_zero)(SO_OWN(signal) s, i64 begin, i64 end) {
    while (begin < end && s.data[begin * s.stride] == 0) begin++;
    return begin >= end;
}

/* Up to TILE outputs, which are those from `first` on of the full convolution. If all is known to be `finite`, runs of
 * zeros are passed over. */
static void SO_OWN(tile)(SO_OWN(pair) p, i64 first, i64 count, T *out, int finite) {
    T reversed[TAPS], padded[TILE + TAPS];
    const i64 least = so_most(first - p.x.length + 1, 0), most = so_least(first + count, p.taps.length);
    if (least >= most) __builtin_memset(out, 0, count * sizeof(T));
    for (i64 from = least; from < most && (from == least || !SO_OWN(all_nan)(out, count)); from += TAPS) {
        const i64 taps = so_least(most - from, TAPS), base = first - from - taps + 1, span = count + taps - 1;
        const i64 left = so_most(-base, 0), right = so_least(p.x.length - base, span);
        const int adding = from > least, inside = left == 0 && right == span;
        if (finite && adding && (SO_OWN(all_zero)(p.x, base + left, base + right) || SO_OWN(all_zero)(p.taps, from, from + taps)))
            continue;
        for (i64 j = 0; j < taps; j++) reversed[j] = p.taps.data[(from + taps - 1 - j) * p.taps.stride];
        const T *x = inside && p.x.stride == 1 ? p.x.data + base : padded;
        if (x == padded) {
            __builtin_memset(padded, 0, left * sizeof(T));
            __builtin_memset(padded + right, 0, (span - right) * sizeof(T));
            if (p.x.stride == 1) __builtin_memcpy(padded + left, p.x.data + base + left, (right - left) * sizeof(T));
            else for (i64 j = left; j < right; j++) padded[j] = p.x.data[(base + j) * p.x.stride];
        }
        /* Padding times a tap that is not finite would make a NaN where there should be none. */
        int padding_counts = 0;
        for (i64 j = 0; j < taps && !inside; j++) padding_counts |= reversed[j] - reversed[j] != 0;
        i64 i = 0;
        if (!padding_counts) {
            for (; i + ROWS * L <= count; i += ROWS * L) SO_OWN(slide)(out + i, x + i, reversed, taps, ROWS, adding);
            if (taps < 8 * L) {
                for (; i + L <= count; i += L) SO_OWN(slide)(out + i, x + i, reversed, taps, 1, adding);
            }
        }
        for (; i < count; i++) {
            const i64 low = so_most(left - i, 0), high = so_least(right - i, taps);
            out[i] = (adding ? out[i] : 0) + SO_OWN(dot)(x + i + low, reversed + low, high - low);
        }
    }
}

/* The outputs from `begin` to `end` of each entry from `entry` on, in tiles. */
typedef struct { const so_args *args; i64 entry, begin, end, tiles; } SO_OWN(tiling);

static void SO_OWN(tiles)(const void *context, i64 begin, i64 end, int worker) {
    const SO_OWN(tiling) *t = context;
    const so_args *args = t->args;
    const int swapped = args->v.shape[NDIM_v - 1] > args->a.shape[NDIM_a - 1];
    for (i64 item = begin; item < end; item++) {
        const i64 entry = t->entry + item / t->tiles, at = t->begin + item % t->tiles * TILE;
        SO_OWN(tile)(SO_OWN(operands)(args, entry, swapped), *args->start.data + at, so_least(t->end - at, TILE),
                     args->out.data + entry * args->out.shape[RANK] + at, 0);
    }
}

static void SO_OWN(directly)(const so_args *args, i64 entry, i64 entries, i64 begin, i64 end, int threaded) {
    const SO_OWN(tiling) tiling = {args, entry, begin, end, (end - begin + TILE - 1) / TILE};
    const i64 taps = so_least(args->a.shape[NDIM_a - 1], args->v.shape[NDIM_v - 1]);
    const i64 work = so_times(entries * (end - begin + L), taps + L) / L;
    SO_PARALLEL(args, SO_OWN(tiles), &tiling, entries * tiling.tiles, threaded ? work : 0);
}

#if PARAM_fft
#define SO_FFT_SINGLE PARAM_single
#include "fft.h"
#define FFT(name) SO_NAME(so_fft_##name, T)

/* Each entry's outputs are cut into `blocks` of `step`, each of which is one transform of `size`. */
typedef struct { const so_args *args; i64 size, step, blocks; int swapped; FFT(plan) plan; } SO_OWN(job);

/* Finds the cheapest size of transform for lengths n >= m. False if the direct sum is cheaper still. A cost counts
 * the direct sum's multiplications. `same` says whether v and a are the same for every entry. */
static int SO_OWN(choose)(SO_OWN(job) *job, i64 entries, i64 n, i64 m, i64 count, const int *same) {
    const i64 start = *job->args->start.data, whole = so_most(so_most(n + m - 1 - start, start + count), n);
    const int shorter = job->swapped;
    f64 least = (f64)entries * so_least(count, n) * m;
    job->size = 0;
    for (i64 size = 2 * L * L; 16 + 2 * size <= job->args->common.size; size *= 2) {
        if (size < m) continue;
        const i64 step = size >= whole ? count : size - m + 1, blocks = (count + step - 1) / step;
        /* With one block, either operand can serve as the taps, whose spectrum is kept. */
        const int taps = size >= whole && !same[shorter] ? !shorter : shorter, levels = __builtin_ctzll(size);
        const f64 transforms = 2.0 * entries * blocks + (same[taps] ? 1 : entries);
        const f64 cost = 2000 * L + transforms * size * (levels + 2 * so_most(levels - 13, 0) + 2);
        if (cost < least) least = cost, job->size = size, job->step = step, job->blocks = blocks, job->swapped = taps;
        if (size >= whole) break;
    }
    return job->size != 0;
}

/* A block's outputs, which start at `first` of the full convolution of `p`. One is swamped if the sizes of its terms
 * add up to less than `floor`. */
typedef struct { SO_OWN(pair) p; i64 first, count; T *out, floor; } SO_OWN(result);

/* Whether the terms of output `at` that lie near tap `centre` reach the floor. */
SO_INLINE int SO_OWN(outweighs)(const SO_OWN(pair) *p, i64 at, i64 centre, i64 reach, T floor) {
    const i64 least = so_most(at - p->x.length + 1, 0), most = so_least(at + 1, p->taps.length);
    const i64 from = so_most(so_least(centre - reach, most - 2 * reach), least), to = so_least(from + 2 * reach, most);
    T total = 0;
    for (i64 j = from; j < to; j++) {
        total += __builtin_fabs(p->taps.data[j * p->taps.stride] * p->x.data[(at - j) * p->x.stride]);
        if (total >= floor) return 1;
    }
    return 0;
}

/* Cuts the zeros off both ends of a signal, and finds its `peak`. Returns how many went from the front. */
static i64 SO_OWN(trim)(SO_OWN(signal) *s, i64 *peak) {
    i64 cut = 0;
    while (s->length > 1 && s->data[(s->length - 1) * s->stride] == 0) s->length--;
    while (s->length > 1 && *s->data == 0) s->data += s->stride, s->length--, cut++;
    f64 largest = -1;
    for (i64 j = 0; j < s->length; j++)
        if (__builtin_fabs(s->data[j * s->stride]) > largest) largest = __builtin_fabs(s->data[j * s->stride]), *peak = j;
    return cut;
}

/* The first of the outputs from `i` to `end` that is below the floor, or `end`. */
SO_INLINE i64 SO_OWN(next_small)(const T *out, i64 i, i64 end, T floor) {
#define SIZES(k) SO_NAME(so_abs, V)(AT(out + i + (k) * L))
#define LEAST SO_NAME(so_at_most, V)
#define ALL_ABOVE(sizes) SO_NAME(so_all_less, V)(floor - (V){0}, sizes)
    while (i + 4 * L <= end && ALL_ABOVE(LEAST(LEAST(SIZES(0), SIZES(1)), LEAST(SIZES(2), SIZES(3))))) i += 4 * L;
    while (i + L <= end && ALL_ABOVE(SIZES(0))) i += L;
    while (i < end && __builtin_fabs(out[i]) >= floor) i++;
    return i;
}

/* Sums the swamped outputs of some tiles. Most small ones are not: their terms cancel, as a few of those show. */
static void SO_OWN(mend)(const void *context, i64 begin, i64 end, int worker) {
    const SO_OWN(result) r = *(const SO_OWN(result) *)context;
    const i64 reach = 8 + (i64)__builtin_sqrt((f64)r.p.taps.length) / 8;
    SO_OWN(pair) p = r.p;
    i64 first = r.first, peak_of_x = -1, peak_of_taps = 0;
    for (i64 tile = begin; tile < end; tile++) {
        const i64 stop = so_least((tile + 1) * TILE, r.count);
        i64 from = 0, to = 0;
        for (i64 i = tile * TILE; (i = SO_OWN(next_small)(r.out, i, stop, r.floor)) < stop; i++) {
            if (SO_OWN(outweighs)(&r.p, r.first + i, 0, reach, r.floor)) continue;
            if (so_least(r.first + i, r.p.x.length + r.p.taps.length - r.first - i) < reach) {
                SO_OWN(tile)(r.p, r.first + i, 1, r.out + i, 1); /* so near an end that it has only a few terms */
                continue;
            }
            if (peak_of_x < 0) first -= SO_OWN(trim)(&p.x, &peak_of_x) + SO_OWN(trim)(&p.taps, &peak_of_taps);
            if (SO_OWN(outweighs)(&p, first + i, peak_of_taps, reach, r.floor) ||
                SO_OWN(outweighs)(&p, first + i, first + i - peak_of_x, reach, r.floor))
                continue;
            /* Swamped outputs come in runs, so a whole set of registers goes along with this one. */
            if (i > to && to > from) SO_OWN(tile)(p, first + from, to - from, r.out + from, 1);
            from = i > to || to == from ? i : from, to = so_least(i + ROWS * L, stop), i = to - 1;
        }
        if (to > from) SO_OWN(tile)(p, first + from, to - from, r.out + from, 1);
    }
}

/* The first 16 elements of `room` say which taps it has the spectrum of, and how large they are. That follows, and
 * then the transform. */
static void SO_OWN(block)(const SO_OWN(job) *job, i64 item, T *room) {
    const so_args *args = job->args;
    const i64 entry = item / job->blocks, at = item % job->blocks * job->step, length = args->out.shape[RANK];
    const i64 count = so_least(length - at, job->step), first = *args->start.data + at;
    const SO_OWN(pair) p = SO_OWN(operands)(args, entry, job->swapped);
    FFT(pack) *filter = (FFT(pack) *)(room + 16), *z = filter + job->plan.packs;
    if (*(const T **)room != p.taps.data) room[8] = FFT(apply)(&job->plan, filter, 0, p.taps.data, p.taps.length, p.taps.stride);
    *(const T **)room = p.taps.data;
    const i64 left = so_most(first - p.taps.length + 1, 0), right = so_least(first + count, p.x.length);
    const SO_OWN(signal) x = {p.x.data + left * p.x.stride, right - left, p.x.stride};
    T *const out = args->out.data + entry * length + at;
    const f64 term = room[8] * FFT(apply)(&job->plan, z, filter, x.data, x.length, x.stride);
    const f64 largest = FFT(store)(&job->plan, z, first - left, count, out);
    /* A NaN or inf among the inputs reaches the whole block, and so may an overflow. */
    if (largest - largest != 0) {
        SO_OWN(directly)(args, entry, 1, at, at + count, job->plan.shared);
        return;
    }
    /* Each output is off by a rounding of the largest, or where all cancel, of a random sum of the terms. */
    const f64 spread = term / 4 * __builtin_sqrt((f64)x.length * p.taps.length / job->size);
    const SO_OWN(result) result = {{x, p.taps}, first - left, count, out, (T)((largest + spread) / PARAM_most_loss)};
    SO_PARALLEL(args, SO_OWN(mend), &result, (count + TILE - 1) / TILE, job->plan.shared ? count * 8 : 0);
}

static void SO_OWN(blocks)(const void *context, i64 begin, i64 end, int worker) {
    const SO_OWN(job) *job = context;
    for (i64 item = begin; item < end; item++) SO_OWN(block)(job, item, job->args->own.data + worker * job->args->own.size);
}

SO_INLINE int SO_OWN(same_for_all)(const i64 *shape, const i64 *strides, int rank) {
    for (int axis = 0; axis < rank; axis++)
        if (shape[axis] > 1 && strides[axis] != 0) return 0;
    return 1;
}

static int SO_OWN(by_fft)(const so_args *args, i64 entries) {
    const i64 n = args->a.shape[NDIM_a - 1], m = args->v.shape[NDIM_v - 1], count = args->out.shape[RANK];
    const int same[2] = {SO_OWN(same_for_all)(args->v.shape, args->v.strides, NDIM_v - 1),
                         SO_OWN(same_for_all)(args->a.shape, args->a.strides, NDIM_a - 1)};
    SO_OWN(job) job;
    job.args = args, job.swapped = m > n;
    if (!SO_OWN(choose)(&job, entries, so_most(n, m), so_least(n, m), count, same)) return 0;
    const i64 items = entries * job.blocks;
    const int shared = 16 + 2 * job.size > args->own.size || (items < args->threads && job.size >= 1 << 15);
    FFT(prepare)(&job.plan, args->call, job.size, shared, (so_twiddle *)args->twiddles.data);
    if (shared) {
        *(const T **)args->common.data = 0;
        for (i64 item = 0; item < items; item++) SO_OWN(block)(&job, item, args->common.data);
    } else {
        for (int worker = 0; worker < args->threads; worker++) *(const T **)(args->own.data + worker * args->own.size) = 0;
        SO_PARALLEL(args, SO_OWN(blocks), &job, items, items * job.size * 32 / L);
    }
    return 1;
}
#endif

static int SO_OWN(run)(const so_args *args) {
    const i64 entries = so_entries(args->out.shape, RANK), count = args->out.shape[RANK];
    if (!entries || !count) return 0;
#if PARAM_fft
    if (so_least(args->a.shape[NDIM_a - 1], args->v.shape[NDIM_v - 1]) > PARAM_most_direct && SO_OWN(by_fft)(args, entries))
        return 0;
#endif
    SO_OWN(directly)(args, 0, entries, 0, count, 1);
    return 0;
}

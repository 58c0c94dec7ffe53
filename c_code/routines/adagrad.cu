/* Adagrad on the rows of some bags, one position after another. See symop/nn/adagrad.py for the operands.
 *
 * The positions are sorted by their row, keeping their order. One warp then takes each distinct row through all
 * of its updates. It holds the first columns in registers, and fetches each gradient during the update before.
 */
#include "radix_sort.cuh"

typedef TYPE_param T;
constexpr bool ROWWISE = NDIM_moment == 1;
/* The most columns that a lane holds. */
constexpr int HELD = 16 / sizeof(T);

SO_INLINE i64 row_width(const so_args *a) {
    i64 width = 1;
    for (int axis = 1; axis < NDIM_param; axis++) width *= a->param.shape[axis];
    return width;
}

SO_INLINE void copy_tables(const so_block &block, const so_args *a) {
    const i64 size = a->param.shape[0], cells = size * row_width(a);
    if (!INPLACE_new_param) so_copy(block, a->new_param.data, a->param.data, cells);
    if (!INPLACE_new_moment) so_copy(block, a->new_moment.data, a->moment.data, ROWWISE ? size : cells);
}

SO_INLINE void sort_rows(const so_block &block, const so_args *a) {
    so_sort_keys(block, a->rows.data, a->rows.shape[0], so_key_bits(a->param.shape[0]), a->pairs.data);
}

SO_INLINE T sum_of_lanes(T value) {
#pragma unroll
    for (int distance = 1; distance < SO_WARP; distance *= 2) value += so_shuffle_xor(value, distance);
    return value;
}

/* A lane's columns of a row: the first in registers, and the rest in memory. */
struct columns {
    T *grads, *params, *moments;
    const T *grad;
    T *param, *moment, weight, decay;
    int lane, held;
    i64 width;

    /* Calls visit(the bag's gradient, the row's, param, moment) for each. */
    template <class Visit> SO_INLINE void operator()(Visit visit) const {
        const auto column = [&](T u, T &p, T &m) { visit(u, PARAM_decays ? u * weight + p * decay : u * weight, p, m); };
#pragma unroll
        for (int c = 0; c < HELD; c++)
            if (c * SO_WARP < held) column(grads[c], params[c], moments[c]);
        for (i64 j = HELD * SO_WARP + lane; j < width; j += SO_WARP) column(grad[j], param[j], moment[ROWWISE ? 0 : j]);
    }
};

/* All the updates of the row whose sorted positions start at `first`. A whole warp calls it. */
SO_INLINE void update_row(const so_args *a, so_pairs sorted, i64 first) {
    const i64 count = a->rows.shape[0], width = row_width(a), row = (i64)sorted.keys[first];
    const int lane = SO_THREAD % SO_WARP, held = (int)so_least(width, HELD * SO_WARP) - lane;
    const T lr = *a->lr.data, eps = *a->eps.data, decay = *a->decay.data;
    T *const param = a->new_param.data + row * width, *const moment = a->new_moment.data + row * (ROWWISE ? 1 : width);
    const auto load = [&](T *to, const T *from) {
#pragma unroll
        for (int c = 0; c < HELD; c++) to[c] = c * SO_WARP < held ? from[c * SO_WARP + lane] : 0;
    };
    T params[HELD], moments[HELD] = {}, grads[HELD], next_grads[HELD], row_moment = ROWWISE ? *moment : 0;
    load(params, param);
    if (!ROWWISE) load(moments, moment);

    for (int steps = SO_WARP; steps == SO_WARP; first += SO_WARP) {
        /* Each lane looks up one of the next positions. */
        const bool own = first + lane < count && (i64)sorted.keys[first + lane] == row;
        const i64 position = own ? sorted.positions[first + lane] : 0, bag = own ? a->bags.data[position] : 0;
        const T own_weight = own ? a->weights.data[position * a->weights.strides[0]] : 0;
        steps = __popc(__ballot_sync(SO_ALL_LANES, own));
        const T *next = a->grad.data + __shfl_sync(SO_ALL_LANES, bag, 0) * width;
        if (steps) load(next_grads, next);
        for (int step = 0; step < steps; step++) {
            const T *const grad = next, weight = __shfl_sync(SO_ALL_LANES, own_weight, step);
#pragma unroll
            for (int c = 0; c < HELD; c++) grads[c] = next_grads[c];
            if (step + 1 < steps) {
                next = a->grad.data + __shfl_sync(SO_ALL_LANES, bag, step + 1) * width;
                load(next_grads, next);
            }

            const columns along_row = {grads, params, moments, grad, param, moment, weight, decay, lane, held, width};
#ifdef TYPE_weights_grad
            T product = 0;
            along_row([&](T u, T, T &p, T &) { product += u * p; });
            product = sum_of_lanes(product);
            if (lane == step) a->weights_grad.data[position] = product;
#endif
            if constexpr (ROWWISE) {
                T squares = 0;
                along_row([&](T, T g, T &, T &) { squares += g * g; });
                row_moment += sum_of_lanes(squares) / (T)so_most(width, 1);
                const T scale = sqrt(row_moment) + eps;
                along_row([&](T, T g, T &p, T &) { p -= lr * g / scale; });
            } else {
                along_row([&](T, T g, T &p, T &m) {
                    const T sum = m + g * g;
                    p -= lr * g / (sqrt(sum) + eps), m = sum;
                });
            }
        }
    }
#pragma unroll
    for (int c = 0; c < HELD; c++) {
        if (c * SO_WARP >= held) continue;
        param[c * SO_WARP + lane] = params[c];
        if (!ROWWISE) moment[c * SO_WARP + lane] = moments[c];
    }
    __syncwarp(); /* a shuffle orders no memory, and every lane has read this */
    if (ROWWISE && lane == 0) *moment = row_moment;
}

SO_INLINE void update_rows(const so_block &block, const so_args *a) {
    constexpr int WARPS = SO_THREADS / SO_WARP;
    const i64 count = a->rows.shape[0];
    const so_pairs sorted = so_pairs_in(a->pairs.data, count);
    for (i64 first = block.index * WARPS + SO_THREAD / SO_WARP; first < count; first += block.count * WARPS)
        if (first == 0 || sorted.keys[first] != sorted.keys[first - 1]) update_row(a, sorted, first);
}

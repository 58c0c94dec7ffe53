/* Strided matrices, and batches of them, for the GPU's routines. */
#pragma once

#include "device.cuh"

SO_INLINE i64 so_pieces(i64 count, i64 each) { return (count + each - 1) / each; }

/* a * b + c, fused whatever the compiler's flags say. Integers wrap around. */
template <class T> SO_INLINE T so_multiply_add(T a, T b, T c) { return so_add{}(so_multiply{}(a, b), c); }
SO_INLINE f32 so_multiply_add(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }
SO_INLINE f64 so_multiply_add(f64 a, f64 b, f64 c) { return fma(a, b, c); }

template <class T> struct so_view {
    T *data;
    i64 row, column;

    SO_INLINE T &operator()(i64 i, i64 j) const { return data[i * row + j * column]; }
    SO_INLINE so_view from(i64 i, i64 j) const { return {data + i * row + j * column, row, column}; }
    SO_INLINE so_view transposed() const { return {data, column, row}; }
    SO_INLINE so_view<const T> constant() const { return {data, row, column}; }
};

/* A matrix for each entry of a batch with RANK axes. The entries are counted in C order. */
template <class T, int RANK> struct so_views {
    so_view<T> first;
    i64 lengths[RANK + 1], steps[RANK + 1];

    /* `strides` has the batch's axes, with 0 where the operand broadcasts, and then the matrix's two. */
    SO_INLINE so_views(T *data, const i64 *batch, const i64 *strides) : first{data, strides[RANK], strides[RANK + 1]} {
#pragma unroll
        for (int axis = 0; axis < RANK; axis++) lengths[axis] = batch[axis], steps[axis] = strides[axis];
    }

    SO_INLINE so_views with(so_view<T> view) const {
        so_views changed = *this;
        changed.first = view;
        return changed;
    }
    SO_INLINE so_views from(i64 i, i64 j) const { return with(first.from(i, j)); }
    SO_INLINE so_views transposed() const { return with(first.transposed()); }

    SO_INLINE i64 count() const {
        i64 entries = 1;
#pragma unroll
        for (int axis = 0; axis < RANK; axis++) entries *= lengths[axis];
        return entries;
    }

    SO_INLINE so_view<T> operator[](i64 entry) const {
        i64 offset = 0;
#pragma unroll
        for (int axis = RANK - 1; axis > 0; axis--) offset += entry % lengths[axis] * steps[axis], entry /= lengths[axis];
        if constexpr (RANK > 0) offset += entry * steps[0];
        return {first.data + offset, first.row, first.column};
    }
};

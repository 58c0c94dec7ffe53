/* What blockgemv.cu and blockger.cu share: loads and stores of up to 16 bytes at once. */
#pragma once

#include "radix_sort.cuh"

template <class T, int N> struct alignas(N * sizeof(T)) so_packed {
    T at[N];
};

template <int N, class T> SO_INLINE so_packed<T, N> so_load_packed(const T *from) {
    return *(const so_packed<T, N> *)from;
}
template <int N, class T> SO_INLINE void so_store_packed(T *to, so_packed<T, N> value) {
    *(so_packed<T, N> *)to = value;
}

/* Whether 16 bytes can be loaded at `data`, and at any multiples from it of the counts that `counts` ORs. */
template <class T> SO_INLINE bool so_can_pack(const T *data, i64 counts) {
    return ((u64)data | (u64)counts * sizeof(T)) % 16 == 0;
}

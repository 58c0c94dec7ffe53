/* Checks of the arrays that a caller in C hands to an exported function or to a cfunc. */
#pragma once

#include "program.h"

/* What the caller is told. symop/export/messages.py has the same list. */
enum {
    SO_SUCCESS, SO_BAD_ARGUMENT, SO_BAD_SHAPE, SO_BAD_INDEX, SO_BAD_VALUE, SO_BAD_MATRIX, SO_SMALL_WORKSPACE,
    SO_TOO_BIG
};

enum { SO_INPUT, SO_SHARED, SO_UPDATED, SO_OUTPUT, SO_LATE_OUTPUT };

/* A function's arrays come in the order of so_call.shapes: inputs, shared variables, outputs. */
typedef struct {
    const char *name;
    int role, ndim, item_bytes;
} so_array;

#define SO_MOST_BYTES (sizeof(void *) < 8 ? (i64)__PTRDIFF_MAX__ : ((i64)1 << 56) - 1)

/* The size of an array, or -1 if a length is negative or no memory could hold it. */
SO_INLINE i64 so_bytes_of(const so_array *array, const i64 *shape) {
    i64 bytes = array->item_bytes, empty = 0;
    for (int axis = 0; axis < array->ndim; axis++) {
        if (shape[axis] == 0) empty = 1;
        else if (shape[axis] < 0 || __builtin_mul_overflow(bytes, shape[axis], &bytes)) return -1;
    }
    return bytes > SO_MOST_BYTES ? -1 : empty ? 0 : bytes;
}

/* Fills in the sizes of the first `count` arrays. Returns the number of an impossible one, or -1. */
SO_INLINE int so_measure(const so_array *arrays, int count, const i64 *shapes, i64 *bytes) {
    for (int i = 0; i < count; shapes += arrays[i++].ndim)
        if ((bytes[i] = arrays[i].role == SO_LATE_OUTPUT ? 0 : so_bytes_of(&arrays[i], shapes)) < 0) return i;
    return -1;
}

SO_INLINE int so_overlap(const void *a, i64 a_bytes, const void *b, i64 b_bytes) {
    const u64 from_a = (__UINTPTR_TYPE__)a, from_b = (__UINTPTR_TYPE__)b;
    return a_bytes && b_bytes && from_a < from_b + (u64)b_bytes && from_b < from_a + (u64)a_bytes;
}

/* Returns the number of an array that is null or misaligned, or -1. */
SO_INLINE int so_find_unusable(const so_array *arrays, int count, void *const *data, const i64 *bytes) {
    for (int i = 0; i < count; i++)
        if (bytes[i] && (!data[i] || (__UINTPTR_TYPE__)data[i] & (unsigned)(arrays[i].item_bytes - 1))) return i;
    return -1;
}

/* Returns the number of an argument that overlaps array `*other` while one of them is written, or -1. */
SO_INLINE int so_find_overlap(const so_array *arrays, int count, void *const *data, const i64 *bytes, int *other) {
    for (int i = 0; i < count; i++) {
        const int role = arrays[i].role;
        for (int j = 0; j < count && (role == SO_INPUT || role == SO_OUTPUT); j++)
            if (j != i && (role == SO_OUTPUT || arrays[j].role == SO_UPDATED) &&
                so_overlap(data[i], bytes[i], data[j], bytes[j]))
                return *other = j, i;
    }
    return -1;
}

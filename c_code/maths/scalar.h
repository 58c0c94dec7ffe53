/* The scalar functions of generated code, so_NAME_T, with NumPy's and SciPy's results for every input. */
#pragma once

#define SO_PASTE(a, b) a##b
#define SO_JOIN(a, b) SO_PASTE(a, b)

/* device.cuh has its own forms of these. */
#ifndef SO_DEVICE
#include "types.h"

/* For long functions: compiled once however often they are called, and not at all if they are not. */
#define SO_OUTLINE static __attribute__((noinline, unused))
#define SO_TABLE static const __attribute__((unused))
#define SO_MATH(name) __builtin_##name
#define SO_UNROLL_10 _Pragma("GCC unroll 10")

#if defined(__FMA__) || defined(__aarch64__) || defined(__FP_FAST_FMA)
#define SO_HAS_FMA 1
#else
#define SO_HAS_FMA 0
#endif

double lgamma_r(double x, int *sign); /* lgamma itself writes the sign to a global */

SO_INLINE f64 so_lgamma(f64 x) {
    int sign;
    return lgamma_r(x, &sign);
}
#endif

#define SO_PI 3.14159265358979323846
#define SO_LN2 0.693147180559945309417

#include "scalar_special.h"

#define SCALAR(name) SO_JOIN(so_##name##_, Elem)
#define SO_BITS 8
#include "scalar_width.h"
#define SO_BITS 16
#include "scalar_width.h"
#define SO_BITS 32
#include "scalar_width.h"
#define SO_BITS 64
#include "scalar_width.h"
#undef SCALAR

#define Words u64
#define Reals f64
#include "random.h"

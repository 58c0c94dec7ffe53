/* The determinant of a matrix from its LU factors, with no overflow or underflow on the way. */
#ifndef SYMOP_PIVOT_PRODUCT_H
#define SYMOP_PIVOT_PRODUCT_H

#include "kernels.h"

/* The number value * 2^exponent. */
typedef struct { f64 value; i64 exponent; } so_scaled;

SO_INLINE so_scaled so_scaled_times(so_scaled x, f64 factor) {
    const f64 product = x.value * factor, size = __builtin_fabs(product);
    if (__builtin_expect(size > 0x1p-500 && size < 0x1p500, 1)) return (so_scaled){product, x.exponent};
    int left = 0, right = 0;
    const f64 value = __builtin_frexp(x.value, &left) * __builtin_frexp(factor, &right);
    return (so_scaled){value, value - value == 0 ? x.exponent + left + right : 0};
}

SO_INLINE f64 so_unscaled(so_scaled x) {
    return x.exponent ? __builtin_ldexp(x.value, (int)so_most(so_least(x.exponent, 4096), -4096)) : x.value;
}

#endif

/* Long products, such as a determinant's, with no overflow or underflow on the way. It is both C and CUDA. */
#pragma once

/* The number value * 2^exponent. */
typedef struct { f64 value; i64 exponent; } so_scaled;

SO_INLINE so_scaled so_scaled_times(so_scaled x, f64 factor) {
    const f64 product = x.value * factor, size = SO_MATH(fabs)(product);
    int left = 0, right = 0;
    if (__builtin_expect(size > 0x1p-500 && size < 0x1p500, 1)) x.value = product;
    else {
        x.value = SO_MATH(frexp)(x.value, &left) * SO_MATH(frexp)(factor, &right);
        x.exponent = x.value - x.value == 0 ? x.exponent + left + right : 0;
    }
    return x;
}

SO_INLINE f64 so_unscaled(so_scaled x) {
    return x.exponent ? SO_MATH(ldexp)(x.value, (int)so_most(so_least(x.exponent, 4096), -4096)) : x.value;
}

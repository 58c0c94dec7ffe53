/* Numbers of about 32 digits, each the sum of two doubles. Part of special.h. */

typedef struct { f64 high, low; } so_wide;

SO_INLINE so_wide so_wide_of(f64 x) {
    so_wide result = {x, 0};
    return result;
}

/* a + b, exactly. */
SO_INLINE so_wide so_wide_sum(f64 a, f64 b) {
    f64 high = a + b, part = high - a;
    so_wide result = {high, (a - (high - part)) + (b - part)};
    return result;
}

SO_OUTLINE so_wide so_wide_add(so_wide a, so_wide b) {
    so_wide sum = so_wide_sum(a.high, b.high);
    return so_wide_sum(sum.high, sum.low + (a.low + b.low));
}

SO_OUTLINE so_wide so_wide_multiply(so_wide a, so_wide b) {
    f64 high = a.high * b.high;
    return so_wide_sum(high, SO_MATH(fma)(a.high, b.high, -high) + (a.high * b.low + a.low * b.high));
}

SO_INLINE so_wide so_wide_plus(so_wide a, f64 b) { return so_wide_add(a, so_wide_of(b)); }
SO_INLINE so_wide so_wide_times(so_wide a, f64 b) { return so_wide_multiply(a, so_wide_of(b)); }

SO_INLINE so_wide so_wide_subtract(so_wide a, so_wide b) {
    b.high = -b.high, b.low = -b.low;
    return so_wide_add(a, b);
}

SO_OUTLINE so_wide so_wide_divide(so_wide a, so_wide b) {
    f64 high = a.high / b.high;
    return so_wide_sum(high, (SO_MATH(fma)(-high, b.high, a.high) + (a.low - high * b.low)) / b.high);
}

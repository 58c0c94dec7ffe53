/* The scaled modified Bessel functions of any real order. Part of special.h. */

#define SO_DEBYE_FROM 30 /* hypot(v, x) */

/* Debye's uniform expansion of ive (sign 1) or kve (sign -1), times exp(shift). */
SO_OUTLINE f64 so_bessel_debye(f64 v, f64 x, f64 sign, f64 shift) {
    f64 radius = so_hypot_f64(v, x), p = v / radius, sum = 0;
    for (int k = 12; k > 0; k--)
        sum = (sum + so_polynomial_f64(p * p, so_debye_table_f64 + k * (k + 1) / 2 - 1, k + 1)) * (sign / radius);
    f64 excess = v * (p / (1 + x / radius)); /* radius - x */
    f64 exponent = sign * (excess - v * so_log1p_f64((v + excess) / x)) + shift;
    f64 half = so_exp_f64(exponent / 2), scale = sign > 0 ? 1 / SO_ROOT_TWO_PI : SO_ROOT_TWO_PI / 2;
    return (1 + sum) * scale / so_sqrt_f64(radius) * half * half;
}

/* kve(v, x) exp(shift), for v >= 0 and a positive x. The trapezoid rule on exp(x - x cosh t) cosh(v t) gives the
 * two orders nearest to 0, and the recurrence, which is stable upwards, the rest. */
SO_OUTLINE f64 so_bessel_k(f64 v, f64 x, f64 shift) {
    if (v * v + x * x >= SO_DEBYE_FROM * SO_DEBYE_FROM) return so_bessel_debye(v, x, -1, shift);
    f64 order = v - (int)v, h = SO_PI * SO_PI / (40 + x), step = so_exp_f64(h), order_step = so_exp_f64(order * h);
    f64 root_step = so_sqrt_f64(step), root = 1, power = 1, below = 0.5, current = 0.5;
    for (int k = 0; k < 3200; k++) {
        root *= root_step, power *= order_step; /* exp(t / 2) and exp(order t) */
        f64 twice_sinh = root - 1 / root, depth = x * twice_sinh * twice_sinh / 2, other = root / power * root;
        if (depth > 42) break;
        f64 weight = so_exp_f64(-depth) / 2;
        current += weight * (power + 1 / power), below += weight * (other + 1 / other);
    }
    current *= h, below *= h;
    for (int k = 0; k < (int)v; k++) {
        f64 next = below + 2 * (order + k) / x * current;
        below = current, current = next;
    }
    return current * so_exp_f64(shift);
}

/* ive(v, x), for v >= 0 and a positive x. */
SO_OUTLINE f64 so_bessel_i(f64 v, f64 x) {
    if (v * v + x * x >= SO_DEBYE_FROM * SO_DEBYE_FROM) return so_bessel_debye(v, x, 1, 0);
    f64 term = 1, sum = 1;
    for (int k = 1; k < 100 && term > SO_NEGLIGIBLE * sum; k++) term *= x * x / (4 * k * (v + k)), sum += term;
    return sum * so_exp_f64(v * (so_log_f64(x) - SO_LN2) - x - so_lgamma(v + 1));
}

SO_INLINE f64 so_kve_f64(f64 v, f64 x) {
    if (v != v || !(x >= 0)) return __builtin_nan("");
    if (x == 0) return __builtin_inf();
    return __builtin_isinf(v) || __builtin_isinf(x) ? __builtin_nan("") : so_bessel_k(so_abs_f64(v), x, 0);
}

SO_OUTLINE f64 so_ive_f64(f64 v, f64 x) {
    f64 order = so_abs_f64(v), whole = so_rint_f64(order), sign = 1 - 2 * so_odd_floor_f64(whole);
    if (!(order < __builtin_inf() && so_abs_f64(x) < __builtin_inf()) || (x < 0 && order != whole))
        return __builtin_nan("");
    int reflected = v < 0 && order != whole;
    if (x == 0) return reflected ? __builtin_nan("") : v == 0;
    f64 result = so_bessel_i(order, so_abs_f64(x));
    if (reflected) result += sign * so_sin_f64(SO_PI * (order - whole)) * (2 / SO_PI) * so_bessel_k(order, x, -2 * x);
    return x < 0 ? sign * result : result;
}

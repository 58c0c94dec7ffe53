/* The inverses of the incomplete gamma and beta functions. Part of special.h.
 *
 * The logarithm of either tail is concave in log(x) for gamma and in logit(x) for beta, so Newton's method
 * converges there from any start.
 */

typedef struct { f64 step; int last; } so_correction;

/* Halley's step towards the lower tail p, or Newton's when far off. `bend` is the slope of the log-kernel. */
SO_OUTLINE so_correction so_quantile_step(so_tail tail, f64 p, f64 bend) {
    f64 logarithm = so_tail_log(tail, p > 0.5), excess = logarithm - so_log_f64(p > 0.5 ? 1 - p : p);
    f64 slope = so_copysign_f64(so_exp_f64(tail.log_kernel - logarithm), 0.5 - p);
    f64 newton = -excess / slope, curve = newton * (bend - slope) / 2;
    so_correction result = {so_abs_f64(curve) < 0.5 ? newton / (1 + curve) : newton,
                            !(so_abs_f64(excess) + so_abs_f64(newton) > 1e-5)};
    return result;
}

SO_OUTLINE f64 so_gammaincinv_f64(f64 a, f64 p) {
    if (!(a >= 0 && p >= 0 && p <= 1)) return __builtin_nan("");
    if (p == 0 || p == 1) return p == 0 ? 0 : __builtin_inf();
    if (a == 0 || __builtin_isinf(a)) return __builtin_nan("");
    /* Wilson and Hilferty's estimate, and a lower bound that is exact for a small x. */
    f64 root = 1 - 1 / (9 * a) + so_ndtri_f64(p) / (3 * so_sqrt_f64(a)), estimate = a * root * root * root;
    if (a > 1e15) return estimate;
    f64 x = so_exp_f64((so_log_f64(p) + (a < SO_SMALL_SHAPE ? so_gammaln_rise(1, a) : so_lgamma(a + 1))) / a);
    if (x < SO_NEGLIGIBLE) return x;
    x = so_maximum_f64(x, estimate);
    for (int i = 0; i < 100; i++) {
        so_correction found = so_quantile_step(so_gamma_tail(a, x), p, a - x);
        x *= so_exp_f64(so_minimum_f64(found.step, 1));
        if (found.last) break;
    }
    return x;
}

/* log(a beta(a, b)), which is small with a. */
SO_INLINE f64 so_log_scaled_beta(f64 a, f64 b, f64 log_beta) {
    return a < SO_SMALL_SHAPE ? so_gammaln_rise(1, a) - so_gammaln_rise(b, a) : so_log_f64(a) + log_beta;
}

SO_OUTLINE f64 so_betaincinv_f64(f64 a, f64 b, f64 p) {
    if (!(a > 0 && b > 0 && p >= 0 && p <= 1)) return __builtin_nan("");
    if (p == 0 || p == 1) return p;
    if (__builtin_isinf(a + b)) return __builtin_nan("");
    /* Bounds on logit(x), of which each is exact far out on its own side. */
    f64 log_beta = so_betaln_f64(a, b), far = 40 + so_log1p_f64(a + b);
    f64 low = (so_log_f64(p) + so_log_scaled_beta(a, b, log_beta)) / a;
    f64 high = -(so_log1p_f64(-p) + so_log_scaled_beta(b, a, log_beta)) / b;
    if (low < -far) return so_exp_f64(low);
    if (high > far) return 1;
    f64 start = low < so_log_f64((a + 1) / (b + 1)) ? low : high;
    if (a > 1 && b > 1) { /* logit(x) is nearly normal, with some skew */
        f64 z = so_ndtri_f64(p), u = 1 / (a - 0.5), v = 1 / (b - 0.5);
        start = so_log_f64(v / u) + z * so_sqrt_f64(u + v) + (z * z - 1) * (v - u) / 6;
    }
    f64 least = so_exp_f64(low), most = so_exp_f64(high), odds = so_exp_f64(start);
    for (int i = 0; i < 100; i++) {
        odds = so_minimum_f64(so_maximum_f64(odds, least), most);
        f64 y = 1 / (1 + odds), x = odds * y;
        so_correction found = so_quantile_step(so_beta_tail(a, b, x, y), p, a * y - b * x);
        odds *= so_exp_f64(found.step);
        if (found.last) return odds / (1 + odds);
    }
    return __builtin_nan("");
}

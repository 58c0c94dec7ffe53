/* The incomplete gamma and beta functions, their logarithms and their slopes along the shapes. Part of special.h.
 *
 * A distribution's *kernel* is its density over log(x) for gamma, and over logit(x) for beta. A series or a
 * continued fraction gives the ratio of one tail to it. A *drift* is the slope of the lower tail along a shape,
 * over the kernel. Both stay in range however far out x is.
 */

#define SO_SMALL_SHAPE 0.02 /* below it, the lower tail is too near 1 to give the upper */

/* The lower or the upper tail is factor exp(exponent). */
typedef struct { f64 exponent, factor, log_kernel; int upper; } so_tail;

SO_INLINE so_tail so_tail_of(f64 exponent, f64 factor, f64 log_kernel, int upper) {
    so_tail tail = {exponent, factor, log_kernel, upper};
    return tail;
}

SO_INLINE so_tail so_empty_tail(int upper) { return so_tail_of(0, 0, -__builtin_inf(), upper); }
SO_INLINE so_tail so_no_tail(void) { return so_tail_of(0, __builtin_nan(""), 0, 0); }

/* The smaller tail, from the logarithm of the lower. */
SO_INLINE so_tail so_tail_from_log(f64 lower, f64 log_kernel) {
    return lower < -SO_LN2 ? so_tail_of(lower, 1, log_kernel, 0) : so_tail_of(0, -so_expm1_f64(lower), log_kernel, 1);
}

SO_INLINE f64 so_tail_value(so_tail tail, int upper) {
    f64 value = so_minimum_f64(tail.factor * so_exp_f64(tail.exponent), 1);
    return tail.upper == upper ? value : 1 - value;
}

SO_INLINE f64 so_tail_log(so_tail tail, int upper) {
    if (tail.upper == upper) return tail.exponent + so_log_f64(tail.factor);
    return so_log1p_f64(-so_tail_value(tail, tail.upper));
}

/* A value, and its slope along one shape. Code that reads no slope does not compute it. */
typedef struct { f64 value, slope; } so_dual;

/* b0 + a1 / (b1 + a2 / (b2 + ...)) as a sum of terms, by Steed's method. */
typedef struct { so_dual sum, term, inverse; } so_fraction;

SO_INLINE so_fraction so_begin_fraction(f64 b0, f64 slope) {
    so_fraction fraction = {{b0, slope}, {-1, 0}, {0, 0}};
    return fraction;
}

/* Takes the next a and b, and says whether the sum has settled. */
SO_INLINE int so_extend_fraction(so_fraction *f, int first, so_dual a, so_dual b, int with_slope) {
    so_dual scaled = {a.value * f->inverse.value, a.slope * f->inverse.value + a.value * f->inverse.slope};
    f->inverse.value = 1 / (b.value + scaled.value);
    f->inverse.slope = -(b.slope + scaled.slope) * f->inverse.value * f->inverse.value;
    if (first) scaled = a;
    f64 ratio = -scaled.value * f->inverse.value;
    f64 ratio_slope = -(scaled.slope * f->inverse.value + scaled.value * f->inverse.slope);
    f->term.slope = f->term.slope * ratio + f->term.value * ratio_slope;
    f->term.value *= ratio;
    f->sum.value += f->term.value, f->sum.slope += f->term.slope;
    if (with_slope && so_abs_f64(f->term.slope) > SO_NEGLIGIBLE * so_abs_f64(f->sum.slope)) return 0;
    return !(so_abs_f64(f->term.value) > SO_NEGLIGIBLE * so_abs_f64(f->sum.value));
}

/* d - log1p(d), given also 1 + d, which has more digits where it is small. */
SO_INLINE f64 so_log_deficit(f64 d, f64 ratio) {
    if (so_abs_f64(d) > 0.03) return d - (so_abs_f64(d) > 0.5 ? so_log_f64(ratio) : so_log1p_f64(d));
    f64 s = d / (2 + d), z = s * s;
    return s * (d - 2 * z * (1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z / 9))));
}

/* digamma(x + step) - digamma(x), without the cancellation. */
SO_OUTLINE f64 so_digamma_rise(f64 x, f64 step) {
    f64 sum = 0;
    for (; x < 8; x++) sum += step / (x + step) / x;
    return sum + so_log1p_f64(step / x) + (so_digamma_series(x) - so_digamma_series(x + step));
}

/* gammaln(x + step) - gammaln(x) for a step below SO_SMALL_SHAPE, by Gauss's rule of three on digamma. */
SO_OUTLINE f64 so_gammaln_rise(f64 x, f64 step) {
    f64 middle = x + 1 + step / 2, reach = step * 0.387298334620741688518; /* sqrt(3 / 20) */
    f64 mean = (8 * so_digamma(middle) + 5 * (so_digamma(middle - reach) + so_digamma(middle + reach))) / 18;
    return step * mean - so_log1p_f64(step / x);
}

/* The gamma distribution */

SO_INLINE f64 so_log_gamma_kernel(f64 a, f64 x) {
    if (a < SO_STIRLING_FROM || x < 0x1p-900 * a) return a * so_log_f64(x) - x - so_lgamma(a);
    return so_log_f64(a / (2 * SO_PI)) / 2 - so_stirling_rest_f64(a) - a * so_log_deficit((x - a) / a, x / a);
}

typedef struct { f64 ratio, drift; int upper; } so_ratio;

/* Temme's uniform expansion, for x near a large a, where a series would take sqrt(a) terms. */
SO_INLINE so_ratio so_gamma_ratio_near_peak(f64 a, f64 x) {
    f64 deficit = so_log_deficit((x - a) / a, x / a), eta = so_copysign_f64(so_sqrt_f64(2 * deficit), x - a);
    f64 u = 1 / a, scale = so_exp_f64(so_stirling_rest_f64(a));
    so_dual sum = {0, 0}, next = {0, 0}, after = {0, 0};
    for (int m = (int)(sizeof so_temme_table_f64 / 8) - 1; m >= 0; m--) {
        so_dual term = {so_temme_table_f64[m] + (m + 2) * u * after.value, (m + 2) * u * (after.slope - u * after.value)};
        sum.value = sum.value * eta + term.value, sum.slope = sum.slope * eta + term.slope;
        after = next, next = term;
    }
    f64 normal = so_erfcx_positive_f64(so_sqrt_f64(a * deficit)) * scale * so_sqrt_f64(u) * (SO_ROOT_TWO_PI / 2);
    f64 slope = 1 - scale * eta / 2 + (so_digamma_series(a) - deficit - u) * sum.value + sum.slope;
    so_ratio result = {normal + (x >= a ? u : -u) * sum.value, -u * slope, x >= a};
    return result;
}

/* For a positive and finite a and x. */
SO_INLINE so_ratio so_gamma_ratio(f64 a, f64 x, int with_drift) {
    if (a >= 20 && x > 0.4 * a && x < 2.2 * a) return so_gamma_ratio_near_peak(a, x);
    so_ratio result = {0, 0, x >= a + 3};
    if (result.upper) {
        so_fraction f = so_begin_fraction(x - a + 1, -1);
        for (int n = 1; n < 200; n++) {
            so_dual above = {n * (a - n), (f64)n}, below = {x - a + (2 * n + 1), -1};
            if (so_extend_fraction(&f, n == 1, above, below, with_drift)) break;
        }
        result.ratio = 1 / f.sum.value;
        if (with_drift) result.drift = (f.sum.slope * result.ratio + so_digamma(a) - so_log_f64(x)) * result.ratio;
        return result;
    }
    f64 term = 1, sum = 1, harmonic = 0, slope = 0;
    for (int n = 1; n < 200 && term > SO_NEGLIGIBLE * sum; n++) {
        f64 inverse = 1 / (a + n);
        term *= x * inverse, harmonic += inverse;
        sum += term, slope -= term * harmonic;
    }
    result.ratio = sum / a;
    if (with_drift) result.drift = ((so_log_f64(x) - so_digamma(a + 1)) * sum + slope) / a;
    return result;
}

SO_OUTLINE so_tail so_gamma_tail(f64 a, f64 x) {
    if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || __builtin_isinf(a)))) return so_no_tail();
    if (a == 0 || __builtin_isinf(x)) return so_empty_tail(1);
    if (x == 0 || __builtin_isinf(a)) return so_empty_tail(0);
    f64 log_kernel = so_log_gamma_kernel(a, x);
    if (a < SO_SMALL_SHAPE && x < 3) {
        f64 term = 1, sum = 0;
        for (int n = 1; n < 40 && so_abs_f64(term) > SO_NEGLIGIBLE; n++) term *= -x / n, sum += term / (a + n);
        return so_tail_from_log(a * so_log_f64(x) - so_gammaln_rise(1, a) + so_log1p_f64(a * sum), log_kernel);
    }
    so_ratio found = so_gamma_ratio(a, x, 0);
    return so_tail_of(log_kernel, found.ratio, log_kernel, found.upper);
}

SO_INLINE f64 so_gammainc_f64(f64 a, f64 x) { return so_tail_value(so_gamma_tail(a, x), 0); }
SO_INLINE f64 so_gammaincc_f64(f64 a, f64 x) { return so_tail_value(so_gamma_tail(a, x), 1); }
SO_INLINE f64 so_log_gamma_tail_f64(f64 a, f64 x, f64 upper) { return so_tail_log(so_gamma_tail(a, x), upper != 0); }

SO_OUTLINE f64 so_gamma_drift_f64(f64 a, f64 x) {
    if (!(a > 0 && x >= 0) || __builtin_isinf(a)) return __builtin_nan("");
    return x == 0 || __builtin_isinf(x) ? 0 : so_gamma_ratio(a, x, 1).drift;
}

/* The beta distribution. y is 1 - x, and the smaller of the two has all its digits. */

SO_INLINE f64 so_log_share(f64 x, f64 y) { return x < 0.5 ? so_log_f64(x) : so_log1p_f64(-y); }

SO_INLINE f64 so_log_beta_kernel(f64 a, f64 b, f64 x, f64 y) {
    if (a < SO_STIRLING_FROM || b < SO_STIRLING_FROM || x < 0x1p-900 || y < 0x1p-900)
        return a * so_log_share(x, y) + b * so_log_share(y, x) - so_betaln_f64(a, b);
    f64 sum = a + b, gap = a * y - b * x;
    f64 deficit = a * so_log_deficit(-gap / a, sum / a * x) + b * so_log_deficit(gap / b, sum / b * y);
    f64 rest = so_stirling_rest_f64(sum) - so_stirling_rest_f64(a) - so_stirling_rest_f64(b);
    return so_log_f64(a / sum * b / (2 * SO_PI)) / 2 + rest - deficit;
}

/* Whether the tail to compute is the upper one, which is the lower with a and b, and x and y, exchanged. */
SO_INLINE int so_is_past_beta_peak(f64 a, f64 b, f64 x, f64 y) { return (b + 1) * x > (a + 1) * y; }

/* The kernel over a times the lower tail, with its slope along (da, db), which is (1, 0), (0, 1) or (0, 0).
 * This is DiDonato and Morris's fraction. It is NaN at the very peak of shapes that both exceed about 1e13. */
SO_INLINE so_dual so_beta_fraction(f64 a, f64 b, f64 x, f64 y, f64 da, f64 db, int with_slope) {
    f64 gap = a * y - b * x + 1, gap_slope = da * y - db * x;
    so_fraction f = so_begin_fraction(gap / (a + 1), (gap_slope - da * gap / (a + 1)) / (a + 1));
    f64 v = 1 / (a + 1);
    for (f64 m = 1; m < 200000; m++) {
        f64 u = v, lead = m == 1 ? 1 : a + (m - 1), total = a + b + (m - 1), far = gap + m * (1 + y);
        v = 1 / (a + (2 * m + 1));
        f64 common = lead * u * (total * x * u) * m * x;
        f64 growth = (m == 1 ? 0 : da / lead) + 1 / total - 2 * da * u;
        so_dual above = {common * (b - m), common * ((b - m) * growth + db)};
        so_dual below = {m + (b - m) * x * u * m + (a + m) * v * far,
                         m * x * u * (db - (b - m) * u * da) + v * (da * far * (m + 1) * v + (a + m) * gap_slope)};
        if (so_extend_fraction(&f, m == 1, above, below, with_slope)) return f.sum;
    }
    f.sum.value = __builtin_nan("");
    return f.sum;
}

SO_OUTLINE so_tail so_beta_tail_before_peak(f64 a, f64 b, f64 x, f64 y) {
    f64 log_kernel = so_log_beta_kernel(a, b, x, y);
    if (a >= SO_SMALL_SHAPE)
        return so_tail_of(log_kernel, 1 / (a * so_beta_fraction(a, b, x, y, 0, 0, 0).value), log_kernel, 0);
    f64 term = 1, sum = 0;
    for (int n = 1; n < 100 && so_abs_f64(term) > SO_NEGLIGIBLE; n++) term *= (n - b) * x / n, sum += term / (a + n);
    f64 scale = so_gammaln_rise(b, a) - so_gammaln_rise(1, a);
    return so_tail_from_log(a * so_log_f64(x) + scale + so_log1p_f64(a * sum), log_kernel);
}

SO_OUTLINE so_tail so_beta_tail(f64 a, f64 b, f64 x, f64 y) {
    if (!(a >= 0 && b >= 0 && x >= 0 && y >= 0) || (a == b && (a == 0 || __builtin_isinf(a)))) return so_no_tail();
    if (x == 0 || y == 0) return so_empty_tail(y == 0);
    if (a == 0 || __builtin_isinf(b)) return so_empty_tail(1);
    if (b == 0 || __builtin_isinf(a)) return so_empty_tail(0);
    if (!so_is_past_beta_peak(a, b, x, y)) return so_beta_tail_before_peak(a, b, x, y);
    so_tail tail = so_beta_tail_before_peak(b, a, y, x);
    tail.upper = !tail.upper;
    return tail;
}

SO_INLINE f64 so_betainc_f64(f64 a, f64 b, f64 x) { return so_tail_value(so_beta_tail(a, b, x, 1 - x), 0); }

SO_INLINE f64 so_log_beta_tail_f64(f64 a, f64 b, f64 x, f64 upper) {
    return so_tail_log(so_beta_tail(a, b, x, 1 - x), upper != 0);
}

SO_OUTLINE f64 so_beta_drift_before_peak(f64 a, f64 b, f64 x, f64 y, int along_b) {
    so_dual fraction = so_beta_fraction(a, b, x, y, !along_b, along_b, 1);
    f64 slope = along_b ? so_log_share(y, x) + so_digamma_rise(b, a)
                        : so_log_share(x, y) + so_digamma_rise(a + 1, b) - 1 / (a + b);
    return (slope - fraction.slope / fraction.value) / (a * fraction.value);
}

SO_INLINE f64 so_beta_drift_f64(f64 a, f64 b, f64 x, f64 along_b) {
    if (!(a > 0 && b > 0 && x >= 0 && x <= 1) || __builtin_isinf(a + b)) return __builtin_nan("");
    if (x == 0 || x == 1) return 0;
    if (so_is_past_beta_peak(a, b, x, 1 - x)) return -so_beta_drift_before_peak(b, a, 1 - x, x, along_b == 0);
    return so_beta_drift_before_peak(a, b, x, 1 - x, along_b != 0);
}

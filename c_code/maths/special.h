/* The special functions of statistics, for f64 scalars. Only a program that calls one includes this.
 *
 * Edges and arguments outside the domains give SciPy's values. Every loop is bounded, whatever the arguments.
 */
#pragma once

#include "scalar.h"
#include "special_coefficients.h"

#define SO_ROOT_TWO 1.41421356237309504880
#define SO_ROOT_HALF 0.707106781186547524401
#define SO_ROOT_PI 1.77245385090551602730
#define SO_ROOT_TWO_PI 2.50662827463100050242
#define SO_NEGLIGIBLE 0x1p-54 /* a term, beside its sum */
#define SO_STIRLING_FROM 10

/* What special_lanes.h needs to take a scalar for a vector. */
SO_INLINE f64 so_select_f64(int condition, f64 a, f64 b) { return condition ? a : b; }
SO_INLINE int so_all_less_f64(f64 a, f64 b) { return a < b; }

SO_INLINE f64 so_polynomial_f64(f64 x, const f64 *terms, int count) {
    f64 sum = terms[count - 1];
    for (int k = count - 2; k >= 0; k--) sum = so_fma_f64(sum, x, terms[k]);
    return sum;
}

#define Vec f64
#define FN(name) so_##name##_f64
#define SPLAT(x) ((f64)(x))
#define POLYNOMIAL(name, x) so_polynomial_f64(x, so_##name##_terms_f64, sizeof so_##name##_terms_f64 / 8)
#include "special_lanes.h"
#undef Vec
#undef FN
#undef SPLAT
#undef POLYNOMIAL

#include "special_incomplete.h"
#include "special_inverses.h"
#include "special_bessel.h"

// The functions of CUDA's maths library that libm lacks, worked out in long double.
#include <math.h>

#include "launch.h"

namespace {

constexpr long double PI = 3.14159265358979323846264338327950288L, SLOPE = 1.12837916709551257389615890312154517L;

// Solves erfc(x) = y for 0 < y <= 1/2 by Newton's method on the logarithm, which is concave.
double tail(long double y) {
    long double x = sqrtl(-logl(y));
    for (int step = 0; step < 6; step++) {
        const long double value = erfcl(x);
        x += logl(value / y) * value * expl(x * x) / SLOPE;
    }
    return x;
}

}  // namespace

double emulator::erfinv(double y) {
    if (!(fabs(y) < 0.5)) return copysign(erfcinv(1 - fabs(y)), y);
    long double x = y / SLOPE;
    for (int step = 0; step < 4 && y; step++) x -= (erfl(x) - y) * expl(x * x) / SLOPE;
    return x;
}

double emulator::erfcinv(double y) {
    if (!(y >= 0 && y <= 2)) return NAN;
    if (y >= 1.5) return -erfcinv(2 - y);
    return y > 0.5 ? erfinv(1 - y) : y == 0 ? INFINITY : tail(y);
}

double emulator::erfcx(double value) {
    const long double x = value, t = 0.5L / (x * x);
    if (!(x > 100)) return expl(x * x) * erfcl(x);
    return SLOPE / (2 * x) * (1 - t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t))));
}

double emulator::sinpi(double x) {
    const double turn = remainder(x, 2), folded = fabs(turn) > 0.5 ? copysign(1, turn) - turn : turn;
    return folded == 0 ? copysign(0, x) : sinl(PI * folded);
}

double emulator::cospi(double x) { return sinl(PI * (0.5L - fabs(remainder(x, 2)))); }

/* The vector functions of one integer type: a template that vector_width.h includes for each `Elem`. */

#include "vector_lanes.h"

#if !defined(__clang__) && ((ON_AVX2 && SO_BITS == 32) || (ON_AVX512 && SO_BITS == 64))
/* gcc does not find these instructions by itself. */
#if SO_SIGNED
#define KIND BY_WIDTH("sd", "sq")
#else
#define KIND BY_WIDTH("ud", "uq")
#endif
SO_INLINE Vec FN(maximum)(Vec a, Vec b) { return X86_BINARY("vpmax" KIND, a, b); }
SO_INLINE Vec FN(minimum)(Vec a, Vec b) { return X86_BINARY("vpmin" KIND, a, b); }
#undef KIND
#else
SO_INLINE Vec FN(maximum)(Vec a, Vec b) { return FN(select)(a > b, a, b); }
SO_INLINE Vec FN(minimum)(Vec a, Vec b) { return FN(select)(a < b, a, b); }
#endif

SO_INLINE Vec FN(left_shift)(Vec a, Vec b) {
    return (Vec)((Bits)a << ((Bits)b & (SO_BITS - 1))) & (Vec)((Bits)b < SO_BITS);
}

/* A constant divisor becomes a vector multiplication. No vector unit divides integers, but doubles are exact
 * for those of up to 32 bits. */
SO_INLINE Vec FN(quotient)(Vec a, Vec b) {
    typedef f64 wide __attribute__((vector_size(8 * SO_LANES)));
    if (SO_BITS == 64 || __builtin_constant_p(b[0])) return a / b;
    return __builtin_convertvector(__builtin_convertvector(a, wide) / __builtin_convertvector(b, wide), Vec);
}

/* Divisors that would trap are replaced by 1. */
#if SO_SIGNED

SO_INLINE Vec FN(abs)(Vec a) { return FN(select)(a < 0, (Vec)-(Bits)a, a); }
SO_INLINE Vec FN(sign)(Vec a) { return (Vec)(a < 0) - (Vec)(a > 0); }

SO_INLINE Vec FN(right_shift)(Vec a, Vec b) {
    return a >> FN(select)((Bits)b < SO_BITS, b, SPLAT(SO_BITS - 1));
}

SO_INLINE Vec FN(fmod)(Vec a, Vec b) {
    Vec divisor = FN(select)((Bits)b + 1 < 2, SPLAT(1), b);
    return a - FN(quotient)(a, divisor) * divisor;
}

SO_INLINE Vec FN(floor_divide)(Vec a, Vec b) {
    Mask traps = (Bits)b + 1 < 2;
    Vec divisor = FN(select)(traps, SPLAT(1), b), quotient = FN(quotient)(a, divisor);
    quotient += (Vec)(quotient * divisor != a) & (Vec)((a ^ b) < 0);
    return FN(select)(traps, (Vec)-(Bits)a & b, quotient);
}

SO_INLINE Vec FN(remainder)(Vec a, Vec b) {
    Vec rest = FN(fmod)(a, b);
    return rest + (b & (Vec)(rest != 0) & (Vec)((rest ^ b) < 0));
}

#else

SO_INLINE Vec FN(abs)(Vec a) { return a; }
SO_INLINE Vec FN(sign)(Vec a) { return (Vec)(a != 0) & 1; }
SO_INLINE Vec FN(right_shift)(Vec a, Vec b) { return (a >> (b & (SO_BITS - 1))) & (Vec)(b < SO_BITS); }
SO_INLINE Vec FN(fmod)(Vec a, Vec b) { return (a - FN(quotient)(a, b - (Vec)(b == 0)) * b) & (Vec)(b != 0); }
SO_INLINE Vec FN(floor_divide)(Vec a, Vec b) { return FN(quotient)(a, b - (Vec)(b == 0)) & (Vec)(b != 0); }
SO_INLINE Vec FN(remainder)(Vec a, Vec b) { return FN(fmod)(a, b); }

#endif

LANEWISE_2(power, power)

#include "vector_reduce.h"

#undef Elem
#undef SO_SIGNED

/* The scalar functions of one integer type: a template that scalar_width.h includes for each `Elem`. */

#define Unsigned SO_JOIN(u, SO_BITS)

SO_INLINE Elem SCALAR(maximum)(Elem a, Elem b) { return a > b ? a : b; }
SO_INLINE Elem SCALAR(minimum)(Elem a, Elem b) { return a < b ? a : b; }
SO_INLINE Elem SCALAR(left_shift)(Elem a, Elem b) { return (Unsigned)b < SO_BITS ? (Unsigned)a << b : 0; }

#if SO_SIGNED

SO_INLINE Elem SCALAR(abs)(Elem a) { return a < 0 ? -(Unsigned)a : (Unsigned)a; }
SO_INLINE Elem SCALAR(sign)(Elem a) { return (a > 0) - (a < 0); }
SO_INLINE Elem SCALAR(right_shift)(Elem a, Elem b) { return a >> ((Unsigned)b < SO_BITS ? b : SO_BITS - 1); }

/* The hardware traps on a divisor of 0, and on -1 under the least integer. */
SO_INLINE Elem SCALAR(fmod)(Elem a, Elem b) { return b == 0 || b == -1 ? 0 : a % b; }

SO_INLINE Elem SCALAR(floor_divide)(Elem a, Elem b) {
    if (b == 0) return 0;
    if (b == -1) return -(Unsigned)a;
    return a / b - ((a % b != 0) & ((a ^ b) < 0));
}

SO_INLINE Elem SCALAR(remainder)(Elem a, Elem b) {
    Elem rest = SCALAR(fmod)(a, b);
    return rest != 0 && (rest ^ b) < 0 ? rest + b : rest;
}

#else

SO_INLINE Elem SCALAR(abs)(Elem a) { return a; }
SO_INLINE Elem SCALAR(sign)(Elem a) { return a != 0; }
SO_INLINE Elem SCALAR(right_shift)(Elem a, Elem b) { return b < SO_BITS ? a >> b : 0; }
SO_INLINE Elem SCALAR(fmod)(Elem a, Elem b) { return b ? a % b : 0; }
SO_INLINE Elem SCALAR(floor_divide)(Elem a, Elem b) { return b ? a / b : 0; }
SO_INLINE Elem SCALAR(remainder)(Elem a, Elem b) { return b ? a % b : 0; }

#endif

SO_INLINE Elem SCALAR(power)(Elem a, Elem b) {
    u64 result = !SO_SIGNED || (i64)b >= 0;
    for (u64 square = a; b > 0; b >>= 1, square *= square)
        if (b & 1) result *= square;
    return result;
}

SO_INLINE Elem SCALAR(gcd)(Elem a, Elem b) {
    Unsigned x = SCALAR(abs)(a), y = SCALAR(abs)(b);
    while (y) {
        Unsigned rest = x % y;
        x = y;
        y = rest;
    }
    return x;
}

SO_INLINE Elem SCALAR(lcm)(Elem a, Elem b) {
    Unsigned x = SCALAR(abs)(a), y = SCALAR(abs)(b), divisor = SCALAR(gcd)(a, b);
    return divisor ? (u64)(x / divisor) * y : 0;
}

#undef Unsigned
#undef Elem
#undef SO_SIGNED

// CUDA's maths library, from libm. Results may differ from a GPU's in the last place or two.

#define EMULATOR_LIBM(Result, ResultF, name, parameters, parameters_f, arguments) \
    extern "C" Result name parameters noexcept;                                   \
    extern "C" ResultF name##f parameters_f noexcept;                             \
    EMULATOR_INLINE ResultF name parameters_f { return name##f arguments; }
#define U(name) EMULATOR_LIBM(double, float, name, (double x), (float x), (x))
#define B(name) EMULATOR_LIBM(double, float, name, (double x, double y), (float x, float y), (x, y))
U(acos) U(acosh) U(asin) U(asinh) U(atan) U(atanh) U(cbrt) U(ceil) U(cos) U(cosh) U(erf) U(erfc) U(exp)
U(exp10) U(exp2) U(expm1) U(fabs) U(floor) U(j0) U(j1) U(lgamma) U(log) U(log10) U(log1p) U(log2) U(logb)
U(nearbyint) U(rint) U(round) U(sin) U(sinh) U(sqrt) U(tan) U(tanh) U(tgamma) U(trunc)
B(atan2) B(copysign) B(fdim) B(fmax) B(fmin) B(fmod) B(hypot) B(nextafter) B(pow) B(remainder)
#undef U
#undef B
EMULATOR_LIBM(double, float, fma, (double x, double y, double z), (float x, float y, float z), (x, y, z))
EMULATOR_LIBM(double, float, ldexp, (double x, int n), (float x, int n), (x, n))
EMULATOR_LIBM(double, float, scalbn, (double x, int n), (float x, int n), (x, n))
EMULATOR_LIBM(double, float, frexp, (double x, int *n), (float x, int *n), (x, n))
EMULATOR_LIBM(double, float, modf, (double x, double *y), (float x, float *y), (x, y))
EMULATOR_LIBM(void, void, sincos, (double x, double *s, double *c), (float x, float *s, float *c), (x, s, c))
EMULATOR_LIBM(int, int, ilogb, (double x), (float x), (x))
EMULATOR_LIBM(long long, long long, llrint, (double x), (float x), (x))
EMULATOR_LIBM(long long, long long, llround, (double x), (float x), (x))

#define EMULATOR_BEYOND_LIBM(name, formula)                          \
    static inline double name(double x) { return formula; }         \
    static inline float name(float x) { return name(double(x)); }   \
    static inline float name##f(float x) { return name(double(x)); }
EMULATOR_BEYOND_LIBM(erfinv, emulator::erfinv(x))
EMULATOR_BEYOND_LIBM(erfcinv, emulator::erfcinv(x))
EMULATOR_BEYOND_LIBM(erfcx, emulator::erfcx(x))
EMULATOR_BEYOND_LIBM(sinpi, emulator::sinpi(x))
EMULATOR_BEYOND_LIBM(cospi, emulator::cospi(x))
EMULATOR_BEYOND_LIBM(normcdf, 0.5 * erfc(x * -0.70710678118654752440))
EMULATOR_BEYOND_LIBM(normcdfinv, -1.41421356237309504880 * erfcinv(2 * x))
EMULATOR_BEYOND_LIBM(rsqrt, 1 / sqrt(x))
EMULATOR_BEYOND_LIBM(rcbrt, 1 / cbrt(x))

#define EMULATOR_FLOATING(T, letter)                                                  \
    EMULATOR_INLINE T __##letter##add_rn(T a, T b) { return a + b; }                  \
    EMULATOR_INLINE T __##letter##sub_rn(T a, T b) { return a - b; }                  \
    EMULATOR_INLINE T __##letter##mul_rn(T a, T b) { return a * b; }                  \
    EMULATOR_INLINE T __##letter##div_rn(T a, T b) { return a / b; }                  \
    EMULATOR_INLINE T __##letter##rcp_rn(T a) { return 1 / a; }                       \
    EMULATOR_INLINE T __##letter##sqrt_rn(T a) { return sqrt(a); }                    \
    EMULATOR_INLINE bool isnan(T a) { return __builtin_isnan(a); }                    \
    EMULATOR_INLINE bool isinf(T a) { return __builtin_isinf(a); }                    \
    EMULATOR_INLINE bool isfinite(T a) { return __builtin_isfinite(a); }              \
    EMULATOR_INLINE bool signbit(T a) { return __builtin_signbit(a); }                \
    EMULATOR_INLINE T abs(T a) { return fabs(a); }                                    \
    EMULATOR_INLINE T min(T a, T b) { return fmin(a, b); }                            \
    EMULATOR_INLINE T max(T a, T b) { return fmax(a, b); }                            \
    static inline void sincospi(T a, T *s, T *c) { *s = sinpi(a), *c = cospi(a); }
EMULATOR_FLOATING(float, f)
EMULATOR_FLOATING(double, d)
static inline void sincospif(float a, float *s, float *c) { sincospi(a, s, c); }
EMULATOR_INLINE float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
EMULATOR_INLINE double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
EMULATOR_INLINE float __fdividef(float a, float b) { return a / b; }
EMULATOR_INLINE float __expf(float a) { return expf(a); }
EMULATOR_INLINE float __logf(float a) { return logf(a); }
EMULATOR_INLINE float __double2float_rn(double a) { return a; }

#define EMULATOR_INTEGER(T)                                   \
    EMULATOR_INLINE T min(T a, T b) { return a < b ? a : b; } \
    EMULATOR_INLINE T max(T a, T b) { return a > b ? a : b; }
EMULATOR_INTEGER(int)
EMULATOR_INTEGER(unsigned)
EMULATOR_INTEGER(long)
EMULATOR_INTEGER(unsigned long)
EMULATOR_INTEGER(long long)
EMULATOR_INTEGER(unsigned long long)
extern "C" int abs(int) noexcept;
extern "C" long long llabs(long long) noexcept;
EMULATOR_INLINE long long abs(long long a) { return llabs(a); }

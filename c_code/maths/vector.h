/* Vectors of SO_LANES lanes: their types (f32x16, ...) and basic functions (so_load_f32x16, ...).
 *
 *     #define SO_LANES 16
 *     #include "vector.h"
 *
 * Include it once for each lane count, out of 2, 4, 8 and 16. It covers the element types whose vectors fit
 * in SO_VECTOR_BYTES, by default one register. A mask is the signed integer vector of the same element width,
 * with lanes of 0 or -1, as a comparison gives.
 */
#include "vector_target.h"

#include "vector_names.h"

#if 1 * SO_LANES <= SO_VECTOR_BYTES
#define SO_BITS 8
typedef i8 VECTOR_OF(i8) __attribute__((vector_size(BYTES)));
typedef u8 VECTOR_OF(u8) __attribute__((vector_size(BYTES)));
#define Elem i8
#define SO_SIGNED 1
#include "vector_integer.h"
#define Elem u8
#define SO_SIGNED 0
#include "vector_integer.h"
#undef SO_BITS
#endif

#if 2 * SO_LANES <= SO_VECTOR_BYTES
#define SO_BITS 16
typedef i16 VECTOR_OF(i16) __attribute__((vector_size(BYTES)));
typedef u16 VECTOR_OF(u16) __attribute__((vector_size(BYTES)));
#define Elem i16
#define SO_SIGNED 1
#include "vector_integer.h"
#define Elem u16
#define SO_SIGNED 0
#include "vector_integer.h"
#undef SO_BITS
#endif

#if 4 * SO_LANES <= SO_VECTOR_BYTES
#define SO_BITS 32
typedef i32 VECTOR_OF(i32) __attribute__((vector_size(BYTES)));
typedef u32 VECTOR_OF(u32) __attribute__((vector_size(BYTES)));
typedef f32 VECTOR_OF(f32) __attribute__((vector_size(BYTES)));
#define Elem i32
#define SO_SIGNED 1
#include "vector_integer.h"
#define Elem u32
#define SO_SIGNED 0
#include "vector_integer.h"
#define Elem f32
#include "vector_float.h"
#undef SO_BITS
#endif

#if 8 * SO_LANES <= SO_VECTOR_BYTES
#define SO_BITS 64
typedef i64 VECTOR_OF(i64) __attribute__((vector_size(BYTES)));
typedef u64 VECTOR_OF(u64) __attribute__((vector_size(BYTES)));
typedef f64 VECTOR_OF(f64) __attribute__((vector_size(BYTES)));
#define Elem i64
#define SO_SIGNED 1
#include "vector_integer.h"
#define Elem u64
#define SO_SIGNED 0
#include "vector_integer.h"
#define Elem f64
#include "vector_float.h"
#undef SO_BITS
#endif

#include "vector_names.h"
#undef SO_LANES

/* The element types of symop's arrays. No system header is included: they cost compile time. */
#ifndef SYMOP_TYPES_H
#define SYMOP_TYPES_H

typedef __UINT8_TYPE__ b8; /* NumPy's bool: one byte, and true when not zero */
typedef __INT8_TYPE__ i8;
typedef __INT16_TYPE__ i16;
typedef __INT32_TYPE__ i32;
typedef __INT64_TYPE__ i64;
typedef __UINT8_TYPE__ u8;
typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;
typedef float f32;
typedef double f64;

#define SO_INLINE static inline __attribute__((always_inline, unused))

#endif

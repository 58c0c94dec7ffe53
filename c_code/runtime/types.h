/* The element types of symop's arrays. No system header is included: they cost compile time. */
#pragma once

/* Exported code is built without our flags, and clang has no pragma for -fno-strict-aliasing. */
#if defined(SYMOP_EXPORT_SETTINGS_H) && defined(__clang__)
#define SO_ELEMENT __attribute__((may_alias))
#else
#define SO_ELEMENT
#endif

typedef __UINT8_TYPE__ b8 SO_ELEMENT; /* NumPy's bool: one byte, and true when not zero */
typedef __INT8_TYPE__ i8 SO_ELEMENT;
typedef __INT16_TYPE__ i16 SO_ELEMENT;
typedef __INT32_TYPE__ i32 SO_ELEMENT;
typedef __INT64_TYPE__ i64 SO_ELEMENT;
typedef __UINT8_TYPE__ u8 SO_ELEMENT;
typedef __UINT16_TYPE__ u16 SO_ELEMENT;
typedef __UINT32_TYPE__ u32 SO_ELEMENT;
typedef __UINT64_TYPE__ u64 SO_ELEMENT;
typedef float f32 SO_ELEMENT;
typedef double f64 SO_ELEMENT;

#define SO_INLINE static inline __attribute__((always_inline, unused))

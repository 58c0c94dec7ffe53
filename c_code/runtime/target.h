/* The width and number of the target's vector registers, from the compiler's predefined macros. */
#pragma once

#if defined(__AVX512F__) && defined(__AVX512VL__) && defined(__AVX512DQ__) && defined(__AVX512BW__)
#define SO_TARGET_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define SO_TARGET_VECTOR_BYTES 32
#else
#define SO_TARGET_VECTOR_BYTES 16
#endif

#if SO_TARGET_VECTOR_BYTES == 64 || defined(__aarch64__)
#define SO_TARGET_VECTOR_REGISTERS 32
#else
#define SO_TARGET_VECTOR_REGISTERS 16
#endif

/* The vectors whose elements have SO_BITS bits, if they fit: a template that vector.h includes for each width. */
#if BYTES <= SO_VECTOR_BYTES

#define Elem SO_JOIN(i, SO_BITS)
typedef Elem Mask __attribute__((vector_size(BYTES)));
typedef SO_JOIN(u, SO_BITS) Bits __attribute__((vector_size(BYTES)));
#define SO_SIGNED 1
#include "vector_integer.h"

#define Elem SO_JOIN(u, SO_BITS)
#define SO_SIGNED 0
#include "vector_integer.h"

#if SO_BITS >= 32
#define Elem SO_JOIN(f, SO_BITS)
typedef Elem Vec __attribute__((vector_size(BYTES)));
#include "vector_float.h"
#endif

#endif
#undef SO_BITS

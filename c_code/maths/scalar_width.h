/* The functions of each type `Elem` of SO_BITS bits: a template that scalar.h includes for each width. */

#define Elem SO_JOIN(i, SO_BITS)
#define SO_SIGNED 1
#include "scalar_integer.h"

#define Elem SO_JOIN(u, SO_BITS)
#define SO_SIGNED 0
#include "scalar_integer.h"

#if SO_BITS >= 32
#define Elem SO_JOIN(f, SO_BITS)
#include "scalar_float.h"
#endif

#undef SO_BITS

/* The functions of special_lanes.h for f64 vectors of SO_LANES lanes.
 *
 * Include it once for each lane count, after special.h, and vector_math.h for that count.
 */
#include "vector_names.h"

#if 8 * SO_LANES <= SO_VECTOR_BYTES
#define Elem f64
#define SO_BITS 64
#include "special_lanes.h"
#undef Elem
#undef SO_BITS
#endif

#include "vector_names.h"
#undef SO_LANES

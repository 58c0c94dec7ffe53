/* The transcendental functions of f32 and f64 vectors of SO_LANES lanes, to within 4 ulp.
 *
 *     #define SO_LANES 16
 *     #include "vector_math.h"
 *
 * Include it once for each lane count, after vector.h for that count.
 *
 * The templates build on one another, in the order below. They are free of branches except where rare lanes
 * need more work, and no lane's result depends on its neighbours.
 */
#include "vector_coefficients.h"
#include "vector_names.h"

#if 4 * SO_LANES <= SO_VECTOR_BYTES
#define Elem f32
#define SO_BITS 32
#include "vector_parts.h"
#include "vector_exp.h"
#include "vector_log.h"
#include "vector_power.h"
#include "vector_trig.h"
#include "vector_special.h"
#undef Elem
#undef SO_BITS
#endif

#if 8 * SO_LANES <= SO_VECTOR_BYTES
#define Elem f64
#define SO_BITS 64
#include "vector_parts.h"
#include "vector_exp.h"
#include "vector_log.h"
#include "vector_power.h"
#include "vector_trig.h"
#include "vector_special.h"
#define Words Bits
#define Reals Vec
#include "random.h"
#undef Elem
#undef SO_BITS
#endif

#include "vector_names.h"
#undef SO_LANES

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

#define SO_BITS 8
#include "vector_width.h"
#define SO_BITS 16
#include "vector_width.h"
#define SO_BITS 32
#include "vector_width.h"
#define SO_BITS 64
#include "vector_width.h"

#include "vector_names.h"
#undef SO_LANES

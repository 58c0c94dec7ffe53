/* Built first, to learn whether a compiler works and how wide its target's vectors are. */
#include "target.h"

int symop_vector_bytes(void)
{
    return SO_TARGET_VECTOR_BYTES;
}

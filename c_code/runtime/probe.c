/* Built first, to learn whether a compiler works and how wide its target's vectors are. */
#include "target.h"

int symop_vector_bytes(void)
{
    return SO_TARGET_VECTOR_BYTES;
}

/* clang passes for gcc, but refuses some of its flags. */
int symop_is_gcc(void) {
#if defined(__clang__)
    return 0;
#else
    return 1;
#endif
}

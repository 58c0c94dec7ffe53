/* Runs the kernels that vector_harness.py appends to this file, on arrays that come through a pipe.
 *
 * A process of its own serves an emulated processor as well as this one, and turns a trap into a failed test.
 * Each array ends where a forbidden page begins, so touching one element too many is such a trap.
 */
#include <stdio.h>
#include <sys/mman.h>

#include "types.h"

typedef void Kernel(i64 n, const void *a, const void *b, const void *c, void *out);
extern Kernel *const kernels[];

enum { CAPACITY = 1 << 24, GUARD = 1 << 16 };

int main(void) {
    char *ends[4];
    for (int k = 0; k < 4; k++) {
        char *start = mmap(0, CAPACITY + GUARD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (start == MAP_FAILED || mprotect(ends[k] = start + CAPACITY, GUARD, PROT_NONE)) return 1;
    }
    struct { i64 kernel, n, bytes[4]; } request;
    while (fread(&request, sizeof request, 1, stdin)) {
        char *arrays[4];
        for (int k = 0; k < 4; k++) arrays[k] = ends[k] - request.bytes[k];
        for (int k = 0; k < 3; k++)
            if (request.bytes[k] && !fread(arrays[k], request.bytes[k], 1, stdin)) return 1;
        kernels[request.kernel](request.n, arrays[0], arrays[1], arrays[2], arrays[3]);
        fwrite(arrays[3], request.bytes[3], 1, stdout);
        fflush(stdout);
    }
    return 0;
}

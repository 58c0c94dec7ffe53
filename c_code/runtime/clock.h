/* The clock of a program that is built to be profiled. */
#ifndef SYMOP_CLOCK_H
#define SYMOP_CLOCK_H

#include <time.h>

#include "types.h"

/* Nanoseconds since some fixed moment. */
SO_INLINE i64 so_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (i64)now.tv_sec * 1000000000 + now.tv_nsec;
}

#endif

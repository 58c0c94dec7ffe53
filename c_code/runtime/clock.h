/* The clock of the runtime, and of a program that is built to be profiled. */
#pragma once

#include <time.h>

#include "program.h"

/* The nanoseconds since some fixed moment. */
SO_INLINE i64 so_time(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (i64)now.tv_sec * 1000000000 + now.tv_nsec;
}

SO_INLINE void so_note_time(so_call *call, i64 *times, i64 position) {
    (void)call;
    times[position] = so_time(CLOCK_MONOTONIC);
}

/* The clock of a program that is built to be profiled. */
#pragma once

#include <time.h>

#include "program.h"

/* Writes the nanoseconds since some fixed moment. */
SO_INLINE void so_note_time(so_call *call, i64 *times, i64 position) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    times[position] = (i64)now.tv_sec * 1000000000 + now.tv_nsec;
}

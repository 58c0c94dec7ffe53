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

/* The times of the steps inside loops and branches. Reading the clock there is slow, so it is not always `on`. */
typedef struct {
    i64 nanoseconds, count;
} so_total;

typedef struct {
    i64 on, last;
    so_total idle; /* from one reading to the next, with nothing between */
    so_total steps[];
} so_tallies;

SO_INLINE void so_charge(so_tallies *tallies, so_total *total) {
    const i64 now = so_time(CLOCK_MONOTONIC);
    total->nanoseconds += now - tallies->last, total->count++;
    tallies->last = now;
}

SO_INLINE void so_restart_tally(so_call *call, void *memory) {
    so_tallies *tallies = memory;
    (void)call;
    if (__builtin_expect(!tallies->on, 1)) return;
    tallies->last = so_time(CLOCK_MONOTONIC);
    so_charge(tallies, &tallies->idle);
}

SO_INLINE void so_tally(so_call *call, void *memory, i64 step) {
    so_tallies *tallies = memory;
    (void)call;
    if (__builtin_expect(tallies->on, 0)) so_charge(tallies, tallies->steps + step);
}

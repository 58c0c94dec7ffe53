/* A so_call.interrupted for Python, which runs its signal handlers only when it is given the GIL. */
#include "clock.h"

#ifndef CLOCK_MONOTONIC_COARSE
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif

/* Winning the GIL from a busy thread takes 5 ms, which is little beside this. */
enum { WATCH_PERIOD_NS = 200000000 };

/* What so_call.host points to. */
typedef struct {
    int (*ask)(so_call *call); /* runs the handlers, and returns non-zero to stop the program */
    i64 due;                   /* 0 at first: the period starts when a loop first pauses */
} so_watch;

int so_ask_now_and_then(so_call *call)
{
    so_watch *watch = call->host;
    if (so_time(CLOCK_MONOTONIC_COARSE) < watch->due)
        return 0;
    if (watch->due && watch->ask(call))
        return 1;
    watch->due = so_time(CLOCK_MONOTONIC_COARSE) + WATCH_PERIOD_NS;
    return 0;
}

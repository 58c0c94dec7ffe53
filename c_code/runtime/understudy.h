/* Keeps the copy of a cell on which an op is rehearsed. See symop/rewrite/rehearsals.py. */
#pragma once

#include "program.h"

typedef struct {
    const i64 *version; /* the cell's; null if it cannot be relied on */
    i64 copy_of;        /* the version whose value the copy has, or -1 */
    i64 at_start;       /* the version when this call began */
} so_understudy;

SO_INLINE void so_catch_up(so_call *call, void *state, void *copy, const void *cell, i64 bytes) {
    so_understudy *own = state;
    if (!own->version || *own->version != own->copy_of) __builtin_memcpy(copy, cell, bytes);
    own->at_start = own->version ? *own->version : -1;
    own->copy_of = -1;
}

/* For the end of a call, when nothing can stop it. Its caller then raises the version by one. */
SO_INLINE void so_caught_up(so_call *call, void *state) {
    so_understudy *own = state;
    own->copy_of = own->at_start + 1;
}

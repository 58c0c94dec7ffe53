/* What the files of an exported function know of each other. */
#pragma once

#include "arrays.h"

/* What to say of a failed check, by the sign of the first value that it reports. A null text is `positive`.
 * The bytes 1, 2 and 3 stand for the three values, and 4 for the text that the first one points to. */
typedef struct {
    int status;
    const char *positive, *negative, *zero;
} so_message;

typedef struct {
    int (*plan)(so_call *call), (*run)(so_call *call);
    /* The most bytes that `run` may ask for beyond the plan's, as far as the shapes limit that. */
    i64 (*allowance)(const so_call *call);
    /* After a plan has refused the shapes: SO_FAILED, as from `run`, if it can tell what is wrong. */
    int (*find_misfit)(so_call *call);
    const so_message *messages;
    const int *constants; /* their numbers in the table of data */
    int constant_count;
} so_compiled;

/* One call of an exported function: the checks of its arguments, its two phases, and its message. */
#pragma once

#include "export.h"

enum { SO_MESSAGE_BYTES = 512, SO_LINE_BYTES = 64 };

typedef struct {
    const so_compiled *compiled;
    const so_runtime *runtime;
    const void *const *data;
    const so_array *arrays;
    int first_output, count;
} so_exported;

/* Appends as much of `text` as fits, and returns the new length. */
static int so_say(char *message, int at, const char *text) {
    while (*text && at < SO_MESSAGE_BYTES - 1) message[at++] = *text++;
    message[at] = 0;
    return at;
}

static int so_say_number(char *message, int at, i64 number) {
    char digits[24], *first = digits + sizeof digits;
    u64 rest = number < 0 ? -(u64)number : (u64)number;
    *--first = 0;
    do *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0) *--first = '-';
    return so_say(message, at, first);
}

static int so_refuse(int status, char *message, const char *first, const char *second, const char *third) {
    so_say(message, so_say(message, so_say(message, 0, first), second), third);
    return status;
}

static int so_describe_failure(const so_compiled *compiled, const i64 *failure, char *message) {
    const so_message *check = &compiled->messages[failure[0]];
    const char *text = failure[1] < 0 ? check->negative : failure[1] == 0 ? check->zero : 0;
    int at = 0, status = check->status;
    for (text = text ? text : check->positive; *text; text++) {
        if (*text >= 1 && *text <= 3) {
            at = so_say_number(message, at, failure[(int)*text]);
        } else if (*text == 4) { /* from SO_FAIL in op.h */
            const char *own = (const char *)(__INTPTR_TYPE__)failure[1];
            if (*own++ == 'I') status = SO_BAD_INDEX;
            for (; *own; own++) {
                if (own[0] == '{' && (own[1] == '0' || own[1] == '1') && own[2] == '}')
                    at = so_say_number(message, at, failure[2 + own[1] - '0']), own += 2;
                else
                    at = so_say(message, at, (const char[]){*own, 0});
            }
        } else {
            at = so_say(message, at, (const char[]){*text, 0});
        }
    }
    return status;
}

/* What the caller is told of a phase's status. */
static int so_conclude(const so_exported *f, int status, so_call *call, __SIZE_TYPE__ *needed, char *message) {
    if (status == SO_MISMATCH && (status = f->compiled->find_misfit(call)) != SO_FAILED)
        return so_refuse(SO_BAD_SHAPE, message, "the lengths do not fit together. ",
                         "In exported code, a length that is 1 only at run time does not broadcast", "");
    if (status == SO_FAILED) return so_describe_failure(f->compiled, call->failure, message);
    if ((status != SO_OK && status != SO_NEEDS_WORKSPACE) || call->workspace_bytes > SO_MOST_BYTES)
        return so_refuse(SO_TOO_BIG, message, "an array in this call is too large", "", "");
    *needed = call->workspace_bytes ? (__SIZE_TYPE__)call->workspace_bytes + SO_LINE_BYTES - 1 : 0;
    if (status == SO_OK) return SO_SUCCESS;
    const int at = so_say(message, 0, "the workspace is too small: this call needs at least ");
    so_say(message, so_say_number(message, at, (i64)*needed), " bytes");
    return SO_SMALL_WORKSPACE;
}

static int so_prepare(const so_exported *f, so_call *call, i64 *bytes, __SIZE_TYPE__ *needed, char *message) {
    const i64 *shape = call->shapes;
    *needed = 0, *message = 0;
    for (int i = 0; i < f->first_output; i++)
        for (int axis = 0; axis < f->arrays[i].ndim; axis++)
            if (*shape++ < 0) return so_refuse(SO_BAD_SHAPE, message, f->arrays[i].name, " has a negative length", "");
    int bad = so_measure(f->arrays, f->first_output, call->shapes, bytes);
    if (bad < 0) {
        const int status = so_conclude(f, f->compiled->plan(call), call, needed, message);
        if (status != SO_SUCCESS) return status;
        bad = so_measure(f->arrays, f->count, call->shapes, bytes);
    }
    return bad < 0 ? SO_SUCCESS : so_refuse(SO_TOO_BIG, message, f->arrays[bad].name, " is too large", "");
}

static int so_export_plan(const so_exported *f, i64 *shapes, __SIZE_TYPE__ *needed, char *message) {
    so_call call = {.runtime = f->runtime, .shapes = shapes};
    i64 bytes[f->count + 1];
    const int status = so_prepare(f, &call, bytes, needed, message);
    if (status != SO_SUCCESS) return status;
    const i64 most = call.workspace_bytes + f->compiled->allowance(&call);
    if (most <= SO_MOST_BYTES) call.workspace_bytes = most;
    return so_conclude(f, SO_OK, &call, needed, message);
}

/* `data` has an address for each of the function's arrays, and gets those of the late outputs. */
static int so_export_run(const so_exported *f, i64 *shapes, void **data, void *workspace, __SIZE_TYPE__ size,
                         __SIZE_TYPE__ *needed, char *message) {
    const int constants = f->compiled->constant_count;
    void *arrays[f->count + constants + 1];
    so_call call = {.runtime = f->runtime, .arrays = arrays, .shapes = shapes};
    i64 bytes[f->count + 1];
    int bad, other = 0, status = so_prepare(f, &call, bytes, needed, message);
    if (status != SO_SUCCESS) return status;

    const i64 capacity = !workspace ? 0 : (u64)size < (u64)SO_MOST_BYTES ? (i64)size : SO_MOST_BYTES;
    if ((bad = so_find_unusable(f->arrays, f->count, data, bytes)) >= 0)
        return so_refuse(SO_BAD_ARGUMENT, message, f->arrays[bad].name, " is null or misaligned", "");
    if ((bad = so_find_overlap(f->arrays, f->count, data, bytes, &other)) >= 0)
        return so_refuse(SO_BAD_ARGUMENT, message, f->arrays[bad].name, " overlaps ", f->arrays[other].name);
    for (int i = 0; i < f->count; i++)
        if (so_overlap(data[i], bytes[i], workspace, capacity))
            return so_refuse(SO_BAD_ARGUMENT, message, f->arrays[i].name, " overlaps the workspace", "");
    /* Whether a size is enough must not depend on where the memory happens to start. */
    if ((u64)capacity < *needed) return so_conclude(f, SO_NEEDS_WORKSPACE, &call, needed, message);

    /* A program may add an offset to an empty array's address, which C forbids for null. */
    char nothing[8] __attribute__((aligned(SO_LINE_BYTES))) = {0};
    for (int i = 0; i < f->count; i++) arrays[i < f->first_output ? i : i + constants] = bytes[i] ? data[i] : nothing;
    for (int i = 0; i < constants; i++) arrays[f->first_output + i] = (void *)f->data[f->compiled->constants[i]];
    call.workspace_bytes = capacity < SO_LINE_BYTES ? 0 : capacity - (SO_LINE_BYTES - 1);
    call.workspace = call.workspace_bytes ? (char *)workspace + -(__UINTPTR_TYPE__)workspace % SO_LINE_BYTES : nothing;

    if ((status = f->compiled->run(&call)) != SO_OK) return so_conclude(f, status, &call, needed, message);
    for (int i = f->first_output; i < f->count; i++)
        if (f->arrays[i].role == SO_LATE_OUTPUT) data[i] = call.workspace_bytes ? arrays[i + constants] : workspace;
    return SO_SUCCESS;
}
